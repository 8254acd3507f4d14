// RUN: opt-tool %s

func.func @main(%x: tensor<?x4xf32>, %w: tensor<8x4xf32>, %b: tensor<8xf32>) -> tensor<?x8xf32> {
  %y = weft.linear %x, %w transposed bias(%b : tensor<8xf32>)
      : tensor<?x4xf32>, tensor<8x4xf32> to tensor<?x8xf32>
  return %y : tensor<?x8xf32>
}
