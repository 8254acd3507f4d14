// The checkpoint holds the weight w, which is [1.0, 2.0] in f32.
// DEFINE: %{load} = --weights=inline \
// DEFINE:   --weft-load-weights=path=%S/../../Docs/passes/load-weights.mlir.checkpoint
// RUN: rm -rf %t && split-file %s %t
// RUN: opt-tool %t/wide.mlir %{load} | FileCheck %s --check-prefix=WIDE
// RUN: opt-tool %t/narrow.mlir %{load} | FileCheck %s --check-prefix=NARROW
// RUN: opt-tool %t/others.mlir %{load} --split-input-file --verify-diagnostics

//--- wide.mlir
// WIDE-DAG: dense<[1.000000e+00, 2.000000e+00]> : tensor<2xf32>
// WIDE-DAG: dense<3.000000e+00> : tensor<2xf32>
func.func @main() -> (tensor<2xf32>, tensor<2xf32>) {
  %w = weft.weight dense_resource<w> : tensor<2xf32>
  %other = weft.weight dense_resource<other> : tensor<2xf32>
  return %w, %other : tensor<2xf32>, tensor<2xf32>
}

{-# dialect_resources: {builtin: {
  w: "0x040000000000000000000000",
  other: "0x040000000000404000004040"
}} #-}

//--- narrow.mlir
// NARROW: dense<[1.000000e+00, 2.000000e+00]> : tensor<2xbf16>
func.func @main() -> tensor<2xbf16> {
  %w = weft.weight dense_resource<w> : tensor<2xbf16>
  return %w : tensor<2xbf16>
}

{-# dialect_resources: {builtin: {w: "0x0200000000000000"}} #-}

//--- others.mlir
// expected-error @below {{has no weight 'w' of that shape}}
func.func @another_shape() -> tensor<1x2xf32> {
  %w = weft.weight dense_resource<w> : tensor<1x2xf32>
  return %w : tensor<1x2xf32>
}

// -----

// expected-error @below {{has no weight 'w'}}
func.func @another_name() -> tensor<2xf32> {
  %v = weft.weight dense_resource<v> : tensor<2xf32>
  return %v : tensor<2xf32>
}
