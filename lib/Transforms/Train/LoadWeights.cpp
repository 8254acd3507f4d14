//===- LoadWeights.cpp - Put trained weights in a model -------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Transforms/GraphRewriter.h"
#include "weft/Transforms/Passes.h"
#include "weft/Transforms/Training.h"
#include "weft/Weights/Checkpoint.h"
#include "weft/Weights/Numbers.h"

namespace mlir::weft {
#define GEN_PASS_DEF_WEFTLOADWEIGHTS
#include "weft/Transforms/Passes.h.inc"
} // namespace mlir::weft

using namespace mlir;
using namespace mlir::weft;

/// Training keeps in f32 what the model has in 16 bits.
static Expected<MappedFile> narrow(StringRef floats, Type element) {
  return mapScratch([&](raw_ostream &stream) {
    for (; !floats.empty(); floats = floats.drop_front(sizeof(float))) {
      float number = 0;
      std::memcpy(&number, floats.data(), sizeof(number));
      uint16_t bits =
          element.isF16() ? roundToF16(number) : roundToBF16(number);
      stream.write(reinterpret_cast<const char *>(&bits), sizeof(bits));
    }
  });
}

namespace {
struct LoadWeightsPass : weft::impl::WeftLoadWeightsBase<LoadWeightsPass> {
  using Base::Base;

  Error load() {
    Expected<Checkpoint> checkpoint = openCheckpoint(path);
    if (!checkpoint)
      return checkpoint.takeError();
    llvm::StringMap<DenseResourceElementsAttr> weights;
    for (DenseResourceElementsAttr weight : collectWeights(getOperation()))
      weights[weight.getRawHandle().getKey()] = weight;
    int64_t count = 0;
    for (const StoredTensor &tensor : checkpoint->tensors) {
      StringRef name = tensor.name;
      if (!name.consume_front(weightStatePrefix))
        continue;
      DenseResourceElementsAttr weight = weights.lookup(name);
      if (!weight || weight.getType().getShape() != ArrayRef(tensor.shape) ||
          tensor.element->getType(&getContext()) !=
              getAccumulatorType(weight.getElementType()))
        return makeError(
            "the checkpoint '" + path +
            "' belongs to another model: this one has no weight '" + name +
            "' of that shape");
      MappedFile file = checkpoint->file;
      bool narrows = getByteWidth(weight.getElementType()) == 2;
      if (Error error =
              narrows
                  ? narrow(tensor.bytes, weight.getElementType()).moveInto(file)
                  : Error::success())
        return error;
      attachBytes(weight, narrows ? file->getBuffer() : tensor.bytes, file);
      ++count;
    }
    remarkNote(getOperation().getLoc(), "trained weights",
               Twine(count) + " of " + Twine(weights.size()) + " are replaced");
    return Error::success();
  }

  void runOnOperation() override {
    if (!getOperation().isExternal() &&
        failed(emitIfError(getOperation().getLoc(), load())))
      signalPassFailure();
  }
};
} // namespace
