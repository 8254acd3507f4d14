// RUN: opt-tool %s

func.func @main(%past: tensor<2x4x9x8xf32>, %new: tensor<2x4x1x8xf32>, %totals: tensor<2xi64>)
    -> tensor<2x4x10x8xf32> {
  %c10 = arith.constant 10 : index
  %all = weft.append %past, %new totals %totals size %c10
      : tensor<2x4x9x8xf32>, tensor<2x4x1x8xf32>, tensor<2xi64> to tensor<2x4x10x8xf32>
  return %all : tensor<2x4x10x8xf32>
}
