//===- RepairMasks.cpp - Undo the overflow of 16-bit masks ----------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Everything between a mask's low constants and the softmax is computed again
// in f32, where each -inf that a 16-bit type held is the lowest f32.
//
//===----------------------------------------------------------------------===//

#include "Masks.h"

#include "weft/Analysis/Matchers.h"
#include "weft/Dialect/Cleanup.h"
#include "weft/Dialect/Evaluator.h"
#include "weft/Transforms/GraphRewriter.h"

using namespace mlir;
using namespace mlir::weft;

static constexpr double lowestF32 = -std::numeric_limits<float>::max();

static bool isNarrow(Value value) {
  Type element = getElementTypeOrSelf(value);
  return getAccumulatorType(element) != element;
}

static double getLargest(Type element) {
  return APFloat::getLargest(cast<FloatType>(element).getFloatSemantics())
      .convertToDouble();
}

/// Returns true if something tests the probabilities for NaN.
static bool isGuarded(Value probabilities) {
  return llvm::any_of(probabilities.getUsers(), [](Operation *user) {
    return isa<EqOp>(user) ||
           (isa<CastOp, ReshapeOp>(user) && isGuarded(user->getResult(0)));
  });
}

namespace {
class MaskRepair {
public:
  MaskRepair(TensorBuilder &b, const MaskFinder &finder, bool onlyInfinite)
      : b(b), finder(finder), onlyInfinite(onlyInfinite) {}

  /// Returns `value` in f32 if it needs repair, and otherwise null.
  Value repair(Value value, bool hasGuard);

private:
  /// How a tensor depends on the low constants of masks.
  struct Exposure {
    /// The largest magnitude among them, or 0 if there is none.
    double magnitude = 0;
    /// A 16-bit type made one infinite, and a product may have made that NaN.
    bool overflowed = false, isMultiplied = false;
    /// Adding a score to one may overflow a 16-bit type.
    bool isAtLimit = false;
  };
  Exposure examine(Value value);
  Exposure examineOp(Operation *op);
  Value rebuild(Value value);
  Value rebuildConstant(Operation *op);

  TensorBuilder &b;
  const MaskFinder &finder;
  bool onlyInfinite;
  DenseMap<Value, Exposure> exposures;
  DenseMap<Value, Value> rebuilt;
};
} // namespace

/// Returns the elements of a float constant or weight, or none.
static std::vector<double> readElements(Operation *op) {
  std::vector<double> numbers;
  if (auto constant = dyn_cast<ConstantOp>(op)) {
    for (const APFloat &number : constant.getValue().getValues<APFloat>())
      numbers.push_back(number.convertToDouble());
  } else if (auto weight = cast<WeightOp>(op); weight.hasData()) {
    ArrayRef<char> bytes = weight.getValue().getData();
    for (size_t i = 0; i < bytes.size(); i += getByteWidth(elementOf(weight)))
      numbers.push_back(readNumber(&bytes[i], elementOf(weight)).real);
  }
  return numbers;
}

MaskRepair::Exposure MaskRepair::examineOp(Operation *op) {
  constexpr double leastMask = 1e4 - 16;
  Value result = op->getResult(0);
  Exposure exposure;
  if (isa<ConstantOp, WeightOp>(op)) {
    for (double number : readElements(op))
      if (std::abs(number) >= leastMask)
        exposure.magnitude = std::max(exposure.magnitude, std::abs(number));
  } else if (isa<AddOp, SubOp, MulOp, DivOp, NegOp, MinOp, MaxOp, SelectOp,
                 CastOp, ReshapeOp, BroadcastOp, TransposeOp, SliceOp, ConcatOp,
                 GatherOp, ScatterOp>(op)) {
    for (Value operand : op->getOperands()) {
      Exposure other = examine(operand);
      exposure.magnitude = isa<AddOp, SubOp>(op)
                               ? exposure.magnitude + other.magnitude
                               : std::max(exposure.magnitude, other.magnitude);
      exposure.overflowed |= other.overflowed;
      exposure.isMultiplied |=
          other.isMultiplied || (other.overflowed && isa<MulOp>(op));
      exposure.isAtLimit |= other.isAtLimit;
    }
  }
  if (isNarrow(result)) {
    double largest = getLargest(elementOf(result));
    exposure.overflowed |= exposure.magnitude > largest;
    exposure.isAtLimit |= isa<AddOp, SubOp>(op) && elementOf(result).isF16() &&
                          exposure.magnitude > largest / 2;
  }
  return exposure;
}

MaskRepair::Exposure MaskRepair::examine(Value value) {
  Type element = getElementTypeOrSelf(value);
  if (!isa<FloatType>(element) || element.isF64() ||
      !value.getDefiningOp<SizedOp>())
    return {};
  if (auto known = exposures.find(value); known != exposures.end())
    return known->second;
  Exposure exposure = examineOp(value.getDefiningOp());
  return exposures[value] = exposure;
}

Value MaskRepair::rebuildConstant(Operation *op) {
  Value old = op->getResult(0);
  if (!isNarrow(old))
    return old;
  if (std::optional<double> splat = getSplat(old))
    return b.broadcast(b.scalar(b.getBuilder().getF32Type(),
                                std::clamp(*splat, lowestF32, -lowestF32)),
                       b.shape(old));
  Value wide = b.widen(old);
  return b.max(wide, b.scalarLike(wide, lowestF32));
}

Value MaskRepair::rebuild(Value value) {
  if (Value known = rebuilt.lookup(value))
    return known;
  if (examine(value).magnitude == 0)
    return value.getType().isIndex() ? value : b.widen(value);
  Operation *op = value.getDefiningOp();
  OpBuilder::InsertionGuard guard(b.getBuilder());
  b.getBuilder().setInsertionPointAfter(op);
  if (isa<ConstantOp, WeightOp>(op)) {
    b.setLoc(op->getLoc());
    return rebuilt[value] = rebuildConstant(op);
  }
  auto operands = llvm::map_to_vector(
      op->getOperands(), [&](Value operand) { return rebuild(operand); });
  Value wide = b.getBuilder().clone(*op)->getResult(0);
  wide.getDefiningOp()->setOperands(operands);
  wide.setType(typeOf(value).clone(b.getBuilder().getF32Type()));
  // Two lowest masks would overflow even f32.
  if (isa<AddOp, SubOp>(op) && !finder.comesFromProduct(value) &&
      llvm::all_of(op->getOperands(), [&](Value operand) {
        return examine(operand).magnitude > 1e30;
      }))
    wide = b.max(wide, b.scalarLike(wide, lowestF32));
  return rebuilt[value] = wide;
}

Value MaskRepair::repair(Value value, bool hasGuard) {
  Exposure exposure = examine(value);
  // Behind a guard, -inf is meant.
  bool isFaulty = exposure.overflowed ? exposure.isMultiplied || !hasGuard
                                      : exposure.isAtLimit && !onlyInfinite;
  return isFaulty ? rebuild(value) : nullptr;
}

void weft::repairMasks(func::FuncOp function, bool onlyInfinite) {
  SmallVector<Location> repaired;
  {
    GraphRewriter rewriter(function);
    TensorBuilder &b = rewriter.b;
    MaskFinder finder(function);
    MaskRepair repair(b, finder, onlyInfinite);
    // Nothing is erased, so that what has been examined stays valid.
    rewriter.forEach<SoftmaxOp>([&](SoftmaxOp op) {
      Value scores = repair.repair(op.getInput(), isGuarded(op));
      if (!scores)
        return;
      b.setLoc(op.getLoc());
      op.replaceAllUsesWith(
          b.cast(b.softmax(scores, op.getAxis()), elementOf(op)));
      repaired.push_back(op.getLoc());
    });
    // A log-softmax widens its scores, and then takes their maximum.
    rewriter.forEach<CastOp>([&](CastOp op) {
      bool isShifted =
          elementOf(op).isF32() &&
          llvm::any_of(op->getUsers(), [&](Operation *user) {
            return isa<SubOp>(user) &&
                   matchSpread(user->getOperand(1), Combiner::Max, op);
          });
      if (Value scores = isShifted
                             ? repair.repair(op.getInput(), /*hasGuard=*/false)
                             : Value()) {
        op.replaceAllUsesWith(scores);
        repaired.push_back(op.getLoc());
      }
    });
    rewriter.forEach<AttentionOp>([&](AttentionOp op) {
      if (Value bias = op.getBias()
                           ? repair.repair(op.getBias(), op.getNanGuard())
                           : Value()) {
        op.getBiasMutable().assign(bias);
        repaired.push_back(op.getLoc());
      }
    });
  }
  if (repaired.empty())
    return;
  remarkNote(repaired.front(), "mask",
             "repaired for " + Twine(repaired.size()) +
                 " softmax: it can overflow a 16-bit type and give NaN, so it "
                 "now meets the scores in f32");
  tidyUp(function);
}
