// RUN: opt-tool %s --split-input-file --verify-diagnostics

// Recurrent layers, and the ops on caches whose rows have their own lengths.

func.func @query_without_heads(%q: tensor<1x3x16xf32>, %k: tensor<1x3x2x8xf32>,
    %v: tensor<1x3x2x4xf32>, %state: tensor<1x2x8x4xf32>) {
  // expected-error @below {{needs rank 4 for its query, not 3}}
  %y, %next = weft.linear_attention %q, %k, %v state(%state : tensor<1x2x8x4xf32>)
      {scale = 1.0 : f32}
      : tensor<1x3x16xf32>, tensor<1x3x2x8xf32>, tensor<1x3x2x4xf32> to tensor<1x3x2x4xf32>
  return
}

// -----

func.func @dynamic_heads(%q: tensor<1x3x2x8xf32>, %k: tensor<1x3x?x8xf32>,
    %v: tensor<1x3x2x4xf32>, %state: tensor<1x2x8x4xf32>) {
  // expected-error @below {{needs heads of a fixed number and size}}
  %y, %next = weft.linear_attention %q, %k, %v state(%state : tensor<1x2x8x4xf32>)
      {scale = 1.0 : f32}
      : tensor<1x3x2x8xf32>, tensor<1x3x?x8xf32>, tensor<1x3x2x4xf32> to tensor<1x3x2x4xf32>
  return
}

// -----

func.func @uneven_queries(%q: tensor<1x3x3x8xf32>, %k: tensor<1x3x2x8xf32>,
    %v: tensor<1x3x2x4xf32>, %state: tensor<1x2x8x4xf32>) {
  // expected-error @below {{cannot share its heads evenly}}
  %y, %next = weft.linear_attention %q, %k, %v state(%state : tensor<1x2x8x4xf32>)
      {scale = 1.0 : f32}
      : tensor<1x3x3x8xf32>, tensor<1x3x2x8xf32>, tensor<1x3x2x4xf32> to tensor<1x3x3x4xf32>
  return
}

// -----

func.func @more_keys_than_values(%q: tensor<1x3x2x8xf32>, %k: tensor<1x3x4x8xf32>,
    %v: tensor<1x3x2x4xf32>, %state: tensor<1x2x8x4xf32>) {
  // expected-error @below {{cannot share its heads evenly}}
  %y, %next = weft.linear_attention %q, %k, %v state(%state : tensor<1x2x8x4xf32>)
      {scale = 1.0 : f32}
      : tensor<1x3x2x8xf32>, tensor<1x3x4x8xf32>, tensor<1x3x2x4xf32> to tensor<1x3x2x4xf32>
  return
}

// -----

func.func @transposed_state(%q: tensor<1x3x2x8xf32>, %k: tensor<1x3x2x8xf32>,
    %v: tensor<1x3x2x4xf32>, %state: tensor<1x2x4x8xf32>) {
  // expected-error @below {{needs equal sizes, but has 4 and 8}}
  %y, %next = weft.linear_attention %q, %k, %v state(%state : tensor<1x2x4x8xf32>)
      {scale = 1.0 : f32}
      : tensor<1x3x2x8xf32>, tensor<1x3x2x8xf32>, tensor<1x3x2x4xf32> to tensor<1x3x2x4xf32>
  return
}

// -----

func.func @decay_for_each_column(%q: tensor<1x3x2x8xf32>, %k: tensor<1x3x2x8xf32>,
    %v: tensor<1x3x2x4xf32>, %state: tensor<1x2x8x4xf32>, %decay: tensor<1x3x2x4xf32>) {
  // expected-error @below {{needs equal sizes, but has 4 and 8}}
  %y, %next = weft.linear_attention %q, %k, %v state(%state : tensor<1x2x8x4xf32>)
      decay(%decay : tensor<1x3x2x4xf32>) {scale = 1.0 : f32}
      : tensor<1x3x2x8xf32>, tensor<1x3x2x8xf32>, tensor<1x3x2x4xf32> to tensor<1x3x2x4xf32>
  return
}

// -----

func.func @rate_for_all_heads(%q: tensor<1x3x2x8xf32>, %k: tensor<1x3x2x8xf32>,
    %v: tensor<1x3x2x4xf32>, %state: tensor<1x2x8x4xf32>, %rate: tensor<1x3x1xf32>) {
  // expected-error @below {{needs equal sizes, but has 1 and 2}}
  %y, %next = weft.linear_attention %q, %k, %v state(%state : tensor<1x2x8x4xf32>)
      rate(%rate : tensor<1x3x1xf32>) {scale = 1.0 : f32}
      : tensor<1x3x2x8xf32>, tensor<1x3x2x8xf32>, tensor<1x3x2x4xf32> to tensor<1x3x2x4xf32>
  return
}

// -----

func.func @output_with_too_few_heads(%q: tensor<1x3x4x8xf32>, %k: tensor<1x3x2x8xf32>,
    %v: tensor<1x3x2x4xf32>, %state: tensor<1x2x8x4xf32>) {
  // expected-error @below {{gives 'tensor<1x3x4x4xf32>', not 'tensor<1x3x2x4xf32>'}}
  %y, %next = weft.linear_attention %q, %k, %v state(%state : tensor<1x2x8x4xf32>)
      {scale = 1.0 : f32}
      : tensor<1x3x4x8xf32>, tensor<1x3x2x8xf32>, tensor<1x3x2x4xf32> to tensor<1x3x2x4xf32>
  return
}

// -----

func.func @narrow_state(%q: tensor<1x3x2x8xf32>, %k: tensor<1x3x2x8xf32>,
    %v: tensor<1x3x2x4xf32>, %state: tensor<1x2x8x4xf16>) {
  // expected-error @below {{requires the same element type}}
  %y, %next = weft.linear_attention %q, %k, %v state(%state : tensor<1x2x8x4xf16>)
      {scale = 1.0 : f32}
      : tensor<1x3x2x8xf32>, tensor<1x3x2x8xf32>, tensor<1x3x2x4xf32> to tensor<1x3x2x4xf32>
  return
}

// -----

func.func @filter_as_in_onnx(%x: tensor<1x5x8xf32>, %filter: tensor<8x1x4xf32>,
    %state: tensor<1x8x3xf32>) {
  // expected-error @below {{needs rank 2 for its filter, not 3}}
  %y, %next = weft.causal_conv %x, %filter state(%state : tensor<1x8x3xf32>)
      : tensor<1x5x8xf32>, tensor<8x1x4xf32>
  return
}

// -----

func.func @dynamic_taps(%x: tensor<1x5x8xf32>, %filter: tensor<8x?xf32>,
    %state: tensor<1x8x3xf32>) {
  // expected-error @below {{needs a filter of a static shape that is not empty}}
  %y, %next = weft.causal_conv %x, %filter state(%state : tensor<1x8x3xf32>)
      : tensor<1x5x8xf32>, tensor<8x?xf32>
  return
}

// -----

func.func @other_channels(%x: tensor<1x5x6xf32>, %filter: tensor<8x4xf32>,
    %state: tensor<1x8x3xf32>) {
  // expected-error @below {{needs equal sizes, but has 6 and 8}}
  %y, %next = weft.causal_conv %x, %filter state(%state : tensor<1x8x3xf32>)
      : tensor<1x5x6xf32>, tensor<8x4xf32>
  return
}

// -----

func.func @state_that_ignores_the_dilation(%x: tensor<1x5x8xf32>, %filter: tensor<8x4xf32>,
    %state: tensor<1x8x3xf32>) {
  // expected-error @below {{needs equal sizes, but has 3 and 6}}
  %y, %next = weft.causal_conv %x, %filter state(%state : tensor<1x8x3xf32>) {dilation = 2}
      : tensor<1x5x8xf32>, tensor<8x4xf32>
  return
}

// -----

func.func @no_dilation(%x: tensor<1x5x8xf32>, %filter: tensor<8x4xf32>,
    %state: tensor<1x8x3xf32>) {
  // expected-error @below {{attribute 'dilation' failed to satisfy constraint}}
  %y, %next = weft.causal_conv %x, %filter state(%state : tensor<1x8x3xf32>) {dilation = 0}
      : tensor<1x5x8xf32>, tensor<8x4xf32>
  return
}

// -----

func.func @short_bias(%x: tensor<1x5x8xf32>, %filter: tensor<8x4xf32>,
    %state: tensor<1x8x3xf32>, %bias: tensor<7xf32>) {
  // expected-error @below {{needs equal sizes, but has 7 and 8}}
  %y, %next = weft.causal_conv %x, %filter state(%state : tensor<1x8x3xf32>)
      bias(%bias : tensor<7xf32>)
      : tensor<1x5x8xf32>, tensor<8x4xf32>
  return
}

// -----

func.func @past_without_heads(%past: tensor<2x9x32xf32>, %new: tensor<2x4x1x8xf32>,
    %totals: tensor<2xi64>) {
  %c10 = arith.constant 10 : index
  // expected-error @below {{needs rank 4 for its past, not 3}}
  %all = weft.append %past, %new totals %totals size %c10
      : tensor<2x9x32xf32>, tensor<2x4x1x8xf32>, tensor<2xi64> to tensor<2x4x10x8xf32>
  return
}

// -----

func.func @other_head_size(%past: tensor<2x4x9x6xf32>, %new: tensor<2x4x1x8xf32>,
    %totals: tensor<2xi64>) {
  %c10 = arith.constant 10 : index
  // expected-error @below {{needs equal sizes, but has 6 and 8}}
  %all = weft.append %past, %new totals %totals size %c10
      : tensor<2x4x9x6xf32>, tensor<2x4x1x8xf32>, tensor<2xi64> to tensor<2x4x10x8xf32>
  return
}

// -----

func.func @totals_for_other_rows(%past: tensor<2x4x9x8xf32>, %new: tensor<2x4x1x8xf32>,
    %totals: tensor<3xi64>) {
  %c10 = arith.constant 10 : index
  // expected-error @below {{needs equal sizes, but has 3 and 2}}
  %all = weft.append %past, %new totals %totals size %c10
      : tensor<2x4x9x8xf32>, tensor<2x4x1x8xf32>, tensor<3xi64> to tensor<2x4x10x8xf32>
  return
}

// -----

func.func @evicts_without_a_window(%past: tensor<2x4x9x8xf32>, %new: tensor<2x4x1x8xf32>,
    %totals: tensor<2xi64>) {
  %c10 = arith.constant 10 : index
  // expected-error @below {{evicts only with a window}}
  %all = weft.append %past, %new totals %totals size %c10 {evicts}
      : tensor<2x4x9x8xf32>, tensor<2x4x1x8xf32>, tensor<2xi64> to tensor<2x4x10x8xf32>
  return
}

// -----

func.func @starts_with_too_many_axes(%cache: tensor<2x9x8xf32>, %new: tensor<2x1x8xf32>,
    %starts: tensor<2x1xi64>) {
  // expected-error @below {{needs rank 1 for its starts, not 2}}
  %0 = weft.kv_update %cache, %new axis 1 from (%starts : tensor<2x1xi64>)
      : tensor<2x9x8xf32>, tensor<2x1x8xf32>
  return
}

// -----

func.func @starts_for_other_rows(%cache: tensor<2x9x8xf32>, %new: tensor<2x1x8xf32>,
    %starts: tensor<3xi64>) {
  // expected-error @below {{needs equal sizes, but has 3 and 2}}
  %0 = weft.kv_update %cache, %new axis 1 from (%starts : tensor<3xi64>)
      : tensor<2x9x8xf32>, tensor<2x1x8xf32>
  return
}

// -----

func.func @clips_one_start(%cache: tensor<2x9x8xf32>, %new: tensor<2x1x8xf32>) {
  %c0 = arith.constant 0 : index
  // expected-error @below {{clips only with a tensor of starts}}
  %0 = weft.kv_update %cache, %new axis 1 from %c0 {clips} : tensor<2x9x8xf32>, tensor<2x1x8xf32>
  return
}
