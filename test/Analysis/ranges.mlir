// RUN: test-opt-tool %s --test-print-ranges -o %t | FileCheck %s --match-full-lines

// Inputs have elements of magnitude 1.
func.func @main(%x: tensor<1x4xf32>) -> tensor<1x2xf32> {
  // CHECK: weft.constant: 300
  %gain = weft.constant dense<300.0> : tensor<1x4xf32>
  // CHECK-NEXT: weft.mul: 300
  %scaled = weft.mul %x, %gain : tensor<1x4xf32>
  // CHECK-NEXT: weft.constant: 5
  %w = weft.constant dense<5.0> : tensor<4x2xf32>
  // Four products of 1500 count as two.
  // CHECK-NEXT: weft.linear: 3000
  %h = weft.linear %scaled, %w : tensor<1x4xf32>, tensor<4x2xf32> to tensor<1x2xf32>
  // CHECK-NEXT: weft.norm: 1
  %y = weft.norm rms %h {epsilon = 1.0e-5 : f32} : tensor<1x2xf32>
  return %y : tensor<1x2xf32>
}
