// RUN: opt-tool %s --weft-find-batch

func.func @main(%x: tensor<?x4xf32>, %w: tensor<4x4xf32>) -> tensor<?x4xf32> {
  %y = weft.linear %x, %w : tensor<?x4xf32>, tensor<4x4xf32> to tensor<?x4xf32>
  return %y : tensor<?x4xf32>
}
