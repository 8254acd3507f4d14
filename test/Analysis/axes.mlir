// RUN: test-opt-tool %s --test-print-axes -o %t | FileCheck %s --match-full-lines

// Each line is a factor: its axis in each operand, and in the result.
func.func @main(%x: tensor<2x3x4xf32>, %w: tensor<4x6xf32>, %b: tensor<6xf32>) -> tensor<3x2x6xf32> {
  // CHECK:      weft.linear: 0,-,- to 0
  // CHECK-NEXT: weft.linear: 1,-,- to 1
  // CHECK-NEXT: weft.linear: -,1,0 to 2
  // CHECK-NEXT: weft.linear: 2,0,- to -
  %h = weft.linear %x, %w bias(%b : tensor<6xf32>) : tensor<2x3x4xf32>, tensor<4x6xf32> to tensor<2x3x6xf32>
  // The softmax mixes the positions of its axis.
  // CHECK-NEXT: weft.softmax: 0 to 0
  // CHECK-NEXT: weft.softmax: 2 to 2
  %s = weft.softmax %h axis 1 : tensor<2x3x6xf32>
  // CHECK-NEXT: weft.transpose: 1 to 0
  // CHECK-NEXT: weft.transpose: 0 to 1
  // CHECK-NEXT: weft.transpose: 2 to 2
  %t = weft.transpose %s [1, 0, 2] : tensor<2x3x6xf32> to tensor<3x2x6xf32>
  return %t : tensor<3x2x6xf32>
}
