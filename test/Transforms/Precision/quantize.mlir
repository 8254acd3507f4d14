// RUN: opt-tool %s --weft-quantize \
// RUN:   | FileCheck %s -DVALUES=2x4xi8 -DSCALES=f32 '-DBLOCK=[2, 1]' \
// RUN:     '-DROUNDING=i8 {threshold = 6.000000e+00 : f32}'
// RUN: opt-tool %s --weft-quantize=threshold=0 \
// RUN:   | FileCheck %s -DVALUES=2x4xi8 -DSCALES=f32 '-DBLOCK=[2, 1]' -DROUNDING=i8
// RUN: opt-tool %s --weft-quantize=scheme=int4 \
// RUN:   | FileCheck %s -DVALUES=2x2xi8 -DSCALES=f16 '-DBLOCK=[32, 1] {bits = 4 : si64}' \
// RUN:     '-DROUNDING=i8 {block = 32 : i64}'
// RUN: opt-tool %s --weft-quantize=scheme=ternary \
// RUN:   | FileCheck %s -DVALUES=2x1xi8 -DSCALES=f32 '-DBLOCK=[2, 1] {bits = 2 : si64}' -DROUNDING=i8
// RUN: opt-tool %s '--weft-quantize=scheme=fp8 activations=narrow' \
// RUN:   | FileCheck %s -DVALUES=2x4xf8E4M3FN -DSCALES=f32 '-DBLOCK=[2, 1]' -DROUNDING=f8E4M3FN

// RUN: opt-tool %s --weft-quantize=scheme=fp8 | not grep fake_quantize
// RUN: opt-tool %s --weft-quantize=activations=float | not grep fake_quantize

// A second run changes nothing.
// RUN: opt-tool %s --weft-quantize=scheme=int4 > %t.mlir
// RUN: opt-tool %t.mlir --weft-quantize=scheme=int4 | diff %t.mlir -

!x = tensor<?x2xf32>
!y = tensor<?x4xf32>

// CHECK-LABEL: func.func @linear(
// CHECK: %[[W:.*]] = weft.dequantize {{%.*}} block [[BLOCK]] : tensor<[[VALUES]]>, tensor<1x4x[[SCALES]]> to tensor<2x4xf32>
// CHECK: %[[X:.*]] = weft.fake_quantize %arg0 to [[ROUNDING]] : tensor<?x2xf32>
// CHECK: weft.linear %[[X]], %[[W]] bias(%arg1
func.func @linear(%x: !x, %b: tensor<4xf32>) -> !y {
  %w = weft.constant dense<[[1.0, 2.0, 3.0, 4.0], [-4.0, 0.5, 0.0, 1.0]]> : tensor<2x4xf32>
  %y = weft.linear %x, %w bias(%b : tensor<4xf32>) : !x, tensor<2x4xf32> to !y
  return %y : !y
}

// CHECK-LABEL: func.func @transposed_f16(
// CHECK: %[[W:.*]] = weft.dequantize {{.*}} : tensor<[[VALUES]]>, {{.*}} to tensor<2x4xf32>
// CHECK: %[[Y:.*]] = weft.linear %{{.*}}, %[[W]] : tensor<?x2xf32>
// CHECK: weft.cast %[[Y]] : tensor<?x4xf32> to tensor<?x4xf16>
func.func @transposed_f16(%x: tensor<?x2xf16>) -> tensor<?x4xf16> {
  %w = weft.constant dense<[[1.0, 2.0], [3.0, 4.0], [-4.0, 0.5], [0.0, 1.0]]> : tensor<4x2xf16>
  %y = weft.linear %x, %w transposed : tensor<?x2xf16>, tensor<4x2xf16> to tensor<?x4xf16>
  return %y : tensor<?x4xf16>
}

// CHECK-LABEL: func.func @shared_weight_and_input(
// CHECK: %[[W:.*]] = weft.dequantize
// CHECK-NEXT: %[[X:.*]] = weft.fake_quantize %arg0
// CHECK-NEXT: weft.linear %[[X]], %[[W]] :
// CHECK-NEXT: weft.linear %[[X]], %[[W]] bias
func.func @shared_weight_and_input(%x: !x, %b: tensor<4xf32>) -> (!y, !y) {
  %w = weft.constant dense<[[1.0, 2.0, 3.0, 4.0], [-4.0, 0.5, 0.0, 1.0]]> : tensor<2x4xf32>
  %y = weft.linear %x, %w : !x, tensor<2x4xf32> to !y
  %z = weft.linear %x, %w bias(%b : tensor<4xf32>) : !x, tensor<2x4xf32> to !y
  return %y, %z : !y, !y
}

// CHECK-LABEL: func.func @tied_table(
// CHECK-NOT: weft.constant
// CHECK: %[[W:.*]] = weft.dequantize {{.*}} block [2, 1] : tensor<2x4xi8>, tensor<1x4xf32> to tensor<2x4xf32>
// CHECK-NEXT: %[[TABLE:.*]] = weft.transpose %[[W]] [1, 0]
// CHECK-NEXT: weft.embedding %[[TABLE]][%arg0]
// CHECK-NOT: weft.dequantize
// CHECK: weft.lm_head %{{.*}}, %[[W]] :
func.func @tied_table(%ids: tensor<?xi64>) -> !y {
  %table = weft.constant dense<[[1.0, 2.0], [3.0, 4.0], [-4.0, 0.5], [0.0, 1.0]]> : tensor<4x2xf32>
  %x = weft.embedding %table[%ids] : tensor<4x2xf32>, tensor<?xi64> to !x
  %y = weft.lm_head %x, %table transposed : !x, tensor<4x2xf32> to !y
  return %y : !y
}

// CHECK-LABEL: func.func @already_quantized(
// CHECK: %[[VALUES_GIVEN:.*]] = weft.constant dense<{{\[\[}}1, 2, 3, 4], [5, 6, 7, 8]]>
// CHECK: %[[W:.*]] = weft.dequantize %[[VALUES_GIVEN]], {{.*}} block [2, 4] :
// CHECK: %[[X:.*]] = weft.fake_quantize %arg0 to [[ROUNDING]] :
// CHECK: weft.linear %[[X]], %[[W]]
func.func @already_quantized(%x: !x) -> !y {
  %values = weft.constant dense<[[1, 2, 3, 4], [5, 6, 7, 8]]> : tensor<2x4xi8>
  %scale = weft.constant dense<0.5> : tensor<1x1xf32>
  %w = weft.dequantize %values, %scale block [2, 4] : tensor<2x4xi8>, tensor<1x1xf32> to tensor<2x4xf32>
  %y = weft.linear %x, %w : !x, tensor<2x4xf32> to !y
  return %y : !y
}

// CHECK-LABEL: func.func @one_number_throughout(
// CHECK: weft.dequantize {{.*}} : tensor<[[VALUES]]>
func.func @one_number_throughout(%x: !x) -> !y {
  %w = weft.constant dense<0.5> : tensor<2x4xf32>
  %y = weft.linear %x, %w : !x, tensor<2x4xf32> to !y
  return %y : !y
}
