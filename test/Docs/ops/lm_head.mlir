// RUN: opt-tool %s

func.func @main(%x: tensor<?x4xf32>, %table: tensor<50x4xf32>) -> tensor<?x50xf32> {
  %y = weft.lm_head %x, %table transposed {softcap = 30.0 : f32}
      : tensor<?x4xf32>, tensor<50x4xf32> to tensor<?x50xf32>
  return %y : tensor<?x50xf32>
}
