//===- LoadWeights.cpp - Put trained weights in a model -------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Analysis/Matchers.h"
#include "weft/Dialect/Cleanup.h"
#include "weft/Dialect/Entry.h"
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

/// Gives the twins that are not among the `loaded` weights the values of those
/// that they were trained as.
static void tieTwins(func::FuncOp function,
                     const llvm::StringMap<DenseResourceElementsAttr> &loaded) {
  llvm::StringMap<Twin> twins;
  for (auto [key, text] : getProperties(function))
    if (std::optional<Twin> twin =
            key == Twin::key ? Twin::decode(text) : std::nullopt;
        twin && loaded.contains(twin->first) && !loaded.contains(twin->name))
      twins[twin->name] = *twin;
  if (twins.empty())
    return;
  GraphRewriter rewriter(function);
  TensorBuilder &b = rewriter.b;
  rewriter.forEach<WeightOp>([&](WeightOp op) {
    auto twin = twins.find(op.getWeightName());
    if (twin == twins.end())
      return;
    DenseResourceElementsAttr first = loaded.at(twin->second.first);
    Value shared =
        WeightOp::create(b.getBuilder(), op.getLoc(), first.getType(), first);
    rewriter.replace(op, twin->second.isTransposed ? b.swapAxes(shared, 0, 1)
                                                   : shared);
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
    llvm::StringMap<DenseResourceElementsAttr> loaded;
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
      loaded[name] = weight;
    }

    if (!checkpoint->keepsTwinsApart)
      tieTwins(getOperation(), loaded);
    remarkNote(getOperation().getLoc(), "trained weights",
               Twine(loaded.size()) + " of " + Twine(weights.size()) +
                   " are replaced");
    return Error::success();
  }

  void runOnOperation() override {
    if (!getOperation().isExternal() &&
        failed(emitIfError(getOperation().getLoc(), load())))
      signalPassFailure();
  }
};
} // namespace
