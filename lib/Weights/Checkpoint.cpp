//===- Checkpoint.cpp - The saved state of training -----------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Weights/Checkpoint.h"
#include "Safetensors.h"

using namespace mlir;
using namespace mlir::weft;

static constexpr llvm::StringLiteral versionKey = "weft.checkpoint";
static constexpr llvm::StringLiteral apartKey = "weft.apart";

static Expected<Checkpoint> read(StringRef path) {
  Expected<Safetensors> stored = Safetensors::open(path);
  if (!stored)
    return stored.takeError();
  int64_t version = 0;
  if (stored->getMetadata(versionKey).value_or("").getAsInteger(10, version))
    return makeError("is no checkpoint of Weft's");
  if (version > checkpointVersion)
    return makeError("has a newer format version than this Weft reads");
  Checkpoint checkpoint{
      stored->file, {}, stored->getMetadata(apartKey).has_value()};
  for (StringRef name : stored->getNames())
    if (Error error =
            stored->find(name).moveInto(checkpoint.tensors.emplace_back()))
      return error;
  return checkpoint;
}

Expected<Checkpoint> weft::openCheckpoint(StringRef path) {
  Expected<Checkpoint> checkpoint = read(path);
  if (!checkpoint)
    return makeError("the checkpoint '" + path + "' " +
                     llvm::toString(checkpoint.takeError()));
  return checkpoint;
}

Error weft::saveCheckpoint(StringRef path, ArrayRef<StoredTensor> tensors,
                           bool keepsTwinsApart) {
  llvm::json::Object metadata{{versionKey, std::to_string(checkpointVersion)}};
  if (keepsTwinsApart)
    metadata[apartKey] = "1";
  OutputFiles outputs;
  if (Error error = outputs.write(path, [&](raw_ostream &stream) {
        printSafetensors(llvm::to_vector<0>(tensors), std::move(metadata),
                         stream);
        return Error::success();
      }))
    return error;
  return outputs.commit();
}
