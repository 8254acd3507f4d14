// RUN: opt-tool %s

!heads = tensor<?x9x?x64xf32>
!table = tensor<?x1x?x32xf32>
func.func @main(%q: !heads, %cos: !table, %sin: !table) -> !heads {
  %y = weft.rope halves %q, %cos, %sin width 64 : !heads, !table
  return %y : !heads
}
