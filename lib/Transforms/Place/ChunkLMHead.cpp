//===- ChunkLMHead.cpp - Chooses how to slice a head ----------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "HeadLoops.h"
#include "RowSelection.h"
#include "weft/Dialect/Cleanup.h"
#include "weft/Transforms/Passes.h"

namespace mlir::weft {
#define GEN_PASS_DEF_WEFTCHUNKLMHEAD
#include "weft/Transforms/Passes.h.inc"
} // namespace mlir::weft

using namespace mlir;
using namespace mlir::weft;

/// With fewer tokens, even a long sequence's logits are no larger than the
/// activations of an MLP.
static constexpr int64_t smallVocabulary = 4096;
/// A tile that is read many times over must have enough rows for its product to
/// be bound by arithmetic.
static constexpr int64_t fewestTileRows = 512;

static std::string describeBytes(int64_t bytes) {
  return bytes >= 1 << 20 ? std::to_string(bytes >> 20) + " MiB"
                          : std::to_string(bytes) + " bytes";
}

namespace {
/// No columns means that the head stays whole.
struct Decision {
  int64_t columns;
  std::string reason;
};

struct ChunkLMHeadPass : weft::impl::WeftChunkLMHeadBase<ChunkLMHeadPass> {
  using Base::Base;

  /// Returns the most whole panels, of `bytes` a column, that the budget holds.
  int64_t fitColumns(int64_t bytes) {
    int64_t unit = std::max<int64_t>(panel, 1);
    return std::max<int64_t>(getTileBytes() / bytes / unit, 1) * unit;
  }

  uint64_t getTileBytes() {
    return kernels.empty() ? budget : std::min<uint64_t>(budget, tileBytes);
  }

  Decision decideForSummary(TensorBuilder &b, LMHeadOp head) {
    std::optional<int64_t> logits = product(b.shape(head)).getConstant();
    if (logits && *logits * sizeof(float) <= budget)
      return {0, "its logits fit the budget of " + describeBytes(budget)};
    if (!logits && head.getType().getShape().back() <= smallVocabulary)
      return {0, "its vocabulary is small"};
    return {fitColumns(fewestTileRows * sizeof(float)),
            "its logits need not exist, and may pass the budget of " +
                describeBytes(budget) +
                (kernels.empty() ? ""
                                 : "; the " + kernels +
                                       " kernels keep a tile in the cache")};
  }

  Decision decideForLogits(LMHeadOp head, const std::string &use) {
    std::string needed = "its logits exist whole, as " + use;
    Value stored = skipWidening(head.getWeight());
    if (getByteWidth(elementOf(stored)) >= 4)
      return {0, needed};
    if (!kernels.empty())
      return {0, needed + ", and the " + kernels +
                     " kernels widen its weight in registers"};
    if (keepsNarrowProducts && stored == head.getWeight())
      return {0, needed + ", and the graph does not widen its weight"};
    int64_t depth = head.getWeight().getType().getDimSize(head.getTransposed());
    int64_t widened = typeOf(stored).getNumElements() * sizeof(float);
    if (widened <= static_cast<int64_t>(budget))
      return {0, needed + ", and its weight fits the budget when widened"};
    return {fitColumns(depth * sizeof(float)),
            "its weight would take " + describeBytes(widened) + " in f32"};
  }

  void chunk(GraphRewriter &rewriter, LMHeadOp head, int64_t askedColumns) {
    TensorBuilder &b = rewriter.b;
    if (head->getParentOfType<scf::ForOp>() || head->getParentOfType<StageOp>())
      return;
    if (!head.getWeight().getType().hasStaticShape() ||
        head.getWeight().getType().getNumElements() == 0)
      return remarkMissed(head.getLoc(), "chunked head",
                          "its weight is empty or has no fixed shape");
    std::string use;
    AllGatherOp gather = findVocabularyGather(head);
    std::optional<LogitUses> uses =
        LogitUses::match(b, head, gather ? Value(gather) : head, use);
    // Places that a rank cannot fill would win ties against later ranks'
    // tokens.
    if (gather && uses &&
        llvm::any_of(uses->rankings, [&](const LogitUses::Ranking &ranking) {
          return ranking.count > head.getType().getShape().back();
        })) {
      uses.reset();
      use = "more are ranked than one shard has";
    }
    if (size == "off" && !(gather && uses))
      return;
    auto [columns, reason] =
        askedColumns
            ? Decision{askedColumns,
                       uses ? "as asked"
                            : "as asked; its logits exist whole, as " + use}
        : uses ? decideForSummary(b, head)
               : decideForLogits(head, use);
    if (gather && uses && (columns == 0 || size == "off")) {
      columns = head.getType().getShape().back();
      reason = "the ranks need not exchange its logits";
    }
    if (columns == 0)
      return remarkNote(head.getLoc(), "head", "not chunked: " + reason);

    columns = std::min(columns, head.getType().getShape().back());
    TileSize tile{std::max<int64_t>((askedColumns ? budget : getTileBytes()) /
                                        sizeof(float) / columns,
                                    1),
                  columns};
    std::string slices = "slices of " + std::to_string(columns) + " tokens";
    if (uses)
      slices += " and up to " + std::to_string(tile.rows) +
                " positions, with " + uses->describe() + " in the loop";
    remarkNote(head.getLoc(), "head", slices + ": " + reason);
    if (!uses)
      return rewriter.replace(head, buildWholeLogits(b, head, columns));
    uses->prepare(b);
    rewriter.moveBefore(head);
    uses->replaceUses(rewriter, buildSummary(b, head, *uses, tile));
  }

  void runOnOperation() override {
    func::FuncOp function = getOperation();
    remarkIfUnfused(function, getArgument());
    int64_t columns = 0;
    if (size != "auto" && size != "off" &&
        (StringRef(size).getAsInteger(10, columns) || columns <= 0)) {
      emitError(
          function.getLoc(),
          "the size of a head's slices must be 'auto', 'off' or above 0, not '")
          << size << "'";
      return signalPassFailure();
    }
    if (!function.walk([](LMHeadOp) { return WalkResult::interrupt(); })
             .wasInterrupted())
      return;

    if (failed(stateAssumptions(function)))
      return signalPassFailure();
    selectRowsBeforeHeads(function);
    {
      GraphRewriter rewriter(function);
      rewriter.forEach<LMHeadOp>(
          [&](LMHeadOp head) { chunk(rewriter, head, columns); });
    }
    normalize(function);
  }
};
} // namespace
