// RUN: opt-tool %s

func.func @main(%ids: tensor<?xi64>, %mask: tensor<?xi1>) -> tensor<?xi64> {
  %c0 = arith.constant 0 : index
  %length = tensor.dim %ids, %c0 : tensor<?xi64>
  %covered = tensor.dim %mask, %c0 : tensor<?xi1>
  weft.assume %covered, %length, "the mask must be as long as the ids"
  return %ids : tensor<?xi64>
}
