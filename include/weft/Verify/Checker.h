//===- Checker.h - Holds a model against its unoptimised self -------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_VERIFY_CHECKER_H
#define WEFT_VERIFY_CHECKER_H

#include "Comparison.h"
#include "weft/Run/CompiledModel.h"
#include "weft/Transforms/Pipeline.h"

namespace mlir::weft {

/// Inputs, and what the unoptimised model gives for them on the plain path.
struct Trial {
  std::vector<Tensor> inputs, expected;
};

/// Compiles for the plain path. Returns null after reporting a diagnostic.
std::unique_ptr<CompiledModel> compilePlain(ModuleOp module);

/// Returns the default tolerance, which the coarsest float type sets.
double getDefaultTolerance(ModuleOp module, const PipelineOptions &options);

class Checker {
public:
  Checker(MLIRContext &context, double tolerance)
      : context(context), tolerance(tolerance) {}

  /// Runs `reference` on the inputs in `folder`, or without one on made-up
  /// ones of at most `longest` positions.
  LogicalResult prepare(ModuleOp reference, StringRef folder, int64_t longest);
  void addTrial(Trial trial) { trials.push_back(std::move(trial)); }
  ArrayRef<Trial> getTrials() const { return trials; }
  double getTolerance() const { return tolerance; }

  /// Returns the first trial that `model` fails, and tells `log` about each
  /// output.
  const Trial *findFailure(CompiledModel &model,
                           raw_ostream &log = llvm::nulls()) const;

  /// Returns true unless `model` misses outputs that the folder of inputs
  /// holds.
  bool matchesGivenOutputs(CompiledModel &model, raw_ostream &log) const;

  /// Return the first of `cases` that is not met, and tell `log` about each
  /// output. `run` gives nothing for a case that is left out.
  using Runner = function_ref<Expected<std::vector<Tensor>>(const Trial &)>;
  const Trial *findFailure(Runner run, ArrayRef<std::string> names,
                           ArrayRef<Trial> cases, raw_ostream &log) const;
  const Trial *findFailure(CompiledModel &model, ArrayRef<Trial> cases,
                           raw_ostream &log) const;

private:
  MLIRContext &context;
  double tolerance;
  std::vector<Trial> trials;
  std::optional<Trial> given;
};

} // namespace mlir::weft

#endif // WEFT_VERIFY_CHECKER_H
