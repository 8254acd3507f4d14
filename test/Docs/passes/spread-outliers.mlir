// RUN: opt-tool %s --weft-spread-outliers

func.func @main(%x: tensor<?x16xf32>) -> tensor<?x2xf32> {
  %w = weft.constant dense<0.5> : tensor<16x2xf32>
  %y = weft.linear %x, %w : tensor<?x16xf32>, tensor<16x2xf32> to tensor<?x2xf32>
  return %y : tensor<?x2xf32>
}
