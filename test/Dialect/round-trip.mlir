// RUN: opt-tool %s > %t.mlir
// RUN: FileCheck %s < %t.mlir
// RUN: opt-tool %t.mlir | diff %t.mlir -
// RUN: opt-tool %s --mlir-print-op-generic | opt-tool | diff %t.mlir -

// Every op prints as it is written, with and without its optional parts.

// CHECK-LABEL: func.func @unary(
func.func @unary(%x: tensor<?x4xf32>, %bits: tensor<4xui8>) {
  // CHECK-NEXT: weft.neg %arg0 : tensor<?x4xf32>
  %0 = weft.neg %x : tensor<?x4xf32>
  // CHECK-NEXT: weft.abs %arg0 : tensor<?x4xf32>
  %1 = weft.abs %x : tensor<?x4xf32>
  // CHECK-NEXT: weft.exp %arg0 : tensor<?x4xf32>
  %2 = weft.exp %x : tensor<?x4xf32>
  // CHECK-NEXT: weft.log %arg0 : tensor<?x4xf32>
  %3 = weft.log %x : tensor<?x4xf32>
  // CHECK-NEXT: weft.sqrt %arg0 : tensor<?x4xf32>
  %4 = weft.sqrt %x : tensor<?x4xf32>
  // CHECK-NEXT: weft.sin %arg0 : tensor<?x4xf32>
  %5 = weft.sin %x : tensor<?x4xf32>
  // CHECK-NEXT: weft.cos %arg0 : tensor<?x4xf32>
  %6 = weft.cos %x : tensor<?x4xf32>
  // CHECK-NEXT: weft.atan %arg0 : tensor<?x4xf32>
  %7 = weft.atan %x : tensor<?x4xf32>
  // CHECK-NEXT: weft.tanh %arg0 : tensor<?x4xf32>
  %8 = weft.tanh %x : tensor<?x4xf32>
  // CHECK-NEXT: weft.erf %arg0 : tensor<?x4xf32>
  %9 = weft.erf %x : tensor<?x4xf32>
  // CHECK-NEXT: weft.sigmoid %arg0 : tensor<?x4xf32>
  %10 = weft.sigmoid %x : tensor<?x4xf32>
  // CHECK-NEXT: weft.floor %arg0 : tensor<?x4xf32>
  %11 = weft.floor %x : tensor<?x4xf32>
  // CHECK-NEXT: weft.round %arg0 : tensor<?x4xf32>
  %12 = weft.round %x : tensor<?x4xf32>
  // CHECK-NEXT: weft.gelu %arg0 : tensor<?x4xf32>
  %13 = weft.gelu %x : tensor<?x4xf32>
  // CHECK-NEXT: weft.gelu_tanh %arg0 : tensor<?x4xf32>
  %14 = weft.gelu_tanh %x : tensor<?x4xf32>
  // CHECK-NEXT: weft.silu %arg0 : tensor<?x4xf32>
  %15 = weft.silu %x : tensor<?x4xf32>
  // CHECK-NEXT: weft.not %arg1 : tensor<4xui8>
  %16 = weft.not %bits : tensor<4xui8>
  // CHECK-NEXT: weft.cast %arg0 : tensor<?x4xf32> to tensor<?x4xbf16>
  %17 = weft.cast %x : tensor<?x4xf32> to tensor<?x4xbf16>
  return
}

// CHECK-LABEL: func.func @binary(
func.func @binary(%x: tensor<?x4xf32>, %y: tensor<?x4xf32>, %p: tensor<?x4xi1>, %q: tensor<?x4xi1>) {
  // CHECK-NEXT: weft.add %arg0, %arg1 : tensor<?x4xf32>
  %0 = weft.add %x, %y : tensor<?x4xf32>
  // CHECK-NEXT: weft.sub %arg0, %arg1 : tensor<?x4xf32>
  %1 = weft.sub %x, %y : tensor<?x4xf32>
  // CHECK-NEXT: weft.mul %arg0, %arg1 : tensor<?x4xf32>
  %2 = weft.mul %x, %y : tensor<?x4xf32>
  // CHECK-NEXT: weft.div %arg0, %arg1 : tensor<?x4xf32>
  %3 = weft.div %x, %y : tensor<?x4xf32>
  // CHECK-NEXT: weft.rem %arg0, %arg1 : tensor<?x4xf32>
  %4 = weft.rem %x, %y : tensor<?x4xf32>
  // CHECK-NEXT: weft.pow %arg0, %arg1 : tensor<?x4xf32>
  %5 = weft.pow %x, %y : tensor<?x4xf32>
  // CHECK-NEXT: weft.min %arg0, %arg1 : tensor<?x4xf32>
  %6 = weft.min %x, %y : tensor<?x4xf32>
  // CHECK-NEXT: weft.max %arg0, %arg1 : tensor<?x4xf32>
  %7 = weft.max %x, %y : tensor<?x4xf32>
  // CHECK-NEXT: weft.eq %arg0, %arg1 : tensor<?x4xf32>
  %8 = weft.eq %x, %y : tensor<?x4xf32>
  // CHECK-NEXT: weft.lt %arg0, %arg1 : tensor<?x4xf32>
  %9 = weft.lt %x, %y : tensor<?x4xf32>
  // CHECK-NEXT: weft.le %arg0, %arg1 : tensor<?x4xf32>
  %10 = weft.le %x, %y : tensor<?x4xf32>
  // CHECK-NEXT: weft.and %arg2, %arg3 : tensor<?x4xi1>
  %11 = weft.and %p, %q : tensor<?x4xi1>
  // CHECK-NEXT: weft.or %arg2, %arg3 : tensor<?x4xi1>
  %12 = weft.or %p, %q : tensor<?x4xi1>
  // CHECK-NEXT: weft.xor %arg2, %arg3 : tensor<?x4xi1>
  %13 = weft.xor %p, %q : tensor<?x4xi1>
  // CHECK-NEXT: weft.select %arg2, %arg0, %arg1 : tensor<?x4xf32>
  %14 = weft.select %p, %x, %y : tensor<?x4xf32>
  return
}

// CHECK-LABEL: func.func @data(
func.func @data(%x: tensor<?x4xf32>, %n: index) {
  // CHECK-NEXT: weft.constant dense<[1, 2]> : tensor<2xi64>
  %0 = weft.constant dense<[1, 2]> : tensor<2xi64>
  // CHECK-NEXT: weft.weight dense_resource<table> : tensor<2xf32>
  %1 = weft.weight dense_resource<table> : tensor<2xf32>
  // CHECK-NEXT: weft.iota : tensor<5xi64>
  %2 = weft.iota : tensor<5xi64>
  // CHECK-NEXT: weft.iota sizes(%arg1) : tensor<?xi64>
  %3 = weft.iota sizes(%n) : tensor<?xi64>
  // CHECK-NEXT: weft.opaque "Mystery"(%arg0) {payload = "abc"} : (tensor<?x4xf32>) -> tensor<?x4xi1>
  %4 = weft.opaque "Mystery"(%x) {payload = "abc"} : (tensor<?x4xf32>) -> tensor<?x4xi1>
  return
}

// CHECK-LABEL: func.func @sizes(
func.func @sizes(%m: index, %n: index, %count: tensor<i64>) {
  // CHECK-NEXT: weft.from_size %arg1 : tensor<i64>
  %0 = weft.from_size %n : tensor<i64>
  // CHECK-NEXT: weft.to_size %arg2 : tensor<i64>
  %1 = weft.to_size %count : tensor<i64>
  // CHECK-NEXT: weft.assume %arg0, %arg1, "they must agree"
  weft.assume %m, %n, "they must agree"
  return
}

// CHECK-LABEL: func.func @layout(
func.func @layout(%x: tensor<?x4xf32>, %m: index, %n: index) {
  // CHECK-NEXT: weft.reshape %arg0 : tensor<?x4xf32> to tensor<2x6xf32>
  %0 = weft.reshape %x : tensor<?x4xf32> to tensor<2x6xf32>
  // CHECK-NEXT: weft.reshape %arg0 sizes(%arg2) : tensor<?x4xf32> to tensor<?x2x2xf32>
  %1 = weft.reshape %x sizes(%n) : tensor<?x4xf32> to tensor<?x2x2xf32>
  // CHECK-NEXT: weft.broadcast %arg0 sizes(%arg1, %arg2) : tensor<?x4xf32> to tensor<?x?x4xf32>
  %2 = weft.broadcast %x sizes(%m, %n) : tensor<?x4xf32> to tensor<?x?x4xf32>
  // CHECK-NEXT: weft.transpose %arg0 [1, 0] : tensor<?x4xf32> to tensor<4x?xf32>
  %3 = weft.transpose %x [1, 0] : tensor<?x4xf32> to tensor<4x?xf32>
  // CHECK-NEXT: weft.slice %arg0 axis 1 from %arg1 : tensor<?x4xf32> to tensor<?x2xf32>
  %4 = weft.slice %x axis 1 from %m : tensor<?x4xf32> to tensor<?x2xf32>
  // CHECK-NEXT: weft.slice %arg0 axis 0 from %arg1 step -2 sizes(%arg2) : tensor<?x4xf32> to tensor<?x4xf32>
  %5 = weft.slice %x axis 0 from %m step -2 sizes(%n) : tensor<?x4xf32> to tensor<?x4xf32>
  // CHECK-NEXT: weft.concat %arg0, %arg0 axis 1 : tensor<?x4xf32>, tensor<?x4xf32> to tensor<?x8xf32>
  %6 = weft.concat %x, %x axis 1 : tensor<?x4xf32>, tensor<?x4xf32> to tensor<?x8xf32>
  return
}

// CHECK-LABEL: func.func @indexing(
func.func @indexing(%x: tensor<?x4xf32>, %i: tensor<3xi64>, %rows: tensor<3x4xf32>, %cells: tensor<3xf32>, %n: index) {
  // CHECK-NEXT: weft.gather %arg0[%arg1] axis 1 : tensor<?x4xf32>, tensor<3xi64> to tensor<?x3xf32>
  %0 = weft.gather %x[%i] axis 1 : tensor<?x4xf32>, tensor<3xi64> to tensor<?x3xf32>
  // CHECK-NEXT: weft.gather %arg0[%arg1, %arg1] axis 0 : tensor<?x4xf32>, tensor<3xi64>, tensor<3xi64> to tensor<3xf32>
  %1 = weft.gather %x[%i, %i] axis 0 : tensor<?x4xf32>, tensor<3xi64>, tensor<3xi64> to tensor<3xf32>
  // CHECK-NEXT: weft.scatter %arg0[%arg1], %arg2 : tensor<?x4xf32>, [tensor<3xi64>], tensor<3x4xf32>
  %2 = weft.scatter %x[%i], %rows : tensor<?x4xf32>, [tensor<3xi64>], tensor<3x4xf32>
  // CHECK-NEXT: weft.scatter %arg0[%arg1, %arg1], %arg3 with max : tensor<?x4xf32>, [tensor<3xi64>, tensor<3xi64>], tensor<3xf32>
  %3 = weft.scatter %x[%i, %i], %cells with max : tensor<?x4xf32>, [tensor<3xi64>, tensor<3xi64>], tensor<3xf32>
  // CHECK-NEXT: weft.top_k %arg0 : tensor<?x4xf32> to tensor<?x2xi64>
  %4 = weft.top_k %x : tensor<?x4xf32> to tensor<?x2xi64>
  // CHECK-NEXT: weft.top_k %arg0 smallest sizes(%arg4) : tensor<?x4xf32> to tensor<?x?xi64>
  %5 = weft.top_k %x smallest sizes(%n) : tensor<?x4xf32> to tensor<?x?xi64>
  return
}

// CHECK-LABEL: func.func @sums(
func.func @sums(%x: tensor<?x4xf32>, %y: tensor<4x6xf32>) {
  // CHECK-NEXT: weft.reduce add %arg0 over [0, 1] : tensor<?x4xf32> to tensor<1x1xf32>
  %0 = weft.reduce add %x over [0, 1] : tensor<?x4xf32> to tensor<1x1xf32>
  // CHECK-NEXT: weft.reduce min %arg0 over [1] : tensor<?x4xf32> to tensor<?x1xf32>
  %1 = weft.reduce min %x over [1] : tensor<?x4xf32> to tensor<?x1xf32>
  // CHECK-NEXT: weft.scan mul %arg0 : tensor<?x4xf32>
  %2 = weft.scan mul %x : tensor<?x4xf32>
  // CHECK-NEXT: weft.matmul %arg0, %arg1 : tensor<?x4xf32>, tensor<4x6xf32> to tensor<?x6xf32>
  %3 = weft.matmul %x, %y : tensor<?x4xf32>, tensor<4x6xf32> to tensor<?x6xf32>
  return
}

// CHECK-LABEL: func.func @rope(
func.func @rope(%x: tensor<?x8xf16>, %cos: tensor<?x4xf32>, %sin: tensor<?x4xf32>, %ids: tensor<?xi64>) {
  // CHECK-NEXT: weft.rope halves %arg0, %arg1, %arg2 width 8 : tensor<?x8xf16>, tensor<?x4xf32>
  %0 = weft.rope halves %x, %cos, %sin width 8 : tensor<?x8xf16>, tensor<?x4xf32>
  // CHECK-NEXT: weft.rope interleaved %arg0, %arg1, %arg2 positions(%arg3 : tensor<?xi64>) width 4 reversed : tensor<?x8xf16>, tensor<?x4xf32>
  %1 = weft.rope interleaved %x, %cos, %sin positions(%ids : tensor<?xi64>) width 4 reversed : tensor<?x8xf16>, tensor<?x4xf32>
  return
}

// CHECK-LABEL: func.func @attention(
func.func @attention(%q: tensor<1x4x?x8xf32>, %k: tensor<1x2x?x8xf32>, %mask: tensor<1x1x1x?xi1>, %bias: tensor<1x4x1x?xf32>, %sinks: tensor<4xf32>) {
  // CHECK-NEXT: weft.attention %arg0, %arg1, %arg1 {scale = 5.000000e-01 : f32} : tensor<1x4x?x8xf32>, tensor<1x2x?x8xf32>, tensor<1x2x?x8xf32> to tensor<1x4x?x8xf32>
  %0 = weft.attention %q, %k, %k {scale = 5.000000e-01 : f32} : tensor<1x4x?x8xf32>, tensor<1x2x?x8xf32>, tensor<1x2x?x8xf32> to tensor<1x4x?x8xf32>
  // CHECK-NEXT: weft.attention %arg0, %arg1, %arg1 mask(%arg2 : tensor<1x1x1x?xi1>) bias(%arg3 : tensor<1x4x1x?xf32>) sinks(%arg4 : tensor<4xf32>) {scale = 1.000000e+00 : f32} : tensor<1x4x?x8xf32>, tensor<1x2x?x8xf32>, tensor<1x2x?x8xf32> to tensor<1x4x?x8xf32>
  %1 = weft.attention %q, %k, %k mask(%mask : tensor<1x1x1x?xi1>) bias(%bias : tensor<1x4x1x?xf32>) sinks(%sinks : tensor<4xf32>) {scale = 1.000000e+00 : f32} : tensor<1x4x?x8xf32>, tensor<1x2x?x8xf32>, tensor<1x2x?x8xf32> to tensor<1x4x?x8xf32>
  // CHECK-NEXT: weft.attention %arg0, %arg1, %arg1 {causal, fill = -1.000000e+04 : f32, nan_guard, scale = 1.000000e+00 : f32, softcap = 3.000000e+01 : f32, window = 16 : i64} : tensor<1x4x?x8xf32>, tensor<1x2x?x8xf32>, tensor<1x2x?x8xf32> to tensor<1x4x?x8xf32>
  %2 = weft.attention %q, %k, %k {causal, fill = -1.000000e+04 : f32, nan_guard, scale = 1.000000e+00 : f32, softcap = 3.000000e+01 : f32, window = 16 : i64} : tensor<1x4x?x8xf32>, tensor<1x2x?x8xf32>, tensor<1x2x?x8xf32> to tensor<1x4x?x8xf32>
  return
}

// CHECK-LABEL: func.func @cache(
func.func @cache(%cache: tensor<1x2x16x8xf32>, %new: tensor<1x2x?x8xf32>, %mask: tensor<1x1x1x16xi1>, %past: index, %total: index) {
  // CHECK-NEXT: weft.insert %arg0, %arg1 axis 2 from %arg3 : tensor<1x2x16x8xf32>, tensor<1x2x?x8xf32>
  %0 = weft.insert %cache, %new axis 2 from %past : tensor<1x2x16x8xf32>, tensor<1x2x?x8xf32>
  // CHECK-NEXT: weft.kv_update %arg0, %arg1 axis 2 from %arg3 : tensor<1x2x16x8xf32>, tensor<1x2x?x8xf32>
  %1 = weft.kv_update %cache, %new axis 2 from %past : tensor<1x2x16x8xf32>, tensor<1x2x?x8xf32>
  // CHECK-NEXT: weft.attention %arg1, %1, %1 mask(%arg2 : tensor<1x1x1x16xi1>) length %arg4 {causal, scale = 1.000000e+00 : f32} : tensor<1x2x?x8xf32>, tensor<1x2x16x8xf32>, tensor<1x2x16x8xf32> to tensor<1x2x?x8xf32>
  %2 = weft.attention %new, %1, %1 mask(%mask : tensor<1x1x1x16xi1>) length %total {causal, scale = 1.000000e+00 : f32} : tensor<1x2x?x8xf32>, tensor<1x2x16x8xf32>, tensor<1x2x16x8xf32> to tensor<1x2x?x8xf32>
  return
}

// CHECK-LABEL: func.func @layers(
func.func @layers(%x: tensor<?x4xf32>, %w: tensor<4x4xf32>, %b: tensor<4xf32>, %ids: tensor<?xi64>) {
  // CHECK-NEXT: weft.norm rms %arg0 {epsilon = 2.500000e-01 : f32} : tensor<?x4xf32>
  %0 = weft.norm rms %x {epsilon = 2.500000e-01 : f32} : tensor<?x4xf32>
  // CHECK-NEXT: weft.norm layer %arg0 scale(%arg2 : tensor<4xf32>) bias(%arg2 : tensor<4xf32>) {epsilon = 2.500000e-01 : f32} : tensor<?x4xf32>
  %1 = weft.norm layer %x scale(%b : tensor<4xf32>) bias(%b : tensor<4xf32>) {epsilon = 2.500000e-01 : f32} : tensor<?x4xf32>
  // CHECK-NEXT: weft.linear %arg0, %arg1 : tensor<?x4xf32>, tensor<4x4xf32> to tensor<?x4xf32>
  %2 = weft.linear %x, %w : tensor<?x4xf32>, tensor<4x4xf32> to tensor<?x4xf32>
  // CHECK-NEXT: weft.linear %arg0, %arg1 transposed bias(%arg2 : tensor<4xf32>) : tensor<?x4xf32>, tensor<4x4xf32> to tensor<?x4xf32>
  %3 = weft.linear %x, %w transposed bias(%b : tensor<4xf32>) : tensor<?x4xf32>, tensor<4x4xf32> to tensor<?x4xf32>
  // CHECK-NEXT: weft.lm_head %arg0, %arg1 transposed {scale = 5.000000e-01 : f32, softcap = 3.000000e+01 : f32} : tensor<?x4xf32>, tensor<4x4xf32> to tensor<?x4xf32>
  %4 = weft.lm_head %x, %w transposed {scale = 5.000000e-01 : f32, softcap = 3.000000e+01 : f32} : tensor<?x4xf32>, tensor<4x4xf32> to tensor<?x4xf32>
  // CHECK-NEXT: weft.embedding %arg1[%arg3] : tensor<4x4xf32>, tensor<?xi64> to tensor<?x4xf32>
  %5 = weft.embedding %w[%ids] : tensor<4x4xf32>, tensor<?xi64> to tensor<?x4xf32>
  // CHECK-NEXT: weft.softmax %arg0 axis 1 : tensor<?x4xf32>
  %6 = weft.softmax %x axis 1 : tensor<?x4xf32>
  return
}

// CHECK-LABEL: func.func @conv(
func.func @conv(%x: tensor<?x4x9xf32>, %full: tensor<6x4x3xf32>, %half: tensor<6x2x3xf32>) {
  // CHECK-NEXT: weft.conv %arg0, %arg1 strides [1] dilations [1] : tensor<?x4x9xf32>, tensor<6x4x3xf32> to tensor<?x6x7xf32>
  %0 = weft.conv %x, %full strides [1] dilations [1] : tensor<?x4x9xf32>, tensor<6x4x3xf32> to tensor<?x6x7xf32>
  // CHECK-NEXT: weft.conv %arg0, %arg2 strides [2] dilations [2] groups 2 : tensor<?x4x9xf32>, tensor<6x2x3xf32> to tensor<?x6x3xf32>
  %1 = weft.conv %x, %half strides [2] dilations [2] groups 2 : tensor<?x4x9xf32>, tensor<6x2x3xf32> to tensor<?x6x3xf32>
  return
}

// CHECK: table: "0x040000000000803F00000040"
{-# dialect_resources: { builtin: { table: "0x040000000000803F00000040" } } #-}
