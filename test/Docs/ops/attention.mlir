// RUN: opt-tool %s

!queries = tensor<?x9x?x64xf32>
!keys = tensor<?x3x?x64xf32>
func.func @main(%q: !queries, %k: !keys, %v: !keys, %padding: tensor<?x1x1x?xi1>) -> !queries {
  %y = weft.attention %q, %k, %v mask(%padding : tensor<?x1x1x?xi1>)
      {causal, scale = 0.125 : f32} : !queries, !keys, !keys to !queries
  return %y : !queries
}
