// RUN: opt-tool %s

func.func @main() -> tensor<331x64xf32> {
  %w = weft.weight dense_resource<embed.weight> : tensor<331x64xf32>
  return %w : tensor<331x64xf32>
}
