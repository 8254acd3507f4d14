// A head that is computed in tiles still multiplies integers.
// RUN: opt-tool %s --quantize=int8 --lm-head-chunk=16 --emit=exec | FileCheck %s

// CHECK: exec.launch @weftRoundRows
// CHECK: scf.for
// CHECK: exec.launch @weftLinear
func.func @main(%x: tensor<2x?x32xf32>) -> tensor<2x?x1xi64> {
  %w = weft.constant dense<0.5> : tensor<32x64xf32>
  %y = weft.lm_head %x, %w : tensor<2x?x32xf32>, tensor<32x64xf32> to tensor<2x?x64xf32>
  %best = weft.top_k %y : tensor<2x?x64xf32> to tensor<2x?x1xi64>
  return %best : tensor<2x?x1xi64>
}
