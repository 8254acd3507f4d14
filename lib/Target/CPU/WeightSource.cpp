//===- WeightSource.cpp - Where a product's weight is stored --------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "WeightSource.h"

#include "mlir/IR/Matchers.h"
#include "weft/Transforms/Matchers.h"

using namespace mlir;
using namespace mlir::weft;

using namespace mlir::weft::cpu;

static WeightSource trace(Value weight, bool isTransposed) {
  WeightSource source{weight, isTransposed, nullptr};
  while (true) {
    source.matrix = skipWidening(source.matrix);
    Operation *op = source.matrix.getDefiningOp();
    auto slice = dyn_cast_if_present<SliceOp>(op);
    if (auto transpose = dyn_cast_if_present<TransposeOp>(op))
      source.isTransposed ^= transpose.getPermutation()[0] == 1;
    else if (slice && !source.firstColumn && slice.getStep() == 1 &&
             slice.getAxis() == !source.isTransposed &&
             !matchPattern(slice.getStart(), m_Constant()))
      source.firstColumn = slice.getStart();
    else
      return source;
    source.matrix = op->getOperand(0);
  }
}

WeightSource cpu::findWeightSource(LinearOp op) {
  return trace(op.getWeight(), op.getTransposed());
}

WeightSource cpu::findWeightSource(EmbeddingOp op) {
  WeightSource source = trace(op.getTable(), /*isTransposed=*/true);
  return source.firstColumn ? WeightSource{op.getTable(), true, nullptr}
                            : source;
}

bool cpu::isStored(Value value) {
  return isa_and_present<WeightOp, ConstantOp>(value.getDefiningOp());
}
