//===- CacheOps.td - Ops on caches of keys and values ---------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_DIALECT_CACHEOPS_TD
#define WEFT_DIALECT_CACHEOPS_TD

include "weft/Dialect/CompositeOps.td"

def Weft_AppendOp : Weft_DecomposedOp<"append", [
    Weft_KeepsElementType<["past", "part"]>, Weft_Answers<Weft_FactoredOp>,
    Weft_Answers<Weft_DifferentiableOp, ["simplifyForTraining"]>,
    Weft_OptsOutOf<[Weft_WeightedOp, Weft_PrecisionOp, Weft_CostedOp,
                    Weft_StatefulOp]>]> {
  let summary = "Appends keys or values to rows of different lengths";
  let description = [{
    Tensors are [batch, heads, positions, size], and the result has `size`
    positions. With S positions in `part`, row b keeps `max(totals[b] - S, 0)`
    positions of its past. `part` follows them, and zeros follow that.

    With a `window` W, `past` is a buffer of C positions that starts with the
    latest ones of each row. Of n positions it has dropped the first
    `G * ceil(max(n - C, 0) / G)`, where `G = C - W + 1`, and those read as
    zeros. With `evicts`, the result is laid out so too.
  }];
  let arguments = (ins Weft_FloatTensor:$past, Weft_FloatTensor:$part,
                       Weft_IndexTensor:$totals, Index:$size,
                       OptionalAttr<Weft_PositiveAttr>:$window,
                       UnitAttr:$evicts);
  let assemblyFormat = [{
    $past `,` $part `totals` $totals `size` $size attr-dict `:` type($past) `,`
    type($part) `,` type($totals) `to` type($result)
  }];
  let extraClassDeclaration = [{
    /// Builds the number of positions that each row keeps of its past.
    Value buildStarts(TensorBuilder &b);
    /// Builds the result by a gather, without the decomposition's branch.
    Value gatherRows(TensorBuilder &b);
  }];
}

def Weft_KVUpdateOp : Weft_OverwriteOp<"kv_update", [
    Weft_Answers<Weft_CompositeOp>, Weft_Answers<Weft_FactoredOp>,
    Weft_Answers<Weft_CostedOp>,
    Weft_OptsOutOf<[Weft_WeightedOp, Weft_PrecisionOp,
                    Weft_DifferentiableOp]>]> {
  let summary = "Writes new keys or values into a cache of a fixed size";
  let description = [{
    A `weft.insert` into a cache. The cache is an argument that `weft.tied` ties
    to a result, so that it is updated in place.

    `start` may be a tensor that broadcasts against the axes before `axis`, so
    that each row is written at its own place. With `clips`, such a write may
    reach outside the cache, and those positions are dropped.
  }];
  let arguments = (ins Weft_Tensor:$input, Weft_Tensor:$part,
                       Weft_Counts:$start, SI64Attr:$axis, UnitAttr:$clips);
  let assemblyFormat = [{
    $input `,` $part `axis` $axis `from` custom<Counts>($start, type($start))
    attr-dict `:` type($input) `,` type($part)
  }];
  let extraClassDeclaration = [{
    bool hasRowStarts() { return !getStart().getType().isIndex(); }
  }];
}

#endif // WEFT_DIALECT_CACHEOPS_TD
