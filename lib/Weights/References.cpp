//===- References.cpp - Weights that stay in their source -----------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The module's `weft.references` lists the files, each with its path, its size
// and for each of its weights an offset and a hash of some samples.
//
//===----------------------------------------------------------------------===//

#include "weft/Weights/Weights.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/xxhash.h"
#include <filesystem>

using namespace mlir;
using namespace mlir::weft;

/// Reading every byte would undo the point of a reference.
static int64_t hashSamples(StringRef bytes) {
  constexpr size_t length = 256;
  std::string samples =
      (bytes.take_front(length) + bytes.substr(bytes.size() / 2, length) +
       bytes.take_back(length))
          .str();
  releasePages(bytes);
  return llvm::xxh3_64bits(samples) >> 1;
}

std::string weft::getPathFrom(StringRef neighbour, StringRef file) {
  // The file's own name is kept, as it may be a link into a cache.
  auto getFolder = [](StringRef path) {
    std::error_code ignored;
    return std::filesystem::weakly_canonical(
        std::filesystem::absolute(path.str(), ignored).parent_path(), ignored);
  };
  return (getFolder(file) / llvm::sys::path::filename(file).str())
      .lexically_relative(getFolder(neighbour))
      .string();
}

SmallVector<DenseResourceElementsAttr>
weft::referToWeights(ModuleOp module, StringRef mlirPath,
                     OutputFiles &outputs) {
  Builder builder(module);
  std::map<std::pair<std::string, uint64_t>, NamedAttrList> files;
  SmallVector<DenseResourceElementsAttr> others;
  for (DenseResourceElementsAttr weight : collectWeights(module)) {
    StringRef bytes = getBytes(weight);
    std::optional<FilePlace> place = findInFile(bytes);
    if (!place) {
      others.push_back(weight);
      continue;
    }
    files[{place->path, place->fileSize}].append(
        weight.getRawHandle().getKey(),
        builder.getDenseI64ArrayAttr(
            {static_cast<int64_t>(place->offset), hashSamples(bytes)}));
  }
  SmallVector<Attribute> list;
  for (const auto &[file, weights] : files) {
    outputs.protect(file.first);
    list.push_back(builder.getDictionaryAttr(
        {{"path", builder.getStringAttr(getPathFrom(mlirPath, file.first))},
         {"size", builder.getI64IntegerAttr(file.second)},
         {"weights", weights.getDictionary(module.getContext())}}));
  }
  if (!list.empty())
    module->setAttr(referencesAttrName, builder.getArrayAttr(list));
  return others;
}

static Error attachFrom(ModuleOp module, StringRef path, IntegerAttr size,
                        DictionaryAttr places) {
  Expected<MappedFile> file = mapFile(path);
  if (!file)
    return file.takeError();
  StringRef contents = (*file)->getBuffer();
  if (size.getValue().getLimitedValue() != contents.size()) {
    if (Error error = rejectImpostor(contents))
      return error;
    return makeError(Twine(size.getValue().ugt(contents.size())
                               ? "is cut short"
                               : "has changed") +
                     ": it has " + Twine(contents.size()) + " bytes, not " +
                     Twine(size.getValue().getLimitedValue()));
  }
  for (DenseResourceElementsAttr weight : collectWeights(module)) {
    StringRef name = weight.getRawHandle().getKey();
    auto place = places.getAs<DenseI64ArrayAttr>(name);
    if (!place || place.size() != 2)
      continue;
    size_t length = countBytes(weight.getType());
    StringRef bytes = contents.substr(place[0], length);
    if (bytes.size() != length || hashSamples(bytes) != place[1])
      return makeError("has changed: it no longer holds '" + name + "'");
    attachBytes(weight, bytes, *file);
  }
  return Error::success();
}

Error weft::attachReferences(ModuleOp module, StringRef mlirPath) {
  auto list = module->getAttrOfType<ArrayAttr>(referencesAttrName);
  for (Attribute entry : list ? list.getValue() : ArrayRef<Attribute>()) {
    auto fields = dyn_cast<DictionaryAttr>(entry);
    if (!fields || !fields.getAs<StringAttr>("path") ||
        !fields.getAs<IntegerAttr>("size") ||
        !fields.getAs<DictionaryAttr>("weights"))
      return makeError("its '" + referencesAttrName + "' is damaged");
    SmallString<256> path(llvm::sys::path::parent_path(mlirPath));
    llvm::sys::path::append(path, fields.getAs<StringAttr>("path").getValue());
    if (isDevice(path))
      return makeError("its weights' file '" + path +
                       "' is not an ordinary file");
    if (Error error =
            attachFrom(module, path, fields.getAs<IntegerAttr>("size"),
                       fields.getAs<DictionaryAttr>("weights")))
      return makeError("its weights' file '" + path + "' " +
                       llvm::toString(std::move(error)));
  }
  return Error::success();
}
