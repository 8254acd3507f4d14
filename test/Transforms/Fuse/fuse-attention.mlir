// RUN: opt-tool %s --weft-fuse-attention --remarks 2> %t.remarks | FileCheck %s
// RUN: FileCheck %s --check-prefix=REMARK < %t.remarks

!rows = tensor<1x2x3x8xf32>
!columns = tensor<1x2x8x3xf32>
!scores = tensor<1x2x3x3xf32>

// CHECK-LABEL: @scaled(
// CHECK-NEXT: %[[Y:.*]] = weft.attention %arg0, %arg1, %arg2 {scale = 2.500000e-01 : f32}
// CHECK-NEXT: return %[[Y]]
// REMARK: fused attention: 2 heads{{$}}
func.func @scaled(%q: !rows, %k: !rows, %v: !rows) -> !rows {
  %scale = weft.constant dense<0.25> : !scores
  %kt = weft.transpose %k [0, 1, 3, 2] : !rows to !columns
  %product = weft.matmul %q, %kt : !rows, !columns to !scores
  %scores = weft.mul %product, %scale : !scores
  %p = weft.softmax %scores axis 3 : !scores
  %y = weft.matmul %p, %v : !scores, !rows to !rows
  return %y : !rows
}

// The weights of the values are also a result, so they must exist.
// CHECK-LABEL: @needs_probabilities(
// CHECK-NOT: weft.attention
// REMARK: missed attention: its probabilities are also needed as an output
func.func @needs_probabilities(%q: !rows, %kt: !columns, %v: !rows) -> (!rows, !scores) {
  %scores = weft.matmul %q, %kt : !rows, !columns to !scores
  %p = weft.softmax %scores axis 3 : !scores
  %y = weft.matmul %p, %v : !scores, !rows to !rows
  return %y, %p : !rows, !scores
}

!any_rows = tensor<?x2x?x8xf32>
!any_columns = tensor<?x2x8x?xf32>
!any_scores = tensor<?x2x?x?xf32>

// Dynamic sizes, and a bias.
// CHECK-LABEL: @biased(
// CHECK: %[[Y:.*]] = weft.attention %arg0, %arg1, %arg2 bias(%arg3 : tensor<?x2x?x?xf32>)
// CHECK-NEXT: return %[[Y]]
// REMARK: fused attention: 2 heads, bias
func.func @biased(%q: !any_rows, %k: !any_rows, %v: !any_rows, %bias: !any_scores) -> !any_rows {
  %kt = weft.transpose %k [0, 1, 3, 2] : !any_rows to !any_columns
  %product = weft.matmul %q, %kt : !any_rows, !any_columns to !any_scores
  %scores = weft.add %bias, %product : !any_scores
  %p = weft.softmax %scores axis 3 : !any_scores
  %y = weft.matmul %p, %v : !any_scores, !any_rows to !any_rows
  return %y : !any_rows
}

// An op that is there already is refined too: its mask is the causal one.
// CHECK-LABEL: @refined(
// CHECK-NEXT: weft.attention %arg0, %arg0, %arg0 {causal, scale
func.func @refined(%x: tensor<1x1x20x8xf32>) -> tensor<1x1x20x8xf32> {
  %iota = weft.iota : tensor<20xi64>
  %column = weft.reshape %iota : tensor<20xi64> to tensor<20x1xi64>
  %key = weft.broadcast %iota : tensor<20xi64> to tensor<1x1x20x20xi64>
  %query = weft.broadcast %column : tensor<20x1xi64> to tensor<1x1x20x20xi64>
  %mask = weft.le %key, %query : tensor<1x1x20x20xi64>
  %y = weft.attention %x, %x, %x mask(%mask : tensor<1x1x20x20xi1>) {scale = 1.0 : f32}
      : tensor<1x1x20x8xf32>, tensor<1x1x20x8xf32>, tensor<1x1x20x8xf32> to tensor<1x1x20x8xf32>
  return %y : tensor<1x1x20x8xf32>
}

!flags = tensor<1x2x3x3xi1>

// A product with the mask changes only rows that are all hidden, to 0.
// CHECK-LABEL: @times_mask(
// CHECK: weft.attention {{.*}} mask(%arg3 {{.*}}nan_guard
func.func @times_mask(%q: !rows, %k: !columns, %v: !rows, %mask: !flags) -> !rows {
  %fill = weft.constant dense<-1.0e9> : !scores
  %product = weft.matmul %q, %k : !rows, !columns to !scores
  %scores = weft.select %mask, %product, %fill : !scores
  %p = weft.softmax %scores axis 3 : !scores
  %factors = weft.cast %mask : !flags to !scores
  %cleared = weft.mul %p, %factors : !scores
  %y = weft.matmul %cleared, %v : !scores, !rows to !rows
  return %y : !rows
}

// Beside a moderate fill, hidden keys may take a share of the softmax.
// CHECK-LABEL: @times_mask_with_moderate_fill(
// CHECK-NOT: weft.attention
func.func @times_mask_with_moderate_fill(%q: !rows, %k: !columns, %v: !rows, %mask: !flags) -> !rows {
  %fill = weft.constant dense<-1.0e4> : !scores
  %product = weft.matmul %q, %k : !rows, !columns to !scores
  %scores = weft.select %mask, %product, %fill : !scores
  %p = weft.softmax %scores axis 3 : !scores
  %factors = weft.cast %mask : !flags to !scores
  %cleared = weft.mul %p, %factors : !scores
  %y = weft.matmul %cleared, %v : !scores, !rows to !rows
  return %y : !rows
}

// CHECK-LABEL: @times_another_mask(
// CHECK-NOT: weft.attention
// CHECK: return
func.func @times_another_mask(%q: !rows, %k: !columns, %v: !rows, %mask: !flags, %other: !flags) -> !rows {
  %fill = weft.constant dense<-1.0e9> : !scores
  %product = weft.matmul %q, %k : !rows, !columns to !scores
  %scores = weft.select %mask, %product, %fill : !scores
  %p = weft.softmax %scores axis 3 : !scores
  %factors = weft.cast %other : !flags to !scores
  %cleared = weft.mul %p, %factors : !scores
  %y = weft.matmul %cleared, %v : !scores, !rows to !rows
  return %y : !rows
}
