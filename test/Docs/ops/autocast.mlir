// RUN: opt-tool %s

func.func @main(%x: tensor<?x8xf32>, %w: tensor<8x8xf32>) -> tensor<?x8xf32> {
  %y = weft.autocast bf16 -> tensor<?x8xf32> {
    %p = weft.linear %x, %w : tensor<?x8xf32>, tensor<8x8xf32> to tensor<?x8xf32>
    weft.yield %p : tensor<?x8xf32>
  }
  return %y : tensor<?x8xf32>
}
