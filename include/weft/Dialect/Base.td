//===- Base.td - The dialect, its enums and interfaces --------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_DIALECT_BASE_TD
#define WEFT_DIALECT_BASE_TD

include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"
include "mlir/Interfaces/SideEffectInterfaces.td"
include "weft/Dialect/Interfaces.td"

def Weft_Dialect : Dialect {
  let name = "weft";
  let cppNamespace = "::mlir::weft";
  let summary = "Transformer graphs: a few primitives and the ops made of them";
  let description = [{
    Values are ranked tensors and `index` sizes. Signless integers are signed,
    and `i1` is a boolean. An op that makes a dynamic size takes it as an
    `index` operand, computed with `tensor.dim` and `arith`. Control flow is `scf`.

    Floats of 8 bits or fewer and integers of 2 or 4 bits are only moved and
    cast. Each takes a byte.
  }];
  let hasOperationAttrVerify = 1;
  let hasRegionArgAttrVerify = 1;
  let hasRegionResultAttrVerify = 1;
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::func::FuncDialect",
    "::mlir::scf::SCFDialect", "::mlir::tensor::TensorDialect"
  ];
}

class Weft_Enum<string name, string summary, list<string> spellings,
                list<string> symbols>
    : I32EnumAttr<name, summary,
                  !foreach(i, !range(symbols),
                           I32EnumAttrCase<symbols[i], i, spellings[i]>)> {
  let cppNamespace = "::mlir::weft";
}

// Each spelling is the mnemonic of the op that applies the function.
def Weft_ScalarKind : Weft_Enum<"ScalarKind", "a function of scalars",
  ["neg", "abs", "exp", "log", "sqrt", "sin", "cos", "atan", "tanh", "erf",
   "sigmoid", "floor", "round", "gelu", "gelu_tanh", "silu", "not", "add",
   "sub", "mul", "div", "rem", "pow", "min", "max", "and", "or", "xor", "eq",
   "lt", "le", "select", "cast"],
  ["Neg", "Abs", "Exp", "Log", "Sqrt", "Sin", "Cos", "Atan", "Tanh", "Erf",
   "Sigmoid", "Floor", "Round", "Gelu", "GeluTanh", "Silu", "Not", "Add",
   "Sub", "Mul", "Div", "Rem", "Pow", "Min", "Max", "And", "Or", "Xor", "Eq",
   "Lt", "Le", "Select", "Cast"]>;

def Weft_Combiner : Weft_Enum<"Combiner", "how two elements become one",
  ["add", "mul", "min", "max"], ["Add", "Mul", "Min", "Max"]>;

def Weft_NormKind : Weft_Enum<"NormKind", "whether the mean is subtracted",
  ["rms", "layer"], ["RMS", "Layer"]>;

def Weft_RopeLayout : Weft_Enum<"RopeLayout", "which lanes form pairs",
  ["halves", "interleaved"], ["Halves", "Interleaved"]>;



def Weft_Activation : Weft_Enum<"Activation", "the function inside an expert",
  ["identity", "relu", "relu_squared", "gelu", "gelu_tanh", "silu"],
  ["Identity", "Relu", "ReluSquared", "Gelu", "GeluTanh", "Silu"]>;

def Weft_Float : AnyTypeOf<[F16, BF16, F32, F64]>;
def Weft_Integer : AnyTypeOf<[I8, I16, I32, I64, UI8, UI16, UI32, UI64]>;
def Weft_Storage : Type<CPred<"::mlir::weft::isStorageType($_self)">,
                        "narrow float or integer">;
def Weft_Tensor : RankedTensorOf<[Weft_Float, Weft_Integer, I1, Weft_Storage]>;
def Weft_ValueTensor : RankedTensorOf<[Weft_Float, Weft_Integer, I1]>;
def Weft_FloatTensor : RankedTensorOf<[Weft_Float]>;
def Weft_NumberTensor : RankedTensorOf<[Weft_Float, Weft_Integer]>;
def Weft_BitsTensor : RankedTensorOf<[Weft_Integer, I1]>;
def Weft_BoolTensor : RankedTensorOf<[I1]>;
def Weft_IndexTensor : RankedTensorOf<[I64]>;
// One number for all rows of a batch, or one for each.
def Weft_Counts : AnyTypeOf<[Index, Weft_IndexTensor]>;

class Weft_Op<string mnemonic, list<Trait> traits = []>
    : Op<Weft_Dialect, mnemonic, traits>;

class Weft_TensorOp<string mnemonic, list<Trait> traits = []>
    : Weft_Op<mnemonic, traits # [
        NoMemoryEffect, DeclareOpInterfaceMethods<Weft_SizedOp>]>;

class Weft_KeepsElementType<list<string> operands = ["input"]>
    : AllElementTypesMatch<operands # ["result"]>;

// An op whose result is `input`, with `part` in place of the positions from
// `start` on along `axis`.
class Weft_OverwriteOp<string mnemonic, list<Trait> traits = []>
    : Weft_TensorOp<mnemonic, traits # [
        AllTypesMatch<["input", "result"]>, Weft_KeepsElementType<["part"]>,
        Weft_Answers<Weft_StatefulOp>]> {
  let results = (outs Weft_Tensor:$result);
}

#endif // WEFT_DIALECT_BASE_TD
