//===- Safetensors.cpp - The safetensors format ---------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Safetensors.h"
#include "llvm/Support/EndianStream.h"

using namespace mlir;
using namespace mlir::weft;

namespace json = llvm::json;

static constexpr llvm::StringLiteral metadataKey = "__metadata__";
static constexpr size_t lengthBytes = sizeof(uint64_t);

void weft::printSafetensors(SmallVector<StoredTensor, 0> tensors,
                            json::Object metadata, raw_ostream &stream) {
  // The format allows no padding, so the widest come first to stay aligned.
  llvm::stable_sort(tensors,
                    [](const StoredTensor &lhs, const StoredTensor &rhs) {
                      return lhs.element->bytes > rhs.element->bytes;
                    });
  json::Object header;
  header[metadataKey] = std::move(metadata);
  int64_t offset = 0;
  for (const StoredTensor &tensor : tensors) {
    int64_t end = offset + tensor.bytes.size();
    header[tensor.name] =
        json::Object{{"dtype", tensor.element->safetensorsName},
                     {"shape", json::Array(tensor.shape)},
                     {"data_offsets", json::Array{offset, end}}};
    offset = end;
  }
  std::string text = llvm::formatv("{0}", json::Value(std::move(header)));
  text.resize(llvm::alignTo(text.size() + lengthBytes, 64) - lengthBytes, ' ');
  llvm::support::endian::write<uint64_t>(stream, text.size(),
                                         llvm::endianness::little);
  stream << text;
  for (const StoredTensor &tensor : tensors)
    writeInWindows(stream, tensor.bytes);
}

Expected<Safetensors> Safetensors::open(StringRef path) {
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
  StringRef text = contents.take_front(length);
  Expected<json::Value> header = json::parse(nestsTooDeeply(text) ? "" : text);
  if (!header || !header->getAsObject()) {
    llvm::consumeError(header.takeError());
    return makeError("has a damaged header");
  }
  return Safetensors{*file, std::move(*header->getAsObject()),
                     contents.drop_front(length)};
}

std::optional<StringRef> Safetensors::getMetadata(StringRef key) const {
  const json::Object *metadata = header.getObject(metadataKey);
  return metadata ? metadata->getString(key) : std::nullopt;
}

SmallVector<StringRef> Safetensors::getNames() const {
  SmallVector<StringRef> names;
  for (const auto &[name, entry] : header)
    if (StringRef(name) != metadataKey)
      names.push_back(name);
  llvm::sort(names);
  return names;
}

Expected<StoredTensor> Safetensors::find(StringRef name) const {
  const json::Object *entry = header.getObject(name);
  if (!entry)
    return makeError("lacks the weight '" + name + "'");
  StoredTensor tensor{name.str(), nullptr, {}, ""};
  for (const ElementTypeInfo &info : llvm::reverse(getElementTypes()))
    if (entry->getString("dtype") == info.safetensorsName)
      tensor.element = &info;
  const json::Array *shape = entry->getArray("shape"),
                    *offsets = entry->getArray("data_offsets");
  for (size_t axis = 0; shape && axis < shape->size(); ++axis)
    tensor.shape.push_back((*shape)[axis].getAsInteger().value_or(-1));
  if (!tensor.element || !shape || !isWithinLimits(tensor.shape) ||
      llvm::any_of(tensor.shape, [](int64_t size) { return size < 0; }))
    return makeError("has another type or shape for '" + name + "'");

  uint64_t size =
      ShapedType::getNumElements(tensor.shape) * tensor.element->bytes;
  std::optional<uint64_t> begin, end;
  if (offsets && offsets->size() == 2) {
    begin = offsets->front().getAsUINT64();
    end = offsets->back().getAsUINT64();
  }
  if (!begin || !end || *end < *begin || *end - *begin != size)
    return makeError("has damaged offsets for '" + name + "'");
  if (*end > data.size())
    return makeError("is cut short before the end of '" + name + "'");
  tensor.bytes = data.substr(*begin, size);
  return tensor;
}
