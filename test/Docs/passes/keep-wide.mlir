// RUN: opt-tool %s --weft-keep-wide=patterns=router --mlir-print-debuginfo --mlir-print-local-scope

!x = tensor<4x4xf32>
func.func @main(%x: !x, %w: !x) -> !x {
  %h = weft.linear %x, %w : !x, !x to !x loc("/mlp/MatMul")
  %y = weft.linear %h, %w : !x, !x to !x loc("/router/MatMul")
  return %y : !x
}
