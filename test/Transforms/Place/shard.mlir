// RUN: opt-tool %s --weft-shard=ranks=2 --remarks 2> %t.remarks > %t.mlir
// RUN: FileCheck %s < %t.mlir
// RUN: FileCheck %s --check-prefix=REMARK < %t.remarks
// RUN: opt-tool %s --weft-shard=ranks=1 \
// RUN:   | FileCheck %s --check-prefix=ONE --implicit-check-not=weft.shard
// RUN: not opt-tool %t.mlir --weft-shard=ranks=2 2>&1 | FileCheck %s --check-prefix=AGAIN

// ONE: func.func @mlp(
// AGAIN: error: {{.*}}the model is sharded or staged already

// The second rank computes the last column twice, and a row of zeros drops the repeat.
// CHECK-LABEL: @mlp(
// CHECK-SAME: weft.ranks = 2
// CHECK-DAG: %[[UP:.*]] = weft.shard %arg1 axis 1 [array<i64: 0, 3>, array<i64: 3, 2, 4, 1>]
// CHECK-DAG: %[[BIAS:.*]] = weft.shard %arg2 axis 0 [array<i64: 0, 3>, array<i64: 3, 2, 4, 1>]
// CHECK: weft.linear %arg0, %[[UP]] bias(%[[BIAS]] : tensor<3xf32>) :
// CHECK: %[[H:.*]] = weft.gelu {{.*}} : tensor<?x3xf32>
// CHECK: %[[DOWN:.*]] = weft.shard %arg3 axis 1 [array<i64: 0, 3>, array<i64: 3, 2, -1, 1>]
// CHECK: weft.linear %[[H]], %[[DOWN]] transposed bias(%arg4 : tensor<4xf32>) {reduces}
// REMARK: linears, with 3 of 5 columns on each rank
func.func @mlp(%x: tensor<?x4xf32>, %up: tensor<4x5xf32>, %b: tensor<5xf32>,
               %down: tensor<4x5xf32>, %c: tensor<4xf32>) -> tensor<?x4xf32> {
  %0 = weft.linear %x, %up bias(%b : tensor<5xf32>) : tensor<?x4xf32>, tensor<4x5xf32> to tensor<?x5xf32>
  %1 = weft.gelu %0 : tensor<?x5xf32>
  %2 = weft.linear %1, %down transposed bias(%c : tensor<4xf32>) : tensor<?x5xf32>, tensor<4x5xf32> to tensor<?x4xf32>
  return %2 : tensor<?x4xf32>
}

// Each rank takes two query heads from the fused weight, and the one key head.
// CHECK-LABEL: @attention(
// CHECK-DAG: weft.shard %arg1 axis 1 [array<i64: 0, 4>, array<i64: 4, 4>]
// CHECK-DAG: weft.shard %arg1 axis 1 [array<i64: 8, 2>, array<i64: 8, 2>]
// CHECK: weft.attention {{.*}} : tensor<1x2x3x2xf32>, tensor<1x1x3x2xf32>, tensor<1x1x3x2xf32> to
// CHECK: weft.shard %arg2 axis 0 [array<i64: 0, 4>, array<i64: 4, 4>]
// CHECK: weft.linear {{.*}} {reduces}
// REMARK: an attention, with 2 of 4 heads on each rank
func.func @attention(%x: tensor<3x4xf32>, %fused: tensor<4x10xf32>, %out: tensor<8x4xf32>)
    -> tensor<3x4xf32> {
  %c0 = arith.constant 0 : index
  %c4 = arith.constant 4 : index
  %0 = weft.linear %x, %fused : tensor<3x4xf32>, tensor<4x10xf32> to tensor<3x10xf32>
  %1 = weft.reshape %0 : tensor<3x10xf32> to tensor<1x3x5x2xf32>
  %2 = weft.transpose %1 [0, 2, 1, 3] : tensor<1x3x5x2xf32> to tensor<1x5x3x2xf32>
  %q = weft.slice %2 axis 1 from %c0 : tensor<1x5x3x2xf32> to tensor<1x4x3x2xf32>
  %k = weft.slice %2 axis 1 from %c4 : tensor<1x5x3x2xf32> to tensor<1x1x3x2xf32>
  %3 = weft.attention %q, %k, %k {scale = 1.0 : f32}
      : tensor<1x4x3x2xf32>, tensor<1x1x3x2xf32>, tensor<1x1x3x2xf32> to tensor<1x4x3x2xf32>
  %4 = weft.transpose %3 [0, 2, 1, 3] : tensor<1x4x3x2xf32> to tensor<1x3x4x2xf32>
  %5 = weft.reshape %4 : tensor<1x3x4x2xf32> to tensor<3x8xf32>
  %6 = weft.linear %5, %out : tensor<3x8xf32>, tensor<8x4xf32> to tensor<3x4xf32>
  return %6 : tensor<3x4xf32>
}

// Half of 37 rows is 19, which is rounded up to 32.
// CHECK-LABEL: @tied_head(
// CHECK: %[[TABLE:.*]] = weft.shard %arg1 axis 0 [array<i64: 0, 32>, array<i64: 32, 5, -1, 27>]
// CHECK: weft.embedding %[[TABLE]][
// CHECK: weft.select
// CHECK: %[[X:.*]] = weft.all_reduce
// CHECK: %[[PART:.*]] = weft.lm_head %[[X]], %[[TABLE]] transposed
// CHECK: weft.all_gather %[[PART]] axis 1 {{.*}} : tensor<?x32xf32> to tensor<?x37xf32>
// REMARK: an embedding, by tokens
// REMARK: a head, by tokens
func.func @tied_head(%ids: tensor<?xi64>, %table: tensor<37x4xf32>) -> tensor<?x37xf32> {
  %0 = weft.embedding %table[%ids] : tensor<37x4xf32>, tensor<?xi64> to tensor<?x4xf32>
  %1 = weft.lm_head %0, %table transposed : tensor<?x4xf32>, tensor<37x4xf32> to tensor<?x37xf32>
  return %1 : tensor<?x37xf32>
}

// CHECK-LABEL: @tiny_head(
// CHECK-NEXT: weft.lm_head %arg0, %arg1
// REMARK: a head stays whole on each rank
func.func @tiny_head(%x: tensor<?x4xf32>, %w: tensor<4x16xf32>) -> tensor<?x16xf32> {
  %0 = weft.lm_head %x, %w : tensor<?x4xf32>, tensor<4x16xf32> to tensor<?x16xf32>
  return %0 : tensor<?x16xf32>
}

// CHECK-LABEL: @softmax_across_columns(
// CHECK-NOT: {{weft.shard|reduces}}
// REMARK-COUNT-2: every rank computes it whole
func.func @softmax_across_columns(%x: tensor<?x4xf32>, %w: tensor<4x4xf32>) -> tensor<?x4xf32> {
  %0 = weft.linear %x, %w : tensor<?x4xf32>, tensor<4x4xf32> to tensor<?x4xf32>
  %1 = weft.softmax %0 axis 1 : tensor<?x4xf32>
  %2 = weft.linear %1, %w : tensor<?x4xf32>, tensor<4x4xf32> to tensor<?x4xf32>
  return %2 : tensor<?x4xf32>
}

// CHECK-LABEL: @hidden_value_needed_whole(
// CHECK-NOT: {{weft.shard|reduces}}
// REMARK-COUNT-2: every rank computes it whole
func.func @hidden_value_needed_whole(%x: tensor<?x4xf32>, %w: tensor<4x4xf32>) -> tensor<?x4xf32> {
  %0 = weft.linear %x, %w : tensor<?x4xf32>, tensor<4x4xf32> to tensor<?x4xf32>
  %1 = weft.linear %0, %w : tensor<?x4xf32>, tensor<4x4xf32> to tensor<?x4xf32>
  %2 = weft.add %0, %1 : tensor<?x4xf32>
  return %2 : tensor<?x4xf32>
}
