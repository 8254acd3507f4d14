// RUN: opt-tool %s --weft-find-batch --remarks 2> %t.remarks \
// RUN:   | FileCheck %s --implicit-check-not=weft.batched
// RUN: FileCheck %s --check-prefix=REMARK < %t.remarks

// CHECK-LABEL: @rows(
// CHECK-SAME: weft.batched = array<i64: 1>
func.func @rows(%w: tensor<4x4xf32>, %x: tensor<?x4xf32>) -> tensor<?x4xf32> {
  %0 = weft.linear %x, %w : tensor<?x4xf32>, tensor<4x4xf32> to tensor<?x4xf32>
  %1 = weft.softmax %0 axis 1 : tensor<?x4xf32>
  return %1 : tensor<?x4xf32>
}

// CHECK-LABEL: @two_inputs_and_a_moved_axis(
// CHECK-SAME: weft.batched = array<i64: 0, 1>
func.func @two_inputs_and_a_moved_axis(%x: tensor<?x4xf32>, %y: tensor<?x4xf32>) -> tensor<?x4xf32> {
  %0 = weft.add %x, %y : tensor<?x4xf32>
  %1 = weft.transpose %0 [1, 0] : tensor<?x4xf32> to tensor<4x?xf32>
  %2 = weft.softmax %1 axis 0 : tensor<4x?xf32>
  %3 = weft.transpose %2 [1, 0] : tensor<4x?xf32> to tensor<?x4xf32>
  return %3 : tensor<?x4xf32>
}

// CHECK-LABEL: @flattened(
// CHECK-SAME: weft.batched = array<i64: 0>
func.func @flattened(%x: tensor<?x3x4xf32>) -> tensor<?x3x4xf32> {
  %c0 = arith.constant 0 : index
  %c3 = arith.constant 3 : index
  %batch = tensor.dim %x, %c0 : tensor<?x3x4xf32>
  %rows = arith.muli %batch, %c3 : index
  %0 = weft.reshape %x sizes(%rows) : tensor<?x3x4xf32> to tensor<?x4xf32>
  %1 = weft.softmax %0 axis 1 : tensor<?x4xf32>
  %2 = weft.reshape %1 sizes(%batch) : tensor<?x4xf32> to tensor<?x3x4xf32>
  return %2 : tensor<?x3x4xf32>
}

// CHECK-LABEL: @softmax_over_rows(
// REMARK: the rows of the batch cannot be shown to be independent
func.func @softmax_over_rows(%x: tensor<?x4xf32>) -> tensor<?x4xf32> {
  %0 = weft.softmax %x axis 0 : tensor<?x4xf32>
  return %0 : tensor<?x4xf32>
}

// CHECK-LABEL: @reshaped_for_a_transpose(
// REMARK: the rows of the batch cannot be shown to be independent
func.func @reshaped_for_a_transpose(%x: tensor<?x4xf32>) -> tensor<?x4xf32> {
  %c0 = arith.constant 0 : index
  %batch = tensor.dim %x, %c0 : tensor<?x4xf32>
  %0 = weft.reshape %x sizes(%batch) : tensor<?x4xf32> to tensor<4x?xf32>
  %1 = weft.transpose %0 [1, 0] : tensor<4x?xf32> to tensor<?x4xf32>
  return %1 : tensor<?x4xf32>
}

// CHECK-LABEL: @row_numbers(
// REMARK: the rows of the batch cannot be shown to be independent
func.func @row_numbers(%x: tensor<?xi64>) -> tensor<?xi64> {
  %c0 = arith.constant 0 : index
  %batch = tensor.dim %x, %c0 : tensor<?xi64>
  %0 = weft.iota sizes(%batch) : tensor<?xi64>
  %1 = weft.add %x, %0 : tensor<?xi64>
  return %1 : tensor<?xi64>
}

// CHECK-LABEL: @fixed_batch(
// REMARK: the outputs do not all start with one dynamic axis
func.func @fixed_batch(%x: tensor<8x4xf32>) -> tensor<8x4xf32> {
  %0 = weft.exp %x : tensor<8x4xf32>
  return %0 : tensor<8x4xf32>
}

// CHECK-LABEL: @two_batches(
// REMARK: the outputs do not all start with one dynamic axis
func.func @two_batches(%x: tensor<?xf32>, %y: tensor<?xf32>) -> (tensor<?xf32>, tensor<?xf32>) {
  return %x, %y : tensor<?xf32>, tensor<?xf32>
}

// CHECK-LABEL: @batch_second(
// REMARK: the rows of the batch cannot be shown to be independent
func.func @batch_second(%x: tensor<4x?xf32>) -> tensor<?x4xf32> {
  %0 = weft.transpose %x [1, 0] : tensor<4x?xf32> to tensor<?x4xf32>
  return %0 : tensor<?x4xf32>
}
