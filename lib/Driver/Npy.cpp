//===- Npy.cpp - NumPy's file format --------------------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Tensor.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"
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

static std::string toRowMajor(const Tensor &tensor) {
  std::string bytes;
  SmallVector<int64_t> strides = computeSuffixProduct(tensor.shape);
  for (int64_t i = 0; i < tensor.getCount(); ++i) {
    int64_t source = 0;
    for (auto [size, stride] : llvm::reverse(llvm::zip(tensor.shape, strides)))
      source = source * size + i / stride % size;
    bytes.append(tensor.bytes, source * tensor.element->bytes,
                 tensor.element->bytes);
  }
  return bytes;
}

Expected<Tensor> weft::parseNpy(StringRef contents) {
  if (!contents.consume_front(magic) || contents.size() < 6)
    return makeError("is not a .npy file");
  bool isFirstVersion = contents[0] == 1;
  size_t length = isFirstVersion
                      ? llvm::support::endian::read16le(contents.data() + 2)
                      : llvm::support::endian::read32le(contents.data() + 2);
  contents = contents.drop_front(isFirstVersion ? 4 : 6);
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

  tensor.bytes = data.take_front(*bytes);
  if (type.starts_with(">"))
    for (auto next = tensor.bytes.begin(); next != tensor.bytes.end();
         next += tensor.element->bytes)
      std::reverse(next, next + tensor.element->bytes);
  if (findValue(header, "fortran_order").starts_with("True"))
    tensor.bytes = toRowMajor(tensor);
  return tensor;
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
