// RUN: opt-tool %s --weft-autocast=type=f16 --weft-lower-autocast --remarks 2> %t.remarks \
// RUN:   | FileCheck %s --implicit-check-not=weft.autocast
// RUN: FileCheck %s --check-prefix=REMARK < %t.remarks
// RUN: opt-tool %s --weft-autocast=type=f16 --weft-hoist-mask --weft-lower-autocast=narrow-io \
// RUN:   | FileCheck %s --check-prefix=IO

!x = tensor<4x4xf32>
!brain = tensor<4x4xbf16>
!double = tensor<4x4xf64>
!ints = tensor<4x4xi64>

// CHECK-LABEL: @stays_narrow_between_products(
// CHECK-NEXT: %[[X:.*]] = weft.cast %arg0 : tensor<4x4xf32> to tensor<4x4xf16>
// CHECK-NEXT: %[[P:.*]] = weft.matmul %[[X]], %[[X]]
// CHECK-NEXT: %[[T:.*]] = weft.tanh %[[P]] : tensor<4x4xf16>
// CHECK-NEXT: %[[Q:.*]] = weft.matmul %[[T]], %[[X]]
// CHECK-NEXT: %[[Y:.*]] = weft.cast %[[Q]] : tensor<4x4xf16> to tensor<4x4xf32>
// CHECK-NEXT: return %[[Y]]
// REMARK: autocast: 2 products in f16
// IO-LABEL: @stays_narrow_between_products(%arg0: tensor<4x4xf16>) -> tensor<4x4xf16>
// IO-NOT: weft.cast
// IO: return
func.func @stays_narrow_between_products(%x: !x) -> !x {
  %p = weft.matmul %x, %x : !x, !x to !x
  %t = weft.tanh %p : !x
  %q = weft.matmul %t, %x : !x, !x to !x
  return %q : !x
}

// CHECK-LABEL: @wide_ops(
// CHECK: weft.matmul {{.*}} to tensor<4x4xf16>
// CHECK-DAG: weft.softmax {{.*}} : tensor<4x4xf32>
// CHECK-DAG: weft.norm {{.*}} : tensor<4x4xf32>
// CHECK-DAG: weft.exp {{.*}} : tensor<4x4xf32>
// CHECK-DAG: weft.mul {{.*}} : tensor<4x4xf32>
// CHECK-DAG: weft.add {{.*}} : tensor<4x4xf32>
// CHECK-DAG: weft.reduce {{.*}} : tensor<4x4xf32> to tensor<4x1xf32>
func.func @wide_ops(%x: !x) -> (!x, !x, !x, !x, !x, tensor<4x1xf32>) {
  %p = weft.matmul %x, %x : !x, !x to !x
  %softmax = weft.softmax %p axis 1 : !x
  %norm = weft.norm rms %p {epsilon = 0.25 : f32} : !x
  %exp = weft.exp %p : !x
  %square = weft.mul %p, %p : !x
  %residual = weft.add %p, %x : !x
  %sum = weft.reduce add %p over [1] : !x to tensor<4x1xf32>
  return %softmax, %norm, %exp, %square, %residual, %sum : !x, !x, !x, !x, !x, tensor<4x1xf32>
}

// CHECK-LABEL: @convolution(
// CHECK: weft.conv {{.*}} : tensor<1x4x9xf16>, tensor<6x4x3xf16> to tensor<1x6x7xf16>
func.func @convolution(%x: tensor<1x4x9xf32>, %filter: tensor<6x4x3xf32>) -> tensor<1x6x7xf32> {
  %y = weft.conv %x, %filter strides [1] dilations [1] : tensor<1x4x9xf32>, tensor<6x4x3xf32> to tensor<1x6x7xf32>
  return %y : tensor<1x6x7xf32>
}

// CHECK-LABEL: @other_16_bit_type(
// CHECK: weft.matmul {{.*}} to tensor<4x4xf16>
// CHECK: return {{.*}} : tensor<4x4xbf16>
func.func @other_16_bit_type(%x: !brain) -> !brain {
  %p = weft.matmul %x, %x : !brain, !brain to !brain
  return %p : !brain
}

// CHECK-LABEL: @f64_and_integers(
// CHECK-NOT: f16
// CHECK: return
func.func @f64_and_integers(%x: !double, %n: !ints) -> (!double, !ints) {
  %p = weft.matmul %x, %x : !double, !double to !double
  %q = weft.matmul %n, %n : !ints, !ints to !ints
  return %p, %q : !double, !ints
}

// CHECK-LABEL: @angles(
// CHECK: %[[ANGLES:.*]] = weft.matmul {{.*}} to tensor<4x4xf32>
// CHECK: %[[COS:.*]] = weft.cos %[[ANGLES]] : tensor<4x4xf32>
// CHECK: %[[TABLE:.*]] = weft.cast %[[COS]] : tensor<4x4xf32> to tensor<4x4xf16>
// CHECK: weft.rope halves %{{.*}}, %[[TABLE]], %{{.*}} width 8 : tensor<4x8xf16>, tensor<4x4xf16>
// IO-LABEL: @angles(%arg0: tensor<4x4xf16>, %arg1: tensor<4x8xf16>, %arg2: tensor<4x4xf32>)
func.func @angles(%x: !x, %w: tensor<4x8xf32>, %positions: !x) -> tensor<4x8xf32> {
  %angles = weft.matmul %positions, %positions : !x, !x to !x
  %cos = weft.cos %angles : !x
  %sin = weft.sin %angles : !x
  %q = weft.matmul %x, %w : !x, tensor<4x8xf32> to tensor<4x8xf32>
  %y = weft.rope halves %q, %cos, %sin width 8 : tensor<4x8xf32>, !x
  return %y : tensor<4x8xf32>
}

// CHECK-LABEL: @indices(
// CHECK-NOT: f16
// CHECK: return
func.func @indices(%x: !x) -> !ints {
  %p = weft.matmul %x, %x : !x, !x to !x
  %n = weft.cast %p : !x to !ints
  return %n : !ints
}

// CHECK-LABEL: @constants(
// CHECK-DAG: weft.constant dense<3.000000e+00> : {{.*}}f16>
// CHECK-DAG: weft.constant dense<1.000000e+05> : {{.*}}f32>
// CHECK-DAG: weft.constant dense<9.99999997E-7> : {{.*}}f32>
// REMARK: 'large' stays f32: an operand reaches 1.0e+05
// REMARK: 'small' stays f32: the constant 1.0e-06 would lose its digits
func.func @constants(%x: !x) -> (!x, !x, !x) {
  %p = weft.matmul %x, %x : !x, !x to !x
  %three = weft.constant dense<3.0> : !x
  %large = weft.constant dense<1.0e5> : !x
  %small = weft.constant dense<1.0e-6> : !x
  %0 = weft.add %p, %three : !x
  %1 = weft.add %p, %large : !x loc("large")
  %2 = weft.add %p, %small : !x loc("small")
  return %0, %1, %2 : !x, !x, !x
}

// CHECK-LABEL: @mask_input(
// CHECK: weft.add %{{.*}}, %arg1 : tensor<4x4xf32>
// IO-LABEL: @mask_input(%arg0: tensor<4x4xf16>, %arg1: tensor<4x4xf32>) -> tensor<4x4xf16>
func.func @mask_input(%x: !x, %mask: !x) -> !x {
  %scores = weft.matmul %x, %x : !x, !x to !x
  %sum = weft.add %scores, %mask : !x
  %p = weft.softmax %sum axis 1 : !x
  return %p : !x
}
