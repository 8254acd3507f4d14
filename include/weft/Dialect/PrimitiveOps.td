//===- PrimitiveOps.td - Data, sizes, layout and sums ---------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_DIALECT_PRIMITIVEOPS_TD
#define WEFT_DIALECT_PRIMITIVEOPS_TD

include "mlir/IR/BuiltinAttributes.td"
include "weft/Dialect/Base.td"

//===----------------------------------------------------------------------===//
// Data
//===----------------------------------------------------------------------===//

def Weft_ConstantOp : Weft_TensorOp<"constant", [
    ConstantLike, AllTypesMatch<["value", "result"]>]> {
  let summary = "A tensor whose elements stand in the IR";
  let description = [{
    With `parameter`, it is a small weight of that name. Normalising drops the
    name, unless `--weft-free-parameters` has made a `weft.weight` of it.
  }];
  let arguments = (ins Builtin_DenseIntOrFPElementsAttr:$value,
                       OptionalAttr<StrAttr>:$parameter);
  let results = (outs Weft_Tensor:$result);
  let assemblyFormat = "attr-dict $value (`parameter` $parameter^)?";
  let builders = [
    OpBuilder<(ins "Type":$type, "DenseIntOrFPElementsAttr":$value),
              "build($_builder, $_state, type, value, StringAttr());">
  ];
  let hasFolder = 1;
}

def Weft_WeightOp : Weft_TensorOp<"weight", [
    AllTypesMatch<["value", "result"]>]> {
  let summary = "A named tensor whose elements stay in a mapped file";
  let description = [{
    The elements are row-major and little-endian, with a byte for each boolean,
    and need not be aligned. Folding never copies a weight: a transpose or a
    slice of one stays in the IR, and a back end reads through it.

    Two marks concern only training. With `parameter`, it is another weight, of
    that name, which starts with the same elements. A `fixed` one is never
    learned.
  }];
  let arguments = (ins Builtin_DenseResourceElementsAttr:$value,
                       OptionalAttr<StrAttr>:$parameter, UnitAttr:$fixed);
  let results = (outs Weft_Tensor:$result);
  let assemblyFormat = [{
    attr-dict $value (`parameter` $parameter^)? (`fixed` $fixed^)?
  }];
  let builders = [
    OpBuilder<(ins "Type":$type, "DenseResourceElementsAttr":$value),
              "build($_builder, $_state, type, value, StringAttr());">
  ];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    StringRef getWeightName() { return getValue().getRawHandle().getKey(); }
    /// Returns false if the IR was read without its side file.
    bool hasData() { return getValue().getRawHandle().getBlob(); }
  }];
}

def Weft_IotaOp : Weft_TensorOp<"iota"> {
  let summary = "The vector 0, 1, 2 and so on";
  let arguments = (ins Variadic<Index>:$sizes);
  let results = (outs RankedTensorOf<[I64], [HasAnyRankOfPred<[1]>]>:$result);
  let assemblyFormat = "(`sizes` `(` $sizes^ `)`)? attr-dict `:` type($result)";
}

def Weft_OpaqueValue : AnyTypeOf<[Weft_Tensor, NoneType]>;

def Weft_OpaqueOp : Weft_Op<"opaque"> {
  let summary = "An operator of the source format that Weft does not know";
  let description = [{
    `payload` is what the importer needs to write the operator out again. No
    pass looks into it, and native code refuses it. A value whose type is not
    known has the type `none`. The operator may be random, so its results count
    as fresh, and two equal ops are never merged.
  }];
  let arguments = (ins StrAttr:$operatorName,
                       Variadic<Weft_OpaqueValue>:$inputs, StrAttr:$payload);
  let results = (outs Res<Variadic<Weft_OpaqueValue>, "", [MemAlloc]>:$outputs);
  let assemblyFormat = [{
    $operatorName `(` $inputs `)` attr-dict `:`
    functional-type($inputs, $outputs)
  }];
}

//===----------------------------------------------------------------------===//
// Sizes
//===----------------------------------------------------------------------===//

def Weft_FromSizeOp : Weft_TensorOp<"from_size"> {
  let summary = "A size, as a tensor of rank 0";
  let arguments = (ins Index:$size);
  let results = (outs 0DTensorOf<[I64]>:$result);
  let assemblyFormat = "$size attr-dict `:` type($result)";
}

def Weft_ToSizeOp : Weft_Op<"to_size", [NoMemoryEffect]> {
  let summary = "A size that depends on data";
  let arguments = (ins 0DTensorOf<[I64]>:$input);
  let results = (outs Index:$result);
  let assemblyFormat = "$input attr-dict `:` type($input)";
}

def Weft_AssumeOp : Weft_Op<"assume"> {
  let summary = "Two sizes that must be equal";
  let description = [{
    Passes take the equality as a fact throughout the op's block. A run in which
    it does not hold ends with `message`. Assumptions stand as early in their
    block as they can, so those about the inputs form one list at the entry.

    The message is followed by the two sizes, unless they only encode a
    condition: if `rhs` is the constant 0, or with `condition`. With
    `delegated`, an operator that is passed through checks the same itself.
  }];
  let arguments = (ins Index:$lhs, Index:$rhs, StrAttr:$message,
                       UnitAttr:$condition, UnitAttr:$delegated);
  let assemblyFormat = "$lhs `,` $rhs `,` $message attr-dict";
}

//===----------------------------------------------------------------------===//
// Layout
//===----------------------------------------------------------------------===//

class Weft_ResizeOp<string mnemonic>
    : Weft_TensorOp<mnemonic, [Weft_KeepsElementType<>]> {
  let arguments = (ins Weft_Tensor:$input, Variadic<Index>:$sizes);
  let results = (outs Weft_Tensor:$result);
  let assemblyFormat = [{
    $input (`sizes` `(` $sizes^ `)`)? attr-dict `:`
    type($input) `to` type($result)
  }];
}

def Weft_ReshapeOp : Weft_ResizeOp<"reshape"> {
  let summary = "The same elements in the same order, in another shape";
}

def Weft_BroadcastOp : Weft_ResizeOp<"broadcast"> {
  let summary = "Repetition along new leading axes and axes of size 1";
  let description = [{
    Only an axis whose size is 1 in the input's type is repeated.
  }];
}

def Weft_TransposeOp : Weft_TensorOp<"transpose", [Weft_KeepsElementType<>]> {
  let summary = "Axis i of the result is axis `permutation[i]` of the input";
  let arguments = (ins Weft_Tensor:$input, DenseI64ArrayAttr:$permutation);
  let results = (outs Weft_Tensor:$result);
  let assemblyFormat = [{
    $input $permutation attr-dict `:` type($input) `to` type($result)
  }];
}

def Weft_SliceOp : Weft_TensorOp<"slice", [Weft_KeepsElementType<>]> {
  let summary = "Evenly spaced positions along one axis";
  let description = [{
    Position i of the result is position `start + i * step` of the input, which
    must exist. `sizes` holds the result's size on `axis` if that is dynamic.
  }];
  let arguments = (ins Weft_Tensor:$input, Index:$start, Variadic<Index>:$sizes,
                       SI64Attr:$axis, DefaultValuedAttr<SI64Attr, "1">:$step);
  let results = (outs Weft_Tensor:$result);
  let assemblyFormat = [{
    $input `axis` $axis `from` $start (`step` $step^)?
    (`sizes` `(` $sizes^ `)`)? attr-dict `:` type($input) `to` type($result)
  }];
}

def Weft_InsertOp : Weft_OverwriteOp<"insert"> {
  let summary = "A copy of `input` in which `part` replaces a slice";
  let description = [{
    The slice starts at `start` along `axis`, and must exist. Where nothing else
    reads an input that is the state of a loop or of the function, native code
    writes in place.
  }];
  let arguments = (ins Weft_Tensor:$input, Weft_Tensor:$part, Index:$start,
                       SI64Attr:$axis);
  let assemblyFormat = [{
    $input `,` $part `axis` $axis `from` $start attr-dict `:` type($input) `,`
    type($part)
  }];
}

def Weft_ConcatOp : Weft_TensorOp<"concat", [
    SameOperandsAndResultElementType]> {
  let summary = "Tensors joined along one axis";
  let arguments = (ins Variadic<Weft_Tensor>:$inputs, SI64Attr:$axis);
  let results = (outs Weft_Tensor:$result);
  let assemblyFormat = [{
    $inputs `axis` $axis attr-dict `:` type($inputs) `to` type($result)
  }];
}

//===----------------------------------------------------------------------===//
// Indexing
//===----------------------------------------------------------------------===//

def Weft_GatherOp : Weft_TensorOp<"gather", [Weft_KeepsElementType<>]> {
  let summary = "NumPy's `input[:, ..., i, j, ...]`";
  let description = [{
    The index tensors share one shape and address consecutive axes, starting at
    `axis`; that shape replaces those axes. A negative index counts from the
    end, and one outside [-size, size) ends the run with an error.
  }];
  let arguments = (ins Weft_Tensor:$input, Variadic<Weft_IndexTensor>:$indices,
                       SI64Attr:$axis);
  let results = (outs Weft_Tensor:$result);
  let assemblyFormat = [{
    $input `[` $indices `]` `axis` $axis attr-dict `:`
    type($input) `,` type($indices) `to` type($result)
  }];
}

def Weft_ScatterOp : Weft_TensorOp<"scatter", [
    AllTypesMatch<["input", "result"]>, Weft_KeepsElementType<["updates"]>]> {
  let summary = "A copy of `input` in which `input[i, j, ...] = updates`";
  let description = [{
    Indices are as in a `weft.gather` at axis 0. Updates are applied in order,
    or in any order through `combiner` if there is one.
  }];
  let arguments = (ins Weft_Tensor:$input, Variadic<Weft_IndexTensor>:$indices,
                       Weft_Tensor:$updates,
                       OptionalAttr<Weft_Combiner>:$combiner);
  let results = (outs Weft_Tensor:$result);
  let assemblyFormat = [{
    $input `[` $indices `]` `,` $updates (`with` $combiner^)? attr-dict `:`
    type($input) `,` `[` type($indices) `]` `,` type($updates)
  }];
}

def Weft_TopKOp : Weft_TensorOp<"top_k"> {
  let summary = "Where the extreme elements of each row are, in order";
  let description = [{
    Works along the last axis, whose size in the result is the number taken. Of
    equal elements the earlier comes first. NaN is larger than any number.
  }];
  let arguments = (ins Weft_NumberTensor:$input, Variadic<Index>:$sizes,
                       UnitAttr:$smallest);
  let results = (outs Weft_IndexTensor:$result);
  let assemblyFormat = [{
    $input (`smallest` $smallest^)? (`sizes` `(` $sizes^ `)`)? attr-dict `:`
    type($input) `to` type($result)
  }];
}

//===----------------------------------------------------------------------===//
// Sums. All of them accumulate 16-bit floats in f32.
//===----------------------------------------------------------------------===//

def Weft_ReduceOp : Weft_TensorOp<"reduce", [Weft_KeepsElementType<>]> {
  let summary = "Combines all elements along some axes, which keep size 1";
  let arguments = (ins Weft_Combiner:$combiner, Weft_NumberTensor:$input,
                       DenseI64ArrayAttr:$axes);
  let results = (outs Weft_NumberTensor:$result);
  let assemblyFormat = [{
    $combiner $input `over` $axes attr-dict `:` type($input) `to` type($result)
  }];
}

def Weft_ScanOp : Weft_TensorOp<"scan", [AllTypesMatch<["input", "result"]>]> {
  let summary = "Combines each element with all before it on the last axis";
  let arguments = (ins Weft_Combiner:$combiner, Weft_NumberTensor:$input);
  let results = (outs Weft_NumberTensor:$result);
  let assemblyFormat = "$combiner $input attr-dict `:` type($result)";
}

def Weft_MatmulOp : Weft_TensorOp<"matmul", [
    Weft_KeepsElementType<["lhs", "rhs"]>]> {
  let summary = "Matrix products, over leading axes of equal sizes";
  let arguments = (ins Weft_NumberTensor:$lhs, Weft_NumberTensor:$rhs);
  let results = (outs Weft_NumberTensor:$result);
  let assemblyFormat = [{
    $lhs `,` $rhs attr-dict `:` type($lhs) `,` type($rhs) `to` type($result)
  }];
}

#endif // WEFT_DIALECT_PRIMITIVEOPS_TD
