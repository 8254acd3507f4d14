// RUN: opt-tool %s --weft-fuse-norm

!row = tensor<3x8xf32>
!one = tensor<3x1xf32>
func.func @main(%x: !row) -> !row {
  %width = weft.constant dense<8.0> : !one
  %epsilon = weft.constant dense<1.0e-5> : !one
  %squares = weft.mul %x, %x : !row
  %sum = weft.reduce add %squares over [1] : !row to !one
  %mean = weft.div %sum, %width : !one
  %power = weft.add %mean, %epsilon : !one
  %root = weft.sqrt %power : !one
  %roots = weft.broadcast %root : !one to !row
  %y = weft.div %x, %roots : !row
  return %y : !row
}
