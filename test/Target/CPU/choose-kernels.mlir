// RUN: opt-tool %s --weft-form-dispatches | FileCheck %s

// CHECK-LABEL: func @products
func.func @products(%x: tensor<?x2xf32>, %w: tensor<2x2xf32>, %n: tensor<2x2xi32>)
    -> (tensor<?x2xf32>, tensor<?x2xf32>, tensor<2x2xf32>, tensor<2x2xi32>) {
  // A stored matrix is packed when the model is compiled.
  // CHECK: exec.dispatch "linear" layouts ["panels"]
  %stored = weft.constant dense<[[1.0, 2.0], [3.0, 4.0]]> : tensor<2x2xf32>
  %a = weft.linear %x, %stored : tensor<?x2xf32>, tensor<2x2xf32> to tensor<?x2xf32>
  // CHECK: exec.dispatch "linear" layouts ["strided"]
  %b = weft.linear %x, %w : tensor<?x2xf32>, tensor<2x2xf32> to tensor<?x2xf32>
  // CHECK: exec.dispatch "matmul"
  %c = weft.matmul %w, %w : tensor<2x2xf32>, tensor<2x2xf32> to tensor<2x2xf32>
  // CHECK: exec.dispatch "generated"
  %d = weft.matmul %n, %n : tensor<2x2xi32>, tensor<2x2xi32> to tensor<2x2xi32>
  return %a, %b, %c, %d : tensor<?x2xf32>, tensor<?x2xf32>, tensor<2x2xf32>, tensor<2x2xi32>
}

// CHECK-LABEL: func @reductions
func.func @reductions(%x: tensor<4x8xf32>) -> (tensor<4x1xf32>, tensor<1x8xf32>) {
  // CHECK: exec.dispatch "reduce_rows"
  %rows = weft.reduce add %x over [1] : tensor<4x8xf32> to tensor<4x1xf32>
  // CHECK: exec.dispatch "generated"
  %columns = weft.reduce add %x over [0] : tensor<4x8xf32> to tensor<1x8xf32>
  return %rows, %columns : tensor<4x1xf32>, tensor<1x8xf32>
}

// CHECK-LABEL: func @composites
func.func @composites(%table: tensor<6x8xf32>, %ids: tensor<3xi64>, %angles: tensor<3x4xf32>)
    -> tensor<3x8xf32> {
  // CHECK: exec.dispatch "embedding"
  %e = weft.embedding %table[%ids] : tensor<6x8xf32>, tensor<3xi64> to tensor<3x8xf32>
  // CHECK: exec.dispatch "norm"
  %n = weft.norm rms %e {epsilon = 0.25 : f32} : tensor<3x8xf32>
  // CHECK: exec.dispatch "rope"
  %r = weft.rope halves %n, %angles, %angles width 8 : tensor<3x8xf32>, tensor<3x4xf32>
  return %r : tensor<3x8xf32>
}

// Attention writes a growing cache as it reads it.
// CHECK-LABEL: func @joined
// CHECK-COUNT-2: exec.dispatch "in_attention"
// CHECK: exec.dispatch "attention" layouts ["joined"]
!past = tensor<1x2x5x8xf32>
!new = tensor<1x2x1x8xf32>
!all = tensor<1x2x6x8xf32>
func.func @joined(%keys: !past, %values: !past, %x: !new) -> (!new, !all, !all) {
  %k = weft.concat %keys, %x axis 2 : !past, !new to !all
  %v = weft.concat %values, %x axis 2 : !past, !new to !all
  %y = weft.attention %x, %k, %v {scale = 1.0 : f32} : !new, !all, !all to !new
  return %y, %k, %v : !new, !all, !all
}

// It cannot if the keys are needed earlier.
// CHECK-LABEL: func @read_before
// CHECK-COUNT-2: exec.dispatch "copy"
// CHECK: exec.dispatch "attention" ->
func.func @read_before(%keys: !past, %values: !past, %x: !new) -> (!new, !all) {
  %k = weft.concat %keys, %x axis 2 : !past, !new to !all
  %v = weft.concat %values, %x axis 2 : !past, !new to !all
  %e = weft.exp %k : !all
  %y = weft.attention %x, %k, %v {scale = 1.0 : f32} : !new, !all, !all to !new
  return %y, %e : !new, !all
}
