// RUN: opt-tool %s --split-input-file --emit=exec | FileCheck %s

// A chain needs two slots, however long it is, and ends in the output.
// CHECK-LABEL: func @stretch0
// CHECK: exec.arena(%[[BYTES:[^,]*]], %[[BYTES]])
// CHECK: exec.alloc %[[BYTES]] slot 0
// CHECK: exec.alloc %[[BYTES]] slot 1
// CHECK: exec.alloc %[[BYTES]] slot 0
// CHECK: exec.alloc %[[BYTES]] output 0
func.func @main(%x: tensor<?x8xf32>) -> tensor<?x8xf32> {
  %a = weft.norm rms %x {epsilon = 0.25 : f32} : tensor<?x8xf32>
  %b = weft.norm layer %a {epsilon = 0.25 : f32} : tensor<?x8xf32>
  %c = weft.norm rms %b {epsilon = 0.25 : f32} : tensor<?x8xf32>
  %y = weft.norm layer %c {epsilon = 0.25 : f32} : tensor<?x8xf32>
  return %y : tensor<?x8xf32>
}

// -----

// The first result is read at the end, so nothing takes its slot.
// CHECK-LABEL: func @stretch0
// CHECK: exec.alloc %{{.*}} slot 0
// CHECK: exec.alloc %{{.*}} slot 1
// CHECK: exec.alloc %{{.*}} slot 2
// CHECK: exec.alloc %{{.*}} output 0
func.func @main(%x: tensor<?x8xf32>) -> tensor<?x8xf32> {
  %a = weft.norm rms %x {epsilon = 0.25 : f32} : tensor<?x8xf32>
  %b = weft.norm layer %a {epsilon = 0.25 : f32} : tensor<?x8xf32>
  %c = weft.norm rms %b {epsilon = 0.25 : f32} : tensor<?x8xf32>
  %y = weft.add %a, %c : tensor<?x8xf32>
  return %y : tensor<?x8xf32>
}

// -----

// A free slot serves what is smaller at every size.
// CHECK-LABEL: func @stretch0
// CHECK: exec.alloc %{{.*}} slot 0
// CHECK: exec.alloc %{{.*}} slot 1
// CHECK: exec.alloc %{{.*}} slot 0
// CHECK: exec.alloc %{{.*}} output 0
func.func @main(%x: tensor<?x8xf32>, %w: tensor<8x4xf32>) -> tensor<?x4xf32> {
  %a = weft.norm rms %x {epsilon = 0.25 : f32} : tensor<?x8xf32>
  %b = weft.linear %a, %w : tensor<?x8xf32>, tensor<8x4xf32> to tensor<?x4xf32>
  %c = weft.norm rms %b {epsilon = 0.25 : f32} : tensor<?x4xf32>
  %y = weft.norm layer %c {epsilon = 0.25 : f32} : tensor<?x4xf32>
  return %y : tensor<?x4xf32>
}

// -----

// It does not serve what may be larger.
// CHECK-LABEL: func @stretch0
// CHECK: exec.alloc %{{.*}} slot 0
// CHECK: exec.alloc %{{.*}} output 0
// CHECK: exec.alloc %{{.*}} slot 1
// CHECK: exec.alloc %{{.*}} output 1
func.func @main(%x: tensor<?x8xf32>, %z: tensor<?x8xf32>) -> (tensor<?x8xf32>, tensor<?x8xf32>) {
  %a = weft.norm rms %x {epsilon = 0.25 : f32} : tensor<?x8xf32>
  %b = weft.norm layer %a {epsilon = 0.25 : f32} : tensor<?x8xf32>
  %c = weft.norm rms %z {epsilon = 0.25 : f32} : tensor<?x8xf32>
  %d = weft.norm layer %c {epsilon = 0.25 : f32} : tensor<?x8xf32>
  return %b, %d : tensor<?x8xf32>, tensor<?x8xf32>
}
