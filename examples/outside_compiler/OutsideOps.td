//===- OutsideOps.td - A dialect with a composite op -------*- tablegen -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

include "weft/Dialect/Base.td"

def Outside_Dialect : Dialect {
  let name = "outside";
  let cppNamespace = "::outside";
  let dependentDialects = ["::mlir::weft::WeftDialect"];
}

def Outside_SquaredReluOp : Op<Outside_Dialect, "squared_relu", [
    NoMemoryEffect, AllElementTypesMatch<["input", "weight", "result"]>,
    Weft_Answers<Weft_SizedOp>, Weft_Answers<Weft_CompositeOp>,
    Weft_Answers<Weft_FactoredOp>, Weft_Answers<Weft_WeightedOp>,
    Weft_Answers<Weft_PrecisionOp, ["estimateReach"]>,
    Weft_Answers<Weft_CostedOp, ["isProduct"]>,
    Weft_OptsOutOf<[Weft_StatefulOp, Weft_DifferentiableOp]>]> {
  let summary = "`max(input · weight, 0)²`, the first half of some MLPs";
  let arguments = (ins Weft_FloatTensor:$input, Weft_FloatTensor:$weight);
  let results = (outs Weft_FloatTensor:$result);
  let assemblyFormat = [{
    $input `,` $weight attr-dict `:`
    type($input) `,` type($weight) `to` type($result)
  }];
}
