// RUN: opt-tool %s --weft-fuse-lm-head | FileCheck %s

// CHECK-LABEL: @tied(
// CHECK: %[[Y:.*]] = weft.lm_head %{{.*}}, %arg1 transposed :
// CHECK-NEXT: return %[[Y]]
func.func @tied(%ids: tensor<?xi64>, %table: tensor<50x4xf32>) -> tensor<?x50xf32> {
  %x = weft.embedding %table[%ids] : tensor<50x4xf32>, tensor<?xi64> to tensor<?x4xf32>
  %y = weft.linear %x, %table transposed : tensor<?x4xf32>, tensor<50x4xf32> to tensor<?x50xf32>
  return %y : tensor<?x50xf32>
}

// CHECK-LABEL: @capped(
// CHECK: %[[Y:.*]] = weft.lm_head %{{.*}}, %arg2 {softcap = 3.000000e+01 : f32}
// CHECK-NEXT: return %[[Y]]
func.func @capped(%ids: tensor<3xi64>, %table: tensor<50x4xf32>, %w: tensor<4x50xf32>)
    -> tensor<3x50xf32> {
  %cap = weft.constant dense<30.0> : tensor<3x50xf32>
  %x = weft.embedding %table[%ids] : tensor<50x4xf32>, tensor<3xi64> to tensor<3x4xf32>
  %0 = weft.linear %x, %w : tensor<3x4xf32>, tensor<4x50xf32> to tensor<3x50xf32>
  %1 = weft.div %0, %cap : tensor<3x50xf32>
  %2 = weft.tanh %1 : tensor<3x50xf32>
  %y = weft.mul %2, %cap : tensor<3x50xf32>
  return %y : tensor<3x50xf32>
}

// A classifier is not as wide as the vocabulary.
// CHECK-LABEL: @classifier(
// CHECK-NOT: weft.lm_head
func.func @classifier(%ids: tensor<?xi64>, %table: tensor<50x4xf32>, %w: tensor<4x3xf32>)
    -> tensor<?x3xf32> {
  %x = weft.embedding %table[%ids] : tensor<50x4xf32>, tensor<?xi64> to tensor<?x4xf32>
  %y = weft.linear %x, %w : tensor<?x4xf32>, tensor<4x3xf32> to tensor<?x3xf32>
  return %y : tensor<?x3xf32>
}

// A table that no input indexes holds positions, and not tokens.
// CHECK-LABEL: @positions(
// CHECK-NOT: weft.lm_head
func.func @positions(%table: tensor<50x4xf32>, %w: tensor<4x50xf32>) -> tensor<3x50xf32> {
  %ids = weft.iota : tensor<3xi64>
  %x = weft.embedding %table[%ids] : tensor<50x4xf32>, tensor<3xi64> to tensor<3x4xf32>
  %y = weft.linear %x, %w : tensor<3x4xf32>, tensor<4x50xf32> to tensor<3x50xf32>
  return %y : tensor<3x50xf32>
}
