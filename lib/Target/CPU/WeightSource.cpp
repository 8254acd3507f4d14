//===- WeightSource.cpp - Where a product's weight is stored --------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "WeightSource.h"

#include "mlir/IR/Matchers.h"
#include "weft/Analysis/Matchers.h"
#include "weft/Dialect/Quantization.h"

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

  return isa_and_present<WeightOp, ConstantOp, DequantizeOp>(
      value.getDefiningOp());
}

bool cpu::canMultiplyPairs(Operation *op) {
  Value matrix = findProductSource(op).matrix, input = op->getOperand(0);
  int64_t depth = typeOf(input).getShape().back();
  return isStored(matrix) && !findQuantizedWeight(matrix) &&
         elementOf(matrix).isBF16() &&
         elementOf(skipWidening(input)).isBF16() && depth > 0 && depth % 2 == 0;
}

static void identify(Value tensor, raw_ostream &stream) {
  Operation *op = tensor.getDefiningOp();
  if (!isa_and_present<WeightOp, ConstantOp, DequantizeOp, ShardOp, ReshapeOp>(
          op)) {
    stream << tensor.getAsOpaquePointer();
    return;
  }
  stream << op->getAttrDictionary().getAsOpaquePointer() << tensor.getType()
         << "(";
  for (Value operand : op->getOperands())
    identify(operand, stream);
  stream << ")";
}

std::string cpu::getIdentity(const WeightSource &source) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  if (isStored(source.matrix))
    identify(source.matrix, stream << source.isTransposed);
  return text;
}

TiedTables::TiedTables(ArrayRef<func::FuncOp> functions) {
  for (func::FuncOp function : functions)
    function.walk([&](Operation *op) {
      if (isa<LinearOp, LMHeadOp>(op) && !elementOf(op->getResult(0)).isF64())
        if (std::string key = getIdentity(findProductSource(op)); !key.empty())
          tables[key] |= canMultiplyPairs(op);
    });
}
