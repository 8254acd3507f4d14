//===- LoadModel.cpp - A model of any kind, ready to run ------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "LoadModel.h"
#include "weft/Compiler/CodeCache.h"

#include "Prompts.h"
#include "weft/Compiler/Session.h"
#include "weft/Dialect/Entry.h"
#include "weft/Dialect/Placement.h"
#include "weft/Import/Import.h"
#include "weft/Transforms/Pipeline.h"
#include "weft/Transforms/Training.h"
#include "weft/Weights/Weights.h"
#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/Path.h"
#include <link.h>
#include <malloc.h>
#include <set>
#include <sys/mman.h>
#include <unistd.h>

using namespace mlir;
using namespace mlir::weft;

/// Returns null, and says nothing, if the rows cannot have their own lengths.
/// They then run apart, or are padded.
static OwningOpRef<ModuleOp> tryRowLengths(ModuleOp source,
                                           PipelineOptions pipeline) {
  ScopedDiagnosticHandler silence(source.getContext(), [](Diagnostic &) {});
  OwningOpRef<ModuleOp> module = source.clone();
  pipeline.cache->hasRowLengths = true;
  PassManager passes(source.getContext());
  addDefaultPipeline(passes, nullptr, pipeline);
  return succeeded(passes.run(*module)) ? std::move(module) : nullptr;
}

static OwningOpRef<ModuleOp> readAndOptimize(const RunOptions &options,
                                             Session &session,
                                             std::set<std::string> &dataFiles) {
  OwningOpRef<ModuleOp> module;
  if (isMlirPath(options.model)) {
    if (!(module = session.loadMlir()))
      return nullptr;
    for (DenseResourceElementsAttr weight : collectWeights(*module))
      if (std::optional<FilePlace> place = findInFile(getBytes(weight)))
        dataFiles.insert(place->path);
    if (!session.hasImported())
      return module;
  } else {
    ImportOptions import;
    import.onDataFile = [&](StringRef path) { dataFiles.insert(path.str()); };
    module = importOnnx(options.model, session.getContext(), import);
  }
  PassManager passes(&session.getContext());
  PipelineOptions pipeline;
  std::shared_ptr<const exec::Target> target;
  if (failed(session.report(createCPUTarget().moveInto(target))))
    return nullptr;
  target->tune(pipeline);
  if (options.isGenerating()) {
    pipeline.head.logits = Logits::Last;
    pipeline.cache = {options.kvCache};
  }
  if (module && hasSeveralRows(options.prompt))
    if (OwningOpRef<ModuleOp> optimized = tryRowLengths(*module, pipeline))
      return optimized;
  if (!options.plain || options.isGenerating())
    addDefaultPipeline(passes, nullptr, pipeline);
  return module && succeeded(passes.run(*module)) ? std::move(module) : nullptr;
}

std::unique_ptr<CompiledModel> weft::loadModel(const RunOptions &options,
                                               Team &team, int64_t threads,
                                               Console &console) {
  StringRef path = options.model;
  std::unique_ptr<CompiledModel> model;
  auto open = [&](StringRef library) {
    auto showProgress = [&](int64_t done, int64_t total) {
      std::string text =
          llvm::formatv("copying the weights to the GPU: {0} of {1} MB",
                        done / 1000000, total / 1000000);
      console.getHandler()(
          {Message::Progress, "", done < total ? StringRef(text) : ""});
    };
    return CompiledModel::open(library, threads, &team, showProgress)
        .moveInto(model);
  };
  if (path.ends_with(".so")) {
    (void)console.report(path, open(path));
    return model;
  }
  std::optional<CodeCache> cache;
  if (!options.noCache) {
    cache.emplace(
        path,
        llvm::formatv("{0} {1} {2} {3}/{4}", options.plain.getValue(),
                      options.isGenerating() ? options.kvCache.getValue() : -1,
                      hasSeveralRows(options.prompt), team.getRank(),
                      team.getSize())
            .str());
    // A damaged entry is replaced.
    if (std::string kept = cache->find();
        !kept.empty() && !llvm::errorToBool(open(kept)))
      return model;
  }

  Session session(path, console.getHandler());
  session.showProgress("compiling");
  llvm::scope_exit endProgress([&] { session.showProgress(""); });
  std::set<std::string> dataFiles;
  OwningOpRef<ModuleOp> module = readAndOptimize(options, session, dataFiles);
  if (!module)
    return nullptr;
  FailureOr<func::FuncOp> function = findEntry(*module);
  if (failed(function))
    return nullptr;
  bool trains = llvm::any_of(function->getArguments(), [](BlockArgument input) {
    return getInputName(input) == stepStateName;
  });
  if (failed(session.report(team.checkSize(getStageCount(*function),
                                           getShardCount(*function), trains))))
    return nullptr;
  NativeOptions native{"", !options.plain, team.getRank()};
  FailureOr<std::string> kept = std::string();
  if (cache)
    kept = cache->store(llvm::to_vector(dataFiles), [&](StringRef library) {
      return compileNative(*module, library, native);
    });
  if (failed(kept))
    return nullptr;
  if (kept->empty())
    return CompiledModel::compile(*module, native, threads, &team);
  (void)session.report(open(*kept));
  return model;
}

void weft::releaseCompiler() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
  // What is needed again is read again from its file.
  auto release = [](dl_phdr_info *library, size_t, void *) {
    StringRef name = llvm::sys::path::filename(library->dlpi_name);
    if (!name.starts_with("libLLVM") && !name.starts_with("libMLIR"))
      return 0;
    for (const auto &segment :
         ArrayRef(library->dlpi_phdr, library->dlpi_phnum)) {
      uintptr_t start = library->dlpi_addr + segment.p_vaddr,
                page = getpagesize();
      uintptr_t first = llvm::alignTo(start, page),
                end = llvm::alignDown(start + segment.p_filesz, page);
      if (segment.p_type == PT_LOAD && !(segment.p_flags & PF_W) && first < end)
        madvise(llvm::bit_cast<void *>(first), end - first, MADV_DONTNEED);
    }
    return 0;
  };
  dl_iterate_phdr(release, nullptr);
}
