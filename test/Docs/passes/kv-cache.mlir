// RUN: opt-tool %s --weft-kv-cache=positions=16

func.func @main(%past: tensor<?x8xf32>, %new: tensor<1x8xf32>) -> tensor<?x8xf32> {
  %all = weft.concat %past, %new axis 0 : tensor<?x8xf32>, tensor<1x8xf32> to tensor<?x8xf32>
  return %all : tensor<?x8xf32>
}
