// RUN: opt-tool %s --weft-attach-weights=path=%s --weights=inline

module attributes {weft.weights = "0123456789abcdef"} {
  func.func @main() -> tensor<2xi8> {
    %w = weft.weight dense_resource<w> : tensor<2xi8>
    return %w : tensor<2xi8>
  }
}
