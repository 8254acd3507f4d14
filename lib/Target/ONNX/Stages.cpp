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

static constexpr int64_t manifestVersion = 1;

FailureOr<ExportSummary> weft::exportStages(ModuleOp module, StringRef path,
                                            OutputFiles &outputs,
                                            const ExportOptions &options) {
  FailureOr<func::FuncOp> function = findEntry(module);
  if (failed(function))
    return failure();
  FailureOr<Outline> outline = outlineStages(*function);
  if (failed(outline))
    return failure();
  auto getNames = [&](auto links) {
    json::Array names;
    for (int64_t link : links)
      names.push_back(toUTF8(outline->links[link].name));
    return names;
  };

  StringRef stem = path.drop_back(llvm::sys::path::extension(path).size());
  json::Array stretches, results;
  SmallVector<std::string> files;
  ExportSummary newest{std::nullopt, 0};
  for (const Stretch &stretch : outline->stretches) {
    if (!stretch.stage)
      continue;
    std::string file =
        llvm::formatv("{0}.stretch{1}.onnx", stem, stretches.size());
    FailureOr<ExportSummary> summary =
        exportOnnx(*stretch.module, file, outputs, options);
    if (failed(summary))
      return failure();
    newest = summary->opset > newest.opset ? *summary : newest;
    files.push_back(file);
    stretches.push_back(
        json::Object{{"file", toUTF8(llvm::sys::path::filename(file))},
                     {"stage", *stretch.stage},
                     {"inputs", getNames(stretch.inputs)},
                     {"outputs", getNames(stretch.outputs)}});
  }
  for (auto [index, link] : llvm::enumerate(outline->results))
    results.push_back(
        json::Object{{"name", toUTF8(getOutputName(*function, index))},
                     {"from", toUTF8(outline->links[link].name)}});
  json::Value manifest =
      json::Object{{"version", manifestVersion},
                   {"inputs", getNames(llvm::seq(function->getNumArguments()))},
                   {"stretches", std::move(stretches)},
                   {"outputs", std::move(results)}};
  auto print = [&](raw_ostream &stream) {
    stream << llvm::formatv("{0:2}\n", manifest);
    return Error::success();
  };
  std::string manifestPath = (stem + ".stages.json").str();
  if (failed(emitIfError(module.getLoc(), outputs.write(manifestPath, print))))
    return failure();
  for (auto [file, stretch] :
       llvm::zip_equal(files, *manifest.getAsObject()->getArray("stretches"))) {
    outputs.addPart(manifestPath, file);
    (*stretch.getAsObject())["file"] = toUTF8(outputs.getAlias(file));
  }
  if (failed(emitIfError(module.getLoc(),
                         outputs.writeStandIn(manifestPath, print))))
    return failure();
  return newest;
}
