// RUN: opt-tool %s

func.func @main(%ids: tensor<?xi64>, %table: tensor<50x4xf32>) -> tensor<?x4xf32> {
  %y = weft.embedding %table[%ids] : tensor<50x4xf32>, tensor<?xi64> to tensor<?x4xf32>
  return %y : tensor<?x4xf32>
}
