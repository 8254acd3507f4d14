//===- Checkpoint.cpp - The saved state of training -----------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Weights/Checkpoint.h"
#include "Safetensors.h"
#include <fcntl.h>
#include <unistd.h>

using namespace mlir;
using namespace mlir::weft;

static constexpr llvm::StringLiteral versionKey = "weft.checkpoint";

static Expected<Checkpoint> read(StringRef path) {
  Expected<Safetensors> stored = Safetensors::open(path);
  if (!stored)
    return stored.takeError();
  int64_t version = 0;
  if (stored->getMetadata(versionKey).value_or("").getAsInteger(10, version))
    return makeError("is no checkpoint of Weft's");
  if (version > checkpointVersion)
    return makeError("has a newer format version than this Weft reads");
  Checkpoint checkpoint{stored->file, {}};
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

Error weft::saveCheckpoint(StringRef path, ArrayRef<StoredTensor> tensors) {
  OutputFiles outputs;
  if (Error error = outputs.write(path, [&](raw_ostream &stream) {
        printSafetensors(
            llvm::to_vector<0>(tensors),
            llvm::json::Object{{versionKey, std::to_string(checkpointVersion)}},
            stream);
        return Error::success();
      }))
    return error;
  // The old one must not be gone before the new one is on the disk.
  if (int file = ::open(outputs.getTemporaryPath(path).c_str(), O_RDONLY);
      file >= 0) {
    fsync(file);
    close(file);
  }
  return outputs.commit();
}
