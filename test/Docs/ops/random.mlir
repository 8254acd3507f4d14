// RUN: opt-tool %s

func.func @main(%rows: index) -> tensor<?x64xf32> {
  %draws = weft.random stream 3 sizes(%rows) : tensor<?x64xf32>
  return %draws : tensor<?x64xf32>
}
