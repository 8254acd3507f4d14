// RUN: opt-tool %s --load-pass-plugin=%plugin --remarks \
// RUN:   --pass-pipeline="func.func(my-fuse-swiglu)" 2> %t | FileCheck %s
// RUN: FileCheck %s --check-prefix=REMARK < %t

!x = tensor<?x8xf32>

// CHECK-LABEL: @either_order(
// CHECK: %[[FIRST:.*]] = my.swiglu %arg0, %arg1
// CHECK-NEXT: my.swiglu %[[FIRST]], %arg1
// CHECK-NEXT: return
func.func @either_order(%gate: !x, %up: !x) -> !x {
  %0 = weft.silu %gate : !x
  %1 = weft.mul %0, %up : !x
  %2 = weft.silu %1 : !x
  %3 = weft.mul %up, %2 : !x
  return %3 : !x
}

// CHECK-LABEL: @shared_silu(
// CHECK-NOT: my.swiglu
// REMARK: the SiLU has another use
func.func @shared_silu(%gate: !x, %up: !x) -> (!x, !x) {
  %0 = weft.silu %gate : !x
  %1 = weft.mul %0, %up : !x
  return %0, %1 : !x, !x
}
