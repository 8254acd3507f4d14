// RUN: opt-tool %s

func.func @main(%q: tensor<1x?x2x8xf32>, %k: tensor<1x?x2x8xf32>, %v: tensor<1x?x2x4xf32>,
                %state: tensor<1x2x8x4xf32>, %rate: tensor<1x?x2xf32>)
    -> (tensor<1x?x2x4xf32>, tensor<1x2x8x4xf32>) {
  %y, %next = weft.linear_attention %q, %k, %v state(%state : tensor<1x2x8x4xf32>)
      rate(%rate : tensor<1x?x2xf32>) {scale = 0.35 : f32}
      : tensor<1x?x2x8xf32>, tensor<1x?x2x8xf32>, tensor<1x?x2x4xf32> to tensor<1x?x2x4xf32>
  return %y, %next : tensor<1x?x2x4xf32>, tensor<1x2x8x4xf32>
}
