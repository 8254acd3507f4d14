//===- FindState.cpp - What a model carries between steps -----------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "KVCache.h"
#include "weft/Analysis/Axes.h"
#include "weft/Analysis/Elements.h"
#include "weft/Dialect/Entry.h"
#include "weft/Support/DecoderNames.h"

using namespace mlir;
using namespace mlir::weft;

namespace {
class StateFinder {
public:
  StateFinder(func::FuncOp function, int64_t capacity)
      : function(function), capacity(capacity), rewriter(function),
        b(rewriter.b), results(function.front().getTerminator()->getOperands()),
        names(getOutputNames(function)) {
    rewriter.moveBefore(function.front().getTerminator());
  }

  FailureOr<State> run();

private:
  void findGrowths();
  std::optional<unsigned> findOutput(BlockArgument input,
                                     ArrayRef<Growth> growths);
  std::optional<int64_t> matchTrim(SliceOp op);
  bool keepsPast(ElementTracer &tracer, const Cache &cache, Shape position);
  bool onlyAppends(const Cache &cache);
  bool keepsSizes(BlockArgument input, Value next);
  LogicalResult classify(BlockArgument input);
  InFlightDiagnostic refuse(BlockArgument input) {
    return emitError(function.getLoc(), "the cache '")
           << getInputName(input) << "' ";
  }

  func::FuncOp function;
  int64_t capacity;
  GraphRewriter rewriter;
  TensorBuilder &b;
  OperandRange results;
  SmallVector<std::string> names;
  /// For each input, the axis that is appended to, and the ops that do so.
  DenseMap<Value, std::pair<int64_t, SmallVector<Growth, 1>>> grown;
  State state;
};
} // namespace

static bool isView(Operation *op) {
  return isa_and_present<ReshapeOp, SliceOp, TransposeOp>(op) ||
         isFloatCast(op);
}

void StateFinder::findGrowths() {
  for (Operation &op : function.front()) {
    auto concat = dyn_cast<ConcatOp>(op);
    auto append = dyn_cast<AppendOp>(op);
    if (!(concat && concat.getInputs().size() == 2) &&
        !(append && !append.getEvicts()))
      continue;
    Growth growth{&op, concat ? concat.getAxis() : 2, {}};
    Value source = growth.getPast();
    int64_t axis = growth.axis;
    for (Operation *view;
         axis != noAxis && isView(view = source.getDefiningOp());
         source = view->getOperand(0)) {
      std::optional<OperandAxes> axes = traceAxis(b, view, axis);
      axis = axes ? axes->front() : noAxis;
      growth.views.insert(growth.views.begin(), view);
    }
    if (axis == noAxis || !isa<BlockArgument>(source))
      continue;
    auto &[known, growths] =
        grown.try_emplace(source, axis, SmallVector<Growth, 1>()).first->second;
    if (known == axis)
      growths.push_back(growth);
  }
}

/// Returns an output that `start` reaches through no product.
static std::optional<unsigned> findReachedOutput(Value start) {
  SetVector<Value> reached;
  reached.insert(start);
  for (size_t next = 0; next < reached.size(); ++next) {
    for (OpOperand &use : reached[next].getUses()) {
      Operation *user = use.getOwner();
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

std::optional<unsigned> StateFinder::findOutput(BlockArgument input,
                                                ArrayRef<Growth> growths) {
  if (std::optional<size_t> named = findNextValue(getInputName(input), names))
    return named;
  if (growths.empty() || !isa<FloatType>(elementOf(input)))
    return std::nullopt;
  return findReachedOutput(input);
}

/// Returns K if `op` keeps the last K positions.
std::optional<int64_t> StateFinder::matchTrim(SliceOp op) {
  SizeExpr total = b.size(op.getInput(), op.getAxis()),
           count = b.size(op, op.getAxis());
  auto evaluate = [](const SizeExpr &size, int64_t symbols) {
    return size
        .substitute([&](const SizeExpr::Atom &atom) {
          return atom.kind == SizeExpr::Atom::Symbol
                     ? std::optional<SizeExpr>(symbols)
                     : std::nullopt;
        })
        .getConstantTerm();
  };
  int64_t kept = evaluate(count, 1 << 28);
  SizeExpr start = b.size(op.getStart());
  // Exporters spell the bounds in many ways. Each run checks its own.
  for (int64_t each : {int64_t(1), kept / 2, kept, int64_t(1) << 27})
    if (int64_t all = evaluate(total, each);
        evaluate(count, each) != std::min(all, kept) ||
        evaluate(start, each) != all - std::min(all, kept))
      return std::nullopt;
  if (op.getStep() != 1 || kept <= 0)
    return std::nullopt;
  StringRef message =
      "the model trims its cache to something other than a window";
  b.assumeEqual(start + count, total, message);
  b.assumeEqual(count - minOf(total, kept), 0, message);
  return kept;
}

/// Returns true if the present has the input's element at `position`. Where it
/// is joined from parts, as from keys and values, each place is tried by
/// itself.
bool StateFinder::keepsPast(ElementTracer &tracer, const Cache &cache,
                            Shape position) {
  Element source = tracer.trace({cache.present, position});
  auto concat = source.getOp<ConcatOp>();
  if (!concat)
    return source == Element{cache.input, position};
  for (SizeExpr &place : position) {
    std::optional<int64_t> count =
        tracer.getCount(place).value_or(0).getConstant();
    if (count > 0 &&
        source.position[concat.getAxis()].contains(*place.getAtom()))
      return llvm::all_of(llvm::seq(*count), [&](int64_t number) {
        place = number;
        return keepsPast(tracer, cache, position);
      });
  }
  return false;
}

/// Collects the growths that `value` is arranged from, and returns false if it
/// holds anything else.
static bool collectGrowths(TensorBuilder &b, Value value, int64_t axis,
                           ArrayRef<Growth> growths,
                           SetVector<Operation *> &found) {
  Operation *op = value.getDefiningOp();
  if (llvm::any_of(growths,
                   [&](const Growth &growth) { return growth.op == op; })) {
    found.insert(op);
    return true;
  }
  if (!isView(op) && !isa_and_present<ConcatOp>(op))
    return false;
  std::optional<OperandAxes> axes = traceAxis(b, op, axis);
  return axes &&
         llvm::all_of(
             llvm::zip_equal(op->getOperands(), *axes), [&](auto entry) {
               auto [operand, along] = entry;
               return operand.getType().isIndex() ||
                      (along != noAxis &&
                       collectGrowths(b, operand, along, growths, found));
             });
}

bool StateFinder::onlyAppends(const Cache &cache) {
  SetVector<Operation *> found;
  if (!collectGrowths(b, cache.present, cache.axis, cache.growths, found) ||
      found.size() != cache.growths.size())
    return false;
  // All parts are written at once, before any is attended to.
  Operation *first = cache.growths.front().op;
  for (const Growth &growth : cache.growths)
    if (!canMoveBefore(growth.getPart(), first))
      return false;
  if (llvm::any_of(found, llvm::IsaPred<AppendOp>))
    return found.size() == 1 &&
           llvm::all_of(cache.growths[0].views, isFloatCast) &&
           skipFloatCasts(cache.present) == first->getResult(0);
  ElementTracer tracer(b);
  return keepsPast(tracer, cache,
                   tracer.pickAny(cache.input, "cache").position);
}

/// The sizes of a loop's results are not known, and are checked in each run.
bool StateFinder::keepsSizes(BlockArgument input, Value next) {
  Shape before = b.shape(input), after = b.shape(next);
  auto fits = [&](const SizeExpr &lhs, const SizeExpr &rhs) {
    return b.areEqual(lhs, rhs) || isDataDependent(rhs) ||
           (lhs.isSymbol() && rhs.isSymbol());
  };
  return !skipFloatCasts(next).getDefiningOp<AppendOp>() &&
         llvm::equal(before, after, fits);
}

static bool isAttended(const Growth &growth) {
  return llvm::any_of(growth.op->getUses(), [](OpOperand &use) {
    return getOperandRole(use) != OperandRole::ScoreTerm &&
           isProduct(use.getOwner()) && normalizes(use.getOwner()) &&
           use.getOperandNumber() > 0;
  });
}

LogicalResult StateFinder::classify(BlockArgument input) {
  auto [axis, growths] = grown.lookup(input);
  std::optional<unsigned> output = findOutput(input, growths);
  bool isNamed = findNextValue(getInputName(input), names).has_value();
  // An input that comes out as it went in is one of cross attention.
  if (output ? results[*output] == input : llvm::none_of(growths, isAttended))
    return success();
  Value present = output ? results[*output] : growths.front().getResult();
  if (output && (elementOf(present) != elementOf(input) ||
                 rankOf(present) != rankOf(input))) {
    if (!isNamed && llvm::none_of(growths, isAttended))
      return success();
    return refuse(input) << "comes out as '" << names[*output]
                         << "' with another rank or element type";
  }
  bool grows = llvm::any_of(growths, [&, axis = axis](const Growth &growth) {
    return b.areEqual(b.size(present, axis),
                      b.size(growth.getResult(), growth.axis));
  });
  if (isNamed && !grows && keepsSizes(input, present)) {
    state.recurrent.emplace_back(input, *output);
    return success();
  }

  Cache cache{input, axis, present, output, growths};
  auto trim = skipFloatCasts(present).getDefiningOp<SliceOp>();
  auto evicting = skipFloatCasts(present).getDefiningOp<AppendOp>();
  if (trim && cache.isAppended() && trim.getAxis() == axis &&
      (cache.kept = matchTrim(trim)))
    cache.present = trim.getInput();
  if (evicting && evicting.getEvicts() && growths.size() == 1 &&
      isa<AppendOp>(growths[0].op) &&
      llvm::equal(evicting->getOperands().take_front(3),
                  growths[0].op->getOperands().take_front(3))) {
    cache.present = growths[0].getResult();
    cache.kept = *evicting.getWindow() - 1;
  }
  if (cache.kept >= capacity)
    cache.kept.reset();

  if (!cache.isAppended() || !onlyAppends(cache)) {
    if (!isNamed && llvm::none_of(growths, isAttended))
      return success();
    Shape before = b.shape(input), after = b.shape(present);
    auto changed =
        llvm::filter_to_vector(llvm::seq(rankOf(input)), [&](int64_t each) {
          return after.size() != before.size() ||
                 !b.areEqual(before[each], after[each]);
        });
    if (!output || changed.size() != 1 || evicting ||
        (after[changed[0]] - before[changed[0]])
            .anyAtom([](const SizeExpr::Atom &atom) {
              return atom.kind != SizeExpr::Atom::Symbol;
            }))
      return refuse(input)
             << "neither keeps its sizes, nor grows along one axis, nor slides"
             << (output ? " before it comes out as '" + names[*output] + "'"
                        : "");
    cache = {input, changed[0], present, output};
    remarkMissed(
        function.getLoc(), "cache in place",
        "'" + getInputName(input) +
            "' is not simply appended to, so each step writes all of it");
  }
  if (!typeOf(input).isDynamicDim(cache.axis))
    return refuse(input) << "must have a dynamic length of its own, not "
                         << typeOf(input).getDimSize(cache.axis);
  state.caches.push_back(cache);
  return success();
}

FailureOr<State> StateFinder::run() {
  findGrowths();
  for (BlockArgument input : function.getArguments())
    if (isa<RankedTensorType>(input.getType()) && !getTiedResult(input) &&
        failed(classify(input)))
      return failure();
  return state;
}

FailureOr<State> weft::findState(func::FuncOp function, int64_t capacity) {
  return StateFinder(function, capacity).run();
}
