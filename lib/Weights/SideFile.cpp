//===- SideFile.cpp - Weights in safetensors, beside the IR ---------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Safetensors.h"
#include "mlir/IR/AsmState.h"
#include "weft/Support/ElementTypes.h"
#include "weft/Weights/Weights.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/Endian.h"
#include "llvm/Support/EndianStream.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/xxhash.h"

using namespace mlir;
using namespace mlir::weft;
namespace json = llvm::json;
namespace path = llvm::sys::path;

static constexpr llvm::StringLiteral suffix = ".weights.safetensors";

std::string weft::getSideFilePath(StringRef mlirPath) {
  // Other extensions stay, so that `m.int8` and `m.mlir` share no file.
  mlirPath.consume_back_insensitive(".mlir");
  return (mlirPath + suffix).str();
}

static StringRef getKey(DenseResourceElementsAttr weight) {
  return weight.getRawHandle().getKey();
}

//===----------------------------------------------------------------------===//
// Writing
//===----------------------------------------------------------------------===//

static std::string getFingerprint(ArrayRef<DenseResourceElementsAttr> weights) {
  std::string digests;
  for (DenseResourceElementsAttr weight : weights) {
    digests += getKey(weight);
    forEachWindow(getBytes(weight), [&](StringRef window) {
      digests += "=" + std::to_string(llvm::xxh3_64bits(window)) + ";";
    });
  }
  return llvm::utohexstr(llvm::xxh3_64bits(digests), /*LowerCase=*/true, 16);
}

Error weft::writeSideFile(ModuleOp module, StringRef mlirPath,
                          OutputFiles &outputs, bool refers) {
  module->removeAttr(weightsAttrName);
  module->removeAttr(referencesAttrName);
  if (Error error = checkWeightsPresent(module))
    return error;
  SmallVector<DenseResourceElementsAttr> weights =
      refers ? referToWeights(module, mlirPath, outputs)
             : collectWeights(module);
  if (weights.empty())
    return Error::success();

  std::string fingerprint = getFingerprint(weights);
  module->setAttr(weightsAttrName,
                  StringAttr::get(module.getContext(), fingerprint));
  return outputs.write(getSideFilePath(mlirPath), [&](raw_ostream &stream) {
    auto tensors =
        llvm::map_to_vector<0>(weights, [](DenseResourceElementsAttr weight) {
          return StoredTensor{getKey(weight).str(),
                              &getElementTypeInfo(weight.getElementType()),
                              llvm::to_vector(weight.getType().getShape()),
                              getBytes(weight)};
        });
    printSafetensors(
        std::move(tensors),
        json::Object{{versionAttrName, std::to_string(formatVersion)},
                     {weightsAttrName, fingerprint}},
        stream);
    return Error::success();
  });
}

//===----------------------------------------------------------------------===//
// Reading
//===----------------------------------------------------------------------===//

static Error attachWeight(DenseResourceElementsAttr weight,
                          const Safetensors &side) {
  Expected<StoredTensor> stored = side.find(getKey(weight));
  if (!stored)
    return stored.takeError();
  if (stored->element->safetensorsName !=
          getElementTypeInfo(weight.getElementType()).safetensorsName ||
      ArrayRef(stored->shape) != weight.getType().getShape())
    return makeError("has another type or shape for '" + getKey(weight) + "'");
  attachBytes(weight, stored->bytes, side.file);
  return Error::success();
}

static Error attachFrom(ArrayRef<DenseResourceElementsAttr> weights,
                        StringRef path, StringRef fingerprint,
                        bool mayLackFingerprint) {
  Expected<Safetensors> side = Safetensors::open(path);
  if (!side)
    return side.takeError();
  int64_t version = 0;
  if (side->getMetadata(versionAttrName)
          .value_or("1")
          .getAsInteger(10, version) ||
      version > formatVersion)
    return makeError("has a newer format version than this Weft reads");
  std::optional<StringRef> found = side->getMetadata(weightsAttrName);
  if (found ? *found != fingerprint : !mayLackFingerprint)
    return makeError("belongs to another model");
  for (DenseResourceElementsAttr weight : weights)
    if (Error error = attachWeight(weight, *side))
      return error;
  auto spans = llvm::map_to_vector(weights, getBytes);
  llvm::sort(spans, [](StringRef lhs, StringRef rhs) {
    return std::pair(lhs.begin(), lhs.end()) <
           std::pair(rhs.begin(), rhs.end());
  });
  for (size_t i = 1; i < spans.size(); ++i)
    if (spans[i].begin() < spans[i - 1].end())
      return makeError("has damaged offsets: two weights overlap");
  return Error::success();
}

Error weft::attachSideFile(ModuleOp module, StringRef mlirPath) {
  upgradeWideMarks(module);
  if (Error error = attachReferences(module, mlirPath))
    return error;
  auto fingerprint = module->getAttrOfType<StringAttr>(weightsAttrName);
  if (!fingerprint)
    return Error::success();
  SmallVector<DenseResourceElementsAttr> weights = collectWeights(module);
  if (module->hasAttr(referencesAttrName))
    llvm::erase_if(weights, [](DenseResourceElementsAttr weight) {
      return weight.getRawHandle().getBlob();
    });
  std::string expected = getSideFilePath(mlirPath);
  auto attachFromAnother = [&](function_ref<bool(StringRef)> isCandidate) {
    StringRef folder = path::parent_path(mlirPath);
    std::error_code code;
    for (llvm::sys::fs::directory_iterator
             file(folder.empty() ? "." : folder, code),
         end;
         file != end && !code; file.increment(code))
      if (StringRef(file->path()).ends_with(suffix) &&
          isCandidate(file->path()) &&
          !llvm::errorToBool(attachFrom(weights, file->path(), fingerprint,
                                        /*mayLackFingerprint=*/false)))
        return true;
    return false;
  };
  if (!llvm::errorToBool(attachFrom(weights, expected, fingerprint,
                                    /*mayLackFingerprint=*/false)) ||
      attachFromAnother(OutputFiles::isAlias))
    return Error::success();

  // Other tools drop the metadata when they save an edited file.
  Error error =
      attachFrom(weights, expected, fingerprint, /*mayLackFingerprint=*/true);
  if (!error)
    return Error::success();
  std::string cause = llvm::toString(std::move(error));
  if (attachFromAnother([](StringRef) { return true; }))
    return Error::success();
  return makeError("its side file '" + expected + "' " + cause);
}
