// RUN: opt-tool %s --weft-from-stablehlo

func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> {
  %gate = "stablehlo.logistic"(%x) : (tensor<8xf32>) -> tensor<8xf32>
  %y = "stablehlo.multiply"(%x, %gate) : (tensor<8xf32>, tensor<8xf32>) -> tensor<8xf32>
  return %y : tensor<8xf32>
}
