// RUN: opt-tool %s --split-input-file --verify-diagnostics

// What the verifiers refuse. Each function is named after its mistake.

func.func @no_implicit_broadcast(%x: tensor<2x4xf32>, %y: tensor<4xf32>) {
  // expected-error @below {{all of {lhs, rhs, result} have same type}}
  %0 = "weft.add"(%x, %y) : (tensor<2x4xf32>, tensor<4xf32>) -> tensor<2x4xf32>
  return
}

// -----

func.func @exp_of_integers(%x: tensor<4xi32>) {
  // expected-error @below {{operand #0 must be ranked tensor of 16-bit float}}
  %0 = weft.exp %x : tensor<4xi32>
  return
}

// -----

func.func @unranked(%x: tensor<*xf32>) {
  // expected-error @below {{operand #0 must be ranked tensor}}
  %0 = "weft.neg"(%x) : (tensor<*xf32>) -> tensor<*xf32>
  return
}

// -----

func.func @cast_keeps_shape(%x: tensor<2x4xf32>) {
  // expected-error @below {{all of {input, result} have same shape}}
  %0 = weft.cast %x : tensor<2x4xf32> to tensor<8xf16>
  return
}

// -----

func.func @iota_without_size() {
  // expected-error @below {{needs 1 dynamic sizes, but has 0}}
  %0 = weft.iota : tensor<?xi64>
  return
}

// -----

func.func @reshape_loses_elements(%x: tensor<2x4xf32>) {
  // expected-error @below {{needs equal sizes, but has 8 and 6}}
  %0 = weft.reshape %x : tensor<2x4xf32> to tensor<6xf32>
  return
}

// -----

func.func @negative_size(%x: tensor<?xf32>) {
  %n = arith.constant -1 : index
  // expected-error @below {{gives a negative size}}
  %0 = weft.reshape %x sizes(%n) : tensor<?xf32> to tensor<?xf32>
  return
}

// -----

func.func @broadcast_lowers_rank(%x: tensor<2x4xf32>) {
  // expected-error @below {{cannot lower the rank}}
  %0 = weft.broadcast %x : tensor<2x4xf32> to tensor<4xf32>
  return
}

// -----

func.func @broadcast_stretches(%x: tensor<2x4xf32>) {
  // expected-error @below {{needs equal sizes, but has 2 and 6}}
  %0 = weft.broadcast %x : tensor<2x4xf32> to tensor<6x4xf32>
  return
}

// -----

func.func @repeated_axis(%x: tensor<2x4xf32>) {
  // expected-error @below {{needs a permutation of 2 axes}}
  %0 = weft.transpose %x [0, 0] : tensor<2x4xf32> to tensor<2x4xf32>
  return
}

// -----

func.func @wrong_result(%x: tensor<2x4xf32>) {
  // expected-error @below {{gives 'tensor<4x2xf32>', not 'tensor<2x4xf32>'}}
  %0 = weft.transpose %x [1, 0] : tensor<2x4xf32> to tensor<2x4xf32>
  return
}

// -----

func.func @zero_step(%x: tensor<2x4xf32>, %n: index) {
  // expected-error @below {{needs a step other than 0}}
  %0 = weft.slice %x axis 1 from %n step 0 : tensor<2x4xf32> to tensor<2x4xf32>
  return
}

// -----

func.func @slice_past_the_end(%x: tensor<2x4xf32>) {
  %n = arith.constant 1 : index
  // expected-error @below {{reaches outside an axis of size 4}}
  %0 = weft.slice %x axis 1 from %n step 3 : tensor<2x4xf32> to tensor<2x2xf32>
  return
}

// -----

func.func @concat_axis(%x: tensor<2x4xf32>) {
  // expected-error @below {{has no axis 2 in a tensor of rank 2}}
  %0 = weft.concat %x, %x axis 2 : tensor<2x4xf32>, tensor<2x4xf32> to tensor<2x4xf32>
  return
}

// -----

func.func @concat_other_sizes(%x: tensor<2x4xf32>, %y: tensor<3x4xf32>) {
  // expected-error @below {{needs equal sizes, but has 3 and 2}}
  %0 = weft.concat %x, %y axis 1 : tensor<2x4xf32>, tensor<3x4xf32> to tensor<2x8xf32>
  return
}

// -----

func.func @too_many_indices(%x: tensor<2x4xf32>, %i: tensor<3xi64>) {
  // expected-error @below {{has no axis 2 in a tensor of rank 2}}
  %0 = weft.gather %x[%i, %i] axis 1
      : tensor<2x4xf32>, tensor<3xi64>, tensor<3xi64> to tensor<2x3xf32>
  return
}

// -----

func.func @scatter_updates(%x: tensor<2x4xf32>, %i: tensor<3xi64>, %u: tensor<3xf32>) {
  // expected-error @below {{needs rank 2 for its updates, not 1}}
  %0 = weft.scatter %x[%i], %u : tensor<2x4xf32>, [tensor<3xi64>], tensor<3xf32>
  return
}

// -----

func.func @top_k_takes_too_many(%x: tensor<2x4xf32>) {
  // expected-error @below {{needs equal sizes, but has 4 and 5}}
  %0 = weft.top_k %x : tensor<2x4xf32> to tensor<2x5xi64>
  return
}

// -----

func.func @reduce_axis(%x: tensor<2x4xf32>) {
  // expected-error @below {{has no axis -1 in a tensor of rank 2}}
  %0 = weft.reduce add %x over [-1] : tensor<2x4xf32> to tensor<2x1xf32>
  return
}

// -----

func.func @scan_of_scalar(%x: tensor<f32>) {
  // expected-error @below {{needs an input of rank 1 or more}}
  %0 = weft.scan add %x : tensor<f32>
  return
}

// -----

func.func @matmul_ranks(%x: tensor<2x4xf32>, %y: tensor<4xf32>) {
  // expected-error @below {{needs operands of one rank, which is 2 or more}}
  %0 = weft.matmul %x, %y : tensor<2x4xf32>, tensor<4xf32> to tensor<2xf32>
  return
}

// -----

func.func @matmul_depth(%x: tensor<2x4xf32>) {
  // expected-error @below {{needs equal sizes, but has 4 and 2}}
  %0 = weft.matmul %x, %x : tensor<2x4xf32>, tensor<2x4xf32> to tensor<2x4xf32>
  return
}

// -----

func.func @rope_odd_width(%x: tensor<2x4xf32>) {
  // expected-error @below {{needs an even width within a static last axis}}
  %0 = weft.rope halves %x, %x, %x width 3 : tensor<2x4xf32>, tensor<2x4xf32>
  return
}

// -----

func.func @rope_dynamic_lanes(%x: tensor<2x?xf32>, %t: tensor<2x4xf32>) {
  // expected-error @below {{needs an even width within a static last axis}}
  %0 = weft.rope halves %x, %t, %t width 4 : tensor<2x?xf32>, tensor<2x4xf32>
  return
}

// -----

func.func @rope_table_width(%x: tensor<2x4xf32>, %t: tensor<2x3xf32>) {
  // expected-error @below {{needs tables with 4 or 2 entries in a row}}
  %0 = weft.rope halves %x, %t, %t width 4 : tensor<2x4xf32>, tensor<2x3xf32>
  return
}

// -----

func.func @rope_positions_rank(%x: tensor<2x4xf32>, %i: tensor<1x2xi64>) {
  // expected-error @below {{needs rank 1 for its positions, not 2}}
  %0 = weft.rope halves %x, %x, %x positions(%i : tensor<1x2xi64>) width 4
      : tensor<2x4xf32>, tensor<2x4xf32>
  return
}

// -----

func.func @attention_groups(%q: tensor<1x4x3x8xf32>, %k: tensor<1x3x3x8xf32>) {
  // expected-error @below {{cannot share 3 key heads among 4 query heads}}
  %0 = weft.attention %q, %k, %k {scale = 1.0 : f32}
      : tensor<1x4x3x8xf32>, tensor<1x3x3x8xf32>, tensor<1x3x3x8xf32> to tensor<1x4x3x8xf32>
  return
}

// -----

func.func @attention_mask_rank(%q: tensor<1x4x3x8xf32>, %m: tensor<3x3xi1>) {
  // expected-error @below {{needs rank 4 for its mask, not 2}}
  %0 = weft.attention %q, %q, %q mask(%m : tensor<3x3xi1>) {scale = 1.0 : f32}
      : tensor<1x4x3x8xf32>, tensor<1x4x3x8xf32>, tensor<1x4x3x8xf32> to tensor<1x4x3x8xf32>
  return
}

// -----

func.func @attention_bias_size(%q: tensor<1x4x3x8xf32>, %b: tensor<1x1x1x5xf32>) {
  // expected-error @below {{needs equal sizes, but has 5 and 3}}
  %0 = weft.attention %q, %q, %q bias(%b : tensor<1x1x1x5xf32>) {scale = 1.0 : f32}
      : tensor<1x4x3x8xf32>, tensor<1x4x3x8xf32>, tensor<1x4x3x8xf32> to tensor<1x4x3x8xf32>
  return
}

// -----

func.func @attention_sinks(%q: tensor<1x4x3x8xf32>, %s: tensor<2xf32>) {
  // expected-error @below {{needs equal sizes, but has 2 and 4}}
  %0 = weft.attention %q, %q, %q sinks(%s : tensor<2xf32>) {scale = 1.0 : f32}
      : tensor<1x4x3x8xf32>, tensor<1x4x3x8xf32>, tensor<1x4x3x8xf32> to tensor<1x4x3x8xf32>
  return
}

// -----

func.func @attention_softcap(%q: tensor<1x4x3x8xf32>) {
  // expected-error @below {{needs a positive soft cap}}
  %0 = weft.attention %q, %q, %q {scale = 1.0 : f32, softcap = 0.0 : f32}
      : tensor<1x4x3x8xf32>, tensor<1x4x3x8xf32>, tensor<1x4x3x8xf32> to tensor<1x4x3x8xf32>
  return
}

// -----

func.func @attention_window(%q: tensor<1x4x3x8xf32>) {
  // expected-error @below {{attribute 'window' failed to satisfy constraint}}
  %0 = weft.attention %q, %q, %q {scale = 1.0 : f32, window = 0}
      : tensor<1x4x3x8xf32>, tensor<1x4x3x8xf32>, tensor<1x4x3x8xf32> to tensor<1x4x3x8xf32>
  return
}

// -----

func.func @norm_scale(%x: tensor<2x4xf32>, %w: tensor<2xf32>) {
  // expected-error @below {{needs equal sizes, but has 2 and 4}}
  %0 = weft.norm rms %x scale(%w : tensor<2xf32>) {epsilon = 0.0 : f32} : tensor<2x4xf32>
  return
}

// -----

func.func @linear_not_transposed(%x: tensor<2x4xf32>, %w: tensor<6x4xf32>) {
  // expected-error @below {{needs equal sizes, but has 4 and 6}}
  %0 = weft.linear %x, %w : tensor<2x4xf32>, tensor<6x4xf32> to tensor<2x6xf32>
  return
}

// -----

func.func @linear_bias_type(%x: tensor<2x4xf32>, %w: tensor<4x4xf32>, %b: tensor<4xf16>) {
  // expected-error @below {{needs a bias of the input's element type}}
  %0 = weft.linear %x, %w bias(%b : tensor<4xf16>)
      : tensor<2x4xf32>, tensor<4x4xf32> to tensor<2x4xf32>
  return
}

// -----

func.func @lm_head_weight_rank(%x: tensor<2x4xf32>, %w: tensor<4xf32>) {
  // expected-error @below {{needs rank 2 for its weight, not 1}}
  %0 = weft.lm_head %x, %w : tensor<2x4xf32>, tensor<4xf32> to tensor<2x4xf32>
  return
}

// -----

func.func @embedding_table_rank(%t: tensor<4xf32>, %i: tensor<3xi64>) {
  // expected-error @below {{needs rank 2 for its table, not 1}}
  %0 = weft.embedding %t[%i] : tensor<4xf32>, tensor<3xi64> to tensor<3xf32>
  return
}

// -----

func.func @softmax_axis(%x: tensor<2x4xf32>) {
  // expected-error @below {{has no axis 2 in a tensor of rank 2}}
  %0 = weft.softmax %x axis 2 : tensor<2x4xf32>
  return
}

// -----

func.func @conv_dynamic_filter(%x: tensor<1x4x9xf32>, %f: tensor<6x4x?xf32>) {
  // expected-error @below {{needs a filter of a static shape that is not empty}}
  %0 = weft.conv %x, %f strides [1] dilations [1]
      : tensor<1x4x9xf32>, tensor<6x4x?xf32> to tensor<1x6x7xf32>
  return
}

// -----

func.func @conv_stride(%x: tensor<1x4x9xf32>, %f: tensor<6x4x3xf32>) {
  // expected-error @below {{needs a positive stride and dilation for each axis}}
  %0 = weft.conv %x, %f strides [0] dilations [1]
      : tensor<1x4x9xf32>, tensor<6x4x3xf32> to tensor<1x6x7xf32>
  return
}

// -----

func.func @conv_groups(%x: tensor<1x4x9xf32>, %f: tensor<6x1x3xf32>) {
  // expected-error @below {{needs a number of groups that divides its outputs}}
  %0 = weft.conv %x, %f strides [1] dilations [1] groups 4
      : tensor<1x4x9xf32>, tensor<6x1x3xf32> to tensor<1x6x7xf32>
  return
}

// -----

func.func @insert_past_the_end(%x: tensor<2x8xf32>, %part: tensor<2x3xf32>) {
  %start = arith.constant 6 : index
  // expected-error @below {{reaches outside an axis of size 8}}
  %0 = weft.insert %x, %part axis 1 from %start : tensor<2x8xf32>, tensor<2x3xf32>
  return
}

// -----

func.func @insert_before_the_start(%x: tensor<2x8xf32>, %part: tensor<2x3xf32>) {
  %start = arith.constant -1 : index
  // expected-error @below {{reaches outside an axis of size 8}}
  %0 = weft.insert %x, %part axis 1 from %start : tensor<2x8xf32>, tensor<2x3xf32>
  return
}

// -----

func.func @insert_axis(%x: tensor<2x8xf32>, %part: tensor<2x3xf32>, %start: index) {
  // expected-error @below {{has no axis 2 in a tensor of rank 2}}
  %0 = weft.insert %x, %part axis 2 from %start : tensor<2x8xf32>, tensor<2x3xf32>
  return
}

// -----

func.func @insert_rank(%x: tensor<2x8xf32>, %part: tensor<3xf32>, %start: index) {
  // expected-error @below {{needs rank 2 for its part, not 1}}
  %0 = weft.insert %x, %part axis 1 from %start : tensor<2x8xf32>, tensor<3xf32>
  return
}

// -----

func.func @update_of_other_rows(%x: tensor<2x8xf32>, %part: tensor<1x3xf32>, %start: index) {
  // expected-error @below {{needs equal sizes, but has 1 and 2}}
  %0 = weft.kv_update %x, %part axis 1 from %start : tensor<2x8xf32>, tensor<1x3xf32>
  return
}

// -----

func.func @update_of_another_type(%x: tensor<2x8xf32>, %part: tensor<2x3xf16>, %start: index) {
  // expected-error @below {{all of {part, result} have same element type}}
  %0 = weft.kv_update %x, %part axis 1 from %start : tensor<2x8xf32>, tensor<2x3xf16>
  return
}

// -----

func.func @short_weight() {
  // expected-error @below {{has 8 bytes, not 12}}
  %0 = weft.weight dense_resource<table> : tensor<3xf32>
  return
}

{-# dialect_resources: { builtin: { table: "0x040000000000803F00000040" } } #-}
