// RUN: opt-tool %s --weft-fuse-rope --weft-fuse-attention | FileCheck %s

// Probabilities of 2 by 2 that weigh values of size 1 are no rotation.
// CHECK: weft.attention
func.func @main(%q: tensor<1x1x2x4xf32>, %k: tensor<1x1x4x2xf32>, %v: tensor<1x1x2x1xf32>)
    -> tensor<1x1x2x1xf32> {
  %scores = weft.matmul %q, %k : tensor<1x1x2x4xf32>, tensor<1x1x4x2xf32> to tensor<1x1x2x2xf32>
  %weights = weft.softmax %scores axis 3 : tensor<1x1x2x2xf32>
  %y = weft.matmul %weights, %v : tensor<1x1x2x2xf32>, tensor<1x1x2x1xf32> to tensor<1x1x2x1xf32>
  return %y : tensor<1x1x2x1xf32>
}
