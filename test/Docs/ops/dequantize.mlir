// RUN: opt-tool %s

func.func @main(%values: tensor<64x4xi8>, %scales: tensor<2x8xf16>) -> tensor<64x8xf32> {
  %w = weft.dequantize %values, %scales block [32, 1] {bits = 4 : si64}
      : tensor<64x4xi8>, tensor<2x8xf16> to tensor<64x8xf32>
  return %w : tensor<64x8xf32>
}
