// RUN: opt-tool %s

func.func @main(%x: tensor<?x8xf16>) -> tensor<?x8xf16> {
  %y = weft.softmax %x axis 1 : tensor<?x8xf16>
  return %y : tensor<?x8xf16>
}
