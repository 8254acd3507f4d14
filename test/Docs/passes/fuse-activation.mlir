// RUN: opt-tool %s --weft-fuse-activation

func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
  %gate = weft.sigmoid %x : tensor<?xf32>
  %y = weft.mul %x, %gate : tensor<?xf32>
  return %y : tensor<?xf32>
}
