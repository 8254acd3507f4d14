// RUN: opt-tool %s --weft-fold-latent --remarks 2> %t.remarks | FileCheck %s
// RUN: FileCheck %s --check-prefix=REMARK < %t.remarks

// The scale stays, though the size of a head changes.
// CHECK-LABEL: @folded(
// CHECK-NOT: weft.linear
// CHECK: weft.matmul {{.*}} : tensor<2x1x4xf32>, tensor<2x4x3xf32>
// CHECK: weft.attention %{{.*}}, %[[LATENT:.*]], %[[LATENT]] {scale = 5.000000e-01 : f32}
// CHECK-SAME: tensor<1x1x10x3xf32> to tensor<1x2x1x3xf32>
// CHECK: weft.matmul {{.*}} : tensor<2x1x3xf32>, tensor<2x3x4xf32>
// REMARK: fused latent: 2 heads share 3 lanes
func.func @folded(%q: tensor<1x2x1x4xf32>, %past: tensor<1x9x3xf32>, %new: tensor<1x1x3xf32>,
    %wk: tensor<3x8xf32>, %wv: tensor<3x8xf32>) -> tensor<1x2x1x4xf32> {
  %all = weft.concat %past, %new axis 1 : tensor<1x9x3xf32>, tensor<1x1x3xf32> to tensor<1x10x3xf32>
  %0 = weft.linear %all, %wk : tensor<1x10x3xf32>, tensor<3x8xf32> to tensor<1x10x8xf32>
  %1 = weft.linear %all, %wv : tensor<1x10x3xf32>, tensor<3x8xf32> to tensor<1x10x8xf32>
  %2 = weft.reshape %0 : tensor<1x10x8xf32> to tensor<1x10x2x4xf32>
  %k = weft.transpose %2 [0, 2, 1, 3] : tensor<1x10x2x4xf32> to tensor<1x2x10x4xf32>
  %3 = weft.reshape %1 : tensor<1x10x8xf32> to tensor<1x10x2x4xf32>
  %v = weft.transpose %3 [0, 2, 1, 3] : tensor<1x10x2x4xf32> to tensor<1x2x10x4xf32>
  %y = weft.attention %q, %k, %v {scale = 0.5 : f32}
      : tensor<1x2x1x4xf32>, tensor<1x2x10x4xf32>, tensor<1x2x10x4xf32> to tensor<1x2x1x4xf32>
  return %y : tensor<1x2x1x4xf32>
}

// CHECK-LABEL: @shared_lanes(
// CHECK-NOT: weft.linear
// CHECK: weft.attention {{.*}} : tensor<1x2x1x5xf32>, tensor<1x1x10x5xf32>, tensor<1x1x10x3xf32>
// REMARK: fused latent: 2 heads share 5 lanes
func.func @shared_lanes(%q: tensor<1x2x1x6xf32>, %past: tensor<1x9x3xf32>, %new: tensor<1x1x3xf32>,
    %wk: tensor<3x8xf32>, %wv: tensor<3x8xf32>, %lanes: tensor<1x1x10x2xf32>) -> tensor<1x2x1x4xf32> {
  %all = weft.concat %past, %new axis 1 : tensor<1x9x3xf32>, tensor<1x1x3xf32> to tensor<1x10x3xf32>
  %0 = weft.linear %all, %wk : tensor<1x10x3xf32>, tensor<3x8xf32> to tensor<1x10x8xf32>
  %1 = weft.linear %all, %wv : tensor<1x10x3xf32>, tensor<3x8xf32> to tensor<1x10x8xf32>
  %2 = weft.reshape %0 : tensor<1x10x8xf32> to tensor<1x10x2x4xf32>
  %k = weft.transpose %2 [0, 2, 1, 3] : tensor<1x10x2x4xf32> to tensor<1x2x10x4xf32>
  %3 = weft.reshape %1 : tensor<1x10x8xf32> to tensor<1x10x2x4xf32>
  %v = weft.transpose %3 [0, 2, 1, 3] : tensor<1x10x2x4xf32> to tensor<1x2x10x4xf32>
  %4 = weft.broadcast %lanes : tensor<1x1x10x2xf32> to tensor<1x2x10x2xf32>
  %keys = weft.concat %k, %4 axis 3 : tensor<1x2x10x4xf32>, tensor<1x2x10x2xf32> to tensor<1x2x10x6xf32>
  %y = weft.attention %q, %keys, %v {scale = 0.5 : f32}
      : tensor<1x2x1x6xf32>, tensor<1x2x10x6xf32>, tensor<1x2x10x4xf32> to tensor<1x2x1x4xf32>
  return %y : tensor<1x2x1x4xf32>
}

// CHECK-LABEL: @lanes_of_each_head(
// CHECK-COUNT-2: weft.linear
// REMARK: missed latent: its keys are no projection of the same tensor, beside shared lanes
func.func @lanes_of_each_head(%q: tensor<1x2x1x6xf32>, %past: tensor<1x9x3xf32>, %new: tensor<1x1x3xf32>,
    %wk: tensor<3x8xf32>, %wv: tensor<3x8xf32>, %lanes: tensor<1x2x10x2xf32>) -> tensor<1x2x1x4xf32> {
  %all = weft.concat %past, %new axis 1 : tensor<1x9x3xf32>, tensor<1x1x3xf32> to tensor<1x10x3xf32>
  %0 = weft.linear %all, %wk : tensor<1x10x3xf32>, tensor<3x8xf32> to tensor<1x10x8xf32>
  %1 = weft.linear %all, %wv : tensor<1x10x3xf32>, tensor<3x8xf32> to tensor<1x10x8xf32>
  %2 = weft.reshape %0 : tensor<1x10x8xf32> to tensor<1x10x2x4xf32>
  %k = weft.transpose %2 [0, 2, 1, 3] : tensor<1x10x2x4xf32> to tensor<1x2x10x4xf32>
  %3 = weft.reshape %1 : tensor<1x10x8xf32> to tensor<1x10x2x4xf32>
  %v = weft.transpose %3 [0, 2, 1, 3] : tensor<1x10x2x4xf32> to tensor<1x2x10x4xf32>
  %keys = weft.concat %k, %lanes axis 3 : tensor<1x2x10x4xf32>, tensor<1x2x10x2xf32> to tensor<1x2x10x6xf32>
  %y = weft.attention %q, %keys, %v {scale = 0.5 : f32}
      : tensor<1x2x1x6xf32>, tensor<1x2x10x6xf32>, tensor<1x2x10x4xf32> to tensor<1x2x1x4xf32>
  return %y : tensor<1x2x1x4xf32>
}

// CHECK-LABEL: @keys_of_another_tensor(
// CHECK-COUNT-2: weft.linear
// REMARK: missed latent: its keys are no projection of the same tensor, beside shared lanes
func.func @keys_of_another_tensor(%q: tensor<1x2x1x4xf32>, %past: tensor<1x9x3xf32>, %new: tensor<1x1x3xf32>,
    %wk: tensor<3x8xf32>, %wv: tensor<3x8xf32>, %other: tensor<1x10x3xf32>) -> tensor<1x2x1x4xf32> {
  %all = weft.concat %past, %new axis 1 : tensor<1x9x3xf32>, tensor<1x1x3xf32> to tensor<1x10x3xf32>
  %0 = weft.linear %other, %wk : tensor<1x10x3xf32>, tensor<3x8xf32> to tensor<1x10x8xf32>
  %1 = weft.linear %all, %wv : tensor<1x10x3xf32>, tensor<3x8xf32> to tensor<1x10x8xf32>
  %2 = weft.reshape %0 : tensor<1x10x8xf32> to tensor<1x10x2x4xf32>
  %k = weft.transpose %2 [0, 2, 1, 3] : tensor<1x10x2x4xf32> to tensor<1x2x10x4xf32>
  %3 = weft.reshape %1 : tensor<1x10x8xf32> to tensor<1x10x2x4xf32>
  %v = weft.transpose %3 [0, 2, 1, 3] : tensor<1x10x2x4xf32> to tensor<1x2x10x4xf32>
  %y = weft.attention %q, %k, %v {scale = 0.5 : f32}
      : tensor<1x2x1x4xf32>, tensor<1x2x10x4xf32>, tensor<1x2x10x4xf32> to tensor<1x2x1x4xf32>
  return %y : tensor<1x2x1x4xf32>
}

// CHECK-LABEL: @bias(
// CHECK-COUNT-2: weft.linear
// REMARK: missed latent: a projection has a bias, or mixes the heads or the positions
func.func @bias(%q: tensor<1x2x1x4xf32>, %past: tensor<1x9x3xf32>, %new: tensor<1x1x3xf32>,
    %wk: tensor<3x8xf32>, %wv: tensor<3x8xf32>, %b: tensor<8xf32>) -> tensor<1x2x1x4xf32> {
  %all = weft.concat %past, %new axis 1 : tensor<1x9x3xf32>, tensor<1x1x3xf32> to tensor<1x10x3xf32>
  %0 = weft.linear %all, %wk : tensor<1x10x3xf32>, tensor<3x8xf32> to tensor<1x10x8xf32>
  %1 = weft.linear %all, %wv bias(%b : tensor<8xf32>) : tensor<1x10x3xf32>, tensor<3x8xf32> to tensor<1x10x8xf32>
  %2 = weft.reshape %0 : tensor<1x10x8xf32> to tensor<1x10x2x4xf32>
  %k = weft.transpose %2 [0, 2, 1, 3] : tensor<1x10x2x4xf32> to tensor<1x2x10x4xf32>
  %3 = weft.reshape %1 : tensor<1x10x8xf32> to tensor<1x10x2x4xf32>
  %v = weft.transpose %3 [0, 2, 1, 3] : tensor<1x10x2x4xf32> to tensor<1x2x10x4xf32>
  %y = weft.attention %q, %k, %v {scale = 0.5 : f32}
      : tensor<1x2x1x4xf32>, tensor<1x2x10x4xf32>, tensor<1x2x10x4xf32> to tensor<1x2x1x4xf32>
  return %y : tensor<1x2x1x4xf32>
}

// CHECK-LABEL: @heads_that_mix_positions(
// CHECK-COUNT-2: weft.linear
// REMARK-NOT: remark:
func.func @heads_that_mix_positions(%q: tensor<1x2x1x4xf32>, %past: tensor<1x9x3xf32>, %new: tensor<1x1x3xf32>,
    %wk: tensor<3x8xf32>, %wv: tensor<3x8xf32>) -> tensor<1x2x1x4xf32> {
  %all = weft.concat %past, %new axis 1 : tensor<1x9x3xf32>, tensor<1x1x3xf32> to tensor<1x10x3xf32>
  %0 = weft.linear %all, %wk : tensor<1x10x3xf32>, tensor<3x8xf32> to tensor<1x10x8xf32>
  %1 = weft.linear %all, %wv : tensor<1x10x3xf32>, tensor<3x8xf32> to tensor<1x10x8xf32>
  %2 = weft.reshape %0 : tensor<1x10x8xf32> to tensor<1x10x2x4xf32>
  %k = weft.transpose %2 [0, 2, 1, 3] : tensor<1x10x2x4xf32> to tensor<1x2x10x4xf32>
  %v = weft.reshape %1 : tensor<1x10x8xf32> to tensor<1x2x10x4xf32>
  %y = weft.attention %q, %k, %v {scale = 0.5 : f32}
      : tensor<1x2x1x4xf32>, tensor<1x2x10x4xf32>, tensor<1x2x10x4xf32> to tensor<1x2x1x4xf32>
  return %y : tensor<1x2x1x4xf32>
}

// Without a past, each position is projected once anyway.
// CHECK-LABEL: @no_past(
// CHECK-COUNT-2: weft.linear
// REMARK-NOT: remark:
func.func @no_past(%q: tensor<1x2x1x4xf32>, %all: tensor<1x10x3xf32>,
    %wk: tensor<3x8xf32>, %wv: tensor<3x8xf32>) -> tensor<1x2x1x4xf32> {
  %0 = weft.linear %all, %wk : tensor<1x10x3xf32>, tensor<3x8xf32> to tensor<1x10x8xf32>
  %1 = weft.linear %all, %wv : tensor<1x10x3xf32>, tensor<3x8xf32> to tensor<1x10x8xf32>
  %2 = weft.reshape %0 : tensor<1x10x8xf32> to tensor<1x10x2x4xf32>
  %k = weft.transpose %2 [0, 2, 1, 3] : tensor<1x10x2x4xf32> to tensor<1x2x10x4xf32>
  %3 = weft.reshape %1 : tensor<1x10x8xf32> to tensor<1x10x2x4xf32>
  %v = weft.transpose %3 [0, 2, 1, 3] : tensor<1x10x2x4xf32> to tensor<1x2x10x4xf32>
  %y = weft.attention %q, %k, %v {scale = 0.5 : f32}
      : tensor<1x2x1x4xf32>, tensor<1x2x10x4xf32>, tensor<1x2x10x4xf32> to tensor<1x2x1x4xf32>
  return %y : tensor<1x2x1x4xf32>
}
