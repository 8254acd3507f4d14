//===- QuantizationOps.td - Ops on narrow numbers -------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_DIALECT_QUANTIZATIONOPS_TD
#define WEFT_DIALECT_QUANTIZATIONOPS_TD

include "weft/Dialect/CompositeOps.td"

def Weft_DequantizeOp : Weft_DecomposedOp<"dequantize", [
    Weft_Answers<Weft_DifferentiableOp, ["differentiate"]>,
    Weft_OptsOutOf<[Weft_FactoredOp, Weft_WeightedOp, Weft_PrecisionOp,
                    Weft_CostedOp, Weft_StatefulOp]>]> {
  let summary = "A matrix that is stored as narrow values and scales";
  let description = [{
    Each element is `(value - zero point) * scale`. The elements of a block,
    which has `block[0]` rows and `block[1]` columns, share one scale and one
    zero point. The last blocks may be short.

    The values are `i8`, `ui8` or `f8E4M3FN`. With 2 or 4 `bits` several
    integers share a byte, the first in its lowest bits, and each row starts a
    new byte. Zero points are floats, or integers that are stored as the values
    are. Without them the zero point is `zero`.

    Native code keeps the weight of a linear or an embedding packed.
  }];
  let arguments = (ins RankedTensorOf<[I8, UI8, F8E4M3FN]>:$values,
                       Weft_FloatTensor:$scales,
                       Optional<Weft_NumberTensor>:$zeroPoints,
                       DenseI64ArrayAttr:$block,
                       DefaultValuedAttr<SI64Attr, "8">:$bits,
                       DefaultValuedAttr<SI64Attr, "0">:$zero);
  let assemblyFormat = [{
    $values `,` $scales
    (`zero_points` `(` $zeroPoints^ `:` type($zeroPoints) `)`)?
    `block` $block attr-dict
    `:` type($values) `,` type($scales) `to` type($result)
  }];
}

def Weft_FakeQuantizeOp : Weft_DecomposedOp<"fake_quantize", [
    AllTypesMatch<["input", "result"]>, Weft_Answers<Weft_FactoredOp>,
    Weft_Answers<Weft_PrecisionOp>,
    Weft_Answers<Weft_DifferentiableOp, ["differentiate"]>,
    Weft_OptsOutOf<[Weft_WeightedOp, Weft_CostedOp, Weft_StatefulOp]>]> {
  let summary = "Activations, rounded to 8 bits and scaled back";
  let description = [{
    Each row, or each `block` elements of it, is scaled so that its largest
    magnitude is the largest `narrowType` (127 or 448), rounded to the nearest,
    and scaled back. A column in which some magnitude is above `threshold`
    stays as it is, and has no say in the scales. Which columns those are
    depends on the rows that are computed together.

    A CPU multiplies the integers with those of a `weft.dequantize`.
  }];
  let arguments = (ins Weft_FloatTensor:$input,
                       TypeAttrOf<AnyTypeOf<[I8, F8E4M3FN]>>:$narrowType,
                       OptionalAttr<Weft_PositiveAttr>:$block,
                       OptionalAttr<F32Attr>:$threshold);
  let assemblyFormat = [{
    $input `to` $narrowType attr-dict `:` type($result)
  }];
}

def Weft_HadamardOp : Weft_DecomposedOp<"hadamard", [
    AllTypesMatch<["input", "result"]>, Weft_Answers<Weft_FactoredOp>,
    Weft_Answers<Weft_PrecisionOp>,
    Weft_Answers<Weft_DifferentiableOp, ["differentiate"]>,
    Weft_OptsOutOf<[Weft_WeightedOp, Weft_CostedOp, Weft_StatefulOp]>]> {
  let summary = "An orthogonal transform that spreads outliers over a block";
  let description = [{
    Multiplies each `block` elements along `axis` by Sylvester's Hadamard matrix
    over `sqrt(block)`. Row k of that matrix is negated if k has an odd number
    of adjacent pairs of set bits, which spreads a constant offset too.

    A product keeps its value if both factors are transformed along the summed
    axis. `block` is a power of two that divides the size of that axis.
  }];
  let arguments = (ins Weft_FloatTensor:$input, I64Attr:$axis,
                       Weft_PositiveAttr:$block);
  let assemblyFormat = [{
    $input `axis` $axis `block` $block attr-dict `:` type($result)
  }];
  let extraClassDeclaration = [{
    static bool negatesRow(uint64_t row) {
      return llvm::popcount(row & row >> 1) % 2;
    }
  }];
}

#endif // WEFT_DIALECT_QUANTIZATIONOPS_TD
