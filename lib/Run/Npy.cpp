//===- Npy.cpp - NumPy's file format --------------------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Run/Tensor.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/CheckedArithmetic.h"
#include "llvm/Support/Endian.h"

using namespace mlir;
using namespace mlir::weft;

static constexpr llvm::StringLiteral magic = "\x93NUMPY";

/// Returns what follows `key` in the header, which is a Python dictionary.
static StringRef findValue(StringRef header, StringRef key) {
  return header.split(key).second.split(':').second.ltrim();
}

Expected<Tensor> weft::parseNpy(StringRef contents) {
  if (!contents.consume_front(magic) || contents.size() < 6)
    return makeError("is not a .npy file");
  bool isFirstVersion = contents[0] == 1;
  size_t length = isFirstVersion
                      ? llvm::support::endian::read16le(contents.data() + 2)
                      : llvm::support::endian::read32le(contents.data() + 2);
  contents = contents.drop_front(isFirstVersion ? 4 : 6);
  // Too long a header would swallow data, and too short a one be read as some.
  if (length > contents.size())
    return makeError("is cut short");
  if (!contents.take_front(length).rtrim(" \n").ends_with("}"))
    return makeError("has a damaged header");
  StringRef header = contents.take_front(length),
            data = contents.substr(length);

  Tensor tensor;
  StringRef type =
      findValue(header, "descr").substr(1).take_until([](char character) {
        return character == '\'' || character == '"';
      });
  for (const ElementTypeInfo &info : getElementTypes())
    if (!info.npyName.empty() && info.npyName == type.substr(1))
      tensor.element = &info;
  if (!tensor.element)
    return makeError("has the element type '" + type +
                     "', which is not supported");

  SmallVector<StringRef> sizes;
  StringRef shape = findValue(header, "shape");
  std::optional<int64_t> bytes;
  if (shape.consume_front("("))
    bytes = tensor.element->bytes;
  llvm::SplitString(shape.split(')').first, sizes, ", L");
  for (StringRef text : sizes) {
    int64_t &size = tensor.shape.emplace_back();
    bool isValid = bytes && !text.getAsInteger(10, size) && size >= 0;
    bytes = isValid ? llvm::checkedMul(*bytes, size) : std::nullopt;
  }
  if (!bytes)
    return makeError("has a damaged header");
  if (static_cast<uint64_t>(*bytes) > data.size())
    return makeError("is cut short");

  if (static_cast<uint64_t>(*bytes) < data.size())
    return makeError("has " + Twine(data.size()) +
                     " bytes of data, but its header describes " +
                     Twine(*bytes));
  tensor.bytes = data;
  if (type.starts_with(">"))
    for (auto next = tensor.bytes.begin(); next != tensor.bytes.end();
         next += tensor.element->bytes)
      std::reverse(next, next + tensor.element->bytes);
  if (!findValue(header, "fortran_order").starts_with("True"))
    return tensor;
  std::reverse(tensor.shape.begin(), tensor.shape.end());
  return tensor.transpose();
}

void weft::printNpy(const Tensor &tensor, raw_ostream &stream) {
  std::string header =
      ("{'descr': '" + Twine(tensor.element->bytes == 1 ? '|' : '<') +
       tensor.element->npyName + "', 'fortran_order': False, 'shape': (")
          .str();
  for (int64_t size : tensor.shape)
    header += std::to_string(size) + ", ";
  header += ")}";
  // The data starts at a multiple of 64 bytes.
  size_t prefix = magic.size() + 4;
  header.resize(llvm::alignTo(prefix + header.size() + 1, 64) - prefix - 1,
                ' ');
  header += '\n';
  stream << magic << '\1' << '\0' << static_cast<char>(header.size())
         << static_cast<char>(header.size() >> 8) << header << tensor.bytes;
}
