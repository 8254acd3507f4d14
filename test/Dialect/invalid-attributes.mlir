// RUN: opt-tool %s --split-input-file --verify-diagnostics

// expected-error @+1 {{the attribute 'weft.tied' must have the number of a result, not "0"}}
func.func @main(%x: tensor<4xf32> {weft.tied = "0"}) -> tensor<4xf32> {
  return %x : tensor<4xf32>
}

// -----

// expected-error @+1 {{the input 0 is tied to a result that does not exist}}
func.func @main(%x: tensor<4xf32> {weft.tied = 1}) -> tensor<4xf32> {
  return %x : tensor<4xf32>
}

// -----

// expected-error @+1 {{the attribute 'weft.tide' is unknown}}
func.func @main(%x: tensor<4xf32> {weft.tide = 0}) -> tensor<4xf32> {
  return %x : tensor<4xf32>
}

// -----

func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @+1 {{the attribute 'weft.name' has no meaning here}}
  %y = weft.neg %x {weft.name = "y"} : tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

// expected-error @+1 {{the input 0 is sharded, and so needs an axis, a size, and a part for each rank}}
func.func @main(%x: tensor<4xf32> {weft.sharded = {axis = 3, size = "8"}}) -> tensor<4xf32> {
  return %x : tensor<4xf32>
}

// -----

// expected-error @+1 {{the attribute 'weft.source' must have a dictionary, with integers as opsets}}
module attributes {weft.source = {opsets = {"ai.onnx" = "18"}}} {
}

// -----

// expected-error @below {{'weft.forecast' must have a dictionary of layers, bytes and times}}
func.func private @forecast() attributes {weft.forecast = [{layers = "two"}]}

// -----

// expected-error @+1 {{the squeezed axes of the result 0 must exist, and be in rising order}}
func.func @main(%x: tensor<?xf32>) -> (tensor<?xf32> {weft.squeezed = array<i64: 1>}) {
  return %x : tensor<?xf32>
}
