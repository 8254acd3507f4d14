//===- Twin.cpp - Weights that start equal --------------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Transforms/Training.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"

using namespace mlir::weft;
namespace json = llvm::json;

std::string Twin::encode() const {
  return llvm::formatv("{0}",
                       json::Value(json::Object{{"name", name},
                                                {"first", first},
                                                {"transposed", isTransposed}}));
}

std::optional<Twin> Twin::decode(llvm::StringRef text) {
  json::Value value = nullptr;
  if (llvm::errorToBool(json::parse(text).moveInto(value)))
    return std::nullopt;
  Twin twin;
  json::Path::Root root;
  json::ObjectMapper fields(value, root);
  bool isWhole = fields && fields.map("name", twin.name) &&
                 fields.map("first", twin.first) &&
                 fields.map("transposed", twin.isTransposed);
  return isWhole ? std::optional(twin) : std::nullopt;
}
