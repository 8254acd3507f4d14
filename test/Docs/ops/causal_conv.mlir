// RUN: opt-tool %s

func.func @main(%x: tensor<1x?x8xf32>, %filter: tensor<8x4xf32>, %state: tensor<1x8x3xf32>)
    -> (tensor<1x?x8xf32>, tensor<1x8x3xf32>) {
  %y, %next = weft.causal_conv %x, %filter state(%state : tensor<1x8x3xf32>) {silu}
      : tensor<1x?x8xf32>, tensor<8x4xf32>
  return %y, %next : tensor<1x?x8xf32>, tensor<1x8x3xf32>
}
