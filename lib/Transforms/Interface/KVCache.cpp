//===- KVCache.cpp - Caches of a fixed size -------------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "KVCache.h"

#include "../IdentityGathers.h"
#include "weft/Analysis/Axes.h"
#include "weft/Dialect/Cleanup.h"
#include "weft/Dialect/Entry.h"
#include "weft/Dialect/Placement.h"
#include "weft/Runtime/Model.h"
#include "weft/Transforms/Passes.h"

namespace mlir::weft {
#define GEN_PASS_DEF_WEFTKVCACHE
#include "weft/Transforms/Passes.h.inc"
} // namespace mlir::weft

using namespace mlir;
using namespace mlir::weft;

static constexpr int64_t mostPositions = 1 << 26;

unsigned weft::ensureOutput(TensorBuilder &b, func::FuncOp function,
                            Value value, StringRef name) {
  OperandRange results = function.front().getTerminator()->getOperands();
  unsigned index = llvm::find(results, value) - results.begin();
  if (index == results.size())
    addOutput(function, name, value, b.shape(value));
  return index;
}

namespace {

class CacheRewriter {
public:
  CacheRewriter(func::FuncOp function, int64_t capacity)
      : function(function), capacity(capacity) {}

  LogicalResult run();

private:
  void findCaches();
  LogicalResult fixInputs();
  void fixAxis(OpBuilder &builder, BlockArgument input, int64_t axis,
               Value length);
  void updateInPlace();

  func::FuncOp function;
  int64_t capacity;
  SmallVector<Cache> caches;
  BlockArgument pastLength;
  /// How many positions are in use before this run, and after it.
  Value past, total;
};
} // namespace

static bool isReturned(Value value) {
  return llvm::any_of(value.getUsers(), llvm::IsaPred<func::ReturnOp>);
}

void CacheRewriter::findCaches() {
  for (auto concat : function.front().getOps<ConcatOp>()) {
    auto input = dyn_cast<BlockArgument>(skipWidening(concat.getInputs()[0]));
    if (!input || concat.getInputs().size() != 2 ||
        !isa<FloatType>(elementOf(input)) ||
        llvm::any_of(caches,
                     [&](const Cache &cache) { return cache.input == input; }))
      continue;
    Value present = concat;
    for (Operation *user : concat->getUsers())
      if (isa<CastOp>(user) &&
          elementOf(user->getResult(0)) == elementOf(input))
        present = user->getResult(0);
    bool isAttended = llvm::any_of(concat->getUses(), [](OpOperand &use) {
      return isa<AttentionOp>(use.getOwner()) &&
             llvm::is_contained({1U, 2U}, use.getOperandNumber());
    });
    if (isReturned(present) || isAttended)
      caches.push_back({input, concat, present});
  }
}

/// Gives `axis` of `input` the capacity. Its users see only `length` positions.
void CacheRewriter::fixAxis(OpBuilder &builder, BlockArgument input,
                            int64_t axis, Value length) {
  SmallVector<OpOperand *> uses =
      llvm::to_vector(llvm::make_pointer_range(input.getUses()));
  Value zero = arith::ConstantIndexOp::create(builder, input.getLoc(), 0);
  Value inUse = SliceOp::create(builder, input.getLoc(), input.getType(), input,
                                zero, length, axis, 1);
  for (OpOperand *use : uses) {
    auto dim = dyn_cast<tensor::DimOp>(use->getOwner());
    if (!dim)
      use->set(inUse);
    else if (dim.getConstantIndex() == axis)
      dim.replaceAllUsesWith(length);
  }
  removeDefault(input);
  SmallVector<int64_t> dims(typeOf(input).getShape());
  dims[axis] = capacity;
  input.setType(typeOf(input).clone(dims));
  unsigned number = input.getArgNumber();
  auto labels = function.getArgAttrOfType<ArrayAttr>(number, labelsAttrName);
  if (!labels || axis >= llvm::size(labels))
    return;
  SmallVector<Attribute> kept(labels.getValue());
  kept[axis] = builder.getStringAttr("");
  function.setArgAttr(number, labelsAttrName, builder.getArrayAttr(kept));
}

LogicalResult CacheRewriter::fixInputs() {
  GraphRewriter rewriter(function);
  TensorBuilder &b = rewriter.b;
  rewriter.moveBefore(&function.front().front());
  auto getLength = [&](Cache cache, unsigned part) {
    return b.size(cache.concat.getInputs()[part], cache.concat.getAxis());
  };
  SizeExpr cached = getLength(caches[0], 0), added = getLength(caches[0], 1);
  for (Cache cache : caches) {
    auto refuse = [&] {
      return emitError(cache.concat.getLoc(), "the cache '")
             << getInputName(cache.input) << "' ";
    };
    if (!getLength(cache, 0).isSymbol())
      return refuse() << "must have a dynamic length of its own, not "
                      << getLength(cache, 0).str();
    if (!b.areEqual(getLength(cache, 1), added) || isDataDependent(added))
      return refuse()
             << "grows by " << getLength(cache, 1).str()
             << ", but all caches must grow by the length of one input";
  }
  if (added.getConstant() > capacity)
    return emitError(function.getLoc(), "a cache of ")
           << capacity << " positions cannot take " << added.str()
           << " at once";

  // Masks cover the cached positions and the new ones.
  SmallVector<std::pair<BlockArgument, int64_t>> masks;
  std::optional<SizeExpr> step;
  if (added.getConstant())
    step = added;
  for (BlockArgument input : function.getArguments()) {
    for (auto [axis, size] : llvm::enumerate(b.getSizes().getRawShape(input))) {
      if (!step && b.areEqual(size, added))
        step = size;
      // Both hold in a model whose mask fits only an empty cache.
      if (!b.areEqual(size, cached + added) || b.areEqual(size, added))
        continue;
      if (!typeOf(input).isDynamicDim(axis))
        return emitError(function.getLoc(), "the length of '")
               << getInputName(input)
               << "' must be left dynamic: it becomes the cache's";
      masks.emplace_back(input, axis);
    }
  }
  if (!step && added.contains(*cached.getAtom()))
    return emitError(function.getLoc(), "the caches grow by ")
           << added.str() << ", which is the length of no input";

  if (StringRef reason = findLeftPaddingObstacle(
          b, function, llvm::to_vector(llvm::make_first_range(masks)), cached);
      !reason.empty())
    addProperties(function, WEFT_NO_LEFT_PADDING, reason.str());

  pastLength =
      addInput(function, pastLengthName, b.getBuilder().getI64Type(), {});
  b.setLoc(b.getBuilder().getUnknownLoc());
  SizeExpr given = b.toSize(pastLength);
  past = b.materialize(maxOf(given, 0));
  total = b.materialize(maxOf(given, 0) + step.value_or(added));
  b.assumeNonNegative(given, "past_length must not be negative");
  b.assumeNonNegative(capacity - given - added,
                      "the cache is full: past_length and the new positions "
                      "come to more than " +
                          Twine(capacity));
  for (Cache cache : caches)
    fixAxis(b.getBuilder(), cache.input, cache.concat.getAxis(), past);
  for (auto [input, axis] : masks)
    fixAxis(b.getBuilder(), input, axis, total);
  updateType(function);
  return success();
}

void CacheRewriter::updateInPlace() {
  GraphRewriter rewriter(function);
  TensorBuilder &b = rewriter.b;
  for (AssumeOp op :
       llvm::make_early_inc_range(function.front().getOps<AssumeOp>()))
    if (b.getSizes().getRawSize(op.getLhs()) ==
        b.getSizes().getRawSize(op.getRhs()))
      op.erase();
  bool rounds = false;
  for (auto [input, concat, present] : caches) {
    rewriter.moveBefore(concat);
    int64_t axis = concat.getAxis();
    Value added = b.cast(concat.getInputs()[1], elementOf(input));
    if (!isLossless(elementOf(skipWidening(concat.getInputs()[1])),
                    elementOf(input)) &&
        !std::exchange(rounds, true))
      remarkNote(concat.getLoc(), "cache",
                 "new keys and values are rounded to the cache's type before "
                 "they are attended to");
    Value updated =
        b.create<KVUpdateOp>(elementOf(input), input, added, past, axis);
    unsigned result =
        ensureOutput(b, function, present, getInputName(input) + ".updated");
    function.front().getTerminator()->setOperand(result, updated);
    tie(input, result);
    rewriter.replace(concat, b.cast(b.slice(updated, axis, 0, b.size(total)),
                                    elementOf(concat)));
  }
  updateType(function);
}

LogicalResult CacheRewriter::run() {
  if (failed(checkNotStaged(function)) || failed(stateAssumptions(function)))
    return failure();
  if (getShardCount(function) > 1)
    return emitError(function.getLoc(),
                     "the model is sharded already; give all flags at once, to "
                     "the model without shards");
  if (llvm::any_of(function.getArguments(), [](BlockArgument input) {
        return getInputName(input) == pastLengthName;
      }))
    return emitError(function.getLoc(),
                     "the model has fixed caches, or an input 'past_length', "
                     "already; start from the exported model");
  takeAppendingBranches(function);
  dropIdentityGathers(function, /*coversCache=*/true);
  findCaches();
  if (caches.empty())
    return emitError(
        function.getLoc(),
        "the model has no cache: its main graph appends keys or values to none "
        "of its inputs; export it with past_key_values");
  dropIdleTrims(function, caches, capacity);
  tidyUp(function);
  if (failed(checkOnlyAppends(function, caches)) || failed(fixInputs()))
    return failure();
  updateInPlace();
  padToCapacity(function, total, capacity);
  int64_t constant = cacheCrossAttention(function, pastLength, past);
  remarkNote(function.getLoc(), "cache",
             Twine(caches.size()) +
                 (caches.size() == 1 ? " tensor of " : " tensors of ") +
                 Twine(capacity) + " positions, updated in place" +
                 (constant ? ", and " + std::to_string(constant) +
                                 " for cross attention"
                           : ""));
  foldShapeArithmetic(function);
  makeSizesStatic(function);
  normalize(function);
  return success();
}

namespace {
struct KVCachePass : weft::impl::WeftKVCacheBase<KVCachePass> {
  using Base::Base;

  void runOnOperation() override {
    func::FuncOp function = getOperation();
    if (function.isExternal())
      return;
    bool fits = positions > 0 && positions <= mostPositions;
    if (!fits)
      emitError(function.getLoc(), "a cache needs from 1 to ")
          << mostPositions << " positions";
    if (!fits || failed(CacheRewriter(function, positions).run()))
      signalPassFailure();
  }
};
} // namespace
