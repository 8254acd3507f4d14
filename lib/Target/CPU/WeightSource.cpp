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

WeightSource cpu::findProductSource(Operation *op) {
  auto linear = dyn_cast<LinearOp>(op);
  return trace(op->getOperand(1), linear ? linear.getTransposed()
                                         : cast<LMHeadOp>(op).getTransposed());
}

WeightSource cpu::findWeightSource(EmbeddingOp op) {
  WeightSource source = trace(op.getTable(), /*isTransposed=*/true);
  return source.firstColumn ? WeightSource{op.getTable(), true, nullptr}
                            : source;
}

bool cpu::isStored(Value value) {
  if (auto shard = value.getDefiningOp<ShardOp>())
    value = shard.getInput();

  return isa_and_present<WeightOp, ConstantOp>(value.getDefiningOp());
}

bool cpu::canMultiplyPairs(Operation *op) {
  Value matrix = findProductSource(op).matrix, input = op->getOperand(0);
  int64_t depth = typeOf(input).getShape().back();
  return isStored(matrix) && elementOf(matrix).isBF16() &&
         elementOf(skipWidening(input)).isBF16() && depth > 0 && depth % 2 == 0;
}

/// Stages have their own copies of the ops, so tables are told by attributes.
Attribute TiedTables::getKey(const WeightSource &source) {
  if (!isStored(source.matrix))
    return nullptr;
  Operation *op = source.matrix.getDefiningOp();
  Operation *data = isa<ShardOp>(op) ? op->getOperand(0).getDefiningOp() : op;
  Builder builder(op);
  return builder.getArrayAttr({data->getAttr("value"), op->getAttrDictionary(),
                               builder.getBoolAttr(source.isTransposed)});
}

TiedTables::TiedTables(func::FuncOp function) {
  function.walk([&](Operation *op) {
    if (isa<LinearOp, LMHeadOp>(op) && !elementOf(op->getResult(0)).isF64())
      if (Attribute key = getKey(findProductSource(op)))
        tables[key] |= canMultiplyPairs(op);
  });
}
