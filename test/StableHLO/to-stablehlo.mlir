// RUN: opt-tool %s --split-input-file --weft-to-stablehlo=external-weights --verify-diagnostics \
// RUN:   | FileCheck %s

// Equal ops share a definition. Flags are booleans, and enums are strings.
// CHECK-LABEL: @composites(
// CHECK: "stablehlo.composite"(%arg0, %arg1) <{composite_attributes = {epsilon = 2.500000e-01 : f32, kind = "rms"{{.*}}}, decomposition = @weft.norm, name = "weft.norm", version = 1 : i32}>
// CHECK-NEXT: decomposition = @weft.norm,
// CHECK-NEXT: composite_attributes = {{.*}}transposed = true}, decomposition = @weft.linear,
// CHECK-NEXT: composite_attributes = {}, decomposition = @weft.silu,
// CHECK-NEXT: return
// CHECK: func.func private @weft.norm(
// CHECK: stablehlo.reduce
// CHECK: func.func private @weft.linear(
// CHECK: stablehlo.dot_general
// CHECK: func.func private @weft.silu(
// CHECK: stablehlo.logistic
func.func @composites(%x: tensor<3x8xf32>, %scale: tensor<8xf32>, %w: tensor<4x8xf32>)
    -> tensor<3x4xf32> {
  %0 = weft.norm rms %x scale(%scale : tensor<8xf32>) {epsilon = 0.25 : f32} : tensor<3x8xf32>
  %1 = weft.norm rms %0 scale(%scale : tensor<8xf32>) {epsilon = 0.25 : f32} : tensor<3x8xf32>
  %2 = weft.linear %1, %w transposed : tensor<3x8xf32>, tensor<4x8xf32> to tensor<3x4xf32>
  %3 = weft.silu %2 : tensor<3x4xf32>
  return %3 : tensor<3x4xf32>
}

// -----

// Weights follow the inputs, and state is aliased to its result.
// CHECK-LABEL: @arguments(
// CHECK-SAME: %arg0: tensor<8xf32> {tf.aliasing_output = 0 : i32
// CHECK-SAME: %arg1: tensor<8xf32> {weft.weight = "bias"}
// CHECK-NEXT: "stablehlo.add"(%arg0, %arg1)
func.func @arguments(%state: tensor<8xf32> {weft.tied = 0}) -> tensor<8xf32> {
  %bias = weft.weight dense_resource<bias> : tensor<8xf32>
  %y = weft.add %state, %bias : tensor<8xf32>
  return %y : tensor<8xf32>
}

// -----

// Only a dynamic size needs a dynamic op.
// CHECK-LABEL: @sizes(
// CHECK: "stablehlo.get_dimension_size"
// CHECK: call_target_name = "shape_assertion"{{.*}}error_message = "rows differ"
// CHECK: "stablehlo.dynamic_reshape"(%arg0,
// CHECK: "stablehlo.reshape"(%arg2)
func.func @sizes(%x: tensor<?x4xf32>, %y: tensor<?xf32>, %z: tensor<4xf32>)
    -> (tensor<?x2x2xf32>, tensor<2x2xf32>) {
  %c0 = arith.constant 0 : index
  %n = tensor.dim %x, %c0 : tensor<?x4xf32>
  %m = tensor.dim %y, %c0 : tensor<?xf32>
  weft.assume %m, %n, "rows differ"
  %0 = weft.reshape %x sizes(%n) : tensor<?x4xf32> to tensor<?x2x2xf32>
  %1 = weft.reshape %z : tensor<4xf32> to tensor<2x2xf32>
  return %0, %1 : tensor<?x2x2xf32>, tensor<2x2xf32>
}

// -----

func.func @unknown_to_both(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @below {{the operator Frobnicate is not supported in StableHLO output}}
  %y = weft.opaque "Frobnicate"(%x) {payload = ""} : (tensor<4xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

// expected-error @below {{takes and gives tensors}}
func.func @scalar(%n: index) -> index {
  return %n : index
}
