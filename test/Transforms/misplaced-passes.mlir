// A pass that can do nothing where it stands says so.
// DEFINE: %{opt} = mlir-opt --load-dialect-plugin=%plugin --load-pass-plugin=%plugin %s -o /dev/null
// DEFINE: %{check} = FileCheck %s --implicit-check-not=remark: --check-prefix

// RUN: %{opt} --pass-pipeline='builtin.module(func.func(weft-fuse-lm-head))' 2>&1 \
// RUN:   | %{check}=UNFUSED -DPASS=fuse-lm-head
// RUN: %{opt} --pass-pipeline='builtin.module(func.func(weft-chunk-lm-head))' 2>&1 \
// RUN:   | %{check}=UNFUSED -DPASS=chunk-lm-head
// RUN: opt-tool %s --weft-fuse-lm-head 2>&1 | %{check}=UNFUSED -DPASS=fuse-lm-head
// UNFUSED: remark: weft-[[PASS]] finds products but no linears; run weft-normalize-phase and weft-fuse-phase before it

// Only @foreign is remarked on, and no product is left for the second remark.
// RUN: %{opt} --pass-pipeline='builtin.module(weft-pipeline)' 2>&1 | %{check}=FOREIGN
// FOREIGN: remark: the function 'foreign' has none of Weft's ops, so its passes do nothing{{$}}

func.func @main(%x: tensor<3x4xf32>, %w: tensor<4x6xf32>) -> tensor<3x6xf32> {
  %y = weft.matmul %x, %w : tensor<3x4xf32>, tensor<4x6xf32> to tensor<3x6xf32>
  return %y : tensor<3x6xf32>
}

func.func @foreign(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = arith.addf %x, %x : tensor<4xf32>
  return %y : tensor<4xf32>
}

func.func @empty(%x: tensor<4xf32>) -> tensor<4xf32> {
  return %x : tensor<4xf32>
}
