//===- ModelFile.cpp - An ONNX model whose weights stay on disk -----------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "ModelFile.h"

#include "OnnxLibrary.h"
#include "google/protobuf/io/coded_stream.h"
#include "weft/Support/ElementTypes.h"
#include "weft/Weights/Numbers.h"
#include "weft/Weights/Weights.h"
#include "llvm/Support/CheckedArithmetic.h"
#include "llvm/Support/Path.h"

using namespace mlir;
using namespace mlir::weft;
using onnx::TensorProto;
namespace fs = llvm::sys::fs;

static Error rejectOtherFormats(StringRef contents) {
  if (Error error = rejectImpostor(contents))
    return error;
  StringRef format;
  if (contents.starts_with("PK\x03\x04") || contents.starts_with("\x80\x02"))
    format = "a PyTorch checkpoint or another archive";
  else if (contents.starts_with("GGUF"))
    format = "a GGUF file";
  else if (contents.substr(4).starts_with(StringRef("\0\0\0\0{", 5)))
    format = "a safetensors file";
  if (format.empty())
    return Error::success();
  return makeError("is " + format + "; export the model to ONNX first");
}

static Error parseModel(StringRef path, StringRef contents,
                        onnx::ModelProto &model) {
  if (Error error = rejectOtherFormats(contents))
    return error;
  if (path.ends_with_insensitive(".onnxtxt"))
    return parseOnnxText(contents, model);
  Expected<std::string> slim = liftRawData(contents);
  if (!slim)
    return slim.takeError();
  google::protobuf::io::CodedInputStream stream(
      reinterpret_cast<const uint8_t *>(slim->data()),
      std::min<size_t>(slim->size(), INT32_MAX));
  stream.SetRecursionLimit(deepestMessages);
  if (!model.ParseFromCodedStream(&stream))
    return makeError("is not an ONNX model, or is damaged");
  if (!model.has_graph() || model.opset_import().empty())
    return makeError(
        Twine("is cut short, or is not an ONNX model: it has no ") +
        (model.has_graph() ? "opset" : "graph"));
  return Error::success();
}

Expected<std::unique_ptr<ModelFile>> ModelFile::open(StringRef path,
                                                     MappedFile contents) {
  auto result = std::make_unique<ModelFile>();
  result->path = path;
  result->file = std::move(contents);
  Error error =
      result->file ? Error::success() : mapFile(path).moveInto(result->file);
  if (!error)
    error = parseModel(path, result->file->getBuffer(), result->model);
  if (error)
    return makeError("the file " + llvm::toString(std::move(error)));
  return result;
}

//===----------------------------------------------------------------------===//
// Data in the message
//===----------------------------------------------------------------------===//

static Error makeTypeError(int code) {
  std::string name = TensorProto::DataType_IsValid(code)
                         ? TensorProto::DataType_Name(code)
                         : std::to_string(code);
  return makeError("the element type " + name + " is not supported");
}

Expected<Type> weft::convertElementType(int code, MLIRContext *context) {
  if (const ElementTypeInfo *info = findElementType(code))
    return info->getType(context);
  return makeTypeError(code);
}

static Expected<uint64_t> getByteSize(const TensorProto &tensor) {
  const ElementTypeInfo *info = findElementType(tensor.data_type());
  if (!info)
    return makeTypeError(tensor.data_type());
  std::optional<int64_t> size = info->bytes;
  for (int64_t dim : tensor.dims())
    size = size && dim >= 0 ? llvm::checkedMul(*size, dim) : std::nullopt;
  if (!size || !isWithinLimits(llvm::to_vector(tensor.dims())))
    return makeError("its shape is negative or too large");
  return info->packedBits ? llvm::divideCeil(*size, 8 / info->packedBits)
                          : *size;
}

static Error makeSizeError(uint64_t actual, uint64_t expected) {
  return makeError("it has " + Twine(actual) + " bytes, but its shape needs " +
                   Twine(expected));
}

static std::string unpack(const TensorProto &tensor, StringRef bytes) {
  unsigned bits = findElementType(tensor.data_type())->packedBits;
  if (!bits)
    return bytes.str();
  std::string fields(ShapedType::getNumElements(llvm::to_vector(tensor.dims())),
                     0);
  for (auto [index, field] : llvm::enumerate(fields))
    field = readField(bytes.data(), index, bits);
  return fields;
}

static Expected<std::string> readOwnBytes(const TensorProto &tensor) {
  Expected<uint64_t> size = getByteSize(tensor);
  if (!size)
    return size.takeError();
  std::string bytes = tensor.raw_data();
  // Narrow types lie in the low bytes of a wider field.
  size_t width = findElementType(tensor.data_type())->bytes;
  auto append = [&](const auto &field) {
    for (auto value : field)
      bytes.append(reinterpret_cast<const char *>(&value),
                   std::min(width, sizeof(value)));
  };
  if (bytes.empty()) {
    append(tensor.float_data());
    append(tensor.double_data());
    append(tensor.int32_data());
    append(tensor.int64_data());
    append(tensor.uint64_data());
  }
  if (bytes.size() != *size)
    return makeSizeError(bytes.size(), *size);
  return bytes;
}

Expected<std::string> weft::readOnnxTensor(const TensorProto &tensor) {
  Expected<std::string> bytes = readOwnBytes(tensor);
  if (!bytes)
    return bytes.takeError();
  return unpack(tensor, *bytes);
}

//===----------------------------------------------------------------------===//
// External data
//===----------------------------------------------------------------------===//

static std::string getRealPath(const Twine &path) {
  SmallString<256> real;
  return fs::real_path(path, real) ? "" : std::string(real);
}

static bool liesWithin(StringRef file, StringRef folder) {
  return !folder.empty() && file.consume_front(folder) &&
         (file.starts_with("/") || folder == "/");
}

Expected<MappedFile> ModelFile::openDataFile(StringRef location) {
  namespace paths = llvm::sys::path;
  SmallString<256> relative(
      paths::convert_to_slash(location, paths::Style::windows));
  paths::remove_dots(relative, /*remove_dot_dot=*/true);
  SmallString<256> folder(paths::parent_path(path));
  if (folder.empty())
    folder = ".";
  std::string real = getRealPath(folder + "/" + relative);

  // In a Hugging Face cache both files are links into one other folder.
  if (paths::is_absolute(relative) || relative == ".." ||
      relative.starts_with("../") ||
      !(real.empty() || liesWithin(real, getRealPath(folder)) ||
        liesWithin(real, paths::parent_path(getRealPath(path)))))
    return makeError("is outside the model's folder");
  if (real.empty())
    return makeError("does not exist");
  dataPaths.insert((folder + "/" + relative).str());
  if (MappedFile known = dataFiles.lookup(real))
    return known;
  if (!fs::is_regular_file(real))
    return makeError("is not an ordinary file");
  Expected<MappedFile> data = mapFile(real);
  if (!data)
    return data.takeError();
  if ((*data)->getBufferSize() != 0)
    if (Error error = rejectImpostor((*data)->getBuffer()))
      return error;
  return dataFiles[real] = *data;
}

Expected<ModelFile::Bytes> ModelFile::findBytes(const TensorProto &tensor,
                                                uint64_t size) {
  llvm::StringMap<StringRef> entries;
  for (const onnx::StringStringEntryProto &entry : tensor.external_data())
    entries[entry.key()] = entry.value();
  bool isOwn = entries.contains(ownOffsetKey);
  if (!isOwn && tensor.data_location() != TensorProto::EXTERNAL) {
    Expected<std::string> bytes = readOwnBytes(tensor);
    if (!bytes)
      return bytes.takeError();
    MappedFile copy = llvm::MemoryBuffer::getMemBufferCopy(*bytes);
    return Bytes{copy->getBuffer(), copy};
  }

  uint64_t offset = 0, length = size;
  auto isMalformed = [&](StringRef key, uint64_t &number) {
    return entries.contains(key) && entries[key].getAsInteger(10, number);
  };
  if (isMalformed(isOwn ? StringRef(ownOffsetKey) : "offset", offset) ||
      isMalformed("length", length))
    return makeError("its offset or length is not a number");
  if (length != size)
    return makeSizeError(length, size);

  StringRef location = entries.lookup("location");
  auto fail = [&](const Twine &cause) {
    return makeError("its external data '" + location + "' " + cause);
  };
  Expected<MappedFile> owner = isOwn ? file : openDataFile(location);
  if (!owner)
    return fail(llvm::toString(owner.takeError()));
  StringRef contents = (*owner)->getBuffer();
  if (offset > contents.size() || size > contents.size() - offset)
    return fail("is too short: it has " + Twine(contents.size()) +
                " bytes, and " + Twine(size) + " are needed from offset " +
                Twine(offset));
  return Bytes{contents.substr(offset, size), *owner};
}

Error ModelFile::inlineData(TensorProto &tensor) {
  if (tensor.external_data().empty())
    return Error::success();
  Expected<uint64_t> size = getByteSize(tensor);
  Expected<Bytes> bytes = size ? findBytes(tensor, *size) : size.takeError();
  if (!bytes)
    return bytes.takeError();
  tensor.set_raw_data(bytes->data.str());
  tensor.clear_external_data();
  tensor.clear_data_location();
  return Error::success();
}

Expected<ElementsAttr> ModelFile::readTensor(const TensorProto &tensor,
                                             StringRef name,
                                             MLIRContext *context) {
  Expected<uint64_t> size = getByteSize(tensor);
  if (!size)
    return size.takeError();
  Expected<Bytes> bytes = findBytes(tensor, *size);
  if (!bytes)
    return bytes.takeError();
  Type element = findElementType(tensor.data_type())->getType(context);
  auto type = RankedTensorType::get(llvm::to_vector(tensor.dims()), element);
  if (type.getNumElements() <=
      (isa<FloatType>(element) ? largestInlineFloats : largestInlineIntegers))
    return cast<ElementsAttr>(makeDenseAttr(type, unpack(tensor, bytes->data)));
  if (findElementType(tensor.data_type())->packedBits)
    type = RankedTensorType::get(*size,
                                 IntegerType::get(context, 8,
                                                  element.isSignlessInteger()
                                                      ? IntegerType::Signless
                                                      : IntegerType::Unsigned));
  // A weight that is read again keeps its name.
  DenseResourceElementsAttr &weight = weights[name];
  if (!weight || weight.getType() != type ||
      (weight.getData().data() != bytes->data.data() &&
       getBytes(weight) != bytes->data))
    weight = makeWeightAttr(type, name, bytes->data, bytes->owner);
  return cast<ElementsAttr>(weight);
}
