//===- PlacementOps.td - Precision, ranks and stages ----------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_DIALECT_PLACEMENTOPS_TD
#define WEFT_DIALECT_PLACEMENTOPS_TD

include "mlir/IR/OpAsmInterface.td"
include "weft/Dialect/Base.td"

//===----------------------------------------------------------------------===//
// Regions
//===----------------------------------------------------------------------===//


def Weft_YieldOp : Weft_Op<"yield", [
    Pure, Terminator, ParentOneOf<["AutocastOp", "StageOp"]>]> {
  let summary = "The results of a region";
  let arguments = (ins Variadic<AnyType>:$values);
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
}

class Weft_RegionOp<string mnemonic, list<Trait> traits = []>
    : Weft_Op<mnemonic, traits # [SingleBlock, RecursiveMemoryEffects]> {
  let results = (outs Variadic<AnyType>:$outputs);
  let regions = (region SizedRegion<1>:$region);
  let hasRegionVerifier = 1;
}

def Weft_AutocastOp : Weft_RegionOp<"autocast", [NoRegionArguments]> {
  let summary = "Computation that may use a 16-bit type";
  let description = [{
    `--weft-lower-autocast` decides what in the region is narrowed. Tensors
    that are computed before the region are rounded only to be multiplied.
    Until then the region means what its ops do.
  }];
  let arguments = (ins TypeAttrOf<AnyTypeOf<[F16, BF16]>>:$narrowType);
  let assemblyFormat = [{
    $narrowType (`->` type($outputs)^)? attr-dict-with-keyword $region
  }];
}

def Weft_StageOp : Weft_RegionOp<"stage", [IsolatedFromAbove]> {
  let summary = "A stretch of work on one stage of a pipeline";
  let description = [{
    The region sees only its arguments. Several stretches may share a stage.
    The function's `weft.stages` says how many stages there are.
  }];
  let arguments = (ins ConfinedAttr<I64Attr, [IntNonNegative]>:$stage,
                       Variadic<Weft_Tensor>:$inputs);
  let assemblyFormat = [{
    $stage (` ` `(` $inputs^ `:` type($inputs) `)`)? (`->` type($outputs)^)?
    attr-dict-with-keyword $region
  }];
}

//===----------------------------------------------------------------------===//
// Ranks
//===----------------------------------------------------------------------===//


// All ranks run one program on tensors of the same shapes. The function's
// `weft.ranks` says how many there are.

class Weft_PartitionOp<string mnemonic>
    : Weft_TensorOp<mnemonic, [Weft_KeepsElementType<>]> {
  let arguments = (ins Weft_Tensor:$input, SI64Attr:$axis,
                       TypedArrayAttrBase<DenseI64ArrayAttr, "runs">:$parts);
  let results = (outs Weft_Tensor:$result);
  let assemblyFormat = [{
    $input `axis` $axis $parts attr-dict `:` type($input) `to` type($result)
  }];
  let hasVerifier = 1;
}

def Weft_ShardOp : Weft_PartitionOp<"shard"> {
  let summary = "Each rank's part of a tensor that all of them have";
  let description = [{
    `parts` lists for each rank the start and the length of each run of
    positions that it takes. A run that starts at -1 holds zeros. Of a weight,
    a rank stores only its part.
  }];
}

def Weft_AllGatherOp : Weft_PartitionOp<"all_gather"> {
  let summary = "The whole tensor, from each rank's part";
  let description = [{
    The inverse of a `weft.shard`. A position that several ranks hold is taken
    from the first of them.
  }];
}

def Weft_AllReduceOp : Weft_TensorOp<"all_reduce", [
    AllTypesMatch<["input", "result"]>]> {
  let summary = "The sum over all ranks";
  let description = [{
    The terms are added in f32 or wider, and every rank gets the same bits.
    Their order is that of the ranks, except through NCCL. Native code sums in
    the input's own buffer. With `rows` it computes a product in pieces of that
    many rows, and sends each while it computes the next.
  }];
  let arguments = (ins Weft_FloatTensor:$input,
                       OptionalAttr<ConfinedAttr<I64Attr, [IntPositive]>>:$rows);
  let results = (outs Weft_FloatTensor:$result);
  let assemblyFormat = "$input attr-dict `:` type($result)";
}

#endif // WEFT_DIALECT_PLACEMENTOPS_TD
