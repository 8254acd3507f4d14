//===- Layers.cpp - Operators for experts and recurrent layers ------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "GraphBuilder.h"
#include "Legalize.h"
#include "weft/Analysis/Elements.h"
#include "weft/Analysis/Matchers.h"
#include "weft/Dialect/Cleanup.h"
#include "weft/Dialect/Evaluator.h"
#include "weft/Transforms/GraphRewriter.h"
#include "weft/Weights/Weights.h"
#include "llvm/Support/Base64.h"

using namespace mlir;
using namespace mlir::weft;
using namespace mlir::weft::onnx_export;

//===----------------------------------------------------------------------===//
// Experts
//===----------------------------------------------------------------------===//

namespace {
/// MoE and QMoE do their own routing: a softmax, and then the largest.
struct Router {
  Value logits;
  bool normalizes;
};
} // namespace

/// Matches what importing one of those operators gives.
static std::optional<Router> matchRouter(TensorBuilder &b, MoeOp op) {
  auto turned = op.getIndices().getDefiningOp<SubOp>();
  auto ranking = turned ? turned.getRhs().getDefiningOp<TopKOp>() : nullptr;
  auto reversed =
      ranking ? ranking.getInput().getDefiningOp<SliceOp>() : nullptr;
  int64_t experts = op.getGate().getType().getDimSize(0);
  if (!reversed || ranking.getSmallest() || reversed.getStep() != -1 ||
      reversed.getAxis() != 1 ||
      typeOf(reversed.getInput()).getDimSize(1) != experts ||
      typeOf(reversed).getDimSize(1) != experts ||
      getSplat(turned.getLhs()) != experts - 1 ||
      typeOf(ranking).isDynamicDim(1))
    return std::nullopt;

  Value scores = reversed.getInput(), shares = op.getShares();
  auto late = shares.getDefiningOp<SoftmaxOp>(),
       early = scores.getDefiningOp<SoftmaxOp>();
  auto quotient = shares.getDefiningOp<DivOp>();
  ReduceOp total = quotient ? matchSpread(quotient.getRhs(), Combiner::Add,
                                          quotient.getLhs())
                            : nullptr;
  bool normalizes = late || (total && total.getAxes()[0] == 1);
  auto picked = (normalizes ? shares.getDefiningOp()->getOperand(0) : shares)
                    .getDefiningOp<GatherOp>();
  SoftmaxOp softmax = late ? late : early;
  if (!softmax || softmax.getAxis() != 1 || !picked ||
      picked.getInput() != scores || picked.getIndices().size() != 2 ||
      picked.getIndices()[1] != op.getIndices())
    return std::nullopt;
  ElementTracer tracer(b);
  Element row = tracer.pickAny(picked.getIndices()[0], "row");
  if (tracer.evaluate(row) != row.position[0])
    return std::nullopt;
  return Router{late ? scores : early.getInput(), normalizes};
}

/// Returns the tensor that holds the `stacks` as [experts, outputs, inputs],
/// with their outputs taking turns.
static Value findInterleaved(ArrayRef<Value> stacks) {
  ArrayRef<int64_t> shape = typeOf(stacks[0]).getShape();
  int64_t pitch = stacks.size() * shape[1],
          strides[] = {shape[2] * pitch, 1, pitch};
  Value source;
  for (auto [number, stack] : llvm::enumerate(stacks)) {
    std::optional<StridedView> view = matchStridedView(stack);
    if (!view || (source && view->source != source) ||
        view->offset != static_cast<int64_t>(number) * shape[1] ||
        view->strides != ArrayRef(strides) ||
        typeOf(view->source).getNumElements() != shape[0] * strides[0])
      return nullptr;
    source = view->source;
  }
  return source;
}

static bool suitsQMoE(DequantizeOp op, int64_t depth) {
  int64_t block = op.getBlock()[1];
  bool hasBlocks = block < depth;
  return op.getType().getDimSize(1) == depth && op.getBlock()[0] == 1 &&
         elementOf(op.getValues()).isUnsignedInteger() &&
         typeOf(op.getValues()).getDimSize(1) * 8 == depth * op.getBits() &&
         (!hasBlocks ||
          (llvm::isPowerOf2_64(block) && block >= 16 && depth % block == 0)) &&
         (op.getZeroPoints()
              ? hasBlocks && elementOf(op.getZeroPoints()).isInteger()
              : op.getZero() == 1 << (op.getBits() - 1));
}

/// Returns the activations that ONNX Runtime has on every device.
static StringRef getActivationType(MoeOp op) {
  if (op.getUp())
    return op.getActivation() == Activation::Silu && !op.getLateLimit()
               ? "swiglu"
               : "";
  if (op.getSlope() || op.getLimit() ||
      llvm::is_contained({Activation::Gelu, Activation::ReluSquared},
                         op.getActivation()))
    return "";
  return op.getActivation() == Activation::GeluTanh
             ? "gelu"
             : stringifyActivation(op.getActivation());
}

/// Returns the biases of the gate and of the up projection, taking turns.
static Value interleaveBiases(TensorBuilder &b, MoeOp op) {
  Value gate = op.getGateBias(), up = op.getUpBias();
  if (!op.getUp() || !gate)
    return gate;
  Shape shape = b.shape(gate);
  return b.reshape(b.concat({b.unsqueeze(gate, 2), b.unsqueeze(up, 2)}, 2),
                   {shape[0], 2 * shape[1]});
}

/// Stores one of `count` equal bands of a matrix's columns by itself.
static Value storeColumns(TensorBuilder &b, WeightOp matrix, int64_t band,
                          int64_t count) {
  StringRef bytes = getBytes(matrix.getValue());
  ArrayRef<int64_t> shape = matrix.getType().getShape();
  size_t width = bytes.size() / shape[0] / count;
  std::string own;
  for (int64_t row : llvm::seq(shape[0]))
    own += bytes.substr((row * count + band) * width, width);
  MappedFile file = llvm::MemoryBuffer::getMemBufferCopy(own);
  RankedTensorType type = matrix.getType().clone({shape[0], shape[1] / count});
  return WeightOp::create(
      b.getBuilder(), matrix.getLoc(), type,
      makeWeightAttr(type, (matrix.getWeightName() + "." + Twine(band)).str(),
                     file->getBuffer(), file));
}

/// Gives each expert of a quantised stack a matrix of its own. A runtime then
/// multiplies with its integers, and does not widen them all in each run.
static void splitQuantized(TensorBuilder &b, OpOperand &stack) {
  ArrayRef<int64_t> shape = typeOf(stack.get()).getShape();
  int64_t experts = shape[0], strides[] = {shape[2], experts * shape[2], 1};
  std::optional<StridedView> view = matchStridedView(stack.get());
  auto all = view ? view->source.getDefiningOp<DequantizeOp>() : nullptr;
  if (!all || view->strides != ArrayRef(strides) || all.getZeroPoints() ||
      all.getBlock()[1] != 1 ||
      all.getType().getShape() != ArrayRef<int64_t>{shape[1], strides[1]} ||
      shape[2] * all.getBits() % 8 != 0 ||
      !llvm::all_of(all->getOperands(),
                    [](Value data) { return data.getDefiningOp<WeightOp>(); }))
    return;

  SmallVector<Value> parts;
  for (int64_t expert : llvm::seq(experts)) {
    auto operands = llvm::map_to_vector(all->getOperands(), [&](Value data) {
      return storeColumns(b, data.getDefiningOp<WeightOp>(), expert, experts);
    });
    Operation *own = b.getBuilder().clone(*all);
    own->setOperands(operands);
    own->getResult(0).setType(all.getType().clone(shape.drop_front()));
    parts.push_back(b.unsqueeze(own->getResult(0), 0));
  }
  stack.set(b.cast(b.concat(parts, 0), elementOf(stack.get())));
}

static SmallVector<Value> legalizeExperts(TensorBuilder &b, MoeOp op,
                                          const Output &output) {
  std::optional<Router> router = matchRouter(b, op);
  StringRef activation = getActivationType(op);
  Value inward = op.getUp() ? findInterleaved({op.getGate(), op.getUp()})
                            : findInterleaved(Value(op.getGate()));
  Value outward = findInterleaved(Value(op.getDown()));
  Shape gate = b.shape(op.getGate());
  if (!router || activation.empty() || !inward || !outward ||
      op.getWeighsInput() || elementOf(op).isF64() ||
      b.size(op, 1) != gate[1] ||
      (op.getUp() && !op.getGateBias() != !op.getUpBias()))
    return {};
  auto first = inward.getDefiningOp<DequantizeOp>(),
       second = outward.getDefiningOp<DequantizeOp>();
  int64_t width = *gate[1].getConstant(), hidden = *gate[2].getConstant();
  // A row that is one block takes any size of block that is no smaller.
  int64_t block = first ? first.getBlock()[1] : 0,
          other = second ? second.getBlock()[1] : 0;
  bool hasBlocks = block < width || other < hidden;
  if ((first || second) &&
      (!first || !second || !router->normalizes ||
       first.getBits() != second.getBits() ||
       !output.hasContrib(first.getBits() == 2 ? 27 : 24) ||
       !suitsQMoE(first, width) || !suitsQMoE(second, hidden) ||
       (hasBlocks && block != other)))
    return {};

  Type element = elementOf(op);
  auto byExpert = [&](Value tensor, const SizeExpr &rows,
                      bool hasColumns = true) -> Value {
    if (!tensor)
      return nullptr;
    Shape shape = {gate[0], rows,
                   floorDiv(product(b.shape(tensor)), gate[0] * rows)};
    tensor = b.reshape(tensor, ArrayRef(shape).drop_back(!hasColumns));
    return isa<FloatType>(elementOf(tensor)) ? b.cast(tensor, element) : tensor;
  };
  SizeExpr rows = gate[2] * (op.getUp() ? 2 : 1);
  SmallVector<Value> inputs = {op.getInput(), b.cast(router->logits, element)};
  if (first)
    inputs.append({byExpert(first.getValues(), rows),
                   byExpert(first.getScales(), rows, hasBlocks),
                   interleaveBiases(b, op), byExpert(second.getValues(), width),
                   byExpert(second.getScales(), width, hasBlocks),
                   op.getDownBias(), nullptr, nullptr, nullptr,
                   byExpert(first.getZeroPoints(), rows),
                   byExpert(second.getZeroPoints(), width)});
  else
    inputs.append({byExpert(inward, rows), interleaveBiases(b, op),
                   byExpert(outward, width), op.getDownBias()});
  return callOperator(b, first ? "QMoE" : "MoE", /*isContrib=*/true, inputs,
                      {{b.shape(op)}}, [&](NodeRef node) {
                        node.set("k", op.getIndices().getType().getDimSize(1))
                            .set("normalize_routing_weights",
                                 router->normalizes)
                            .setString("activation_type", activation);
                        if (op.getUp())
                          node.set("swiglu_fusion", 1);
                        for (auto [name, number] :
                             {std::pair("activation_alpha", op.getSlope()),
                              std::pair("activation_beta", op.getShift()),
                              std::pair("swiglu_limit", op.getLimit())})
                          if (number)
                            node.setFloat(name, number->convertToFloat());
                        if (first)
                          node.set("expert_weight_bits", first.getBits());
                        if (first && hasBlocks)
                          node.set("block_size", block);
                      });
}

//===----------------------------------------------------------------------===//
// Recurrent layers
//===----------------------------------------------------------------------===//

static SmallVector<Value> legalizeLinearAttention(TensorBuilder &b,
                                                  LinearAttentionOp op,
                                                  bool isContrib) {
  auto countHeads = [](Value heads) { return typeOf(heads).getDimSize(2); };
  int64_t queries = countHeads(op.getQuery()),
          heads = countHeads(op.getValue());
  if (op.getScale().isZero())
    return {};
  auto merge = [&](Value x, int64_t least = 0) -> Value {
    if (!x)
      return nullptr;
    // ONNX's own operator has no fewer heads of queries and keys than of
    // values.
    if (!isContrib && countHeads(x) < least)
      x = b.swapAxes(repeatHeads(b, b.swapAxes(x, 1, 2), least), 1, 2);
    Shape shape = b.shape(x);
    return b.reshape(x, {shape[0], shape[1], shape[2] * shape[3]});
  };
  Shape output = b.shape(op.getOutput());
  SmallVector<Value> results = callOperator(
      b, "LinearAttention", isContrib,
      {merge(op.getQuery(), heads), merge(op.getKey(), heads),
       merge(op.getValue()), op.getState(), merge(op.getDecay()), op.getRate()},
      {{Shape{output[0], output[1], output[2] * output[3]}},
       {b.shape(op.getState())}},
      [&](NodeRef node) {
        node.set("q_num_heads", isContrib ? queries : std::max(queries, heads))
            .set("kv_num_heads", heads)
            .setFloat("scale", op.getScale().convertToFloat())
            .setString("update_rule",
                       op.getDecay() ? (op.getRate() ? "gated_delta" : "gated")
                                     : (op.getRate() ? "delta" : "linear"));
      });
  return {b.reshape(results[0], output), results[1]};
}

static SmallVector<Value> legalizeCausalConv(TensorBuilder &b, CausalConvOp op,
                                             bool isContrib) {
  if (op.getDilation() != 1 && !isContrib)
    return {};
  Value input = b.swapAxes(op.getInput(), 1, 2);
  SmallVector<Value> results = callOperator(
      b, "CausalConvWithState", isContrib,
      {input, b.unsqueeze(op.getFilter(), 1), op.getBias(), op.getState()},
      {{b.shape(input)}, {b.shape(op.getState())}}, [&](NodeRef node) {
        if (op.getSilu())
          node.setString("activation", "silu");
        if (op.getDilation() != 1)
          node.set("dilation", op.getDilation());
      });
  return {b.swapAxes(results[0], 1, 2), results[1]};
}

void onnx_export::legalizeLayers(func::FuncOp function, const Output &output) {
  GraphRewriter rewriter(function);
  TensorBuilder &b = rewriter.b;
  rewriter.forEach<CompositeOp>([&](CompositeOp op) {
    auto conv = dyn_cast<CausalConvOp>(*op);
    bool usesContribOps =
        output.hasContrib(conv && conv.getDilation() != 1 ? 30 : 25);
    bool mayRecur = (usesContribOps || output.opset >= recurrentOpset) &&
                    !getElementTypeOrSelf(op->getResult(0)).isF64();
    SmallVector<Value> results;
    if (auto experts = dyn_cast<MoeOp>(*op); experts && output.hasContrib(23))
      results = legalizeExperts(b, experts, output);
    else if (auto attention = dyn_cast<LinearAttentionOp>(*op);
             attention && mayRecur)
      results = legalizeLinearAttention(b, attention, usesContribOps);
    else if (conv && mayRecur)
      results = legalizeCausalConv(b, conv, usesContribOps);
    if (!results.empty())
      rewriter.replaceOp(op, results);
    else if (auto experts = dyn_cast<MoeOp>(*op))
      for (const WeightUse &use : experts.getWeights())
        splitQuantized(b, op->getOpOperand(use.operand));
  });
}
