// RUN: opt-tool %s

func.func @main(%x: tensor<?x8xf32>) -> tensor<?x8xf32> {
  %y = weft.noise %x seed 7 : tensor<?x8xf32>
  return %y : tensor<?x8xf32>
}
