// RUN: opt-tool %s --weft-fuse-attention

!rows = tensor<1x2x3x8xf32>
!columns = tensor<1x2x8x3xf32>
!scores = tensor<1x2x3x3xf32>
func.func @main(%q: !rows, %k: !rows, %v: !rows) -> !rows {
  %scale = weft.constant dense<0.25> : !scores
  %kt = weft.transpose %k [0, 1, 3, 2] : !rows to !columns
  %product = weft.matmul %q, %kt : !rows, !columns to !scores
  %scores = weft.mul %product, %scale : !scores
  %p = weft.softmax %scores axis 3 : !scores
  %y = weft.matmul %p, %v : !scores, !rows to !rows
  return %y : !rows
}
