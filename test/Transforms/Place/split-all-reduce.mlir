// RUN: opt-tool %s --weft-split-all-reduce > %t.mlir
// RUN: FileCheck %s --implicit-check-not=all_reduce --implicit-check-not=reduces < %t.mlir
// RUN: opt-tool %t.mlir --weft-split-all-reduce | diff %t.mlir -
// RUN: opt-tool %s --weft-split-all-reduce=rows=0 | not grep "rows ="

// CHECK-LABEL: @bias_and_residual(
// CHECK: %[[LOCAL:.*]] = weft.linear %arg0, %arg1 :
// CHECK: %[[SUM:.*]] = weft.all_reduce %[[LOCAL]] {rows = 192 : i64}
// CHECK: %[[BIAS:.*]] = weft.broadcast %arg2
// CHECK: %[[BIASED:.*]] = weft.add %[[SUM]], %[[BIAS]]
// CHECK: weft.add %[[BIASED]], %arg0
func.func @bias_and_residual(%x: tensor<?x4xf32>, %w: tensor<4x4xf32>, %b: tensor<4xf32>)
    -> tensor<?x4xf32> attributes {weft.ranks = 2} {
  %0 = weft.linear %x, %w bias(%b : tensor<4xf32>) {reduces} : tensor<?x4xf32>, tensor<4x4xf32> to tensor<?x4xf32>
  %1 = weft.add %0, %x : tensor<?x4xf32>
  return %1 : tensor<?x4xf32>
}

// CHECK-LABEL: @narrow_and_one_piece(
// CHECK: %[[LOCAL:.*]] = weft.linear {{.*}} to tensor<192x4xf32>
// CHECK: %[[SUM:.*]] = weft.all_reduce %[[LOCAL]] : tensor<192x4xf32>
// CHECK: weft.cast %[[SUM]] : tensor<192x4xf32> to tensor<192x4xbf16>
func.func @narrow_and_one_piece(%x: tensor<192x4xbf16>, %w: tensor<4x4xbf16>)
    -> tensor<192x4xbf16> attributes {weft.ranks = 2} {
  %0 = weft.linear %x, %w {reduces} : tensor<192x4xbf16>, tensor<4x4xbf16> to tensor<192x4xbf16>
  return %0 : tensor<192x4xbf16>
}

// The residual is the same on all ranks, so it must stay out of the sum.
// CHECK-LABEL: @side_by_side(
// CHECK: %[[A:.*]] = weft.linear %arg0, %arg1
// CHECK: %[[B:.*]] = weft.linear %arg0, %arg2
// CHECK: %[[LOCAL:.*]] = weft.add %[[A]], %[[B]]
// CHECK: %[[SUM:.*]] = weft.all_reduce %[[LOCAL]]
// CHECK: weft.add %[[SUM]], %arg0
func.func @side_by_side(%x: tensor<3x4xf32>, %v: tensor<4x4xf32>, %w: tensor<4x4xf32>)
    -> tensor<3x4xf32> attributes {weft.ranks = 2} {
  %a = weft.linear %x, %v {reduces} : tensor<3x4xf32>, tensor<4x4xf32> to tensor<3x4xf32>
  %b = weft.linear %x, %w {reduces} : tensor<3x4xf32>, tensor<4x4xf32> to tensor<3x4xf32>
  %0 = weft.add %a, %x : tensor<3x4xf32>
  %1 = weft.add %0, %b : tensor<3x4xf32>
  return %1 : tensor<3x4xf32>
}

// CHECK-LABEL: @multiplied(
// CHECK-COUNT-2: weft.all_reduce
func.func @multiplied(%x: tensor<4xf32>, %y: tensor<4xf32>) -> tensor<4xf32> {
  %a = weft.all_reduce %x : tensor<4xf32>
  %b = weft.all_reduce %y : tensor<4xf32>
  %0 = weft.mul %a, %b : tensor<4xf32>
  return %0 : tensor<4xf32>
}

// CHECK-LABEL: @one_term_used_again(
// CHECK: weft.all_reduce %arg0
// CHECK: weft.all_reduce %arg1
func.func @one_term_used_again(%x: tensor<4xf32>, %y: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>) {
  %a = weft.all_reduce %x : tensor<4xf32>
  %b = weft.all_reduce %y : tensor<4xf32>
  %0 = weft.add %a, %b : tensor<4xf32>
  return %0, %b : tensor<4xf32>, tensor<4xf32>
}

// There is no product whose pieces could overlap with the sending.
// CHECK-LABEL: @no_product(
// CHECK: weft.all_reduce %arg0 :
func.func @no_product(%x: tensor<?x4xf32>) -> tensor<?x4xf32> {
  %0 = weft.all_reduce %x : tensor<?x4xf32>
  return %0 : tensor<?x4xf32>
}
