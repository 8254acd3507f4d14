// RUN: opt-tool %s --split-input-file --verify-diagnostics

// Each function is named after its mistake.

func.func @run_past_the_end(%x: tensor<4xf32>) attributes {weft.ranks = 2} {
  // expected-error @below {{needs for each rank runs that lie in the whole axis}}
  %0 = weft.shard %x axis 0 [array<i64: 0, 2>, array<i64: 3, 2>] : tensor<4xf32> to tensor<2xf32>
  return
}

// -----

func.func @run_before_the_start(%x: tensor<4xf32>) attributes {weft.ranks = 2} {
  // expected-error @below {{needs for each rank runs that lie in the whole axis}}
  %0 = weft.shard %x axis 0 [array<i64: 0, 2>, array<i64: -2, 2>] : tensor<4xf32> to tensor<2xf32>
  return
}

// -----

func.func @run_that_overflows(%x: tensor<4xf32>) attributes {weft.ranks = 2} {
  // expected-error @below {{needs for each rank runs that lie in the whole axis}}
  %0 = weft.shard %x axis 0 [array<i64: 0, 2>, array<i64: 9223372036854775807, 2>] : tensor<4xf32> to tensor<2xf32>
  return
}

// -----

func.func @run_without_a_length(%x: tensor<4xf32>) attributes {weft.ranks = 2} {
  // expected-error @below {{needs for each rank runs that lie in the whole axis}}
  %0 = weft.shard %x axis 0 [array<i64: 0, 2>, array<i64: 2>] : tensor<4xf32> to tensor<2xf32>
  return
}

// -----

func.func @part_not_filled(%x: tensor<4xf32>) attributes {weft.ranks = 2} {
  // expected-error @below {{needs for each rank runs that lie in the whole axis}}
  %0 = weft.shard %x axis 0 [array<i64: 0, 2>, array<i64: 2, 1>] : tensor<4xf32> to tensor<2xf32>
  return
}

// -----

func.func @dynamic_axis(%x: tensor<?xf32>) attributes {weft.ranks = 2} {
  // expected-error @below {{needs for each rank runs that lie in the whole axis}}
  %0 = weft.shard %x axis 0 [array<i64: 0, 2>, array<i64: 2, 2>] : tensor<?xf32> to tensor<2xf32>
  return
}

// -----

func.func @no_such_axis(%x: tensor<4xf32>) attributes {weft.ranks = 2} {
  // expected-error @below {{needs an axis that its input and result have}}
  %0 = weft.shard %x axis 1 [array<i64: 0, 2>, array<i64: 2, 2>] : tensor<4xf32> to tensor<2xf32>
  return
}

// -----

func.func @more_parts_than_ranks(%x: tensor<4xf32>) attributes {weft.ranks = 2} {
  // expected-error @below {{needs as many parts as its function's 'weft.ranks' says}}
  %0 = weft.shard %x axis 0 [array<i64: 0, 2>, array<i64: 2, 2>, array<i64: 0, 2>] : tensor<4xf32> to tensor<2xf32>
  return
}

// -----

func.func @gather_with_a_gap(%x: tensor<2xf32>) attributes {weft.ranks = 2} {
  // expected-error @below {{has no rank that holds position 3}}
  %0 = weft.all_gather %x axis 0 [array<i64: 0, 2>, array<i64: 1, 2>] : tensor<2xf32> to tensor<4xf32>
  return
}

// -----

func.func @sum_of_integers(%x: tensor<4xi64>) attributes {weft.ranks = 2} {
  // expected-error @below {{operand #0 must be}}
  %0 = weft.all_reduce %x : tensor<4xi64>
  return
}

// -----

func.func @empty_pieces(%x: tensor<4xf32>) attributes {weft.ranks = 2} {
  // expected-error @below {{attribute 'rows' failed to satisfy constraint}}
  %0 = weft.all_reduce %x {rows = 0} : tensor<4xf32>
  return
}

// -----

func.func @no_such_stage(%x: tensor<4xf32>) attributes {weft.stages = 2} {
  // expected-error @below {{must be directly in a function whose 'weft.stages' is above 2}}
  weft.stage 2 {
    weft.yield
  }
  return
}

// -----

func.func @input_without_an_argument(%x: tensor<4xf32>) attributes {weft.stages = 2} {
  // expected-error @below {{needs an argument for each of its inputs}}
  weft.stage 0 (%x : tensor<4xf32>) {
    weft.yield
  }
  return
}

// -----

func.func @result_not_yielded(%x: tensor<4xf32>) attributes {weft.stages = 2} {
  // expected-error @below {{must end in a 'weft.yield' of its results}}
  %0 = weft.stage 0 -> tensor<4xf32> {
    weft.yield
  }
  return
}

// -----

func.func @nested_stages() attributes {weft.stages = 2} {
  weft.stage 0 {
    // expected-error @below {{must be directly in a function}}
    weft.stage 1 {
      weft.yield
    }
    weft.yield
  }
  return
}

// -----

func.func @value_from_outside(%x: tensor<4xf32>) attributes {weft.stages = 2} {
  // expected-note @below {{required by region isolation constraints}}
  %0 = weft.stage 0 -> tensor<4xf32> {
    // expected-error @below {{using value defined outside the region}}
    weft.yield %x : tensor<4xf32>
  }
  return
}
