//===- JobOutput.cpp - Writes each kind of output -------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Job.h"

#include "weft/Dialect/Cleanup.h"
#include "weft/Dialect/Entry.h"
#include "weft/Dialect/Placement.h"
#include "weft/Support/Embed.h"
#include "weft/Target/CUDA/Compile.h"
#include "weft/Transforms/Outline.h"
#include "weft/Transforms/Ranks.h"
#include "weft/Weights/Weights.h"
#include "llvm/Support/Path.h"

using namespace mlir;
using namespace mlir::weft;

WEFT_EMBED(ModelHeader, WEFT_MODEL_HEADER)

bool Job::hasOwnFile() const {
  return options.output != "-" && !options.splitInputFile &&
         !isDevice(options.output);
}

Error weft::writeText(ModuleOp module, StringRef path, OutputFiles &outputs,
                      WeightPlace place) {
  if (!collectWeights(module).empty())
    module->setAttr(versionAttrName,
                    Builder(module).getI64IntegerAttr(formatVersion));
  if (Error error = place == WeightPlace::Inline
                        ? inlineWeights(module)
                        : writeSideFile(module, path, outputs,
                                        place == WeightPlace::Reference))
    return error;
  auto print = [&](raw_ostream &stream) {
    printModule(module, stream);
    return Error::success();
  };
  if (Error error = outputs.write(path, print))
    return error;
  // It needs no alias, as it finds its weights by their fingerprint.
  outputs.addPart(path, getSideFilePath(path));
  return outputs.writeStandIn(path, [&](raw_ostream &stream) {
    Expected<MappedFile> text = mapFile(outputs.getTemporaryPath(path));
    if (text)
      stream << (*text)->getBuffer();
    return text.takeError();
  });
}

static bool isStaged(ModuleOp module) {
  return module.walk([](StageOp) { return WalkResult::interrupt(); })
      .wasInterrupted();
}

LogicalResult Job::selectRank(ModuleOp module) {
  FailureOr<func::FuncOp> function = findEntry(module);
  if (failed(function))
    return failure();
  int64_t shards = std::max<int64_t>(getShardCount(*function), 1),
          ranks = shards * getStageCount(*function);
  if (*options.rank >= ranks)
    return session.report(makeError("there is no rank " + Twine(*options.rank) +
                                    " among the model's " + Twine(ranks)));
  stage = *options.rank / shards;
  if (isStaged(module) &&
      llvm::none_of(function->getOps<StageOp>(), [&](StageOp op) {
        return static_cast<int64_t>(op.getStage()) == stage;
      }))
    notes += "rank: its stage has nothing to run\n";
  if (shards > 1 && options.writes(OutputKind::ONNX))
    notes += "rank: AllReduce and AllGather need an ONNX Runtime that was "
             "built with NCCL\n";
  return selectShard(*function, *options.rank % shards);
}

OwningOpRef<ModuleOp> Job::splitStages(ModuleOp module) {
  FailureOr<func::FuncOp> function = findEntry(module);
  if (failed(function))
    return nullptr;
  FailureOr<Outline> outline = outlineStages(*function);
  if (failed(outline))
    return nullptr;
  OwningOpRef<ModuleOp> split = ModuleOp::create(module.getLoc());
  split.get()->setAttrs(module->getAttrs());
  for (const auto &[stretch, name] : nameStretches(*outline, stage)) {
    func::FuncOp body =
        cast<func::FuncOp>(stretch->module.get().front()).clone();
    body.setName(name);
    split->push_back(body);
  }
  auto print = [&](raw_ostream &stream) {
    stream << llvm::formatv(
        "{0:2}\n",
        describeOutline(*function, *outline,
                        [](llvm::json::Object &entry, StringRef name) {
                          entry["function"] = name.str();
                        }));
    return Error::success();
  };
  if (hasOwnFile() && failed(session.report(outputs.write(
                          getManifestPath(options.output), print))))
    return nullptr;
  return split;
}

LogicalResult Job::writeLowered(ModuleOp module) {
  bool isStableHLO = options.emit == Emit::StableHLO;
  // The side file holds the ranks' parts as StableHLO takes them.
  for (auto function : module.getOps<func::FuncOp>())
    if (isStableHLO && failed(stackShards(function)))
      return failure();
  bool isExternal =
      options.weights != WeightPlace::Inline && !collectWeights(module).empty();
  module->removeAttr(weightsAttrName);
  // The lowering leaves only the weights' names.
  if (isExternal && hasOwnFile()) {
    module->setAttr(versionAttrName,
                    Builder(module).getI64IntegerAttr(formatVersion));
    if (failed(session.report(writeSideFile(module, options.output, outputs))))
      return failure();
  }
  PassManager lowering(module.getContext());
  lowering.addPass(isStableHLO
                       ? createWeftToStableHLO({isExternal})
                       : createWeftToLinalg({options.keep, isExternal}));
  if (failed(configure(lowering)) || failed(lowering.run(module)))
    return failure();
  if (!isExternal && failed(session.report(inlineWeights(module))))
    return failure();
  auto print = [&](raw_ostream &stream) {
    printModule(module, stream, /*isGeneric=*/isStableHLO);
    return Error::success();
  };
  if (!hasOwnFile())
    return session.report(print(text));
  Error error = outputs.write(options.output, print);
  outputs.addPart(options.output, getSideFilePath(options.output));
  return session.report(std::move(error));
}

/// Other dialects have one rank for each result.
static std::string describeSqueezedOutputs(ModuleOp module) {
  std::string lines;
  for (auto function : module.getOps<func::FuncOp>())
    for (unsigned result : llvm::seq(function.getNumResults()))
      if (!getSqueezedAxes(function, result).empty())
        lines += "rank: '" + makePrintable(getOutputName(function, result)) +
                 "' keeps the dynamic axes that the source drops at size 1\n";
  return lines;
}

LogicalResult Job::writeMlir(ModuleOp module) {
  OwningOpRef<ModuleOp> split;
  if ((options.leavesWeft() || options.rank) && isStaged(module)) {
    if (!(split = splitStages(module)))
      return failure();
    module = *split;
  }
  if (options.leavesWeft()) {
    notes += describeSqueezedOutputs(module);
    return writeLowered(module);
  }
  for (auto function : module.getOps<func::FuncOp>())
    if (module->hasAttr(versionAttrName) && !function.isExternal() &&
        options.emit != Emit::Exec)
      sinkInputChecks(function);
  if (hasOwnFile())
    return session.report(
        writeText(module, options.output, outputs,
                  options.weights.value_or(WeightPlace::File)));
  if (options.weights == WeightPlace::Inline &&
      failed(session.report(inlineWeights(module))))
    return failure();
  if (isImported() && !collectWeights(module).empty())
    notes += "weights: only named; -o FILE or --weights=inline writes them\n";
  printModule(module, text);
  return success();
}

ExportOptions Job::getExportOptions() const {
  ExportOptions exporting;
  exporting.target = options.getOnnxTarget();
  exporting.opset = options.opset;
  if (options.weights)
    exporting.hasExternalData = options.weights != WeightPlace::Inline;
  return exporting;
}

/// Says which releases of ONNX Runtime read `opset`.
static std::string describeReleases(int64_t opset) {
  std::optional<int64_t> first = OnnxTarget::findFirstRelease(opset);
  return first ? "1." + std::to_string(*first) + " or later"
               : "later than 1.32";
}

LogicalResult Job::writeOnnx(ModuleOp module) {
  ExportOptions exporting = getExportOptions();
  exporting.refersToWeights = options.weights == WeightPlace::Reference;
  exporting.stage = stage;
  FailureOr<ExportSummary> summary =
      (isStaged(module) ? exportStages : exportOnnx)(module, options.output,
                                                     outputs, exporting);
  if (succeeded(summary) && summary->sourceOpset &&
      summary->opset > *summary->sourceOpset)
    notes += llvm::formatv("opset: raised from {0} to {1}, for ONNX Runtime "
                           "{2}; --onnx-target or --opset chooses another\n",
                           *summary->sourceOpset, summary->opset,
                           describeReleases(summary->opset));
  bool hasBF16 = module
                     .walk([](SizedOp op) {
                       return elementOf(op->getResult(0)).isBF16()
                                  ? WalkResult::interrupt()
                                  : WalkResult::advance();
                     })
                     .wasInterrupted();
  if (hasBF16)
    notes += "warning: ONNX Runtime's CPU build cannot run bf16; "
             "--autocast=f16 suits it\n";
  return summary;
}

#ifdef WEFT_HAS_CUDA
static CUDAOptions getCUDAOptions(const CompileOptions &options) {
  CUDAOptions cuda;
  cuda.gpu = options.gpu.value_or(cuda.gpu);
  cuda.simulates = options.target == Device::SimulatedCUDA;
  cuda.allowsTF32 = options.allowsTF32;
  cuda.autocastsToBF16 = options.autocast == NarrowType::BF16;
  cuda.narrowsExactly = options.weightStorage != WeightStorage::F32;
  return cuda;
}
#endif

Expected<std::shared_ptr<const exec::Target>>
weft::createTarget(const CompileOptions &options) {
  if (options.targetsGpu()) {
#ifdef WEFT_HAS_CUDA
    return createCUDATarget(getCUDAOptions(options));
#else
    return makeError(
        "this Weft was built without the CUDA target, which needs libclc 22");
#endif
  }
  NativeOptions native{options.cpu.value_or("")};
  native.narrowsExactly = options.weightStorage != WeightStorage::F32;
  native.triple = options.triple.value_or("");
  native.linkedFiles = options.linkedFiles;
  return createCPUTarget(native);
}

LogicalResult Job::chooseTarget() {
  if (failed(session.report(createTarget(options).moveInto(target))))
    return failure();
  target->tune(pipeline);
  takeRates(options, pipeline);
  return success();
}

LogicalResult Job::write(ModuleOp module) {
  if (target)
    return writeNative(module);
  if (options.rank && failed(selectRank(module)))
    return failure();
  return options.writes(OutputKind::ONNX) ? writeOnnx(module)
                                          : writeMlir(module);
}

bool Job::findCached() {
  // What is asked to explain or check its work has to do it.
  if (!options.cached || options.contents || hooks.registerDialects ||
      !options.passPlugins.empty() || options.remarks ||
      !options.report.empty() || options.isVerifying() ||
      !options.linkedFiles.empty())
    return false;
  // The cache would not see that a sample has changed.
  if (!options.calibrate.empty())
    return false;
  std::string library =
      cache.emplace(options.input, describeOptions(options)).find();
  if (library.empty())
    return false;
  session.inform([](raw_ostream &log) { log << "cached: compiled before"; });
  text << library;
  return true;
}

LogicalResult Job::writeNative(ModuleOp module) {
  FailureOr<exec::Program> program = exec::lowerToExec(
      module, target, std::nullopt,
      hooks.configurePasses
          ? function_ref<LogicalResult(PassManager &)>(hooks.configurePasses)
          : nullptr);
  if (failed(program))
    return failure();
  if (options.emit == Emit::Exec)
    return writeMlir(*program->module);
#ifdef WEFT_HAS_CUDA
  if (options.emit == Emit::PTX) {
    FailureOr<std::string> ptx = emitPTX(*program, getCUDAOptions(options));
    if (failed(ptx))
      return failure();
    auto print = [&](raw_ostream &stream) {
      stream << *ptx;
      return Error::success();
    };
    return session.report(hasOwnFile() ? outputs.write(options.output, print)
                                       : print(text));
  }
#endif
  FailureOr<std::string> kept = std::string();
  if (cache)
    kept = cache->store(outputs.getProtected(), [&](StringRef library) {
      return exec::writeProgram(*program, *target, library);
    });
  if (failed(kept))
    return failure();
  if (options.cached)
    text << (kept->empty() ? options.output : *kept);
  if (!kept->empty())
    return success();

  Expected<std::string> path = outputs.reserve(options.output);
  if (!path)
    return session.report(path.takeError());
  if (failed(exec::writeProgram(*program, *target, *path)))
    return failure();
  // One name for all models, so that no header of the user's is replaced.
  SmallString<256> header(llvm::sys::path::parent_path(options.output));
  llvm::sys::path::append(header, "weft_model.h");
  return session.report(outputs.write(header, [](raw_ostream &stream) {
    stream << getModelHeader();
    return Error::success();
  }));
}
