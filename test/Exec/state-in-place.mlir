// RUN: opt-tool %s --split-input-file --emit=exec | FileCheck %s

// A tied cache gets one write of the new rows, and no buffer.
// CHECK-LABEL: func @stretch0
// CHECK:     %[[CACHE:.*]] = exec.input %arg0
// CHECK-NOT: exec.alloc
// CHECK:     exec.launch {{.*}} writes %[[CACHE]]
// CHECK-NOT: {{exec.alloc|exec.launch}}
// CHECK:     return
func.func @main(%cache: tensor<2x64x8xf32> {weft.tied = 0}, %new: tensor<2x1x8xf32>)
    -> tensor<2x64x8xf32> {
  %at = arith.constant 3 : index
  %next = weft.kv_update %cache, %new axis 1 from %at : tensor<2x64x8xf32>, tensor<2x1x8xf32>
  return %next : tensor<2x64x8xf32>
}

// -----

// An input that is not tied is the caller's, so it is copied first.
// CHECK-LABEL: func @stretch0
// CHECK:         %[[COPY:.*]] = exec.alloc {{.*}} output 0
// CHECK-COUNT-2: exec.launch {{.*}} writes %[[COPY]]
func.func @main(%cache: tensor<2x64x8xf32>, %new: tensor<2x1x8xf32>) -> tensor<2x64x8xf32> {
  %at = arith.constant 3 : index
  %next = weft.kv_update %cache, %new axis 1 from %at : tensor<2x64x8xf32>, tensor<2x1x8xf32>
  return %next : tensor<2x64x8xf32>
}
