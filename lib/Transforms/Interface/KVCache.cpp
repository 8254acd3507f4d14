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
#include "weft/Support/DecoderNames.h"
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
/// An input that covers the positions of a cache, old and new.
struct Mask {
  BlockArgument input;
  int64_t axis;
  std::optional<int64_t> kept;
};

class CacheRewriter {
public:
  CacheRewriter(func::FuncOp function, const WeftKVCacheOptions &options)
      : function(function), options(options), capacity(options.positions) {}

  LogicalResult run();

private:
  bool hasPositions() const { return !state.caches.empty() || !masks.empty(); }
  LogicalResult checkSuitable();
  FailureOr<SizeExpr> countAdded(TensorBuilder &b);
  LogicalResult findMasks(TensorBuilder &b, const SizeExpr &added);
  void describe(TensorBuilder &b);
  LogicalResult addPastLength(TensorBuilder &b);
  void limitStep(TensorBuilder &b, const SizeExpr &added);
  LogicalResult fixInputs();
  void fixAxis(TensorBuilder &b, BlockArgument input, int64_t axis,
               int64_t size, Value first, Value count, Type element);
  void tieRecurrent();
  void pad();
  void summarize(int64_t crossCount);

  func::FuncOp function;
  WeftKVCacheOptions options;
  int64_t capacity;
  State state;
  SmallVector<Mask> masks;
  BlockArgument pastLength;
  /// In a merged encoder-decoder, the input that says whether there is a past.
  Value flag;
  /// As it is read, the length of the longest row.
  Value longest;
  /// How many positions the longest and the shortest row have, and this run
  /// adds.
  Value past, shortest, step;
};
} // namespace

//===----------------------------------------------------------------------===//
// What the inputs cover
//===----------------------------------------------------------------------===//

static SizeExpr getOwnSize(TensorBuilder &b, Value tensor, int64_t axis) {
  return b.getSizes().getRawShape(tensor)[axis];
}

/// A slice such as `mask[:, -T:]` is T long only if T is not 0. Where that
/// obscures the length of a step, assumes that a step has a token.
static void assumeTokens(func::FuncOp function) {
  std::optional<size_t> ids = findTokenInput(getInputNames(function));
  if (!ids || rankOf(function.getArgument(*ids)) != 2)
    return;
  {
    GraphRewriter rewriter(function);
    TensorBuilder &b = rewriter.b;
    rewriter.moveBefore(function.front().getTerminator());
    SizeExpr tokens = b.size(function.getArgument(*ids), 1);
    if (tokens.isSymbol() || tokens.getConstant())
      return;
    for (arith::MinSIOp op :
         llvm::to_vector(function.getOps<arith::MinSIOp>())) {
      auto dim = op.getLhs().getDefiningOp<tensor::DimOp>();
      if (!dim || !matchPattern(op.getRhs(), m_One()) ||
          !b.areEqual(b.size(dim), tokens))
        continue;
      op.replaceAllUsesWith(op.getRhs());
      AssumeOp::create(b.getBuilder(), op.getLoc(), op, op.getRhs(),
                       "a step needs a token");
    }
  }
  tidyUp(function);
}

/// Returns the size of an input by which all caches grow.
FailureOr<SizeExpr> CacheRewriter::countAdded(TensorBuilder &b) {
  std::optional<SizeExpr> added;
  for (const Cache &cache : state.caches) {
    SizeExpr own =
        cache.isAppended()
            ? getOwnSize(b, cache.growths[0].getPart(), cache.growths[0].axis)
            : b.size(cache.present, cache.axis) -
                  b.size(cache.input, cache.axis);
    added = added.value_or(own);
    // Inputs that hold new keys and values need to be equally long.
    if (own.isSymbol() && added->isSymbol() && !isDataDependent(own))
      b.assumeEqual(own, *added);
    if (!b.areEqual(own, *added) || isDataDependent(b.simplify(own)))
      return emitError(cache.present.getLoc(), "the cache '")
             << getInputName(cache.input) << "' grows by "
             << b.simplify(own).str()
             << ", but all caches must grow by the length of one input";
  }
  if (!added) {
    std::optional<size_t> tokens = findTokenInput(getInputNames(function));
    return tokens && rankOf(function.getArgument(*tokens)) == 2
               ? getOwnSize(b, function.getArgument(*tokens), 1)
               : 0;
  }
  if (std::optional<int64_t> count = b.simplify(*added).getConstant()) {
    if (count <= capacity)
      return SizeExpr(*count);
    return emitError(function.getLoc(), "a cache of ")
           << capacity << " positions cannot take " << *count << " at once";
  }
  for (BlockArgument input : function.getArguments())
    for (const SizeExpr &size : b.getSizes().getRawShape(input))
      if (b.areEqual(size, *added))
        return size;
  const Cache &first = state.caches.front();
  SizeExpr past = b.size(first.input, first.axis);
  std::optional<size_t> mask = findMaskInput(getInputNames(function));

  if (b.simplify(*added).anyAtom([&](const SizeExpr::Atom &atom) {
        return atom.kind == SizeExpr::Atom::Symbol &&
               (past.contains(atom) ||
                (mask && atom.value == function.getArgument(*mask)));
      }))
    return emitError(function.getLoc(), "the caches grow by ")
           << b.simplify(*added).str() << ", which is the length of no input";
  return b.simplify(*added);
}

LogicalResult CacheRewriter::findMasks(TensorBuilder &b,
                                       const SizeExpr &added) {
  // Returns the cache that is as long as `size` after the step, if any.
  auto findCovered = [&](const SizeExpr &size) {
    const Cache *covered = nullptr;
    for (const Cache &cache : state.caches) {
      auto append = cache.isAppended() ? dyn_cast<AppendOp>(cache.growths[0].op)
                                       : nullptr;
      bool covers =
          append ? size.isSymbol() &&
                       size != getOwnSize(b, cache.input, cache.axis) &&
                       b.getSizes()
                           .getRawSize(append.getSize())
                           .contains(*size.getAtom())
                 : b.areEqual(size, b.size(cache.input, cache.axis) + added);
      covered = covers && (!covered || covered->kept) ? &cache : covered;
    }
    return covered;
  };
  // Without a whole past, nothing but its name shows what a mask covers.
  std::optional<size_t> named = findMaskInput(getInputNames(function));
  bool hasWholePast = llvm::any_of(
      state.caches, [](const Cache &cache) { return !cache.kept; });
  for (BlockArgument input : function.getArguments()) {
    if (llvm::any_of(state.caches,
                     [&](const Cache &cache) { return cache.input == input; }))
      continue;
    for (auto [axis, size] : llvm::enumerate(b.getSizes().getRawShape(input))) {
      const Cache *covered = findCovered(size);
      bool isFree = named == input.getArgNumber() && axis == 1 &&
                    size.isSymbol() && !hasWholePast && added != 0;
      // Both hold in a model whose mask fits only an empty cache.
      if ((!covered && !isFree) || b.areEqual(size, added))
        continue;
      if (!typeOf(input).isDynamicDim(axis))
        return emitError(function.getLoc(), "the length of '")
               << getInputName(input)
               << "' must be left dynamic: it becomes the cache's";
      bool isTrimmed =
          covered && covered->kept && !isa<AppendOp>(covered->growths[0].op);
      masks.push_back({input, static_cast<int64_t>(axis),
                       isTrimmed ? covered->kept : std::nullopt});
    }
  }
  return success();
}

/// Returns true if some op looks for an extreme among the rows of the batch.
static bool mixesRows(TensorBuilder &b, func::FuncOp function) {
  std::optional<size_t> tokens = findTokenInput(getInputNames(function));
  Value ids = tokens ? function.getArgument(*tokens) : Value();
  SizeExpr::AtomRef batch =
      ids && rankOf(ids) > 0 ? b.size(ids, 0).getAtom() : nullptr;
  return batch && llvm::any_of(function.getOps<ReduceOp>(), [&](ReduceOp op) {
           return op.getCombiner() != Combiner::Add &&
                  llvm::any_of(op.getAxes(), [&](int64_t axis) {
                    return b.size(op.getInput(), axis).contains(*batch);
                  });
         });
}

/// Leaves for whoever generates what the signature cannot say.
void CacheRewriter::describe(TensorBuilder &b) {
  if (hasPositions())
    addProperties(function, WEFT_CAPACITY, std::to_string(capacity));
  for (auto [input, output] : state.recurrent)
    addProperties(function, WEFT_RECURRENT_STATE, getInputName(input));
  for (const Cache &cache : state.caches)
    if (cache.kept || !cache.isAppended())
      addProperties(function, WEFT_NO_REWIND, getInputName(cache.input));
  if (mixesRows(b, function))
    addProperties(
        function, WEFT_ROWS_INTERACT,
        std::string("the model looks for an extreme over its whole batch"));

  StringRef reason = "the model's recurrent state would take in the padding";
  if (state.recurrent.empty())
    reason = findLeftPaddingObstacle(
        b, function, llvm::map_to_vector(masks, std::mem_fn(&Mask::input)),
        b.size(state.caches[0].input, state.caches[0].axis));
  if (!reason.empty())
    addProperties(function, WEFT_NO_LEFT_PADDING, reason.str());
}

//===----------------------------------------------------------------------===//
// The new inputs
//===----------------------------------------------------------------------===//

/// Returns the size of the batch, which the first axis of an input has.
static std::optional<SizeExpr> findBatch(TensorBuilder &b,
                                         func::FuncOp function) {
  Value input =
      function.getArgument(findTokenInput(getInputNames(function)).value_or(0));
  if (rankOf(input) == 0 || !typeOf(input).isDynamicDim(0))
    return std::nullopt;
  return b.size(input, 0);
}

LogicalResult CacheRewriter::addPastLength(TensorBuilder &b) {
  std::optional<SizeExpr> batch = findBatch(b, function);
  if (options.hasRowLengths && !batch)
    return emitError(function.getLoc(),
                     "--row-lengths needs a batch of a dynamic size");
  pastLength = addInput(function, pastLengthName, b.getBuilder().getI64Type(),
                        options.hasRowLengths ? Shape{*batch} : Shape());
  b.setLoc(b.getBuilder().getUnknownLoc());
  auto read = [&](Combiner combiner) {
    if (!options.hasRowLengths)
      return b.toSize(pastLength);
    return b.toSize(b.reshape(b.reduce(combiner, pastLength, 0), {}));
  };
  if (options.hasRowLengths)
    b.assumeEqual(b.size(pastLength, 0), *batch,
                  "past_length needs a number for each row");
  SizeExpr most = read(Combiner::Max),
           least = options.hasRowLengths ? read(Combiner::Min) : most;
  b.assumeNonNegative(least, "past_length must not be negative");
  longest = b.materialize(most);
  past = b.materialize(maxOf(most, 0));
  shortest = b.materialize(maxOf(least, 0));
  return success();
}

void CacheRewriter::limitStep(TensorBuilder &b, const SizeExpr &added) {
  if (llvm::any_of(state.caches, [&](const Cache &cache) {
        return CacheLayout(cache.kept, capacity).wraps();
      })) {
    addProperties(function, WEFT_LONGEST_STEP,
                  std::to_string(CacheLayout::longestStep));
    b.assumeNonNegative(CacheLayout::longestStep - added,
                        "a sliding cache takes at most " +
                            Twine(CacheLayout::longestStep) +
                            " new positions in one run");
  }
  if (!flag)
    return;
  Value number = b.cast(b.reshape(flag, {}), b.getBuilder().getI64Type());
  SizeExpr starts = isEqual(b.toSize(number), 0);
  b.assumeEqual(starts * b.size(shortest), 0,
                cacheBranchName + " may be false only where past_length is 0");
  // The branch with a past may have been traced on one token, and lack a mask.
  if (!llvm::all_of(state.caches, [](const Cache &cache) {
        return llvm::all_of(cache.present.getUsers(), [](Operation *user) {
          auto attention = dyn_cast<AttentionOp>(user);
          return isa<func::ReturnOp, tensor::DimOp>(user) ||
                 (attention && attention.getCausal());
        });
      })) {
    addProperties(function, WEFT_LONGEST_STEP, std::string("1"));
    b.assumeEqual(starts * (added - 1), 0,
                  "this merged decoder takes its prompt one token at a time");
  }
}

/// Gives `axis` of `input` a fixed `size`. Its users see `count` positions from
/// `first` on, in the element type that it had.
void CacheRewriter::fixAxis(TensorBuilder &b, BlockArgument input, int64_t axis,
                            int64_t size, Value first, Value count,
                            Type element) {
  OpBuilder &builder = b.getBuilder();
  SmallVector<OpOperand *> uses =
      llvm::to_vector(llvm::make_pointer_range(input.getUses()));
  RankedTensorType type = typeOf(input);
  Value inUse = SliceOp::create(builder, input.getLoc(), type.clone(element),
                                input, first, count, axis, 1);
  inUse = b.cast(inUse, type.getElementType());
  for (OpOperand *use : uses) {
    auto dim = dyn_cast<tensor::DimOp>(use->getOwner());
    if (!dim)
      use->set(inUse);
    else if (dim.getConstantIndex() == axis)
      dim.replaceAllUsesWith(count);
  }

  removeDefault(input);
  SmallVector<int64_t> dims(type.getShape());
  dims[axis] = size;
  input.setType(RankedTensorType::get(dims, element));
  unsigned number = input.getArgNumber();
  auto labels = function.getArgAttrOfType<ArrayAttr>(number, labelsAttrName);
  if (!labels || axis >= llvm::size(labels))
    return;
  SmallVector<Attribute> kept(labels.getValue());
  kept[axis] = builder.getStringAttr("");
  function.setArgAttr(number, labelsAttrName, builder.getArrayAttr(kept));
}

static Type getCacheElement(CacheType type, Type source) {
  Builder builder(source.getContext());
  if (type == CacheType::Source || !isa<FloatType>(source) ||
      isStorageType(source))
    return source;
  return type == CacheType::FP8   ? Type(builder.getType<Float8E4M3FNType>())
         : type == CacheType::F16 ? builder.getF16Type()
                                  : builder.getBF16Type();
}

LogicalResult CacheRewriter::fixInputs() {
  GraphRewriter rewriter(function);
  TensorBuilder &b = rewriter.b;
  rewriter.moveBefore(&function.front().front());

  FailureOr<SizeExpr> added = countAdded(b);
  if (failed(added) || failed(findMasks(b, *added)))
    return failure();
  describe(b);
  // What has been assumed so far reads the sizes that are about to be replaced.
  b.getBuilder().setInsertionPointToStart(&function.front());
  if (failed(addPastLength(b)))
    return failure();
  step = b.materialize(*added);
  SizeExpr before = b.getSizes().getRawSize(past);
  Operation *prologue = &*std::prev(b.getBuilder().getInsertionPoint());
  if (hasPositions())
    b.assumeNonNegative(capacity - b.size(longest) - *added,
                        "the cache is full: past_length and the new positions "
                        "come to more than " +
                            Twine(capacity));
  limitStep(b, *added);
  // Those assumptions may read the sizes that are replaced here too.
  b.getBuilder().setInsertionPointAfter(prologue);

  for (const Cache &cache : state.caches) {
    CacheLayout layout(cache.kept, capacity);
    SizeExpr seen = layout.countSeen(before);
    // A sliding `weft.append` reads a buffer that may be larger than its
    // window.
    if (cache.kept && isa<AppendOp>(cache.growths[0].op))
      seen = *cache.kept + 1;
    fixAxis(b, cache.input, cache.axis, layout.getSize(),
            b.materialize(maxOf(before - layout.getShift(before) - seen, 0)),
            b.materialize(seen),
            getCacheElement(options.type, elementOf(cache.input)));
  }
  for (auto [input, axis, kept] : masks) {
    SizeExpr seen = CacheLayout(kept, capacity).countSeen(before);
    fixAxis(b, input, axis, capacity, b.materialize(before - seen),
            b.materialize(seen + *added), elementOf(input));
  }
  updateType(function);
  return success();
}

void CacheRewriter::tieRecurrent() {
  GraphRewriter rewriter(function);
  TensorBuilder &b = rewriter.b;
  Operation *end = function.front().getTerminator();
  rewriter.moveBefore(end);
  for (auto [input, output] : state.recurrent) {
    Value next = end->getOperand(output);
    for (auto [size, kept] : llvm::zip_equal(b.shape(next), b.shape(input)))
      b.assumeEqual(size, kept,
                    "'" + getInputName(input) + "' must keep its sizes");
    end->setOperand(output, b.conform(next, input.getType()));
    tie(input, output);
  }
  updateType(function);
}

//===----------------------------------------------------------------------===//
// The whole
//===----------------------------------------------------------------------===//

void CacheRewriter::pad() {
  SetVector<int64_t> windows;
  windows.insert(capacity);
  for (const Cache &cache : state.caches)
    if (cache.kept && options.hasRowLengths)
      windows.insert(*cache.kept);
  for (int64_t kept : windows) {
    GraphRewriter rewriter(function);
    TensorBuilder &b = rewriter.b;
    b.getBuilder().setInsertionPointAfterValue(step);
    b.setLoc(b.getBuilder().getUnknownLoc());
    SizeExpr before = b.size(past), added = b.size(step);
    bool isWhole = kept == capacity;
    Value length =
        b.materialize((isWhole ? before : minOf(before, kept)) + added);
    padToCapacity(function, length,
                  b.materialize(isWhole ? capacity : kept + added),
                  options.hasRowLengths);
  }
}

LogicalResult CacheRewriter::checkSuitable() {
  if (failed(checkNotStaged(function)) || failed(stateAssumptions(function)))
    return failure();
  if (getShardCount(function) > 1)
    return emitError(function.getLoc(),
                     "the model is sharded already; give all flags at once, to "
                     "the model without shards");
  if (llvm::is_contained(getInputNames(function), pastLengthName))
    return emitError(function.getLoc(),
                     "the model has fixed caches, or an input 'past_length', "
                     "already; start from the exported model");
  return success();
}

void CacheRewriter::summarize(int64_t crossCount) {
  std::map<int64_t, int64_t, std::greater<>> countsBySize;
  for (const Cache &cache : state.caches)
    ++countsBySize[CacheLayout(cache.kept, capacity).getSize()];
  auto count = [](int64_t tensors) {
    return std::to_string(tensors) +
           (tensors == 1 ? " tensor of " : " tensors of ");
  };
  SmallVector<std::string> kinds;
  for (auto [size, tensors] : countsBySize)
    kinds.push_back(count(tensors) + std::to_string(size) + " positions");
  if (!state.recurrent.empty())
    kinds.push_back(count(state.recurrent.size()) + "recurrent state");
  remarkNote(function.getLoc(), "cache",
             llvm::join(kinds, ", ") + ", updated in place" +
                 (crossCount ? ", and " + std::to_string(crossCount) +
                                   " for cross attention"
                             : ""));

  for (BlockArgument input : function.getArguments())
    if (StringRef(getInputName(input)).starts_with("past") &&
        isa<FloatType>(elementOf(input)) && !getTiedResult(input))
      remarkMissed(function.getLoc(), "state",
                   "'" + getInputName(input) +
                       "' stays an input: no output is named or computed as "
                       "its next value");
}

LogicalResult CacheRewriter::run() {
  if (failed(checkSuitable()))
    return failure();
  bool isMerged = takeAppendingBranches(function);
  assumeTokens(function);
  dropIdentityGathers(function, /*coversCache=*/true);
  FailureOr<State> found = findState(function, capacity);
  if (failed(found))
    return failure();
  state = std::move(*found);
  if (state.caches.empty() && state.recurrent.empty())
    return emitError(function.getLoc(),
                     "the model has no cache: its main graph appends keys or "
                     "values to none of its inputs, "
                     "and no output is named as the next value of one; export "
                     "it with past_key_values");
  if (isMerged)
    flag = function.getArgument(
        *findNamed(getInputNames(function), StringRef(cacheBranchName)));
  int64_t crossCount = llvm::count_if(function.getArguments(), getTiedResult);
  if (failed(fixInputs()) ||
      failed(writeInPlace(function, state.caches, past, step, capacity)))
    return failure();
  tieRecurrent();
  pad();
  if (llvm::any_of(state.caches, std::mem_fn(&Cache::isAppended)))
    crossCount += cacheCrossAttention(function, pastLength, shortest);
  summarize(crossCount);

  foldShapeArithmetic(function);
  if (options.hasRowLengths && hasPositions() &&
      failed(giveRowsOwnLengths(function, pastLength, longest)))
    return failure();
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
    remarkIfUnfused(function, getArgument());
    bool fits = positions > 0 && positions <= mostPositions;
    if (!fits)
      emitError(function.getLoc(), "a cache needs from 1 to ")
          << mostPositions << " positions";
    if (!fits ||
        failed(CacheRewriter(function, {positions, hasRowLengths, type}).run()))
      signalPassFailure();
  }
};
} // namespace
