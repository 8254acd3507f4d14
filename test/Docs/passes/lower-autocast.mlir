// RUN: opt-tool %s --weft-lower-autocast

!x = tensor<4x4xf32>
func.func @main(%x: !x, %w: !x) -> !x {
  %y = weft.autocast bf16 -> !x {
    %h = weft.linear %x, %w : !x, !x to !x
    %p = weft.softmax %h axis 1 : !x
    weft.yield %p : !x
  }
  return %y : !x
}
