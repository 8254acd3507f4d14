// RUN: opt-tool %s --weft-share-weights | FileCheck %s

// CHECK-LABEL: @equal(
// CHECK-NEXT: %[[W:.*]] = weft.weight dense_resource<matrix>
// CHECK-NEXT: return %[[W]], %[[W]]
func.func @equal() -> (tensor<2x3xf16>, tensor<2x3xf16>) {
  %0 = weft.weight dense_resource<matrix> : tensor<2x3xf16>
  %1 = weft.weight dense_resource<copy> : tensor<2x3xf16>
  return %0, %1 : tensor<2x3xf16>, tensor<2x3xf16>
}

// CHECK-LABEL: @transposed(
// CHECK-NEXT: %[[W:.*]] = weft.weight dense_resource<matrix>
// CHECK-NEXT: %[[T:.*]] = weft.transpose %[[W]] [1, 0]
// CHECK-NEXT: return %[[W]], %[[T]]
func.func @transposed() -> (tensor<2x3xf16>, tensor<3x2xf16>) {
  %0 = weft.weight dense_resource<matrix> : tensor<2x3xf16>
  %1 = weft.weight dense_resource<transpose> : tensor<3x2xf16>
  return %0, %1 : tensor<2x3xf16>, tensor<3x2xf16>
}

// The same bytes mean other numbers in another type.
// CHECK-LABEL: @other_type(
// CHECK: weft.weight dense_resource<as_bf16>
func.func @other_type() -> (tensor<2x3xf16>, tensor<2x3xbf16>) {
  %0 = weft.weight dense_resource<matrix> : tensor<2x3xf16>
  %1 = weft.weight dense_resource<as_bf16> : tensor<2x3xbf16>
  return %0, %1 : tensor<2x3xf16>, tensor<2x3xbf16>
}

// Weights whose side file is not at hand cannot be compared.
// CHECK-LABEL: @without_data(
// CHECK-COUNT-2: weft.weight
func.func @without_data() -> (tensor<2xf32>, tensor<2xf32>) {
  %0 = weft.weight dense_resource<absent> : tensor<2xf32>
  %1 = weft.weight dense_resource<also_absent> : tensor<2xf32>
  return %0, %1 : tensor<2xf32>, tensor<2xf32>
}

{-#
  dialect_resources: {
    builtin: {
      matrix: "0x02000000010002000300040005000600",
      copy: "0x02000000010002000300040005000600",
      transpose: "0x02000000010004000200050003000600",
      as_bf16: "0x02000000010002000300040005000600"
    }
  }
#-}
