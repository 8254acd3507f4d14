// RUN: opt-tool %s --weft-shard=ranks=2

func.func @main(%x: tensor<?x4xf32>, %up: tensor<4x8xf32>, %down: tensor<8x4xf32>) -> tensor<?x4xf32> {
  %h = weft.linear %x, %up : tensor<?x4xf32>, tensor<4x8xf32> to tensor<?x8xf32>
  %g = weft.gelu %h : tensor<?x8xf32>
  %y = weft.linear %g, %down : tensor<?x8xf32>, tensor<8x4xf32> to tensor<?x4xf32>
  return %y : tensor<?x4xf32>
}
