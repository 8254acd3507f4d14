//===- CompositeOps.td - Ops defined by a decomposition -------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_DIALECT_COMPOSITEOPS_TD
#define WEFT_DIALECT_COMPOSITEOPS_TD

include "weft/Dialect/Base.td"

class Weft_DecomposedOp<string mnemonic, list<Trait> traits = []>
    : Weft_TensorOp<mnemonic,
                    traits # [DeclareOpInterfaceMethods<Weft_CompositeOp>]> {
  let results = (outs Weft_FloatTensor:$result);
}

def Weft_PositiveAttr : ConfinedAttr<I64Attr, [IntPositive]>;

def Weft_RopeOp : Weft_DecomposedOp<"rope", [
    AllTypesMatch<["input", "result"]>, AllTypesMatch<["cos", "sin"]>,
    Weft_Answers<Weft_FactoredOp>,
    Weft_Answers<Weft_PrecisionOp, ["getOperandRole"]>,
    Weft_Answers<Weft_DifferentiableOp, ["differentiate"]>,
    Weft_OptsOutOf<[Weft_WeightedOp, Weft_CostedOp, Weft_StatefulOp]>]> {
  let summary = "Rotary position embedding";
  let description = [{
    Computes `x * cos + turn(x) * sin` on the first `width` lanes of the last
    axis, in the tables' element type. The other lanes pass through. `turn` maps
    each pair of lanes (a, b) to (-b, a), or to (b, -a) if `reversed`.

    The tables have the input's rank and broadcast against it. Their last axis
    has an entry for each lane, or one for each pair. With `positions` they are
    instead matrices, whose rows `positions` picks; it broadcasts against all
    but the last axis of the input.
  }];
  let arguments = (ins Weft_RopeLayout:$layout, Weft_FloatTensor:$input,
                       Weft_FloatTensor:$cos, Weft_FloatTensor:$sin,
                       Optional<Weft_IndexTensor>:$positions, SI64Attr:$width,
                       UnitAttr:$reversed);
  let assemblyFormat = [{
    $layout $input `,` $cos `,` $sin
    (`positions` `(` $positions^ `:` type($positions) `)`)? `width` $width
    (`reversed` $reversed^)? attr-dict `:` type($input) `,` type($cos)
  }];
  let extraClassDeclaration = [{
    /// Returns true if the two lanes of a pair share their table entries.
    bool hasPairTables() {
      return getCos().getType().getShape().back() != getWidth();
    }
  }];
}

def Weft_AttentionOp : Weft_DecomposedOp<"attention", [
    AttrSizedOperandSegments,
    Weft_KeepsElementType<["query", "key", "value"]>,
    Weft_Answers<Weft_FactoredOp>,
    Weft_Answers<Weft_PrecisionOp, ["getOperandRole", "estimateReach",
                                    "normalizes", "takesMasks"]>,
    Weft_Answers<Weft_CostedOp, ["isProduct"]>,
    Weft_Answers<Weft_DifferentiableOp, ["simplifyForTraining",
                                         "differentiate"]>,
    Weft_OptsOutOf<[Weft_WeightedOp, Weft_StatefulOp]>]> {
  let summary = "Scaled dot-product attention";
  let description = [{
    The operands are laid out as [batch, heads, positions, size]. Where the keys
    have fewer heads than the queries, consecutive query heads share one. In f32
    or wider, and in this order:

    1. `scores = scale * query · keyᵀ`
    2. `scores = softcap * tanh(scores / softcap)`
    3. A score becomes `fill` (by default -inf) unless it is visible. With query
       i of S at position `p = i + T - S` among T keys, key j is visible if
       `mask` holds, `j <= p` under `causal`, and `j > p - window`.
    4. `bias` is added, except to the scores that step 3 has made -inf.
    5. A softmax over the keys, in which each head's entry of `sinks` competes
       as one more score. Under `nan_guard`, a NaN probability becomes 0.
    6. The probabilities weigh the values.

    `mask` and `bias` have rank 4 and broadcast against the scores. With
    `length`, T is that number, and whatever lies past it in the keys, the
    values, the mask and the bias has no effect. A vector gives each row of the
    batch its own T.

    With `selects`, a key may hold NaN or infinity where it is not visible.
    Without it, a target is free to add the mask to the scores.
  }];
  let arguments = (ins Weft_FloatTensor:$query, Weft_FloatTensor:$key,
                       Weft_FloatTensor:$value, Optional<Weft_BoolTensor>:$mask,
                       Optional<Weft_FloatTensor>:$bias,
                       Optional<Weft_FloatTensor>:$sinks, F32Attr:$scale,
                       OptionalAttr<F32Attr>:$softcap,
                       OptionalAttr<F32Attr>:$fill, UnitAttr:$causal,
                       OptionalAttr<Weft_PositiveAttr>:$window,
                       UnitAttr:$nan_guard, Optional<Weft_Counts>:$length,
                       UnitAttr:$selects);
  let builders = [
    OpBuilder<(ins "Type":$type, "Value":$query, "Value":$key, "Value":$value,
                   "Value":$mask, "Value":$bias, "Value":$sinks,
                   "FloatAttr":$scale, "FloatAttr":$softcap, "FloatAttr":$fill,
                   "UnitAttr":$causal, "IntegerAttr":$window,
                   "UnitAttr":$nanGuard), [{
      build($_builder, $_state, type, query, key, value, mask, bias, sinks,
            scale, softcap, fill, causal, window, nanGuard, Value(),
            UnitAttr());
    }]>
  ];
  let assemblyFormat = [{
    $query `,` $key `,` $value (`mask` `(` $mask^ `:` type($mask) `)`)?
    (`bias` `(` $bias^ `:` type($bias) `)`)?
    (`sinks` `(` $sinks^ `:` type($sinks) `)`)?
    (`length` custom<Counts>($length, type($length))^)? attr-dict `:`
    type($query) `,` type($key) `,` type($value) `to` type($result)
  }];
  let extraClassDeclaration = [{
    /// Return `length` if it is of that kind, and else null.
    Value getSharedLength() {
      return getLength() && getLength().getType().isIndex() ? getLength()
                                                            : Value();
    }
    Value getRowLengths() { return getSharedLength() ? Value() : getLength(); }

    /// Returns the score of a key that is not visible.
    float getFillValue() {
      return getFill() ? getFill()->convertToFloat() : -HUGE_VALF;
    }
  }];
}

def Weft_NormOp : Weft_DecomposedOp<"norm", [
    AttrSizedOperandSegments, AllTypesMatch<["input", "result"]>,
    Weft_Answers<Weft_FactoredOp>,
    Weft_Answers<Weft_PrecisionOp, ["estimateReach", "normalizes"]>,
    Weft_OptsOutOf<[Weft_WeightedOp, Weft_CostedOp, Weft_StatefulOp,
                    Weft_DifferentiableOp]>]> {
  let summary = "RMS or layer normalisation of the last axis";
  let description = [{
    Computes `x / sqrt(mean(x²) + epsilon) * scale + bias` in f32 or wider. A
    `layer` norm first subtracts the mean from x.
  }];
  let arguments = (ins Weft_NormKind:$kind, Weft_FloatTensor:$input,
                       Optional<Weft_FloatTensor>:$scale,
                       Optional<Weft_FloatTensor>:$bias, F32Attr:$epsilon);
  let assemblyFormat = [{
    $kind $input (`scale` `(` $scale^ `:` type($scale) `)`)?
    (`bias` `(` $bias^ `:` type($bias) `)`)? attr-dict `:` type($result)
  }];
}

class Weft_ProjectionOp<string mnemonic, dag extra, list<Trait> traits>
    : Weft_DecomposedOp<mnemonic, traits # [
          Weft_KeepsElementType<["input", "weight"]>,
          Weft_Answers<Weft_WeightedOp, ["putSummedAxisFirst"]>,
          Weft_Answers<Weft_PrecisionOp, ["estimateReach"]>,
          Weft_Answers<Weft_CostedOp, ["isProduct"]>,
          Weft_OptsOutOf<[Weft_StatefulOp]>]> {
  let arguments = !con((ins Weft_FloatTensor:$input, Weft_FloatTensor:$weight,
                            Optional<Weft_FloatTensor>:$bias,
                            UnitAttr:$transposed), extra);
  let assemblyFormat = [{
    $input `,` $weight (`transposed` $transposed^)?
    (`bias` `(` $bias^ `:` type($bias) `)`)? attr-dict `:`
    type($input) `,` type($weight) `to` type($result)
  }];
}

def Weft_LinearOp : Weft_ProjectionOp<"linear", (ins UnitAttr:$reduces), [
    Weft_Answers<Weft_FactoredOp, ["buildSumOverRanks"]>,
    Weft_Answers<Weft_DifferentiableOp, ["differentiate"]>]> {
  let summary = "`input · weight + bias` on the last axis";
  let description = [{
    The weight is [inputs, outputs], or [outputs, inputs] if `transposed`.
    With `reduces`, the products of all ranks are summed before the bias is
    added.
  }];
}

def Weft_LMHeadOp : Weft_ProjectionOp<"lm_head",
    (ins OptionalAttr<F32Attr>:$scale, OptionalAttr<F32Attr>:$softcap),
    [Weft_Answers<Weft_FactoredOp>, Weft_OptsOutOf<[Weft_DifferentiableOp]>]> {
  let summary = "The projection of a language model onto its vocabulary";
  let description = [{
    A `weft.linear`, whose result is multiplied by `scale` and then capped as
    `softcap * tanh(logits / softcap)`.
  }];
}

def Weft_EmbeddingOp : Weft_DecomposedOp<"embedding", [
    Weft_KeepsElementType<["table"]>, Weft_Answers<Weft_FactoredOp>,
    Weft_Answers<Weft_WeightedOp>, Weft_Answers<Weft_PrecisionOp>,
    Weft_Answers<Weft_CostedOp>,
    Weft_OptsOutOf<[Weft_StatefulOp, Weft_DifferentiableOp]>]> {
  let summary = "Rows of a table, picked as by `weft.gather`";
  let arguments = (ins Weft_FloatTensor:$table, Weft_IndexTensor:$ids);
  let assemblyFormat = [{
    $table `[` $ids `]` attr-dict `:`
    type($table) `,` type($ids) `to` type($result)
  }];
}

def Weft_NoiseOp : Weft_DecomposedOp<"noise", [
    AllTypesMatch<["like", "result"]>,
    Weft_Answers<Weft_DifferentiableOp, ["simplifyForTraining"]>,
    Weft_OptsOutOf<[Weft_FactoredOp, Weft_WeightedOp, Weft_PrecisionOp,
                    Weft_CostedOp, Weft_StatefulOp]>]> {
  let summary = "Uniform numbers from 0 to 1, in the shape of a tensor";
  let description = [{
    Each is a hash of `seed` and its own place, and so the same in every run.
    ONNX output leaves it to the runtime to draw them.
  }];
  let arguments = (ins RankedTensorOf<[F32]>:$like, SI64Attr:$seed);
  let assemblyFormat = "$like `seed` $seed attr-dict `:` type($result)";
}

def Weft_SoftmaxOp : Weft_DecomposedOp<"softmax", [
    AllTypesMatch<["input", "result"]>, Weft_Answers<Weft_FactoredOp>,
    Weft_Answers<Weft_PrecisionOp, ["estimateReach", "normalizes",
                                    "takesMasks"]>,
    Weft_Answers<Weft_DifferentiableOp, ["differentiate"]>,
    Weft_OptsOutOf<[Weft_WeightedOp, Weft_CostedOp, Weft_StatefulOp]>]> {
  let summary = "Softmax along one axis, computed in f32 or wider";
  let arguments = (ins Weft_FloatTensor:$input, SI64Attr:$axis);
  let assemblyFormat = "$input `axis` $axis attr-dict `:` type($result)";
}

def Weft_ConvOp : Weft_DecomposedOp<"conv", [
    Weft_KeepsElementType<["input", "filter"]>, Weft_Answers<Weft_FactoredOp>,
    Weft_Answers<Weft_WeightedOp>,
    Weft_Answers<Weft_PrecisionOp, ["estimateReach"]>,
    Weft_Answers<Weft_CostedOp, ["isProduct"]>,
    Weft_OptsOutOf<[Weft_StatefulOp, Weft_DifferentiableOp]>]> {
  let summary = "Convolution without padding";
  let description = [{
    The input is [batch, channels, ...] and the filter is
    [outputs, channels / groups, ...], with a static shape.
  }];
  let arguments = (ins Weft_FloatTensor:$input, Weft_FloatTensor:$filter,
                       DenseI64ArrayAttr:$strides, DenseI64ArrayAttr:$dilations,
                       DefaultValuedAttr<SI64Attr, "1">:$groups);
  let assemblyFormat = [{
    $input `,` $filter `strides` $strides `dilations` $dilations
    (`groups` $groups^)? attr-dict `:`
    type($input) `,` type($filter) `to` type($result)
  }];
}

#endif // WEFT_DIALECT_COMPOSITEOPS_TD
