//===- Machine.cpp - From LLVM IR to machine code -------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Machine.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Passes/StandardInstrumentations.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/TargetParser/Host.h"

using namespace mlir;
using namespace mlir::weft;
using namespace mlir::weft::native;

Expected<std::unique_ptr<llvm::TargetMachine>>
native::createMachine(StringRef cpu, StringRef foreignTriple) {
  llvm::InitializeNativeTarget();
  llvm::InitializeNativeTargetAsmPrinter();
#ifdef WEFT_LINKS_ALL_TARGETS
  if (!foreignTriple.empty()) {
    llvm::InitializeAllTargets();
    llvm::InitializeAllTargetMCs();
    llvm::InitializeAllAsmPrinters();
  }
#endif
  if (!foreignTriple.empty() && cpu.empty())
    return makeError("another architecture needs the name of a CPU");
  llvm::Triple triple(foreignTriple.empty()
                          ? llvm::sys::getProcessTriple()
                          : llvm::Triple::normalize(foreignTriple));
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
  if (triple.isX86() && !std::unique_ptr<llvm::MCSubtargetInfo>(
                             target->createMCSubtargetInfo(
                                 triple, cpu, llvm::join(features, ",")))
                             ->checkFeatures("+64bit"))
    return makeError("the CPU '" + cpu + "' cannot run 64-bit code");
  return std::unique_ptr<llvm::TargetMachine>(
      target->createTargetMachine(triple, cpu, llvm::join(features, ","),
                                  llvm::TargetOptions(), llvm::Reloc::PIC_));
}

void native::optimize(llvm::Module &module, llvm::TargetMachine &machine,
                      StringRef pipeline) {
  module.setTargetTriple(machine.getTargetTriple());
  module.setDataLayout(machine.createDataLayout());
  for (llvm::Function &function : module)
    if (!function.isDeclaration())
      function.setDoesNotThrow();

  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager callGraphs;
  llvm::ModuleAnalysisManager modules;
  llvm::PassInstrumentationCallbacks callbacks;
  llvm::OptNoneInstrumentation skipsHostCode(/*DebugLogging=*/false);
  skipsHostCode.registerCallbacks(callbacks);
  llvm::PassBuilder passes(&machine, {}, std::nullopt, &callbacks);
  passes.registerModuleAnalyses(modules);
  passes.registerCGSCCAnalyses(callGraphs);
  passes.registerFunctionAnalyses(functions);
  passes.registerLoopAnalyses(loops);
  passes.crossRegisterProxies(loops, functions, callGraphs, modules);
  llvm::ModulePassManager manager;
  llvm::cantFail(passes.parsePassPipeline(manager, pipeline));
  manager.run(module, modules);
}

std::string native::emitCode(llvm::Module &module, llvm::TargetMachine &machine,
                             llvm::CodeGenFileType type) {
  SmallString<0> code;
  llvm::raw_svector_ostream stream(code);
  llvm::legacy::PassManager codegen;
  machine.addPassesToEmitFile(codegen, stream, nullptr, type);
  codegen.run(module);
  return std::string(code);
}

std::string native::emitObject(llvm::Module &module,
                               llvm::TargetMachine &machine) {
  optimize(module, machine, "default<O2>");
  return emitCode(module, machine, llvm::CodeGenFileType::ObjectFile);
}
