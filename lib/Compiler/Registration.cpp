//===- Registration.cpp - Passes and pipelines by name --------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Registration.h"

#include "mlir/Pass/PassOptions.h"
#include "mlir/Pass/PassRegistry.h"
#include "weft/Compiler/Options.h"

#include <deque>

using namespace mlir;
using namespace mlir::weft;

namespace {
#define GEN_PASS_REGISTRATION
#include "weft/Transforms/Passes.h.inc"

/// Those of the compiler's options that passes serve, in a pipeline's syntax.
class TextualOptions : public PassPipelineOptions<TextualOptions> {
public:
  TextualOptions() {
    for (const OptionInfo &info : getOptionTable()) {
      if (!info.isForPasses)
        continue;
      auto add = [&](auto &options) {
        options.emplace_back(*this, info.name, llvm::cl::desc(info.help));
      };
      info.isFlag ? add(flags) : info.mayRepeat ? add(lists) : add(texts);
    }
  }

  Expected<PipelineOptions> get() const {
    CompileOptions options;
    // The pipeline cannot tell what the IR came from.
    options.input = "model.onnx";
    Error error = Error::success();
    auto set = [&](StringRef name, StringRef text) {
      if (!error)
        error = setOption(options, (name + "=" + text).str());
    };
    for (const Option<bool> &flag : flags)
      set(flag.ArgStr, flag ? "true" : "false");
    for (const Option<std::string> &text : texts)
      if (text.hasValue())
        set(text.ArgStr, text);
    for (const ListOption<std::string> &list : lists)
      for (StringRef text : list)
        set(list.ArgStr, text);
    if (error || (error = checkOptions(options, [](const Twine &) {})))
      return error;
    return getPipelineOptions(options);
  }

private:
  std::deque<Option<bool>> flags;
  std::deque<Option<std::string>> texts;
  std::deque<ListOption<std::string>> lists;
};
} // namespace

/// Without a `phase` it has all of them.
static void registerPipeline(const Twine &name, StringRef help,
                             StringRef phase) {
  auto build = [phase](OpPassManager &passes, StringRef text,
                       function_ref<LogicalResult(const Twine &)> fail) {
    TextualOptions textual;
    if (failed(textual.parseFromString(text)))
      return failure();
    Expected<PipelineOptions> options = textual.get();
    if (!options)
      return fail(llvm::toString(options.takeError()));
    addDefaultPipeline(
        passes,
        [&](const PipelineStep &step) {
          return phase.empty() || step.phase == phase;
        },
        *options);
    return success();
  };
  // A phase takes the pipeline's options, so their help is printed only once.
  auto describe =
      [phase](function_ref<void(const mlir::detail::PassOptions &)> print) {
        if (phase.empty())
          print(TextualOptions());
      };
  // The registry keeps its own copies of the texts.
  registerPassPipeline(name.str(), help, build, describe);
}

void weft::registerPassesAndPipelines() {
  static llvm::once_flag once;
  llvm::call_once(once, [] {
    registerWeftPasses();
    registerPipeline("weft-pipeline", "The default pipeline", "");
    for (StringRef phase : getPhases())
      if (phase != importPhase)
        registerPipeline("weft-" + phase + "-phase",
                         "One phase, with the options of weft-pipeline", phase);
  });
}
