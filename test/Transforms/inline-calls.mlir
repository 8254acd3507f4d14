// RUN: opt-tool %s --split-input-file --verify-diagnostics --weft-inline-calls | FileCheck %s
// RUN: opt-tool %S/../Docs/passes/inline-calls.mlir --weft-inline-calls --verify -o %t.so

// CHECK-NOT:   @square
// CHECK:       func.func private @outside
// CHECK:       func.func @main(%[[X:.*]]: tensor<4xf32>)
// CHECK-NEXT:    %[[SQUARE:.*]] = weft.mul %[[X]], %[[X]]
// CHECK-NEXT:    %[[FOURTH:.*]] = weft.mul %[[SQUARE]], %[[SQUARE]]
// CHECK-NEXT:    call @outside(%[[FOURTH]])
func.func private @square(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = weft.mul %x, %x : tensor<4xf32>
  return %y : tensor<4xf32>
}
func.func private @square_twice(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = call @square(%x) : (tensor<4xf32>) -> tensor<4xf32>
  %z = call @square(%y) : (tensor<4xf32>) -> tensor<4xf32>
  return %z : tensor<4xf32>
}
func.func private @outside(tensor<4xf32>) -> tensor<4xf32>
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = call @square_twice(%x) : (tensor<4xf32>) -> tensor<4xf32>
  %z = call @outside(%y) : (tensor<4xf32>) -> tensor<4xf32>
  return %z : tensor<4xf32>
}

// -----

// expected-error @+1 {{the function 'main' calls itself}}
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = call @main(%x) : (tensor<4xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}
