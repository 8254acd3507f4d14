// RUN: test-opt-tool %s --test-print-costs -o %t | FileCheck %s --match-full-lines

// The batch counts as 1, and the other dynamic size as 10.
func.func @main(%x: tensor<?x?x4xf32>, %w: tensor<4x6xf32>) -> tensor<?x?x6xf32> {
  // CHECK: weft.linear: 480 operations, {{[0-9]+}} bytes
  %h = weft.linear %x, %w : tensor<?x?x4xf32>, tensor<4x6xf32> to tensor<?x?x6xf32>
  // CHECK-NEXT: weft.tanh: 60 operations, {{[0-9]+}} bytes
  %y = weft.tanh %h : tensor<?x?x6xf32>
  return %y : tensor<?x?x6xf32>
}
