// RUN: opt-tool %s --weft-decompose | FileCheck %s \
// RUN:   --implicit-check-not='weft.{{rope|attention|norm|linear|lm_head|embedding|softmax|conv}}'
// RUN: opt-tool %s --weft-decompose=ops=attention,weft.lm_head | FileCheck %s --check-prefix=SOME
// RUN: not opt-tool %s --weft-decompose=ops=add 2>&1 | FileCheck %s --check-prefix=PRIMITIVE

// PRIMITIVE: cannot decompose 'add': it is not a composite op

// x * cos + (-high, low) * sin
// CHECK-LABEL: @rope_halves(
// CHECK-DAG: %[[LOW:.*]] = weft.slice %arg0 axis 1 from %c0 :
// CHECK-DAG: %[[HIGH:.*]] = weft.slice %arg0 axis 1 from %c4 :
// CHECK-DAG: %[[MINUS:.*]] = weft.neg %[[HIGH]]
// CHECK-DAG: %[[TURNED:.*]] = weft.concat %[[MINUS]], %[[LOW]] axis 1
// CHECK-DAG: %[[A:.*]] = weft.mul %arg0, %arg1
// CHECK-DAG: %[[B:.*]] = weft.mul %[[TURNED]], %arg2
// CHECK: weft.add %[[A]], %[[B]]
// SOME-LABEL: @rope_halves(
// SOME: weft.rope
func.func @rope_halves(%x: tensor<3x8xf32>, %cos: tensor<3x8xf32>, %sin: tensor<3x8xf32>)
    -> tensor<3x8xf32> {
  %0 = weft.rope halves %x, %cos, %sin width 8 : tensor<3x8xf32>, tensor<3x8xf32>
  return %0 : tensor<3x8xf32>
}

// Rows are looked up, 4 of 6 lanes turn in the tables' type, and the even lanes get the minus.
// CHECK-LABEL: @rope_with_everything(
// CHECK: weft.gather %arg1[%arg3] axis 0
// CHECK: weft.gather %arg2[%arg3] axis 0
// CHECK: %[[X:.*]] = weft.cast {{.*}} : tensor<?x4xf16> to tensor<?x4xf32>
// CHECK: %[[EVEN:.*]] = weft.slice %[[X]] axis 1 from %c0 step 2
// CHECK: weft.neg %[[EVEN]]
// CHECK: %[[TURNED:.*]] = weft.cast {{.*}} to tensor<?x4xf16>
// CHECK: %[[REST:.*]] = weft.slice %arg0 axis 1 from %c4
// CHECK: weft.concat %[[TURNED]], %[[REST]] axis 1
func.func @rope_with_everything(%x: tensor<?x6xf16>, %cos: tensor<9x2xf32>,
                                %sin: tensor<9x2xf32>, %ids: tensor<?xi64>) -> tensor<?x6xf16> {
  %0 = weft.rope interleaved %x, %cos, %sin positions(%ids : tensor<?xi64>) width 4 reversed
      : tensor<?x6xf16>, tensor<9x2xf32>
  return %0 : tensor<?x6xf16>
}

// The steps come in the order that the op's description gives.
// CHECK-LABEL: @attention(
// CHECK: weft.broadcast {{.*}} to tensor<1x2x2x5x8xf32>
// CHECK: weft.matmul %arg0,
// CHECK: weft.constant dense<5.000000e-01>
// CHECK: weft.tanh
// CHECK: weft.le
// CHECK: weft.lt
// CHECK: weft.constant dense<-1.000000e+04>
// CHECK: %[[MASKED:.*]] = weft.select
// CHECK: %[[BIASED:.*]] = weft.add %[[MASKED]],
// CHECK: weft.concat %[[BIASED]], {{.*}} to tensor<1x4x3x6xf32>
// CHECK: weft.exp
// CHECK: %[[P:.*]] = weft.slice {{.*}} to tensor<1x4x3x5xf32>
// CHECK: %[[IS_NUMBER:.*]] = weft.eq %[[P]], %[[P]]
// CHECK: %[[GUARDED:.*]] = weft.select %[[IS_NUMBER]], %[[P]],
// CHECK: weft.matmul %[[GUARDED]],
// SOME-LABEL: @attention(
// SOME-NOT: weft.attention
// SOME: weft.softmax
func.func @attention(%q: tensor<1x4x3x8xf32>, %k: tensor<1x2x5x8xf32>, %mask: tensor<1x1x1x5xi1>,
                     %bias: tensor<1x4x1x5xf32>, %sinks: tensor<4xf32>) -> tensor<1x4x3x8xf32> {
  %0 = weft.attention %q, %k, %k mask(%mask : tensor<1x1x1x5xi1>)
      bias(%bias : tensor<1x4x1x5xf32>) sinks(%sinks : tensor<4xf32>)
      {causal, window = 2, fill = -1.0e4 : f32, nan_guard, scale = 0.5 : f32, softcap = 9.0 : f32}
      : tensor<1x4x3x8xf32>, tensor<1x2x5x8xf32>, tensor<1x2x5x8xf32> to tensor<1x4x3x8xf32>
  return %0 : tensor<1x4x3x8xf32>
}

// A narrow input is normalised in f32.
// CHECK-LABEL: @rms_norm(
// CHECK: %[[X:.*]] = weft.cast %arg0 : tensor<?x8xf16> to tensor<?x8xf32>
// CHECK: %[[SQUARES:.*]] = weft.mul %[[X]], %[[X]]
// CHECK: weft.reduce add %[[SQUARES]] over [1]
// CHECK: weft.constant dense<2.500000e-01>
// CHECK: weft.sqrt
// CHECK: %[[Y:.*]] = weft.div %[[X]],
// CHECK: weft.cast %[[Y]] : tensor<?x8xf32> to tensor<?x8xf16>
func.func @rms_norm(%x: tensor<?x8xf16>) -> tensor<?x8xf16> {
  %0 = weft.norm rms %x {epsilon = 0.25 : f32} : tensor<?x8xf16>
  return %0 : tensor<?x8xf16>
}

// CHECK-LABEL: @layer_norm(
// CHECK: weft.reduce add %arg0 over [0]
// CHECK: %[[CENTERED:.*]] = weft.sub %arg0,
// CHECK: weft.mul %[[CENTERED]], %[[CENTERED]]
// CHECK: %[[Y:.*]] = weft.div %[[CENTERED]],
// CHECK: %[[SCALED:.*]] = weft.mul %[[Y]], %arg1
// CHECK: weft.add %[[SCALED]], %arg2
func.func @layer_norm(%x: tensor<8xf32>, %w: tensor<8xf32>, %b: tensor<8xf32>) -> tensor<8xf32> {
  %0 = weft.norm layer %x scale(%w : tensor<8xf32>) bias(%b : tensor<8xf32>)
      {epsilon = 0.25 : f32} : tensor<8xf32>
  return %0 : tensor<8xf32>
}

// CHECK-LABEL: @linear(
// CHECK: %[[W:.*]] = weft.transpose %arg1 [1, 0]
// CHECK: %[[PRODUCT:.*]] = weft.matmul %arg0, %[[W]]
// CHECK: %[[BIAS:.*]] = weft.broadcast %arg2
// CHECK: weft.add %[[PRODUCT]], %[[BIAS]]
func.func @linear(%x: tensor<?x4xf32>, %w: tensor<6x4xf32>, %b: tensor<6xf32>) -> tensor<?x6xf32> {
  %0 = weft.linear %x, %w transposed bias(%b : tensor<6xf32>)
      : tensor<?x4xf32>, tensor<6x4xf32> to tensor<?x6xf32>
  return %0 : tensor<?x6xf32>
}

// A head decomposes into a linear, which stays unless it is chosen too.
// CHECK-LABEL: @lm_head(
// CHECK: %[[PRODUCT:.*]] = weft.matmul %arg0, %arg1
// CHECK: weft.mul %[[PRODUCT]],
// CHECK: %[[CAPPED:.*]] = weft.tanh
// CHECK: weft.mul %[[CAPPED]],
// SOME-LABEL: @lm_head(
// SOME-NOT: weft.lm_head
// SOME: weft.linear %arg0, %arg1
func.func @lm_head(%x: tensor<?x4xf32>, %w: tensor<4x6xf32>) -> tensor<?x6xf32> {
  %0 = weft.lm_head %x, %w {scale = 0.5 : f32, softcap = 30.0 : f32}
      : tensor<?x4xf32>, tensor<4x6xf32> to tensor<?x6xf32>
  return %0 : tensor<?x6xf32>
}

// CHECK-LABEL: @embedding(
// CHECK: weft.gather %arg0[%arg1] axis 0
func.func @embedding(%table: tensor<6x4xf32>, %ids: tensor<?xi64>) -> tensor<?x4xf32> {
  %0 = weft.embedding %table[%ids] : tensor<6x4xf32>, tensor<?xi64> to tensor<?x4xf32>
  return %0 : tensor<?x4xf32>
}

// CHECK-LABEL: @softmax(
// CHECK: weft.reduce max %arg0 over [0]
// CHECK: %[[SHIFTED:.*]] = weft.sub %arg0,
// CHECK: %[[EXP:.*]] = weft.exp %[[SHIFTED]]
// CHECK: weft.reduce add %[[EXP]] over [0]
// CHECK: weft.div %[[EXP]],
func.func @softmax(%x: tensor<?x4xf32>) -> tensor<?x4xf32> {
  %0 = weft.softmax %x axis 0 : tensor<?x4xf32>
  return %0 : tensor<?x4xf32>
}

// Each of 2 groups multiplies 3 filters with 4 windows of 2 channels by 3 positions.
// CHECK-LABEL: @conv(
// CHECK: weft.matmul {{.*}} : tensor<1x2x3x6xf32>, tensor<1x2x6x4xf32> to tensor<1x2x3x4xf32>
func.func @conv(%x: tensor<1x4x9xf32>, %filter: tensor<6x2x3xf32>) -> tensor<1x6x4xf32> {
  %0 = weft.conv %x, %filter strides [2] dilations [1] groups 2
      : tensor<1x4x9xf32>, tensor<6x2x3xf32> to tensor<1x6x4xf32>
  return %0 : tensor<1x6x4xf32>
}
