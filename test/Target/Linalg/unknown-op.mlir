// RUN: opt-tool %s --weft-to-linalg --verify-diagnostics

func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @below {{the operator Mystery is not supported in linalg output}}
  %0 = weft.opaque "Mystery"(%x) {payload = ""} : (tensor<4xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}
