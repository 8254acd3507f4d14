// RUN: rm -rf %t && split-file %s %t
// RUN: opt-tool %t/hits.mlir --weft-kv-cache=positions=16 | FileCheck %s
// RUN: not opt-tool %t/hits.mlir --weft-kv-cache 2>&1 | FileCheck %s --check-prefix=ZERO
// RUN: not opt-tool %t/prepended.mlir --weft-kv-cache=positions=16 2>&1 \
// RUN:   | FileCheck %s --check-prefix=NONE
// RUN: not opt-tool %t/integers.mlir --weft-kv-cache=positions=16 2>&1 \
// RUN:   | FileCheck %s --check-prefix=NONE
// RUN: not opt-tool %t/uneven.mlir --weft-kv-cache=positions=16 2>&1 \
// RUN:   | FileCheck %s --check-prefix=UNEVEN
// RUN: not opt-tool %t/taken.mlir --weft-kv-cache=positions=16 2>&1 \
// RUN:   | FileCheck %s --check-prefix=TAKEN

// ZERO: error: {{.*}}a cache needs from 1 to 67108864 positions
// NONE: error: {{.*}}the model has no cache{{.*}}export it with past_key_values

//--- hits.mlir
// CHECK-LABEL: @returned(
// CHECK-SAME: %arg0: tensor<16x8xf32> {{.*}}weft.tied = 0
// CHECK-SAME: %arg2: tensor<i64> {{.*}}weft.name = "past_length"
// CHECK: weft.assume {{.*}}"past_length must not be negative"
// CHECK: weft.assume {{.*}}"the cache is full: {{.*}} 16"
// CHECK: %[[CACHE:.*]] = weft.kv_update %arg0, %arg1 axis 0
// CHECK-NEXT: return %[[CACHE]] : tensor<16x8xf32>
func.func @returned(%past: tensor<?x8xf32>, %new: tensor<?x8xf32>) -> tensor<?x8xf32> {
  %all = weft.concat %past, %new axis 0 : tensor<?x8xf32>, tensor<?x8xf32> to tensor<?x8xf32>
  return %all : tensor<?x8xf32>
}

// The attention reads the whole buffers, and a cache that was no output becomes one.
// CHECK-LABEL: @attended(
// CHECK-SAME: %arg2: tensor<1x1x1x16xi1>
// CHECK-SAME: weft.name = "past.updated"
// CHECK-NOT: ?
// CHECK: %[[CACHE:.*]] = weft.kv_update %arg0, %arg1 axis 2
// CHECK-NEXT: %[[Y:.*]] = weft.attention %arg1, %[[CACHE]], %[[CACHE]] mask(%arg2 : tensor<1x1x1x16xi1>) length %
// CHECK-NEXT: return %[[Y]], %[[CACHE]]
func.func @attended(%past: tensor<1x2x?x8xf32> {weft.name = "past"}, %new: tensor<1x2x1x8xf32>,
                    %mask: tensor<1x1x1x?xi1>) -> tensor<1x2x1x8xf32> {
  %all = weft.concat %past, %new axis 2
      : tensor<1x2x?x8xf32>, tensor<1x2x1x8xf32> to tensor<1x2x?x8xf32>
  %y = weft.attention %new, %all, %all mask(%mask : tensor<1x1x1x?xi1>) {scale = 1.0 : f32}
      : tensor<1x2x1x8xf32>, tensor<1x2x?x8xf32>, tensor<1x2x?x8xf32> to tensor<1x2x1x8xf32>
  return %y : tensor<1x2x1x8xf32>
}

// Any other user sees only the positions in use.
// CHECK-LABEL: @summed(
// CHECK: %[[CACHE:.*]] = weft.kv_update
// CHECK: %[[USED:.*]] = weft.slice %[[CACHE]] axis 0 from %c0 sizes(
// CHECK: weft.reduce add %[[USED]]
func.func @summed(%past: tensor<?x8xf32>, %new: tensor<1x8xf32>)
    -> (tensor<?x8xf32>, tensor<1x8xf32>) {
  %all = weft.concat %past, %new axis 0 : tensor<?x8xf32>, tensor<1x8xf32> to tensor<?x8xf32>
  %sum = weft.reduce add %all over [0] : tensor<?x8xf32> to tensor<1x8xf32>
  return %all, %sum : tensor<?x8xf32>, tensor<1x8xf32>
}

//--- prepended.mlir
func.func @main(%past: tensor<?x8xf32>, %x: tensor<1x8xf32>) -> tensor<?x8xf32> {
  %new = weft.neg %x : tensor<1x8xf32>
  %all = weft.concat %new, %past axis 0 : tensor<1x8xf32>, tensor<?x8xf32> to tensor<?x8xf32>
  return %all : tensor<?x8xf32>
}

//--- integers.mlir
func.func @main(%past: tensor<?xi64>, %new: tensor<1xi64>) -> tensor<?xi64> {
  %all = weft.concat %past, %new axis 0 : tensor<?xi64>, tensor<1xi64> to tensor<?xi64>
  return %all : tensor<?xi64>
}

//--- uneven.mlir
// UNEVEN: error: {{.*}}the cache 'values' grows by 2, but all caches must grow by
func.func @main(%keys: tensor<?xf32>, %values: tensor<?xf32> {weft.name = "values"},
                %one: tensor<1xf32>, %two: tensor<2xf32>) -> (tensor<?xf32>, tensor<?xf32>) {
  %0 = weft.concat %keys, %one axis 0 : tensor<?xf32>, tensor<1xf32> to tensor<?xf32>
  %1 = weft.concat %values, %two axis 0 : tensor<?xf32>, tensor<2xf32> to tensor<?xf32>
  return %0, %1 : tensor<?xf32>, tensor<?xf32>
}

//--- taken.mlir
// TAKEN: error: {{.*}}the model has fixed caches, or an input 'past_length', already
func.func @main(%past: tensor<?xf32>, %new: tensor<1xf32> {weft.name = "past_length"})
    -> tensor<?xf32> {
  %all = weft.concat %past, %new axis 0 : tensor<?xf32>, tensor<1xf32> to tensor<?xf32>
  return %all : tensor<?xf32>
}
