//===- AssignStages.cpp - Cut a function into a pipeline ------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Balance.h"
#include "StageBuilder.h"

#include "weft/Dialect/Cleanup.h"
#include "weft/Dialect/Placement.h"
#include "weft/Transforms/GraphRewriter.h"
#include "weft/Transforms/Passes.h"

#include <numeric>

namespace mlir::weft {
#define GEN_PASS_DEF_WEFTASSIGNSTAGES
#include "weft/Transforms/Passes.h.inc"
} // namespace mlir::weft

using namespace mlir;
using namespace mlir::weft;

static std::string describeBytes(double bytes) {
  return bytes < 1e4   ? llvm::formatv("{0:f0} bytes", bytes).str()
         : bytes < 1e7 ? llvm::formatv("{0:f0} kB", bytes / 1e3).str()
                       : llvm::formatv("{0:f0} MB", bytes / 1e6).str();
}

/// Says and records what each stage is expected to do.
static void forecast(func::FuncOp function, ArrayRef<Load> loads) {
  double total = 0, slowest = 0;
  for (const Load &load : loads) {
    total += load.seconds;
    slowest = std::max(slowest, load.seconds);
  }
  total = std::max(total, 1e-12);
  Builder builder(function);
  SmallVector<Attribute> entries;
  for (auto [stage, load] : llvm::enumerate(loads)) {
    remarkNote(function.getLoc(), "stage",
               llvm::formatv("{0} has {1} layer{5}, holds {2}, sends {3}, and "
                             "takes {4:P0} of the time",
                             stage, load.layers, describeBytes(load.heldBytes),
                             describeBytes(load.sentBytes),
                             load.seconds / total,
                             load.layers == 1 ? "" : "s"));
    entries.push_back(builder.getDictionaryAttr(
        {builder.getNamedAttr("layers", builder.getI64IntegerAttr(load.layers)),
         builder.getNamedAttr("weight_bytes",
                              builder.getI64IntegerAttr(load.heldBytes)),
         builder.getNamedAttr("sent_bytes",
                              builder.getI64IntegerAttr(load.sentBytes)),
         builder.getNamedAttr("predicted_ms",
                              builder.getF64FloatAttr(load.seconds * 1e3)),
         builder.getNamedAttr("predicted_share",
                              builder.getF64FloatAttr(load.seconds / total))}));
  }
  function->setAttr(forecastAttrName, builder.getArrayAttr(entries));
  auto getIdleShare = [&](int batches) {
    return 1 -
           batches * total / loads.size() / (total + (batches - 1) * slowest);
  };
  remarkNote(
      function.getLoc(), "pipeline",
      llvm::formatv("stages idle {0:P0} of the time with one micro-batch",
                    getIdleShare(1)) +
          (function->hasAttr(batchedAttrName)
               ? llvm::formatv(", and {0:P0} with 8", getIdleShare(8)).str()
               : ""));
}

namespace {
struct AssignStagesPass : weft::impl::WeftAssignStagesBase<AssignStagesPass> {
  using Base::Base;
  /// The group before which each stage ends.
  using Ends = FailureOr<SmallVector<size_t>>;

  InFlightDiagnostic refuse() { return emitError(getOperation().getLoc()); }
  bool fits(const Load &load) {
    return memoryLimit == 0 || load.heldBytes <= memoryLimit;
  }

  Ends balance(const Balancer &balancer) {
    if (static_cast<size_t>(stages) > balancer.countGroups())
      return refuse() << "the model cannot fill " << stages.getValue()
                      << " stages: it has "
                      << balancer.weigh(0, balancer.countGroups()).layers
                      << " layers with weights of their own, and fills at most "
                      << balancer.countGroups();
    if (auto ends = balancer.minimise(stages, [&](const Load &load) {
          return fits(load) ? load.seconds : HUGE_VAL;
        }))
      return *ends;
    double least = 0;
    size_t begin = 0;
    auto leanest = balancer.minimise(
        stages, [](const Load &load) { return load.heldBytes; });
    for (size_t end : *leanest)
      least = std::max(
          least, balancer.weigh(std::exchange(begin, end), end).heldBytes);
    return refuse() << "no cut into " << stages.getValue()
                    << " stages keeps each within " << memoryLimit.getValue()
                    << " bytes; the best needs "
                    << static_cast<int64_t>(std::ceil(least));
  }

  /// What is no layer goes with the layer before it, or at the end with the
  /// last stage.
  Ends follow(const Balancer &balancer) {
    auto places = llvm::filter_to_vector(
        llvm::seq(balancer.countGroups()),
        [&](size_t group) { return balancer.isLayer(group); });
    if (llvm::any_of(layers, [](int64_t count) {
          return count < 0 || count > INT32_MAX;
        }))
      return refuse() << "a stage's number of layers must be from 0 to "
                      << places.size();
    if (stages != 0 && stages != llvm::size(layers))
      return refuse() << stages.getValue()
                      << " stages need as many numbers of layers, not "
                      << layers.size();
    if (size_t sum = std::accumulate(layers.begin(), layers.end(), size_t(0));
        sum != places.size())
      return refuse() << "the stages' layers add up to " << sum
                      << ", but the model has " << places.size()
                      << " layers with weights of their own";
    SmallVector<size_t> ends;
    size_t taken = 0;
    for (int64_t count : layers) {
      taken += count;
      size_t begin = ends.empty() ? 0 : ends.back();
      ends.push_back(ends.size() + 1 == layers.size() || places.empty()
                         ? balancer.countGroups()
                     : taken < places.size() ? places[taken]
                                             : places.back() + 1);
      if (Load load = balancer.weigh(begin, ends.back()); !fits(load))
        return refuse() << "stage " << ends.size() - 1 << " needs "
                        << static_cast<int64_t>(std::ceil(load.heldBytes))
                        << " bytes, which is more than "
                        << memoryLimit.getValue();
    }
    return ends;
  }

  LogicalResult assign(func::FuncOp function) {
    int64_t count = layers.empty() ? stages.getValue() : layers.size();
    if (count < 1 || count > mostRanks || positions < 1)
      return refuse() << "a pipeline needs from 1 to " << mostRanks
                      << " stages, balanced for 1 position or more";
    if (failed(checkNotStaged(function)))
      return failure();
    if (getShardCount(function) == 0)
      return refuse() << "a file that is one shard of a model cannot be cut "
                         "into stages; start from the whole model";
    if (failed(stateAssumptions(function)))
      return failure();
    foldShapeArithmetic(function);
    WorkGraph graph(function, positions, {operationRate, readRate, sendRate});
    SmallVector<Unit> units = findUnits(graph);
    Balancer balancer(graph, units);
    Ends ends = layers.empty() ? balance(balancer) : follow(balancer);
    if (failed(ends))
      return failure();

    size_t begin = 0;
    forecast(function, llvm::map_to_vector(*ends, [&](size_t end) {
               return balancer.weigh(std::exchange(begin, end), end);
             }));
    SmallVector<Span> spans;
    for (const Unit &unit : units) {
      int64_t stage = llvm::upper_bound(*ends, unit.group) - ends->begin();
      if (spans.empty() || spans.back().stage != stage)
        spans.push_back({stage, unit.begin, unit.end});
      spans.back().end = unit.end;
    }
    for (const Work &work : graph.getWork())
      if (isa<OpaqueOp>(work.op) &&
          llvm::any_of(work.op->getResultTypes(), llvm::IsaPred<NoneType>))
        return emitError(work.op->getLoc(),
                         "a model cannot be cut while the type of this "
                         "operator's result is unknown");
    function->setAttr(stagesAttrName,
                      Builder(function).getI64IntegerAttr(count));
    buildStages(function, graph, spans);
    return success();
  }

  void runOnOperation() override {
    func::FuncOp function = getOperation();
    bool isDone =
        stages == 0 && layers.empty() && function->hasAttr(stagesAttrName);
    if (function.getBody().hasOneBlock() && !isDone && failed(assign(function)))
      signalPassFailure();
  }
};
} // namespace
