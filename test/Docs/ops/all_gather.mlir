// RUN: opt-tool %s

func.func @main(%mine: tensor<16x8xf32>) -> tensor<20x8xf32> attributes {weft.ranks = 2} {
  %whole = weft.all_gather %mine axis 0 [array<i64: 0, 16>, array<i64: 16, 4, -1, 12>]
      : tensor<16x8xf32> to tensor<20x8xf32>
  return %whole : tensor<20x8xf32>
}
