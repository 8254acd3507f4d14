// RUN: opt-tool %s --emit=linalg | mlir-opt | FileCheck %s --implicit-check-not=weft.

// Stock mlir-opt does not know the weft dialect, so it accepts only upstream ops.

// A demand on dynamic sizes is checked when the function runs.
// CHECK-LABEL: @elementwise(
// CHECK: cf.assert %{{.*}}, "input_1.shape[0] must equal input_0.shape[0]"
// CHECK: linalg.generic
// CHECK: arith.addf
func.func @elementwise(%x: tensor<?xf32>, %y: tensor<?xf32>) -> tensor<?xf32> {
  %0 = weft.add %x, %y : tensor<?xf32>
  return %0 : tensor<?xf32>
}

// So are indices.
// CHECK-LABEL: @embedding(
// CHECK: cf.assert %{{.*}}, "an index is out of range"
// CHECK: tensor.extract %arg0
func.func @embedding(%table: tensor<6x4xf32>, %ids: tensor<?xi64>) -> tensor<?x4xf32> {
  %0 = weft.embedding %table[%ids] : tensor<6x4xf32>, tensor<?xi64> to tensor<?x4xf32>
  return %0 : tensor<?x4xf32>
}

// Unsigned types become signless, and the ops remember.
// CHECK-LABEL: @unsigned(%arg0: tensor<4xi8>, %arg1: tensor<4xi8>) -> tensor<4xi8>
// CHECK: arith.maxui
func.func @unsigned(%x: tensor<4xui8>, %y: tensor<4xui8>) -> tensor<4xui8> {
  %0 = weft.max %x, %y : tensor<4xui8>
  return %0 : tensor<4xui8>
}

// Narrow floats are summed in f32.
// CHECK-LABEL: @narrow_sum(
// CHECK: arith.extf
// CHECK: arith.addf {{.*}} : f32
// CHECK: arith.truncf
func.func @narrow_sum(%x: tensor<?xf16>) -> tensor<1xf16> {
  %0 = weft.reduce add %x over [0] : tensor<?xf16> to tensor<1xf16>
  return %0 : tensor<1xf16>
}

// An empty slice may start at the end of its axis, which tensor.extract_slice may not.
// CHECK-LABEL: @empty_slice(
// CHECK: return %{{.*}} : tensor<0xf32>
func.func @empty_slice(%x: tensor<10xf32>) -> tensor<0xf32> {
  %c10 = arith.constant 10 : index
  %0 = weft.slice %x axis 0 from %c10 : tensor<10xf32> to tensor<0xf32>
  return %0 : tensor<0xf32>
}
