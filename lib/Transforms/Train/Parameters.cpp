//===- Parameters.cpp - The weights that train ----------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Parameters.h"
#include "../NamePattern.h"
#include "weft/Analysis/Matchers.h"
#include "weft/Analysis/Ranges.h"
#include "weft/Transforms/GraphRewriter.h"
#include "weft/Weights/Weights.h"

using namespace mlir;
using namespace mlir::weft;

/// Returns the ops that `roots` come from, other than by way of `stops`.
static SetVector<Operation *>
findSources(ArrayRef<Value> roots, function_ref<bool(Operation *)> stops) {
  SetVector<Operation *> sources;
  auto add = [&](ValueRange values) {
    for (Value value : values)
      if (auto op = value.getDefiningOp<SizedOp>(); op && !stops(op))
        sources.insert(op);
  };
  add(roots);
  for (size_t next = 0; next < sources.size(); ++next)
    add(sources[next]->getOperands());
  return sources;
}

/// Returns true if `holds` is true of all numbers of a weight, in their order.
static bool allNumbers(WeightOp op, function_ref<bool(float)> holds) {
  bool all = true;
  readAsF32(op, [&](ArrayRef<float> numbers) {
    all = all && llvm::all_of(numbers, holds);
  });
  return all;
}

/// Sinusoidal positions and time steps have frequencies in a fixed ratio.
static bool isGeometric(WeightOp op) {
  constexpr int64_t fewestRungs = 3;
  double tolerance = getByteWidth(elementOf(op)) == 2 ? 0.03 : 1e-3, last = 0,
         ratio = 0, first = 0;
  return op.getType().getNumElements() >= fewestRungs &&
         allNumbers(op,
                    [&](float number) {
                      double before = std::exchange(last, number);
                      first = before == 0 ? number : first;
                      // The ladder may be given twice, in halves or in pairs.
                      if (before == 0 || number == before || number == first)
                        return number > 0;
                      ratio = ratio == 0 ? number / before : ratio;
                      return number > 0 &&
                             std::abs(number / before / ratio - 1) < tolerance;
                    }) &&
         ratio != 0;
}

namespace {
/// Tells the weights that set a model up from those that it has learned.
class Settings {
public:
  explicit Settings(func::FuncOp function);
  /// Returns what `op` holds if it is a setting, or nothing.
  StringRef describe(WeightOp op, bool isNamed) const;

private:
  SetVector<Operation *> tables, rotations, angles, sizes;
};
} // namespace

Settings::Settings(func::FuncOp function) {
  // The sine of what a layer gave is an activation, and has no angles.
  DenseSet<Operation *> activations, data;
  SmallVector<Value> turned, phases, counts;
  function.walk([&](Operation *op) {
    auto follows = [&](const DenseSet<Operation *> &ops) {
      return llvm::any_of(op->getOperands(), [&](Value operand) {
        return ops.contains(operand.getDefiningOp());
      });
    };
    if (isa<ToSizeOp>(op))
      counts.push_back(op->getOperand(0));
    if (!isa<SizedOp>(op))
      return;
    if (isProduct(op) || hasWeight(op, WeightUse::Table) ||
        follows(activations))
      activations.insert(op);
    if (follows(data) || llvm::any_of(op->getOperands(), [](Value operand) {
          return !operand.getType().isIndex() &&
                 !operand.getDefiningOp<SizedOp>();
        }))
      data.insert(op);
    if (isa<SinOp, CosOp>(op))
      phases.push_back(op->getOperand(0));
    for (OpOperand &use : op->getOpOperands())
      if (getOperandRole(use) == OperandRole::Angles &&
          isa<FloatType>(elementOf(use.get())))
        turned.push_back(use.get());
  });
  auto isActivation = [&](Operation *op) { return activations.contains(op); };
  tables = findSources(turned, [&](Operation *op) {
    return isActivation(op) || isa<SinOp, CosOp>(op);
  });
  rotations = findSources(turned, isActivation);
  angles = findSources(phases, isActivation);
  sizes = findSources(counts, [&](Operation *op) { return data.contains(op); });
}

StringRef Settings::describe(WeightOp op, bool isNamed) const {
  if (sizes.contains(op))
    return "sizes or their scales";
  // Scaled frequencies of a rotation keep no ratio, but they stay positive.
  if (tables.contains(op) ||
      (!isNamed &&
       (rotations.contains(op)
            ? allNumbers(op, [](float number) { return number >= 0; })
            : angles.contains(op) && isGeometric(op))))
    return "angles";
  return "";
}

/// Returns the ops that compute with a weight, behind any views and casts.
static void findLayers(Operation *op, SetVector<Operation *> &layers) {
  for (Operation *user : op->getUsers())
    if (isa<CastOp, TransposeOp, ReshapeOp, BroadcastOp, SliceOp, ShardOp>(
            user))
      findLayers(user, layers);
    else
      layers.insert(user);
}

/// No learned number is as large as those that hide a score, and no learned
/// matrix a pattern of zeros and ones.
static bool isMask(WeightOp op) {
  constexpr float smallestFill = 1e4;
  bool isLarge = false;
  int64_t zeros = 0, ones = 0;
  readAsF32(op, [&](ArrayRef<float> numbers) {
    isLarge |= llvm::any_of(
        numbers, [](float number) { return number <= -smallestFill; });
    zeros += llvm::count(numbers, 0);
    ones += llvm::count(numbers, 1);
  });
  return isLarge || (rankOf(op) > 1 && zeros > 0 && ones > 0 &&
                     zeros + ones == op.getType().getNumElements());
}

static bool holdsOneNumber(WeightOp op) {
  return op.hasData() && isUniform(op.getValue());
}

/// A weight stays cut only if each position has one rank that updates it.
static std::optional<ShardedState> findSharding(WeightOp weight) {
  auto shard = dyn_cast_if_present<ShardOp>(getSoleUser(weight));
  if (!shard)
    return std::nullopt;
  ShardedState state{shard.getAxis(),
                     weight.getType().getDimSize(shard.getAxis()),
                     getPartition(shard)};
  SmallVector<int64_t> held;
  for (ArrayRef<int64_t> positions : state.partition.positions)
    llvm::copy_if(positions, std::back_inserter(held),
                  [](int64_t position) { return position != Partition::zero; });
  llvm::sort(held);
  return llvm::equal(held, llvm::seq(state.size)) ? std::optional(state)
                                                  : std::nullopt;
}

FailureOr<SmallVector<Parameter, 0>>
weft::findParameters(func::FuncOp function, ArrayRef<std::string> texts) {
  std::vector<NamePattern> patterns;
  for (StringRef text : texts) {
    std::optional<NamePattern> pattern =
        NamePattern::parse(text, function.getLoc());
    if (!pattern)
      return failure();
    patterns.push_back(std::move(*pattern));
  }
  SmallVector<bool> hasMatch(patterns.size());
  Settings settings(function);
  SmallVector<Parameter, 0> parameters;
  function.walk([&](WeightOp op) {
    if (!isa<FloatType>(elementOf(op)) || isStorageType(elementOf(op)))
      return;
    SetVector<Operation *> layers;
    findLayers(op, layers);
    bool isChosen = false;
    for (auto [pattern, matches] : llvm::zip_equal(patterns, hasMatch))
      if (pattern.matches(op) ||
          llvm::any_of(layers, [&, &each = pattern](Operation *layer) {
            return each.matches(layer);
          }))
        isChosen = matches = true;
    if (!patterns.empty() && !isChosen)
      return;
    StringRef setting =
        settings.describe(op, llvm::is_contained(texts, op.getWeightName()));
    if (llvm::any_of(layers, llvm::IsaPred<DequantizeOp>))
      setting = "the scales of a quantised weight";
    else if (llvm::none_of(layers, llvm::IsaPred<WeightedOp>) && isMask(op))
      setting = "a mask";
    if (!setting.empty())
      return remarkNote(op.getLoc(), isChosen ? "warning" : "not trained",
                        "'" + op.getWeightName() +
                            "' stays fixed, as it holds " + setting);
    if (layers.size() > 1 && holdsOneNumber(op))
      remarkNote(op.getLoc(), "warning",
                 "'" + op.getWeightName() + "' trains as one weight in " +
                     Twine(layers.size()) +
                     " places; the exporter may have merged parameters that "
                     "start alike");
    std::optional<ShardedState> sharding = findSharding(op);
    parameters.push_back({op.getWeightName().str(),
                          sharding ? getSoleUser(op)->getResult(0) : Value(op),
                          sharding, llvm::any_of(layers, [](Operation *layer) {
                            return hasWeight(layer, WeightUse::Table);
                          })});
  });
  for (auto [text, matches] : llvm::zip_equal(texts, hasMatch))
    if (!matches)
      return emitError(function.getLoc(), "the pattern '")
             << text
             << "' matches the name of no weight, nor of a node or module that "
                "has one";
  return parameters;
}
