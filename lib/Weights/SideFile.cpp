//===- SideFile.cpp - Weights in safetensors, beside the IR ---------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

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
static constexpr llvm::StringLiteral metadataKey = "__metadata__";
static constexpr size_t lengthBytes = sizeof(uint64_t);

std::string weft::getSideFilePath(StringRef mlirPath) {
  return (mlirPath.drop_back(path::extension(mlirPath).size()) + suffix).str();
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

static std::string makeHeader(ArrayRef<DenseResourceElementsAttr> weights,
                              StringRef fingerprint) {
  json::Object header;
  header[metadataKey] =
      json::Object{{versionAttrName, std::to_string(formatVersion)},
                   {weightsAttrName, fingerprint}};
  int64_t offset = 0;
  for (DenseResourceElementsAttr weight : weights) {
    int64_t end = offset + getBytes(weight).size();
    header[getKey(weight)] = json::Object{
        {"dtype", getElementTypeInfo(weight.getElementType()).safetensorsName},
        {"shape", json::Array(weight.getType().getShape())},
        {"data_offsets", json::Array{offset, end}}};
    offset = end;
  }
  std::string text = llvm::formatv("{0}", json::Value(std::move(header)));
  text.resize(llvm::alignTo(text.size() + lengthBytes, 64) - lengthBytes, ' ');
  return text;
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
  // The format allows no padding, so the widest come first to stay aligned.
  llvm::stable_sort(weights, [](auto lhs, auto rhs) {
    return getByteWidth(lhs.getElementType()) >
           getByteWidth(rhs.getElementType());
  });

  std::string fingerprint = getFingerprint(weights);
  module->setAttr(weightsAttrName,
                  StringAttr::get(module.getContext(), fingerprint));
  return outputs.write(getSideFilePath(mlirPath), [&](raw_ostream &stream) {
    std::string header = makeHeader(weights, fingerprint);
    llvm::support::endian::write<uint64_t>(stream, header.size(),
                                           llvm::endianness::little);
    stream << header;
    for (DenseResourceElementsAttr weight : weights)
      writeInWindows(stream, getBytes(weight));
    return Error::success();
  });
}

//===----------------------------------------------------------------------===//
// Reading
//===----------------------------------------------------------------------===//

namespace {
struct SideFile {
  MappedFile file;
  json::Object header;
  StringRef data;

  std::optional<StringRef> getMetadata(StringRef key) const {
    const json::Object *metadata = header.getObject(metadataKey);
    return metadata ? metadata->getString(key) : std::nullopt;
  }
};
} // namespace

static Expected<SideFile> openSideFile(StringRef path) {
  Expected<MappedFile> file = mapFile(path);
  if (!file)
    return file.takeError();
  StringRef contents = (*file)->getBuffer();
  if (Error error = rejectImpostor(contents))
    return error;
  uint64_t length = contents.size() < lengthBytes
                        ? UINT64_MAX
                        : llvm::support::endian::read64le(contents.data());
  contents = contents.substr(lengthBytes);
  if (length > contents.size())
    return makeError("is cut short, or is no safetensors file");
  if (nestsTooDeeply(contents.take_front(length)))
    return makeError("has a damaged header");
  Expected<json::Value> header = json::parse(contents.take_front(length));
  if (!header || !header->getAsObject()) {
    llvm::consumeError(header.takeError());
    return makeError("has a damaged header");
  }
  return SideFile{*file, std::move(*header->getAsObject()),
                  contents.drop_front(length)};
}

static Error attachWeight(DenseResourceElementsAttr weight,
                          const SideFile &side) {
  const json::Object *entry = side.header.getObject(getKey(weight));
  if (!entry)
    return makeError("lacks the weight '" + getKey(weight) + "'");
  const json::Array *shape = entry->getArray("shape");
  const json::Array *offsets = entry->getArray("data_offsets");
  const ElementTypeInfo &element = getElementTypeInfo(weight.getElementType());
  if (entry->getString("dtype") != element.safetensorsName || !shape ||
      *shape != json::Array(weight.getType().getShape()))
    return makeError("has another type or shape for '" + getKey(weight) + "'");

  uint64_t size = countBytes(weight.getType());
  std::optional<uint64_t> begin, end;
  if (offsets && offsets->size() == 2) {
    begin = offsets->front().getAsUINT64();
    end = offsets->back().getAsUINT64();
  }
  if (!begin || !end || *end < *begin || *end - *begin != size)
    return makeError("has damaged offsets for '" + getKey(weight) + "'");
  if (*end > side.data.size())
    return makeError("is cut short before the end of '" + getKey(weight) + "'");
  attachBytes(weight, side.data.substr(*begin, size), side.file);
  return Error::success();
}

static Error attachFrom(ArrayRef<DenseResourceElementsAttr> weights,
                        StringRef path, StringRef fingerprint,
                        bool mayLackFingerprint) {
  Expected<SideFile> side = openSideFile(path);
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
  // Other tools drop the metadata when they save an edited file.
  Error error =
      attachFrom(weights, expected, fingerprint, /*mayLackFingerprint=*/true);
  if (!error)
    return Error::success();
  std::string cause = llvm::toString(std::move(error));

  StringRef folder = path::parent_path(mlirPath);
  std::error_code code;
  for (llvm::sys::fs::directory_iterator
           file(folder.empty() ? "." : folder, code),
       end;
       file != end && !code; file.increment(code))
    if (StringRef(file->path()).ends_with(suffix) &&
        !llvm::errorToBool(attachFrom(weights, file->path(), fingerprint,
                                      /*mayLackFingerprint=*/false)))
      return Error::success();
  return makeError("its side file '" + expected + "' " + cause);
}
