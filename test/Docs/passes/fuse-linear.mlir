// RUN: opt-tool %s --weft-fuse-linear

func.func @main(%x: tensor<3x4xf32>, %w: tensor<4x6xf32>, %b: tensor<6xf32>) -> tensor<3x6xf32> {
  %product = weft.matmul %x, %w : tensor<3x4xf32>, tensor<4x6xf32> to tensor<3x6xf32>
  %biases = weft.broadcast %b : tensor<6xf32> to tensor<3x6xf32>
  %y = weft.add %product, %biases : tensor<3x6xf32>
  return %y : tensor<3x6xf32>
}
