// RUN: opt-tool %s

func.func @main(%x: tensor<?x64xf32>, %gradient: tensor<?x64xf32>) -> tensor<?x64xf32> {
  %late = weft.after %x, %gradient : tensor<?x64xf32>, tensor<?x64xf32>
  %again = weft.tanh %late : tensor<?x64xf32>
  return %again : tensor<?x64xf32>
}
