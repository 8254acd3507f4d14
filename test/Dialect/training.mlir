// RUN: opt-tool %s --split-input-file --verify-diagnostics --cse | FileCheck %s

// CHECK-LABEL: @round_trip(
func.func @round_trip(%x: tensor<?x4xf32>, %g: tensor<2xf16>, %n: index)
    -> (tensor<?x4xf32>, tensor<?x4xf32>, tensor<?x4xf32>, tensor<?x4xf32>) {
  // CHECK-NEXT: weft.random stream 0 sizes(%arg2) : tensor<?x4xf32>
  %0 = weft.random stream 0 sizes(%n) : tensor<?x4xf32>
  // CHECK-NEXT: weft.random stream 1 sizes(%arg2) : tensor<?x4xf32>
  %1 = weft.random stream 1 sizes(%n) : tensor<?x4xf32>
  // CHECK-NEXT: weft.after %arg0, %arg1 : tensor<?x4xf32>, tensor<2xf16>
  %2 = weft.after %x, %g : tensor<?x4xf32>, tensor<2xf16>
  // CHECK-NEXT: weft.replica_mean %arg0 : tensor<?x4xf32>
  %3 = weft.replica_mean %x : tensor<?x4xf32>
  return %0, %1, %2, %3 : tensor<?x4xf32>, tensor<?x4xf32>, tensor<?x4xf32>, tensor<?x4xf32>
}

// -----

func.func @random_integers() {
  // expected-error @below {{32-bit float}}
  %0 = weft.random stream 0 : tensor<4xi64>
  return
}

// -----

func.func @random_without_its_size() {
  // expected-error @below {{size}}
  %0 = weft.random stream 0 : tensor<?xf32>
  return
}

// -----

func.func @after_with_another_type(%x: tensor<4xf32>) {
  // expected-error @below {{same type}}
  %0 = "weft.after"(%x, %x) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf16>
  return
}

// -----

func.func @narrow_mean(%x: tensor<4xf16>) {
  // expected-error @below {{32-bit float}}
  %0 = weft.replica_mean %x : tensor<4xf16>
  return
}
