// RUN: opt-tool %s

func.func @main(%image: tensor<1x3x32x32xf32>, %filter: tensor<8x3x16x16xf32>) -> tensor<1x8x2x2xf32> {
  %patches = weft.conv %image, %filter strides [16, 16] dilations [1, 1]
      : tensor<1x3x32x32xf32>, tensor<8x3x16x16xf32> to tensor<1x8x2x2xf32>
  return %patches : tensor<1x8x2x2xf32>
}
