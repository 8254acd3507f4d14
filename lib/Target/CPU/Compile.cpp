//===- Compile.cpp - Native code for a CPU --------------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Target/CPU/Compile.h"

#include "HostCode.h"
#include "Linker.h"
#include "Prepare.h"
#include "Scheduler.h"
#include "Signature.h"
#include "weft/Dialect/Entry.h"
#include "weft/Weights/Weights.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"
#include "llvm/TargetParser/Host.h"

using namespace mlir;
using namespace mlir::weft;
using namespace mlir::weft::cpu;

static Expected<std::unique_ptr<llvm::TargetMachine>>
createMachine(StringRef cpu) {
  llvm::InitializeNativeTarget();
  llvm::InitializeNativeTargetAsmPrinter();
  llvm::Triple triple(llvm::sys::getProcessTriple());
  std::string problem;
  const llvm::Target *target =
      llvm::TargetRegistry::lookupTarget(triple, problem);
  if (!target)
    return makeError(problem);

  SmallVector<std::string> features;
  if (cpu.empty()) {
    cpu = llvm::sys::getHostCPUName();
    for (const auto &[name, isPresent] : llvm::sys::getHostCPUFeatures())
      features.push_back((isPresent ? "+" : "-") + name.str());
    llvm::sort(features);
  } else if (!std::unique_ptr<llvm::MCSubtargetInfo>(
                  target->createMCSubtargetInfo(triple, "", ""))
                  ->isCPUStringValid(cpu)) {
    return makeError("the CPU '" + cpu + "' is unknown");
  }
  return std::unique_ptr<llvm::TargetMachine>(
      target->createTargetMachine(triple, cpu, llvm::join(features, ","),
                                  llvm::TargetOptions(), llvm::Reloc::PIC_));
}

static const KernelFamily &chooseKernels(const llvm::TargetMachine &machine) {
  return *llvm::find_if(getKernelFamilies(), [&](const KernelFamily &each) {
    return machine.getMCSubtargetInfo()->checkFeatures(each.features);
  });
}

std::string weft::getKernelFamilyName(StringRef cpu) {
  std::unique_ptr<llvm::TargetMachine> machine;
  if (llvm::errorToBool(createMachine(cpu).moveInto(machine)))
    return "";
  return chooseKernels(*machine).name.str();
}

/// Lists the machine's features that a host can be asked about.
static std::string listFeatures(const llvm::TargetMachine &machine) {
  llvm::StringMap<bool> detectable = llvm::sys::getHostCPUFeatures();
  SmallVector<std::string> features;
  for (const llvm::SubtargetFeatureKV &feature :
       machine.getMCSubtargetInfo()->getEnabledProcessorFeatures())
    if (detectable.contains(feature.Key))
      features.push_back("+" + std::string(feature.Key));
  return llvm::join(features, ",");
}

static std::string emitObject(llvm::Module &module,
                              llvm::TargetMachine &machine) {
  module.setTargetTriple(machine.getTargetTriple());
  module.setDataLayout(machine.createDataLayout());
  for (llvm::Function &function : module) {
    if (function.isDeclaration())
      continue;
    function.setDoesNotThrow();
    function.addFnAttr("prefer-vector-width", "512");
  }

  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager callGraphs;
  llvm::ModuleAnalysisManager modules;
  llvm::PassBuilder passes(&machine);
  passes.registerModuleAnalyses(modules);
  passes.registerCGSCCAnalyses(callGraphs);
  passes.registerFunctionAnalyses(functions);
  passes.registerLoopAnalyses(loops);
  passes.crossRegisterProxies(loops, functions, callGraphs, modules);
  passes.buildPerModuleDefaultPipeline(llvm::OptimizationLevel::O2)
      .run(module, modules);

  SmallString<0> object;
  llvm::raw_svector_ostream stream(object);
  llvm::legacy::PassManager codegen;
  machine.addPassesToEmitFile(codegen, stream, nullptr,
                              llvm::CodeGenFileType::ObjectFile);
  codegen.run(module);
  return std::string(object);
}

static Error writeLibrary(StringRef object, const KernelFamily &family,
                          const Schedule &schedule, StringRef path) {
  if (Error error = linkModel(object, family, path))
    return error;
  uint64_t size = 0;
  if (std::error_code code = llvm::sys::fs::file_size(path, size))
    return llvm::createFileError(path, code);
  auto append = [&](raw_ostream &stream) {
    writeConstants(schedule, size, stream);
    return Error::success();
  };
  return writeFile(path, append, llvm::sys::fs::OF_Append);
}

LogicalResult weft::compileNative(ModuleOp source, StringRef path,
                                  const NativeOptions &options) {
  auto report = [&](Error error) {
    return emitIfError(source.getLoc(), std::move(error));
  };
  MLIRContext *context = source.getContext();
  context->loadAllAvailableDialects();
  OwningOpRef<ModuleOp> module = source.clone();
  FailureOr<func::FuncOp> function = findEntry(*module);
  if (failed(function) || failed(report(checkWeightsPresent(*module))) ||
      failed(prepare(*function, options.tuned)))
    return failure();
  Expected<std::unique_ptr<llvm::TargetMachine>> machine =
      createMachine(options.cpu);
  if (!machine)
    return report(machine.takeError());
  const KernelFamily &family = chooseKernels(**machine);

  VectorUnit unit = family.unit;
  unit.hasBF16Dot = unit.lanes == 16 && listFeatures(**machine).find(
                                            "+avx512bf16") != std::string::npos;
  KernelLibrary library(context);
  FailureOr<Schedule> schedule =
      Scheduler(*function, library, unit, options.tuned).run();
  if (failed(schedule))
    return failure();
  llvm::LLVMContext llvmContext;
  std::unique_ptr<llvm::Module> code = library.translate(llvmContext);
  if (!code)
    return failure();
  emitHostCode(*schedule, *code);
  emitSignature(*findEntry(source), listFeatures(**machine), *code);
  return report(
      writeLibrary(emitObject(*code, **machine), family, *schedule, path));
}
