// RUN: opt-tool %s --weft-fuse-lm-head

func.func @main(%ids: tensor<?xi64>, %table: tensor<50x4xf32>) -> tensor<?x50xf32> {
  %x = weft.embedding %table[%ids] : tensor<50x4xf32>, tensor<?xi64> to tensor<?x4xf32>
  %y = weft.linear %x, %table transposed : tensor<?x4xf32>, tensor<50x4xf32> to tensor<?x50xf32>
  return %y : tensor<?x50xf32>
}
