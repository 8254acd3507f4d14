// Weft has no verifier for StableHLO, so the importer meets whatever parses.
// RUN: opt-tool %s --split-input-file --O0 --verify-diagnostics | FileCheck %s

func.func @wrong_result(%x: tensor<4xf32>) -> tensor<5xf32> {
  // expected-error @below {{do not give the result that it declares}}
  %y = "stablehlo.tanh"(%x) : (tensor<4xf32>) -> tensor<5xf32>
  return %y : tensor<5xf32>
}

// -----

func.func @sizes_differ(%x: tensor<4xf32>, %y: tensor<5xf32>) -> tensor<4xf32> {
  // expected-error @below {{}}
  %z = "stablehlo.add"(%x, %y) : (tensor<4xf32>, tensor<5xf32>) -> tensor<4xf32>
  return %z : tensor<4xf32>
}

// -----

func.func @slice_outside(%x: tensor<4xf32>) -> tensor<6xf32> {
  // expected-error @below {{a slice must lie within its input}}
  %y = "stablehlo.slice"(%x) <{start_indices = array<i64: 0>, limit_indices = array<i64: 6>,
      strides = array<i64: 1>}> : (tensor<4xf32>) -> tensor<6xf32>
  return %y : tensor<6xf32>
}

// -----

func.func @side_effect(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @below {{stablehlo.custom_call @print has side effects}}
  %y = "stablehlo.custom_call"(%x) <{call_target_name = "print", has_side_effect = true}>
      : (tensor<4xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

// expected-error @below {{must take and give ranked tensors of real numbers}}
func.func @complex(%x: tensor<4xcomplex<f32>>) -> tensor<4xf32> {
  %y = "stablehlo.real"(%x) : (tensor<4xcomplex<f32>>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

// expected-error @below {{a region does not fit its op, or holds itself}}
func.func @endless(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = "stablehlo.composite"(%x) <{name = "acme.endless", decomposition = @endless}>
      : (tensor<4xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

func.func @branch_of_another_type(%p: tensor<i1>, %x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @below {{a region gives other types than its op needs}}
  %y = "stablehlo.if"(%p) ({
    "stablehlo.return"(%x) : (tensor<4xf32>) -> ()
  }, {
    "stablehlo.return"(%p) : (tensor<i1>) -> ()
  }) : (tensor<i1>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

!t = tensor<2x2xf32>

// An op whose attributes or operands make no sense stays unknown.
// CHECK-LABEL: @nonsense(
// CHECK-COUNT-5: weft.opaque
func.func @nonsense(%x: !t) -> !t {
  %0 = "stablehlo.transpose"(%x) <{permutation = array<i64: 1, 1>}> : (!t) -> !t
  %1 = "stablehlo.concatenate"(%0) <{dimension = -3}> : (!t) -> !t
  %2 = "stablehlo.dot_general"(%1, %1) : (!t, !t) -> !t
  %3 = "stablehlo.select"(%2) : (!t) -> !t
  %4 = "stablehlo.composite"(%3) <{name = "acme.op", decomposition = @absent}> : (!t) -> !t
  return %4 : !t
}
