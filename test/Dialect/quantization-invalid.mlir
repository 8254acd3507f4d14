// RUN: opt-tool %s --split-input-file --verify-diagnostics

// Each function is named after its mistake.

func.func @vector(%v: tensor<4x4xi8>, %s: tensor<1x4xf32>) {
  // expected-error @below {{must give a matrix of a static shape}}
  %0 = weft.dequantize %v, %s block [4, 1] : tensor<4x4xi8>, tensor<1x4xf32> to tensor<4xf32>
  return
}

// -----

func.func @dynamic_result(%v: tensor<4x4xi8>, %s: tensor<1x4xf32>) {
  // expected-error @below {{must give a matrix of a static shape}}
  %0 = weft.dequantize %v, %s block [4, 1] : tensor<4x4xi8>, tensor<1x4xf32> to tensor<?x4xf32>
  return
}

// -----

func.func @block_of_one_size(%v: tensor<4x4xi8>, %s: tensor<1x4xf32>) {
  // expected-error @below {{needs a block of two positive sizes}}
  %0 = weft.dequantize %v, %s block [4] : tensor<4x4xi8>, tensor<1x4xf32> to tensor<4x4xf32>
  return
}

// -----

func.func @empty_block(%v: tensor<4x4xi8>, %s: tensor<1x4xf32>) {
  // expected-error @below {{needs a block of two positive sizes}}
  %0 = weft.dequantize %v, %s block [0, 1] : tensor<4x4xi8>, tensor<1x4xf32> to tensor<4x4xf32>
  return
}

// -----

func.func @three_bits(%v: tensor<4x4xi8>, %s: tensor<1x4xf32>) {
  // expected-error @below {{needs 8 bits, or for integers 2 or 4}}
  %0 = weft.dequantize %v, %s block [4, 1] {bits = 3 : si64} : tensor<4x4xi8>, tensor<1x4xf32> to tensor<4x4xf32>
  return
}

// -----

func.func @packed_floats(%v: tensor<4x4xf8E4M3FN>, %s: tensor<1x4xf32>) {
  // expected-error @below {{needs 8 bits, or for integers 2 or 4}}
  %0 = weft.dequantize %v, %s block [4, 1] {bits = 4 : si64} : tensor<4x4xf8E4M3FN>, tensor<1x4xf32> to tensor<4x4xf32>
  return
}

// -----

func.func @wide_values(%v: tensor<4x4xi16>, %s: tensor<1x4xf32>) {
  // expected-error @below {{operand #0 must be}}
  %0 = weft.dequantize %v, %s block [4, 1] : tensor<4x4xi16>, tensor<1x4xf32> to tensor<4x4xf32>
  return
}

// -----

func.func @large_zero(%v: tensor<4x4xi8>, %s: tensor<1x4xf32>) {
  // expected-error @below {{takes only small zero points, and only for integers}}
  %0 = weft.dequantize %v, %s block [4, 1] {zero = 40000 : si64} : tensor<4x4xi8>, tensor<1x4xf32> to tensor<4x4xf32>
  return
}

// -----

func.func @zero_for_floats(%v: tensor<4x4xf8E4M3FN>, %s: tensor<1x4xf32>) {
  // expected-error @below {{takes only small zero points, and only for integers}}
  %0 = weft.dequantize %v, %s block [4, 1] {zero = 1 : si64} : tensor<4x4xf8E4M3FN>, tensor<1x4xf32> to tensor<4x4xf32>
  return
}

// -----

func.func @missing_row(%v: tensor<3x4xi8>, %s: tensor<1x4xf32>) {
  // expected-error @below {{needs a row of values for each row of its result}}
  %0 = weft.dequantize %v, %s block [4, 1] : tensor<3x4xi8>, tensor<1x4xf32> to tensor<4x4xf32>
  return
}

// -----

func.func @short_rows(%v: tensor<4x2xi8>, %s: tensor<1x5xf32>) {
  // expected-error @below {{needs a row of values for each row of its result}}
  %0 = weft.dequantize %v, %s block [4, 1] {bits = 4 : si64} : tensor<4x2xi8>, tensor<1x5xf32> to tensor<4x5xf32>
  return
}

// -----

func.func @dynamic_values(%v: tensor<4x?xi8>, %s: tensor<1x4xf32>) {
  // expected-error @below {{needs a row of values for each row of its result}}
  %0 = weft.dequantize %v, %s block [4, 1] : tensor<4x?xi8>, tensor<1x4xf32> to tensor<4x4xf32>
  return
}

// -----

func.func @no_scale_for_a_short_block(%v: tensor<4x4xi8>, %s: tensor<1x4xf32>) {
  // expected-error @below {{needs 2 x 4 scales}}
  %0 = weft.dequantize %v, %s block [3, 1] : tensor<4x4xi8>, tensor<1x4xf32> to tensor<4x4xf32>
  return
}

// -----

func.func @too_few_zero_points(%v: tensor<4x4xi8>, %s: tensor<1x4xf32>, %z: tensor<1x3xi8>) {
  // expected-error @below {{needs a zero point for each scale}}
  %0 = weft.dequantize %v, %s zero_points(%z : tensor<1x3xi8>) block [4, 1] : tensor<4x4xi8>, tensor<1x4xf32> to tensor<4x4xf32>
  return
}

// -----

func.func @zero_points_of_another_sign(%v: tensor<4x4xi8>, %s: tensor<1x4xf32>, %z: tensor<1x4xui8>) {
  // expected-error @below {{needs a zero point for each scale}}
  %0 = weft.dequantize %v, %s zero_points(%z : tensor<1x4xui8>) block [4, 1] : tensor<4x4xi8>, tensor<1x4xf32> to tensor<4x4xf32>
  return
}

// -----

func.func @scalar(%x: tensor<f32>) {
  // expected-error @below {{needs an input of rank 1 or more}}
  %0 = weft.fake_quantize %x to i8 : tensor<f32>
  return
}

// -----

func.func @integers(%x: tensor<4xi32>) {
  // expected-error @below {{operand #0 must be}}
  %0 = weft.fake_quantize %x to i8 : tensor<4xi32>
  return
}

// -----

func.func @four_bits(%x: tensor<4xf32>) {
  // expected-error @below {{attribute 'narrowType' failed to satisfy constraint}}
  %0 = weft.fake_quantize %x to i4 : tensor<4xf32>
  return
}

// -----

func.func @empty_activation_block(%x: tensor<4xf32>) {
  // expected-error @below {{attribute 'block' failed to satisfy constraint}}
  %0 = weft.fake_quantize %x to i8 {block = 0} : tensor<4xf32>
  return
}

// -----

func.func @hadamard_axis(%x: tensor<4xf32>) {
  // expected-error @below {{needs an axis of its input}}
  %0 = weft.hadamard %x axis -1 block 4 : tensor<4xf32>
  return
}

// -----

func.func @hadamard_block(%x: tensor<12xf32>) {
  // expected-error @below {{needs a block that is a power of two}}
  %0 = weft.hadamard %x axis 0 block 6 : tensor<12xf32>
  return
}

// -----

func.func @hadamard_dynamic(%x: tensor<?xf32>) {
  // expected-error @below {{and divides a static size}}
  %0 = weft.hadamard %x axis 0 block 4 : tensor<?xf32>
  return
}
