// RUN: opt-tool %s --weft-train=optimizer=sgd

func.func @main(%x: tensor<4xf32>) -> tensor<1xf32> {
  %w = weft.weight dense_resource<w> : tensor<4xf32>
  %terms = weft.mul %x, %w : tensor<4xf32>
  %loss = weft.reduce add %terms over [0] : tensor<4xf32> to tensor<1xf32>
  return %loss : tensor<1xf32>
}
