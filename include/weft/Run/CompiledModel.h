//===- CompiledModel.h - A model's shared library, loaded -----------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_RUN_COMPILEDMODEL_H
#define WEFT_RUN_COMPILEDMODEL_H

#include "Tensor.h"

#include "Ranks/LocalJob.h"
#include "Ranks/Team.h"
#include "mlir/IR/BuiltinOps.h"
#include "weft/Runtime/Model.h"
#include "weft/Target/CPU/Compile.h"

namespace mlir::weft {

/// Some rows of a batch of `total`.
struct RowRange {
  size_t first, count, total;
};

/// Returns true if `file` ends as a whole compiled model does.
bool endsLikeModel(StringRef file);

class CompiledModel {
public:
  /// Hears how many bytes of the weights are on the device, and of how many.
  using Progress = function_ref<void(int64_t done, int64_t total)>;

  /// Uses all CPUs if `threads` is 0. The model is one rank of `team`. Without
  /// a team, threads of this process stand in for all its ranks.
  static Expected<std::unique_ptr<CompiledModel>>
  open(StringRef path, int64_t threads = 0, Team *team = nullptr,
       Progress progress = nullptr);
  /// Returns null after reporting a diagnostic.
  static std::unique_ptr<CompiledModel> compile(ModuleOp module,
                                                const NativeOptions &options,
                                                int64_t threads = 0,
                                                Team *team = nullptr);
  ~CompiledModel();

  SmallVector<std::string> getInputNames() const;
  /// Returns the inputs that have a default, and those that were compiled as
  /// weights, which it is an error to give.
  ArrayRef<std::string> getOptionalNames() const { return optionalNames; }
  /// Returns the required inputs, and then those.
  SmallVector<std::string> getAllInputNames() const;
  SmallVector<StringRef> getProperty(StringRef key) const;
  SmallVector<std::string> getOutputNames() const;

  int64_t getStages() const { return signature->stages; }
  int64_t getShards() const { return signature->shards; }
  bool trains() const;

  int64_t getWeightBytes() const;
  /// Returns 0 for a model that does not say.
  int64_t getArenaBytes() const;
  void setMicroBatches(int64_t count);

  ArrayRef<WeftTensor> getInputs() const {
    return ArrayRef(signature->inputs, signature->inputCount);
  }
  ArrayRef<WeftState> getStates() const {
    return ArrayRef(signature->states, signature->stateCount);
  }

  /// Takes the inputs in the model's order, and updates those that are state.
  /// State that is missing starts as zeros. Optional inputs may follow, in any
  /// order, and count as given if they have an element type. On a GPU the model
  /// takes over the state's elements, and keeps them there for the next run.
  /// With `rows`, the state is that of a whole batch, the other inputs are
  /// those
  /// of the rows, and the outputs that are state mean nothing.
  Error run(MutableArrayRef<Tensor> inputs,
            std::optional<RowRange> rows = std::nullopt);
  /// Makes the state that a run on `inputs` would.
  Error fillMissingState(MutableArrayRef<Tensor> inputs);
  bool isRecurrent(const WeftState &state) const;
  Error clearRecurrentState(MutableArrayRef<Tensor> inputs, RowRange rows);
  /// What the last run gave, which the next one overwrites.
  ArrayRef<WeftTensor> viewOutputs() const { return outputs; }
  /// Copies what the last run gave.
  std::vector<Tensor> getOutputs() const;
  Tensor getOutput(int64_t number) const;

private:
  /// The sizes of some rows of a state, and the memory that they lie in.
  struct StateRows {
    SmallVector<int64_t> shape;
    SmallVector<MutableArrayRef<char>, 2> pieces;
  };

  bool runsOnHost() const;
  Error startSession(int64_t threads, Progress progress);
  Error getFailure() const;
  /// Either side may be on the device.
  Error copy(void *to, const void *from, size_t bytes) const;
  Expected<StateRows> findRows(int64_t input, Tensor &state, RowRange rows);
  Error runRows(MutableArrayRef<Tensor> inputs,
                MutableArrayRef<WeftTensor> views, RowRange rows);
  Error moveToDevice(int64_t input, Tensor &state);
  Error setOptionalInputs(ArrayRef<Tensor> inputs);
  Error startRanks(StringRef path);
  Error runAllRanks(MutableArrayRef<Tensor> inputs);

  /// Returns null if the model lacks the function.
  template <typename Function>
  Function *find(const char *name) const;

  void *library = nullptr;
  const WeftSignature *signature = nullptr;
  WeftSession *session = nullptr;
  decltype(&weftRun) runSession = nullptr;
  decltype(&weftDestroySession) destroySession = nullptr;
  std::vector<WeftTensor> outputs;
  /// The device's memory for each state, by its input.
  DenseMap<int64_t, MutableArrayRef<char>> deviceStates;
  ArrayRef<WeftProperty> properties;
  SmallVector<std::string> optionalNames;
  Team *team = nullptr;
  /// Where threads stand in for the ranks: their models, and the whole outputs.
  std::unique_ptr<LocalJob> job;
  std::vector<std::unique_ptr<CompiledModel>> ranks;
  std::vector<Tensor> wholeOutputs;
};

} // namespace mlir::weft

#endif // WEFT_RUN_COMPILEDMODEL_H
