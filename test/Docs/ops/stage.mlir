// RUN: opt-tool %s

func.func @main(%x: tensor<?x8xf32>) -> tensor<?x8xf32> attributes {weft.stages = 2} {
  %y = weft.stage 1 (%x : tensor<?x8xf32>) -> tensor<?x8xf32> {
  ^bb0(%input: tensor<?x8xf32>):
    %result = weft.gelu %input : tensor<?x8xf32>
    weft.yield %result : tensor<?x8xf32>
  }
  return %y : tensor<?x8xf32>
}
