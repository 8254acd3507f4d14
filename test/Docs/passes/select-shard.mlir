// RUN: opt-tool %s --weft-select-shard=shard=1

func.func @main(%x: tensor<?x6xf32>) -> tensor<?x6xf32> attributes {weft.ranks = 2} {
  %part = weft.shard %x axis 1 [array<i64: 0, 3>, array<i64: 3, 3>] : tensor<?x6xf32> to tensor<?x3xf32>
  %g = weft.gelu %part : tensor<?x3xf32>
  %y = weft.all_gather %g axis 1 [array<i64: 0, 3>, array<i64: 3, 3>] : tensor<?x3xf32> to tensor<?x6xf32>
  return %y : tensor<?x6xf32>
}
