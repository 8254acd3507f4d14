// RUN: opt-tool %s

func.func @main(%partial: tensor<?x64xf32>) -> tensor<?x64xf32> attributes {weft.ranks = 2} {
  %sum = weft.all_reduce %partial {rows = 192} : tensor<?x64xf32>
  return %sum : tensor<?x64xf32>
}
