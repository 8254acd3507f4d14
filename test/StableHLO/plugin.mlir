// DEFINE: %{opt} = mlir-opt --load-dialect-plugin=%plugin --load-pass-plugin=%plugin

// One pipeline takes StableHLO to fused StableHLO, in a host without the dialect.
// RUN: %{opt} %s --pass-pipeline='builtin.module(weft-from-stablehlo,weft-pipeline,weft-to-stablehlo)' \
// RUN:   | FileCheck %s
// CHECK-LABEL: @main(
// CHECK-NEXT: "stablehlo.composite"(%arg0, %arg1) {{.*}} name = "weft.linear"
// CHECK-NEXT: "stablehlo.composite"{{.*}} name = "weft.silu"
// CHECK-NEXT: "stablehlo.cholesky"{{.*}} <{lower = true}>
// CHECK-NEXT: return

// RUN: %{opt} %s --pass-pipeline='builtin.module(weft-pipeline)' 2>&1 \
// RUN:   | FileCheck %s --check-prefix=FOREIGN
// FOREIGN: remark: the function 'main' has none of Weft's ops, so its passes do nothing; run weft-from-stablehlo first

// RUN: %{opt} %s --pass-pipeline='builtin.module(weft-from-stablehlo,weft-from-stablehlo)' 2>&1 \
// RUN:   | FileCheck %s --check-prefix=TWICE --implicit-check-not=remark
// TWICE: weft.matmul

!t = tensor<4x4xf32>

func.func @main(%x: tensor<4x8xf32>, %w: tensor<8x4xf32>) -> !t {
  %h = "stablehlo.dot_general"(%x, %w) <{dot_dimension_numbers = #stablehlo.dot<
      lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [0]>}>
      : (tensor<4x8xf32>, tensor<8x4xf32>) -> !t
  %gate = "stablehlo.logistic"(%h) : (!t) -> !t
  %y = "stablehlo.multiply"(%h, %gate) : (!t, !t) -> !t
  %z = "stablehlo.cholesky"(%y) <{lower = true}> : (!t) -> !t
  return %z : !t
}
