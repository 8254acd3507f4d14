// RUN: opt-tool %s --weft-fuse-activation | FileCheck %s

// The sigmoid stays for its other user.
// CHECK-LABEL: @silu(
// CHECK-NEXT: %[[GATE:.*]] = weft.sigmoid %arg0
// CHECK-NEXT: %[[Y:.*]] = weft.silu %arg0
// CHECK-NEXT: return %[[Y]], %[[GATE]]
func.func @silu(%x: tensor<?xf32>) -> (tensor<?xf32>, tensor<?xf32>) {
  %gate = weft.sigmoid %x : tensor<?xf32>
  %y = weft.mul %gate, %x : tensor<?xf32>
  return %y, %gate : tensor<?xf32>, tensor<?xf32>
}

// 1.414 is √2 as nearly as bf16 can say it.
// CHECK-LABEL: @gelu_in_bf16(
// CHECK-NEXT: %[[Y:.*]] = weft.gelu %arg0
// CHECK-NEXT: return %[[Y]]
func.func @gelu_in_bf16(%x: tensor<4xbf16>) -> tensor<4xbf16> {
  %root = weft.constant dense<1.414> : tensor<4xbf16>
  %half = weft.constant dense<0.5> : tensor<4xbf16>
  %0 = weft.div %x, %root : tensor<4xbf16>
  %1 = weft.erf %0 : tensor<4xbf16>
  %2 = weft.mul %1, %half : tensor<4xbf16>
  %3 = weft.add %2, %half : tensor<4xbf16>
  %y = weft.mul %x, %3 : tensor<4xbf16>
  return %y : tensor<4xbf16>
}

// In f32 it is another number.
// CHECK-LABEL: @rough_in_f32(
// CHECK-NOT: weft.gelu
func.func @rough_in_f32(%x: tensor<4xf32>) -> tensor<4xf32> {
  %root = weft.constant dense<1.414> : tensor<4xf32>
  %half = weft.constant dense<0.5> : tensor<4xf32>
  %0 = weft.div %x, %root : tensor<4xf32>
  %1 = weft.erf %0 : tensor<4xf32>
  %2 = weft.mul %1, %half : tensor<4xf32>
  %3 = weft.add %2, %half : tensor<4xf32>
  %y = weft.mul %x, %3 : tensor<4xf32>
  return %y : tensor<4xf32>
}

// A softmax down the columns. With the sum along the rows it is none.
// CHECK-LABEL: @softmax(
// CHECK: %[[Y:.*]] = weft.softmax %arg0 axis 0
// CHECK: %[[MIXED:.*]] = weft.div
// CHECK: return %[[Y]], %[[MIXED]]
func.func @softmax(%x: tensor<4x4xf32>) -> (tensor<4x4xf32>, tensor<4x4xf32>) {
  %0 = weft.reduce max %x over [0] : tensor<4x4xf32> to tensor<1x4xf32>
  %max = weft.broadcast %0 : tensor<1x4xf32> to tensor<4x4xf32>
  %1 = weft.sub %x, %max : tensor<4x4xf32>
  %exp = weft.exp %1 : tensor<4x4xf32>
  %2 = weft.reduce add %exp over [0] : tensor<4x4xf32> to tensor<1x4xf32>
  %down = weft.broadcast %2 : tensor<1x4xf32> to tensor<4x4xf32>
  %y = weft.div %exp, %down : tensor<4x4xf32>
  %3 = weft.reduce add %exp over [1] : tensor<4x4xf32> to tensor<4x1xf32>
  %along = weft.broadcast %3 : tensor<4x1xf32> to tensor<4x4xf32>
  %mixed = weft.div %exp, %along : tensor<4x4xf32>
  return %y, %mixed : tensor<4x4xf32>, tensor<4x4xf32>
}
