// RUN: opt-tool %s

func.func @main(%w: tensor<20x8xf32>) -> tensor<16x8xf32> attributes {weft.ranks = 2} {
  %mine = weft.shard %w axis 0 [array<i64: 0, 16>, array<i64: 16, 4, -1, 12>]
      : tensor<20x8xf32> to tensor<16x8xf32>
  return %mine : tensor<16x8xf32>
}
