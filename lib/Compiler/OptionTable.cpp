//===- OptionTable.cpp - Options from text --------------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Compiler/Options.h"

#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace mlir::weft;
using namespace mlir::weft::option;
namespace cl = llvm::cl;

//===----------------------------------------------------------------------===//
// Choices
//===----------------------------------------------------------------------===//

static cl::ValuesClass list(Logits) { return listLogits(); }
static cl::ValuesClass list(Head) { return listHeads(); }
static cl::ValuesClass list(NarrowType) { return listNarrowTypes(); }
static cl::ValuesClass list(Scheme) { return listSchemes(); }
static cl::ValuesClass list(Activations) { return listActivations(); }
static cl::ValuesClass list(Optimizer) { return listOptimizers(); }
static cl::ValuesClass list(StateType) { return listStateTypes(); }
static cl::ValuesClass list(CacheType) { return listCacheTypes(); }

static cl::ValuesClass list(Emit) {
  return cl::values(
      clEnumValN(Emit::Weft, "weft", "Weft's own (default)"),
      clEnumValN(Emit::Linalg, "linalg", "Only upstream ones"),
      clEnumValN(Emit::StableHLO, "stablehlo", "StableHLO in generic form"),
      clEnumValN(Emit::Exec, "exec", "The buffers and launches of native code"),
      clEnumValN(Emit::PTX, "ptx", "Not MLIR, but the GPU's code"));
}

static cl::ValuesClass list(Device) {
  return cl::values(clEnumValN(Device::CPU, "cpu", "CPUs (default)"),
                    clEnumValN(Device::CUDA, "cuda", "NVIDIA's GPUs"),
                    clEnumValN(Device::SimulatedCUDA, "cuda-sim", ""));
}

static cl::ValuesClass list(WeightPlace) {
  return cl::values(
      clEnumValN(WeightPlace::File, "file",
                 "In a file beside the output (default for MLIR)"),
      clEnumValN(WeightPlace::Inline, "inline",
                 "In the output itself (default for ONNX up to 2 GB)"),
      clEnumValN(WeightPlace::Reference, "reference",
                 "Where the input has them"));
}

static cl::ValuesClass list(WeightStorage) {
  return cl::values(clEnumValN(WeightStorage::Exact, "exact",
                               "In 16 bits where no bit changes (default)"),
                    clEnumValN(WeightStorage::F32, "f32", "Always in 32 bits"));
}

static cl::ValuesClass list(Defaults) {
  return cl::values(
      clEnumValN(Defaults::Auto, "auto",
                 "Optional inputs, unless all weights are listed so (default)"),
      clEnumValN(Defaults::Inputs, "inputs", "Optional inputs"),
      clEnumValN(Defaults::Weights, "weights", "Weights"));
}

static cl::ValuesClass list(IOTypes) {
  return cl::values(clEnumValN(IOTypes::Keep, "keep", "The source's (default)"),
                    clEnumValN(IOTypes::Narrow, "narrow", "The 16-bit type"));
}

static cl::ValuesClass list(Phase) {
  return cl::values(
      clEnumValN(Phase::Import, "import", "The source, as primitives"),
      clEnumValN(Phase::Normalize, "normalize",
                 "One form for each computation"),
      clEnumValN(Phase::Fuse, "fuse", "Rope, norms, attention and linears"),
      clEnumValN(Phase::Interface, "interface",
                 "The head's output, and caches"),
      clEnumValN(Phase::Precision, "precision", "Quantising and autocast"),
      clEnumValN(Phase::Place, "place", "Shards, chunks and stages"),
      clEnumValN(Phase::Train, "train", "Gradients and the optimiser"));
}

namespace {
/// Stands in for the option that `cl::values` would fill.
struct ChoiceList {
  ChoiceList &getParser() { return *this; }
  void addLiteralOption(StringRef name, int value, StringRef help) {
    choices.push_back({name, help});
    values.push_back(value);
  }

  SmallVector<OptionInfo::Choice> choices;
  SmallVector<int> values;
};
} // namespace

template <typename Member>
static ChoiceList getChoices(const Member &) {
  return {};
}

template <typename Enum, typename = std::enable_if_t<std::is_enum_v<Enum>>>
static ChoiceList getChoices(const Choice<Enum> &) {
  ChoiceList found;
  list(Enum()).apply(found);
  return found;
}

//===----------------------------------------------------------------------===//
// Values
//===----------------------------------------------------------------------===//

// Each of these returns what the option needs if `text` is not that.

static std::string read(StringRef text, bool &flag) {
  flag = text.empty() || text == "1" || text.equals_insensitive("true");
  return flag || text == "0" || text.equals_insensitive("false")
             ? ""
             : "'true' or 'false'";
}

static std::string read(StringRef text, int64_t &number) {
  return text.getAsInteger(0, number) ? "a whole number" : "";
}

static std::string read(StringRef text, double &number) {
  return llvm::to_float(text, number) && !text.empty() ? "" : "a number";
}

static std::string read(StringRef text, std::string &value) {
  value = text;
  return "";
}

static std::string read(StringRef text, uint64_t &bytes) {
  text.consume_back_insensitive("b");
  size_t power = text.empty() ? StringRef::npos
                              : StringRef("kmgt").find_insensitive(text.back());
  double number = 0;
  if (!text.drop_back(power != StringRef::npos).getAsDouble(number))
    number *= power == StringRef::npos ? 1 : std::pow(1000, power + 1);
  if (!(number >= 1 && number < 1e18))
    return "a number of bytes such as 500M or 8G";
  bytes = number;
  return "";
}

static std::string read(StringRef text, Chunk &chunk) {
  chunk.size = text;
  int64_t size = 0;
  return text == "auto" || text == "off" ||
                 (!text.getAsInteger(10, size) && size > 0)
             ? ""
             : "'auto', 'off' or a number above 0";
}

static std::string read(StringRef text, Sizes &sizes) {
  for (StringRef setting : llvm::split(text, ',')) {
    auto [label, number] = setting.rsplit('=');
    if (label.empty() || number.getAsInteger(10, sizes[label]) ||
        sizes[label] < 0)
      return "LABEL=N";
  }
  return "";
}

static std::string read(StringRef text, Patterns &patterns) {
  patterns.emplace_back(text);
  return "";
}

template <typename Element>
static std::string read(StringRef text, SmallVector<Element> &values) {
  for (StringRef part : llvm::split(text, ','))
    if (std::string need = read(part, values.emplace_back()); !need.empty())
      return need;
  return "";
}

template <typename Element>
static std::string read(StringRef text, std::optional<Element> &value) {
  if constexpr (std::is_enum_v<Element>) {
    ChoiceList known = getChoices(value);
    SmallVector<StringRef> names;
    for (auto [choice, number] : llvm::zip_equal(known.choices, known.values)) {
      if (names.emplace_back(choice.name) == text) {
        value = static_cast<Element>(number);
        return "";
      }
    }
    return "one of " + llvm::join(names, ", ");
  } else {
    return read(text, value.emplace());
  }
}

//===----------------------------------------------------------------------===//
// The table
//===----------------------------------------------------------------------===//

static Error complain(StringRef name, StringRef text, StringRef need) {
  return need.empty() ? Error::success()
                      : makeError("--" + name + " needs " + need + ", not '" +
                                  text + "'");
}

static std::vector<OptionInfo> buildTable() {
  std::vector<OptionInfo> table;
  StringRef group;
  bool groupIsForPasses = false;
#define WEFT_GROUP(title, isForPasses)                                         \
  std::tie(group, groupIsForPasses) = std::pair(title, isForPasses);
#define WEFT_OPTION(Type, member, name, valueName, help, rules)                \
  table.push_back(                                                             \
      {name, group, valueName, help, StringRef(#Type).split('<').first,        \
       groupIsForPasses, std::is_same_v<Type, bool>,                           \
       llvm::is_one_of<Type, Integers, Reals, Names, Sizes, Patterns>::value,  \
       getChoices(Type()).choices,                                             \
       [](CompileOptions &options, StringRef text) {                           \
         return complain(name, text, read(text, options.member));              \
       }});
#include "weft/Compiler/Options.def"
  return table;
}

ArrayRef<OptionInfo> weft::getOptionTable() {
  static const std::vector<OptionInfo> table = buildTable();
  return table;
}

Error weft::setOption(CompileOptions &options, StringRef setting) {
  auto [name, text] = setting.ltrim('-').split('=');
  for (const OptionInfo &info : getOptionTable())
    if (info.name == name)
      return info.set(options, text);
  return makeError("there is no option '" + name + "'");
}
