// RUN: opt-tool %s --weft-share-weights

func.func @main() -> (tensor<2x3xf16>, tensor<3x2xf16>) {
  %table = weft.weight dense_resource<table> : tensor<2x3xf16>
  %head = weft.weight dense_resource<head> : tensor<3x2xf16>
  return %table, %head : tensor<2x3xf16>, tensor<3x2xf16>
}
{-# dialect_resources: {builtin: {
  table: "0x02000000010002000300040005000600",
  head: "0x02000000010004000200050003000600"
}} #-}
