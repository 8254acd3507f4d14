// RUN: %python -c "import sys; sys.stdout.buffer.write(b'\xef\xbb\xbf')" > %t.mlir
// RUN: cat %s >> %t.mlir
// RUN: opt-tool %t.mlir | FileCheck %s

// CHECK: weft.neg
func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %y = weft.neg %x : tensor<2xf32>
  return %y : tensor<2xf32>
}
