//===- EvenRows.cpp - Activations that can share a scale ------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Analysis/EvenRows.h"
#include "weft/Analysis/Matchers.h"
#include "weft/Weights/Numbers.h"
#include "weft/Weights/Weights.h"

using namespace mlir;
using namespace mlir::weft;

/// A row that is all in the column with the largest gain is so many times
/// larger than the others, which then lose two bits.
static constexpr double mostGainOverMedian = 4;

/// Looks through ops that leave each row as long as it was.
static Value skipRowwiseOps(Value tensor) {
  auto getWidth = [](Value value) {
    return typeOf(value).getShape().take_back();
  };
  while (Operation *op = tensor.getDefiningOp()) {
    if (!isFloatCast(op) && !isa<FakeQuantizeOp, HadamardOp>(op) &&
        !(isa<ReshapeOp>(op) &&
          getWidth(tensor) == getWidth(op->getOperand(0))))
      break;
    tensor = op->getOperand(0);
  }
  return tensor;
}

static Value skipLayout(Value tensor) {
  while (Operation *op = tensor.getDefiningOp()) {
    if (!isFloatCast(op) && !isa<ReshapeOp, SliceOp, TransposeOp>(op))
      break;
    tensor = op->getOperand(0);
  }
  return tensor;
}

static bool hasEvenGains(NormOp norm) {
  if (!norm.getScale())
    return true;
  Value scale = skipWidening(norm.getScale());
  MappedFile bytes = findStoredBytes(scale);
  if (!bytes || bytes->getBufferSize() == 0)
    return false;
  std::vector<float> gains(typeOf(scale).getNumElements());
  readFloats(bytes->getBufferStart(), elementOf(scale), gains);
  if (!llvm::all_of(gains, [](float gain) { return std::isfinite(gain); }))
    return false;
  for (float &gain : gains)
    gain = std::abs(gain);
  llvm::sort(gains);
  return gains.back() <= mostGainOverMedian * gains[gains.size() / 2];
}

/// Returns true if `op` reads something that follows from `source`.
static bool followsFrom(Operation *op, Operation *source) {
  SetVector<Operation *> reached;
  reached.insert(op);
  for (size_t next = 0; next < reached.size(); ++next)
    for (Value operand : reached[next]->getOperands())
      if (Operation *maker = operand.getDefiningOp();
          maker && maker->getBlock() == source->getBlock() &&
          !maker->isBeforeInBlock(source))
        reached.insert(maker);
  return reached.contains(source);
}

/// Returns true if `stream` is added to what `branch` leads to.
static bool bypasses(Value stream, Operation *branch) {
  return llvm::any_of(stream.getUsers(), [&](Operation *user) {
    return isFloatCast(user) ? bypasses(user->getResult(0), branch)
                             : isa<AddOp>(user) && followsFrom(user, branch);
  });
}

NormOp weft::findNorm(Value tensor) {
  return skipRowwiseOps(tensor).getDefiningOp<NormOp>();
}

bool weft::hasEvenRows(HadamardOp rows) {
  NormOp norm = findNorm(rows);
  if (auto attention = skipLayout(rows.getInput()).getDefiningOp<AttentionOp>())
    if (auto values =
            skipLayout(attention.getValue()).getDefiningOp<LinearOp>())
      norm = findNorm(values.getInput());
  return norm && hasEvenGains(norm) &&
         (bypasses(norm, rows) ||
          bypasses(skipFloatCasts(norm.getInput()), rows));
}
