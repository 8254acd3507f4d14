// RUN: opt-tool %s > %t.mlir
// RUN: FileCheck %s < %t.mlir
// RUN: opt-tool %t.mlir | diff %t.mlir -
// RUN: opt-tool %s --mlir-print-op-generic | opt-tool | diff %t.mlir -
// RUN: opt-tool %s --weft-decompose | not grep -e weft.dequantize -e weft.fake_quantize

// CHECK-LABEL: func.func @weights(
func.func @weights(%signed: tensor<5x3xi8>, %unsigned: tensor<5x3xui8>, %floats: tensor<5x3xf8E4M3FN>,
                   %columns: tensor<1x3xf32>, %blocks: tensor<2x3xf16>, %zeros: tensor<2x2xui8>)
    -> (tensor<5x3xf32>, tensor<5x3xbf16>, tensor<5x5xf32>, tensor<5x6xf16>, tensor<5x11xf32>) {
  // CHECK-NEXT: weft.dequantize %arg0, %arg3 block [5, 1] : tensor<5x3xi8>, tensor<1x3xf32> to tensor<5x3xf32>
  %0 = weft.dequantize %signed, %columns block [5, 1] : tensor<5x3xi8>, tensor<1x3xf32> to tensor<5x3xf32>
  // CHECK-NEXT: weft.dequantize %arg2, %arg3 block [5, 1] : tensor<5x3xf8E4M3FN>, tensor<1x3xf32> to tensor<5x3xbf16>
  %1 = weft.dequantize %floats, %columns block [5, 1] : tensor<5x3xf8E4M3FN>, tensor<1x3xf32> to tensor<5x3xbf16>
  // CHECK-NEXT: weft.dequantize %arg1, %arg4 block [4, 2] {bits = 4 : si64, zero = 8 : si64} :
  %2 = weft.dequantize %unsigned, %blocks block [4, 2] {bits = 4 : si64, zero = 8 : si64}
      : tensor<5x3xui8>, tensor<2x3xf16> to tensor<5x5xf32>
  // CHECK-NEXT: weft.dequantize %arg1, %arg4 zero_points(%arg5 : tensor<2x2xui8>) block [4, 2] {bits = 4 : si64} :
  %3 = weft.dequantize %unsigned, %blocks zero_points(%zeros : tensor<2x2xui8>) block [4, 2] {bits = 4 : si64}
      : tensor<5x3xui8>, tensor<2x3xf16> to tensor<5x6xf16>
  // CHECK-NEXT: weft.dequantize %arg0, %arg4 zero_points(%arg4 : tensor<2x3xf16>) block [3, 4] {bits = 2 : si64} :
  %4 = weft.dequantize %signed, %blocks zero_points(%blocks : tensor<2x3xf16>) block [3, 4] {bits = 2 : si64}
      : tensor<5x3xi8>, tensor<2x3xf16> to tensor<5x11xf32>
  return %0, %1, %2, %3, %4 : tensor<5x3xf32>, tensor<5x3xbf16>, tensor<5x5xf32>, tensor<5x6xf16>, tensor<5x11xf32>
}

// CHECK-LABEL: func.func @activations(
func.func @activations(%x: tensor<?x?xf32>, %row: tensor<40xf16>) -> (tensor<?x?xf32>, tensor<40xf16>) {
  // CHECK-NEXT: weft.fake_quantize %arg0 to i8 : tensor<?x?xf32>
  %0 = weft.fake_quantize %x to i8 : tensor<?x?xf32>
  // CHECK-NEXT: weft.fake_quantize %0 to f8E4M3FN {block = 32 : i64} : tensor<?x?xf32>
  %1 = weft.fake_quantize %0 to f8E4M3FN {block = 32} : tensor<?x?xf32>
  // CHECK-NEXT: weft.fake_quantize %arg1 to i8 {block = 32 : i64, threshold = 6.000000e+00 : f32} : tensor<40xf16>
  %2 = weft.fake_quantize %row to i8 {block = 32, threshold = 6.0 : f32} : tensor<40xf16>
  return %1, %2 : tensor<?x?xf32>, tensor<40xf16>
}
