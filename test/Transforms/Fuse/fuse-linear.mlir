// RUN: opt-tool %s --weft-fuse-linear | FileCheck %s

// An argument of a fixed shape counts as a weight.
// CHECK-LABEL: @transposed_with_bias(
// CHECK-NEXT: %[[Y:.*]] = weft.linear %arg0, %arg1 transposed bias(%arg2 : tensor<6xf32>)
// CHECK-NEXT: return %[[Y]]
func.func @transposed_with_bias(%x: tensor<3x4xf32>, %w: tensor<6x4xf32>, %b: tensor<6xf32>)
    -> tensor<3x6xf32> {
  %wt = weft.transpose %w [1, 0] : tensor<6x4xf32> to tensor<4x6xf32>
  %product = weft.matmul %x, %wt : tensor<3x4xf32>, tensor<4x6xf32> to tensor<3x6xf32>
  %biases = weft.broadcast %b : tensor<6xf32> to tensor<3x6xf32>
  %y = weft.add %product, %biases : tensor<3x6xf32>
  return %y : tensor<3x6xf32>
}

// Rows that are flattened only for the product keep their axes.
// CHECK-LABEL: @flattened(
// CHECK-NEXT: %[[W:.*]] = weft.weight
// CHECK-NEXT: %[[Y:.*]] = weft.linear %arg0, %[[W]] : tensor<?x2x4xf32>,
// CHECK-NEXT: return %[[Y]]
func.func @flattened(%x: tensor<?x2x4xf32>) -> tensor<?x2x6xf32> {
  %c0 = arith.constant 0 : index
  %n = tensor.dim %x, %c0 : tensor<?x2x4xf32>
  %count = arith.addi %n, %n : index
  %w = weft.weight dense_resource<w> : tensor<4x6xf32>
  %rows = weft.reshape %x sizes(%count) : tensor<?x2x4xf32> to tensor<?x4xf32>
  %product = weft.matmul %rows, %w : tensor<?x4xf32>, tensor<4x6xf32> to tensor<?x6xf32>
  %y = weft.reshape %product sizes(%n) : tensor<?x6xf32> to tensor<?x2x6xf32>
  return %y : tensor<?x2x6xf32>
}

// A vector that runs down the columns is no bias.
// CHECK-LABEL: @column(
// CHECK: %[[PRODUCT:.*]] = weft.linear %arg0, %arg1 :
// CHECK: weft.add %[[PRODUCT]],
func.func @column(%x: tensor<4x4xf32>, %w: tensor<4x4xf32>, %b: tensor<4x1xf32>)
    -> tensor<4x4xf32> {
  %product = weft.matmul %x, %w : tensor<4x4xf32>, tensor<4x4xf32> to tensor<4x4xf32>
  %columns = weft.broadcast %b : tensor<4x1xf32> to tensor<4x4xf32>
  %y = weft.add %product, %columns : tensor<4x4xf32>
  return %y : tensor<4x4xf32>
}

// Neither a computed matrix nor one of integers makes a linear.
// CHECK-LABEL: @no_weight(
// CHECK-COUNT-2: weft.matmul
func.func @no_weight(%x: tensor<4x4xf32>, %i: tensor<4x4xi32>)
    -> (tensor<4x4xf32>, tensor<4x4xi32>) {
  %computed = weft.exp %x : tensor<4x4xf32>
  %0 = weft.matmul %x, %computed : tensor<4x4xf32>, tensor<4x4xf32> to tensor<4x4xf32>
  %1 = weft.matmul %i, %i : tensor<4x4xi32>, tensor<4x4xi32> to tensor<4x4xi32>
  return %0, %1 : tensor<4x4xf32>, tensor<4x4xi32>
}

// An argument may have an axis for the heads, and may be a table.
// CHECK-LABEL: @arguments(
// CHECK: %[[ROWS:.*]] = weft.embedding %arg1[%arg0]
// CHECK: weft.linear %[[ROWS]],
func.func @arguments(%ids: tensor<3xi64>, %table: tensor<9x4xf32>, %w: tensor<4x2x3xf32>)
    -> tensor<3x6xf32> {
  %x = weft.gather %table[%ids] axis 0 : tensor<9x4xf32>, tensor<3xi64> to tensor<3x4xf32>
  %matrix = weft.reshape %w : tensor<4x2x3xf32> to tensor<4x6xf32>
  %y = weft.matmul %x, %matrix : tensor<3x4xf32>, tensor<4x6xf32> to tensor<3x6xf32>
  return %y : tensor<3x6xf32>
}

// An argument of a dynamic size is an activation.
// CHECK-LABEL: @dynamic_table(
// CHECK-NEXT: weft.gather
func.func @dynamic_table(%ids: tensor<3xi64>, %table: tensor<?x4xf32>) -> tensor<3x4xf32> {
  %x = weft.gather %table[%ids] axis 0 : tensor<?x4xf32>, tensor<3xi64> to tensor<3x4xf32>
  return %x : tensor<3x4xf32>
}
