//===- FuseAttention.cpp - Builds and refines weft.attention --------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "AttentionMatcher.h"

#include "weft/Dialect/Cleanup.h"
#include "weft/Transforms/GraphRewriter.h"
#include "weft/Transforms/Passes.h"

namespace mlir::weft {
#define GEN_PASS_DEF_WEFTFUSEATTENTION
#include "weft/Transforms/Passes.h.inc"
} // namespace mlir::weft

using namespace mlir;
using namespace mlir::weft;

//===----------------------------------------------------------------------===//
// Building
//===----------------------------------------------------------------------===//

/// Returns where all `masks` let a score through, or null if there are none.
static Value buildMask(TensorBuilder &b, ArrayRef<Mask> masks,
                       ArrayRef<SizeExpr> shape) {
  Value all;
  for (const Mask &mask : masks) {
    Value small = compact(b, b.broadcast(mask.condition, mask.shape), shape);
    all = b.both(all, mask.visibleIf ? small : b.negate(small));
  }
  return all;
}

static Value buildBias(TensorBuilder &b, const Attention &attention) {
  Type f32 = b.getBuilder().getF32Type();
  Value sum;
  for (const Bias &bias : attention.biases) {
    Value term;
    if (bias.values) {
      term = compact(b, bias.values, attention.shape);
      if (bias.factor != 1 || attention.biases.size() > 1)
        term = b.scale(b.cast(term, f32), bias.factor);
    } else {
      Value visible = buildMask(b, bias.hiddenBy, attention.shape);
      Value zero = b.scalar(f32, 0);
      term = b.select(visible, zero, b.scalar(f32, bias.factor));
    }
    if (Value visible = buildMask(b, bias.masks, attention.shape))
      term = b.select(visible, term, b.scalarLike(term, 0));
    sum = sum ? b.add(sum, term) : term;
  }
  if (!attention.lowestBias)
    return sum;
  Value floor = b.scalarLike(sum, *attention.lowestBias);
  if (absorbsScores(*attention.lowestBias))
    return b.max(sum, floor);
  // Clamped scores are all equal, which in f32 takes a far lower bias.
  return b.select(b.lt(floor, sum), b.cast(sum, f32), b.scalar(f32, -1e30));
}

static Value takeScale(Value operand, double &scale) {
  while (std::optional<Scaled> scaled = matchScaled(operand)) {
    scale *= scaled->factor;
    operand = scaled->input;
  }
  return operand;
}

static Value buildAttention(TensorBuilder &b, Attention attention) {
  OpBuilder &builder = b.getBuilder();
  const Shape &shape = attention.shape;
  auto withMatrixOf = [&](Value operand) {
    Shape own = b.shape(operand);
    return b.reshape(operand, joinShapes(ArrayRef(shape).take_front(2),
                                         ArrayRef(own).take_back(2)));
  };
  Value query =
      withMatrixOf(takeScale(attention.product.getLhs(), attention.scale));
  Value key =
      withMatrixOf(takeScale(attention.product.getRhs(), attention.scale));
  key = b.swapAxes(key, 2, 3);
  Value value = withMatrixOf(attention.weighing.getRhs());
  // A factor that the scores bear may be too much for queries of 16 bits.
  Type type =
      elementOf(query) == elementOf(value) && attention.queryFactors.empty()
          ? elementOf(query)
          : builder.getF32Type();
  query = b.cast(query, type);
  for (auto [values, kind] : attention.queryFactors) {
    Value factor = b.slice(compact(b, values, shape), 3, 0, 1);
    query = b.map(kind, {query, b.cast(factor, type)});
  }

  Value sinks = attention.sinks;
  if (sinks) {
    sinks = compact(b, sinks, {shape[0], shape[1], shape[2], 1});
    sinks = b.broadcast(b.reshape(sinks, b.size(sinks, 1)), shape[1]);
  }
  Value mask = buildMask(b, attention.masks, shape),
        bias = buildBias(b, attention);
  auto getOptional = [&](bool isPresent, double number) {
    return isPresent ? builder.getF32FloatAttr(number) : FloatAttr();
  };
  key = b.cast(key, type);
  value = b.cast(value, type);
  Value result = b.create<AttentionOp>(
      type, query, key, value, mask, bias, sinks,
      builder.getF32FloatAttr(attention.scale),
      getOptional(attention.softcap.has_value(), attention.softcap.value_or(0)),
      getOptional(mask && attention.fill != -HUGE_VAL, attention.fill),
      /*causal=*/UnitAttr(), /*window=*/IntegerAttr(),
      attention.hasNanGuard ? builder.getUnitAttr() : UnitAttr());
  result.getDefiningOp<AttentionOp>().setSelects(attention.selects);
  return b.reshape(b.cast(result, elementOf(attention.weighing)),
                   b.shape(attention.weighing));
}

//===----------------------------------------------------------------------===//
// Refining
//===----------------------------------------------------------------------===//

/// Returns how many distinct heads `tensor` repeats, and the tensor of those.
static std::pair<SizeExpr, Value> matchRepeatedHeads(TensorBuilder &b,
                                                     Value tensor) {
  Shape shape = b.shape(tensor);
  auto keepsOtherAxes = [&](ArrayRef<SizeExpr> source) {
    return b.areEqual(source.front(), shape[0]) &&
           b.areSameShape(source.take_back(2), ArrayRef(shape).take_back(2));
  };
  if (auto reshape = tensor.getDefiningOp<ReshapeOp>()) {
    Shape source = getCompactShape(b, reshape.getInput());
    if (source.size() == 5 && source[2] == 1 && keepsOtherAxes(source) &&
        source[1] == b.size(reshape.getInput(), 1))
      return {source[1], skipBroadcast(reshape.getInput())};
  }
  if (auto gather = tensor.getDefiningOp<GatherOp>();
      gather && gather.getAxis() == 1 && rankOf(gather.getInput()) == 4 &&
      gather.getIndices().size() == 1) {
    Evaluator evaluator(b, /*limit=*/1024);
    const KnownTensor *known = evaluator.evaluate(gather.getIndices()[0]);
    int64_t distinct = gather.getInput().getType().getDimSize(1);
    auto heads = known ? known->getIntegers() : std::nullopt;
    if (heads && distinct > 0 && heads->size() % distinct == 0 &&
        llvm::all_of(llvm::enumerate(*heads), [&](auto head) {
          return head.value() ==
                 int64_t(head.index() * distinct / heads->size());
        }))
      return {distinct, gather.getInput()};
  }
  Shape source = getCompactShape(b, tensor);
  return keepsOtherAxes(source) ? std::pair(source[1], skipBroadcast(tensor))
                                : std::pair(shape[1], tensor);
}

static void groupHeads(TensorBuilder &b, AttentionOp op) {
  auto [keyHeads, key] = matchRepeatedHeads(b, op.getKey());
  auto [valueHeads, value] = matchRepeatedHeads(b, op.getValue());
  if (keyHeads != valueHeads || !keyHeads.getConstant() ||
      !b.size(op.getQuery(), 1).getConstant())
    return;
  auto shrink = [&, heads = keyHeads](OpOperand &operand, Value distinct) {
    Shape shape = b.shape(operand.get());
    shape[1] = heads;
    operand.set(b.reshape(distinct, shape));
  };
  shrink(op.getKeyMutable(), key);
  shrink(op.getValueMutable(), value);
}

/// Turns `term` into the op's `causal` or `window` if that says the same.
static bool absorbBand(TensorBuilder &b, AttentionOp op, Value term) {
  std::optional<AffineIndex> index = matchInequality(b, term);
  // With a length, positions do not count from the end of the keys.
  if (!index || op.getLength())
    return false;
  index->slopes.insert(index->slopes.begin(), 4 - index->slopes.size(), 0);
  SizeExpr past = b.size(op.getKey(), 2) - b.size(op.getQuery(), 2);
  if (ArrayRef(index->slopes) == ArrayRef<int64_t>{0, 0, 1, -1} &&
      b.areEqual(index->offset, past)) {
    op.setCausal(true);
    return true;
  }
  std::optional<int64_t> window =
      b.simplify(index->offset + past + 1).getConstant();
  if (ArrayRef(index->slopes) != ArrayRef<int64_t>{0, 0, -1, 1} ||
      !(window > 0))
    return false;
  op.setWindow(std::min<uint64_t>(*window, op.getWindow().value_or(*window)));
  return true;
}

/// Returns the part of `mask` that no attribute can stand for. Terms may be
/// shared many times over, so only `budget` conjunctions are taken apart.
static Value splitMask(TensorBuilder &b, AttentionOp op, Value mask,
                       int &budget) {
  mask = skipBroadcast(mask);
  auto reshape = mask.getDefiningOp<ReshapeOp>();
  if (auto both = (reshape ? reshape.getInput() : mask).getDefiningOp<AndOp>();
      both && budget-- > 0) {
    Value rest;
    for (Value term : both->getOperands())
      rest = b.both(rest,
                    splitMask(b, op,
                              reshape ? compact(b, term, b.shape(mask)) : term,
                              budget));
    return rest;
  }
  return getSplat(mask) == 1.0 || absorbBand(b, op, mask) ? Value() : mask;
}

static void refine(TensorBuilder &b, AttentionOp op) {
  // A scale may have been hidden behind a transpose, or behind repeated heads.
  double scale = op.getScale().convertToDouble();
  op.getKeyMutable().set(takeScale(op.getKey(), scale));
  groupHeads(b, op);
  for (OpOperand *operand : {&op.getQueryMutable(), &op.getKeyMutable()})
    operand->set(takeScale(operand->get(), scale));
  op.setScale(APFloat(static_cast<float>(scale)));
  auto assign = [&](MutableOperandRange operand, Value value) {
    if (value)
      operand.assign(b.expandRank(skipBroadcast(value), 4));
    else
      operand.clear();
  };
  if (int budget = 32; op.getMask())
    assign(op.getMaskMutable(), splitMask(b, op, op.getMask(), budget));
  if (op.getBias())
    assign(op.getBiasMutable(),
           getSplat(op.getBias()) == 0.0 ? Value() : op.getBias());
  if (!op.getMask() && !op.getCausal() && !op.getWindow()) {
    op.removeFillAttr();
    op.setSelects(false);
  }
}

/// A term that differs from head to head is a bias, and no mask.
static bool isDenseMask(Value term) {
  ArrayRef<int64_t> shape =
      term ? typeOf(term).getShape() : ArrayRef<int64_t>();
  return term && shape[1] == 1 && shape[2] != 1 && shape[3] != 1;
}

static std::string describe(TensorBuilder &b, AttentionOp op) {
  std::string text = b.size(op.getQuery(), 1).str() + " heads";
  if (b.size(op.getKey(), 1) != b.size(op.getQuery(), 1))
    text += " sharing " + b.size(op.getKey(), 1).str();
  using Feature = std::pair<bool, StringRef>;
  for (auto [isPresent, name] :
       {Feature(op.getCausal(), "causal"),
        Feature(op.getWindow().has_value(), "window"),
        Feature(op.getMask() != nullptr, "mask"),
        Feature(op.getBias() != nullptr, "bias"),
        Feature(op.getSoftcap().has_value(), "soft cap"),
        Feature(op.getSinks() != nullptr, "sinks"),
        Feature(op.getNanGuard(), "NaN guard")})
    if (isPresent)
      text += ", " + name.str();
  return text;
}

namespace {
struct FuseAttentionPass
    : weft::impl::WeftFuseAttentionBase<FuseAttentionPass> {
  void runOnOperation() override {
    if (failed(stateAssumptions(getOperation())))
      return signalPassFailure();
    func::FuncOp function = getOperation();
    DenseSet<Operation *> given;
    function.walk([&](AttentionOp op) { given.insert(op); });
    {
      GraphRewriter rewriter(function);
      rewriter.forEach<SoftmaxOp>([&](SoftmaxOp op) {
        unstackGroups(rewriter, op);
        rewriter.moveBefore(op);
        std::string reason;
        std::optional<Attention> attention =
            matchAttention(rewriter.b, op, reason);
        if (!attention)
          return reason.empty()
                     ? void()
                     : remarkMissed(op.getLoc(), "attention", reason);
        rewriter.moveBefore(attention->weighing);
        rewriter.b.setLoc(op.getLoc());
        rewriter.replace(attention->weighing,
                         buildAttention(rewriter.b, *attention));
      });
      if (rewriter.isIdle() && given.empty())
        return;
    }
    // Once the transposes have cancelled, the operands show their structure.
    normalize(function);
    {
      GraphRewriter rewriter(function);
      rewriter.forEach<AttentionOp>([&](AttentionOp op) {
        refine(rewriter.b, op);
        if (given.contains(op))
          return;
        remarkFused(op.getLoc(), "attention", describe(rewriter.b, op));
        if (isDenseMask(op.getMask()) || isDenseMask(op.getBias()))
          remarkMissed(op.getLoc(), "mask",
                       "it has an entry for each query and key, which is read "
                       "for every score");
      });
    }
    normalize(function);
  }
};
} // namespace
