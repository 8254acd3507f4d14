//===- Compile.cpp - Native code for a CPU --------------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Target/CPU/Compile.h"

#include "../Native/Linker.h"
#include "../Native/Machine.h"
#include "Convolutions.h"
#include "GeneratedKernels.h"
#include "KernelFamilies.h"
#include "Prepare.h"
#include "QuantizedPanels.h"
#include "TunedKernels.h"
#include "weft/Dialect/Entry.h"
#include "weft/Dialect/Placement.h"
#include "weft/Exec/Signature.h"
#include "weft/Weights/Weights.h"
#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/TargetParser/Host.h"

using namespace mlir;
using namespace mlir::weft;
using namespace mlir::weft::cpu;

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

namespace {
class CPUTarget : public exec::Target {
public:
  CPUTarget(NativeOptions options,
            std::unique_ptr<llvm::TargetMachine> machine);

  void tune(PipelineOptions &pipeline) const override;

  void prepare(ArrayRef<func::FuncOp> functions) const override {
    TiedTables tied(functions);
    for (func::FuncOp function : functions)
      cpu::prepare(function, tied, unit, options.tuned);
  }

  SmallVector<std::unique_ptr<exec::DispatchRules>>
  getRules(ArrayRef<func::FuncOp> functions) const override {
    return getDispatchRules(functions, unit, options.tuned);
  }

  void lower(exec::Lowering &lowering,
             const exec::Dispatch &dispatch) const override {
    lowerTunedKernel(lowering, dispatch, unit);
  }

  StringRef getTransposeKernel(Type element) const override {
    return options.tuned && element.isF32() ? "weftTranspose" : "";
  }

  void pack(exec::PackOp op, int64_t shard,
            raw_ostream &stream) const override {
    if (op.getLayout() == native::joinedConstants)
      return native::writeJoined(op, shard, stream, *this);
    (op.getLayout() == winogradLayout    ? writeWinograd
     : op.getLayout() == quantizedLayout ? writeQuantized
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
  // A sine's formula rounds five times, and each would otherwise be a call.
  bool hasRounding = !machine->getTargetTriple().isX86() ||
                     StringRef(features).contains("+sse4.1");
  std::unique_ptr<llvm::Module> code =
      translateKernels(*program.module, context, /*expandsSines=*/hasRounding);
  if (!code)
    return failure();
  exec::emitModel(program, features, *code);
  for (llvm::Function &function : *code)
    function.addFnAttr("prefer-vector-width", "512");
  return emitIfError(program.entry->getLoc(),
                     linkModel(emitObject(*code, *machine),
                               {getDevicePart(), family.archive},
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
