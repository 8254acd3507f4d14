//===- FuseLMHead.cpp - Finds the vocabulary projection -------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/Iterators.h"
#include "weft/Analysis/Matchers.h"
#include "weft/Dialect/Cleanup.h"
#include "weft/Transforms/GraphRewriter.h"
#include "weft/Transforms/Passes.h"

namespace mlir::weft {
#define GEN_PASS_DEF_WEFTFUSELMHEAD
#include "weft/Transforms/Passes.h.inc"
} // namespace mlir::weft

using namespace mlir;
using namespace mlir::weft;

/// Returns the input that `ids` are a rearrangement of, if any.
static BlockArgument findIdInput(Value ids) {
  while (Operation *op = ids.getDefiningOp()) {
    if (isa<SelectOp>(op))
      ids = op->getOperand(getSplat(op->getOperand(2)) ? 1 : 2);
    else if (isa<CastOp, ReshapeOp, SliceOp, TransposeOp, BroadcastOp, MinOp,
                 MaxOp>(op))
      ids = op->getOperand(0);
    else
      return nullptr;
  }
  return cast<BlockArgument>(ids);
}

static Value skipViews(Value weight) {
  while (isa_and_present<TransposeOp, CastOp>(weight.getDefiningOp()))
    weight = weight.getDefiningOp()->getOperand(0);
  return weight;
}

namespace {
/// The embeddings that inputs index. Positions and segments have embeddings
/// too, and a classifier may be as wide as one by chance. So a table counts as
/// one of tokens if it is the largest, belongs to the first input, or is the
/// head's own weight.
class Vocabularies {
public:
  explicit Vocabularies(func::FuncOp function) {
    function.walk([&](EmbeddingOp op) {
      weights.try_emplace(skipViews(op.getTable()),
                          op.getTable().getType().getDimSize(0));
      BlockArgument input = findIdInput(op.getIds());
      // Two rows are two segments.
      if (int64_t rows = op.getTable().getType().getDimSize(0);
          input && rows > 2)
        tables.push_back({rows, input.getArgNumber()});
    });
  }

  bool hasRows(int64_t rows) const {
    return llvm::is_contained(llvm::make_second_range(weights), rows);
  }

  bool isProjection(LinearOp op) const {
    int64_t width = op.getType().getShape().back();
    if (weights.lookup(skipViews(op.getWeight())) == width)
      return true;
    return llvm::any_of(tables, [&](const Table &table) {
      auto isNoLarger = [&](const Table &other) { return other.rows <= width; };
      auto isNoEarlier = [&](const Table &other) {
        return other.input >= table.input;
      };
      return table.rows == width && (llvm::all_of(tables, isNoLarger) ||
                                     llvm::all_of(tables, isNoEarlier));
    });
  }

private:
  struct Table {
    int64_t rows;
    unsigned input;
  };
  SmallVector<Table> tables;
  /// The rows of every embedding, by the weight that holds it.
  DenseMap<Value, int64_t> weights;
};
} // namespace

static void rewrite(GraphRewriter &rewriter, LinearOp op) {
  Value result = op;
  auto takeScales = [](Value &value) {
    double factor = 1;
    while (Operation *user = getSoleUser(value)) {
      std::optional<Scaled> scaled = isa<MulOp, DivOp>(user)
                                         ? matchScaled(user->getResult(0))
                                         : std::nullopt;
      if (!scaled || scaled->factor <= 0 || elementOf(value).isF64())
        break;
      factor *= scaled->factor;
      value = user->getResult(0);
    }
    return factor;
  };
  double scale = takeScales(result), softcap = 1;
  if (auto tanh = dyn_cast_if_present<TanhOp>(getSoleUser(result))) {
    Value capped = tanh;
    softcap = takeScales(capped);
    result = softcap != 1 ? capped : result;
    scale *= softcap;
  }

  TensorBuilder &b = rewriter.b;
  auto getUnlessOne = [&](double number) {
    return number == 1 ? FloatAttr() : b.getBuilder().getF32FloatAttr(number);
  };
  remarkFused(op.getLoc(), "lm_head",
              Twine(op.getType().getShape().back()) + " tokens");
  rewriter.replace(
      result, b.create<LMHeadOp>(elementOf(op), op.getInput(), op.getWeight(),
                                 op.getBias(), op.getTransposedAttr(),
                                 getUnlessOne(static_cast<float>(scale)),
                                 getUnlessOne(softcap)));
}

namespace {
struct FuseLMHeadPass : weft::impl::WeftFuseLMHeadBase<FuseLMHeadPass> {
  void runOnOperation() override {
    remarkIfUnfused(getOperation(), getArgument());
    Vocabularies vocabularies(getOperation());
    DenseSet<Operation *> inner = findInnerOps(getOperation());
    GraphRewriter rewriter(getOperation());
    rewriter.forEach<LinearOp>([&](LinearOp op) {
      if (inner.contains(op))
        return;
      if (vocabularies.isProjection(op))
        rewrite(rewriter, op);
      else if (vocabularies.hasRows(op.getType().getShape().back()))
        remarkMissed(op.getLoc(), "lm_head",
                     "it is as wide as an embedding has rows, but that does "
                     "not seem to be one of tokens");
    });
    if (!rewriter.isIdle())
      tidyUp(getOperation());
  }
};
} // namespace
