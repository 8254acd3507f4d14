//===- Compile.cpp - Native code for NVIDIA's GPUs ------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Target/CUDA/Compile.h"

#include "../Native/Linker.h"
#include "../Native/Machine.h"
#include "DeviceCode.h"
#include "Kernels.h"
#include "Packing.h"
#include "weft/Exec/Record.h"
#include "weft/Exec/Signature.h"
#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/TargetParser/Host.h"

using namespace mlir;
using namespace mlir::weft;
using namespace mlir::weft::cuda;

WEFT_EMBED_ARCHIVE(RuntimeCUDA)
WEFT_EMBED_ARCHIVE(SystemCUDA)
WEFT_EMBED_ARCHIVE(SimulatorCUDA)

/// Returns 80 for "sm_80", and 0 for what is no such name.
static int64_t getArchitecture(StringRef gpu) {
  int64_t number = 0;
  return gpu.consume_front("sm_") && !gpu.getAsInteger(10, number) ? number : 0;
}

static Expected<std::unique_ptr<llvm::TargetMachine>>
createGpuMachine(StringRef gpu) {
  LLVMInitializeNVPTXTargetInfo();
  LLVMInitializeNVPTXTarget();
  LLVMInitializeNVPTXTargetMC();
  LLVMInitializeNVPTXAsmPrinter();
  llvm::Triple triple("nvptx64-nvidia-cuda");
  std::string problem;
  const llvm::Target *target =
      llvm::TargetRegistry::lookupTarget(triple, problem);
  int64_t architecture = getArchitecture(gpu);
  if (architecture < 80 || !std::unique_ptr<llvm::MCSubtargetInfo>(
                                target->createMCSubtargetInfo(triple, "", ""))
                                ->isCPUStringValid(gpu))
    return makeError(
        "the GPU '" + gpu +
        "' is unknown or too old; give sm_80 or a later one, such as sm_90");
  // PTX 8.0 is CUDA 12.0's. A GPU that came later brings its own version.
  bool isInCuda12 = llvm::is_contained({80, 86, 87, 89, 90}, architecture);
  return std::unique_ptr<llvm::TargetMachine>(target->createTargetMachine(
      triple, gpu, isInCuda12 ? "+ptx80" : "", llvm::TargetOptions(),
      std::nullopt, std::nullopt, llvm::CodeGenOptLevel::Aggressive));
}

static FailureOr<std::string> buildPTX(ModuleOp module, const Entries &entries,
                                       const CUDAOptions &options) {
  llvm::LLVMContext context;
  std::unique_ptr<llvm::TargetMachine> machine;
  std::unique_ptr<llvm::Module> code =
      translateEntries(module, entries, /*simulates=*/false, context);
  if (!code ||
      failed(emitIfError(module.getLoc(),
                         createGpuMachine(options.gpu).moveInto(machine))))
    return failure();
  std::string ptx;
  if (failed(emitIfError(module.getLoc(),
                         compileToPTX(*code, *machine).moveInto(ptx))))
    return failure();
  return ptx;
}

/// Defines `weftDeviceCode`, and each entry's name as its `KernelInfo`.
static void describeEntries(const Entries &entries, StringRef ptx,
                            StringRef gpu, llvm::Module &module) {
  exec::Record code(module), kernels(module), messages(module);
  for (auto [number, entry] : llvm::enumerate(entries.entries)) {
    llvm::Function *simulated = module.getFunction(entry.name);
    if (simulated)
      simulated->setName(entry.name + "_entry");
    exec::Record kernel(module);
    kernel.addPointer(entry.parts.empty() ? nullptr
                                          : exec::addText(module, entry.name));
    kernel.addNumber(number);
    kernel.addNumber(entry.wordCount);
    kernel.addNumber(entry.sharedBytes);
    kernel.addPointer(simulated);
    kernels.addPointer(kernel.define(entry.name));
  }
  for (StringRef message : entries.messages)
    messages.addPointer(message);
  messages.addNumber(0);

  code.addPointer(ptx);
  code.addNumber(getArchitecture(gpu));
  code.addNumber(entries.entries.size());
  code.addPointer(kernels);
  code.addPointer(module.getNamedGlobal(entries.placeParts));
  code.addPointer(messages);
  code.define("weftDeviceCode");
}

namespace {
class CUDATarget : public exec::Target {
public:
  explicit CUDATarget(CUDAOptions options) : options(std::move(options)) {}

  void tune(PipelineOptions &pipeline) const override;

  void prepare(ArrayRef<func::FuncOp> functions) const override {
    for (func::FuncOp function : functions)
      cuda::prepare(function, options);
  }

  SmallVector<std::unique_ptr<exec::DispatchRules>>
  getRules(ArrayRef<func::FuncOp> functions) const override {
    return llvm::map_to_vector(functions, getDispatchRules);
  }

  void lower(exec::Lowering &lowering,
             const exec::Dispatch &dispatch) const override;

  void pack(exec::PackOp op, int64_t shard,
            raw_ostream &stream) const override {
    if (op.getLayout() == native::joinedConstants)
      return native::writeJoined(op, shard, stream, *this);
    writePacked(op, shard, stream);
  }

  LogicalResult link(const exec::Program &program,
                     StringRef path) const override;

private:
  CUDAOptions options;
};
} // namespace

void CUDATarget::tune(PipelineOptions &pipeline) const {
  pipeline.chunk.kernels = "CUDA";
  // A round of the head's loop costs a dozen launches, so its tile is large.
  pipeline.chunk.budget = pipeline.chunk.tileBytes = 64 << 20;
  // An H100's, with stages that send through the host.
  pipeline.stages.operationRate = 600e12;
  pipeline.stages.readRate = 3e12;
  pipeline.stages.sendRate = 10e9;
  // The kernels multiply floats, so rounding activations would only cost.
  if (pipeline.quantize && pipeline.quantize->activations == Activations::Auto)
    pipeline.quantize->activations = Activations::Float;
}

void CUDATarget::lower(exec::Lowering &lowering,
                       const exec::Dispatch &dispatch) const {
  if (auto experts = dyn_cast<MoeOp>(dispatch.root))
    return lowerExperts(lowering, experts, options);
  if (isa<CausalConvOp, KVUpdateOp, LinearAttentionOp>(dispatch.root))
    return lowerStateKernel(lowering, dispatch.root);
  auto embedding = dyn_cast<EmbeddingOp>(dispatch.root);
  auto matmul = dyn_cast<MatmulOp>(dispatch.root);
  lowering.bind(dispatch.root->getResult(0),
                !dispatch.products.empty()
                    ? lowerLinears(lowering, dispatch, options)
                : embedding ? lowerEmbedding(lowering, embedding, options)
                : matmul    ? lowerMatmul(lowering, matmul, options)
                            : lowerOtherKernel(lowering, dispatch));
}

LogicalResult CUDATarget::link(const exec::Program &program,
                               StringRef path) const {
  ModuleOp module = *program.module;
  Location loc = program.entry->getLoc();
  if (module
          .walk([](exec::AverageReplicasOp) { return WalkResult::interrupt(); })
          .wasInterrupted())
    return emitError(loc, "a step of training runs only on the CPU");

  Entries entries = formEntries(module);
  llvm::LLVMContext context;
  std::unique_ptr<llvm::Module> code =
      options.simulates
          ? translateEntries(module, entries, /*simulates=*/true, context)
          : std::make_unique<llvm::Module>("model", context);
  FailureOr<std::string> ptx =
      options.simulates ? std::string() : buildPTX(module, entries, options);
  if (!code || failed(ptx))
    return failure();
  describeEntries(entries, *ptx, options.gpu, *code);
  exec::emitModel(program, options.gpu, *code);

  // The host only launches, so its code suits any CPU.
  std::unique_ptr<llvm::TargetMachine> host;
  bool isX86 = llvm::Triple(llvm::sys::getProcessTriple()).isX86();
  if (failed(emitIfError(
          loc,
          native::createMachine(isX86 ? "x86-64" : "generic").moveInto(host))))
    return failure();
  return emitIfError(loc,
                     native::linkModel(native::emitObject(*code, *host),
                                       {getRuntimeCUDA(),
                                        options.simulates ? getSimulatorCUDA()
                                                          : getSystemCUDA()},
                                       {}, path));
}

Expected<std::shared_ptr<const exec::Target>>
weft::createCUDATarget(const CUDAOptions &options) {
  if (Error error = createGpuMachine(options.gpu).takeError())
    return error;
  return std::make_shared<CUDATarget>(options);
}

FailureOr<std::string> weft::emitPTX(const exec::Program &program,
                                     const CUDAOptions &options) {
  return buildPTX(*program.module, formEntries(*program.module), options);
}
