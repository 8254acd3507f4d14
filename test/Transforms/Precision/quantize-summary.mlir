// RUN: opt-tool %s --weft-quantize --remarks -o %t.mlir 2>&1 | FileCheck %s --implicit-check-not=error:

// Four bytes of values and two f32 scales. Each column's peak is 127, so nothing is lost.
// CHECK: int8: 1 matrix has 12 bytes, from 16; error 0.00%
func.func @main(%x: tensor<?x2xf32>) -> tensor<?x2xf32> {
  %w = weft.constant dense<[[127.0, -3.0], [5.0, -127.0]]> : tensor<2x2xf32>
  %y = weft.linear %x, %w : tensor<?x2xf32>, tensor<2x2xf32> to tensor<?x2xf32>
  return %y : tensor<?x2xf32>
}
