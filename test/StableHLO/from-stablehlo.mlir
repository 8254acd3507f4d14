// RUN: opt-tool %s --split-input-file --O0 | FileCheck %s

!t = tensor<3x8xf32>

// Weft's composites become its ops. One that is not Weft's, is newer, or whose attributes
// do not fit, becomes its decomposition.
// CHECK-LABEL: @composites(
// CHECK-NEXT: weft.norm layer %arg0 {epsilon = 2.500000e-01 : f32}
// CHECK-COUNT-5: weft.tanh
// CHECK-NEXT: return
// CHECK-NOT: @definition
func.func @composites(%x: !t) -> !t {
  %0 = "stablehlo.composite"(%x) <{name = "weft.norm", decomposition = @definition,
      composite_attributes = {kind = "layer", epsilon = 0.25 : f32,
                              operandSegmentSizes = dense<[1, 0, 0]> : tensor<3xi32>}}> : (!t) -> !t
  %1 = "stablehlo.composite"(%0) <{name = "acme.norm", decomposition = @definition}> : (!t) -> !t
  %2 = "stablehlo.composite"(%1) <{name = "weft.softmax", decomposition = @definition,
      composite_attributes = {axis = 7}}> : (!t) -> !t
%3 = "stablehlo.composite"(%2) <{name = "weft.silu", decomposition = @definition,
      version = 99 : i32}> : (!t) -> !t
  %4 = "stablehlo.composite"(%3) <{name = "weft.silu", decomposition = @definition,
      composite_attributes = {beta = 2.0}}> : (!t) -> !t
  %5 = call @definition(%4) : (!t) -> !t
  return %5 : !t
}

func.func private @definition(%x: !t) -> !t {
  %y = "stablehlo.tanh"(%x) : (!t) -> !t
  return %y : !t
}

// -----

// A shape that is computed from sizes becomes a size.
// CHECK-LABEL: @sizes(
// CHECK: %[[N:.*]] = tensor.dim %arg0
// CHECK-NOT: weft.to_size
// CHECK: weft.reshape %arg0 sizes(%[[N]]) : tensor<?x4xf32> to tensor<?x2x2xf32>
func.func @sizes(%x: tensor<?x4xf32>) -> tensor<?x2x2xf32> {
  %n = "stablehlo.get_dimension_size"(%x) <{dimension = 0}> : (tensor<?x4xf32>) -> tensor<i32>
  %rows = "stablehlo.reshape"(%n) : (tensor<i32>) -> tensor<1xi32>
  %rest = "stablehlo.constant"() <{value = dense<2> : tensor<2xi32>}> : () -> tensor<2xi32>
  %shape = "stablehlo.concatenate"(%rows, %rest) <{dimension = 0}>
      : (tensor<1xi32>, tensor<2xi32>) -> tensor<3xi32>
  %y = "stablehlo.dynamic_reshape"(%x, %shape) : (tensor<?x4xf32>, tensor<3xi32>) -> tensor<?x2x2xf32>
  return %y : tensor<?x2x2xf32>
}

// -----

!t = tensor<4xf32>

// erfc becomes erf only in a GELU, since 1 - erf loses the far tail.
// CHECK-LABEL: @erfc(
// CHECK: weft.erf
// CHECK-COUNT-2: weft.opaque "chlo.erfc"
func.func @erfc(%x: !t) -> (!t, !t, !t) {
  %root = "stablehlo.constant"() <{value = dense<0.707106769> : !t}> : () -> !t
  %negated = "stablehlo.negate"(%x) : (!t) -> !t
  %scaled = "stablehlo.multiply"(%negated, %root) : (!t, !t) -> !t
  %gate = "chlo.erfc"(%scaled) : (!t) -> !t
  %gelu = "stablehlo.multiply"(%x, %gate) : (!t, !t) -> !t
  %tail = "chlo.erfc"(%x) : (!t) -> !t
%twice = "chlo.erfc"(%scaled) : (!t) -> !t
  %cdf = "stablehlo.multiply"(%root, %twice) : (!t, !t) -> !t
  return %gelu, %tail, %cdf : !t, !t, !t
}

// -----

// Forms of known ops that Weft's cannot express stay unknown.
// CHECK-LABEL: @near_misses(
// CHECK-NEXT: weft.opaque "stablehlo.compare"
// CHECK-NEXT: weft.opaque "stablehlo.reduce"
// CHECK-NEXT: weft.opaque "stablehlo.custom_call @kernel"
func.func @near_misses(%x: tensor<4xf32>, %start: tensor<f32>)
    -> (tensor<4xi1>, tensor<f32>, tensor<4xf32>) {
  %0 = "stablehlo.compare"(%x, %x) <{compare_type = #stablehlo<comparison_type TOTALORDER>,
      comparison_direction = #stablehlo<comparison_direction LT>}>
      : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xi1>
  %1 = "stablehlo.reduce"(%x, %start) <{dimensions = array<i64: 0>}> ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %c = "stablehlo.subtract"(%a, %b) : (tensor<f32>, tensor<f32>) -> tensor<f32>
    "stablehlo.return"(%c) : (tensor<f32>) -> ()
  }) : (tensor<4xf32>, tensor<f32>) -> tensor<f32>
  %2 = "stablehlo.custom_call"(%x) <{call_target_name = "kernel"}> : (tensor<4xf32>) -> tensor<4xf32>
  return %0, %1, %2 : tensor<4xi1>, tensor<f32>, tensor<4xf32>
}
