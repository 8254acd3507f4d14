//===- Parameters.cpp - The weights that train ----------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Parameters.h"
#include "../NamePattern.h"
#include "../Precision/Ranges.h"
#include "weft/Transforms/GraphRewriter.h"
#include "weft/Transforms/Matchers.h"
#include "weft/Weights/Weights.h"

using namespace mlir;
using namespace mlir::weft;

/// Returns the ops that a rotation's tables, or any other angles, come from.
/// The sine of what a layer gave is an activation, and has no angles.
static SetVector<Operation *> findAngleSources(func::FuncOp function) {
  SetVector<Operation *> sources;
  DenseSet<Operation *> activations;
  auto add = [&](ValueRange values) {
    for (Value value : values)
      if (auto op = value.getDefiningOp<SizedOp>();
          op && !activations.contains(op))
        sources.insert(op);
  };
  function.walk([&](SizedOp op) {
    if (isProduct(op) || isa<EmbeddingOp>(op) ||
        llvm::any_of(op->getOperands(), [&](Value operand) {
          return activations.contains(operand.getDefiningOp());
        }))
      activations.insert(op);
    if (isa<SinOp, CosOp>(op))
      add(op->getOperands());
    else if (isa<RopeOp>(op))
      add(op->getOperands().slice(1, 2));
  });
  for (size_t next = 0; next < sources.size(); ++next)
    add(sources[next]->getOperands());
  return sources;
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
  SetVector<Operation *> angles = findAngleSources(function);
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
    if (angles.contains(op) ||
        llvm::any_of(layers, llvm::IsaPred<DequantizeOp>) ||
        (llvm::none_of(layers,
                       llvm::IsaPred<LinearOp, LMHeadOp, EmbeddingOp>) &&
         isMask(op))) {
      if (isChosen)
        remarkNote(op.getLoc(), "warning",
                   "'" + op.getWeightName() +
                       "' stays fixed, as it holds angles, a mask or the "
                       "scales of a quantised weight");
      return;
    }
    if (layers.size() > 1 && holdsOneNumber(op))
      remarkNote(op.getLoc(), "warning",
                 "'" + op.getWeightName() + "' trains as one weight in " +
                     Twine(layers.size()) +
                     " places; the exporter may have merged parameters that "
                     "start alike");
    std::optional<ShardedState> sharding = findSharding(op);
    parameters.push_back({op.getWeightName().str(),
                          sharding ? getSoleUser(op)->getResult(0) : Value(op),
                          sharding,
                          llvm::any_of(layers, llvm::IsaPred<EmbeddingOp>)});
  });
  for (auto [text, matches] : llvm::zip_equal(texts, hasMatch))
    if (!matches)
      return emitError(function.getLoc(), "the pattern '")
             << text
             << "' matches the name of no weight, nor of a node or module that "
                "has one";
  return parameters;
}
