// RUN: opt-tool %s --weft-chunk-lm-head=size=16

func.func @main(%x: tensor<3x4xf32>, %w: tensor<64x4xf16>) -> tensor<3x64xf32> {
  %wide = weft.cast %w : tensor<64x4xf16> to tensor<64x4xf32>
  %y = weft.lm_head %x, %wide transposed : tensor<3x4xf32>, tensor<64x4xf32> to tensor<3x64xf32>
  return %y : tensor<3x64xf32>
}
