// RUN: opt-tool %s --weft-set-head=head=argmax

func.func @main(%x: tensor<1x5x4xf32>, %w: tensor<4x50xf32>) -> tensor<1x5x50xf32> {
  %logits = weft.lm_head %x, %w : tensor<1x5x4xf32>, tensor<4x50xf32> to tensor<1x5x50xf32>
  return %logits : tensor<1x5x50xf32>
}
