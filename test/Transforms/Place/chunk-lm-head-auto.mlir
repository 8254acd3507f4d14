// RUN: opt-tool %s --weft-chunk-lm-head --remarks -o %t.mlir 2>&1 \
// RUN:   | FileCheck %s --check-prefixes=CHECK,WIDENED
// RUN: opt-tool %s --weft-chunk-lm-head=kernels=avx2 --remarks -o %t.mlir 2>&1 \
// RUN:   | FileCheck %s --check-prefixes=CHECK,NATIVE

// Without a size, the pass decides, and says why.

// CHECK: 'many': {{.*}}slices of {{.*}} with argmax in the loop: its logits need not exist
func.func @many(%x: tensor<?x64xf32>, %w: tensor<64x128000xf32>) -> tensor<?x1xi64> {
  %y = weft.lm_head %x, %w : tensor<?x64xf32>, tensor<64x128000xf32> to tensor<?x128000xf32> loc("many")
  %best = weft.top_k %y : tensor<?x128000xf32> to tensor<?x1xi64>
  return %best : tensor<?x1xi64>
}

// CHECK: 'one': {{.*}}not chunked: its logits fit the budget
func.func @one(%x: tensor<1x64xf32>, %w: tensor<64x128000xf32>) -> tensor<1x1xi64> {
  %y = weft.lm_head %x, %w : tensor<1x64xf32>, tensor<64x128000xf32> to tensor<1x128000xf32> loc("one")
  %best = weft.top_k %y : tensor<1x128000xf32> to tensor<1x1xi64>
  return %best : tensor<1x1xi64>
}

// CHECK: 'small': {{.*}}not chunked: its vocabulary is small
func.func @small(%x: tensor<?x64xf32>, %w: tensor<64x256xf32>) -> tensor<?x1xi64> {
  %y = weft.lm_head %x, %w : tensor<?x64xf32>, tensor<64x256xf32> to tensor<?x256xf32> loc("small")
  %best = weft.top_k %y : tensor<?x256xf32> to tensor<?x1xi64>
  return %best : tensor<?x1xi64>
}

// CHECK: 'wide': {{.*}}not chunked: its logits exist whole, as they are an output
func.func @wide(%x: tensor<?x64xf32>, %w: tensor<64x128000xf32>) -> tensor<?x128000xf32> {
  %y = weft.lm_head %x, %w : tensor<?x64xf32>, tensor<64x128000xf32> to tensor<?x128000xf32> loc("wide")
  return %y : tensor<?x128000xf32>
}

// WIDENED: 'narrow': {{.*}}slices of {{.*}}its weight would take 31 MiB in f32
// NATIVE: 'narrow': {{.*}}not chunked: {{.*}}the avx2 kernels widen its weight in registers
func.func @narrow(%x: tensor<?x64xf32>, %w: tensor<64x128000xbf16>) -> tensor<?x128000xf32> {
  %wide = weft.cast %w : tensor<64x128000xbf16> to tensor<64x128000xf32>
  %y = weft.lm_head %x, %wide : tensor<?x64xf32>, tensor<64x128000xf32> to tensor<?x128000xf32> loc("narrow")
  return %y : tensor<?x128000xf32>
}
