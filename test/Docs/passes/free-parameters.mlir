// RUN: opt-tool %s --weft-free-parameters

func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %gain = weft.constant dense<[1.0, 2.0]> : tensor<2xf32> parameter "norm.weight"
  %y = weft.mul %x, %gain : tensor<2xf32>
  return %y : tensor<2xf32>
}
