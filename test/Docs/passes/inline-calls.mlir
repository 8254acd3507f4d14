// RUN: opt-tool %s --weft-inline-calls

func.func private @square(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = weft.mul %x, %x : tensor<4xf32>
  return %y : tensor<4xf32>
}

func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = call @square(%x) : (tensor<4xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}
