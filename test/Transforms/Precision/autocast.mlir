// RUN: opt-tool %s --weft-autocast | FileCheck %s -DTYPE=bf16
// RUN: opt-tool %s --weft-autocast=type=f16 | FileCheck %s -DTYPE=f16

!x = tensor<?x8xf32>
!w = tensor<8x8xf32>

// The types stay until the region is lowered.
// CHECK-LABEL: @wraps(
// CHECK-NEXT: %[[R:.*]]:2 = weft.autocast [[TYPE]] -> tensor<?x8xf32>, tensor<?x8xf32> {
// CHECK-NEXT: %[[Y:.*]] = weft.linear %arg0, %arg1 : tensor<?x8xf32>
// CHECK-NEXT: %[[Z:.*]] = weft.exp %[[Y]]
// CHECK-NEXT: weft.yield %[[Y]], %[[Z]]
// CHECK-NEXT: }
// CHECK-NEXT: return %[[R]]#0, %[[R]]#1
func.func @wraps(%x: !x, %w: !w) -> (!x, !x) {
  %y = weft.linear %x, %w : !x, !w to !x
  %z = weft.exp %y : !x
  return %y, %z : !x, !x
}

// CHECK-LABEL: @checks_sizes_first(
// CHECK: weft.assume
// CHECK-NEXT: weft.autocast [[TYPE]]
// CHECK-NEXT: weft.add
func.func @checks_sizes_first(%x: !x, %y: !x) -> !x {
  %sum = weft.add %x, %y : !x
  return %sum : !x
}

// The author has chosen what is narrowed, and to which type.
// CHECK-LABEL: @has_a_region(
// CHECK-NEXT: weft.exp
// CHECK-NEXT: weft.autocast f16
// CHECK-NOT: weft.autocast
func.func @has_a_region(%x: !x, %w: !w) -> !x {
  %e = weft.exp %x : !x
  %r = weft.autocast f16 -> !x {
    %y = weft.linear %e, %w : !x, !w to !x
    weft.yield %y : !x
  }
  return %r : !x
}

// CHECK-LABEL: @gives_nothing(
// CHECK-NEXT: return
func.func @gives_nothing(%x: !x) {
  return
}

// CHECK-LABEL: @external(
// CHECK-NOT: weft.autocast
func.func private @external(!x) -> !x
