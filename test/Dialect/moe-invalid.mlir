// RUN: opt-tool %s --split-input-file --verify-diagnostics

// Each function is named after its mistake.

func.func @input_with_a_batch(%x: tensor<1x3x4xf32>, %i: tensor<3x2xi64>, %s: tensor<3x2xf32>,
    %gate: tensor<5x4x8xf32>, %down: tensor<5x8x4xf32>) {
  // expected-error @below {{needs rank 2 for its input, not 3}}
  %0 = weft.moe silu %x[%i], %s gate(%gate : tensor<5x4x8xf32>) down(%down : tensor<5x8x4xf32>)
      : tensor<1x3x4xf32>, tensor<3x2xi64>, tensor<3x2xf32> to tensor<3x4xf32>
  return
}

// -----

func.func @flat_indices(%x: tensor<3x4xf32>, %i: tensor<6xi64>, %s: tensor<3x2xf32>,
    %gate: tensor<5x4x8xf32>, %down: tensor<5x8x4xf32>) {
  // expected-error @below {{needs rank 2 for its indices, not 1}}
  %0 = weft.moe silu %x[%i], %s gate(%gate : tensor<5x4x8xf32>) down(%down : tensor<5x8x4xf32>)
      : tensor<3x4xf32>, tensor<6xi64>, tensor<3x2xf32> to tensor<3x4xf32>
  return
}

// -----

func.func @one_matrix(%x: tensor<3x4xf32>, %i: tensor<3x2xi64>, %s: tensor<3x2xf32>,
    %gate: tensor<4x8xf32>, %down: tensor<5x8x4xf32>) {
  // expected-error @below {{needs rank 3 for its gate, not 2}}
  %0 = weft.moe silu %x[%i], %s gate(%gate : tensor<4x8xf32>) down(%down : tensor<5x8x4xf32>)
      : tensor<3x4xf32>, tensor<3x2xi64>, tensor<3x2xf32> to tensor<3x4xf32>
  return
}

// -----

func.func @dynamic_experts(%x: tensor<3x4xf32>, %i: tensor<3x2xi64>, %s: tensor<3x2xf32>,
    %gate: tensor<?x4x8xf32>, %down: tensor<5x8x4xf32>) {
  // expected-error @below {{needs matrices of static shapes that are not empty}}
  %0 = weft.moe silu %x[%i], %s gate(%gate : tensor<?x4x8xf32>) down(%down : tensor<5x8x4xf32>)
      : tensor<3x4xf32>, tensor<3x2xi64>, tensor<3x2xf32> to tensor<3x4xf32>
  return
}

// -----

func.func @no_experts(%x: tensor<3x4xf32>, %i: tensor<3x2xi64>, %s: tensor<3x2xf32>,
    %gate: tensor<0x4x8xf32>, %down: tensor<0x8x4xf32>) {
  // expected-error @below {{needs matrices of static shapes that are not empty}}
  %0 = weft.moe silu %x[%i], %s gate(%gate : tensor<0x4x8xf32>) down(%down : tensor<0x8x4xf32>)
      : tensor<3x4xf32>, tensor<3x2xi64>, tensor<3x2xf32> to tensor<3x4xf32>
  return
}

// -----

func.func @transposed_down(%x: tensor<3x4xf32>, %i: tensor<3x2xi64>, %s: tensor<3x2xf32>,
    %gate: tensor<5x4x8xf32>, %down: tensor<5x4x8xf32>) {
  // expected-error @below {{needs matrices and biases that fit its gate}}
  %0 = weft.moe silu %x[%i], %s gate(%gate : tensor<5x4x8xf32>) down(%down : tensor<5x4x8xf32>)
      : tensor<3x4xf32>, tensor<3x2xi64>, tensor<3x2xf32> to tensor<3x4xf32>
  return
}

// -----

func.func @narrow_up(%x: tensor<3x4xf32>, %i: tensor<3x2xi64>, %s: tensor<3x2xf32>,
    %gate: tensor<5x4x8xf32>, %down: tensor<5x8x4xf32>, %up: tensor<5x4x8xf16>) {
  // expected-error @below {{needs matrices and biases that fit its gate}}
  %0 = weft.moe silu %x[%i], %s gate(%gate : tensor<5x4x8xf32>) up(%up : tensor<5x4x8xf16>)
      down(%down : tensor<5x8x4xf32>)
      : tensor<3x4xf32>, tensor<3x2xi64>, tensor<3x2xf32> to tensor<3x4xf32>
  return
}

// -----

func.func @shared_bias(%x: tensor<3x4xf32>, %i: tensor<3x2xi64>, %s: tensor<3x2xf32>,
    %gate: tensor<5x4x8xf32>, %down: tensor<5x8x4xf32>, %down_bias: tensor<4xf32>) {
  // expected-error @below {{needs matrices and biases that fit its gate}}
  %0 = weft.moe silu %x[%i], %s gate(%gate : tensor<5x4x8xf32>) down(%down : tensor<5x8x4xf32>)
      down_bias(%down_bias : tensor<4xf32>)
      : tensor<3x4xf32>, tensor<3x2xi64>, tensor<3x2xf32> to tensor<3x4xf32>
  return
}

// -----

func.func @up_bias_without_up(%x: tensor<3x4xf32>, %i: tensor<3x2xi64>, %s: tensor<3x2xf32>,
    %gate: tensor<5x4x8xf32>, %down: tensor<5x8x4xf32>, %up_bias: tensor<5x8xf32>) {
  // expected-error @below {{takes an up bias or a shift only with an up matrix}}
  %0 = weft.moe silu %x[%i], %s gate(%gate : tensor<5x4x8xf32>) down(%down : tensor<5x8x4xf32>)
      up_bias(%up_bias : tensor<5x8xf32>)
      : tensor<3x4xf32>, tensor<3x2xi64>, tensor<3x2xf32> to tensor<3x4xf32>
  return
}

// -----

func.func @shift_without_up(%x: tensor<3x4xf32>, %i: tensor<3x2xi64>, %s: tensor<3x2xf32>,
    %gate: tensor<5x4x8xf32>, %down: tensor<5x8x4xf32>) {
  // expected-error @below {{takes an up bias or a shift only with an up matrix}}
  %0 = weft.moe silu %x[%i], %s gate(%gate : tensor<5x4x8xf32>) down(%down : tensor<5x8x4xf32>) {shift = 1.0 : f32}
      : tensor<3x4xf32>, tensor<3x2xi64>, tensor<3x2xf32> to tensor<3x4xf32>
  return
}

// -----

func.func @input_of_another_width(%x: tensor<3x6xf32>, %i: tensor<3x2xi64>, %s: tensor<3x2xf32>,
    %gate: tensor<5x4x8xf32>, %down: tensor<5x8x4xf32>) {
  // expected-error @below {{needs equal sizes, but has 6 and 4}}
  %0 = weft.moe silu %x[%i], %s gate(%gate : tensor<5x4x8xf32>) down(%down : tensor<5x8x4xf32>)
      : tensor<3x6xf32>, tensor<3x2xi64>, tensor<3x2xf32> to tensor<3x4xf32>
  return
}

// -----

func.func @more_shares_than_indices(%x: tensor<3x4xf32>, %i: tensor<3x2xi64>, %s: tensor<3x3xf32>,
    %gate: tensor<5x4x8xf32>, %down: tensor<5x8x4xf32>) {
  // expected-error @below {{needs equal sizes, but has 3 and 2}}
  %0 = weft.moe silu %x[%i], %s gate(%gate : tensor<5x4x8xf32>) down(%down : tensor<5x8x4xf32>)
      : tensor<3x4xf32>, tensor<3x2xi64>, tensor<3x3xf32> to tensor<3x4xf32>
  return
}

// -----

func.func @routes_for_fewer_tokens(%x: tensor<3x4xf32>, %i: tensor<2x2xi64>, %s: tensor<2x2xf32>,
    %gate: tensor<5x4x8xf32>, %down: tensor<5x8x4xf32>) {
  // expected-error @below {{needs equal sizes, but has 2 and 3}}
  %0 = weft.moe silu %x[%i], %s gate(%gate : tensor<5x4x8xf32>) down(%down : tensor<5x8x4xf32>)
      : tensor<3x4xf32>, tensor<2x2xi64>, tensor<2x2xf32> to tensor<3x4xf32>
  return
}

// -----

func.func @empty_rounding_block(%x: tensor<3x4xf32>, %i: tensor<3x2xi64>, %s: tensor<3x2xf32>,
    %gate: tensor<5x4x8xf32>, %down: tensor<5x8x4xf32>) {
  // expected-error @below {{attribute 'rounding' failed to satisfy constraint}}
  %0 = weft.moe silu %x[%i], %s gate(%gate : tensor<5x4x8xf32>) down(%down : tensor<5x8x4xf32>) {rounding = 0}
      : tensor<3x4xf32>, tensor<3x2xi64>, tensor<3x2xf32> to tensor<3x4xf32>
  return
}
