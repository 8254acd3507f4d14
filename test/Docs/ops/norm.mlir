// RUN: opt-tool %s

func.func @main(%x: tensor<?x64xf32>, %w: tensor<64xf32>) -> tensor<?x64xf32> {
  %y = weft.norm rms %x scale(%w : tensor<64xf32>) {epsilon = 1.0e-5 : f32} : tensor<?x64xf32>
  return %y : tensor<?x64xf32>
}
