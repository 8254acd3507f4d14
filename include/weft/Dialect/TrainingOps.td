//===- TrainingOps.td - Ops of a training step ----------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_DIALECT_TRAININGOPS_TD
#define WEFT_DIALECT_TRAININGOPS_TD

include "weft/Dialect/Base.td"

def Weft_RandomOp : Weft_TensorOp<"random"> {
  let summary = "Numbers from 0 to 1 that are drawn anew in each step";
  let description = [{
    Dropout is made of it. Ops with different `stream`s draw independently.
    Only `--weft-train` gives it values, from the step's seed; no back end
    takes it.
  }];
  let arguments = (ins Variadic<Index>:$sizes, SI64Attr:$stream);
  let results = (outs RankedTensorOf<[F32]>:$result);
  let assemblyFormat = [{
    `stream` $stream (`sizes` `(` $sizes^ `)`)? attr-dict `:` type($result)
  }];
}

def Weft_AfterOp : Weft_TensorOp<"after", [
    AllTypesMatch<["input", "result"]>]> {
  let summary = "`input`, once `earlier` has been computed";
  let description = [{
    No pass looks through it, so what is computed from its result is never
    merged with what was computed from `input`. It costs nothing.
  }];
  let arguments = (ins Weft_Tensor:$input, Weft_Tensor:$earlier);
  let results = (outs Weft_Tensor:$result);
  let assemblyFormat = [{
    $input `,` $earlier attr-dict `:` type($input) `,` type($earlier)
  }];
}

def Weft_ReplicaMeanOp : Weft_TensorOp<"replica_mean", [
    AllTypesMatch<["input", "result"]>]> {
  let summary = "The mean over the replicas of a model";
  let description = [{
    Ranks beyond those that a function needs run copies of it on other data.
    Every copy gets the same bits. With one copy it is its input.
  }];
  let arguments = (ins RankedTensorOf<[F32]>:$input);
  let results = (outs RankedTensorOf<[F32]>:$result);
  let assemblyFormat = "$input attr-dict `:` type($result)";
}

#endif // WEFT_DIALECT_TRAININGOPS_TD
