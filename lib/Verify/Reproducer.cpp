//===- Reproducer.cpp - From a large model to a lit test ------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Verify/Reproducer.h"
#include "weft/Dialect/Entry.h"

#include "mlir/Pass/PassRegistry.h"
#include "weft/Analysis/Matchers.h"
#include "weft/Import/Import.h"
#include "weft/Support/Messages.h"
#include "weft/Transforms/Extract.h"
#include "weft/Weights/Weights.h"

using namespace mlir;
using namespace mlir::weft;

/// Each try compiles a few models, so their number is bounded.
static constexpr int mostTries = 200;
/// Up to this many bytes of weights stand in the test itself.
static constexpr int64_t mostInlineBytes = 1 << 16;

/// Returns the tensors that depend on the inputs, in order. Constants are never
/// cut off, as passes read them.
static SmallVector<Value> getComputedTensors(func::FuncOp function) {
  SmallVector<Value> tensors;
  for (Operation &op : function.front())
    for (Value result : op.getResults())
      if (isa<RankedTensorType>(result.getType()) &&
          !isConstantData(skipBroadcast(result)))
        tensors.push_back(result);
  return tensors;
}

static size_t countComputed(ModuleOp module) {
  return getComputedTensors(*findEntry(module)).size();
}

static size_t weigh(ModuleOp module) {
  return countComputed(module) + findEntry(module)->getNumResults();
}

namespace {
struct Case {
  OwningOpRef<ModuleOp> module;
  std::vector<Tensor> inputs;
};

/// Which computed tensors, by their places, become inputs and outputs.
struct Cut {
  SmallVector<size_t> inputs, outputs;
};

class Reducer {
public:
  Reducer(const PassRun &culprit, ArrayRef<Tensor> inputs, double tolerance)
      : best{culprit.before.get().clone(), inputs.vec()}, culprit(culprit),
        tolerance(tolerance), hasValues(!inputs.empty() || culprit.after) {}

  void reduce();

  Case best;

private:
  OwningOpRef<ModuleOp> extract(const Cut &cut);
  bool stillFails(const Case &candidate);
  /// Makes the cut if the smaller case still fails.
  bool attempt(const Cut &cut);
  /// Returns the tensors before `place` that are used at or after it.
  SmallVector<size_t> getLiveAt(size_t place);
  bool attemptHalves();
  bool attemptSingles();

  const PassRun &culprit;
  double tolerance;
  bool hasValues;
  int tries = 0, names = 0;
};
} // namespace

OwningOpRef<ModuleOp> Reducer::extract(const Cut &cut) {
  OwningOpRef<ModuleOp> module = best.module->clone();
  func::FuncOp function = *findEntry(*module);
  SmallVector<Value> tensors = getComputedTensors(function);
  auto name = [&](ArrayRef<size_t> places, StringRef stem) {
    return llvm::map_to_vector(places, [&](size_t place) {
      return NamedTensor{(stem + Twine(names + place)).str(), tensors[place]};
    });
  };
  if (failed(extractSubgraph(function, name(cut.inputs, "cut_"),
                             name(cut.outputs, "result_"))))
    return nullptr;
  return module;
}

bool Reducer::stillFails(const Case &candidate) {
  MLIRContext *context = candidate.module.get().getContext();
  OwningOpRef<ModuleOp> after = candidate.module.get().clone();
  FailureOr<OpPassManager> pipeline = parsePassPipeline(culprit.pipeline);
  if (failed(pipeline))
    return false;
  PassManager passes(context);
  static_cast<OpPassManager &>(passes) = std::move(*pipeline);
  if (failed(runSafely(passes, *after))) {
    // What a crashed pass leaves cannot be destroyed safely.
    (void)after.release();
    return !culprit.after;
  }
  if (!culprit.after)
    return false;
  std::unique_ptr<CompiledModel> reference = compilePlain(*candidate.module);
  std::unique_ptr<CompiledModel> result = compilePlain(*after);
  std::vector<Tensor> updated = candidate.inputs;
  if (!reference || !result || llvm::errorToBool(reference->run(updated)))
    return false;
  Checker checker(*context, tolerance);
  checker.addTrial({candidate.inputs, reference->getOutputs()});
  return checker.findFailure(*result);
}

/// Returns the inputs that `module` takes, out of `pool`.
static std::vector<Tensor> pickInputs(ModuleOp module, ArrayRef<Tensor> pool) {
  std::vector<Tensor> inputs;
  for (bool isOptional : {false, true})
    for (BlockArgument argument : findEntry(module)->getArguments())
      for (const Tensor &tensor : pool)
        if (tensor.element && tensor.name == getInputName(argument) &&
            isOptional == (getDefault(argument) != nullptr))
          inputs.push_back(tensor);
  return inputs;
}

bool Reducer::attempt(const Cut &cut) {
  if (tries >= mostTries || (cut.inputs.empty() && cut.outputs.empty()))
    return false;
  Case candidate{extract(cut), {}};
  size_t count = countComputed(*best.module);
  if (!candidate.module || weigh(*candidate.module) >= weigh(*best.module))
    return false;
  ++tries;

  std::vector<Tensor> pool = best.inputs;
  if (hasValues && !cut.inputs.empty()) {
    OwningOpRef<ModuleOp> front = extract({{}, cut.inputs});
    std::unique_ptr<CompiledModel> model =
        front ? compilePlain(*front) : nullptr;
    if (!model)
      return false;
    std::vector<Tensor> inputs = pickInputs(*front, pool);
    if (llvm::errorToBool(model->run(inputs)))
      return false;
    for (auto [tensor, place] :
         llvm::zip_equal(model->getOutputs(), cut.inputs)) {
      pool.push_back(tensor);
      pool.back().name = "cut_" + std::to_string(names + place);
    }
  }
  candidate.inputs = pickInputs(*candidate.module, pool);
  if (!stillFails(candidate))
    return false;
  best = std::move(candidate);
  names += count;
  return true;
}

SmallVector<size_t> Reducer::getLiveAt(size_t place) {
  func::FuncOp function = *findEntry(*best.module);
  SmallVector<Value> tensors = getComputedTensors(function);
  Operation *border = tensors[place].getDefiningOp();
  return llvm::filter_to_vector(llvm::seq(place), [&](size_t earlier) {
    return llvm::any_of(tensors[earlier].getUsers(), [&](Operation *user) {
      return !function.front().findAncestorOpInBlock(*user)->isBeforeInBlock(
          border);
    });
  });
}

/// Drops a half, a quarter and so on from either end.
bool Reducer::attemptHalves() {
  size_t count = countComputed(*best.module);
  for (size_t dropped = count / 2; dropped > 1; dropped /= 2)
    if (attempt({{}, getLiveAt(count - dropped)}) ||
        attempt({getLiveAt(dropped), {}}))
      return true;
  return false;
}

/// Makes one tensor the only output, or an input.
bool Reducer::attemptSingles() {
  size_t count = countComputed(*best.module);
  for (size_t place = 0; place < count; ++place)
    if (attempt({{}, {place}}) || attempt({{count - 1 - place}, {}}))
      return true;
  return false;
}

void Reducer::reduce() {
  ScopedDiagnosticHandler silence(best.module->getContext(),
                                  [](Diagnostic &) {});
  if (succeeded(findEntry(*best.module)))
    while (attemptHalves() || attemptSingles())
      ;
}

Error weft::writeReproducer(const PassRun &culprit, ArrayRef<Tensor> inputs,
                            double tolerance, StringRef folder,
                            raw_ostream &log) {
  Reducer reducer(culprit, inputs, tolerance);
  reducer.reduce();
  ModuleOp module = *reducer.best.module;
  module->removeAttr(sourceAttrName);

  OutputFiles outputs;
  std::string path = (folder + "/reproducer.mlir").str();
  if (Error error =
          writeTensors((folder + "/inputs").str(), "input", reducer.best.inputs,
                       TensorFormat::NumPy, outputs))
    return error;
  if (Error error = countWeightBytes(module) <= mostInlineBytes
                        ? inlineWeights(module)
                        : writeSideFile(module, path, outputs))
    return error;
  auto print = [&](raw_ostream &stream) {
    stream << "// " << culprit.name
           << (culprit.after ? " changes the values of"
                             : " crashes or fails on")
           << " this.\n// RUN: opt-tool %s --pass-pipeline='"
           << culprit.pipeline << "' -o %t.mlir";
    if (culprit.after)
      stream << llvm::format(
          " --verify --verify-inputs=%%S/inputs --verify-tolerance=%g",
          tolerance);
    printModule(module, stream << "\n\n");
    return Error::success();
  };
  if (Error error = outputs.write(path, print))
    return error;
  log << "reproducer: " << makePrintable(path) << "\n";
  return outputs.commit();
}
