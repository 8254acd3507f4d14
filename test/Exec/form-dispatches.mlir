// RUN: opt-tool %s --weft-form-dispatches | FileCheck %s

// Two products and the formula that joins them are one kernel.
// CHECK-LABEL: func @gated
// CHECK-NEXT: exec.dispatch "linear"
// CHECK-NEXT:   weft.linear %arg0, %arg1
// CHECK-NEXT:   weft.linear %arg0, %arg2
// CHECK-NEXT:   weft.silu
// CHECK-NEXT:   weft.mul
// CHECK-NEXT:   exec.yield
// CHECK-NOT:  exec.dispatch
func.func @gated(%x: tensor<?x4xf32>, %g: tensor<4x8xf32>, %u: tensor<4x8xf32>) -> tensor<?x8xf32> {
  %gate = weft.linear %x, %g : tensor<?x4xf32>, tensor<4x8xf32> to tensor<?x8xf32>
  %up = weft.linear %x, %u : tensor<?x4xf32>, tensor<4x8xf32> to tensor<?x8xf32>
  %active = weft.silu %gate : tensor<?x8xf32>
  %y = weft.mul %active, %up : tensor<?x8xf32>
  return %y : tensor<?x8xf32>
}

// CHECK-LABEL: func @residual
// CHECK-NEXT: exec.dispatch "linear"
// CHECK-NEXT:   weft.linear
// CHECK-NEXT:   weft.add
// CHECK-NEXT:   exec.yield
// CHECK-NOT:  exec.dispatch
func.func @residual(%x: tensor<?x4xf32>, %w: tensor<4x4xf32>) -> tensor<?x4xf32> {
  %h = weft.linear %x, %w : tensor<?x4xf32>, tensor<4x4xf32> to tensor<?x4xf32>
  %y = weft.add %h, %x : tensor<?x4xf32>
  return %y : tensor<?x4xf32>
}

// A product that something else reads must exist in memory.
// CHECK-LABEL: func @product_is_a_result
// CHECK-NEXT: %[[H:.*]] = exec.dispatch "linear"
// CHECK-NEXT:   weft.linear
// CHECK-NEXT:   exec.yield
// CHECK:      exec.dispatch "generated"
// CHECK-NEXT:   weft.tanh %[[H]]
func.func @product_is_a_result(%x: tensor<?x4xf32>, %w: tensor<4x4xf32>)
    -> (tensor<?x4xf32>, tensor<?x4xf32>) {
  %h = weft.linear %x, %w : tensor<?x4xf32>, tensor<4x4xf32> to tensor<?x4xf32>
  %y = weft.tanh %h : tensor<?x4xf32>
  return %h, %y : tensor<?x4xf32>, tensor<?x4xf32>
}

// What comes before a product is no part of its epilogue.
// CHECK-LABEL: func @prologue
// CHECK-NEXT: exec.dispatch "generated"
// CHECK-NEXT:   weft.exp
// CHECK-NEXT:   weft.tanh
// CHECK-NEXT:   exec.yield
// CHECK:      exec.dispatch "linear"
// CHECK-NEXT:   weft.linear
func.func @prologue(%x: tensor<?x4xf32>, %w: tensor<4x4xf32>) -> tensor<?x4xf32> {
  %e = weft.exp %x : tensor<?x4xf32>
  %t = weft.tanh %e : tensor<?x4xf32>
  %y = weft.linear %t, %w : tensor<?x4xf32>, tensor<4x4xf32> to tensor<?x4xf32>
  return %y : tensor<?x4xf32>
}

// A value that two kernels read is computed once.
// CHECK-LABEL: func @shared
// CHECK-NEXT: %[[E:.*]] = exec.dispatch "generated"
// CHECK-NEXT:   weft.exp
// CHECK-NOT:    weft.exp
// CHECK:        weft.sin %[[E]]
// CHECK-NOT:    weft.exp
// CHECK:        weft.cos %[[E]]
func.func @shared(%x: tensor<8xf32>) -> (tensor<8xf32>, tensor<8xf32>) {
  %e = weft.exp %x : tensor<8xf32>
  %s = weft.sin %e : tensor<8xf32>
  %c = weft.cos %e : tensor<8xf32>
  return %s, %c : tensor<8xf32>, tensor<8xf32>
}

// CHECK-LABEL: func @views
// CHECK-NEXT: weft.transpose
// CHECK-NEXT: return
func.func @views(%x: tensor<2x4xf32>) -> tensor<4x2xf32> {
  %y = weft.transpose %x [1, 0] : tensor<2x4xf32> to tensor<4x2xf32>
  return %y : tensor<4x2xf32>
}

// A convolution takes an epilogue too, but shares it with no other product.
// CHECK-LABEL: func @convolutions
// CHECK-NEXT: %[[A:.*]] = exec.dispatch "conv"
// CHECK-NEXT:   weft.conv
// CHECK-NEXT:   exec.yield
// CHECK:      exec.dispatch "conv"
// CHECK-NEXT:   weft.conv
// CHECK-NEXT:   weft.add %[[A]]
// CHECK-NEXT:   weft.tanh
func.func @convolutions(%x: tensor<1x2x9xf32>, %f: tensor<4x2x3xf32>, %g: tensor<4x2x3xf32>)
    -> tensor<1x4x7xf32> {
  %a = weft.conv %x, %f strides [1] dilations [1] : tensor<1x2x9xf32>, tensor<4x2x3xf32> to tensor<1x4x7xf32>
  %b = weft.conv %x, %g strides [1] dilations [1] : tensor<1x2x9xf32>, tensor<4x2x3xf32> to tensor<1x4x7xf32>
  %sum = weft.add %a, %b : tensor<1x4x7xf32>
  %y = weft.tanh %sum : tensor<1x4x7xf32>
  return %y : tensor<1x4x7xf32>
}

// Padding along two axes copies once, unless something reads the step between.
// CHECK-LABEL: func @padding
// CHECK-NEXT: exec.dispatch "copy"
// CHECK-NEXT:   weft.concat {{.*}} axis 0
// CHECK-NEXT:   weft.concat {{.*}} axis 1
// CHECK:      exec.dispatch "copy"
// CHECK-NEXT:   weft.concat {{.*}} axis 0
// CHECK-NEXT:   exec.yield
func.func @padding(%x: tensor<2x3xf32>, %row: tensor<1x3xf32>, %column: tensor<3x1xf32>)
    -> (tensor<3x4xf32>, tensor<3x3xf32>, tensor<3x4xf32>) {
  %a = weft.concat %x, %row axis 0 : tensor<2x3xf32>, tensor<1x3xf32> to tensor<3x3xf32>
  %y = weft.concat %a, %column axis 1 : tensor<3x3xf32>, tensor<3x1xf32> to tensor<3x4xf32>
  %b = weft.concat %row, %x axis 0 : tensor<1x3xf32>, tensor<2x3xf32> to tensor<3x3xf32>
  %z = weft.concat %b, %column axis 1 : tensor<3x3xf32>, tensor<3x1xf32> to tensor<3x4xf32>
  return %y, %b, %z : tensor<3x4xf32>, tensor<3x3xf32>, tensor<3x4xf32>
}
