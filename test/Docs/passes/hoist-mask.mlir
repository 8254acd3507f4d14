// RUN: opt-tool %s --weft-hoist-mask

!x = tensor<4x4xf32>
func.func @main(%x: !x, %hidden: !x) -> !x {
  %y = weft.autocast f16 -> !x {
    %scores = weft.matmul %x, %x : !x, !x to !x
    %lowest = weft.constant dense<-3.40282347E+38> : !x
    %mask = weft.mul %hidden, %lowest : !x
    %sum = weft.add %scores, %mask : !x
    %p = weft.softmax %sum axis 1 : !x
    weft.yield %p : !x
  }
  return %y : !x
}
