//===- FoldLatent.cpp - Attend to a cached latent -------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// With K = C · Wk and V = C · Wv for each head, q · Kᵀ is (q · Wkᵀ) · Cᵀ, and
// weights · V is (weights · C) · Wv.
//
//===----------------------------------------------------------------------===//

#include "weft/Analysis/Elements.h"
#include "weft/Analysis/Matchers.h"
#include "weft/Dialect/Cleanup.h"
#include "weft/Transforms/GraphRewriter.h"
#include "weft/Transforms/Passes.h"

namespace mlir::weft {
#define GEN_PASS_DEF_WEFTFOLDLATENT
#include "weft/Transforms/Passes.h.inc"
} // namespace mlir::weft

using namespace mlir;
using namespace mlir::weft;

namespace {
struct Lanes {
  int64_t first, count;
};

struct Latent {
  Value tensor;
  /// [heads, lanes, depth] and [heads, depth, lanes].
  Selection keyWeight, valueWeight;
  /// The lanes of the keys that are projected, and those that all heads share.
  Lanes projected, shared;
  std::optional<Selection> sharedKeys;
};

class LatentMatcher {
public:
  LatentMatcher(TensorBuilder &b, AttentionOp op)
      : b(b), op(op), tracer(b),
        any(tracer.pickAny(op.getValue(), "value").position) {}

  std::optional<Latent> match();

  /// Why it failed, if the values are a projection of a past.
  StringRef reason;

private:
  Element traceLane(Value heads, const SizeExpr &lane) {
    return tracer.trace({heads, {any[0], any[1], any[2], lane}});
  }
  std::optional<Selection> selectWeight(const Element &projected,
                                        const SizeExpr &lane, bool isDepthLast);

  TensorBuilder &b;
  AttentionOp op;
  ElementTracer tracer;
  /// A row, a head, a position and a lane.
  Shape any;
};
} // namespace

/// Returns true if `value` is an input with new positions appended.
static bool hasPast(Value value) {
  bool isAppended = false;
  for (Operation *op; (op = value.getDefiningOp()); value = op->getOperand(0)) {
    if (!isa<AppendOp, CastOp, ConcatOp, NormOp, ReshapeOp, SliceOp,
             TransposeOp>(op))
      return false;
    isAppended |= isa<AppendOp, ConcatOp>(op);
  }
  return isAppended;
}

std::optional<Selection> LatentMatcher::selectWeight(const Element &projected,
                                                     const SizeExpr &lane,
                                                     bool isDepthLast) {
  auto linear = projected.getOp<LinearOp>();
  Shape rows = b.shape(linear.getInput()), keys = b.shape(op.getKey());
  SizeExpr depth = tracer.getVariable("depth", rows.pop_back_val());
  if (linear.getBias() || linear.getReduces() ||
      product(rows) != keys[0] * keys[2] ||
      ElementTracer::getOffset(rows,
                               ArrayRef(projected.position).drop_back()) !=
          any[0] * keys[2] + any[2])
    return std::nullopt;
  Element weight{linear.getWeight(), {depth, projected.position.back()}};
  if (linear.getTransposed())
    std::swap(weight.position[0], weight.position[1]);
  return tracer.select(
      weight, {any[1], isDepthLast ? lane : depth, isDepthLast ? depth : lane});
}

std::optional<Latent> LatentMatcher::match() {
  Element value = traceLane(op.getValue(), any[3]);
  auto linear = value.getOp<LinearOp>();
  int64_t size = op.getKey().getType().getDimSize(3);
  if (!linear || !hasPast(linear.getInput()) || size <= 0)
    return std::nullopt;

  reason = "its keys are no projection of the same tensor, beside shared lanes";
  auto isProjected = [&](const SizeExpr &lane) {
    auto own = traceLane(op.getKey(), lane).getOp<LinearOp>();
    return own && own.getInput() == linear.getInput();
  };
  bool isFront = isProjected(0);
  int64_t border = 1;
  while (border < size && isProjected(border) == isFront)
    ++border;
  Lanes projected = {0, border}, shared = {border, size - border};
  if (!isFront)
    std::swap(projected, shared);
  SizeExpr lane = tracer.getVariable("projected", projected.count);
  if (projected.count == 0 || !isProjected(lane + projected.first) ||
      b.size(op.getKey(), 1) != b.size(op.getQuery(), 1))
    return std::nullopt;
  std::optional<Selection> sharedKeys;
  if (shared.count > 0) {
    SizeExpr own = tracer.getVariable("shared", shared.count);
    sharedKeys = tracer.select(traceLane(op.getKey(), own + shared.first),
                               {any[0], 0, any[2], own});
    if (!sharedKeys)
      return std::nullopt;
  }

  reason = "a projection has a bias, or mixes the heads or the positions";
  std::optional<Selection> keyWeight =
      selectWeight(traceLane(op.getKey(), lane + projected.first), lane,
                   /*isDepthLast=*/true);
  std::optional<Selection> valueWeight =
      selectWeight(value, any[3], /*isDepthLast=*/false);
  if (!keyWeight || !valueWeight)
    return std::nullopt;
  return Latent{linear.getInput(), *keyWeight, *valueWeight,
                projected,         shared,     sharedKeys};
}

/// Multiplies each head of a [batch, heads, positions, size] tensor by its own
/// matrix.
static Value projectHeads(TensorBuilder &b, Value heads, Value matrices) {
  Shape shape = b.shape(heads);
  Value rows = b.reshape(b.swapAxes(heads, 0, 1),
                         {shape[1], shape[0] * shape[2], shape[3]});
  rows = b.matmul(rows, b.cast(matrices, elementOf(heads)));
  return b.swapAxes(
      b.reshape(rows, {shape[1], shape[0], shape[2], b.size(matrices, 2)}), 0,
      1);
}

static Value fold(TensorBuilder &b, AttentionOp op, const Latent &latent) {
  Type element = elementOf(op);
  Shape keys = b.shape(op.getKey());
  SizeExpr depth = b.shape(latent.tensor).back();
  Value value = b.reshape(b.cast(latent.tensor, element),
                          {keys[0], 1, keys[2], depth}),
        key = value;
  auto sliceQuery = [&](Lanes lanes) {
    return b.slice(op.getQuery(), 3, lanes.first, lanes.count);
  };
  Value query =
      projectHeads(b, sliceQuery(latent.projected), latent.keyWeight.build(b));
  if (latent.sharedKeys) {
    query = b.concat({query, sliceQuery(latent.shared)}, 3);
    key = b.concat({key, b.cast(latent.sharedKeys->build(b), element)}, 3);
  }
  auto folded = cast<AttentionOp>(b.getBuilder().clone(*op));
  folded->setOperands(0, 3, {query, key, value});
  SmallVector<int64_t> dims(op.getType().getShape());
  dims.back() = typeOf(value).getDimSize(3);
  folded.getResult().setType(op.getType().clone(dims));
  remarkFused(op.getLoc(), "latent",
              keys[1].str() + " heads share " + b.size(key, 3).str() +
                  " lanes");
  return projectHeads(b, folded, latent.valueWeight.build(b));
}

namespace {
struct FoldLatentPass : weft::impl::WeftFoldLatentBase<FoldLatentPass> {
  void runOnOperation() override {
    if (failed(stateAssumptions(getOperation())))
      return signalPassFailure();
    {
      GraphRewriter rewriter(getOperation());
      rewriter.forEach<AttentionOp>([&](AttentionOp op) {
        LatentMatcher matcher(rewriter.b, op);
        if (std::optional<Latent> latent = matcher.match())
          rewriter.replace(op, fold(rewriter.b, op, *latent));
        else if (!matcher.reason.empty())
          remarkMissed(op.getLoc(), "latent", matcher.reason);
      });
      if (rewriter.isIdle())
        return;
    }
    normalize(getOperation());
  }
};
} // namespace
