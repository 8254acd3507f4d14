//===- Train.cpp - Turn a model into a training step ----------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "HeadBackward.h"
#include "Parameters.h"
#include "weft/Analysis/Layers.h"
#include "weft/Dialect/Cleanup.h"
#include "weft/Dialect/Entry.h"
#include "weft/Transforms/GraphRewriter.h"
#include "weft/Transforms/Training.h"

namespace mlir::weft {
#define GEN_PASS_DEF_WEFTTRAIN
#include "weft/Transforms/Passes.h.inc"
} // namespace mlir::weft

using namespace mlir;
using namespace mlir::weft;

/// Returns the result that is called `loss`, or else the only scalar float.
static Value findOwnLoss(func::FuncOp function) {
  SmallVector<Value> scalars;
  for (auto [index, result] :
       llvm::enumerate(function.front().getTerminator()->getOperands())) {
    if (!isa<FloatType>(elementOf(result)) ||
        !typeOf(result).hasStaticShape() ||
        typeOf(result).getNumElements() != 1)
      continue;
    if (getOutputName(function, index) == "loss")
      return result;
    scalars.push_back(result);
  }
  return scalars.size() == 1 && !findLogits(function) ? scalars[0] : Value();
}

/// Each number is a hash of the seed, the step, the stream and its own place.
static void drawRandomNumbers(GraphRewriter &rewriter, StepState &state) {
  TensorBuilder &b = rewriter.b;

  Value seed;
  rewriter.forEach<RandomOp>([&](RandomOp op) {
    seed = seed ? seed : state.add(seedStateName, typeOf(state.getStep()));
    Value keys[] = {b.fromSize(op.getStream()),
                    b.div(seed, b.fromSize(int64_t(1) << 32)), seed,
                    state.getStep()};
    op.replaceAllUsesWith(
        b.conform(drawUniform(b, b.shape(op), keys), op.getType()));
  });
}

static std::vector<SmallVector<Operation *>>
findLayerOps(func::FuncOp function) {
  WorkGraph graph(function, /*positions=*/128);
  std::vector<SmallVector<Operation *>> layers;
  for (const Unit &unit : findUnits(graph)) {
    if (!unit.isLayer || unit.begin == unit.end)
      continue;
    auto first = graph.getWork()[unit.begin].op->getIterator();
    auto last = graph.getWork()[unit.end - 1].op->getIterator();
    layers.push_back(llvm::to_vector(
        llvm::make_pointer_range(llvm::make_range(first, std::next(last)))));
  }
  return layers;
}

static void simplifyComposites(func::FuncOp function) {
  {
    GraphRewriter rewriter(function);
    rewriter.forEach<DifferentiableOp>([&](DifferentiableOp op) {
      if (SmallVector<Value> results = op.simplifyForTraining(rewriter.b);
          !results.empty())
        rewriter.replaceOp(op, results);
    });
  }
  // The backward pass follows one gradient for each op.
  decomposeOps(function,
               [](CompositeOp op) { return op->getNumResults() > 1; });
}

namespace {
struct TrainPass : weft::impl::WeftTrainBase<TrainPass> {
  using Base::Base;

  void runOnOperation() override {
    func::FuncOp function = getOperation();
    if (function.isExternal())
      return;
    if (failed(checkSuitable(function)) || failed(stateAssumptions(function)))
      return signalPassFailure();
    inlineRegions(function);
    simplifyComposites(function);
    if (failed(train(function)))
      return signalPassFailure();
    normalize(function);
  }

private:
  LogicalResult checkSuitable(func::FuncOp function);
  LogicalResult train(func::FuncOp function);
};
} // namespace

LogicalResult TrainPass::checkSuitable(func::FuncOp function) {
  Location loc = function.getLoc();
  if (!function.getBody().hasOneBlock() ||
      !llvm::all_of(function.getResultTypes(), llvm::IsaPred<RankedTensorType>))
    return emitError(
        loc,
        "only a function of one block, which gives tensors, can be trained");
  if (llvm::any_of(function.getArguments(), getTiedResult))
    return emitError(loc, "a model with state, such as a fixed cache or that "
                          "of training, cannot be trained");
  if (optimizer == Optimizer::Prodigy && stateType == StateType::Int8)
    return emitError(loc, "Prodigy's state cannot be kept in int8");
  for (double share : {double(beta1), double(beta2), double(momentum)})
    if (!(share >= 0 && share < 1))
      return emitError(loc, "betas and the momentum must be from 0 to below 1");
  if (!findOwnLoss(function) && !findLogits(function))
    return emitError(loc,
                     "the model has nothing to train on: no output is a scalar "
                     "loss, comes from an LM head, or is called 'logits'");
  if (!findOwnLoss(function) && hasTensorNamed(function, "labels"))
    return emitError(
        loc,
        "the model has an input or output 'labels' already, but gives no loss");
  return checkNotStaged(function);
}

LogicalResult TrainPass::train(func::FuncOp function) {
  FailureOr<SmallVector<Parameter, 0>> parameters =
      findParameters(function, trainable);
  if (failed(parameters))
    return failure();
  DenseMap<Value, const Parameter *> byLeaf;
  for (const Parameter &parameter : *parameters)
    byLeaf[parameter.stored] = &parameter;
  std::vector<SmallVector<Operation *>> layers;
  if (recomputes)
    layers = findLayerOps(function);

  GraphRewriter rewriter(function);
  TensorBuilder &b = rewriter.b;
  rewriter.moveBefore(function.front().getTerminator());
  b.setLoc(NameLoc::get(b.getBuilder().getStringAttr("loss")));
  Value loss = findOwnLoss(function),
        logits = loss ? Value() : findLogits(function)->get();
  Labels labels = logits ? addLabels(b, function, logits) : Labels();
  bool slicesHead = logits && headRows > 0 && findPlainHead(logits);
  if (logits && !slicesHead)
    loss = buildLoss(b, logits, labels);

  auto ops = llvm::to_vector(
      llvm::make_pointer_range(function.front().without_terminator()));
  Backward backward(b, ops, llvm::to_vector(llvm::make_first_range(byLeaf)),
                    /*sumsOverRanks=*/true);
  for (ArrayRef<Operation *> layer : layers)
    backward.recompute(layer);
  if (!slicesHead)
    backward.seed(loss, b.scalarLike(loss, 1));
  else if (!(loss = buildSlicedLoss(b, logits, labels, headRows, backward)
                        .value_or(nullptr)))
    return failure();

  StepState state(b, function);
  WeightUpdater updater(b, state,
                        {optimizer,
                         learningRate,
                         weightDecay,
                         momentum,
                         beta1,
                         beta2,
                         epsilon,
                         stateType,
                         {},
                         false,
                         0});
  auto averageReplicas = [&](Value tensor) {
    Type f32 = b.getBuilder().getF32Type();
    return b.create<ReplicaMeanOp>(f32, b.cast(tensor, f32));
  };
  SmallVector<std::pair<Value, Value>> weights;
  int64_t numbers = 0;
  auto update = [&](Value leaf, Value gradient) {
    const Parameter &parameter = *byLeaf.at(leaf);
    b.setLoc(NameLoc::get(b.getBuilder().getStringAttr(parameter.name)));
    gradient =
        b.cast(averageReplicas(gradient), getAccumulatorType(elementOf(leaf)));
    if (parameter.sharding)
      gradient = zeroPadding(b, gradient, *parameter.sharding);
    weights.emplace_back(leaf, updater.update(parameter, gradient));
    numbers += typeOf(leaf).getNumElements();
  };
  if (failed(backward.run(update)))
    return failure();
  if (weights.empty())
    return emitError(function.getLoc(),
                     "the loss depends on no weight that can be trained");
  updater.finish();
  loss = averageReplicas(b.reshape(loss, {}));
  drawRandomNumbers(rewriter, state);
  state.finish(loss, weights);

  Location loc = function.getLoc();
  std::string summary =
      llvm::formatv("{0} weight{1} of {2} numbers on each rank", weights.size(),
                    weights.size() == 1 ? "" : "s", numbers);
  if (updater.stateBytes > 0)
    summary += llvm::formatv(
        "; the optimiser keeps {0} bytes, {1:p0} of what f32 takes",
        updater.stateBytes, 1.0 * updater.stateBytes / updater.wideStateBytes);
  remarkNote(loc, "training", summary);
  if (logits && !slicesHead && headRows > 0)
    remarkNote(loc, "training",
               "the logits exist whole, as no head gives them directly");
  if (recomputes)
    remarkNote(loc, "training",
               Twine(layers.size()) + " layers are computed again");
  if (llvm::any_of(weights, [](const auto &weight) {
        return elementOf(weight.first).isF16();
      }))
    remarkNote(loc, "warning",
               "small gradients vanish in f16; export the model in f32");
  return failure(b.hasFailed());
}
