// RUN: opt-tool %s --weft-assign-stages=stages=2

!x = tensor<4x4xf32>
func.func @main(%x: !x) -> !x {
  %first = weft.weight dense_resource<first> : !x
  %second = weft.weight dense_resource<second> : !x
  %h = weft.linear %x, %first : !x, !x to !x
  %y = weft.linear %h, %second : !x, !x to !x
  return %y : !x
}
