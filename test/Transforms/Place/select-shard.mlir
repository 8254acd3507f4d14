// RUN: opt-tool %s --weft-select-shard=shard=1 --weights=inline --split-input-file --verify-diagnostics \
// RUN:   | FileCheck %s --implicit-check-not='weft.shard %arg'

// CHECK-LABEL: @even_parts(
// CHECK-SAME: weft.ranks = 2 : i64, weft.shard_number = 1
// CHECK: %[[PART:.*]] = weft.slice %arg0 axis 1 from %c3
// CHECK: %[[SUM:.*]] = weft.all_reduce %[[PART]]
// CHECK: %[[ALL:.*]] = weft.all_gather %[[SUM]] axis 1 [array<i64: 0, 3>, array<i64: 3, 3>]
// CHECK: return %[[ALL]]
func.func @even_parts(%x: tensor<?x6xf32>) -> tensor<?x6xf32> attributes {weft.ranks = 2} {
  %0 = weft.shard %x axis 1 [array<i64: 0, 3>, array<i64: 3, 3>] : tensor<?x6xf32> to tensor<?x3xf32>
  %1 = weft.all_reduce %0 : tensor<?x3xf32>
  %2 = weft.all_gather %1 axis 1 [array<i64: 0, 3>, array<i64: 3, 3>] : tensor<?x3xf32> to tensor<?x6xf32>
  return %2 : tensor<?x6xf32>
}

// -----

// CHECK-LABEL: @padding_is_added_and_dropped(
// CHECK: weft.constant dense<0.000000e+00>
// CHECK: weft.concat
// CHECK: %[[ALL:.*]] = weft.all_gather {{.*}} [array<i64: 0, 3>, array<i64: 3, 3>] {{.*}} to tensor<?x6xf32>
// CHECK: weft.slice %[[ALL]] axis 1 from %c0{{.*}} to tensor<?x5xf32>
func.func @padding_is_added_and_dropped(%x: tensor<?x5xf32>) -> tensor<?x5xf32> attributes {weft.ranks = 2} {
  %0 = weft.shard %x axis 1 [array<i64: 0, 3>, array<i64: 3, 2, -1, 1>] : tensor<?x5xf32> to tensor<?x3xf32>
  %1 = weft.all_gather %0 axis 1 [array<i64: 0, 3>, array<i64: 3, 2, -1, 1>] : tensor<?x3xf32> to tensor<?x5xf32>
  return %1 : tensor<?x5xf32>
}

// -----

// CHECK-LABEL: @first_holder_wins(
// CHECK: %[[ALL:.*]] = weft.all_gather %arg0 axis 0 [array<i64: 0, 2>, array<i64: 2, 2>]
// CHECK: %[[PLACES:.*]] = weft.constant dense<[0, 1, 3]>
// CHECK: weft.gather %[[ALL]][%[[PLACES]]]
func.func @first_holder_wins(%x: tensor<2xf32>) -> tensor<3xf32> attributes {weft.ranks = 2} {
  %0 = weft.all_gather %x axis 0 [array<i64: 0, 2>, array<i64: 1, 2>] : tensor<2xf32> to tensor<3xf32>
  return %0 : tensor<3xf32>
}

// -----

// The weight is [[1, 2], [3, 4], [5, 6]].
// CHECK-LABEL: @only_the_part_is_stored(
// CHECK-NEXT: %[[PART:.*]] = weft.constant dense<{{\[}}[5, 0], [6, 0]]> : tensor<2x2xi8>
// CHECK-NEXT: return %[[PART]]
func.func @only_the_part_is_stored() -> tensor<2x2xi8> attributes {weft.ranks = 2} {
  %w = weft.weight dense_resource<w> : tensor<3x2xi8>
  %0 = weft.transpose %w [1, 0] : tensor<3x2xi8> to tensor<2x3xi8>
  %1 = weft.shard %0 axis 1 [array<i64: 0, 2>, array<i64: 2, 1, -1, 1>] : tensor<2x3xi8> to tensor<2x2xi8>
  return %1 : tensor<2x2xi8>
}
{-# dialect_resources: {builtin: {w: "0x01000000010203040506"}} #-}

// -----

// expected-error @below {{there is no shard 1 among 1}}
func.func @not_sharded(%x: tensor<4xf32>) -> tensor<4xf32> {
  return %x : tensor<4xf32>
}

// -----

// expected-error @below {{the model is that of one rank already}}
func.func @selected_before(%x: tensor<4xf32>) -> tensor<4xf32> attributes {weft.ranks = 2, weft.shard_number = 0} {
  return %x : tensor<4xf32>
}
