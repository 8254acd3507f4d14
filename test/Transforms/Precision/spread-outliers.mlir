// RUN: opt-tool %s --weft-spread-outliers -o %t.mlir --remarks 2>&1 \
// RUN:   | FileCheck %s --check-prefix=REMARK
// RUN: FileCheck %s --check-prefixes=CHECK,ALL < %t.mlir
// RUN: opt-tool %s --weft-spread-outliers=skip-language-models \
// RUN:   | FileCheck %s --check-prefixes=CHECK,SKIP

// A second run changes nothing.
// RUN: opt-tool %s --weft-spread-outliers > %t.once.mlir
// RUN: opt-tool %t.once.mlir --weft-spread-outliers | diff %t.once.mlir -

// RUN: opt-tool %t.mlir --weft-quantize | FileCheck %s --check-prefix=ROUNDED

!x = tensor<?x128xf32>
!w = tensor<128x128xf32>

// CHECK-LABEL: func.func @shared_input(
// CHECK: %[[W:.*]] = weft.hadamard %{{.*}} axis 0 block 16
// CHECK-NEXT: %[[X:.*]] = weft.hadamard %arg0 axis 1 block 16
// CHECK-NEXT: weft.linear %[[X]], %[[W]] :
// CHECK: %[[T:.*]] = weft.hadamard %{{.*}} axis 1 block 16
// CHECK-NEXT: weft.linear %[[X]], %[[T]] transposed

// ROUNDED-LABEL: func.func @shared_input(
// ROUNDED: %[[SPREAD:.*]] = weft.hadamard %arg0
// ROUNDED-NOT: weft.hadamard
// ROUNDED: weft.fake_quantize %[[SPREAD]] to i8 :
// ROUNDED-NOT: weft.hadamard
// ROUNDED: return
func.func @shared_input(%x: !x) -> (!x, !x) {
  %w = weft.constant dense<0.5> : !w
  %t = weft.constant dense<0.25> : !w
  %y = weft.linear %x, %w : !x, !w to !x
  %z = weft.linear %x, %t transposed : !x, !w to !x
  return %y, %z : !x, !x
}

// CHECK-LABEL: func.func @after_norm(
// CHECK-COUNT-2: weft.hadamard {{.*}} block 64
func.func @after_norm(%x: !x) -> !x {
  %w = weft.constant dense<0.5> : !w
  %n = weft.norm rms %x {epsilon = 1.0e-6 : f32} : !x
  %y = weft.linear %n, %w : !x, !w to !x
  return %y : !x
}

// CHECK-LABEL: func.func @small_block_in_f32(
// CHECK-COUNT-2: weft.hadamard {{.*}} block 8 : tensor<{{.*}}xf32>
func.func @small_block_in_f32(%x: tensor<?x24xf16>) -> tensor<?x2xf16> {
  %w = weft.constant dense<0.5> : tensor<24x2xf16>
  %y = weft.linear %x, %w : tensor<?x24xf16>, tensor<24x2xf16> to tensor<?x2xf16>
  return %y : tensor<?x2xf16>
}

// CHECK-LABEL: func.func @language_model(
// ALL-COUNT-2: weft.hadamard
// ALL: weft.linear
// ALL-NOT: weft.hadamard
// SKIP-NOT: weft.hadamard
// CHECK: weft.lm_head
func.func @language_model(%x: !x) -> !x {
  %w = weft.constant dense<0.5> : !w
  %head = weft.constant dense<0.25> : !w
  %h = weft.linear %x, %w : !x, !w to !x
  %y = weft.lm_head %h, %head : !x, !w to !x
  return %y : !x
}

// CHECK-LABEL: func.func @not_finite(
// CHECK-NOT: weft.hadamard
func.func @not_finite(%x: !x) -> !x {
  %w = weft.constant dense<0x7F800000> : !w
  %y = weft.linear %x, %w : !x, !w to !x
  return %y : !x
}

// REMARK: node 'odd': {{.*}}its depth is not a multiple of 8
// CHECK-LABEL: func.func @near_misses(
// CHECK-NOT: weft.hadamard
func.func @near_misses(%x: !x, %given: !w, %odd: tensor<?x12xf32>) -> (!x, !x, !x) {
  %w = weft.constant dense<0.5> : !w
  %v = weft.constant dense<0.5> : tensor<12x128xf32>
  %0 = weft.linear %x, %given : !x, !w to !x
  %1 = weft.linear %x, %w {weft.wide} : !x, !w to !x
  %2 = weft.linear %odd, %v : tensor<?x12xf32>, tensor<12x128xf32> to !x loc("odd")
  return %0, %1, %2 : !x, !x, !x
}
