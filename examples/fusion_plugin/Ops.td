//===- Ops.td - A dialect with one fused op ----------------*- tablegen -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

include "weft/Dialect/Base.td"

def My_Dialect : Dialect {
  let name = "my";
  let cppNamespace = "::my";
  let dependentDialects = ["::mlir::weft::WeftDialect"];
}

def My_SwiGluOp : Op<My_Dialect, "swiglu", [
    NoMemoryEffect, AllElementTypesMatch<["gate", "up", "result"]>,
    Weft_Answers<Weft_SizedOp>, Weft_Answers<Weft_CompositeOp>,
    Weft_Answers<Weft_FactoredOp>]> {
  let summary = "`silu(gate) * up`";
  let arguments = (ins Weft_FloatTensor:$gate, Weft_FloatTensor:$up);
  let results = (outs Weft_FloatTensor:$result);
  let assemblyFormat = [{
    $gate `,` $up attr-dict `:` type($gate) `,` type($up) `to` type($result)
  }];
}
