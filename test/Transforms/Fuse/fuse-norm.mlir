// RUN: opt-tool %s --weft-fuse-norm --remarks 2> %t.remarks | FileCheck %s
// RUN: FileCheck %s --check-prefix=REMARK < %t.remarks

// CHECK-LABEL: @rms(
// CHECK-NEXT: %[[Y:.*]] = weft.norm rms %arg0 {epsilon = 2.500000e-01 : f32}
// CHECK-NEXT: return %[[Y]]
// REMARK: fused norm: rms
func.func @rms(%x: tensor<3x8xf32>) -> tensor<3x8xf32> {
  %width = weft.constant dense<8.0> : tensor<3x1xf32>
  %epsilon = weft.constant dense<0.25> : tensor<3x1xf32>
  %squares = weft.mul %x, %x : tensor<3x8xf32>
  %sum = weft.reduce add %squares over [1] : tensor<3x8xf32> to tensor<3x1xf32>
  %mean = weft.div %sum, %width : tensor<3x1xf32>
  %power = weft.add %mean, %epsilon : tensor<3x1xf32>
  %root = weft.sqrt %power : tensor<3x1xf32>
  %roots = weft.broadcast %root : tensor<3x1xf32> to tensor<3x8xf32>
  %y = weft.div %x, %roots : tensor<3x8xf32>
  return %y : tensor<3x8xf32>
}

// Dynamic rows, with a mean, a scale and a bias, but no epsilon.
// CHECK-LABEL: @layer(
// CHECK: %[[Y:.*]] = weft.norm layer %arg0 scale(%arg1 : tensor<8xf32>)
// CHECK-SAME: bias(%arg2 : tensor<8xf32>) {epsilon = 0.000000e+00 : f32}
// CHECK-NEXT: return %[[Y]]
// REMARK: fused norm: layer
func.func @layer(%x: tensor<?x8xf32>, %w: tensor<8xf32>, %b: tensor<8xf32>) -> tensor<?x8xf32> {
  %c0 = arith.constant 0 : index
  %n = tensor.dim %x, %c0 : tensor<?x8xf32>
  %scalar = weft.constant dense<0.125> : tensor<f32>
  %eighth = weft.broadcast %scalar sizes(%n) : tensor<f32> to tensor<?x1xf32>
  %sum = weft.reduce add %x over [1] : tensor<?x8xf32> to tensor<?x1xf32>
  %mean = weft.mul %sum, %eighth : tensor<?x1xf32>
  %means = weft.broadcast %mean sizes(%n) : tensor<?x1xf32> to tensor<?x8xf32>
  %centered = weft.sub %x, %means : tensor<?x8xf32>
  %squares = weft.mul %centered, %centered : tensor<?x8xf32>
  %total = weft.reduce add %squares over [1] : tensor<?x8xf32> to tensor<?x1xf32>
  %variance = weft.mul %total, %eighth : tensor<?x1xf32>
  %root = weft.sqrt %variance : tensor<?x1xf32>
  %roots = weft.broadcast %root sizes(%n) : tensor<?x1xf32> to tensor<?x8xf32>
  %normed = weft.div %centered, %roots : tensor<?x8xf32>
  %scales = weft.broadcast %w sizes(%n) : tensor<8xf32> to tensor<?x8xf32>
  %biases = weft.broadcast %b sizes(%n) : tensor<8xf32> to tensor<?x8xf32>
  %scaled = weft.mul %normed, %scales : tensor<?x8xf32>
  %y = weft.add %scaled, %biases : tensor<?x8xf32>
  return %y : tensor<?x8xf32>
}

// In a square tensor the sizes do not show that the sum runs down the columns.
// CHECK-LABEL: @columns(
// CHECK-NOT: weft.norm
// REMARK: missed norm: its mean is not taken over the last axis alone
func.func @columns(%x: tensor<8x8xf32>) -> tensor<8x8xf32> {
  %width = weft.constant dense<8.0> : tensor<1x8xf32>
  %squares = weft.mul %x, %x : tensor<8x8xf32>
  %sum = weft.reduce add %squares over [0] : tensor<8x8xf32> to tensor<1x8xf32>
  %mean = weft.div %sum, %width : tensor<1x8xf32>
  %root = weft.sqrt %mean : tensor<1x8xf32>
  %roots = weft.broadcast %root : tensor<1x8xf32> to tensor<8x8xf32>
  %y = weft.div %x, %roots : tensor<8x8xf32>
  return %y : tensor<8x8xf32>
}

// Keras writes x * gain + (-mean * gain + bias).
// CHECK-LABEL: @negated_mean(
// CHECK-NEXT: %[[Y:.*]] = weft.norm layer %arg0 scale(%arg1 : tensor<8xf32>) bias(%arg2 : tensor<8xf32>)
// CHECK-NEXT: return %[[Y]]
func.func @negated_mean(%x: tensor<3x8xf32>, %w: tensor<8xf32>, %b: tensor<8xf32>) -> tensor<3x8xf32> {
  %eighth = weft.constant dense<0.125> : tensor<3x1xf32>
  %sum = weft.reduce add %x over [1] : tensor<3x8xf32> to tensor<3x1xf32>
  %mean = weft.mul %sum, %eighth : tensor<3x1xf32>
  %means = weft.broadcast %mean : tensor<3x1xf32> to tensor<3x8xf32>
  %centered = weft.sub %x, %means : tensor<3x8xf32>
  %squares = weft.mul %centered, %centered : tensor<3x8xf32>
  %total = weft.reduce add %squares over [1] : tensor<3x8xf32> to tensor<3x1xf32>
  %variance = weft.mul %total, %eighth : tensor<3x1xf32>
  %root = weft.sqrt %variance : tensor<3x1xf32>
  %roots = weft.broadcast %root : tensor<3x1xf32> to tensor<3x8xf32>
  %scales = weft.broadcast %w : tensor<8xf32> to tensor<3x8xf32>
  %biases = weft.broadcast %b : tensor<8xf32> to tensor<3x8xf32>
  %gain = weft.div %scales, %roots : tensor<3x8xf32>
  %negated = weft.neg %mean : tensor<3x1xf32>
  %offsets = weft.broadcast %negated : tensor<3x1xf32> to tensor<3x8xf32>
  %offset = weft.mul %offsets, %gain : tensor<3x8xf32>
  %shift = weft.add %offset, %biases : tensor<3x8xf32>
  %scaled = weft.mul %x, %gain : tensor<3x8xf32>
  %y = weft.add %scaled, %shift : tensor<3x8xf32>
  return %y : tensor<3x8xf32>
}

// Without the minus, the mean is added.
// CHECK-LABEL: @added_mean(
// CHECK-NOT: weft.norm
// CHECK: return
func.func @added_mean(%x: tensor<3x8xf32>, %w: tensor<8xf32>, %b: tensor<8xf32>) -> tensor<3x8xf32> {
  %eighth = weft.constant dense<0.125> : tensor<3x1xf32>
  %sum = weft.reduce add %x over [1] : tensor<3x8xf32> to tensor<3x1xf32>
  %mean = weft.mul %sum, %eighth : tensor<3x1xf32>
  %means = weft.broadcast %mean : tensor<3x1xf32> to tensor<3x8xf32>
  %centered = weft.sub %x, %means : tensor<3x8xf32>
  %squares = weft.mul %centered, %centered : tensor<3x8xf32>
  %total = weft.reduce add %squares over [1] : tensor<3x8xf32> to tensor<3x1xf32>
  %variance = weft.mul %total, %eighth : tensor<3x1xf32>
  %root = weft.sqrt %variance : tensor<3x1xf32>
  %roots = weft.broadcast %root : tensor<3x1xf32> to tensor<3x8xf32>
  %scales = weft.broadcast %w : tensor<8xf32> to tensor<3x8xf32>
  %biases = weft.broadcast %b : tensor<8xf32> to tensor<3x8xf32>
  %gain = weft.div %scales, %roots : tensor<3x8xf32>
  %offset = weft.mul %means, %gain : tensor<3x8xf32>
  %shift = weft.add %offset, %biases : tensor<3x8xf32>
  %scaled = weft.mul %x, %gain : tensor<3x8xf32>
  %y = weft.add %scaled, %shift : tensor<3x8xf32>
  return %y : tensor<3x8xf32>
}
