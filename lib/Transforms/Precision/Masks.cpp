//===- Masks.cpp - Finding masks by data flow -----------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Masks.h"
#include "weft/Analysis/Matchers.h"

using namespace mlir;
using namespace mlir::weft;

MaskFinder::MaskFinder(func::FuncOp function) {
  function.walk([&](Operation *op) {
    bool usesProduct = llvm::any_of(op->getOperands(), [&](Value operand) {
      return comesFromProduct(operand);
    });
    if (isProduct(op) || op->getNumRegions() > 0 ||
        (usesProduct && !isa<tensor::DimOp>(op)))
      computed.insert_range(op->getResults());
  });
}

SmallVector<OpOperand *> MaskFinder::findMasks(Operation *consumer) const {
  SmallVector<OpOperand *> masks;
  SetVector<Operation *> reached;
  reached.insert(consumer);
  for (size_t next = 0; next < reached.size(); ++next) {
    Operation *op = reached[next];
    for (OpOperand &use : op->getOpOperands()) {
      // A product makes its scores itself.
      if (isProduct(op) && getOperandRole(use) != OperandRole::ScoreTerm)
        continue;
      Operation *source = use.get().getDefiningOp();
      if (!isa<RankedTensorType>(use.get().getType()))
        continue;
      if (!comesFromProduct(use.get()))
        masks.push_back(&use);
      else if (isa_and_present<ElementwiseOp, ReshapeOp, BroadcastOp,
                               TransposeOp, SliceOp, ConcatOp>(source))
        reached.insert(source);
    }
  }
  return masks;
}
