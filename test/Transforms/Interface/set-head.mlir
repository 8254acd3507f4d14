// RUN: rm -rf %t && split-file %s %t
// RUN: opt-tool %t/head.mlir --weft-set-head=logits=last | FileCheck %s --check-prefix=LAST
// RUN: opt-tool %t/head.mlir --weft-set-head=head=argmax | FileCheck %s --check-prefix=ARGMAX
// RUN: opt-tool %t/head.mlir --weft-set-head=head=logprobs | FileCheck %s --check-prefix=SCORES
// RUN: opt-tool %t/head.mlir --weft-set-head=head=loss | FileCheck %s --check-prefix=LOSS
// RUN: opt-tool %t/named.mlir --weft-set-head=head=argmax | FileCheck %s --check-prefix=NAMED
// RUN: not opt-tool %t/named.mlir --weft-set-head=head=loss 2>&1 | FileCheck %s --check-prefix=TAKEN
// RUN: not opt-tool %t/named.mlir --weft-set-head=logits=last 2>&1 | FileCheck %s --check-prefix=RANK
// RUN: not opt-tool %t/none.mlir --weft-set-head=head=argmax 2>&1 | FileCheck %s --check-prefix=NONE

//--- head.mlir
// The output that comes from the head changes, and the other stays.
// LAST: -> (tensor<2x5x4xf32> {weft.name = "hidden"}, tensor<2x1x50xf32> {{.*}}weft.name = "scores"})
// LAST: %[[ROW:.*]] = weft.slice %arg0 axis 1 from %c4
// LAST: %[[Y:.*]] = weft.lm_head %[[ROW]], %arg1
// LAST: return %arg0, %[[Y]]

// ARGMAX: -> (tensor<2x5x4xf32> {weft.name = "hidden"}, tensor<2x5xi64> {{.*}}weft.name = "argmax"})
// ARGMAX: %[[Y:.*]] = weft.lm_head
// ARGMAX: weft.top_k %[[Y]]

// SCORES: %arg2: tensor<2x5xi64> {{.*}}weft.name = "labels"})
// SCORES-SAME: tensor<2x5xf32> {{.*}}weft.name = "logprobs"})
// SCORES: weft.assume {{.*}}"each of the labels must be from 0 to 49, or -100"

// LOSS: %arg2: tensor<2x5xi64> {{.*}}weft.name = "labels"})
// LOSS-SAME: tensor<f32> {{.*}}weft.name = "loss"})
func.func @main(%x: tensor<2x5x4xf32>, %w: tensor<4x50xf32>)
    -> (tensor<2x5x4xf32> {weft.name = "hidden"}, tensor<2x5x50xf32> {weft.name = "scores"}) {
  %y = weft.lm_head %x, %w : tensor<2x5x4xf32>, tensor<4x50xf32> to tensor<2x5x50xf32>
  return %x, %y : tensor<2x5x4xf32>, tensor<2x5x50xf32>
}

//--- named.mlir
// An output that is called logits needs no head.
// NAMED: weft.top_k %arg0
// TAKEN: error: {{.*}}the model has an input or output 'labels' already
// RANK: error: {{.*}}'logits' must be [batch, positions, vocabulary]
func.func @main(%x: tensor<2x3xf32>, %labels: tensor<2xi64> {weft.name = "labels"})
    -> (tensor<2x3xf32> {weft.name = "logits"}) {
  return %x : tensor<2x3xf32>
}

//--- none.mlir
// NONE: error: {{.*}}the model gives no logits
func.func @main(%x: tensor<2x5x4xf32>, %w: tensor<4x50xf32>) -> tensor<2x5x50xf32> {
  %y = weft.linear %x, %w : tensor<2x5x4xf32>, tensor<4x50xf32> to tensor<2x5x50xf32>
  return %y : tensor<2x5x50xf32>
}
