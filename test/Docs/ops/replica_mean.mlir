// RUN: opt-tool %s

func.func @main(%gradient: tensor<64x64xf32>) -> tensor<64x64xf32> {
  %mean = weft.replica_mean %gradient : tensor<64x64xf32>
  return %mean : tensor<64x64xf32>
}
