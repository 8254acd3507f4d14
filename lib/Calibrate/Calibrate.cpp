//===- Calibrate.cpp - Choosing precisions from samples -------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Each layer runs on all samples before the next, with its source's weights.
// So only one layer's weights and statistics are in memory at a time.
//
//===----------------------------------------------------------------------===//

#include "weft/Calibrate/Calibrate.h"

#include "Overflows.h"
#include "Rounder.h"
#include "weft/Dialect/Cleanup.h"
#include "weft/Dialect/Placement.h"

using namespace mlir;
using namespace mlir::weft;
using namespace mlir::weft::calibration;

namespace {
class Calibration {
public:
  Calibration(func::FuncOp function, const CalibrateOptions &options,
              Samples samples)
      : function(function), options(options), samples(std::move(samples)) {
    if (options.quantize)
      rounder.emplace(function, *options.quantize, options.bitBudget);
    if (options.findsOverflows)
      overflows.emplace(function);
  }
  LogicalResult run();

private:
  bool isDone() const { return !overflows && (!rounder || rounder->isDone()); }
  LogicalResult observe(const Segment &segment);

  func::FuncOp function;
  const CalibrateOptions &options;
  Samples samples;
  std::optional<Rounder> rounder;
  std::optional<Overflows> overflows;
};

struct CalibratePass : PassWrapper<CalibratePass, OperationPass<func::FuncOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(CalibratePass)

  explicit CalibratePass(CalibrateOptions options)
      : options(std::move(options)) {}
  StringRef getArgument() const override { return "weft-calibrate"; }
  void getDependentDialects(DialectRegistry &registry) const override {
    registerNativeDialects(registry);
  }
  void runOnOperation() override;

  CalibrateOptions options;
};
} // namespace

LogicalResult Calibration::observe(const Segment &segment) {
  Probe probe(function, segment);
  if (rounder)
    rounder->watch(probe, segment);
  if (overflows)
    overflows->watch(probe, segment);
  ArrayRef<Value> passedOn =
      isDone() ? ArrayRef<Value>() : segment.outputs.getArrayRef();
  auto outputs = llvm::map_to_vector(passedOn, [&](Value output) {
    return probe.addOutput(probe.getCopy(output));
  });
  if (!probe.hasOutputs())
    return success();
  if (failed(probe.extract()) || failed(probe.compile()))
    return failure();

  auto runSample = [&](size_t sample) -> FailureOr<std::vector<Tensor>> {
    if (failed(probe.run(samples, sample)))
      return failure();
    if (rounder)
      rounder->record(probe);
    if (overflows)
      overflows->record(probe);
    std::vector<Tensor> activations;
    for (size_t output : outputs)
      activations.push_back(probe.getOutput(output));
    return activations;
  };
  return samples.store(function.getLoc(), passedOn, runSample);
}

LogicalResult Calibration::run() {
  std::vector<Segment> segments = cutIntoSegments(function);
  for (auto [number, segment] : llvm::enumerate(segments)) {
    if (isDone())
      break;
    if (options.onProgress)
      options.onProgress("calibrating part " + Twine(number + 1) + " of " +
                         Twine(segments.size()));
    if (failed(observe(segment)) ||
        (rounder && failed(rounder->round(segment, samples))))
      return failure();
    for (Value activation : segment.lastUses)
      samples.forget(activation);
  }
  if (overflows)
    overflows->mark();
  return rounder ? rounder->apply(samples.size()) : success();
}

void CalibratePass::runOnOperation() {
  func::FuncOp function = getOperation();
  if (function.isExternal() || function.isPrivate())
    return;
  upgradeWideMarks(function);
  if (function->hasAttr(ranksAttrName) || function->hasAttr(stagesAttrName)) {
    emitError(function.getLoc(),
              "calibrate a model before it gets shards or stages");
    return signalPassFailure();
  }
  std::optional<Samples> samples;
  if (failed(stateAssumptions(function)) ||
      failed(emitIfError(
          function.getLoc(),
          Samples::find(options.folder, function).moveInto(samples))) ||
      failed(Calibration(function, options, std::move(*samples)).run()))
    signalPassFailure();
}

std::unique_ptr<Pass> weft::createCalibratePass(CalibrateOptions options) {
  return std::make_unique<CalibratePass>(std::move(options));
}
