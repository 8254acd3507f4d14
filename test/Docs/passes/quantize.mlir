// RUN: opt-tool %s --weft-quantize=scheme=int4

func.func @main(%x: tensor<?x2xf32>) -> tensor<?x2xf32> {
  %w = weft.constant dense<[[1.0, -0.5], [0.25, 2.0]]> : tensor<2x2xf32>
  %y = weft.linear %x, %w : tensor<?x2xf32>, tensor<2x2xf32> to tensor<?x2xf32>
  return %y : tensor<?x2xf32>
}
