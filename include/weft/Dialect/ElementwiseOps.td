//===- ElementwiseOps.td - Scalar functions of tensors --------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// None of these broadcasts: all operands have the shape of the result.
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_DIALECT_ELEMENTWISEOPS_TD
#define WEFT_DIALECT_ELEMENTWISEOPS_TD

include "mlir/Interfaces/InferTypeOpInterface.td"
include "weft/Dialect/Base.td"

class Weft_MapOp<string mnemonic, string text, list<Trait> traits>
    : Weft_TensorOp<mnemonic, traits # [Weft_ElementwiseOp]> {
  let summary = text;
  let extraClassDeclaration = [{
    ScalarKind getScalarKind() { return ScalarKind::}]
      # !subst("Op", "", !subst("Weft_", "", NAME)) # [{; }
  }];
  let extraClassDefinition = [{
    FailureOr<Shape> $cppClass::inferShape(ShapeQuery &query) {
      return detail::inferElementwiseShape(*this, query);
    }
  }];
}

class Weft_UnaryOp<string mnemonic, string text, Type type = Weft_FloatTensor>
    : Weft_MapOp<mnemonic, text, [AllTypesMatch<["input", "result"]>]> {
  let arguments = (ins type:$input);
  let results = (outs type:$result);
  let assemblyFormat = "$input attr-dict `:` type($result)";
}

class Weft_BinaryOp<string mnemonic, string text,
                    Type type = Weft_NumberTensor>
    : Weft_MapOp<mnemonic, text, [AllTypesMatch<["lhs", "rhs", "result"]>]> {
  let arguments = (ins type:$lhs, type:$rhs);
  let results = (outs type:$result);
  let assemblyFormat = "$lhs `,` $rhs attr-dict `:` type($result)";
}

class Weft_BooleansLike<string source, string booleans>
    : TypesMatchWith<booleans # " holds booleans in the shape of " # source,
                     source, booleans, "detail::getBooleansLike($_self)">;

class Weft_CompareOp<string mnemonic, string text,
                     Type type = Weft_NumberTensor>
    : Weft_MapOp<mnemonic, text, [AllTypesMatch<["lhs", "rhs"]>,
                                  Weft_BooleansLike<"lhs", "result">]> {
  let arguments = (ins type:$lhs, type:$rhs);
  let results = (outs Weft_BoolTensor:$result);
  let assemblyFormat = "$lhs `,` $rhs attr-dict `:` type($lhs)";
}

def Weft_NegOp : Weft_UnaryOp<"neg", "Negation", Weft_NumberTensor>;
def Weft_AbsOp : Weft_UnaryOp<"abs", "Magnitude", Weft_NumberTensor>;
def Weft_ExpOp : Weft_UnaryOp<"exp", "Exponential">;
def Weft_LogOp : Weft_UnaryOp<"log", "Natural logarithm">;
def Weft_SqrtOp : Weft_UnaryOp<"sqrt", "Square root">;
def Weft_SinOp : Weft_UnaryOp<"sin", "Sine">;
def Weft_CosOp : Weft_UnaryOp<"cos", "Cosine">;
def Weft_AtanOp : Weft_UnaryOp<"atan", "Inverse tangent">;
def Weft_TanhOp : Weft_UnaryOp<"tanh", "Hyperbolic tangent">;
def Weft_ErfOp : Weft_UnaryOp<"erf", "Error function">;
def Weft_SigmoidOp : Weft_UnaryOp<"sigmoid", "Logistic function">;
def Weft_FloorOp : Weft_UnaryOp<"floor", "Rounding down">;
def Weft_RoundOp : Weft_UnaryOp<"round", "Rounding, with ties to even">;
def Weft_GeluOp : Weft_UnaryOp<"gelu", "`x / 2 * (1 + erf(x / sqrt(2)))`">;
def Weft_GeluTanhOp : Weft_UnaryOp<"gelu_tanh", "GELU, approximated by tanh">;
def Weft_SiluOp : Weft_UnaryOp<"silu", "`x * sigmoid(x)`">;
def Weft_NotOp : Weft_UnaryOp<"not", "Bitwise complement", Weft_BitsTensor>;

def Weft_AddOp : Weft_BinaryOp<"add", "Sum">;
def Weft_SubOp : Weft_BinaryOp<"sub", "Difference">;
def Weft_MulOp : Weft_BinaryOp<"mul", "Product">;
def Weft_DivOp : Weft_BinaryOp<"div",
  "Quotient; integers truncate, and give 0 for a divisor of 0">;
def Weft_RemOp : Weft_BinaryOp<"rem", "Remainder, with the dividend's sign">;
def Weft_PowOp : Weft_BinaryOp<"pow", "Power", Weft_FloatTensor>;
def Weft_MinOp : Weft_BinaryOp<"min", "Minimum; NaN if either is NaN">;
def Weft_MaxOp : Weft_BinaryOp<"max", "Maximum; NaN if either is NaN">;
def Weft_AndOp : Weft_BinaryOp<"and", "Bitwise and", Weft_BitsTensor>;
def Weft_OrOp : Weft_BinaryOp<"or", "Bitwise or", Weft_BitsTensor>;
def Weft_XorOp : Weft_BinaryOp<"xor", "Bitwise exclusive or", Weft_BitsTensor>;

def Weft_EqOp : Weft_CompareOp<"eq", "Equality; false for NaN",
                               Weft_ValueTensor>;
def Weft_LtOp : Weft_CompareOp<"lt", "Less than; false for NaN">;
def Weft_LeOp : Weft_CompareOp<"le", "Less than or equal; false for NaN">;

def Weft_SelectOp : Weft_MapOp<"select", "A choice for each element", [
    AllTypesMatch<["ifTrue", "ifFalse", "result"]>,
    Weft_BooleansLike<"result", "condition">]> {
  let arguments = (ins Weft_BoolTensor:$condition, Weft_Tensor:$ifTrue,
                       Weft_Tensor:$ifFalse);
  let results = (outs Weft_Tensor:$result);
  let assemblyFormat = [{
    $condition `,` $ifTrue `,` $ifFalse attr-dict `:` type($result)
  }];
}

def Weft_CastOp : Weft_MapOp<"cast", "Conversion to another element type",
                             [AllShapesMatch<["input", "result"]>]> {
  let description = [{
    Floats round to the nearest float and truncate to integers. Whatever is not zero becomes true. What is too large for a float becomes infinity, or
    NaN if it has none, or else its largest value. `f8E8M0FNU` rounds up.
  }];
  let arguments = (ins Weft_Tensor:$input);
  let results = (outs Weft_Tensor:$result);
  let assemblyFormat = "$input attr-dict `:` type($input) `to` type($result)";
}

#endif // WEFT_DIALECT_ELEMENTWISEOPS_TD
