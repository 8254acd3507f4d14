// RUN: opt-tool %s

func.func @main(%x: tensor<?x64xf32>) -> tensor<?x64xf32> {
  %y = weft.fake_quantize %x to i8 {threshold = 6.0 : f32} : tensor<?x64xf32>
  return %y : tensor<?x64xf32>
}
