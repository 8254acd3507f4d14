//===- Samples.cpp - Sample inputs and their activations ------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Samples.h"

#include "weft/Dialect/Entry.h"
#include "weft/Dialect/Ops.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

using namespace mlir;
using namespace mlir::weft;
using namespace mlir::weft::calibration;
namespace fs = llvm::sys::fs;

static Expected<std::vector<std::string>> listFolders(StringRef parent) {
  std::vector<std::string> folders;
  std::error_code problem;
  for (fs::directory_iterator entry(parent, problem), end;
       !problem && entry != end; entry.increment(problem))
    if (fs::is_directory(entry->path()) &&
        !llvm::sys::path::filename(entry->path()).starts_with("."))
      folders.push_back(entry->path());
  if (problem)
    return makeError("cannot list the samples in '" + parent +
                     "': " + problem.message());
  llvm::sort(folders);
  return folders;
}

Expected<Samples> Samples::find(StringRef folder, func::FuncOp function) {
  Samples samples;
  samples.inputNames = getInputNames(function);
  Expected<TensorFolder> own = readTensors(folder, "input", samples.inputNames);
  if (!own)
    return own.takeError();
  if (llvm::none_of(own->tensors, std::mem_fn(&Tensor::element)))
    if (Error error = listFolders(folder).moveInto(samples.folders))
      return error;
  if (samples.folders.empty())
    samples.folders.emplace_back(folder);

  for (size_t sample : llvm::seq(samples.size())) {
    Expected<std::vector<Tensor>> inputs = samples.readInputs(sample);
    if (!inputs)
      return inputs.takeError();
    for (auto [input, argument] :
         llvm::zip_equal(*inputs, function.getArguments()))
      if (!input.element && !getDefault(argument))
        return makeError("the sample '" + samples.getFolder(sample) +
                         "' lacks the input '" + input.name + "'");
  }
  return samples;
}

Expected<std::vector<Tensor>> Samples::readInputs(size_t sample) const {
  Expected<TensorFolder> inputs =
      readTensors(folders[sample], "input", inputNames);
  if (!inputs)
    return inputs.takeError();
  return std::move(inputs->tensors);
}

LogicalResult
Samples::store(Location loc, ArrayRef<Value> activations,
               function_ref<FailureOr<std::vector<Tensor>>(size_t)> compute) {
  bool hasFailed = false;
  auto write = [&](raw_ostream &stream) {
    for (size_t sample = 0, offset = 0; sample < size(); ++sample) {
      FailureOr<std::vector<Tensor>> tensors = compute(sample);
      if ((hasFailed = failed(tensors)))
        return;
      for (auto [activation, tensor] : llvm::zip_equal(activations, *tensors)) {
        stored[activation].places.push_back(
            {tensor.element, tensor.shape, offset, tensor.bytes.size()});
        stream << tensor.bytes;
        offset += tensor.bytes.size();
      }
    }
  };
  MappedFile file;
  if (failed(emitIfError(loc, mapScratch(write).moveInto(file))) || hasFailed)
    return failure();
  for (Value activation : activations)
    stored[activation].file = file;
  return success();
}

Tensor Samples::load(Value activation, size_t sample) const {
  const auto &[file, places] = stored.at(activation);
  const Place &place = places[sample];
  StringRef bytes = file->getBuffer().substr(place.offset, place.bytes);
  Tensor tensor{"", place.element, place.shape, bytes.str()};
  releasePages(bytes);
  return tensor;
}
