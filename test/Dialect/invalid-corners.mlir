// RUN: opt-tool %s --split-input-file --verify-diagnostics

// Scalars, empty lists and extreme numbers, where a careless verifier would crash.

func.func @unary_on_unranked(%a: tensor<*xf32>) {
  // expected-error @below {{invalid kind of type specified: expected builtin.tensor, but found}}
  %0 = weft.neg %a : tensor<*xf32>
  return
}

// -----

func.func @unary_on_complex(%a: tensor<4xcomplex<f32>>) {
  // expected-error @below {{operand #0 must be ranked tensor of 16-bit float}}
  %0 = weft.abs %a : tensor<4xcomplex<f32>>
  return
}

// -----

func.func @unary_on_odd_width(%a: tensor<4xi7>) {
  // expected-error @below {{operand #0 must be ranked tensor of 16-bit float}}
  %0 = weft.neg %a : tensor<4xi7>
  return
}

// -----

func.func @not_of_floats(%a: tensor<4xf32>) {
  // expected-error @below {{operand #0 must be ranked tensor of 8-bit signless}}
  %0 = weft.not %a : tensor<4xf32>
  return
}

// -----

func.func @and_of_floats(%a: tensor<4xf32>) {
  // expected-error @below {{operand #0 must be ranked tensor of 8-bit signless}}
  %0 = weft.and %a, %a : tensor<4xf32>
  return
}

// -----

func.func @pow_of_integers(%a: tensor<4xi32>) {
  // expected-error @below {{operand #0 must be ranked tensor of 16-bit float}}
  %0 = weft.pow %a, %a : tensor<4xi32>
  return
}

// -----

func.func @sum_of_booleans(%a: tensor<4xi1>) {
  // expected-error @below {{operand #0 must be ranked tensor of 16-bit float}}
  %0 = weft.add %a, %a : tensor<4xi1>
  return
}

// -----

func.func @sum_with_one_operand(%a: tensor<4xf32>) {
  // expected-error @below {{expected 2 operands, but found 1}}
  %0 = "weft.add"(%a) : (tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @comparison_gives_floats(%a: tensor<4xf32>) {
  // expected-error @below {{result #0 must be ranked tensor of 1-bit signless}}
  %0 = "weft.lt"(%a, %a) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @comparison_of_scalars(%a: f32) {
  // expected-error @below {{invalid kind of type specified: expected builtin.tensor, but found}}
  %0 = weft.eq %a, %a : f32
  return
}

// -----

func.func @select_of_scalars(%a: i1, %b: f32) {
  // expected-error @below {{invalid kind of type specified: expected builtin.tensor, but found}}
  %0 = weft.select %a, %b, %b : f32
  return
}

// -----

func.func @select_broadcasts(%a: tensor<1xi1>, %b: tensor<4xf32>) {
  // expected-error @below {{condition holds booleans in the shape of result}}
  %0 = "weft.select"(%a, %b, %b) : (tensor<1xi1>, tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @cast_to_index(%a: tensor<4xf32>) {
  // expected-error @below {{result #0 must be ranked tensor of 16-bit float}}
  %0 = weft.cast %a : tensor<4xf32> to tensor<4xindex>
  return
}

// -----

func.func @constant_of_a_vector() {
  // expected-error @below {{result #0 must be ranked tensor of 16-bit float}}
  %0 = weft.constant dense<1.0> : vector<4xf32>
  return
}

// -----

func.func @constant_of_another_type() {
  // expected-error @below {{all of {value, result} have same type}}
  %0 = "weft.constant"() <{value = dense<1.0> : tensor<4xf32>}> : () -> tensor<8xf32>
  return
}

// -----

func.func @constant_without_a_value() {
  // expected-error @below {{requires attribute 'value'}}
  %0 = "weft.constant"() : () -> tensor<8xf32>
  return
}

// -----

func.func @weight_of_a_dynamic_size() {
  // expected-error @below {{needs 1 dynamic sizes, but has 0}}
  %0 = weft.weight dense_resource<w> : tensor<?xf32>
  return
}

// -----

func.func @iota_of_rank_two() {
  // expected-error @below {{result #0 must be ranked tensor of 64-bit signless}}
  %0 = weft.iota : tensor<2x2xi64>
  return
}

// -----

func.func @iota_with_a_spare_size(%a: index) {
  // expected-error @below {{needs 0 dynamic sizes, but has 1}}
  %0 = weft.iota sizes(%a) : tensor<4xi64>
  return
}

// -----

func.func @iota_of_a_negative_size() {
  %n = arith.constant -1 : index
  // expected-error @below {{gives a negative size}}
  %0 = weft.iota sizes(%n) : tensor<?xi64>
  return
}

// -----

func.func @opaque_without_a_payload(%a: tensor<4xf32>) {
  // expected-error @below {{requires attribute 'payload'}}
  %0 = weft.opaque "Mystery"(%a) : (tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @opaque_of_an_index(%a: index) {
  // expected-error @below {{operand #0 must be variadic of ranked tensor of}}
  %0 = weft.opaque "Mystery"(%a) {payload = ""} : (index) -> tensor<4xf32>
  return
}

// -----

func.func @from_size_gives_a_vector(%a: index) {
  // expected-error @below {{result #0 must be 0D tensor of 64-bit signless}}
  %0 = weft.from_size %a : tensor<1xi64>
  return
}

// -----

func.func @to_size_of_a_vector(%a: tensor<2xi64>) {
  // expected-error @below {{operand #0 must be 0D tensor of 64-bit signless}}
  %0 = weft.to_size %a : tensor<2xi64>
  return
}

// -----

func.func @assume_about_tensors(%a: tensor<4xf32>) {
  // expected-error @below {{operand #0 must be index, but got 'tensor<4xf32>'}}
  "weft.assume"(%a, %a) <{message = ""}> : (tensor<4xf32>, tensor<4xf32>) -> ()
  return
}

// -----

func.func @reshape_to_another_element(%a: tensor<4xf32>) {
  // expected-error @below {{all of {input, result} have same element type}}
  %0 = weft.reshape %a : tensor<4xf32> to tensor<4xf16>
  return
}

// -----

func.func @reshape_of_nothing(%a: tensor<0xf32>) {
  // expected-error @below {{needs equal sizes, but has 0 and 4}}
  %0 = weft.reshape %a : tensor<0xf32> to tensor<4xf32>
  return
}

// -----

func.func @broadcast_without_its_size(%a: tensor<1xf32>) {
  // expected-error @below {{needs 1 dynamic sizes, but has 0}}
  %0 = weft.broadcast %a : tensor<1xf32> to tensor<?xf32>
  return
}

// -----

func.func @transpose_of_a_negative_axis(%a: tensor<2x4xf32>) {
  // expected-error @below {{needs a permutation of 2 axes}}
  %0 = weft.transpose %a [-1, 0] : tensor<2x4xf32> to tensor<4x2xf32>
  return
}

// -----

func.func @transpose_of_a_missing_axis(%a: tensor<2x4xf32>) {
  // expected-error @below {{needs a permutation of 2 axes}}
  %0 = weft.transpose %a [9223372036854775807, 0] : tensor<2x4xf32> to tensor<4x2xf32>
  return
}

// -----

func.func @transpose_of_too_few_axes(%a: tensor<2x4xf32>) {
  // expected-error @below {{needs a permutation of 2 axes}}
  %0 = weft.transpose %a [] : tensor<2x4xf32> to tensor<4x2xf32>
  return
}

// -----

func.func @slice_of_a_scalar(%a: tensor<f32>, %b: index) {
  // expected-error @below {{has no axis 0 in a tensor of rank 0}}
  %0 = weft.slice %a axis 0 from %b : tensor<f32> to tensor<f32>
  return
}

// -----

func.func @slice_lowers_the_rank(%a: tensor<2x4xf32>, %b: index) {
  // expected-error @below {{needs rank 2 for its result, not 1}}
  %0 = weft.slice %a axis 1 from %b : tensor<2x4xf32> to tensor<2xf32>
  return
}

// -----

func.func @slice_from_a_negative_start(%a: tensor<4xf32>) {
  %n = arith.constant -1 : index
  // expected-error @below {{reaches outside an axis of size 4}}
  %0 = weft.slice %a axis 0 from %n : tensor<4xf32> to tensor<2xf32>
  return
}

// -----

func.func @slice_whose_end_wraps(%a: tensor<4xf32>) {
  %n = arith.constant 9223372036854775807 : index
  // expected-error @below {{reaches outside an axis of size 4}}
  %0 = weft.slice %a axis 0 from %n : tensor<4xf32> to tensor<2xf32>
  return
}

// -----

func.func @insert_whose_end_wraps(%a: tensor<4xf32>, %b: tensor<2xf32>) {
  %n = arith.constant 9223372036854775807 : index
  // expected-error @below {{reaches outside an axis of size 4}}
  %0 = weft.insert %a, %b axis 0 from %n : tensor<4xf32>, tensor<2xf32>
  return
}

// -----

func.func @kv_update_of_a_scalar(%a: tensor<f32>, %b: index) {
  // expected-error @below {{has no axis 0 in a tensor of rank 0}}
  %0 = weft.kv_update %a, %a axis 0 from %b : tensor<f32>, tensor<f32>
  return
}

// -----

func.func @concat_of_nothing() {
  // expected-error @below {{expected 1 or more operands, but found 0}}
  %0 = "weft.concat"() <{axis = 0 : si64}> : () -> tensor<0xf32>
  return
}

// -----

func.func @concat_of_two_ranks(%a: tensor<2x4xf32>, %b: tensor<2xf32>) {
  // expected-error @below {{needs rank 2 for its inputs, not 1}}
  %0 = weft.concat %a, %b axis 1 : tensor<2x4xf32>, tensor<2xf32> to tensor<2x5xf32>
  return
}

// -----

func.func @gather_without_indices(%a: tensor<4xf32>) {
  // expected-error @below {{needs indices}}
  %0 = "weft.gather"(%a) <{axis = 0 : si64}> : (tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @gather_with_indices_of_two_shapes(%a: tensor<4x4xf32>, %b: tensor<2xi64>, %c: tensor<2x2xi64>) {
  // expected-error @below {{needs rank 1 for its indices, not 2}}
  %0 = weft.gather %a[%b, %c] axis 0 : tensor<4x4xf32>, tensor<2xi64>, tensor<2x2xi64> to tensor<2xf32>
  return
}

// -----

func.func @gather_at_the_largest_axis(%a: tensor<4xf32>, %b: tensor<2xi64>) {
  // expected-error @below {{has no axis 9223372036854775807 in a tensor of rank 1}}
  %0 = weft.gather %a[%b, %b] axis 9223372036854775807 : tensor<4xf32>, tensor<2xi64>, tensor<2xi64> to tensor<2xf32>
  return
}

// -----

func.func @scatter_without_indices(%a: tensor<4xf32>) {
  // expected-error @below {{needs indices}}
  %0 = "weft.scatter"(%a, %a) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @scatter_with_too_many_indices(%a: tensor<4xf32>, %b: tensor<4xi64>) {
  // expected-error @below {{has no axis 1 in a tensor of rank 1}}
  %0 = weft.scatter %a[%b, %b], %a : tensor<4xf32>, [tensor<4xi64>, tensor<4xi64>], tensor<4xf32>
  return
}

// -----

func.func @top_k_of_a_scalar(%a: tensor<f32>) {
  // expected-error @below {{has no axis -1 in a tensor of rank 0}}
  %0 = weft.top_k %a : tensor<f32> to tensor<i64>
  return
}

// -----

func.func @top_k_of_more_than_there_is(%a: tensor<4xf32>) {
  // expected-error @below {{needs equal sizes, but has 4 and 8}}
  %0 = weft.top_k %a : tensor<4xf32> to tensor<8xi64>
  return
}

// -----

func.func @top_k_gives_a_scalar(%a: tensor<4xf32>) {
  // expected-error @below {{needs rank 1 for its result, not 0}}
  %0 = weft.top_k %a : tensor<4xf32> to tensor<i64>
  return
}

// -----

func.func @reduce_drops_its_axis(%a: tensor<2x4xf32>) {
  // expected-error @below {{gives 'tensor<2x1xf32>', not 'tensor<2xf32>'}}
  %0 = weft.reduce add %a over [1] : tensor<2x4xf32> to tensor<2xf32>
  return
}

// -----

func.func @scan_of_booleans(%a: tensor<4xi1>) {
  // expected-error @below {{operand #0 must be ranked tensor of 16-bit float}}
  %0 = weft.scan add %a : tensor<4xi1>
  return
}

// -----

func.func @matmul_of_two_batches(%a: tensor<2x4x4xf32>, %b: tensor<3x4x4xf32>) {
  // expected-error @below {{needs equal sizes, but has 3 and 2}}
  %0 = weft.matmul %a, %b : tensor<2x4x4xf32>, tensor<3x4x4xf32> to tensor<2x4x4xf32>
  return
}

// -----

func.func @matmul_of_two_elements(%a: tensor<4x4xf32>, %b: tensor<4x4xf16>) {
  // expected-error @below {{all of {lhs, rhs, result} have same element type}}
  %0 = weft.matmul %a, %b : tensor<4x4xf32>, tensor<4x4xf16> to tensor<4x4xf32>
  return
}

// -----

func.func @rope_of_a_scalar(%a: tensor<f32>) {
  // expected-error @below {{needs an input of rank 1 or more}}
  %0 = weft.rope halves %a, %a, %a width 2 : tensor<f32>, tensor<f32>
  return
}

// -----

func.func @rope_with_scalar_tables(%a: tensor<4xf32>, %b: tensor<f32>) {
  // expected-error @below {{needs rank 1 for its tables, not 0}}
  %0 = weft.rope halves %a, %b, %b width 4 : tensor<4xf32>, tensor<f32>
  return
}

// -----

func.func @rope_of_no_width(%a: tensor<4xf32>, %b: tensor<0xf32>) {
  // expected-error @below {{needs an even width within a static last axis}}
  %0 = weft.rope halves %a, %b, %b width 0 : tensor<4xf32>, tensor<0xf32>
  return
}

// -----

func.func @rope_of_a_negative_width(%a: tensor<4xf32>) {
  // expected-error @below {{needs an even width within a static last axis}}
  %0 = weft.rope halves %a, %a, %a width -4 : tensor<4xf32>, tensor<4xf32>
  return
}

// -----

func.func @rope_with_dynamic_tables(%a: tensor<4xf32>, %b: tensor<?xf32>) {
  // expected-error @below {{needs tables with 4 or 2 entries in a row}}
  %0 = weft.rope halves %a, %b, %b width 4 : tensor<4xf32>, tensor<?xf32>
  return
}

// -----

func.func @rope_looks_up_a_vector(%a: tensor<2x4xf32>, %b: tensor<4xf32>, %c: tensor<2xi64>) {
  // expected-error @below {{needs rank 2 for its tables, not 1}}
  %0 = weft.rope halves %a, %b, %b positions(%c : tensor<2xi64>) width 4 : tensor<2x4xf32>, tensor<4xf32>
  return
}

// -----

func.func @attention_of_rank_three(%a: tensor<1x2x4xf32>) {
  // expected-error @below {{needs rank 4 for its query, not 3}}
  %0 = weft.attention %a, %a, %a {scale = 1.0 : f32} : tensor<1x2x4xf32>, tensor<1x2x4xf32>, tensor<1x2x4xf32> to tensor<1x2x4xf32>
  return
}

// -----

func.func @attention_without_key_heads(%a: tensor<1x2x4x4xf32>, %b: tensor<1x0x4x4xf32>) {
  // expected-error @below {{cannot share 0 key heads among 2 query heads}}
  %0 = weft.attention %a, %b, %b {scale = 1.0 : f32} : tensor<1x2x4x4xf32>, tensor<1x0x4x4xf32>, tensor<1x0x4x4xf32> to tensor<1x2x4x4xf32>
  return
}

// -----

func.func @attention_without_a_scale(%a: tensor<1x2x4x4xf32>) {
  // expected-error @below {{requires attribute 'scale'}}
  %0 = weft.attention %a, %a, %a : tensor<1x2x4x4xf32>, tensor<1x2x4x4xf32>, tensor<1x2x4x4xf32> to tensor<1x2x4x4xf32>
  return
}

// -----

func.func @attention_with_a_nan_cap(%a: tensor<1x2x4x4xf32>) {
  // expected-error @below {{needs a positive soft cap}}
  %0 = weft.attention %a, %a, %a {scale = 1.0 : f32, softcap = 0x7FC00000 : f32} : tensor<1x2x4x4xf32>, tensor<1x2x4x4xf32>, tensor<1x2x4x4xf32> to tensor<1x2x4x4xf32>
  return
}

// -----

func.func @attention_past_its_keys(%a: tensor<1x2x4x4xf32>) {
  %n = arith.constant 9 : index
  // expected-error @below {{needs a length from 0 to that of its keys}}
  %0 = weft.attention %a, %a, %a length %n {scale = 1.0 : f32} : tensor<1x2x4x4xf32>, tensor<1x2x4x4xf32>, tensor<1x2x4x4xf32> to tensor<1x2x4x4xf32>
  return
}

// -----

func.func @attention_with_scalar_sinks(%a: tensor<1x2x4x4xf32>, %b: tensor<f32>) {
  // expected-error @below {{needs rank 1 for its sinks, not 0}}
  %0 = weft.attention %a, %a, %a sinks(%b : tensor<f32>) {scale = 1.0 : f32} : tensor<1x2x4x4xf32>, tensor<1x2x4x4xf32>, tensor<1x2x4x4xf32> to tensor<1x2x4x4xf32>
  return
}

// -----

func.func @attention_miscounts_its_operands(%a: tensor<1x2x4x4xf32>) {
  // expected-error @below {{expected 3 or more operands, but found 1}}
  %0 = "weft.attention"(%a) <{operandSegmentSizes = array<i32: 1, 1, 1, 0, 0, 0, 0>, scale = 1.0 : f32}> : (tensor<1x2x4x4xf32>) -> tensor<1x2x4x4xf32>
  return
}

// -----

func.func @norm_of_a_scalar(%a: tensor<f32>) {
  // expected-error @below {{needs an input of rank 1 or more}}
  %0 = weft.norm rms %a {epsilon = 1.0 : f32} : tensor<f32>
  return
}

// -----

func.func @norm_with_a_matrix_for_bias(%a: tensor<2x4xf32>) {
  // expected-error @below {{needs rank 1 for its bias, not 2}}
  %0 = weft.norm layer %a bias(%a : tensor<2x4xf32>) {epsilon = 1.0 : f32} : tensor<2x4xf32>
  return
}

// -----

func.func @linear_of_a_scalar(%a: tensor<f32>, %b: tensor<4x4xf32>) {
  // expected-error @below {{needs an input of rank 1 or more}}
  %0 = weft.linear %a, %b : tensor<f32>, tensor<4x4xf32> to tensor<4xf32>
  return
}

// -----

func.func @linear_with_a_short_bias(%a: tensor<4x4xf32>, %b: tensor<2xf32>) {
  // expected-error @below {{needs equal sizes, but has 2 and 4}}
  %0 = weft.linear %a, %a bias(%b : tensor<2xf32>) : tensor<4x4xf32>, tensor<4x4xf32> to tensor<4x4xf32>
  return
}

// -----

func.func @embedding_of_floats(%a: tensor<4x4xf32>) {
  // expected-error @below {{operand #1 must be ranked tensor of 64-bit signless}}
  %0 = weft.embedding %a[%a] : tensor<4x4xf32>, tensor<4x4xf32> to tensor<4x4x4xf32>
  return
}

// -----

func.func @softmax_of_a_scalar(%a: tensor<f32>) {
  // expected-error @below {{has no axis 0 in a tensor of rank 0}}
  %0 = weft.softmax %a axis 0 : tensor<f32>
  return
}

// -----

func.func @conv_of_vectors(%a: tensor<4xf32>) {
  // expected-error @below {{needs rank 2 for its input, not 1}}
  %0 = weft.conv %a, %a strides [] dilations [] : tensor<4xf32>, tensor<4xf32> to tensor<4xf32>
  return
}

// -----

func.func @conv_without_groups(%a: tensor<1x2x8xf32>, %b: tensor<2x2x3xf32>) {
  // expected-error @below {{needs a number of groups that divides its outputs}}
  %0 = weft.conv %a, %b strides [1] dilations [1] groups 0 : tensor<1x2x8xf32>, tensor<2x2x3xf32> to tensor<1x2x6xf32>
  return
}

// -----

func.func @conv_with_a_filter_too_long(%a: tensor<1x2x2xf32>, %b: tensor<2x2x3xf32>) {
  // expected-error @below {{gives 'tensor<1x2x0xf32>', not 'tensor<1x2x1xf32>'}}
  %0 = weft.conv %a, %b strides [2] dilations [1] : tensor<1x2x2xf32>, tensor<2x2x3xf32> to tensor<1x2x1xf32>
  return
}

// -----

func.func @shard_without_parts(%a: tensor<4xf32>) {
  // expected-error @below {{needs for each rank runs that lie in the}}
  %0 = weft.shard %a axis 0 [] : tensor<4xf32> to tensor<2xf32>
  return
}

// -----

func.func @shard_whose_run_wraps(%a: tensor<4xf32>) {
  // expected-error @below {{needs for each rank runs that lie in the}}
  %0 = weft.shard %a axis 0 [array<i64: 9223372036854775807, 2>] : tensor<4xf32> to tensor<2xf32>
  return
}

// -----

func.func @all_gather_of_a_scalar(%a: tensor<f32>) {
  // expected-error @below {{needs an axis that its input and result have}}
  %0 = weft.all_gather %a axis 0 [array<i64: 0, 1>] : tensor<f32> to tensor<1xf32>
  return
}

// -----

func.func @all_reduce_of_another_shape(%a: tensor<4xf32>) {
  // expected-error @below {{all of {input, result} have same type}}
  %0 = "weft.all_reduce"(%a) : (tensor<4xf32>) -> tensor<2xf32>
  return
}

// -----

func.func @yield_in_a_function() {
  // expected-error @below {{expects parent op to be one of 'weft.autocast, weft.stage'}}
  weft.yield
}

// -----

func.func @autocast_to_f32() {
  // expected-error @below {{attribute 'narrowType' failed to satisfy constraint: type attribute of}}
  weft.autocast f32 { weft.yield }
  return
}

// -----

func.func @autocast_without_a_block() {
  // expected-error @below {{region #0 ('region') failed to verify constraint: region with}}
  "weft.autocast"() <{narrowType = f16}> ({}) : () -> ()
  return
}

// -----

func.func @autocast_with_an_empty_block() {
  // expected-error @below {{expects a non-empty block}}
  "weft.autocast"() <{narrowType = f16}> ({ ^bb0: }) : () -> ()
  return
}

// -----

func.func @autocast_yields_too_little() {
  // expected-error @below {{must end in a 'weft.yield' of its results}}
  %0 = weft.autocast f16 -> tensor<4xf32> { weft.yield }
  return
}

// -----

func.func @stage_below_zero() {
  // expected-error @below {{attribute 'stage' failed to satisfy constraint: 64-bit signless integer}}
  weft.stage -1 { weft.yield }
  return
}

// -----

func.func @stage_with_an_empty_block() {
  // expected-error @below {{expects a non-empty block}}
  "weft.stage"() <{stage = 0}> ({ ^bb0: }) : () -> ()
  return
}
