// RUN: opt-tool %s

func.func @main(%x: tensor<?x64xf32>) -> tensor<?x64xf32> {
  %y = weft.hadamard %x axis 1 block 16 : tensor<?x64xf32>
  return %y : tensor<?x64xf32>
}
