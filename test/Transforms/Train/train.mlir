// RUN: rm -rf %t && split-file %s %t
// RUN: opt-tool %t/own.mlir --weft-train=optimizer=sgd > %t/step.mlir
// RUN: FileCheck %s --check-prefix=SGD < %t/step.mlir
// RUN: opt-tool %t/own.mlir --weft-train=trainable=gain | FileCheck %s --check-prefix=SOME
// RUN: opt-tool %t/head.mlir --weft-train | FileCheck %s --check-prefix=SLICED
// RUN: opt-tool %t/head.mlir --weft-train=head-rows=0 | FileCheck %s --check-prefix=WHOLE
// RUN: opt-tool %t/fixed.mlir --weft-train=optimizer=sgd | FileCheck %s --check-prefix=FIXED
// RUN: not opt-tool %t/step.mlir --weft-train 2>&1 | FileCheck %s --check-prefix=TWICE
// RUN: opt-tool %t/refused.mlir --weft-train --split-input-file --verify-diagnostics

//--- own.mlir
// The first step starts from the model's weights.
// SGD: func.func @main(%arg0: tensor<4xf32>, %arg1: tensor<i64> {weft.name = "training.step", weft.tied = 1 : i64}
// SGD-SAME: {weft.name = "weight:shift", weft.tied = 2 : i64}
// SGD-SAME: {weft.name = "weight:gain", weft.tied = 3 : i64}) -> (tensor<f32> {weft.name = "loss"},
// SGD: scf.if
// SGD-COUNT-2: weft.weight
// SGD: else
// SGD-NOT: weft.weight
// SGD-COUNT-3: weft.replica_mean

// SOME-NOT: :shift
// SOME: "weight:gain"
// SOME-SAME: "mean:gain"
// SOME-SAME: "square:gain"
// SOME-NOT: :shift
// SOME: weft.weight dense_resource<shift>

// TWICE: error: {{.*}}a model with state
func.func @main(%x: tensor<4xf32>) -> (tensor<4xf32>, tensor<1xf32>) {
  %gain = weft.weight dense_resource<gain> : tensor<4xf32>
  %shift = weft.weight dense_resource<shift> : tensor<4xf32>
  %0 = weft.mul %x, %gain : tensor<4xf32>
  %1 = weft.add %0, %shift : tensor<4xf32>
  %2 = weft.tanh %1 : tensor<4xf32>
  %loss = weft.reduce add %2 over [0] : tensor<4xf32> to tensor<1xf32>
  return %2, %loss : tensor<4xf32>, tensor<1xf32>
}

//--- head.mlir
// SLICED: tensor<1x500xi64> {{.*}}weft.name = "labels"}
// SLICED-NOT: 500x50xf32
// SLICED: scf.for
// SLICED-NOT: 500x50xf32

// WHOLE-NOT: scf.for
// WHOLE: 500x50xf32
// WHOLE-NOT: scf.for
func.func @main(%x: tensor<1x500x4xf32>) -> tensor<1x500x50xf32> {
  %w = weft.weight dense_resource<w> : tensor<4x50xf32>
  %y = weft.lm_head %x, %w : tensor<1x500x4xf32>, tensor<4x50xf32> to tensor<1x500x50xf32>
  return %y : tensor<1x500x50xf32>
}

//--- fixed.mlir
// Neither frequencies in a fixed ratio nor a mask of -inf is learned.
// FIXED-NOT: "weight:{{frequencies|mask}}
// FIXED: "weight:gain"
// FIXED-NOT: "weight:{{frequencies|mask}}
func.func @main(%x: tensor<3xf32>) -> tensor<1xf32> {
  %frequencies = weft.weight dense_resource<frequencies> : tensor<3xf32>
  %mask = weft.weight dense_resource<mask> : tensor<3xf32>
  %gain = weft.weight dense_resource<gain> : tensor<3xf32>
  %0 = weft.mul %x, %frequencies : tensor<3xf32>
  %1 = weft.cos %0 : tensor<3xf32>
  %2 = weft.mul %1, %gain : tensor<3xf32>
  %3 = weft.add %2, %mask : tensor<3xf32>
  %loss = weft.reduce max %3 over [0] : tensor<3xf32> to tensor<1xf32>
  return %loss : tensor<1xf32>
}

{-# dialect_resources: {builtin: {
  frequencies: "0x040000000000803F0000004000008040",
  mask: "0x040000000000000000000000000080FF",
  gain: "0x040000000000803F0000404000004040"
}} #-}

//--- refused.mlir
// expected-error @below {{nothing to train on}}
func.func @two_scalars(%x: tensor<f32>, %y: tensor<f32>) -> (tensor<f32>, tensor<f32>) {
  return %x, %y : tensor<f32>, tensor<f32>
}

// -----

// expected-error @below {{depends on no weight}}
func.func @no_weight(%x: tensor<f32>) -> tensor<f32> {
  return %x : tensor<f32>
}

// -----

func.func @running_product() -> tensor<1xf32> {
  %w = weft.weight dense_resource<w> : tensor<4xf32>
  // expected-error @below {{cannot train through 'weft.scan'}}
  %0 = weft.scan mul %w : tensor<4xf32>
  %loss = weft.reduce add %0 over [0] : tensor<4xf32> to tensor<1xf32>
  return %loss : tensor<1xf32>
}

// -----

func.func @scattered_maximum(%x: tensor<1xf32>, %i: tensor<4xi64>) -> tensor<1xf32> {
  %w = weft.weight dense_resource<w> : tensor<4xf32>
  // expected-error @below {{cannot train through 'weft.scatter'}}
  %loss = weft.scatter %x[%i], %w with max : tensor<1xf32>, [tensor<4xi64>], tensor<4xf32>
  return %loss : tensor<1xf32>
}
