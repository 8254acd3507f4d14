//===- Job.h - Takes one module from its input to its output --------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_DRIVER_JOB_H
#define WEFT_LIB_DRIVER_JOB_H

#include "OptOptions.h"
#include "Progress.h"
#include "Report/Report.h"
#include "Session.h"
#include "Verify/Checker.h"
#include "Verify/History.h"

namespace mlir::weft {

enum class OutputKind { MLIR, ONNX, Native };
OutputKind getOutputKind(StringRef path);

class Job {
public:
  /// MLIR output goes to `text`, and all other files to `outputs`.
  Job(const OptOptions &options, OutputFiles &outputs, raw_ostream &text)
      : options(options), outputs(outputs), text(text), session(options.input),
        report(session.getContext(), options.input, options.remarks),
        progress(session.getContext(),
                 !options.remarks && !isMlirPath(options.input)) {}

  LogicalResult runOnOnnx();
  LogicalResult runOnMlir(std::unique_ptr<llvm::MemoryBuffer> source);

private:
  LogicalResult compile(OwningOpRef<ModuleOp> module);
  LogicalResult runPasses(OwningOpRef<ModuleOp> &module);
  LogicalResult write(ModuleOp module);
  LogicalResult writeMlir(ModuleOp module);
  LogicalResult writeOnnx(ModuleOp module);
  OwningOpRef<ModuleOp> withHead(ModuleOp module);
  std::unique_ptr<CompiledModel> readBack(ModuleOp module);
  LogicalResult verify(ModuleOp module);
  void reproduce(const PassRun &culprit, ArrayRef<Tensor> inputs);

  const OptOptions &options;
  OutputFiles &outputs;
  raw_ostream &text;
  Session session;
  Report report;
  Progress progress;
  std::optional<Checker> checker;
  std::vector<PassRun> history;
  /// Lines for the summary, about the output.
  std::string notes;
};

} // namespace mlir::weft

#endif // WEFT_LIB_DRIVER_JOB_H
