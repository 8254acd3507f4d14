//===- Stages.cpp - An ONNX file for each stretch -------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Dialect/Entry.h"
#include "weft/Support/ElementTypes.h"
#include "weft/Target/ONNX/Export.h"
#include "weft/Transforms/Outline.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/Path.h"

using namespace mlir;
using namespace mlir::weft;

namespace json = llvm::json;

FailureOr<ExportSummary> weft::exportStages(ModuleOp module, StringRef path,
                                            OutputFiles &outputs,
                                            const ExportOptions &options) {
  FailureOr<func::FuncOp> function = findEntry(module);
  if (failed(function))
    return failure();
  FailureOr<Outline> outline = outlineStages(*function);
  if (failed(outline))
    return failure();
  StringRef stem = path.drop_back(llvm::sys::path::extension(path).size());
  auto getFile = [&](StringRef name) {
    return (stem + "." + name + ".onnx").str();
  };
  ExportSummary newest{std::nullopt, 0};
  auto stretches = nameStretches(*outline, options.stage);
  for (const auto &[stretch, name] : stretches) {
    FailureOr<ExportSummary> summary =
        exportOnnx(*stretch->module, getFile(name), outputs, options);
    if (failed(summary))
      return failure();
    newest = summary->opset > newest.opset ? *summary : newest;
  }

  bool usesAliases = false;
  auto print = [&](raw_ostream &stream) {
    stream << llvm::formatv(
        "{0:2}\n",
        describeOutline(
            *function, *outline, [&](json::Object &entry, StringRef name) {
              std::string file = getFile(name);
              bool isAliased =
                  usesAliases && !outputs.getTemporaryPath(file).empty();
              entry["file"] =
                  toUTF8(isAliased ? outputs.getAlias(file)
                                   : llvm::sys::path::filename(file));
            }));
    return Error::success();
  };
  std::string manifestPath = getManifestPath(path);
  if (failed(emitIfError(module.getLoc(), outputs.write(manifestPath, print))))
    return failure();
  for (StringRef name : llvm::make_second_range(stretches))
    outputs.addPart(manifestPath, getFile(name));
  usesAliases = true;
  if (failed(emitIfError(module.getLoc(),
                         outputs.writeStandIn(manifestPath, print))))
    return failure();
  return newest;
}
