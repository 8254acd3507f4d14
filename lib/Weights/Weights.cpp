//===- Weights.cpp - Weights that stay in their files ---------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Weights/Weights.h"

#include "mlir/IR/AsmState.h"
#include "weft/Dialect/Entry.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/Support/JSON.h"

using namespace mlir;
using namespace mlir::weft;

static AsmResourceBlob makeBlob(StringRef bytes, MappedFile file) {
  auto keepFileMapped = [file = std::move(file)](void *, size_t, size_t) {};
  return UnmanagedAsmResourceBlob::allocateWithAlign(
      ArrayRef(bytes.data(), bytes.size()), /*align=*/1, keepFileMapped);
}

DenseResourceElementsAttr weft::makeWeightAttr(RankedTensorType type,
                                               StringRef name, StringRef bytes,
                                               MappedFile file) {
  // The name becomes a key in the side file's JSON header.
  std::string key = toUTF8(name);
  if (key.empty() || key == "__metadata__")
    key = "weight";
  return DenseResourceElementsAttr::get(type, key,
                                        makeBlob(bytes, std::move(file)));
}

void weft::attachBytes(DenseResourceElementsAttr weight, StringRef bytes,
                       MappedFile file) {
  weight.getRawHandle().getResource()->setBlob(
      makeBlob(bytes, std::move(file)));
}

uint64_t weft::countBytes(ShapedType type) {
  uint64_t bytes = getByteWidth(type.getElementType());
  for (uint64_t size : type.getShape())
    bytes = llvm::SaturatingMultiply(bytes, size);
  return bytes;
}

bool weft::isUniform(DenseResourceElementsAttr weight) {
  StringRef bytes = getBytes(weight);
  return bytes.starts_with(bytes.substr(getByteWidth(weight.getElementType())));
}

MappedFile weft::findStoredBytes(Value tensor) {
  while (auto reshape = tensor.getDefiningOp<ReshapeOp>())
    tensor = reshape.getInput();
  if (auto constant = tensor.getDefiningOp<ConstantOp>())
    return llvm::MemoryBuffer::getMemBufferCopy(
        getDenseBytes(constant.getValue()));
  auto weight = tensor.getDefiningOp<WeightOp>();
  if (!weight || !weight.hasData())
    return nullptr;
  return llvm::MemoryBuffer::getMemBuffer(getBytes(weight.getValue()), "",
                                          /*RequiresNullTerminator=*/false);
}

DenseElementsAttr weft::makeDenseAttr(RankedTensorType type, StringRef bytes) {
  if (type.getElementType().isInteger(1))
    return DenseElementsAttr::get(
        type, llvm::map_to_vector(bytes, [](char byte) { return byte != 0; }));
  return DenseElementsAttr::getFromRawBuffer(
      type, ArrayRef(bytes.data(), bytes.size()));
}

std::string weft::getDenseBytes(DenseElementsAttr attr) {
  std::string bytes;
  if (attr.empty())
    return bytes;
  if (attr.getElementType().isInteger(1)) {
    llvm::append_range(bytes, attr.getValues<bool>());
    return bytes;
  }
  for (int64_t i = attr.isSplat() ? attr.size() : 1; i > 0; --i)
    bytes.append(attr.getRawData().begin(), attr.getRawData().end());
  return bytes;
}

SmallVector<DenseResourceElementsAttr> weft::collectWeights(Operation *root) {
  SetVector<DenseResourceElementsAttr> weights;
  root->walk([&](Operation *op) {
    if (auto weight = op->getAttrOfType<DenseResourceElementsAttr>("value"))
      weights.insert(weight);
    if (auto function = dyn_cast<func::FuncOp>(op))
      for (BlockArgument input : function.getArguments())
        if (auto weight = dyn_cast_if_present<DenseResourceElementsAttr>(
                getDefault(input)))
          weights.insert(weight);
  });
  return llvm::to_vector(weights);
}

int64_t weft::countWeightBytes(Operation *root) {
  int64_t bytes = 0;
  for (DenseResourceElementsAttr weight : collectWeights(root))
    bytes += weight.getNumElements() * getByteWidth(weight.getElementType());
  return bytes;
}

Error weft::checkWeightsPresent(Operation *root) {
  for (DenseResourceElementsAttr weight : collectWeights(root))
    if (!weight.getRawHandle().getBlob())
      return makeError("the weight '" + weight.getRawHandle().getKey() +
                       "' has no data; write the IR with -o, which puts the "
                       "weights beside it, or with --weights=inline");
  return Error::success();
}

void weft::printModule(ModuleOp module, raw_ostream &stream, bool isGeneric) {
  OpPrintingFlags flags;
  if (isGeneric)
    flags.printGenericOpForm();
  bool isModel = module->hasAttr(versionAttrName);
  if (isModel)
    flags.enableDebugInfo();
  // In a local scope, locations stand in line and resources are left out.
  if (isModel || module->hasAttr(weightsAttrName) ||
      module->hasAttr(referencesAttrName))
    flags.useLocalScope();
  std::string text;
  llvm::raw_string_ostream buffer(text);
  module->print(buffer, flags);
  stream << StringRef(text).rtrim() << "\n";
}

Error weft::inlineWeights(ModuleOp module) {
  if (Error error = checkWeightsPresent(module))
    return error;
  auto toDense = [](DenseResourceElementsAttr weight) {
    return makeDenseAttr(cast<RankedTensorType>(weight.getType()),
                         getBytes(weight));
  };
  for (auto function : module.getOps<func::FuncOp>())
    for (BlockArgument input : function.getArguments())
      if (auto weight =
              dyn_cast_if_present<DenseResourceElementsAttr>(getDefault(input)))
        function.setArgAttr(input.getArgNumber(), defaultAttrName,
                            toDense(weight));
  module.walk([&](Operation *op) {
    auto weight = op->getAttrOfType<DenseResourceElementsAttr>("value");
    if (!weight)
      return;
    DenseElementsAttr dense = toDense(weight);
    if (!isa<WeightOp>(op))
      return op->setAttr("value", dense);
    OpBuilder builder(op);
    op->replaceAllUsesWith(
        ConstantOp::create(builder, op->getLoc(), dense.getType(),
                           cast<DenseIntOrFPElementsAttr>(dense)));
    op->erase();
  });
  module->removeAttr(weightsAttrName);
  module->removeAttr(referencesAttrName);
  return Error::success();
}
