//===- Compile.cpp - Native code for a CPU --------------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Target/CPU/Compile.h"

#include "GeneratedKernels.h"
#include "Linker.h"
#include "Prepare.h"
#include "QuantizedMatrix.h"
#include "TunedKernels.h"
#include "weft/Dialect/Entry.h"
#include "weft/Dialect/Placement.h"
#include "weft/Exec/Signature.h"
#include "weft/Weights/Weights.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Passes/StandardInstrumentations.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"
#include "llvm/TargetParser/Host.h"

using namespace mlir;
using namespace mlir::weft;
using namespace mlir::weft::cpu;

static Expected<std::unique_ptr<llvm::TargetMachine>>
createMachine(StringRef cpu, StringRef foreignTriple = {}) {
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

static constexpr KernelFamily portableKernels = {"portable", "", {4, 32}, ""};

static const KernelFamily &chooseKernels(const llvm::TargetMachine &machine) {
  return *llvm::find_if(getKernelFamilies(), [&](const KernelFamily &each) {
    return machine.getMCSubtargetInfo()->checkFeatures(each.features);
  });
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

/// Intel's cores with AVX512-FP16 leave bf16 to AMX, and take four times as
/// long for its dot product as for an FMA. Only AMD's have SSE4a.
static bool hasFastBF16Dot(StringRef features) {
  return features.contains("+avx512bf16") &&
         (!features.contains("+avx512fp16") || features.contains("+sse4a"));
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
  llvm::PassInstrumentationCallbacks callbacks;
  llvm::OptNoneInstrumentation skipsHostCode(/*DebugLogging=*/false);
  skipsHostCode.registerCallbacks(callbacks);
  llvm::PassBuilder passes(&machine, {}, std::nullopt, &callbacks);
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

namespace {
class CPUTarget : public exec::Target {
public:
  CPUTarget(NativeOptions options,
            std::unique_ptr<llvm::TargetMachine> machine);

  void tune(PipelineOptions &pipeline) const override;

  void prepare(ArrayRef<func::FuncOp> functions) const override {
    TiedTables tied(functions);
    for (func::FuncOp function : functions)
      cpu::prepare(function, tied, options.tuned);
  }

  SmallVector<std::unique_ptr<exec::DispatchRules>>
  getRules(ArrayRef<func::FuncOp> functions) const override {
    return getDispatchRules(functions, unit, options.tuned);
  }

  void lower(exec::Lowering &lowering,
             const exec::Dispatch &dispatch) const override {
    lowerTunedKernel(lowering, dispatch, unit);
  }

  void pack(exec::PackOp op, int64_t shard,
            raw_ostream &stream) const override {
    (op.getLayout() == quantizedLayout ? QuantizedMatrix::write
                                       : writePanels)(op, shard, stream);
  }

  LogicalResult link(const exec::Program &program,
                     StringRef path) const override;

private:
  NativeOptions options;
  std::unique_ptr<llvm::TargetMachine> machine;
  const KernelFamily &family;
  std::string features;
  VectorUnit unit;
};
} // namespace

CPUTarget::CPUTarget(NativeOptions given,
                     std::unique_ptr<llvm::TargetMachine> created)
    : options(std::move(given)), machine(std::move(created)),
      family(options.triple.empty() ? chooseKernels(*machine)
                                    : portableKernels),
      features(listFeatures(*machine)), unit(family.unit) {
  unit.hasFastBF16Dot = unit.lanes == 16 && hasFastBF16Dot(features);
  unit.hasByteDot =
      machine->getTargetTriple().isAArch64()
          ? machine->getMCSubtargetInfo()->checkFeatures("+dotprod")
          : StringRef(features).contains(unit.lanes == 16 ? "+avx512vnni"
                                                          : "+avxvnni");
  unit.narrowsExactly = options.narrowsExactly;
}

void CPUTarget::tune(PipelineOptions &pipeline) const {
  pipeline.chunk.kernels = family.name.str();
  // A round of a native loop costs little, so its tile can stay in the L2
  // cache.
  pipeline.chunk.tileBytes = 1 << 20;
  // Slices start where a panel of packed weights does, on any CPU.
  pipeline.chunk.panel = 128;
  pipeline.stages.operationRate = 100e9;
  pipeline.stages.readRate = 30e9;
  pipeline.stages.sendRate = 4e9;
}

LogicalResult CPUTarget::link(const exec::Program &program,
                              StringRef path) const {
  program.entry->getContext()->loadAllAvailableDialects();
  llvm::LLVMContext context;
  std::unique_ptr<llvm::Module> code =
      translateKernels(*program.module, context);
  if (!code)
    return failure();
  exec::emitModel(program, features, *code);
  return emitIfError(program.entry->getLoc(),
                     linkModel(emitObject(*code, *machine), family,
                               options.linkedFiles, path));
}

Expected<std::shared_ptr<const exec::Target>>
weft::createCPUTarget(const NativeOptions &options) {
  std::unique_ptr<llvm::TargetMachine> machine;
  if (Error error =
          createMachine(options.cpu, options.triple).moveInto(machine))
    return error;
  return std::make_shared<CPUTarget>(options, std::move(machine));
}

LogicalResult weft::compileNative(ModuleOp module, StringRef path,
                                  const NativeOptions &options) {
  std::shared_ptr<const exec::Target> target;
  if (failed(emitIfError(module.getLoc(),
                         createCPUTarget(options).moveInto(target))))
    return failure();
  FailureOr<exec::Program> program =
      exec::lowerToExec(module, target, options.onlyRank);
  return failed(program) ? failure()
                         : exec::writeProgram(*program, *target, path);
}
