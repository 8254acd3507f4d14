// DEFINE: %{opt} = mlir-opt --load-dialect-plugin=%plugin --load-pass-plugin=%plugin %s

// Stock mlir-opt knows a plugin's passes only in --pass-pipeline.

// RUN: %{opt} | FileCheck %s --check-prefix=PARSED
// PARSED: weft.sigmoid
// PARSED: weft.mul

// RUN: %{opt} --pass-pipeline='builtin.module(func.func(weft-fuse-activation))' \
// RUN:   | FileCheck %s --check-prefix=FUSED --implicit-check-not=weft.sigmoid
// RUN: %{opt} --pass-pipeline='builtin.module(weft-pipeline)' \
// RUN:   | FileCheck %s --check-prefix=FUSED --implicit-check-not=weft.sigmoid
// FUSED: weft.silu %arg0

// RUN: %{opt} --pass-pipeline='builtin.module(weft-pipeline,func.func(weft-decompose{ops=linear}))' \
// RUN:   | FileCheck %s --check-prefix=DECOMPOSED --implicit-check-not=weft.linear
// DECOMPOSED: weft.matmul

// What weft-to-linalg leaves needs no plugin.
// RUN: %{opt} --pass-pipeline='builtin.module(weft-pipeline,weft-to-linalg)' \
// RUN:   | mlir-opt | FileCheck %s --check-prefix=LINALG --implicit-check-not=weft.
// LINALG: linalg.generic
// LINALG: math.exp

// RUN: %{opt} --pass-pipeline='builtin.module(weft-pipeline,weft-to-linalg{keep=silu})' \
// RUN:   | mlir-opt | FileCheck %s --check-prefix=KEPT --implicit-check-not=math.exp
// KEPT: call @weft_silu_0(%arg0)

// RUN: not %{opt} --pass-pipeline='builtin.module(weft-fuse-phase{kv-cach=4})' 2>&1 \
// RUN:   | FileCheck %s --check-prefix=UNKNOWN
// UNKNOWN: no such option kv-cach

// RUN: not %{opt} --pass-pipeline='builtin.module(weft-pipeline{tensor-parallel=0})' 2>&1 \
// RUN:   | FileCheck %s --check-prefix=RANGE
// RANGE: --tensor-parallel needs a number above 0

func.func @silu(%x: tensor<?x8xf32>) -> tensor<?x8xf32> {
  %gate = weft.sigmoid %x : tensor<?x8xf32>
  %y = weft.mul %x, %gate : tensor<?x8xf32>
  return %y : tensor<?x8xf32>
}

func.func @linear(%x: tensor<?x8xf32>, %w: tensor<8x4xf32>) -> tensor<?x4xf32> {
  %y = weft.linear %x, %w : tensor<?x8xf32>, tensor<8x4xf32> to tensor<?x4xf32>
  return %y : tensor<?x4xf32>
}
