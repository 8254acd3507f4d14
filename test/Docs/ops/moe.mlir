// RUN: opt-tool %s

func.func @main(%x: tensor<?x8xf32>, %indices: tensor<?x2xi64>, %shares: tensor<?x2xf32>,
                %gate: tensor<4x8x16xf32>, %up: tensor<4x8x16xf32>,
                %down: tensor<4x16x8xf32>) -> tensor<?x8xf32> {
  %y = weft.moe silu %x[%indices], %shares gate(%gate : tensor<4x8x16xf32>)
      up(%up : tensor<4x8x16xf32>) down(%down : tensor<4x16x8xf32>)
      : tensor<?x8xf32>, tensor<?x2xi64>, tensor<?x2xf32> to tensor<?x8xf32>
  return %y : tensor<?x8xf32>
}
