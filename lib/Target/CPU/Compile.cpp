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
#include "weft/Dialect/Placement.h"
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

/// Many weights start at a multiple of this, so that large pages can map them.
static constexpr int64_t largePage = 2 << 20;

/// Appends a section for each rank, and what weft/Runtime/ABI.h wants after
/// them.
static Error appendWeights(StringRef path, ArrayRef<ConstantPool> stages,
                           int64_t shards, std::optional<int64_t> onlyRank) {
  uint64_t size = 0;
  if (std::error_code code = llvm::sys::fs::file_size(path, size))
    return llvm::createFileError(path, code);
  auto append = [&](raw_ostream &stream) {
    // The system caches a file in pieces as large as those it was written in.
    stream.SetBufferSize(4 * largePage);
    SmallVector<runtime::WeightSection> sections(stages.size() * shards,
                                                 {0, -1});
    for (auto [rank, section] : llvm::enumerate(sections)) {
      if (onlyRank.value_or(rank) != static_cast<int64_t>(rank))
        continue;
      const ConstantPool &constants = stages[rank / shards];
      section = {static_cast<int64_t>(
                     llvm::alignTo(size, constants.getSize() < 8 * largePage
                                             ? runtime::weightAlignment
                                             : largePage)),
                 constants.getSize()};
      stream.write_zeros(section.offset - size);
      constants.write(stream, rank % shards);
      size = section.offset + section.size;
    }
    runtime::WeightTrailer trailer = {llvm::size(sections),
                                      runtime::weightMagic};
    stream.write(reinterpret_cast<const char *>(sections.data()),
                 sections.size_in_bytes());
    stream.write(reinterpret_cast<const char *>(&trailer), sizeof(trailer));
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
  FailureOr<func::FuncOp> function = findEntry(source);
  if (failed(function) || failed(report(checkWeightsPresent(source))))
    return failure();
  OwningOpRef<ModuleOp> reordered;
  if (llvm::any_of(function->getArguments(), getDefault)) {
    reordered = withOptionalInputsLast(*function);
    function = findEntry(*reordered);
  }
  FailureOr<Outline> outline = outlineStages(*function);
  std::unique_ptr<llvm::TargetMachine> machine;
  if (failed(outline) ||
      failed(
          report(createMachine(options.cpu, options.triple).moveInto(machine))))
    return failure();
  const KernelFamily &family =
      options.triple.empty() ? chooseKernels(*machine) : portableKernels;
  std::string features = listFeatures(*machine);
  VectorUnit unit = family.unit;
  unit.hasFastBF16Dot = unit.lanes == 16 && hasFastBF16Dot(features);
  unit.hasByteDot =
      machine->getTargetTriple().isAArch64()
          ? machine->getMCSubtargetInfo()->checkFeatures("+dotprod")
          : StringRef(features).contains(unit.lanes == 16 ? "+avx512vnni"
                                                          : "+avxvnni");
  unit.narrowsExactly = options.narrowsExactly;
  int64_t shards = std::max<int64_t>(getShardCount(*function), 1);
  std::optional<int64_t> onlyRank =
      getShardCount(*function) > 0 && options.onlyRank
          ? std::optional(*options.onlyRank %
                          (shards * getStageCount(*function)))
          : std::nullopt;

  KernelLibrary library(context);
  TiedTables tied(*function);
  ConstantPool common;
  SmallVector<int64_t> defaults;
  for (BlockArgument input : function->getArguments())
    if (ElementsAttr value = getDefault(input))
      defaults.push_back(common.place(makeConstantBuffer(value)));
  std::vector<ConstantPool> constants(getStageCount(*function), common);
  std::vector<std::optional<Schedule>> schedules(outline->stretches.size());
  for (auto [stretch, schedule] :
       llvm::zip_equal(outline->stretches, schedules)) {
    if (stretch.stage && onlyRank && *stretch.stage != *onlyRank / shards)
      continue;
    func::FuncOp body = *stretch.module->getOps<func::FuncOp>().begin();
    if (failed(prepare(body, tied, options.tuned)))
      return failure();
    if (schedule = Scheduler(body, library, tied, unit, options.tuned).run();
        !schedule)
      return failure();
    // The checks come first, so their constants lie alike on all stages.
    planMemory(*schedule, constants[stretch.stage.value_or(0)]);
    if (!stretch.stage)
      llvm::fill(llvm::drop_begin(constants), constants.front());
  }

  llvm::LLVMContext llvmContext;
  std::unique_ptr<llvm::Module> code = library.translate(llvmContext);
  if (!code)
    return failure();
  int64_t slots = 0;
  auto entries = llvm::map_to_vector(
      schedules, [&](const std::optional<Schedule> &schedule) {
        slots = std::max(slots, schedule ? countSlots(*schedule) : 0);
        return schedule ? emitHostCode(*schedule, *code) : nullptr;
      });
  emitSignature(*function, features, *code);
  emitPlan(*function, *outline, entries, slots, defaults, *code);
  Error error =
      linkModel(emitObject(*code, *machine), family, options.linkedFiles, path);
  return report(error ? std::move(error)
                      : appendWeights(path, constants, shards, onlyRank));
}
