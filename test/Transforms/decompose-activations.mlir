// Activations are primitives, so they are decomposed only when named.
// RUN: opt-tool %s --weft-decompose | FileCheck %s --check-prefix=KEPT
// RUN: opt-tool %s --decompose=gelu,silu | FileCheck %s --implicit-check-not='weft.gelu ' \
// RUN:   --implicit-check-not=weft.silu
// RUN: opt-tool %s --decompose=gelu,gelu_tanh,silu \
// RUN:   | opt-tool - --weft-normalize --weft-fuse-activation | FileCheck %s --check-prefix=KEPT

// KEPT: weft.gelu %
// KEPT: weft.gelu_tanh %
// KEPT: weft.silu %

// CHECK: weft.erf
// CHECK: weft.gelu_tanh
// CHECK: weft.sigmoid
func.func @main(%x: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>, tensor<4xf32>) {
  %0 = weft.gelu %x : tensor<4xf32>
  %1 = weft.gelu_tanh %x : tensor<4xf32>
  %2 = weft.silu %x : tensor<4xf32>
  return %0, %1, %2 : tensor<4xf32>, tensor<4xf32>, tensor<4xf32>
}
