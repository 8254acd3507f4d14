//===- OptTool.cpp - The optimiser's command line -------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "OptTool.h"

#include "../common/CommandLine.h"
#include "../common/Console.h"
#include "../common/Mains.h"
#include "mlir/IR/AsmState.h"
#include "weft/Compiler/Compile.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/JSON.h"

#include <deque>
#include <map>

using namespace mlir;
using namespace mlir::weft;
namespace cl = llvm::cl;

namespace {
/// Lists an option's choices in the help, and leaves their check to the option.
struct TextParser : cl::parser<std::string> {
  using parser::parser;
  void printOptionInfo(const cl::Option &flag, size_t width) const {
    parser::printOptionInfo(flag, width);
    for (const OptionInfo::Choice &choice : choices) {
      if (choice.help.empty())
        continue;
      std::string label = ("    =" + choice.name).str();
      llvm::outs() << label;
      cl::Option::printEnumValHelpStr(choice.help, width, label.size() + 3);
    }
  }

  ArrayRef<OptionInfo::Choice> choices;
};

/// A flag for each of the compiler's options.
class Flags {
public:
  Flags();
  Error read(CompileOptions &options) const;

  cl::opt<bool> listsOptions{"list-options", cl::Hidden,
                             cl::desc("Print the options as JSON")};

private:
  void add(const OptionInfo &info);
  cl::OptionCategory &getCategory(StringRef title) {
    return categories.try_emplace(title, title).first->second;
  }

  std::map<StringRef, cl::OptionCategory> categories;
  cl::opt<std::string> input{
      cl::Positional, cl::init("-"),
      cl::desc("<model.onnx, model.onnxtxt or in.mlir>")};
  cl::opt<std::string> output{
      "o", cl::value_desc("file"), cl::init("-"),
      cl::cat(getCategory(getOptionTable().front().group)),
      cl::desc(
          "Write MLIR, or by this name ONNX (.onnx) or native code (.so)")};
  /// MLIR's own flags: one for each pass, and `--pass-pipeline`.
  PassPipelineCLParser passes{"", "Run only these passes:", "p"};
  std::deque<cl::opt<bool>> switches;
  std::deque<cl::opt<std::string, false, TextParser>> texts;
  std::deque<cl::list<std::string>> lists;
  /// What was given, in order.
  std::vector<std::pair<const OptionInfo *, std::string>> settings;
};
} // namespace

void Flags::add(const OptionInfo &info) {
  auto note = [this, &info](const std::string &text) {
    settings.emplace_back(&info, text);
  };
  auto create = [&](auto &flags, auto callback) -> auto & {
    auto &flag = flags.emplace_back(info.name, cl::desc(info.help),
                                    cl::value_desc(info.valueName));
    flag.setCallback(callback);
    if (info.group.empty())
      flag.setHiddenFlag(cl::Hidden);
    else
      flag.addCategory(getCategory(info.group));
    return flag;
  };
  if (info.isFlag)
    create(switches,
           [=](const bool &isSet) { note(isSet ? "true" : "false"); });
  else if (info.mayRepeat)
    create(lists, note);
  else
    create(texts, note).getParser().choices = info.choices;
}

Flags::Flags() {
  for (const OptionInfo &info : getOptionTable())
    if (!cl::getRegisteredOptions().contains(info.name))
      add(info);
}

Error Flags::read(CompileOptions &options) const {
  options.input = input;
  options.output = output;
  for (const auto &[info, text] : settings)
    if (Error error = info->set(options, text))
      return error;
  if (!passes.hasAnyOccurrences())
    return Error::success();

  if (Error error = loadPassPlugins(options))
    return error;
  OpPassManager named(ModuleOp::getOperationName(),
                      OpPassManager::Nesting::Implicit);
  std::string problem;
  if (failed(passes.addToPipeline(named, [&](const Twine &message) {
        problem = message.str();
        return failure();
      })))
    return makeError(problem);
  llvm::raw_string_ostream stream(options.passPipeline.emplace());
  named.printAsTextualPipeline(stream);
  return Error::success();
}

static void printOptions() {
  llvm::json::Array list;
  for (const OptionInfo &info : getOptionTable())
    list.push_back(llvm::json::Object{
        {"name", info.name},
        {"group", info.group},
        {"type", info.type},
        {"choices",
         llvm::json::Array(llvm::map_range(
             info.choices, std::mem_fn(&OptionInfo::Choice::name)))}});
  llvm::outs() << llvm::json::Value(std::move(list)) << "\n";
}

int weft::runOptTool(int argc, char **argv,
                     void (*registerDialects)(DialectRegistry &)) {
  llvm::InitLLVM init(argc, argv);
  handleFailures("opt-tool");
  registerCompilerPasses();
  registerAsmPrinterCLOptions();
  registerPassManagerCLOptions();
  hideLLVMFlags(
      llvm::map_to_vector(getOptionTable(), std::mem_fn(&OptionInfo::name)));
  Flags flags;
  cl::ParseCommandLineOptions(
      argc, argv,
      "Optimises and compiles transformer graphs\n\n"
      "  opt-tool model.onnx -o out.mlir\n"
      "  opt-tool model.onnx -o out.onnx --verify\n"
      "  opt-tool model.onnx -o model.so\n"
      "  opt-tool model.onnx -o model.so --target=cuda\n"
      "  opt-tool model.onnx -o model.so --kv-cache=2048 --logits=last\n"
      "  opt-tool model.onnx -o model.so --autocast=bf16 --tensor-parallel=2\n"
      "  opt-tool model.onnx -o out.mlir --report=report.html\n"
      "  opt-tool in.mlir --weft-fuse-rope\n");
  if (flags.listsOptions) {
    printOptions();
    return 0;
  }

  CompileOptions options;
  Error error = flags.read(options);
  Console console("opt-tool", !options.remarks && !isMlirPath(options.input));
  CompileHooks hooks{console.getHandler()};
  hooks.registerDialects = registerDialects;
  hooks.configurePasses = applyPassManagerCLOptions;
  return failed(console.report("opt-tool", std::move(error))) ||
         failed(compile(options, hooks)) || console.hasLostOutput();
}

int weftOptToolMain(int argc, char **argv) { return runOptTool(argc, argv); }
