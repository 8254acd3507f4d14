//===- CacheChecks.cpp - What a model does to its past --------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "KVCache.h"
#include "weft/Analysis/Matchers.h"
#include "weft/Dialect/Entry.h"
#include "weft/Transforms/GraphRewriter.h"
#include "llvm/Support/Regex.h"

using namespace mlir;
using namespace mlir::weft;

void weft::dropIdleTrims(func::FuncOp function, ArrayRef<Cache> caches,
                         int64_t capacity) {
  GraphRewriter rewriter(function);
  TensorBuilder &b = rewriter.b;
  for (OpOperand &result : function.front().getTerminator()->getOpOperands()) {
    auto trim = result.get().getDefiningOp<SliceOp>();
    const Cache *cache = llvm::find_if(caches, [&](Cache each) {
      return trim && trim.getInput() == each.present &&
             trim.getAxis() == each.concat.getAxis() && trim.getStep() == 1;
    });
    if (cache == caches.end())
      continue;
    rewriter.moveBefore(trim);
    SizeExpr total = b.size(cache->present, trim.getAxis());
    SizeExpr cut = total - b.size(trim, trim.getAxis());
    SizeExpr::AtomRef cached = b.size(cache->input, trim.getAxis()).getAtom();
    // This tries the last step that fits, and each run checks its own.
    SizeExpr lastCut = cut.substitute(
        [&](const SizeExpr::Atom &atom) -> std::optional<SizeExpr> {
          if (atom.kind != SizeExpr::Atom::Symbol)
            return std::nullopt;
          return cached && atom == *cached ? capacity - 1 : 1;
        });
    if (lastCut != 0)
      continue;
    b.assumeEqual(
        cut, 0,
        "the model would trim its cache, which a fixed one cannot follow");
    result.set(b.conform(cache->present, trim.getType()));
  }
}

/// Returns an output that `start` reaches through no product, and through no
/// use that `isSkipped`.
static std::optional<unsigned>
findOutputOf(Value start, function_ref<bool(OpOperand &)> isSkipped) {
  SetVector<Value> reached;
  reached.insert(start);
  for (size_t next = 0; next < reached.size(); ++next) {
    for (OpOperand &use : reached[next].getUses()) {
      Operation *user = use.getOwner();
      if (isSkipped(use))
        continue;
      if (isa<func::ReturnOp>(user))
        return use.getOperandNumber();
      if (user->hasTrait<OpTrait::IsTerminator>())
        reached.insert_range(user->getParentOp()->getResults());
      else if (!isProduct(user) && !isa<tensor::DimOp, MatmulOp>(user))
        reached.insert_range(user->getResults());
    }
  }
  return std::nullopt;
}

/// Returns the output that the caller is meant to feed back as `input`, if its
/// name shows one and it is not `present`.
static std::optional<unsigned>
findOtherPresent(func::FuncOp function, BlockArgument input, Value present) {
  std::string name =
      llvm::Regex("past(_key_values)?").sub("present", getInputName(input));
  for (OpOperand &result : function.front().getTerminator()->getOpOperands())
    if (result.get() != present &&
        getOutputName(function, result.getOperandNumber()) == name)
      return result.getOperandNumber();
  return std::nullopt;
}

LogicalResult weft::checkOnlyAppends(func::FuncOp function,
                                     ArrayRef<Cache> caches) {
  auto refuse = [&](BlockArgument input) {
    return emitError(function.getLoc(), "the cache '")
           << getInputName(input) << "' ";
  };
  GraphRewriter rewriter(function);
  TensorBuilder &b = rewriter.b;
  rewriter.moveBefore(function.front().getTerminator());
  Shape lengths;
  for (Cache cache : caches) {
    lengths.push_back(b.size(cache.input, cache.concat.getAxis()));
    std::optional<unsigned> output =
        findOtherPresent(function, cache.input, cache.present);
    if (!output &&
        llvm::none_of(cache.present.getUsers(), llvm::IsaPred<func::ReturnOp>))
      output = findOutputOf(cache.input, [](OpOperand &) { return false; });
    if (output)
      return refuse(cache.input)
             << "is trimmed or changed before it comes out as '"
             << getOutputName(function, *output)
             << "', and --kv-cache can only append";
  }

  auto isCacheLength = [&](const SizeExpr &size) {
    return size.isSymbol() &&
           llvm::any_of(lengths, [&](const SizeExpr &length) {
             StringRef label = getLabel(*size.getAtom());
             return size == length || (length.isSymbol() && !label.empty() &&
                                       label == getLabel(*length.getAtom()));
           });
  };
  auto isCache = [&](Value input) {
    return llvm::any_of(caches,
                        [&](Cache cache) { return cache.input == input; });
  };
  DenseSet<Value> presents;
  for (Cache cache : caches)
    presents.insert(cache.concat);
  for (BlockArgument input : function.getArguments()) {
    if (isCache(input) || !isa<RankedTensorType>(input.getType()))
      continue;
    // An input that comes out as it went in is one of cross attention.
    auto isSkipped = [&](OpOperand &use) {
      return presents.contains(use.get()) ||
             (use.get() == input && isa<func::ReturnOp>(use.getOwner()));
    };
    if (llvm::any_of(b.shape(input), isCacheLength) &&
        findOutputOf(input, isSkipped))
      return refuse(input) << "is not simply appended to, as the others are";
  }

  for (AttentionOp op : function.getOps<AttentionOp>()) {
    Value key = skipWidening(op.getKey()), value = skipWidening(op.getValue());
    Value other = presents.contains(key)     ? value
                  : presents.contains(value) ? key
                                             : nullptr;
    auto joined = other && !presents.contains(other)
                      ? other.getDefiningOp<ConcatOp>()
                      : nullptr;
    if (joined && joined.getAxis() == 2 &&
        !isConstantData(joined.getInputs().front()))
      return emitError(op.getLoc(),
                       "its keys and its values must both be caches that are "
                       "simply appended to, or neither");
  }
  return success();
}
