// RUN: opt-tool %s --weft-fuse-rope --remarks 2> %t.remarks | FileCheck %s
// RUN: FileCheck %s --check-prefix=REMARK < %t.remarks

// CHECK-LABEL: @halves(
// CHECK-NEXT: %[[Y:.*]] = weft.rope halves %arg0, %arg1, %arg2 width 8 :
// CHECK-NEXT: return %[[Y]]
// REMARK: fused rope: 8 lanes, halves
func.func @halves(%x: tensor<3x8xf32>, %cos: tensor<3x8xf32>, %sin: tensor<3x8xf32>)
    -> tensor<3x8xf32> {
  %c0 = arith.constant 0 : index
  %c4 = arith.constant 4 : index
  %low = weft.slice %x axis 1 from %c0 : tensor<3x8xf32> to tensor<3x4xf32>
  %high = weft.slice %x axis 1 from %c4 : tensor<3x8xf32> to tensor<3x4xf32>
  %minus = weft.neg %high : tensor<3x4xf32>
  %turned = weft.concat %minus, %low axis 1 : tensor<3x4xf32>, tensor<3x4xf32> to tensor<3x8xf32>
  %a = weft.mul %x, %cos : tensor<3x8xf32>
  %b = weft.mul %turned, %sin : tensor<3x8xf32>
  %y = weft.add %a, %b : tensor<3x8xf32>
  return %y : tensor<3x8xf32>
}

// Dynamic rows, and neighbours that a gather swaps.
// CHECK-LABEL: @interleaved(
// CHECK: %[[Y:.*]] = weft.rope interleaved %arg0, %arg1, %arg2 width 4 :
// CHECK-NEXT: return %[[Y]]
// REMARK: fused rope: 4 lanes, interleaved
func.func @interleaved(%x: tensor<?x4xf32>, %cos: tensor<?x4xf32>, %sin: tensor<?x4xf32>)
    -> tensor<?x4xf32> {
  %c0 = arith.constant 0 : index
  %n = tensor.dim %x, %c0 : tensor<?x4xf32>
  %partners = weft.constant dense<[1, 0, 3, 2]> : tensor<4xi64>
  %row = weft.constant dense<[-1.0, 1.0, -1.0, 1.0]> : tensor<4xf32>
  %signs = weft.broadcast %row sizes(%n) : tensor<4xf32> to tensor<?x4xf32>
  %swapped = weft.gather %x[%partners] axis 1 : tensor<?x4xf32>, tensor<4xi64> to tensor<?x4xf32>
  %turned = weft.mul %swapped, %signs : tensor<?x4xf32>
  %a = weft.mul %x, %cos : tensor<?x4xf32>
  %b = weft.mul %turned, %sin : tensor<?x4xf32>
  %y = weft.add %a, %b : tensor<?x4xf32>
  return %y : tensor<?x4xf32>
}

// Without a minus the pairs do not rotate.
// CHECK-LABEL: @no_minus(
// CHECK-NOT: weft.rope
// REMARK: missed rope: lanes 0 and 1 have 0 negated terms between them, where a rotation has one
func.func @no_minus(%x: tensor<?x4xf32>, %cos: tensor<?x4xf32>, %sin: tensor<?x4xf32>)
    -> tensor<?x4xf32> {
  %partners = weft.constant dense<[1, 0, 3, 2]> : tensor<4xi64>
  %swapped = weft.gather %x[%partners] axis 1 : tensor<?x4xf32>, tensor<4xi64> to tensor<?x4xf32>
  %a = weft.mul %x, %cos : tensor<?x4xf32>
  %b = weft.mul %swapped, %sin : tensor<?x4xf32>
  %y = weft.add %a, %b : tensor<?x4xf32>
  return %y : tensor<?x4xf32>
}

// Rows are paired here, and not lanes.
// CHECK-LABEL: @other_axis(
// CHECK-NOT: weft.rope
func.func @other_axis(%x: tensor<4x3xf32>, %cos: tensor<4x3xf32>, %sin: tensor<4x3xf32>)
    -> tensor<4x3xf32> {
  %c0 = arith.constant 0 : index
  %c2 = arith.constant 2 : index
  %low = weft.slice %x axis 0 from %c0 : tensor<4x3xf32> to tensor<2x3xf32>
  %high = weft.slice %x axis 0 from %c2 : tensor<4x3xf32> to tensor<2x3xf32>
  %minus = weft.neg %high : tensor<2x3xf32>
  %turned = weft.concat %minus, %low axis 0 : tensor<2x3xf32>, tensor<2x3xf32> to tensor<4x3xf32>
  %a = weft.mul %x, %cos : tensor<4x3xf32>
  %b = weft.mul %turned, %sin : tensor<4x3xf32>
  %y = weft.add %a, %b : tensor<4x3xf32>
  return %y : tensor<4x3xf32>
}
