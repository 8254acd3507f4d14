// RUN: opt-tool %s --weft-fuse-rope

!row = tensor<3x8xf32>
!half = tensor<3x4xf32>
func.func @main(%x: !row, %cos: !row, %sin: !row) -> !row {
  %c0 = arith.constant 0 : index
  %c4 = arith.constant 4 : index
  %low = weft.slice %x axis 1 from %c0 : !row to !half
  %high = weft.slice %x axis 1 from %c4 : !row to !half
  %minus = weft.neg %high : !half
  %turned = weft.concat %minus, %low axis 1 : !half, !half to !row
  %a = weft.mul %x, %cos : !row
  %b = weft.mul %turned, %sin : !row
  %y = weft.add %a, %b : !row
  return %y : !row
}
