// RUN: opt-tool %s --weft-decompose=ops=linear

func.func @main(%x: tensor<3x4xf32>, %w: tensor<6x4xf32>) -> tensor<3x6xf32> {
  %h = weft.linear %x, %w transposed : tensor<3x4xf32>, tensor<6x4xf32> to tensor<3x6xf32>
  %y = weft.softmax %h axis 1 : tensor<3x6xf32>
  return %y : tensor<3x6xf32>
}
