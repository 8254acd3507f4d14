//===- WireFormat.cpp - Finds weights without parsing them ----------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "ModelFile.h"

#include "llvm/Support/LEB128.h"

using namespace mlir;
using namespace mlir::weft;

namespace {
/// The messages that lie on a path from the model to a tensor.
enum class Message { Model, Function, Graph, Node, Attribute, Tensor };

enum WireType { Varint = 0, Fixed64 = 1, Delimited = 2, Fixed32 = 5 };

struct Nesting {
  Message outer;
  uint64_t field;
  Message inner;
};
} // namespace

static constexpr Nesting nestings[] = {
    {Message::Model, onnx::ModelProto::kGraphFieldNumber, Message::Graph},
    {Message::Model, onnx::ModelProto::kFunctionsFieldNumber,
     Message::Function},
    {Message::Function, onnx::FunctionProto::kNodeFieldNumber, Message::Node},
    {Message::Graph, onnx::GraphProto::kNodeFieldNumber, Message::Node},
    {Message::Graph, onnx::GraphProto::kInitializerFieldNumber,
     Message::Tensor},
    {Message::Node, onnx::NodeProto::kAttributeFieldNumber, Message::Attribute},
    {Message::Attribute, onnx::AttributeProto::kTFieldNumber, Message::Tensor},
    {Message::Attribute, onnx::AttributeProto::kGFieldNumber, Message::Graph},
};

/// Smaller data is cheaper to copy than to refer to.
static constexpr size_t smallestLiftedSize = 256;

static std::optional<uint64_t> takeVarint(StringRef &bytes) {
  constexpr size_t longestVarint = 10;
  unsigned length = 0;
  const char *error = nullptr;
  uint64_t value =
      llvm::decodeULEB128(bytes.bytes_begin(), &length,
                          bytes.take_front(longestVarint).bytes_end(), &error);
  bytes = bytes.drop_front(length);
  return error ? std::nullopt : std::optional(value);
}

static std::string makeReference(StringRef data, StringRef file) {
  onnx::TensorProto reference;
  reference.set_data_location(onnx::TensorProto::EXTERNAL);
  auto add = [&](StringRef key, uint64_t value) {
    onnx::StringStringEntryProto *entry = reference.add_external_data();
    entry->set_key(key.str());
    entry->set_value(std::to_string(value));
  };
  add(ownOffsetKey, data.data() - file.data());
  add("length", data.size());
  return reference.SerializeAsString();
}

static Error copyMessage(Message kind, StringRef bytes, StringRef file,
                         int depth, raw_ostream &copy) {
  if (depth > deepestMessages)
    return makeError("nests its graphs too deeply");
  while (!bytes.empty()) {
    const char *start = bytes.data();
    std::optional<uint64_t> tag = takeVarint(bytes), length;
    uint64_t field = tag.value_or(0) >> 3, wireType = tag.value_or(0) & 7;
    if (wireType == Delimited)
      length = takeVarint(bytes);
    else if (wireType == Fixed32 || wireType == Fixed64)
      length = wireType == Fixed32 ? 4 : 8;
    else if (wireType == Varint && takeVarint(bytes))
      length = 0;

    bool overruns = length ? *length > bytes.size() : bytes.empty();
    if (overruns && depth == 0 && file.starts_with("\x08"))
      return makeError("is cut short: it ends at byte " + Twine(file.size()) +
                       ", in the middle of the model");
    if (!length || overruns || field == 0)
      return makeError("is not an ONNX model, or is damaged at byte " +
                       Twine(start - file.data()));
    StringRef payload = bytes.take_front(*length);
    bytes = bytes.drop_front(*length);

    bool isLarge = wireType == Delimited && *length >= smallestLiftedSize;
    const Nesting *nesting = llvm::find_if(nestings, [&](const Nesting &each) {
      return each.outer == kind && each.field == field;
    });
    if (isLarge && nesting != std::end(nestings)) {
      SmallString<512> inner;
      llvm::raw_svector_ostream stream(inner);
      if (Error error =
              copyMessage(nesting->inner, payload, file, depth + 1, stream))
        return error;
      llvm::encodeULEB128(*tag, copy);
      llvm::encodeULEB128(inner.size(), copy);
      copy << inner;
    } else if (isLarge && kind == Message::Tensor &&
               field == onnx::TensorProto::kRawDataFieldNumber) {
      copy << makeReference(payload, file);
    } else {
      copy << StringRef(start, bytes.data() - start);
    }
  }
  return Error::success();
}

Expected<std::string> weft::liftRawData(StringRef contents) {
  std::string copy;
  llvm::raw_string_ostream stream(copy);
  if (Error error = copyMessage(Message::Model, contents, contents, 0, stream))
    return error;
  return copy;
}
