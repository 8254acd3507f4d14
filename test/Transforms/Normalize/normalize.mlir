// RUN: opt-tool %s --weft-normalize > %t.mlir
// RUN: FileCheck %s < %t.mlir
// RUN: opt-tool %t.mlir --weft-normalize | diff %t.mlir -

// Transposes merge, and cancel where they are inverses.
// CHECK-LABEL: @transposes(
// CHECK: %[[MERGED:.*]] = weft.transpose %arg0 [2, 0, 1]
// CHECK-NEXT: return %[[MERGED]], %arg0
func.func @transposes(%x: tensor<2x?x4xf32>) -> (tensor<4x2x?xf32>, tensor<2x?x4xf32>) {
  %0 = weft.transpose %x [1, 2, 0] : tensor<2x?x4xf32> to tensor<?x4x2xf32>
  %1 = weft.transpose %0 [1, 2, 0] : tensor<?x4x2xf32> to tensor<4x2x?xf32>
  %2 = weft.transpose %0 [2, 0, 1] : tensor<?x4x2xf32> to tensor<2x?x4xf32>
  return %1, %2 : tensor<4x2x?xf32>, tensor<2x?x4xf32>
}

// Moving an axis of size 1 moves no data.
// CHECK-LABEL: @unit_axis(
// CHECK-NEXT: weft.reshape %arg0 : tensor<3x1x4xf32> to tensor<1x3x4xf32>
func.func @unit_axis(%x: tensor<3x1x4xf32>) -> tensor<1x3x4xf32> {
  %0 = weft.transpose %x [1, 0, 2] : tensor<3x1x4xf32> to tensor<1x3x4xf32>
  return %0 : tensor<1x3x4xf32>
}

// Reshapes cancel around an elementwise op.
// CHECK-LABEL: @reshapes(
// CHECK-NEXT: %[[Y:.*]] = weft.exp %arg0 : tensor<?x4xf32>
// CHECK-NEXT: return %[[Y]]
func.func @reshapes(%x: tensor<?x4xf32>) -> tensor<?x4xf32> {
  %c0 = arith.constant 0 : index
  %n = tensor.dim %x, %c0 : tensor<?x4xf32>
  %0 = weft.reshape %x sizes(%n) : tensor<?x4xf32> to tensor<?x2x2xf32>
  %1 = weft.exp %0 : tensor<?x2x2xf32>
  %2 = weft.reshape %1 sizes(%n) : tensor<?x2x2xf32> to tensor<?x4xf32>
  return %2 : tensor<?x4xf32>
}

// A reshape between equal types may still change the sizes.
// CHECK-LABEL: @swapped_sizes(
// CHECK: weft.reshape %arg0
func.func @swapped_sizes(%x: tensor<?x?xf32>) -> tensor<?x?xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %m = tensor.dim %x, %c0 : tensor<?x?xf32>
  %n = tensor.dim %x, %c1 : tensor<?x?xf32>
  %0 = weft.reshape %x sizes(%n, %m) : tensor<?x?xf32> to tensor<?x?xf32>
  return %0 : tensor<?x?xf32>
}

// A slice that lies in one part of a concat reads that part. One across the seam stays.
// CHECK-LABEL: @slices(
// CHECK: %[[JOINED:.*]] = weft.concat
// CHECK: %[[ACROSS:.*]] = weft.slice %[[JOINED]] axis 0 from %c3
// CHECK: return %arg1, %[[ACROSS]]
func.func @slices(%x: tensor<4xf32>, %y: tensor<2xf32>) -> (tensor<2xf32>, tensor<2xf32>) {
  %c3 = arith.constant 3 : index
  %c4 = arith.constant 4 : index
  %0 = weft.concat %x, %y axis 0 : tensor<4xf32>, tensor<2xf32> to tensor<6xf32>
  %1 = weft.slice %0 axis 0 from %c4 : tensor<6xf32> to tensor<2xf32>
  %2 = weft.slice %0 axis 0 from %c3 : tensor<6xf32> to tensor<2xf32>
  return %1, %2 : tensor<2xf32>, tensor<2xf32>
}

// Work is done before the broadcast, on the small tensor.
// CHECK-LABEL: @late_broadcast(
// CHECK-NEXT: %[[SMALL:.*]] = weft.exp %arg0 : tensor<4xf32>
// CHECK-NEXT: weft.broadcast %[[SMALL]] : tensor<4xf32> to tensor<9x4xf32>
func.func @late_broadcast(%x: tensor<4xf32>) -> tensor<9x4xf32> {
  %0 = weft.broadcast %x : tensor<4xf32> to tensor<9x4xf32>
  %1 = weft.exp %0 : tensor<9x4xf32>
  return %1 : tensor<9x4xf32>
}

// A cast there and back goes, unless it rounds.
// CHECK-LABEL: @casts(
// CHECK-NEXT: %[[ROUNDED:.*]] = weft.cast %arg0 : tensor<4xf16> to tensor<4xbf16>
// CHECK-NEXT: %[[BACK:.*]] = weft.cast %[[ROUNDED]]
// CHECK-NEXT: return %arg0, %[[BACK]]
func.func @casts(%x: tensor<4xf16>) -> (tensor<4xf16>, tensor<4xf16>) {
  %0 = weft.cast %x : tensor<4xf16> to tensor<4xf32>
  %1 = weft.cast %0 : tensor<4xf32> to tensor<4xf16>
  %2 = weft.cast %x : tensor<4xf16> to tensor<4xbf16>
  %3 = weft.cast %2 : tensor<4xbf16> to tensor<4xf16>
  return %1, %3 : tensor<4xf16>, tensor<4xf16>
}

// 1 * x - 0 is x. But x * 0 may be NaN, and 1 / x is not x.
// CHECK-LABEL: @neutral_operands(
// CHECK: %[[TIMES_ZERO:.*]] = weft.mul %arg0,
// CHECK: %[[INVERSE:.*]] = weft.div %{{.*}}, %arg0
// CHECK: return %arg0, %[[TIMES_ZERO]], %[[INVERSE]]
func.func @neutral_operands(%x: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>, tensor<4xf32>) {
  %zero = weft.constant dense<0.0> : tensor<4xf32>
  %one = weft.constant dense<1.0> : tensor<4xf32>
  %0 = weft.mul %one, %x : tensor<4xf32>
  %1 = weft.sub %0, %zero : tensor<4xf32>
  %2 = weft.mul %x, %zero : tensor<4xf32>
  %3 = weft.div %one, %x : tensor<4xf32>
  return %1, %2, %3 : tensor<4xf32>, tensor<4xf32>, tensor<4xf32>
}

// No number is below -inf or above inf. The other infinity is no neutral operand.
// CHECK-LABEL: @infinite_bounds(
// CHECK: %[[HIGH:.*]] = weft.max %arg0,
// CHECK-NEXT: return %arg0, %[[HIGH]]
func.func @infinite_bounds(%x: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>) {
  %low = weft.constant dense<0xFF800000> : tensor<4xf32>
  %high = weft.constant dense<0x7F800000> : tensor<4xf32>
  %0 = weft.max %low, %x : tensor<4xf32>
  %1 = weft.min %0, %high : tensor<4xf32>
  %2 = weft.max %x, %high : tensor<4xf32>
  return %1, %2 : tensor<4xf32>, tensor<4xf32>
}

// Transposes cancel around elementwise ops whose other operands are broadcasts.
// CHECK-LABEL: @transposes_around_ops(
// CHECK-NOT: weft.transpose
// CHECK: %[[SCALED:.*]] = weft.mul %arg0, %{{.*}} : tensor<3x4xf32>
// CHECK-NEXT: %[[Y:.*]] = weft.tanh %[[SCALED]]
// CHECK-NEXT: return %[[Y]]
func.func @transposes_around_ops(%x: tensor<3x4xf32>, %scale: tensor<f32>) -> tensor<3x4xf32> {
  %0 = weft.transpose %x [1, 0] : tensor<3x4xf32> to tensor<4x3xf32>
  %1 = weft.broadcast %scale : tensor<f32> to tensor<4x3xf32>
  %2 = weft.mul %0, %1 : tensor<4x3xf32>
  %3 = weft.tanh %2 : tensor<4x3xf32>
  %4 = weft.transpose %3 [1, 0] : tensor<4x3xf32> to tensor<3x4xf32>
  return %4 : tensor<3x4xf32>
}

// They stay if a whole operand would be transposed, or an op computed twice.
// CHECK-LABEL: @transposes_that_stay(
// CHECK-DAG: weft.add %{{.*}}, %arg1 : tensor<4x3xf32>
// CHECK-DAG: weft.tanh %{{.*}} : tensor<4x3xf32>
// CHECK-NOT: weft.tanh
// CHECK: return
func.func @transposes_that_stay(%x: tensor<3x4xf32>, %y: tensor<4x3xf32>)
    -> (tensor<3x4xf32>, tensor<3x4xf32>, tensor<4x3xf32>) {
  %0 = weft.transpose %x [1, 0] : tensor<3x4xf32> to tensor<4x3xf32>
  %1 = weft.add %0, %y : tensor<4x3xf32>
  %2 = weft.transpose %1 [1, 0] : tensor<4x3xf32> to tensor<3x4xf32>
  %3 = weft.tanh %0 : tensor<4x3xf32>
  %4 = weft.transpose %3 [1, 0] : tensor<4x3xf32> to tensor<3x4xf32>
  return %2, %4, %3 : tensor<3x4xf32>, tensor<3x4xf32>, tensor<4x3xf32>
}

// A reduction reads a transpose that exists anyway, but none is made for it.
// CHECK-LABEL: @transposed_reductions(
// CHECK-DAG: %[[T:.*]] = weft.transpose %arg0 [2, 0, 1]
// CHECK-DAG: weft.reduce max %[[T]] over [2] : tensor<4x2x3xf32> to tensor<4x2x1xf32>
// CHECK-DAG: weft.reduce max %arg1 over [1]
// CHECK: return
func.func @transposed_reductions(%x: tensor<2x3x4xf32>, %y: tensor<2x3x4xf32>)
    -> (tensor<4x2x3xf32>, tensor<4x2x1xf32>, tensor<4x2x1xf32>) {
  %0 = weft.transpose %x [2, 0, 1] : tensor<2x3x4xf32> to tensor<4x2x3xf32>
  %1 = weft.reduce max %x over [1] : tensor<2x3x4xf32> to tensor<2x1x4xf32>
  %2 = weft.transpose %1 [2, 0, 1] : tensor<2x1x4xf32> to tensor<4x2x1xf32>
  %3 = weft.reduce max %y over [1] : tensor<2x3x4xf32> to tensor<2x1x4xf32>
  %4 = weft.transpose %3 [2, 0, 1] : tensor<2x1x4xf32> to tensor<4x2x1xf32>
  return %0, %2, %4 : tensor<4x2x3xf32>, tensor<4x2x1xf32>, tensor<4x2x1xf32>
}
