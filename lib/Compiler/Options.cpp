//===- Options.cpp - What options ask of each other, and of passes --------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Compiler/Options.h"

#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/JSON.h"

using namespace mlir;
using namespace mlir::weft;

bool weft::isMlirPath(StringRef path) {
  return path == "-" || path.ends_with_insensitive(".mlir") ||
         path.ends_with_insensitive(".mlirbc");
}

bool CompileOptions::writes(OutputKind kind) const {
  StringRef path = output;
  return kind == (path.ends_with_insensitive(".onnx") ? OutputKind::ONNX
                  : path.ends_with(".so")             ? OutputKind::Native
                                                      : OutputKind::MLIR);
}

//===----------------------------------------------------------------------===//
// Rules
//===----------------------------------------------------------------------===//

namespace {
/// What Options.def may say of the option `flag`. The first problem is kept.
struct Rules {
  Rules &none() { return *this; }

  Rules &refuse(bool isWrong, const Twine &message) {
    if (isWrong && problem.empty())
      problem = message.str();
    return *this;
  }
  Rules &require(bool holds, const Twine &what) {
    return refuse(!holds, flag + " needs " + what);
  }
  Rules &requireOnnxInput() {
    return require(!isMlirPath(o.input), "an ONNX input");
  }
  Rules &requireRate(option::Real rate) {
    return require(rate >= 0 && std::isfinite(*rate),
                   "a number that is not negative");
  }
  Rules &requireSteps(ArrayRef<std::string> names);

  Rules &serves(bool hasEffect, StringRef otherwise) {
    if (!hasEffect)
      warn(flag + " has no effect " + otherwise);
    return *this;
  }
  Rules &servesOutput(bool hasEffect) {
    return serves(hasEffect, "on this kind of output");
  }

  Rules &forTraining() { return require(o.train, "--train"); }
  Rules &notForTraining(bool clashes = true, StringRef detail = "") {
    return refuse(o.train && clashes,
                  "--train does not work with " + flag + detail);
  }

  Rules &requirePositive(option::Real rate) {
    return require(rate > 0 && std::isfinite(*rate), "a number above 0")
        .serves(o.hasStages(), "without stages");
  }
  Rules &requirePhases(ArrayRef<std::string> settings) {
    for (StringRef setting : settings)
      require(setting.contains(':') &&
                  llvm::is_contained(getPhases(), setting.split(':').first),
              "PHASE:PASSES, where the phases are " +
                  llvm::join(getPhases(), ", "));
    return *this;
  }
  Rules &verifies() {
    return notForTraining()
        .refuse(o.hasStages() && o.writes(OutputKind::ONNX),
                "--verify cannot chain the ONNX files of stages; verify MLIR "
                "or native output with the same flags")
        .refuse(o.rank.has_value(),
                "--verify needs all ranks, and so no --rank")
        .refuse(o.emit.value_or(Emit::Weft) != Emit::Weft,
                "--verify needs output that Weft can run, which linalg, "
                "StableHLO, exec "
                "and PTX are not");
  }

  const CompileOptions &o;
  function_ref<void(const Twine &)> warn;
  StringRef flag = {};
  std::string problem = {};
};
} // namespace

Rules &Rules::requireSteps(ArrayRef<std::string> names) {
  SetVector<StringRef> known;
  for (const PipelineStep &step : getAllSteps())
    known.insert(step.name);
  for (StringRef name : names) {
    name.consume_front("weft-");
    refuse(!known.contains(name), "there is no pass '" + name +
                                      "' to skip; the passes are " +
                                      llvm::join(known, ", "));
  }
  return *this;
}

static bool isGiven(bool flag) { return flag; }
static bool isGiven(const option::Chunk &chunk) { return !chunk.size.empty(); }
template <typename Element>
static bool isGiven(const std::optional<Element> &value) {
  return value.has_value();
}
template <typename List>
static bool isGiven(const List &values) {
  return !values.empty();
}

static llvm::json::Value describe(const option::Chunk &chunk) {
  return chunk.size;
}
template <typename Member>
static llvm::json::Value describe(const Member &member) {
  if constexpr (std::is_same_v<Member, std::string>)
    return llvm::toHex(member);
  else if constexpr (std::is_enum_v<Member>)
    return static_cast<int>(member);
  else if constexpr (std::is_arithmetic_v<Member>)
    return member;
  else
    return llvm::json::Array(
        llvm::map_range(member, describe<typename Member::value_type>));
}
template <typename Element>
static llvm::json::Value describe(const std::optional<Element> &value) {
  return value ? describe(*value) : nullptr;
}
static llvm::json::Value describe(const option::Sizes &sizes) {
  llvm::json::Object object;
  for (const auto &[label, size] : sizes)
    object[llvm::toHex(label)] = size;
  return object;
}

std::string weft::describeOptions(const CompileOptions &options) {
  llvm::json::Array values;
#define WEFT_OPTION(Type, member, ...)                                         \
  values.push_back(describe(options.member));
#include "weft/Compiler/Options.def"
  return llvm::formatv("{0}", llvm::json::Value(std::move(values)));
}

Error weft::checkOptions(const CompileOptions &o,
                         function_ref<void(const Twine &)> warn) {
  Rules rules{o, warn};
  rules.refuse(StringRef(o.output).ends_with_insensitive(".onnxtxt"),
               "ONNX is written only in its binary form, as in -o out.onnx");
#define WEFT_OPTION(Type, member, name, valueName, help, calls)                \
  rules.flag = "--" name;                                                      \
  if (isGiven(o.member))                                                       \
    rules.calls;
#include "weft/Compiler/Options.def"
  if (o.train && isMlirPath(o.input))
    warn("unless -O0 wrote it, an .mlir file may have lost small weights and "
         "merged equal ones; give --train the ONNX model");
  return rules.problem.empty() ? Error::success() : makeError(rules.problem);
}

//===----------------------------------------------------------------------===//
// Passes
//===----------------------------------------------------------------------===//

/// What is not given keeps the default that Passes.td has.
template <typename Member, typename Given>
static void take(Member &member, const std::optional<Given> &given) {
  if (given)
    member = *given;
}

static WeftTrainOptions getTrainOptions(const CompileOptions &options) {
  WeftTrainOptions train;
  take(train.optimizer, options.optimizer);
  take(train.learningRate, options.learningRate);
  take(train.weightDecay, options.weightDecay);
  take(train.momentum, options.momentum);
  if (options.betas.size() == 2)
    std::tie(train.beta1, train.beta2) =
        std::pair(options.betas[0], options.betas[1]);
  take(train.epsilon, options.epsilon);
  take(train.stateType, options.optimizerState);
  llvm::append_range(train.trainable, options.trainable);
  train.recomputes = options.recompute;
  if (options.headChunk.size == "off")
    train.headRows = 0;
  else
    llvm::to_integer(options.headChunk.size, train.headRows, 10);
  return train;
}

void weft::takeRates(const CompileOptions &options, PipelineOptions &pipeline) {
  take(pipeline.stages.operationRate, options.operationRate);
  take(pipeline.stages.readRate, options.readRate);
  take(pipeline.stages.sendRate, options.sendRate);
}

/// Returns true if ONNX Runtime is to multiply bytes. Its kernel can neither
/// keep outlier columns in floats nor sum over ranks.
static bool wantsIntegerProducts(const CompileOptions &options) {
  return options.quantize == Scheme::Int8 && options.writes(OutputKind::ONNX) &&
         options.getOnnxTarget().reaches(OnnxTarget::oldestRelease) &&
         options.activations != Activations::Float &&
         options.outlierThreshold.value_or(0) == 0 &&
         options.tensorParallel.value_or(1) == 1;
}

PipelineOptions weft::getPipelineOptions(const CompileOptions &options) {
  PipelineOptions pipeline;
  take(pipeline.head.logits, options.logits);
  if (options.train)
    pipeline.train = getTrainOptions(options);
  else
    take(pipeline.head.head, options.head);
  if (options.kvCache)
    pipeline.cache = {*options.kvCache, options.rowLengths,
                      options.cacheType.value_or(CacheType::Source)};
  if (isGiven(options.headChunk))
    pipeline.chunk.size = options.headChunk.size;
  pipeline.chunk.keepsNarrowProducts = options.writes(OutputKind::ONNX);

  llvm::append_range(pipeline.keepWide.patterns, options.keepWide);
  if (options.quantize) {
    WeftQuantizeOptions &quantize = pipeline.quantize.emplace();
    quantize.scheme = *options.quantize;
    take(quantize.activations, options.activations);

    take(quantize.threshold, options.outlierThreshold);
    // A language model would lose speed for one token at a time.
    if (wantsIntegerProducts(options))
      pipeline.spread = {/*skipsLanguageModels=*/quantize.activations ==
                         Activations::Auto};
  }
  if (options.autocast)
    pipeline.autocast = {*options.autocast};
  pipeline.lowerAutocast.narrowsInterface = options.narrowsInterface();

  take(pipeline.shard.ranks, options.tensorParallel);
  take(pipeline.stages.stages, options.pipelineStages);
  pipeline.stages.layers = options.layersPerStage;
  take(pipeline.stages.memoryLimit, options.stageMemory);
  take(pipeline.stages.positions, options.stagePositions);
  takeRates(options, pipeline);
  pipeline.trainedWeights.path = options.trainedWeights;
  pipeline.tiesEqualWeights = options.tieWeights;
  pipeline.keepsOptionalInputs = options.defaults == Defaults::Inputs;
  return pipeline;
}
