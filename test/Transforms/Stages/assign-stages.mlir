// RUN: opt-tool %s --weft-assign-stages=layers=1,1,1 > %t.mlir
// RUN: FileCheck %s < %t.mlir
// RUN: opt-tool %t.mlir --weft-assign-stages | diff %t.mlir -
// RUN: opt-tool %s --weft-assign-stages=layers=2,0,1 | FileCheck %s --check-prefix=EMPTY
// RUN: not opt-tool %t.mlir --weft-assign-stages=stages=2 2>&1 | FileCheck %s --check-prefix=AGAIN
// RUN: not opt-tool %s --weft-assign-stages=layers=1,1 2>&1 | FileCheck %s --check-prefix=SUM

// AGAIN: error: {{.*}}the model is staged already
// SUM: error: {{.*}}the stages' layers add up to 2, but the model has 3 layers

// EMPTY: weft.stages = 3
// EMPTY: weft.stage 0
// EMPTY-COUNT-2: weft.linear
// EMPTY-NOT: weft.stage 1
// EMPTY: weft.stage 2
// EMPTY: weft.linear

// The table is computed by both stages that use it. The first layer's result
// goes to the third stage without passing through the second.
// CHECK-LABEL: @skip_and_table(
// CHECK-SAME: weft.stages = 3
// CHECK: %[[FIRST:.*]] = weft.stage 0 (%arg0, %arg1 : {{.*}}) -> tensor<3x4xf32> {
// CHECK: weft.cos
// CHECK: %[[SECOND:.*]] = weft.stage 1 (%[[FIRST]] : {{.*}}) -> tensor<3x4xf32> {
// CHECK-NOT: weft.cos
// CHECK: %[[THIRD:.*]] = weft.stage 2 (%[[SECOND]], %[[FIRST]], %arg1 : {{.*}}) -> tensor<3x4xf32> {
// CHECK: weft.cos
// CHECK: return %[[THIRD]]
func.func @skip_and_table(%x: tensor<3x4xf32>, %angles: tensor<3x4xf32>) -> tensor<3x4xf32> {
  %u = weft.weight dense_resource<u> : tensor<4x4xf32>
  %v = weft.weight dense_resource<v> : tensor<4x4xf32>
  %w = weft.weight dense_resource<w> : tensor<4x4xf32>
  %table = weft.cos %angles : tensor<3x4xf32>
  %0 = weft.mul %x, %table : tensor<3x4xf32>
  %1 = weft.linear %0, %u : tensor<3x4xf32>, tensor<4x4xf32> to tensor<3x4xf32>
  %2 = weft.linear %1, %v : tensor<3x4xf32>, tensor<4x4xf32> to tensor<3x4xf32>
  %3 = weft.linear %2, %w : tensor<3x4xf32>, tensor<4x4xf32> to tensor<3x4xf32>
  %4 = weft.add %3, %1 : tensor<3x4xf32>
  %5 = weft.mul %4, %table : tensor<3x4xf32>
  return %5 : tensor<3x4xf32>
}

// CHECK-LABEL: @tied_head(
// CHECK: weft.stage 0 (%arg0 :
// CHECK: dense_resource<table>
// CHECK: weft.embedding
// CHECK: weft.stage 1
// CHECK-NOT: dense_resource<table>
// CHECK: %[[LAST:.*]] = weft.stage 2
// CHECK-NOT: dense_resource<table>
// CHECK: weft.stage 0 (%[[LAST]] :
// CHECK: dense_resource<table>
// CHECK: weft.lm_head
func.func @tied_head(%ids: tensor<3xi64>) -> tensor<3x2xf32> {
  %table = weft.weight dense_resource<table> : tensor<2x4xf32>
  %u = weft.weight dense_resource<u> : tensor<4x4xf32>
  %v = weft.weight dense_resource<v> : tensor<4x4xf32>
  %w = weft.weight dense_resource<w> : tensor<4x4xf32>
  %0 = weft.embedding %table[%ids] : tensor<2x4xf32>, tensor<3xi64> to tensor<3x4xf32>
  %1 = weft.linear %0, %u : tensor<3x4xf32>, tensor<4x4xf32> to tensor<3x4xf32>
  %2 = weft.linear %1, %v : tensor<3x4xf32>, tensor<4x4xf32> to tensor<3x4xf32>
  %3 = weft.linear %2, %w : tensor<3x4xf32>, tensor<4x4xf32> to tensor<3x4xf32>
  %4 = weft.lm_head %3, %table transposed : tensor<3x4xf32>, tensor<2x4xf32> to tensor<3x2xf32>
  return %4 : tensor<3x2xf32>
}
