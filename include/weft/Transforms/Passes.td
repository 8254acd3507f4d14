//===- Passes.td - Weft's passes ------------------------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_TRANSFORMS_PASSES_TD
#define WEFT_TRANSFORMS_PASSES_TD

include "mlir/Pass/PassBase.td"

class Weft_FunctionPass<string name> : Pass<name, "::mlir::func::FuncOp"> {
  let dependentDialects = ["::mlir::weft::WeftDialect"];
}

//===----------------------------------------------------------------------===//
// Normalise
//===----------------------------------------------------------------------===//

def WeftAttachWeights : Pass<"weft-attach-weights", "::mlir::ModuleOp"> {
  let summary = "Map the side file of a module that another tool has parsed";
  let description = [{
    Maps the weights of a module that another tool has parsed; `opt-tool` does
    this itself. Without it, passes cannot compare, narrow or evaluate weights,
    and leave them as they are. The module then no longer refers to its side
    file, as the tool prints mapped weights into its output.
  }];
  let options = [
    Option<"path", "path", "std::string", "",
           "The .mlir file that the side file was written with">
  ];
}

def WeftFromStableHLO : Pass<"weft-from-stablehlo", "::mlir::ModuleOp"> {
  let summary = "Import StableHLO";
  let description = [{
    Inlines calls, and replaces the ops of each public function by primitives.
    A `stablehlo.composite` that is named after one of Weft's ops becomes that
    op, and any other is replaced by its decomposition. An op without a rule
    becomes a `weft.opaque`, unless it has side effects, which is an error.
    `opt-tool` runs this itself.
  }];
  let dependentDialects = ["::mlir::weft::WeftDialect"];
}

def WeftInlineCalls : Pass<"weft-inline-calls", "::mlir::ModuleOp"> {
  let summary = "Replace calls by the functions' bodies";
  let description = [{
    Every other pass sees one function at a time, so the pipeline and the back
    ends start with this. A call of a function without a body stays, and
    recursion is an error.
  }];
}

def WeftNormalize : Weft_FunctionPass<"weft-normalize"> {
  let summary = "Give each computation one spelling";
  let description = [{
    Merges and cancels layout ops and casts, moves broadcasts after elementwise
    ops, drops arithmetic that changes nothing, and turns whatever is computed
    from one boolean tensor and constants into a select. Values do not change,
    apart from the sign of a zero.
  }];
}

def WeftShareWeights : Weft_FunctionPass<"weft-share-weights"> {
  let summary = "Store equal weights once";
  let description = [{
    A weight with the bytes of an earlier one is replaced by it. A matrix of
    16-bit or 32-bit elements that is the transpose of an earlier one, as a tied
    head often is, becomes a `weft.transpose` of it.
  }];
  let options = [
    Option<"keepsUniform", "keeps-uniform", "bool", "false",
           "Keep apart weights that hold one number, as untrained ones do">,
    Option<"onlyHeads", "only-heads", "bool", "false",
           "Of float weights, share only a head and its embedding">
  ];
}

//===----------------------------------------------------------------------===//
// Fuse
//===----------------------------------------------------------------------===//

def WeftFuseRope : Weft_FunctionPass<"weft-fuse-rope"> {
  let summary = "Find rotary position embeddings";
  let description = [{
    Finds results in which each lane is `x[a] * c ± x[b] * s`, where the lanes
    a and b form pairs and one lane of each pair has the minus. Lanes are
    followed through slices, concats, reshapes, gathers, signs and constant
    matrices, so the spelling does not matter. The rotated axis must have a
    static size. Lanes that pass through, casts around the rotation and a lookup
    of the tables by position become part of the op.
  }];
}

def WeftFuseNorm : Weft_FunctionPass<"weft-fuse-norm"> {
  let summary = "Find RMS and layer normalisations";
  let description = [{
    Finds `x / sqrt(mean(x²) + epsilon)` over the last axis, however its factors
    are grouped, and takes in a subtracted mean, a scale and a bias that vary
    only along that axis, and casts to a wider type and back.
  }];
}

def WeftFuseActivation : Weft_FunctionPass<"weft-fuse-activation"> {
  let summary = "Find GELU, SiLU and softmax";
  let description = [{
    Expands the arithmetic around an erf, a tanh or a sigmoid as a polynomial,
    and compares its coefficients with the activation's, to the precision of the
    element type. Also finds `1 / (1 + exp(-x))`,
    `exp(x - max(x)) / sum(...)`, and the exponential of a log-softmax.
  }];
}

def WeftFuseAttention : Weft_FunctionPass<"weft-fuse-attention"> {
  let summary = "Find scaled dot-product attention";
  let description = [{
    Finds `softmax(f(Q Kᵀ)) V`, where f is made of scales, a soft cap, biases
    and masks. Repeated key heads become a group, and causal and window masks
    become attributes. Scores or probabilities that something else needs are
    left as they are.
  }];
}

def WeftFuseMoe : Weft_FunctionPass<"weft-fuse-moe"> {
  let summary = "Find layers of routed experts";
  let description = [{
    A weighted sum over the experts that a router picks becomes a `weft.moe`.
    The experts' matrices may be gathered for each token, or each expert may
    take the tokens that chose it, or all experts may be computed and most
    weighted by zero. The router stays ordinary ops, and its product is marked
    `weft.wide`, as rounding it would change the choice.

    It leaves experts whose activation `weft.moe` lacks, and sums in which it
    cannot show that the indices name distinct experts.
  }];
}

def WeftFuseLinear : Weft_FunctionPass<"weft-fuse-linear"> {
  let summary = "Find linear layers and embeddings";
  let description = [{
    A product with a constant matrix becomes a `weft.linear`, together with its
    bias and the reshapes that flatten its input. A lookup of rows in a constant
    matrix becomes a `weft.embedding`.
  }];
}

def WeftFoldLatent : Weft_FunctionPass<"weft-fold-latent"> {
  let summary = "Attend to a cached latent, and not to its expansion";
  let description = [{
    Where an attention's keys and values are linear projections of one tensor
    that has a past, the projections move to the query and the output. All heads
    then share that tensor, so a step no longer projects the whole past. The
    keys may have further lanes that all heads share, such as rotated ones.

    It leaves projections that have a bias.
  }];
}

def WeftFuseLMHead : Weft_FunctionPass<"weft-fuse-lm-head"> {
  let summary = "Find the projection onto the vocabulary";
  let description = [{
    A `weft.linear` that no other product follows, and that is as wide as an
    embedding of input ids has rows, becomes a `weft.lm_head`, together with a
    scale and a soft cap.
  }];
}

//===----------------------------------------------------------------------===//
// Interface
//===----------------------------------------------------------------------===//

def WeftSetHead : Weft_FunctionPass<"weft-set-head"> {
  let summary = "Replace the logits by what is wanted of them";
  let description = [{
    Changes the output that is called `logits`, or else the first that comes
    from a `weft.lm_head`. `logprobs` and `loss` add the input `labels`, in
    which -100 is ignored.
  }];
  let options = [
    Option<"logits", "logits", "::mlir::weft::Logits", "Logits::All",
           "The positions to keep", "listLogits()">,
    Option<"head", "head", "::mlir::weft::Head", "Head::Logits",
           "The output", "listHeads()">
  ];
}

def WeftKVCache : Weft_FunctionPass<"weft-kv-cache"> {
  let summary = "Keep what a decoder carries between steps in place";
  let description = [{
    An input that new positions are appended to, for an attention or an output,
    gets a fixed length and is tied to that output. So do the masks that cover
    it, and the new input `past_length` says how much is in use. A cache that
    keeps only a window gets a buffer of about twice that size. Recurrent state
    is tied to the output that its name shows. Keys and values that no step
    changes are computed only when `past_length` is 0.

    It refuses, by name, an input that comes out changed in any other way.
  }];
  let options = [
    Option<"positions", "positions", "int64_t", "0", "The length of a cache">,
    Option<"hasRowLengths", "row-lengths", "bool", "false",
           "Take a `past_length` for each row">,
    Option<"type", "type", "::mlir::weft::CacheType", "CacheType::Source",
           "The caches' element type", "listCacheTypes()">
  ];
}

//===----------------------------------------------------------------------===//
// Precision
//===----------------------------------------------------------------------===//

def WeftKeepWide : Weft_FunctionPass<"weft-keep-wide"> {
  let summary = "Mark ops that autocast and quantising must leave alone";
  let description = [{
    Marks the ops whose node, module or weight has a name that a pattern matches
    a part of. The mark is `weft.wide`. The pass runs before fusion,
    which hands the marks on. A pattern that matches nothing is an error.
  }];
  let options = [
    ListOption<"patterns", "patterns", "std::string", "Regular expressions">
  ];
}

def WeftSpreadOutliers : Weft_FunctionPass<"weft-spread-outliers"> {
  let summary = "Prepare linears for other runtimes' int8 kernels";
  let description = [{
    Other runtimes' int8 kernels cannot keep outliers in floats. So this pass
    applies a `weft.hadamard` to the input and the weight of each `weft.linear`
    that `--weft-quantize` would round. The product keeps its value, and the
    weight's transform is folded when it is rounded.

    The block is 64 after a norm and 16 elsewhere, or the largest power of two
    below that which divides the depth. A depth that 8 does not divide is a near
    miss. Heads, tied tables, experts and marked layers stay as they are.
  }];
  let options = [
    Option<"skipsLanguageModels", "skip-language-models", "bool", "false",
           "Leave a function alone if it has an LM head">
  ];
}

def WeftQuantize : Weft_FunctionPass<"weft-quantize"> {
  let summary = "Store the weights of linears in 8, 4 or 2 bits";
  let description = [{
    Replaces the stored weight of each `weft.linear` by a `weft.dequantize`,
    and rounds its input by a `weft.fake_quantize`. Heads, and embeddings that
    feed the layers, get `int8` under every scheme, once if they are tied.
    Marked layers stay as they are, as do weights that hold NaN or infinity. A
    weight that is narrow already keeps its values.

    After `--weft-spread-outliers`, no column stays float, and `int8` keeps the
    sum of a weight's rows 2k and 2k + 1 within 128, which other runtimes need
    on x86 without VNNI.
  }];
  let options = [
    Option<"scheme", "scheme", "::mlir::weft::Scheme", "Scheme::Int8",
           "How weights are stored", "listSchemes()">,
    Option<"activations", "activations", "::mlir::weft::Activations",
           "Activations::Auto", "What they are multiplied with",
           "listActivations()">,
    Option<"threshold", "threshold", "double", "6",
           "For int8, columns with a larger magnitude stay floats; 0 for none">,
    Option<"isCalibrated", "calibrated", "bool", "false",
           "Calibration has made the narrow weights, so they get no note">
  ];
}

def WeftAutocast : Weft_FunctionPass<"weft-autocast"> {
  let summary = "Wrap a function's computation in an autocast region";
  let options = [
    Option<"type", "type", "::mlir::weft::NarrowType", "NarrowType::BF16",
           "The 16-bit type", "listNarrowTypes()">
  ];
}

def WeftHoistMask : Weft_FunctionPass<"weft-hoist-mask"> {
  let summary = "Keep masks out of 16-bit types";
  let description = [{
    Goes backwards from each softmax, attention and exponential of scores.
    Whatever joins the scores and comes from no product is a mask, and moves out
    of its `weft.autocast`.

    Where the IR itself computes a mask in a 16-bit type that it can overflow,
    the mask and the scores are computed in f32 instead, with the lowest f32 in
    place of -inf. A -inf that is selected behind a NaN guard stays.
  }];
  let options = [
    Option<"onlyInfinite", "only-infinite", "bool", "false",
           "Repair only masks that are infinite without a score's help">
  ];
}

def WeftLowerAutocast : Weft_FunctionPass<"weft-lower-autocast"> {
  let summary = "Replace autocast regions by narrow ops and casts";
  let description = [{
    Products and embeddings take narrow operands. Softmax, norms, reductions,
    exponentials, squares and quotients are f32. Any other op is narrow if all
    its data is. Angles, indices, marked ops and values that can be shown to
    overflow stay f32. Weights are narrowed at once, unless they are too large
    or too small for the type.
  }];
  let options = [
    Option<"narrowsInterface", "narrow-io", "bool", "false",
           "Narrow the function's arguments and results too">,
    Option<"keepsWeights", "keeps-weights", "bool", "false",
           "Keep the weights wide, and narrow them in each run">
  ];
}

//===----------------------------------------------------------------------===//
// Place
//===----------------------------------------------------------------------===//

def WeftShard : Weft_FunctionPass<"weft-shard"> {
  let summary = "Split a function's weights and work among ranks";
  let description = [{
    A linear is split by rows if its input can be computed in parts, position by
    position, from other linears; those are split by columns, and attentions on
    the way by heads. Embeddings and heads are split along the vocabulary. All
    else is computed by every rank.
  }];
  let options = [Option<"ranks", "ranks", "int64_t", "1", "How many there are">];
}

def WeftSplitAllReduce : Weft_FunctionPass<"weft-split-all-reduce"> {
  let summary = "Take the sum over ranks out of each linear that ends in one";
  let description = [{
    Leaves the local product, a `weft.all_reduce` in f32, and then the bias.
    Reductions whose results are only added become one. One that follows a
    product is marked to be sent in pieces.
  }];
  let options = [
    Option<"rows", "rows", "int64_t", "192",
           "The rows of a piece, or 0 to send all at once">
  ];
}

def WeftFindBatch : Weft_FunctionPass<"weft-find-batch"> {
  let summary = "Prove that the rows of a batch are independent";
  let description = [{
    If the first axis of every output is one dynamic size, and each position of
    it follows from the same position of the inputs alone, lists those inputs in
    the function's `weft.batched`. A pipeline may then run micro-batches.
  }];
}

def WeftChunkLMHead : Weft_FunctionPass<"weft-chunk-lm-head"> {
  let summary = "Compute the logits in slices";
  let description = [{
    Puts each `weft.lm_head` in a loop over slices of the vocabulary, which are
    widened to f32 one at a time. If the logits only go into maxima, top-k,
    softmax and gathers, those join the loop and the logits never exist whole;
    then many positions are sliced too. A selection of positions moves in front
    of the head in any case. A head that is in a loop already is left alone.
  }];
  let options = [
    Option<"size", "size", "std::string", [{"auto"}],
           "How many tokens a slice has, or 'auto' or 'off'">,
    Option<"budget", "budget", "uint64_t", "8 << 20",
           "The bytes of logits, or of widened weights, to hold at a time">,
    Option<"kernels", "kernels", "std::string", "",
           "For native code, the name of the target's family of kernels">,
    Option<"tileBytes", "tile-bytes", "uint64_t", "1 << 20",
           "With `kernels`, the most bytes of a slice">,
    Option<"panel", "panel", "int64_t", "128",
           "What the tokens of a slice are a multiple of, unless `size` says">,
    Option<"keepsNarrowProducts", "keeps-narrow-products", "bool", "false",
           "The target multiplies 16-bit weights as they are">
  ];
}

def WeftSelectShard : Weft_FunctionPass<"weft-select-shard"> {
  let summary = "Keep only what one shard runs";
  let description = [{
    Replaces each `weft.shard` by that shard's part, and stores only that part
    of a weight. Each `weft.all_gather` becomes a plain concatenation. The
    result is for other compilers; native code refuses it.
  }];
  let options = [
    Option<"shard", "shard", "int64_t", "0", "Which one">
  ];
}

def WeftAssignStages : Weft_FunctionPass<"weft-assign-stages"> {
  let summary = "Cut a function into the stages of a pipeline";
  let description = [{
    Finds layers as the repeats in the sequence of products, or else as one for
    each attention. Gives each stage consecutive ones, so that the slowest stage
    is as fast as it can be. Whatever shares a matrix with something earlier
    goes back to that stage. Each stretch becomes a `weft.stage`, which computes
    masks and tables for itself.
  }];
  let options = [
    Option<"stages", "stages", "int64_t", "0", "How many there are">,
    ListOption<"layers", "layers", "int64_t", "How many layers each gets">,
    Option<"memoryLimit", "memory-limit", "uint64_t", "0",
           "The most bytes of weights and state on one rank, or 0">,
    Option<"positions", "positions", "int64_t", "128",
           "What a dynamic size, other than the batch, is taken to be">,
    Option<"operationRate", "operation-rate", "double", "100e9",
           "A rank's operations in a second; only the rates' ratios matter">,
    Option<"readRate", "read-rate", "double", "30e9",
           "The bytes that it reads in a second">,
    Option<"sendRate", "send-rate", "double", "4e9",
           "The bytes that it sends in a second">
  ];
}

//===----------------------------------------------------------------------===//
// Train
//===----------------------------------------------------------------------===//

def WeftTrain : Weft_FunctionPass<"weft-train"> {
  let summary = "Turn a model into one step of training";
  let description = [{
    Takes the function's own scalar loss, or adds `labels` and the mean cross
    entropy of its logits. Differentiates that in reverse, and updates each
    weight as soon as its gradient is whole. The weights and the optimiser's
    moments become state, and `loss` the only other result. Attentions and the
    head go through slices of their positions. An op on the way that has no
    derivative is an error. A setting below 0 stands for the optimiser's usual
    one.
  }];
  let options = [
    Option<"optimizer", "optimizer", "::mlir::weft::Optimizer",
           "Optimizer::AdamW", "The algorithm", "listOptimizers()">,
    Option<"learningRate", "learning-rate", "double", "-1", "The rate">,
    Option<"weightDecay", "weight-decay", "double", "-1", "The decay">,
    Option<"momentum", "momentum", "double", "0", "SGD's momentum">,
    Option<"beta1", "beta1", "double", "0.9", "The decay of the mean gradient">,
    Option<"beta2", "beta2", "double", "0.999", "The decay of its mean square">,
    Option<"epsilon", "epsilon", "double", "-1", "What is added to divisors">,
    Option<"stateType", "state", "::mlir::weft::StateType", "StateType::F32",
           "How moments are kept", "listStateTypes()">,
    ListOption<"trainable", "trainable", "std::string",
               "Patterns of the names of what trains; by default everything">,
    Option<"recomputes", "recompute", "bool", "false",
           "Keep only each layer's input, and compute the layer again">,
    Option<"headRows", "head-rows", "int64_t", "192",
           "The positions whose logits exist at a time, or 0 for all">
  ];
}

def WeftFreeParameters : Weft_FunctionPass<"weft-free-parameters"> {
  let summary = "Make weights of exactly the tensors that training may change";
  let description = [{
    Each `parameter` becomes a weight of its own, and so does the default of an
    optional float input. Each `fixed` weight becomes a constant. No later pass
    folds a float weight of the function. This must run before normalising,
    which drops the parameters' names.
  }];
  let options = [
    Option<"infers", "infers", "bool", "false",
           "The model is trained already, so its dropout does nothing">,
    Option<"keepsInputs", "keeps-inputs", "bool", "false",
           "Optional inputs stay inputs, and so are not trained">
  ];
}

def WeftLoadWeights : Weft_FunctionPass<"weft-load-weights"> {
  let summary = "Replace weights by those of a checkpoint";
  let description = [{
    Each weight of the checkpoint must have a namesake of the same shape. Other
    weights stay as they are, unless the checkpoint trained them as one with a
    weight that it holds.
  }];
  let options = [
    Option<"path", "path", "std::string", "", "The checkpoint">
  ];
}

//===----------------------------------------------------------------------===//
// Lower
//===----------------------------------------------------------------------===//

def WeftDecompose : Weft_FunctionPass<"weft-decompose"> {
  let summary = "Replace composite ops by their definitions";
  let options = [
    ListOption<"ops", "ops", "std::string",
               "The ops to decompose, such as 'rope'; by default all">
  ];
}

def WeftToLinalg : Pass<"weft-to-linalg", "::mlir::ModuleOp"> {
  let summary = "Lower to upstream dialects";
  let description = [{
    Decomposes all composite ops and lowers the primitives to `linalg`, `tensor`
    and `scf` on tensors. Assumptions and the bounds of indices are checked by
    `cf.assert`. Unsigned integers become signless. Ops over ranks have no
    lowering, and must be kept as calls.
  }];
  let dependentDialects = [
    "::mlir::cf::ControlFlowDialect", "::mlir::linalg::LinalgDialect",
    "::mlir::math::MathDialect", "::mlir::ml_program::MLProgramDialect",
    "::mlir::weft::WeftDialect"
  ];
  let options = [
    ListOption<"keep", "keep", "std::string",
               "Ops, such as 'rope', to leave as calls of external functions">,
    Option<"hasExternalWeights", "external-weights", "bool", "false",
           "Make weights external globals, named as in the side file">
  ];
}

def WeftToStableHLO : Pass<"weft-to-stablehlo", "::mlir::ModuleOp"> {
  let summary = "Lower to StableHLO";
  let description = [{
    Each fused op becomes a `stablehlo.composite` of its name, with its
    attributes and a function that holds its decomposition. Assumptions about
    the arguments' sizes become shape assertions. Ranks become replicas. The
    ops are created by name, so the host need not have the dialect.
  }];
  let options = [
    Option<"hasExternalWeights", "external-weights", "bool", "false",
           "Make weights arguments, named as in the side file">
  ];
}

#endif // WEFT_TRANSFORMS_PASSES_TD
