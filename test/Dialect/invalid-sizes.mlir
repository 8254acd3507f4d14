// RUN: opt-tool %s --split-input-file --verify-diagnostics

// Sizes that overflow or cannot fit, and other numbers that mean nothing.

func.func @rank_above_the_limit(%a: tensor<1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x4xf32>) {
  // expected-error @below {{more than 2^48}}
  %0 = weft.neg %a : tensor<1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x4xf32>
  return
}

// -----

func.func @count_overflows(%a: tensor<4294967296x4294967296x4xf32>) {
  // expected-error @below {{more than 2^48}}
  %0 = weft.neg %a : tensor<4294967296x4294967296x4xf32>
  return
}

// -----

func.func @weight_whose_size_overflows() {
  // expected-error @below {{more than 2^48}}
  %0 = weft.weight dense_resource<w> : tensor<4294967296x4294967296xf32>
  return
}

// -----

func.func @reshape_whose_count_wraps(%a: tensor<4xf32>) {
  // expected-error @below {{more than 2^48}}
  %0 = weft.reshape %a : tensor<4xf32> to tensor<4611686018427387905x4xf32>
  return
}

// -----

func.func @broadcast_whose_count_overflows(%a: tensor<1xf32>) {
  // expected-error @below {{more than 2^48}}
  %0 = weft.broadcast %a : tensor<1xf32> to tensor<4294967296x4294967296x4xf32>
  return
}

// -----

func.func @slice_longer_than_its_input(%a: tensor<4xf32>, %b: index) {
  // expected-error @below {{reaches outside}}
  %0 = weft.slice %a axis 0 from %b : tensor<4xf32> to tensor<8xf32>
  return
}

// -----

func.func @slice_whose_step_wraps(%a: tensor<4xf32>) {
  %n = arith.constant 0 : index
  // expected-error @below {{reaches outside}}
  %0 = weft.slice %a axis 0 from %n step 4611686018427387904 : tensor<4xf32> to tensor<5xf32>
  return
}

// -----

func.func @insert_longer_than_its_input(%a: tensor<4xf32>, %b: tensor<8xf32>, %c: index) {
  // expected-error @below {{reaches outside}}
  %0 = weft.insert %a, %b axis 0 from %c : tensor<4xf32>, tensor<8xf32>
  return
}

// -----

func.func @concat_whose_sum_wraps(%a: tensor<9223372036854775807xi8>, %b: tensor<6xi8>) {
  // expected-error @below {{more than 2^48}}
  %0 = weft.concat %a, %a, %b axis 0 : tensor<9223372036854775807xi8>, tensor<9223372036854775807xi8>, tensor<6xi8> to tensor<4xi8>
  return
}

// -----

func.func @reduce_repeats_an_axis(%a: tensor<2x4xf32>) {
  // expected-error @below {{names an axis twice}}
  %0 = weft.reduce add %a over [1, 1] : tensor<2x4xf32> to tensor<2x1xf32>
  return
}

// -----

func.func @lm_head_with_a_cap_of_zero(%a: tensor<4x4xf32>) {
  // expected-error @below {{needs a positive soft cap}}
  %0 = weft.lm_head %a, %a {softcap = 0.0 : f32} : tensor<4x4xf32>, tensor<4x4xf32> to tensor<4x4xf32>
  return
}

// -----

func.func @conv_whose_dilation_wraps(%a: tensor<1x2x8xf32>, %b: tensor<2x2x5xf32>) {
  // expected-error @below {{too wide}}
  %0 = weft.conv %a, %b strides [1] dilations [4611686018427387904] : tensor<1x2x8xf32>, tensor<2x2x5xf32> to tensor<1x2x8xf32>
  return
}
