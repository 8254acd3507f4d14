// RUN: opt-tool %s --weft-hoist-mask --remarks 2> %t.remarks | FileCheck %s
// RUN: FileCheck %s --check-prefix=REMARK < %t.remarks

!x = tensor<4x4xf32>
!half = tensor<4x4xf16>
!flags = tensor<4x4xi1>
!heads = tensor<1x2x4x4xf32>

// Two layers share one copy.
// CHECK-LABEL: @multiplied(
// CHECK: %[[HIDDEN:.*]] = weft.sub %{{.*}}, %arg1
// CHECK: %[[MASK:.*]] = weft.mul %[[HIDDEN]]
// CHECK-NEXT: weft.autocast f16
// CHECK-NEXT: weft.matmul
// CHECK-NEXT: weft.add %{{.*}}, %[[MASK]]
// CHECK-NEXT: weft.softmax
// CHECK-NEXT: weft.matmul
// CHECK-NEXT: weft.add %[[MASK]],
// REMARK: fused mask: hoisted out of the autocast region
func.func @multiplied(%x: !x, %padding: !x) -> !x {
  %r = weft.autocast f16 -> !x {
    %one = weft.constant dense<1.0> : !x
    %hidden = weft.sub %one, %padding : !x
    %lowest = weft.constant dense<-3.40282347E+38> : !x
    %mask = weft.mul %hidden, %lowest : !x
    %scores = weft.matmul %x, %x : !x, !x to !x
    %sum = weft.add %scores, %mask : !x
    %p = weft.softmax %sum axis 1 : !x
    %scores2 = weft.matmul %p, %x : !x, !x to !x
    %sum2 = weft.add %mask, %scores2 : !x
    %p2 = weft.softmax %sum2 axis 1 : !x
    weft.yield %p2 : !x
  }
  return %r : !x
}

// A scale is no mask.
// CHECK-LABEL: @selected(
// CHECK-DAG: %[[VISIBLE:.*]] = weft.and
// CHECK-DAG: %[[FILL:.*]] = weft.constant dense<-1.000000e+09>
// CHECK: weft.autocast bf16
// CHECK: weft.constant dense<5.000000e-01>
// CHECK: weft.select %[[VISIBLE]], %{{.*}}, %[[FILL]]
func.func @selected(%x: !x, %causal: !flags, %padding: !flags) -> !x {
  %r = weft.autocast bf16 -> !x {
    %visible = weft.and %causal, %padding : !flags
    %fill = weft.constant dense<-1.0e9> : !x
    %scale = weft.constant dense<0.5> : !x
    %product = weft.matmul %x, %x : !x, !x to !x
    %scores = weft.mul %product, %scale : !x
    %masked = weft.select %visible, %scores, %fill : !x
    %p = weft.softmax %masked axis 1 : !x
    weft.yield %p : !x
  }
  return %r : !x
}

// CHECK-LABEL: @bias_of_attention(
// CHECK-NEXT: %[[BIAS:.*]] = weft.log
// CHECK-NEXT: weft.autocast
// CHECK-NEXT: weft.neg
// CHECK-NEXT: weft.attention {{.*}} bias(%[[BIAS]] :
func.func @bias_of_attention(%x: !heads, %padding: !heads) -> !heads {
  %r = weft.autocast f16 -> !heads {
    %q = weft.neg %x : !heads
    %bias = weft.log %padding : !heads
    %y = weft.attention %q, %x, %x bias(%bias : !heads) {scale = 1.0 : f32} : !heads, !heads, !heads to !heads
    weft.yield %y : !heads
  }
  return %r : !heads
}

// CHECK-LABEL: @second_product_is_no_mask(
// CHECK-NEXT: weft.autocast
func.func @second_product_is_no_mask(%x: !x, %y: !x) -> !x {
  %r = weft.autocast f16 -> !x {
    %scores = weft.matmul %x, %x : !x, !x to !x
    %more = weft.matmul %x, %y : !x, !x to !x
    %sum = weft.add %scores, %more : !x
    %p = weft.softmax %sum axis 1 : !x
    weft.yield %p : !x
  }
  return %r : !x
}

// CHECK-LABEL: @no_softmax(
// CHECK-NEXT: weft.autocast
func.func @no_softmax(%x: !x, %y: !x) -> !x {
  %r = weft.autocast f16 -> !x {
    %product = weft.matmul %x, %x : !x, !x to !x
    %bias = weft.neg %y : !x
    %sum = weft.add %product, %bias : !x
    weft.yield %sum : !x
  }
  return %r : !x
}

// CHECK-LABEL: @infinite_in_f16(
// CHECK-DAG: weft.constant dense<-3.40282347E+38>
// CHECK-DAG: weft.matmul {{.*}} to tensor<4x4xf16>
// CHECK: %[[SUM:.*]] = weft.add {{.*}} : tensor<4x4xf32>
// CHECK: weft.softmax %[[SUM]] axis 1 : tensor<4x4xf32>
// REMARK: mask: repaired for 1 softmax
func.func @infinite_in_f16(%x: !half, %hidden: !half) -> !half {
  %infinity = weft.constant dense<0xFC00> : !half
  %mask = weft.mul %hidden, %infinity : !half
  %scores = weft.matmul %x, %x : !half, !half to !half
  %sum = weft.add %scores, %mask : !half
  %p = weft.softmax %sum axis 1 : !half
  return %p : !half
}

// CHECK-LABEL: @fits_in_f16(
// CHECK-NOT: f32
// CHECK: return
func.func @fits_in_f16(%x: !half, %hidden: !half) -> !half {
  %low = weft.constant dense<-1.0e4> : !half
  %mask = weft.mul %hidden, %low : !half
  %scores = weft.matmul %x, %x : !half, !half to !half
  %sum = weft.add %scores, %mask : !half
  %p = weft.softmax %sum axis 1 : !half
  return %p : !half
}

// Behind a guard, -inf is meant.
// CHECK-LABEL: @guarded(
// CHECK-NOT: f32
// CHECK: return
func.func @guarded(%x: !half, %visible: !flags) -> !half {
  %infinity = weft.constant dense<0xFC00> : !half
  %zero = weft.constant dense<0.0> : !half
  %scores = weft.matmul %x, %x : !half, !half to !half
  %masked = weft.select %visible, %scores, %infinity : !half
  %p = weft.softmax %masked axis 1 : !half
  %is_number = weft.eq %p, %p : !half
  %y = weft.select %is_number, %p, %zero : !half
  return %y : !half
}
