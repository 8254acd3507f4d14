//===- TiedTables.cpp - Embeddings that a product packs too ---------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "TiedTables.h"
#include "weft/Analysis/Matchers.h"
#include "weft/Dialect/Quantization.h"

using namespace mlir;
using namespace mlir::weft;
using namespace mlir::weft::cpu;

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
