//===- Tensor.cpp - Folders of inputs and outputs -------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Run/Tensor.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "onnx/onnx_pb.h"
#include "weft/Import/Import.h"
#include "weft/Weights/Numbers.h"

using namespace mlir;
using namespace mlir::weft;
namespace fs = llvm::sys::fs;

Tensor Tensor::getZeros(StringRef name, const ElementTypeInfo &element,
                        ArrayRef<int64_t> shape) {
  return {name.str(), &element, SmallVector<int64_t>(shape),
          std::string(ShapedType::getNumElements(shape) * element.bytes, 0)};
}

Tensor Tensor::resize(ArrayRef<int64_t> sizes) const {
  Tensor result = getZeros(name, *element, sizes);
  if (result.bytes.empty())
    return result;
  SmallVector<int64_t> from = computeSuffixProduct(shape),
                       to = computeSuffixProduct(sizes);
  for (int64_t i = 0; i < getCount(); ++i) {
    SmallVector<int64_t> position = delinearize(i, from);
    if (llvm::equal(position, sizes, std::less<>()))
      bytes.copy(&result.bytes[linearize(position, to) * element->bytes],
                 element->bytes, i * element->bytes);
  }
  return result;
}

Tensor Tensor::transpose() const {
  Tensor result{name, element, llvm::to_vector(llvm::reverse(shape)), ""};
  SmallVector<int64_t> strides = computeSuffixProduct(result.shape);
  for (int64_t i = 0; i < getCount(); ++i) {
    int64_t source = 0;
    for (auto [size, stride] : llvm::reverse(llvm::zip(result.shape, strides)))
      source = source * size + i / stride % size;
    result.bytes.append(bytes, source * element->bytes, element->bytes);
  }
  return result;
}

std::string weft::describeTensorType(const ElementTypeInfo &element,
                                     ArrayRef<int64_t> shape) {
  auto sizes = llvm::map_to_vector(shape, [](int64_t size) {
    return size < 0 ? "?" : std::to_string(size);
  });
  return (element.name + "[" + llvm::join(sizes, ", ") + "]").str();
}

static std::string getProtobufPath(StringRef folder, StringRef role,
                                   size_t index) {
  return (folder + "/" + role + "_" + Twine(index) + ".pb").str();
}

/// Escapes as a URL does whatever could make a name more than a file's name.
static std::string getNpyPath(StringRef folder, StringRef name) {
  std::string path = (folder + "/").str();
  for (unsigned char character : name) {
    if (character < ' ' || character == '/' || character == '%')
      path += "%" + llvm::utohexstr(character, /*LowerCase=*/false, 2);
    else
      path += character;
  }
  return path + ".npy";
}

static Expected<Tensor> parseProtobuf(StringRef contents) {
  onnx::TensorProto proto;
  if (contents.size() > INT32_MAX ||
      !proto.ParseFromArray(contents.data(), contents.size()))
    return makeError("is not an ONNX tensor, or is cut short");
  Expected<std::string> bytes = readOnnxTensor(proto);
  if (!bytes)
    return makeError("cannot be used: " + llvm::toString(bytes.takeError()));
  return Tensor{proto.name(), findElementType(proto.data_type()),
                llvm::to_vector_of<int64_t>(proto.dims()), std::move(*bytes)};
}

static Expected<Tensor> readTensor(StringRef path,
                                   Expected<Tensor> (*parse)(StringRef)) {
  MappedFile file;
  Tensor tensor;
  Error error = mapFile(path).moveInto(file);
  if (!error)
    error = rejectImpostor(file->getBuffer());
  if (!error)
    error = parse(file->getBuffer()).moveInto(tensor);
  if (error)
    return makeError("'" + path + "' " + llvm::toString(std::move(error)));
  return tensor;
}

Expected<TensorFolder> weft::readTensors(StringRef folder, StringRef role,
                                         ArrayRef<std::string> names) {
  if (!fs::is_directory(folder))
    return makeError("the folder '" + folder + "' does not exist");
  TensorFolder result{std::vector<Tensor>(names.size())};
  // A model without inputs shows its layout only by the outputs beside them.
  if (names.empty() && fs::exists(getProtobufPath(folder, "output", 0)))
    result.format = TensorFormat::Protobuf;
  for (size_t index = 0;; ++index) {
    std::string path = getProtobufPath(folder, role, index);
    if (!fs::exists(path)) {
      if (index >= names.size())
        break;
      continue;
    }
    result.format = TensorFormat::Protobuf;
    Expected<Tensor> tensor = readTensor(path, parseProtobuf);
    if (!tensor)
      return tensor.takeError();
    size_t place = tensor->name.empty() || (index < names.size() &&
                                            names[index] == tensor->name)
                       ? index
                       : llvm::find(names, tensor->name) - names.begin();
    if (place >= names.size())
      return makeError("'" + path + "' holds '" + tensor->name +
                       "', but the model's " + role +
                       "s are: " + llvm::join(names, ", "));
    if (result.tensors[place].element)
      return makeError("the " + role + " '" + names[place] +
                       "' is given twice");
    result.tensors[place] = std::move(*tensor);
  }
  for (auto [name, tensor] : llvm::zip_equal(names, result.tensors)) {
    std::string path = getNpyPath(folder, name);
    if (!tensor.element && fs::exists(path))
      if (Error error = readTensor(path, parseNpy).moveInto(tensor))
        return error;
    tensor.name = name;
  }
  return result;
}

static Error printProtobuf(const Tensor &tensor, raw_ostream &stream) {
  onnx::TensorProto proto;
  proto.set_name(tensor.name);
  proto.set_data_type(tensor.element->code);
  proto.mutable_dims()->Add(tensor.shape.begin(), tensor.shape.end());
  unsigned bits = tensor.element->packedBits;
  proto.set_raw_data(bits ? packFields(tensor.bytes, bits) : tensor.bytes);
  if (proto.ByteSizeLong() > INT32_MAX)
    return makeError("'" + tensor.name +
                     "' is too large for a .pb file; use .npy files");
  stream << proto.SerializeAsString();
  return Error::success();
}

Error weft::writeTensors(StringRef folder, StringRef role,
                         ArrayRef<Tensor> tensors, TensorFormat format,
                         OutputFiles &outputs) {
  if (std::error_code code = fs::create_directories(folder))
    return makeError("cannot make the folder '" + folder +
                     "': " + code.message());
  for (size_t index = 0; index < tensors.size(); ++index) {
    const Tensor &tensor = tensors[index];
    bool isNpy =
        format == TensorFormat::NumPy && !tensor.element->npyName.empty();
    auto print = [&](raw_ostream &stream) -> Error {
      if (!isNpy)
        return printProtobuf(tensor, stream);
      printNpy(tensor, stream);
      return Error::success();
    };
    if (Error error =
            outputs.write(isNpy ? getNpyPath(folder, tensor.name)
                                : getProtobufPath(folder, role, index),
                          print))
      return error;
  }
  return Error::success();
}
