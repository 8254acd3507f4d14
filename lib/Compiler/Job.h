//===- Job.h - One module's way through the compiler ------------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_COMPILER_JOB_H
#define WEFT_LIB_COMPILER_JOB_H

#include "weft/Compiler/CodeCache.h"
#include "weft/Compiler/Compile.h"
#include "weft/Compiler/Session.h"
#include "weft/Exec/Program.h"
#include "weft/Report/Report.h"
#include "weft/Target/ONNX/Export.h"
#include "weft/Verify/Checker.h"
#include "weft/Verify/History.h"
#include "weft/Verify/Witness.h"

namespace mlir::weft {

struct ImportOptions;
class OnnxImporter;

/// Job.cpp reads the input and runs the passes, JobOutput.cpp writes, and
/// JobChecks.cpp verifies what was written.
class Job {
public:
  /// MLIR output without a file of its own goes to `text`, and all else to
  /// `outputs`.
  Job(const CompileOptions &options, const CompileHooks &hooks,
      OutputFiles &outputs, raw_ostream &text);

  /// Returns true if the cache has the output, which ends the job.
  bool findCached();
  LogicalResult runOnOnnx();
  LogicalResult runOnMlir(std::unique_ptr<llvm::MemoryBuffer> source);

private:
  /// `kept` is the module with the nodes that ONNX output leaves as they are.
  LogicalResult compile(OwningOpRef<ModuleOp> module,
                        OwningOpRef<ModuleOp> kept = nullptr);
  bool mayKeepNodes() const;
  /// Returns the source with all its nodes kept, if that beats `module`.
  OwningOpRef<ModuleOp> importUnchanged(OnnxImporter &importer,
                                        ImportOptions import, ModuleOp module);
  void planCalibration();
  LogicalResult configure(PassManager &passes);
  LogicalResult runPasses(OwningOpRef<ModuleOp> &module);

  bool hasOwnFile() const;
  ExportOptions getExportOptions() const;
  LogicalResult chooseTarget();
  LogicalResult refuseExec(ModuleOp module);
  LogicalResult writeNative(ModuleOp module);
  LogicalResult write(ModuleOp module);
  LogicalResult writeMlir(ModuleOp module);
  LogicalResult selectRank(ModuleOp module);
  /// Returns a module with a function for each segment, and writes the
  /// manifest.
  OwningOpRef<ModuleOp> splitStages(ModuleOp module);
  LogicalResult writeLowered(ModuleOp module);
  bool isImported() const {
    return !isMlirPath(options.input) || session.hasImported();
  }
  LogicalResult writeOnnx(ModuleOp module);

  OwningOpRef<ModuleOp> withHead(ModuleOp module);
  std::unique_ptr<CompiledModel> readBack(ModuleOp module, Witness &witness);
  bool askOnnxRuntime(CompiledModel &result, Witness &witness,
                      raw_ostream &log);
  /// If nodes were kept, `expanded` is the source without that.
  LogicalResult verify(ModuleOp module, OwningOpRef<ModuleOp> expanded);
  void reproduce(const PassRun &culprit, ArrayRef<Tensor> inputs);

  const CompileOptions &options;
  const CompileHooks &hooks;
  OutputFiles &outputs;
  raw_ostream &text;
  PipelineOptions pipeline;
  /// Null unless the output needs one.
  std::shared_ptr<const exec::Target> target;
  Session session;
  Report report;
  /// The stage of `--rank`.
  std::optional<int64_t> stage;
  std::optional<CodeCache> cache;
  std::optional<Checker> checker;
  std::vector<PassRun> history;
  /// Lines for the summary, about the output.
  std::string notes;
};

Expected<std::shared_ptr<const exec::Target>>
createTarget(const CompileOptions &options);

/// Writes MLIR, with its weights at `place`.
Error writeText(ModuleOp module, StringRef path, OutputFiles &outputs,
                WeightPlace place);

} // namespace mlir::weft

#endif // WEFT_LIB_COMPILER_JOB_H
