// RUN: opt-tool %s --weft-split-all-reduce

!x = tensor<256x4xf32>
func.func @main(%x: !x, %w: tensor<4x4xf32>, %b: tensor<4xf32>) -> !x attributes {weft.ranks = 2} {
  %y = weft.linear %x, %w bias(%b : tensor<4xf32>) {reduces} : !x, tensor<4x4xf32> to !x
  return %y : !x
}
