// RUN: rm -rf %t && split-file %s %t
// RUN: opt-tool %t/hits.mlir --weft-kv-cache=positions=4096 | FileCheck %s
// RUN: opt-tool %t/rows.mlir --kv-cache=16 --row-lengths --cache-type=fp8 \
// RUN:   | FileCheck %s --check-prefix=ROWS
// RUN: not opt-tool %t/unnamed.mlir --kv-cache=16 2>&1 | FileCheck %s --check-prefix=UNNAMED
// RUN: not opt-tool %t/retyped.mlir --kv-cache=16 2>&1 | FileCheck %s --check-prefix=RETYPED
// RUN: not opt-tool %t/sinks.mlir --kv-cache=16 2>&1 | FileCheck %s --check-prefix=SINKS
// RUN: not opt-tool %t/oldest.mlir --kv-cache=16 2>&1 | FileCheck %s --check-prefix=OLDEST
// RUN: not opt-tool %t/static.mlir --kv-cache=16 2>&1 | FileCheck %s --check-prefix=STATIC
// RUN: not opt-tool %t/one-row.mlir --kv-cache=16 --row-lengths 2>&1 \
// RUN:   | FileCheck %s --check-prefix=ONE-ROW
// RUN: opt-tool %t/left-over.mlir --kv-cache=16 --report=%t/report.json -o %t/out.mlir
// RUN: FileCheck %s --check-prefix=LEFT-OVER < %t/report.json

//--- hits.mlir
// CHECK-LABEL: @replaced(
// CHECK-SAME: %arg0: tensor<?x8xf32> {{.*}}weft.tied = 0
// CHECK-NOT: weft.kv_update
// CHECK: return
func.func @replaced(%past: tensor<?x8xf32> {weft.name = "ssm_state"}, %x: tensor<8xf32>)
    -> (tensor<?x8xf32> {weft.name = "new_ssm_state"}) {
  %next = weft.tanh %past : tensor<?x8xf32>
  return %next : tensor<?x8xf32>
}

// Only the new positions are cast.
// CHECK-LABEL: @behind_casts(
// CHECK-SAME: %arg0: tensor<4096x8xf16> {{.*}}weft.tied = 0
// CHECK: %[[NEW:.*]] = weft.cast %arg1 : tensor<1x8xf32> to tensor<1x8xf16>
// CHECK: %[[CACHE:.*]] = weft.kv_update %arg0, %[[NEW]] axis 0
// CHECK-NEXT: return %[[CACHE]]
func.func @behind_casts(%past: tensor<?x8xf16>, %new: tensor<1x8xf32>) -> tensor<?x8xf16> {
  %wide = weft.cast %past : tensor<?x8xf16> to tensor<?x8xf32>
  %all = weft.concat %wide, %new axis 0 : tensor<?x8xf32>, tensor<1x8xf32> to tensor<?x8xf32>
  %narrow = weft.cast %all : tensor<?x8xf32> to tensor<?x8xf16>
  return %narrow : tensor<?x8xf16>
}

// Keys and values are written at once.
// CHECK-LABEL: @stacked(
// CHECK-SAME: %arg0: tensor<2x4096x8xf32> {{.*}}weft.tied = 0
// CHECK: %[[NEW:.*]] = weft.concat %arg1, %arg2 axis 0
// CHECK: %[[CACHE:.*]] = weft.kv_update %arg0, %[[NEW]] axis 1
// CHECK-NEXT: return %[[CACHE]]
!half = tensor<1x?x8xf32>
!new = tensor<1x1x8xf32>
func.func @stacked(%past: tensor<2x?x8xf32>, %k: !new, %v: !new) -> tensor<2x?x8xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %0 = weft.slice %past axis 0 from %c0 : tensor<2x?x8xf32> to !half
  %1 = weft.slice %past axis 0 from %c1 : tensor<2x?x8xf32> to !half
  %keys = weft.concat %0, %k axis 1 : !half, !new to !half
  %values = weft.concat %1, %v axis 1 : !half, !new to !half
  %both = weft.concat %keys, %values axis 0 : !half, !half to tensor<2x?x8xf32>
  return %both : tensor<2x?x8xf32>
}

// The halves change places, so the past is written again.
// CHECK-LABEL: @swapped(
// CHECK: weft.kv_update %arg0, %{{.*}} axis 1 from %c0 : tensor<2x4096x8xf32>, tensor<2x?x8xf32>
func.func @swapped(%past: tensor<2x?x8xf32> {weft.name = "past"}, %k: !new, %v: !new)
    -> (tensor<2x?x8xf32> {weft.name = "present"}) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %0 = weft.slice %past axis 0 from %c0 : tensor<2x?x8xf32> to !half
  %1 = weft.slice %past axis 0 from %c1 : tensor<2x?x8xf32> to !half
  %keys = weft.concat %0, %k axis 1 : !half, !new to !half
  %values = weft.concat %1, %v axis 1 : !half, !new to !half
  %both = weft.concat %values, %keys axis 0 : !half, !half to tensor<2x?x8xf32>
  return %both : tensor<2x?x8xf32>
}

// The buffer has room for twice the window and the longest step.
// CHECK-LABEL: @trimmed(
// CHECK-SAME: %arg0: tensor<1030x8xf32> {{.*}}weft.tied = 0
// CHECK: %[[ONCE:.*]] = weft.kv_update %arg0, %arg1 axis 0
// CHECK: %[[TWICE:.*]] = weft.kv_update %[[ONCE]], %arg1 axis 0 {{.*}}{clips}
// CHECK-NEXT: return %[[TWICE]]
func.func @trimmed(%past: tensor<?x8xf32>, %new: tensor<1x8xf32>) -> tensor<?x8xf32> {
  %c0 = arith.constant 0 : index
  %c3 = arith.constant 3 : index
  %all = weft.concat %past, %new axis 0 : tensor<?x8xf32>, tensor<1x8xf32> to tensor<?x8xf32>
  %total = tensor.dim %all, %c0 : tensor<?x8xf32>
  %count = arith.minsi %total, %c3 : index
  %start = arith.subi %total, %count : index
  %last = weft.slice %all axis 0 from %start sizes(%count) : tensor<?x8xf32> to tensor<?x8xf32>
  return %last : tensor<?x8xf32>
}

//--- rows.mlir
// Recurrent state keeps its type.
// ROWS-LABEL: @main(
// ROWS-SAME: tensor<?x16x8xf8E4M3FN> {{.*}}weft.tied = 0
// ROWS-SAME: tensor<?x8xf32> {{.*}}weft.tied = 1
// ROWS-SAME: tensor<?xi64> {{.*}}weft.name = "past_length"
// ROWS: weft.kv_update %arg1, %{{.*}} axis 1 from (%{{.*}} : tensor<?xi64>)
func.func @main(%new: tensor<?x1x8xf32>, %past: tensor<?x?x8xf32>,
                %state: tensor<?x8xf32> {weft.name = "past.conv"})
    -> (tensor<?x?x8xf32>, tensor<?x8xf32> {weft.name = "present.conv"}) {
  %all = weft.concat %past, %new axis 1 : tensor<?x?x8xf32>, tensor<?x1x8xf32> to tensor<?x?x8xf32>
  %next = weft.tanh %state : tensor<?x8xf32>
  return %all, %next : tensor<?x?x8xf32>, tensor<?x8xf32>
}

//--- unnamed.mlir
// UNNAMED: error: {{.*}}no output is named as the next value of one
func.func @main(%x: tensor<8xf32> {weft.name = "hidden_states"})
    -> (tensor<8xf32> {weft.name = "output_hidden_states"}) {
  %y = weft.tanh %x : tensor<8xf32>
  return %y : tensor<8xf32>
}

//--- retyped.mlir
// RETYPED: error: {{.*}}the cache 'past.conv' comes out as 'present.conv' with another rank or element type
func.func @main(%past: tensor<8xf32> {weft.name = "past.conv"})
    -> (tensor<8xf16> {weft.name = "present.conv"}) {
  %next = weft.cast %past : tensor<8xf32> to tensor<8xf16>
  return %next : tensor<8xf16>
}

//--- sinks.mlir
// The first position stays beside the window.
// SINKS: error: {{.*}}the cache 'past.key' neither keeps its sizes, nor grows along one axis, nor slides
func.func @main(%past: tensor<?x8xf32> {weft.name = "past.key"}, %new: tensor<1x8xf32>)
    -> (tensor<?x8xf32> {weft.name = "present.key"}) {
  %c0 = arith.constant 0 : index
  %c3 = arith.constant 3 : index
  %all = weft.concat %past, %new axis 0 : tensor<?x8xf32>, tensor<1x8xf32> to tensor<?x8xf32>
  %total = tensor.dim %all, %c0 : tensor<?x8xf32>
  %count = arith.minsi %total, %c3 : index
  %start = arith.subi %total, %count : index
  %first = weft.slice %all axis 0 from %c0 : tensor<?x8xf32> to tensor<1x8xf32>
  %last = weft.slice %all axis 0 from %start sizes(%count) : tensor<?x8xf32> to tensor<?x8xf32>
  %kept = weft.concat %first, %last axis 0 : tensor<1x8xf32>, tensor<?x8xf32> to tensor<?x8xf32>
  return %kept : tensor<?x8xf32>
}

//--- static.mlir
// STATIC: error: {{.*}}the cache 'past.key' must have a dynamic length of its own, not 4
func.func @main(%past: tensor<4x8xf32> {weft.name = "past.key"}, %new: tensor<1x8xf32>)
    -> tensor<5x8xf32> {
  %all = weft.concat %past, %new axis 0 : tensor<4x8xf32>, tensor<1x8xf32> to tensor<5x8xf32>
  return %all : tensor<5x8xf32>
}

//--- one-row.mlir
// ONE-ROW: error: {{.*}}--row-lengths needs a batch of a dynamic size
func.func @main(%new: tensor<1x1xf32>, %past: tensor<1x?xf32>) -> tensor<1x?xf32> {
  %all = weft.concat %past, %new axis 1 : tensor<1x?xf32>, tensor<1x1xf32> to tensor<1x?xf32>
  return %all : tensor<1x?xf32>
}

//--- left-over.mlir
// LEFT-OVER: 'past.extra' stays an input: no output is named or computed as its next value
func.func @main(%past: tensor<8xf32> {weft.name = "past.conv"},
                %extra: tensor<8xf32> {weft.name = "past.extra"})
    -> (tensor<8xf32> {weft.name = "present.conv"}) {
  %next = weft.add %past, %extra : tensor<8xf32>
  return %next : tensor<8xf32>
}

//--- oldest.mlir
// OLDEST: error: {{.*}}the cache 'past.key' neither keeps its sizes, nor grows along one axis, nor slides
func.func @main(%past: tensor<?x8xf32> {weft.name = "past.key"}, %new: tensor<1x8xf32>)
    -> (tensor<?x8xf32> {weft.name = "present.key"}) {
  %c0 = arith.constant 0 : index
  %c3 = arith.constant 3 : index
  %all = weft.concat %past, %new axis 0 : tensor<?x8xf32>, tensor<1x8xf32> to tensor<?x8xf32>
  %total = tensor.dim %all, %c0 : tensor<?x8xf32>
  %count = arith.minsi %total, %c3 : index
  %first = weft.slice %all axis 0 from %c0 sizes(%count) : tensor<?x8xf32> to tensor<?x8xf32>
  return %first : tensor<?x8xf32>
}
