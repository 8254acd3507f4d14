// RUN: opt-tool %s --weft-to-stablehlo=external-weights

func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> {
  %bias = weft.weight dense_resource<bias> : tensor<8xf32>
  %h = weft.add %x, %bias : tensor<8xf32>
  %y = weft.silu %h : tensor<8xf32>
  return %y : tensor<8xf32>
}
