// RUN: opt-tool %s --weft-fuse-moe

func.func @main(%x: tensor<3x1x1x4xf32>, %indices: tensor<3x2xi64>, %shares: tensor<3x2x1x1xf32>,
                %gate: tensor<5x4x8xf32>, %down: tensor<5x8x4xf32>) -> tensor<3x1x1x4xf32> {
  %0 = weft.gather %gate[%indices] axis 0 : tensor<5x4x8xf32>, tensor<3x2xi64> to tensor<3x2x4x8xf32>
  %1 = weft.gather %down[%indices] axis 0 : tensor<5x8x4xf32>, tensor<3x2xi64> to tensor<3x2x8x4xf32>
  %2 = weft.broadcast %x : tensor<3x1x1x4xf32> to tensor<3x2x1x4xf32>
  %3 = weft.matmul %2, %0 : tensor<3x2x1x4xf32>, tensor<3x2x4x8xf32> to tensor<3x2x1x8xf32>
  %4 = weft.gelu %3 : tensor<3x2x1x8xf32>
  %5 = weft.matmul %4, %1 : tensor<3x2x1x8xf32>, tensor<3x2x8x4xf32> to tensor<3x2x1x4xf32>
  %6 = weft.broadcast %shares : tensor<3x2x1x1xf32> to tensor<3x2x1x4xf32>
  %7 = weft.mul %5, %6 : tensor<3x2x1x4xf32>
  %8 = weft.reduce add %7 over [1] : tensor<3x2x1x4xf32> to tensor<3x1x1x4xf32>
  return %8 : tensor<3x1x1x4xf32>
}
