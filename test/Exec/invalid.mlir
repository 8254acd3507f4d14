// RUN: opt-tool %s --split-input-file --verify-diagnostics

func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @+1 {{must yield the result of its last op}}
  %y = exec.dispatch "generated" -> tensor<4xf32> {
    %e = weft.exp %x : tensor<4xf32>
    exec.yield %x : tensor<4xf32>
  }
  return %y : tensor<4xf32>
}

// -----

func.func @main(%x: tensor<4xf32>, %n: index) attributes {exec.host} {
  %buffer = exec.input %x : tensor<4xf32>
  // expected-error @+1 {{needs a size and a stride for each axis}}
  %view = exec.view %buffer[%n] [%n] [%n] : !exec.view<2, f32>
  return
}
