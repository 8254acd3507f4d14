//===- Ops.td - Dispatches, buffers and launches --------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_EXEC_OPS_TD
#define WEFT_EXEC_OPS_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/OpBase.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Exec_Dialect : Dialect {
  let name = "exec";
  let cppNamespace = "::mlir::weft::exec";
  let summary = "What a back end runs: kernels, and the buffers between them";
  let description = [{
    `exec.dispatch` groups tensor ops into kernels. The other ops then replace
    the tensors, in a function with the attribute `exec.host`. Its arguments
    stay tensors, for their sizes. Control flow is `scf`, and sizes are `index`
    values whose `arith` saturates, so that an absurd size fails to be allocated.
    Kernels that Weft generates are functions of memrefs, with the attribute
    `exec.kernel`.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::func::FuncDialect",
    "::mlir::scf::SCFDialect", "::mlir::tensor::TensorDialect"
  ];
  let useDefaultTypePrinterParser = 1;
}

//===----------------------------------------------------------------------===//
// Types
//===----------------------------------------------------------------------===//

class Exec_Type<string name, string spelling, string text>
    : TypeDef<Exec_Dialect, name> {
  let mnemonic = spelling;
  let summary = text;
}

def Exec_Buffer : Exec_Type<"Buffer", "buffer", "memory of the device"> {
  let builderCall = "$_builder.getType<::mlir::weft::exec::BufferType>()";
}

def Exec_Kernel : Exec_Type<"Kernel", "kernel", "a kernel that another calls"> {
  let builderCall = "$_builder.getType<::mlir::weft::exec::KernelType>()";
}

def Exec_View : Exec_Type<"View", "view", "strided elements of a buffer"> {
  let parameters = (ins "unsigned":$rank, "::mlir::Type":$element);
  let assemblyFormat = "`<` $rank `,` $element `>`";
}

def Exec_Address : Type<And<[Exec_View.predicate, CPred<
    "::llvm::cast<::mlir::weft::exec::ViewType>($_self).getRank() == 0">]>,
    "view of rank 0", "::mlir::weft::exec::ViewType">;

def Exec_Argument : AnyTypeOf<[Exec_View, Exec_Kernel, Index, F64]>;

class Exec_Op<string mnemonic, list<Trait> traits = []>
    : Op<Exec_Dialect, mnemonic, traits>;

//===----------------------------------------------------------------------===//
// Dispatches
//===----------------------------------------------------------------------===//

def Exec_DispatchOp : Exec_Op<"dispatch", [
    NoRegionArguments, RecursiveMemoryEffects, SingleBlock]> {
  let summary = "Tensor ops that one kernel computes";
  let description = [{
    `kernel` is "generated", "copy", or one of the target's own. `layouts` says
    how that reads each weight, or each cache.
  }];
  let arguments = (ins StrAttr:$kernel, OptionalAttr<StrArrayAttr>:$layouts);
  let results = (outs Variadic<AnyRankedTensor>:$outputs);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    $kernel (`layouts` $layouts^)? attr-dict-with-keyword `->` type($outputs)
    $region
  }];
  let hasRegionVerifier = 1;
}

def Exec_YieldOp : Exec_Op<"yield", [
    HasParent<"DispatchOp">, Pure, Terminator]> {
  let summary = "The results of a dispatch";
  let arguments = (ins Variadic<AnyRankedTensor>:$values);
  let assemblyFormat = "$values attr-dict `:` type($values)";
}

//===----------------------------------------------------------------------===//
// Buffers
//===----------------------------------------------------------------------===//

def Exec_InputOp : Exec_Op<"input", [Pure]> {
  let summary = "The caller's memory for an argument";
  let arguments = (ins AnyRankedTensor:$tensor);
  let results = (outs Exec_Buffer:$result);
  let assemblyFormat = "$tensor attr-dict `:` type($tensor)";
}

// The memory plan gives an `offset` to each that the model's file holds.
class Exec_StoredOp<string mnemonic, dag own>
    : Exec_Op<mnemonic, [NoMemoryEffect]> {
  let arguments = !con(own, (ins I64Attr:$bytes, OptionalAttr<I64Attr>:$offset));
  let results = (outs Exec_Buffer:$result);
}

def Exec_ConstantOp : Exec_StoredOp<"constant", (ins ElementsAttr:$value)> {
  let summary = "A weight or a constant, dense and row-major";
  let assemblyFormat = "attr-dict $value";
}

def Exec_ShardOp : Exec_StoredOp<"shard", (ins
    Exec_Buffer:$whole, I64Attr:$axis, ArrayAttr:$parts)> {
  let summary = "Each rank's part of a constant, as in `weft.shard`";
  let assemblyFormat = "$whole `axis` $axis $parts attr-dict";
}

def Exec_PackOp : Exec_StoredOp<"pack", (ins
    Variadic<Exec_Buffer>:$sources, StrAttr:$layout,
    DictionaryAttr:$parameters)> {
  let summary = "Constants in a layout of the target's, made when it compiles";
  let assemblyFormat = "$layout `(` $sources `)` $parameters attr-dict";
}

def Exec_AllocOp : Exec_Op<"alloc"> {
  let summary = "A buffer for results";
  let description = [{
    It is an `output`, or else the memory plan gives it a `slot`. That is one of
    the arena's or, if the buffer is `late`, memory that is reserved only here,
    as its size depends on data. Without `bytes`, `exec.resize` gives it a size.
  }];
  let arguments = (ins Optional<Index>:$bytes, UnitAttr:$late,
                       OptionalAttr<I64Attr>:$output,
                       OptionalAttr<I64Attr>:$slot);
  let results = (outs Exec_Buffer:$result);
  let assemblyFormat = [{
    ($bytes^)? (`late` $late^)? (`output` $output^)? (`slot` $slot^)? attr-dict
  }];
}

def Exec_ResizeOp : Exec_Op<"resize"> {
  let summary = "Gives a late buffer a size, and drops its contents";
  let arguments = (ins Exec_Buffer:$buffer, Index:$bytes);
  let assemblyFormat = "$buffer `,` $bytes attr-dict";
}

def Exec_ArenaOp : Exec_Op<"arena"> {
  let summary = "Reserves slots of these numbers of bytes";
  let arguments = (ins Variadic<Index>:$slots);
  let assemblyFormat = "`(` $slots `)` attr-dict";
}

def Exec_ViewOp : Exec_Op<"view", [Pure, SameVariadicOperandSize]> {
  let summary = "Elements of a buffer; the offset and strides count elements";
  let arguments = (ins Exec_Buffer:$buffer, Index:$offset,
                       Variadic<Index>:$sizes, Variadic<Index>:$strides);
  let results = (outs Exec_View:$result);
  let assemblyFormat = [{
    $buffer `[` $offset `]` `[` $sizes `]` `[` $strides `]` attr-dict `:`
    qualified(type($result))
  }];
  let hasVerifier = 1;
}

def Exec_AbsentOp : Exec_Op<"absent", [Pure]> {
  let summary = "Stands for a view that a kernel can do without";
  let results = (outs Exec_View:$result);
  let assemblyFormat = "attr-dict `:` qualified(type($result))";
}

def Exec_ResultOp : Exec_Op<"result"> {
  let summary = "The sizes of an output";
  let description = [{
    If it comes before the output's `exec.alloc`, that may be the caller's
    memory.
  }];
  let arguments = (ins I64Attr:$output, Variadic<Index>:$sizes);
  let assemblyFormat = "$output `[` $sizes `]` attr-dict";
}

//===----------------------------------------------------------------------===//
// Work
//===----------------------------------------------------------------------===//

def Exec_KernelOp : Exec_Op<"kernel", [Pure]> {
  let summary = "A generated kernel as an argument, such as an epilogue";
  let arguments = (ins FlatSymbolRefAttr:$kernel);
  let results = (outs Exec_Kernel:$result);
  let assemblyFormat = "$kernel attr-dict";
}

def Exec_LaunchOp : Exec_Op<"launch"> {
  let summary = "Runs a generated kernel, or one of the runtime's";
  let description = [{
    It is dropped if nothing needs the buffer that it `writes`. `work` estimates
    its operations.
  }];
  let arguments = (ins FlatSymbolRefAttr:$kernel, Exec_Buffer:$written,
                       Index:$work, Variadic<Exec_Argument>:$arguments);
  let assemblyFormat = [{
    $kernel `(` $arguments `)` `writes` $written `work` $work attr-dict `:`
    `(` type($arguments) `)`
  }];
}

def Exec_CheckEqualOp : Exec_Op<"check_equal"> {
  let summary = "Ends the run unless two sizes are equal";
  let arguments = (ins Index:$lhs, Index:$rhs, StrAttr:$message,
                       UnitAttr:$shows_sizes);
  let assemblyFormat = "$lhs `,` $rhs `,` $message attr-dict";
}

def Exec_CheckIndicesOp : Exec_Op<"check_indices"> {
  let summary = "Ends the run unless `count` indices lie in [-length, length)";
  let arguments = (ins Exec_Address:$indices, Index:$count, Index:$length,
                       StrAttr:$message);
  let assemblyFormat = [{
    $indices `,` $count `,` $length `,` $message attr-dict `:`
    qualified(type($indices))
  }];
}

def Exec_ReadSizeOp : Exec_Op<"read_size"> {
  let summary = "Waits for an i64 in a buffer, and gives it as a size";
  let arguments = (ins Exec_Address:$source);
  let results = (outs Index:$result);
  let assemblyFormat = "$source attr-dict `:` qualified(type($source))";
}

// Each calls the function of its name in weft/Runtime/ABI.h.
class Exec_RuntimeOp<string mnemonic, string text, dag operands>
    : Exec_Op<mnemonic> {
  let summary = text;
  let arguments = operands;
  let assemblyFormat = "operands attr-dict `:` type(operands)";
}

def Exec_StartAllReduceOp : Exec_RuntimeOp<"start_all_reduce",
    "Starts to sum dense elements over the shards, in place",
    (ins Exec_Address:$data, Index:$count, Index:$elementBytes)>;

def Exec_FinishAllReduceOp : Exec_RuntimeOp<"finish_all_reduce",
    "Waits for that sum", (ins Exec_Address:$data)>;

def Exec_AverageReplicasOp : Exec_RuntimeOp<"average_replicas",
    "Replaces floats by their mean over the replicas",
    (ins Exec_Address:$data, Index:$count)>;

def Exec_AllGatherOp : Exec_RuntimeOp<"all_gather",
    "Joins each shard's runs of positions into whole rows",
    (ins Exec_Address:$part, Exec_Address:$whole, Index:$rows,
         Index:$partRowBytes, Index:$wholeRowBytes, Index:$positionBytes,
         Index:$runCount, Exec_Address:$runs)>;

def Exec_ReleaseWeightsOp : Exec_RuntimeOp<"release_weights",
    "Says that some constants will not be read again soon",
    (ins Exec_Address:$data, Index:$bytes)>;

#endif // WEFT_EXEC_OPS_TD
