//===- LayerOps.td - Experts and recurrent layers -------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_DIALECT_LAYEROPS_TD
#define WEFT_DIALECT_LAYEROPS_TD

include "weft/Dialect/CompositeOps.td"

def Weft_MoeOp : Weft_DecomposedOp<"moe", [
    AttrSizedOperandSegments, Weft_KeepsElementType<["input", "gate", "down"]>,
    Weft_Answers<Weft_FactoredOp, ["buildSumOverRanks"]>,
    Weft_Answers<Weft_WeightedOp, ["roundActivations"]>,
    Weft_Answers<Weft_PrecisionOp, ["getOperandRole", "estimateReach"]>,
    Weft_Answers<Weft_CostedOp, ["isProduct"]>,
    Weft_Answers<Weft_DifferentiableOp, ["simplifyForTraining"]>,
    Weft_OptsOutOf<[Weft_StatefulOp]>]> {
  let summary = "A layer of routed experts";
  let description = [{
    `input` is [tokens, width]. `indices` and `shares` are [tokens, slots], and
    name the experts of each token, as in a `weft.gather`, and their weights.
    `gate`, `up` and `down` are [experts, inputs, outputs], and each bias is
    [experts, outputs]. A token's result is the sum over its slots of
    `share * (hidden · down + down_bias)`. In f32 or wider:

    1. `g = x · gate + gate_bias` and `u = x · up + up_bias`
    2. `a = activation(min(g, limit))`, or under `late_limit`
       `a = min(activation(g), limit)`. `silu` is `g * sigmoid(slope * g)`.
    3. `hidden = a * (clamp(u, -limit, limit) + shift)`, or `a` without `up`

    With `weighs_input`, the share multiplies x instead. With `rounding`, x and
    `hidden` pass through a `weft.fake_quantize` to `i8` with that block.
  }];
  let arguments = (ins Weft_Activation:$activation, Weft_FloatTensor:$input,
                       Weft_IndexTensor:$indices, Weft_FloatTensor:$shares,
                       Weft_FloatTensor:$gate, Optional<Weft_FloatTensor>:$up,
                       Weft_FloatTensor:$down,
                       Optional<Weft_FloatTensor>:$gate_bias,
                       Optional<Weft_FloatTensor>:$up_bias,
                       Optional<Weft_FloatTensor>:$down_bias,
                       OptionalAttr<F32Attr>:$slope,
                       OptionalAttr<F32Attr>:$limit, UnitAttr:$late_limit,
                       OptionalAttr<F32Attr>:$shift, UnitAttr:$weighs_input,
                       OptionalAttr<Weft_PositiveAttr>:$rounding);
  let assemblyFormat = [{
    $activation $input `[` $indices `]` `,` $shares
    `gate` `(` $gate `:` type($gate) `)` (`up` `(` $up^ `:` type($up) `)`)?
    `down` `(` $down `:` type($down) `)`
    (`gate_bias` `(` $gate_bias^ `:` type($gate_bias) `)`)?
    (`up_bias` `(` $up_bias^ `:` type($up_bias) `)`)?
    (`down_bias` `(` $down_bias^ `:` type($down_bias) `)`)? attr-dict `:`
    type($input) `,` type($indices) `,` type($shares) `to` type($result)
  }];
  let extraClassDeclaration = [{
    /// Builds `hidden` out of elementwise ops. `u` is null without `up`.
    Value activate(TensorBuilder &b, Value g, Value u);
  }];
}

// An op that gives its output, and the next value of its `state`.
class Weft_RecurrentOp<string mnemonic, list<Trait> traits = []>
    : Weft_Op<mnemonic, traits # [
        NoMemoryEffect, SameOperandsAndResultElementType,
        AllTypesMatch<["state", "next"]>, Weft_Answers<Weft_MultiResultOp>,
        Weft_Answers<Weft_CompositeOp>, Weft_Answers<Weft_FactoredOp>,
        Weft_Answers<Weft_PrecisionOp>, Weft_Answers<Weft_StatefulOp>,
        Weft_Answers<Weft_CostedOp, ["isProduct"]>,
        Weft_OptsOutOf<[Weft_WeightedOp, Weft_DifferentiableOp]>]> {
  let results = (outs Weft_FloatTensor:$output, Weft_FloatTensor:$next);
}

def Weft_LinearAttentionOp : Weft_RecurrentOp<"linear_attention", [
    AttrSizedOperandSegments]> {
  let summary = "Attention through a matrix that sums up the past";
  let description = [{
    `query`, `key`, `value` and the output are [batch, positions, heads, size].
    `state` is [batch, heads, key size, value size], with the heads of `value`.
    The output has as many heads as `query` or `value`, whichever has more, and
    consecutive heads share one of an operand that has fewer. For each position
    in turn, in f32 or wider:

    1. With `decay`, `S = exp(decay) * S`. It is [batch, positions, heads, 1],
       or has an entry for each row of S.
    2. `u = v`. With `rate`, which is [batch, positions, heads], this is the
       delta rule, and `u = rate * (v - k · S)`.
    3. `S = S + k ⊗ u`, and the output is `scale * q · S`.
  }];
  let arguments = (ins Weft_FloatTensor:$query, Weft_FloatTensor:$key,
                       Weft_FloatTensor:$value, Weft_FloatTensor:$state,
                       Optional<Weft_FloatTensor>:$decay,
                       Optional<Weft_FloatTensor>:$rate, F32Attr:$scale);
  let assemblyFormat = [{
    $query `,` $key `,` $value `state` `(` $state `:` type($state) `)`
    (`decay` `(` $decay^ `:` type($decay) `)`)?
    (`rate` `(` $rate^ `:` type($rate) `)`)? attr-dict `:` type($query) `,`
    type($key) `,` type($value) `to` type($output)
  }];
}

def Weft_CausalConvOp : Weft_RecurrentOp<"causal_conv", [
    AllTypesMatch<["input", "output"]>]> {
  let summary = "A convolution of each channel with its own past";
  let description = [{
    `input` is [batch, positions, channels], and `filter` is [channels, taps].
    `state` is [batch, channels, (taps - 1) * dilation], and holds the positions
    before the first. The last tap weighs the present position. `bias` is added,
    and then comes the activation, with `silu`.
  }];
  let arguments = (ins Weft_FloatTensor:$input, Weft_FloatTensor:$filter,
                       Weft_FloatTensor:$state,
                       Optional<Weft_FloatTensor>:$bias,
                       DefaultValuedAttr<Weft_PositiveAttr, "1">:$dilation,
                       UnitAttr:$silu);
  let assemblyFormat = [{
    $input `,` $filter `state` `(` $state `:` type($state) `)`
    (`bias` `(` $bias^ `:` type($bias) `)`)? attr-dict `:` type($input) `,`
    type($filter)
  }];
}

#endif // WEFT_DIALECT_LAYEROPS_TD
