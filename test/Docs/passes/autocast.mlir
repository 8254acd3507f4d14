// RUN: opt-tool %s --weft-autocast=type=f16

!x = tensor<4x4xf32>
func.func @main(%x: !x, %w: !x) -> !x {
  %y = weft.linear %x, %w : !x, !x to !x
  return %y : !x
}
