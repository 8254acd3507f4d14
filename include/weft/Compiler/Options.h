//===- Options.h - All that a compilation can be told -----------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_COMPILER_OPTIONS_H
#define WEFT_COMPILER_OPTIONS_H

#include "weft/Import/Import.h"
#include "weft/Support/Errors.h"
#include "weft/Support/OnnxTarget.h"
#include "weft/Transforms/Pipeline.h"

namespace mlir::weft {

enum class OutputKind { MLIR, ONNX, Native };
enum class Emit { Weft, Linalg, StableHLO, Exec, PTX };
enum class Device { CPU, CUDA, SimulatedCUDA };
enum class WeightPlace { File, Inline, Reference };
enum class IOTypes { Keep, Narrow };
enum class WeightStorage { Exact, F32 };

/// In the order of `getPhases`.
enum class Phase {
  Import,
  Normalize,
  Fuse,
  Interface,
  Precision,
  Place,
  Train
};

bool isMlirPath(StringRef path);

/// The types of options. One that is empty or false is not given.
namespace option {
template <typename Enum>
using Choice = std::optional<Enum>;
using Integer = std::optional<int64_t>;
using Real = std::optional<double>;
using Text = std::optional<std::string>;
using Path = std::string;
/// In text it may have a unit, as in "500M" or "1.5GB".
using Bytes = std::optional<uint64_t>;
/// Positions, or "auto" or "off".
struct Chunk {
  std::string size;
};
/// In text these four are separated by commas.
using Integers = SmallVector<int64_t>;
using Reals = SmallVector<double>;
using Names = SmallVector<std::string>;
using Sizes = llvm::StringMap<int64_t>;
/// These may hold commas, and so are given one by one.
using Patterns = std::vector<std::string>;

/// Options.def says what the members mean.
struct CompileOptions {
  /// The ends of these names choose the formats. "-" is MLIR, from standard
  /// input or as an `Output` message.
  std::string input = "-", output = "-";
  /// The input's bytes, if they are not to be read from its file.
  std::optional<StringRef> contents;

#define WEFT_OPTION(Type, member, ...) Type member = {};
#include "weft/Compiler/Options.def"

  bool writes(OutputKind kind) const;
  bool needsTarget() const {
    return writes(OutputKind::Native) || emit == Emit::Exec ||
           emit == Emit::PTX;
  }
  /// Returns true for MLIR that is meant for other compilers.
  bool leavesWeft() const {
    return emit == Emit::Linalg || emit == Emit::StableHLO;
  }
  bool targetsGpu() const {
    return target.value_or(Device::CPU) != Device::CPU;
  }
  bool narrowsInterface() const {
    return narrowIO || ioTypes == IOTypes::Narrow;
  }
  OnnxTarget getOnnxTarget() const {
    return OnnxTarget::parse(onnxTarget.value_or("")).value_or(OnnxTarget());
  }
  bool hasStages() const { return pipelineStages || !layersPerStage.empty(); }
  bool isVerifying() const {
    return verify || !verifyInputs.empty() || verifyTolerance;
  }
};
} // namespace option
using option::CompileOptions;

/// What a front end needs to offer an option.
struct OptionInfo {
  struct Choice {
    /// One without help is for Weft's own tests.
    StringRef name, help;
  };

  StringRef name, group, valueName, help;
  /// The type's name in Options.def, without an enum's.
  StringRef type;
  bool isForPasses, isFlag, mayRepeat;
  SmallVector<Choice> choices;
  /// Reads a value, which for a flag is "", "true" or "false".
  Error (*set)(CompileOptions &, StringRef text);
};

ArrayRef<OptionInfo> getOptionTable();

/// Reads "name=value", or the name of a flag, with or without dashes before it.
Error setOption(CompileOptions &options, StringRef setting);

/// Returns the first broken rule. `warn` hears of options that have no effect,
/// which is no error as one set of them often serves several outputs.
Error checkOptions(const CompileOptions &options,
                   function_ref<void(const Twine &)> warn);

/// Returns a text that differs if any option does, apart from the files' names.
std::string describeOptions(const CompileOptions &options);

/// Overrides the target's rates with those that are given.
void takeRates(const CompileOptions &options, PipelineOptions &pipeline);

/// Does not yet know the target; see `Target::tune`.
PipelineOptions getPipelineOptions(const CompileOptions &options);

} // namespace mlir::weft

#endif // WEFT_COMPILER_OPTIONS_H
