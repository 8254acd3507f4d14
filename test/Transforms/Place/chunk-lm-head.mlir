// RUN: opt-tool %s --weft-chunk-lm-head=size=16 --remarks 2> %t.remarks > %t.mlir
// RUN: FileCheck %s < %t.mlir
// RUN: FileCheck %s --check-prefix=REMARK < %t.remarks
// RUN: opt-tool %t.mlir --weft-chunk-lm-head=size=4 | FileCheck %s
// RUN: opt-tool %s --weft-chunk-lm-head=size=off \
// RUN:   | FileCheck %s --check-prefix=OFF --implicit-check-not=scf.for
// RUN: not opt-tool %s --weft-chunk-lm-head=size=0 2>&1 | FileCheck %s --check-prefix=ZERO

// ZERO: error: {{.*}}must be 'auto', 'off' or above 0, not '0'

// Only a slice of the weight is widened.
// CHECK-LABEL: @narrow_weight(
// CHECK-NOT: weft.cast %arg1
// CHECK: %[[ALL:.*]] = scf.for %[[AT:.*]] = %c0 to %c50 step %c16 iter_args(%[[STATE:.*]] = %
// CHECK: %[[SLICE:.*]] = weft.slice %arg1 axis 0 from %[[AT]]
// CHECK: %[[WIDE:.*]] = weft.cast %[[SLICE]] : tensor<?x4xf16> to tensor<?x4xf32>
// CHECK: %[[PART:.*]] = weft.lm_head %arg0, %[[WIDE]] transposed {softcap = 3.0
// CHECK: weft.insert %[[STATE]], %[[PART]] axis 1 from %[[AT]]
// CHECK: return %[[ALL]]
// REMARK: slices of 16 tokens: as asked; its logits exist whole, as they are an output
func.func @narrow_weight(%x: tensor<3x4xf32>, %w: tensor<50x4xf16>) -> tensor<3x50xf32> {
  %wide = weft.cast %w : tensor<50x4xf16> to tensor<50x4xf32>
  %y = weft.lm_head %x, %wide transposed {softcap = 30.0 : f32}
      : tensor<3x4xf32>, tensor<50x4xf32> to tensor<3x50xf32>
  return %y : tensor<3x50xf32>
}

// CHECK-LABEL: @top_k(
// CHECK-NOT: x50xf32> to tensor<3x50xf32>
// CHECK: %[[BEST:.*]]:2 = scf.for {{.*}} -> (tensor<3x2xf32>, tensor<3x2xi64>)
// CHECK: weft.slice %arg2 axis 0
// CHECK: weft.lm_head
// CHECK: weft.top_k
// CHECK: return %[[BEST]]#1
// REMARK: with top 2 in the loop
func.func @top_k(%x: tensor<3x4xf32>, %w: tensor<4x50xf32>, %b: tensor<50xf32>)
    -> tensor<3x2xi64> {
  %y = weft.lm_head %x, %w bias(%b : tensor<50xf32>)
      : tensor<3x4xf32>, tensor<4x50xf32> to tensor<3x50xf32>
  %best = weft.top_k %y : tensor<3x50xf32> to tensor<3x2xi64>
  return %best : tensor<3x2xi64>
}

// Any number of rows may come, so they are sliced too: 8 MB hold 131072 x 16 logits.
// CHECK-LABEL: @many_rows(
// CHECK: scf.for {{.*}} step %c131072
// CHECK: scf.for {{.*}} step %c16
// CHECK: weft.lm_head
// CHECK: weft.insert
// REMARK: up to 131072 positions, with maximum in the loop
func.func @many_rows(%x: tensor<?x4xf32>, %w: tensor<4x50xf32>) -> tensor<?x1xf32> {
  %y = weft.lm_head %x, %w : tensor<?x4xf32>, tensor<4x50xf32> to tensor<?x50xf32>
  %peak = weft.reduce max %y over [1] : tensor<?x50xf32> to tensor<?x1xf32>
  return %peak : tensor<?x1xf32>
}

// CHECK-LABEL: @maximum_over_positions(
// CHECK: %[[ALL:.*]] = scf.for {{.*}} -> (tensor<3x50xf32>)
// CHECK: weft.reduce max %[[ALL]] over [0]
// REMARK: its logits exist whole, as {{.*}}across{{.*}} needs them
func.func @maximum_over_positions(%x: tensor<3x4xf32>, %w: tensor<4x50xf32>)
    -> tensor<1x50xf32> {
  %y = weft.lm_head %x, %w : tensor<3x4xf32>, tensor<4x50xf32> to tensor<3x50xf32>
  %peak = weft.reduce max %y over [0] : tensor<3x50xf32> to tensor<1x50xf32> loc("across")
  return %peak : tensor<1x50xf32>
}

// CHECK-LABEL: @also_returned(
// CHECK: %[[ALL:.*]] = scf.for {{.*}} -> (tensor<3x50xf32>)
// CHECK: weft.top_k %[[ALL]]
// REMARK: its logits exist whole, as they are an output
func.func @also_returned(%x: tensor<3x4xf32>, %w: tensor<4x50xf32>)
    -> (tensor<3x1xi64>, tensor<3x50xf32>) {
  %y = weft.lm_head %x, %w : tensor<3x4xf32>, tensor<4x50xf32> to tensor<3x50xf32>
  %best = weft.top_k %y : tensor<3x50xf32> to tensor<3x1xi64>
  return %best, %y : tensor<3x1xi64>, tensor<3x50xf32>
}

// CHECK-LABEL: @unknown_vocabulary(
// CHECK-NOT: scf.for
// CHECK: return
// REMARK: its weight is empty or has no fixed shape
func.func @unknown_vocabulary(%x: tensor<3x4xf32>, %w: tensor<4x?xf32>) -> tensor<3x?xf32> {
  %y = weft.lm_head %x, %w : tensor<3x4xf32>, tensor<4x?xf32> to tensor<3x?xf32>
  return %y : tensor<3x?xf32>
}

// OFF-LABEL: @last_position(
// OFF: %[[ROW:.*]] = weft.slice %arg0 axis 0
// OFF: %[[Y:.*]] = weft.lm_head %[[ROW]], %arg1
// OFF: return %[[Y]]
func.func @last_position(%x: tensor<3x4xf32>, %w: tensor<4x50xf32>) -> tensor<1x50xf32> {
  %c2 = arith.constant 2 : index
  %y = weft.lm_head %x, %w : tensor<3x4xf32>, tensor<4x50xf32> to tensor<3x50xf32>
  %last = weft.slice %y axis 0 from %c2 : tensor<3x50xf32> to tensor<1x50xf32>
  return %last : tensor<1x50xf32>
}

// A softmax over the positions needs them all.
// OFF-LABEL: @last_of_mixed_positions(
// OFF: weft.lm_head %arg0, %arg1
// OFF: weft.slice
func.func @last_of_mixed_positions(%x: tensor<3x4xf32>, %w: tensor<4x50xf32>)
    -> tensor<1x50xf32> {
  %c2 = arith.constant 2 : index
  %y = weft.lm_head %x, %w : tensor<3x4xf32>, tensor<4x50xf32> to tensor<3x50xf32>
  %mixed = weft.softmax %y axis 0 : tensor<3x50xf32>
  %last = weft.slice %mixed axis 0 from %c2 : tensor<3x50xf32> to tensor<1x50xf32>
  return %last : tensor<1x50xf32>
}
