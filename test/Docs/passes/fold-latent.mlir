// RUN: opt-tool %s --weft-fold-latent

func.func @main(%q: tensor<1x2x1x4xf32>, %past: tensor<1x9x3xf32>, %new: tensor<1x1x3xf32>,
                %wk: tensor<3x8xf32>, %wv: tensor<3x8xf32>) -> tensor<1x2x1x4xf32> {
  %all = weft.concat %past, %new axis 1 : tensor<1x9x3xf32>, tensor<1x1x3xf32> to tensor<1x10x3xf32>
  %0 = weft.linear %all, %wk : tensor<1x10x3xf32>, tensor<3x8xf32> to tensor<1x10x8xf32>
  %1 = weft.linear %all, %wv : tensor<1x10x3xf32>, tensor<3x8xf32> to tensor<1x10x8xf32>
  %2 = weft.reshape %0 : tensor<1x10x8xf32> to tensor<1x10x2x4xf32>
  %3 = weft.reshape %1 : tensor<1x10x8xf32> to tensor<1x10x2x4xf32>
  %k = weft.transpose %2 [0, 2, 1, 3] : tensor<1x10x2x4xf32> to tensor<1x2x10x4xf32>
  %v = weft.transpose %3 [0, 2, 1, 3] : tensor<1x10x2x4xf32> to tensor<1x2x10x4xf32>
  %y = weft.attention %q, %k, %v {scale = 0.5 : f32}
      : tensor<1x2x1x4xf32>, tensor<1x2x10x4xf32>, tensor<1x2x10x4xf32> to tensor<1x2x1x4xf32>
  return %y : tensor<1x2x1x4xf32>
}
