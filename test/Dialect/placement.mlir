// RUN: opt-tool %s > %t.mlir
// RUN: FileCheck %s < %t.mlir
// RUN: opt-tool %t.mlir | diff %t.mlir -
// RUN: opt-tool %s --mlir-print-op-generic | opt-tool | diff %t.mlir -

// The ops for ranks and stages print as they are written.

// CHECK-LABEL: func.func @ranks(
// CHECK-SAME: attributes {weft.ranks = 2 : i64}
func.func @ranks(%x: tensor<?x5xf32>, %w: tensor<3x5xf32>) attributes {weft.ranks = 2} {
  // CHECK-NEXT: weft.shard %arg0 axis 1 [array<i64: 0, 3>, array<i64: 3, 2, -1, 1>] : tensor<?x5xf32> to tensor<?x3xf32>
  %0 = weft.shard %x axis 1 [array<i64: 0, 3>, array<i64: 3, 2, -1, 1>] : tensor<?x5xf32> to tensor<?x3xf32>
  // CHECK-NEXT: weft.all_gather %0 axis 1 [array<i64: 0, 3>, array<i64: 2, 3>] : tensor<?x3xf32> to tensor<?x5xf32>
  %1 = weft.all_gather %0 axis 1 [array<i64: 0, 3>, array<i64: 2, 3>] : tensor<?x3xf32> to tensor<?x5xf32>
  // CHECK-NEXT: weft.all_reduce %arg0 : tensor<?x5xf32>
  %2 = weft.all_reduce %x : tensor<?x5xf32>
  // CHECK-NEXT: weft.all_reduce %arg0 {rows = 192 : i64} : tensor<?x5xf32>
  %3 = weft.all_reduce %x {rows = 192} : tensor<?x5xf32>
  // CHECK-NEXT: weft.linear %0, %arg1 {reduces} : tensor<?x3xf32>, tensor<3x5xf32> to tensor<?x5xf32>
  %4 = weft.linear %0, %w {reduces} : tensor<?x3xf32>, tensor<3x5xf32> to tensor<?x5xf32>
  return
}

// CHECK-LABEL: func.func @stages(
func.func @stages(%x: tensor<?xf32>) attributes {weft.stages = 2} {
  // CHECK-NEXT: weft.stage 0 -> tensor<5xi64> {
  %0 = weft.stage 0 -> tensor<5xi64> {
    %iota = weft.iota : tensor<5xi64>
    weft.yield %iota : tensor<5xi64>
  }
  // CHECK: weft.stage 1 (%arg0, %0 : tensor<?xf32>, tensor<5xi64>) -> tensor<5xi64>, tensor<?xf32> {
  // CHECK-NEXT: ^bb0(%[[A:.*]]: tensor<?xf32>, %[[B:.*]]: tensor<5xi64>):
  // CHECK-NEXT: weft.yield %[[B]], %[[A]] : tensor<5xi64>, tensor<?xf32>
  %1:2 = weft.stage 1 (%x, %0 : tensor<?xf32>, tensor<5xi64>) -> tensor<5xi64>, tensor<?xf32> {
  ^bb0(%a: tensor<?xf32>, %b: tensor<5xi64>):
    weft.yield %b, %a : tensor<5xi64>, tensor<?xf32>
  }
  // CHECK: weft.stage 0 {
  weft.stage 0 {
    weft.yield
  }
  return
}
