// RUN: opt-tool %s --weft-fuse-moe --remarks 2> %t.remarks | FileCheck %s
// RUN: FileCheck %s --check-prefix=REMARK < %t.remarks

// CHECK-LABEL: @gathered(
// CHECK-NOT: weft.gather
// CHECK: weft.moe gelu %{{.*}}[%arg1], %{{.*}} gate(%arg3 : {{.*}}) down(%arg4 : {{.*}}) :
// CHECK-NOT: weft.matmul
// REMARK: fused moe: 2 of 5 experts, of width 8
func.func @gathered(%x: tensor<3x1x1x4xf32>, %i: tensor<3x2xi64>, %s: tensor<3x2x1x1xf32>,
    %gate: tensor<5x4x8xf32>, %down: tensor<5x8x4xf32>) -> tensor<3x1x1x4xf32> {
  %0 = weft.gather %gate[%i] axis 0 : tensor<5x4x8xf32>, tensor<3x2xi64> to tensor<3x2x4x8xf32>
  %1 = weft.gather %down[%i] axis 0 : tensor<5x8x4xf32>, tensor<3x2xi64> to tensor<3x2x8x4xf32>
  %rows = weft.broadcast %x : tensor<3x1x1x4xf32> to tensor<3x2x1x4xf32>
  %g = weft.matmul %rows, %0 : tensor<3x2x1x4xf32>, tensor<3x2x4x8xf32> to tensor<3x2x1x8xf32>
  %h = weft.gelu %g : tensor<3x2x1x8xf32>
  %2 = weft.matmul %h, %1 : tensor<3x2x1x8xf32>, tensor<3x2x8x4xf32> to tensor<3x2x1x4xf32>
  %3 = weft.broadcast %s : tensor<3x2x1x1xf32> to tensor<3x2x1x4xf32>
  %4 = weft.mul %2, %3 : tensor<3x2x1x4xf32>
  %y = weft.reduce add %4 over [1] : tensor<3x2x1x4xf32> to tensor<3x1x1x4xf32>
  return %y : tensor<3x1x1x4xf32>
}

// CHECK-LABEL: @slope_and_limit(
// CHECK: weft.moe silu {{.*}} {limit = 7.000000e+00 : f32, slope = 1.500000e+00 : f32}
// REMARK: fused moe
func.func @slope_and_limit(%x: tensor<3x1x1x4xf32>, %i: tensor<3x2xi64>, %s: tensor<3x2x1x1xf32>,
    %gate: tensor<5x4x8xf32>, %down: tensor<5x8x4xf32>) -> tensor<3x1x1x4xf32> {
  %0 = weft.gather %gate[%i] axis 0 : tensor<5x4x8xf32>, tensor<3x2xi64> to tensor<3x2x4x8xf32>
  %1 = weft.gather %down[%i] axis 0 : tensor<5x8x4xf32>, tensor<3x2xi64> to tensor<3x2x8x4xf32>
  %rows = weft.broadcast %x : tensor<3x1x1x4xf32> to tensor<3x2x1x4xf32>
  %g = weft.matmul %rows, %0 : tensor<3x2x1x4xf32>, tensor<3x2x4x8xf32> to tensor<3x2x1x8xf32>
  %limit = weft.constant dense<7.0> : tensor<3x2x1x8xf32>
  %slope = weft.constant dense<1.5> : tensor<3x2x1x8xf32>
  %capped = weft.min %g, %limit : tensor<3x2x1x8xf32>
  %steep = weft.mul %capped, %slope : tensor<3x2x1x8xf32>
  %sigmoid = weft.sigmoid %steep : tensor<3x2x1x8xf32>
  %h = weft.mul %capped, %sigmoid : tensor<3x2x1x8xf32>
  %2 = weft.matmul %h, %1 : tensor<3x2x1x8xf32>, tensor<3x2x8x4xf32> to tensor<3x2x1x4xf32>
  %3 = weft.broadcast %s : tensor<3x2x1x1xf32> to tensor<3x2x1x4xf32>
  %4 = weft.mul %2, %3 : tensor<3x2x1x4xf32>
  %y = weft.reduce add %4 over [1] : tensor<3x2x1x4xf32> to tensor<3x1x1x4xf32>
  return %y : tensor<3x1x1x4xf32>
}

// CHECK-LABEL: @late_limit(
// CHECK: weft.moe silu {{.*}} {late_limit, limit = 7.000000e+00 : f32}
// REMARK: fused moe
func.func @late_limit(%x: tensor<3x1x1x4xf32>, %i: tensor<3x2xi64>, %s: tensor<3x2x1x1xf32>,
    %gate: tensor<5x4x8xf32>, %down: tensor<5x8x4xf32>) -> tensor<3x1x1x4xf32> {
  %0 = weft.gather %gate[%i] axis 0 : tensor<5x4x8xf32>, tensor<3x2xi64> to tensor<3x2x4x8xf32>
  %1 = weft.gather %down[%i] axis 0 : tensor<5x8x4xf32>, tensor<3x2xi64> to tensor<3x2x8x4xf32>
  %rows = weft.broadcast %x : tensor<3x1x1x4xf32> to tensor<3x2x1x4xf32>
  %g = weft.matmul %rows, %0 : tensor<3x2x1x4xf32>, tensor<3x2x4x8xf32> to tensor<3x2x1x8xf32>
  %limit = weft.constant dense<7.0> : tensor<3x2x1x8xf32>
  %silu = weft.silu %g : tensor<3x2x1x8xf32>
  %h = weft.min %silu, %limit : tensor<3x2x1x8xf32>
  %2 = weft.matmul %h, %1 : tensor<3x2x1x8xf32>, tensor<3x2x8x4xf32> to tensor<3x2x1x4xf32>
  %3 = weft.broadcast %s : tensor<3x2x1x1xf32> to tensor<3x2x1x4xf32>
  %4 = weft.mul %2, %3 : tensor<3x2x1x4xf32>
  %y = weft.reduce add %4 over [1] : tensor<3x2x1x4xf32> to tensor<3x1x1x4xf32>
  return %y : tensor<3x1x1x4xf32>
}

// CHECK-LABEL: @unknown_activation(
// CHECK-NOT: weft.moe
// REMARK: missed moe: its experts are no two products with a known activation between them
func.func @unknown_activation(%x: tensor<3x1x1x4xf32>, %i: tensor<3x2xi64>, %s: tensor<3x2x1x1xf32>,
    %gate: tensor<5x4x8xf32>, %down: tensor<5x8x4xf32>) -> tensor<3x1x1x4xf32> {
  %0 = weft.gather %gate[%i] axis 0 : tensor<5x4x8xf32>, tensor<3x2xi64> to tensor<3x2x4x8xf32>
  %1 = weft.gather %down[%i] axis 0 : tensor<5x8x4xf32>, tensor<3x2xi64> to tensor<3x2x8x4xf32>
  %rows = weft.broadcast %x : tensor<3x1x1x4xf32> to tensor<3x2x1x4xf32>
  %g = weft.matmul %rows, %0 : tensor<3x2x1x4xf32>, tensor<3x2x4x8xf32> to tensor<3x2x1x8xf32>
  %h = weft.tanh %g : tensor<3x2x1x8xf32>
  %2 = weft.matmul %h, %1 : tensor<3x2x1x8xf32>, tensor<3x2x8x4xf32> to tensor<3x2x1x4xf32>
  %3 = weft.broadcast %s : tensor<3x2x1x1xf32> to tensor<3x2x1x4xf32>
  %4 = weft.mul %2, %3 : tensor<3x2x1x4xf32>
  %y = weft.reduce add %4 over [1] : tensor<3x2x1x4xf32> to tensor<3x1x1x4xf32>
  return %y : tensor<3x1x1x4xf32>
}

// CHECK-LABEL: @gate_with_a_floor(
// CHECK-NOT: weft.moe
// REMARK: missed moe: its experts are no two products with a known activation between them
func.func @gate_with_a_floor(%x: tensor<3x1x1x4xf32>, %i: tensor<3x2xi64>, %s: tensor<3x2x1x1xf32>,
    %gate: tensor<5x4x8xf32>, %down: tensor<5x8x4xf32>) -> tensor<3x1x1x4xf32> {
  %0 = weft.gather %gate[%i] axis 0 : tensor<5x4x8xf32>, tensor<3x2xi64> to tensor<3x2x4x8xf32>
  %1 = weft.gather %down[%i] axis 0 : tensor<5x8x4xf32>, tensor<3x2xi64> to tensor<3x2x8x4xf32>
  %rows = weft.broadcast %x : tensor<3x1x1x4xf32> to tensor<3x2x1x4xf32>
  %g = weft.matmul %rows, %0 : tensor<3x2x1x4xf32>, tensor<3x2x4x8xf32> to tensor<3x2x1x8xf32>
  %floor = weft.constant dense<-7.0> : tensor<3x2x1x8xf32>
  %raised = weft.max %g, %floor : tensor<3x2x1x8xf32>
  %h = weft.silu %raised : tensor<3x2x1x8xf32>
  %2 = weft.matmul %h, %1 : tensor<3x2x1x8xf32>, tensor<3x2x8x4xf32> to tensor<3x2x1x4xf32>
  %3 = weft.broadcast %s : tensor<3x2x1x1xf32> to tensor<3x2x1x4xf32>
  %4 = weft.mul %2, %3 : tensor<3x2x1x4xf32>
  %y = weft.reduce add %4 over [1] : tensor<3x2x1x4xf32> to tensor<3x1x1x4xf32>
  return %y : tensor<3x1x1x4xf32>
}

// CHECK-LABEL: @matrices_of_two_experts(
// CHECK-NOT: weft.moe
// REMARK: missed moe: its experts are no two products with a known activation between them
func.func @matrices_of_two_experts(%x: tensor<3x1x1x4xf32>, %i: tensor<3x2xi64>, %s: tensor<3x2x1x1xf32>,
    %gate: tensor<5x4x8xf32>, %down: tensor<5x8x4xf32>, %j: tensor<3x2xi64>) -> tensor<3x1x1x4xf32> {
  %0 = weft.gather %gate[%i] axis 0 : tensor<5x4x8xf32>, tensor<3x2xi64> to tensor<3x2x4x8xf32>
  %1 = weft.gather %down[%j] axis 0 : tensor<5x8x4xf32>, tensor<3x2xi64> to tensor<3x2x8x4xf32>
  %rows = weft.broadcast %x : tensor<3x1x1x4xf32> to tensor<3x2x1x4xf32>
  %g = weft.matmul %rows, %0 : tensor<3x2x1x4xf32>, tensor<3x2x4x8xf32> to tensor<3x2x1x8xf32>
  %h = weft.gelu %g : tensor<3x2x1x8xf32>
  %2 = weft.matmul %h, %1 : tensor<3x2x1x8xf32>, tensor<3x2x8x4xf32> to tensor<3x2x1x4xf32>
  %3 = weft.broadcast %s : tensor<3x2x1x1xf32> to tensor<3x2x1x4xf32>
  %4 = weft.mul %2, %3 : tensor<3x2x1x4xf32>
  %y = weft.reduce add %4 over [1] : tensor<3x2x1x4xf32> to tensor<3x1x1x4xf32>
  return %y : tensor<3x1x1x4xf32>
}

// CHECK-LABEL: @one_input_for_all_tokens(
// CHECK-NOT: weft.moe
// REMARK: missed moe: its experts do not read the token that they add to
func.func @one_input_for_all_tokens(%x: tensor<1x2x1x4xf32>, %i: tensor<3x2xi64>, %s: tensor<3x2x1x1xf32>,
    %gate: tensor<5x4x8xf32>, %down: tensor<5x8x4xf32>) -> tensor<3x1x1x4xf32> {
  %0 = weft.gather %gate[%i] axis 0 : tensor<5x4x8xf32>, tensor<3x2xi64> to tensor<3x2x4x8xf32>
  %1 = weft.gather %down[%i] axis 0 : tensor<5x8x4xf32>, tensor<3x2xi64> to tensor<3x2x8x4xf32>
  %rows = weft.broadcast %x : tensor<1x2x1x4xf32> to tensor<3x2x1x4xf32>
  %g = weft.matmul %rows, %0 : tensor<3x2x1x4xf32>, tensor<3x2x4x8xf32> to tensor<3x2x1x8xf32>
  %h = weft.gelu %g : tensor<3x2x1x8xf32>
  %2 = weft.matmul %h, %1 : tensor<3x2x1x8xf32>, tensor<3x2x8x4xf32> to tensor<3x2x1x4xf32>
  %3 = weft.broadcast %s : tensor<3x2x1x1xf32> to tensor<3x2x1x4xf32>
  %4 = weft.mul %2, %3 : tensor<3x2x1x4xf32>
  %y = weft.reduce add %4 over [1] : tensor<3x2x1x4xf32> to tensor<3x1x1x4xf32>
  return %y : tensor<3x1x1x4xf32>
}

// The experts are stacked by their numbers, and the sum keeps its other term.
// CHECK-LABEL: @one_after_another(
// CHECK: weft.matmul %arg0, %arg1 {weft.wide}
// CHECK-DAG: %[[GATE0:.*]] = weft.reshape %arg3
// CHECK-DAG: %[[GATE1:.*]] = weft.reshape %arg5
// CHECK: %[[GATE:.*]] = weft.concat %[[GATE0]], %[[GATE1]] axis 0
// CHECK: %[[Y:.*]] = weft.moe silu %arg0[%{{.*}}], %arg2 gate(%[[GATE]] :
// CHECK-NEXT: weft.add {{.*}}%[[Y]]
// REMARK: fused moe: 2 of 2 experts, of width 8
func.func @one_after_another(%x: tensor<3x4xf32>, %router: tensor<4x2xf32>, %s: tensor<3x2xf32>,
    %gate0: tensor<4x8xf32>, %down0: tensor<8x4xf32>,
    %gate1: tensor<4x8xf32>, %down1: tensor<8x4xf32>) -> tensor<3x4xf32> {
  %scores = weft.matmul %x, %router : tensor<3x4xf32>, tensor<4x2xf32> to tensor<3x2xf32>
  %i = weft.top_k %scores : tensor<3x2xf32> to tensor<3x2xi64>
  %zero = weft.constant dense<0.0> : tensor<3x2xf32>
  %number0 = weft.constant dense<0> : tensor<3x2xi64>
  %chosen0 = weft.eq %i, %number0 : tensor<3x2xi64>
  %own0 = weft.select %chosen0, %s, %zero : tensor<3x2xf32>
  %share0 = weft.reduce add %own0 over [1] : tensor<3x2xf32> to tensor<3x1xf32>
  %spread0 = weft.broadcast %share0 : tensor<3x1xf32> to tensor<3x4xf32>
  %g0 = weft.matmul %x, %gate0 : tensor<3x4xf32>, tensor<4x8xf32> to tensor<3x8xf32>
  %h0 = weft.silu %g0 : tensor<3x8xf32>
  %y0 = weft.matmul %h0, %down0 : tensor<3x8xf32>, tensor<8x4xf32> to tensor<3x4xf32>
  %term0 = weft.mul %y0, %spread0 : tensor<3x4xf32>
  %number1 = weft.constant dense<1> : tensor<3x2xi64>
  %chosen1 = weft.eq %i, %number1 : tensor<3x2xi64>
  %own1 = weft.select %chosen1, %s, %zero : tensor<3x2xf32>
  %share1 = weft.reduce add %own1 over [1] : tensor<3x2xf32> to tensor<3x1xf32>
  %spread1 = weft.broadcast %share1 : tensor<3x1xf32> to tensor<3x4xf32>
  %g1 = weft.matmul %x, %gate1 : tensor<3x4xf32>, tensor<4x8xf32> to tensor<3x8xf32>
  %h1 = weft.silu %g1 : tensor<3x8xf32>
  %y1 = weft.matmul %h1, %down1 : tensor<3x8xf32>, tensor<8x4xf32> to tensor<3x4xf32>
  %term1 = weft.mul %y1, %spread1 : tensor<3x4xf32>
  %first = weft.add %x, %term1 : tensor<3x4xf32>
  %y = weft.add %first, %term0 : tensor<3x4xf32>
  return %y : tensor<3x4xf32>
}

// CHECK-LABEL: @missing_expert(
// CHECK-NOT: weft.moe
// REMARK: missed moe: it lacks some of the experts that the router chooses from
func.func @missing_expert(%x: tensor<3x4xf32>, %router: tensor<4x3xf32>, %s: tensor<3x2xf32>,
    %gate0: tensor<4x8xf32>, %down0: tensor<8x4xf32>,
    %gate1: tensor<4x8xf32>, %down1: tensor<8x4xf32>) -> tensor<3x4xf32> {
  %scores = weft.matmul %x, %router : tensor<3x4xf32>, tensor<4x3xf32> to tensor<3x3xf32>
  %i = weft.top_k %scores : tensor<3x3xf32> to tensor<3x2xi64>
  %zero = weft.constant dense<0.0> : tensor<3x2xf32>
  %number0 = weft.constant dense<0> : tensor<3x2xi64>
  %chosen0 = weft.eq %i, %number0 : tensor<3x2xi64>
  %own0 = weft.select %chosen0, %s, %zero : tensor<3x2xf32>
  %share0 = weft.reduce add %own0 over [1] : tensor<3x2xf32> to tensor<3x1xf32>
  %spread0 = weft.broadcast %share0 : tensor<3x1xf32> to tensor<3x4xf32>
  %g0 = weft.matmul %x, %gate0 : tensor<3x4xf32>, tensor<4x8xf32> to tensor<3x8xf32>
  %h0 = weft.silu %g0 : tensor<3x8xf32>
  %y0 = weft.matmul %h0, %down0 : tensor<3x8xf32>, tensor<8x4xf32> to tensor<3x4xf32>
  %term0 = weft.mul %y0, %spread0 : tensor<3x4xf32>
  %number1 = weft.constant dense<1> : tensor<3x2xi64>
  %chosen1 = weft.eq %i, %number1 : tensor<3x2xi64>
  %own1 = weft.select %chosen1, %s, %zero : tensor<3x2xf32>
  %share1 = weft.reduce add %own1 over [1] : tensor<3x2xf32> to tensor<3x1xf32>
  %spread1 = weft.broadcast %share1 : tensor<3x1xf32> to tensor<3x4xf32>
  %g1 = weft.matmul %x, %gate1 : tensor<3x4xf32>, tensor<4x8xf32> to tensor<3x8xf32>
  %h1 = weft.silu %g1 : tensor<3x8xf32>
  %y1 = weft.matmul %h1, %down1 : tensor<3x8xf32>, tensor<8x4xf32> to tensor<3x4xf32>
  %term1 = weft.mul %y1, %spread1 : tensor<3x4xf32>
  %y = weft.add %term0, %term1 : tensor<3x4xf32>
  return %y : tensor<3x4xf32>
}

// CHECK-LABEL: @two_activations(
// CHECK-NOT: weft.moe
// REMARK: missed moe: its experts differ in more than their weights
func.func @two_activations(%x: tensor<3x4xf32>, %router: tensor<4x2xf32>, %s: tensor<3x2xf32>,
    %gate0: tensor<4x8xf32>, %down0: tensor<8x4xf32>,
    %gate1: tensor<4x8xf32>, %down1: tensor<8x4xf32>) -> tensor<3x4xf32> {
  %scores = weft.matmul %x, %router : tensor<3x4xf32>, tensor<4x2xf32> to tensor<3x2xf32>
  %i = weft.top_k %scores : tensor<3x2xf32> to tensor<3x2xi64>
  %zero = weft.constant dense<0.0> : tensor<3x2xf32>
  %number0 = weft.constant dense<0> : tensor<3x2xi64>
  %chosen0 = weft.eq %i, %number0 : tensor<3x2xi64>
  %own0 = weft.select %chosen0, %s, %zero : tensor<3x2xf32>
  %share0 = weft.reduce add %own0 over [1] : tensor<3x2xf32> to tensor<3x1xf32>
  %spread0 = weft.broadcast %share0 : tensor<3x1xf32> to tensor<3x4xf32>
  %g0 = weft.matmul %x, %gate0 : tensor<3x4xf32>, tensor<4x8xf32> to tensor<3x8xf32>
  %h0 = weft.silu %g0 : tensor<3x8xf32>
  %y0 = weft.matmul %h0, %down0 : tensor<3x8xf32>, tensor<8x4xf32> to tensor<3x4xf32>
  %term0 = weft.mul %y0, %spread0 : tensor<3x4xf32>
  %number1 = weft.constant dense<1> : tensor<3x2xi64>
  %chosen1 = weft.eq %i, %number1 : tensor<3x2xi64>
  %own1 = weft.select %chosen1, %s, %zero : tensor<3x2xf32>
  %share1 = weft.reduce add %own1 over [1] : tensor<3x2xf32> to tensor<3x1xf32>
  %spread1 = weft.broadcast %share1 : tensor<3x1xf32> to tensor<3x4xf32>
  %g1 = weft.matmul %x, %gate1 : tensor<3x4xf32>, tensor<4x8xf32> to tensor<3x8xf32>
  %h1 = weft.gelu %g1 : tensor<3x8xf32>
  %y1 = weft.matmul %h1, %down1 : tensor<3x8xf32>, tensor<8x4xf32> to tensor<3x4xf32>
  %term1 = weft.mul %y1, %spread1 : tensor<3x4xf32>
  %y = weft.add %term0, %term1 : tensor<3x4xf32>
  return %y : tensor<3x4xf32>
}

// CHECK-LABEL: @two_widths(
// CHECK-NOT: weft.moe
// REMARK: missed moe: its experts' weights differ in shape, or cannot be stacked
func.func @two_widths(%x: tensor<3x4xf32>, %router: tensor<4x2xf32>, %s: tensor<3x2xf32>,
    %gate0: tensor<4x8xf32>, %down0: tensor<8x4xf32>,
    %gate1: tensor<4x6xf32>, %down1: tensor<6x4xf32>) -> tensor<3x4xf32> {
  %scores = weft.matmul %x, %router : tensor<3x4xf32>, tensor<4x2xf32> to tensor<3x2xf32>
  %i = weft.top_k %scores : tensor<3x2xf32> to tensor<3x2xi64>
  %zero = weft.constant dense<0.0> : tensor<3x2xf32>
  %number0 = weft.constant dense<0> : tensor<3x2xi64>
  %chosen0 = weft.eq %i, %number0 : tensor<3x2xi64>
  %own0 = weft.select %chosen0, %s, %zero : tensor<3x2xf32>
  %share0 = weft.reduce add %own0 over [1] : tensor<3x2xf32> to tensor<3x1xf32>
  %spread0 = weft.broadcast %share0 : tensor<3x1xf32> to tensor<3x4xf32>
  %g0 = weft.matmul %x, %gate0 : tensor<3x4xf32>, tensor<4x8xf32> to tensor<3x8xf32>
  %h0 = weft.silu %g0 : tensor<3x8xf32>
  %y0 = weft.matmul %h0, %down0 : tensor<3x8xf32>, tensor<8x4xf32> to tensor<3x4xf32>
  %term0 = weft.mul %y0, %spread0 : tensor<3x4xf32>
  %number1 = weft.constant dense<1> : tensor<3x2xi64>
  %chosen1 = weft.eq %i, %number1 : tensor<3x2xi64>
  %own1 = weft.select %chosen1, %s, %zero : tensor<3x2xf32>
  %share1 = weft.reduce add %own1 over [1] : tensor<3x2xf32> to tensor<3x1xf32>
  %spread1 = weft.broadcast %share1 : tensor<3x1xf32> to tensor<3x4xf32>
  %g1 = weft.matmul %x, %gate1 : tensor<3x4xf32>, tensor<4x6xf32> to tensor<3x6xf32>
  %h1 = weft.silu %g1 : tensor<3x6xf32>
  %y1 = weft.matmul %h1, %down1 : tensor<3x6xf32>, tensor<6x4xf32> to tensor<3x4xf32>
  %term1 = weft.mul %y1, %spread1 : tensor<3x4xf32>
  %y = weft.add %term0, %term1 : tensor<3x4xf32>
  return %y : tensor<3x4xf32>
}
