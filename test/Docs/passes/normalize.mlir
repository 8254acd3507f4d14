// RUN: opt-tool %s --weft-normalize

func.func @main(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {
  %t = weft.transpose %x [1, 0] : tensor<2x3xf32> to tensor<3x2xf32>
  %u = weft.transpose %t [1, 0] : tensor<3x2xf32> to tensor<2x3xf32>
  %one = weft.constant dense<1.0> : tensor<2x3xf32>
  %y = weft.mul %u, %one : tensor<2x3xf32>
  return %y : tensor<2x3xf32>
}
