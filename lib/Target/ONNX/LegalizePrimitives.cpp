//===- LegalizePrimitives.cpp - Primitives that runtimes lack -------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// ONNX Runtime has kernels for fewer types than the standard allows, and a few
// that are inexact. An importer's expansion of one operator may need any of
// them, so the output avoids them all.
//
//===----------------------------------------------------------------------===//

#include "Legalize.h"

#include "mlir/IR/IRMapping.h"
#include "mlir/IR/TypeUtilities.h"
#include "weft/Analysis/Matchers.h"
#include "weft/Dialect/Evaluator.h"
#include "weft/Transforms/GraphRewriter.h"
#include "weft/Weights/Weights.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/MathExtras.h"

using namespace mlir;
using namespace mlir::weft;
using namespace mlir::weft::onnx_export;

using Kind = ScalarKind;

//===----------------------------------------------------------------------===//
// Opsets
//===----------------------------------------------------------------------===//

static int64_t getFirstOpset(Type element) {
  if (!isStorageType(element))
    return oldestOpset;
  if (isa<Float8E8M0FNUType>(element))
    return 24;
  unsigned bits = element.getIntOrFloatBitWidth();
  if (isa<FloatType>(element))
    return bits == 8 ? 19 : 23;
  return bits == 4 ? 21 : 25;
}

int64_t onnx_export::getNeededOpset(Operation *op) {
  if (!isa<SizedOp>(op))
    return oldestOpset;
  RankedTensorType type = typeOf(op->getResult(0));
  Type element = type.getElementType();
  int64_t opset =
      llvm::TypeSwitch<Operation *, int64_t>(op)
          .Case<AddOp, SubOp, MulOp, DivOp>([&](Operation *) {
            return element.isInteger(8) || element.isInteger(16) ? 14 : 0;
          })
          .Case<NotOp, AndOp, OrOp, XorOp>([&](Operation *) {
            return element.isInteger(1) ? 0 : bitwiseOpset;
          })
          .Case([&](ReshapeOp) {
            return llvm::is_contained(type.getShape(), 0) ? allowZeroOpset : 0;
          })
          .Case([](ScatterOp scatter) {
            std::optional<Combiner> combiner = scatter.getCombiner();
            return !combiner ? 0 : *combiner <= Combiner::Mul ? 16 : 18;
          })
          .Case([](ScanOp scan) {
            return scan.getCombiner() == Combiner::Mul ? cumProdOpset : 0;
          })
          .Default(oldestOpset);
  opset = std::max(opset, getFirstOpset(element));
  if (isa<CastOp>(op))
    opset = std::max(opset, getFirstOpset(elementOf(op->getOperand(0))));
  return opset;
}

//===----------------------------------------------------------------------===//
// Formulas
//===----------------------------------------------------------------------===//

static bool isLargeFactor(Value value) {
  return std::abs(getSplat(value).value_or(0)) > 1e3;
}

/// Finds the ops whose smallest results count as much as their largest.
static DenseSet<Operation *> findScaleFreeOps(func::FuncOp function) {
  SmallVector<Value> pending;
  function.walk([&](SizedOp op) {
    if (isa<LogOp, SqrtOp, PowOp, TopKOp, LtOp, LeOp, EqOp>(op) ||
        (isa<MulOp>(op) && llvm::any_of(op->getOperands(), isLargeFactor)))
      llvm::append_range(pending, op->getOperands());
    else if (auto quotient = dyn_cast<DivOp>(*op)) {
      pending.push_back(quotient.getRhs());
      if (std::abs(getSplat(quotient.getRhs()).value_or(0)) < 1e-3)
        pending.push_back(quotient.getLhs());
    }
  });
  DenseSet<Operation *> found;
  while (!pending.empty()) {
    Operation *op = pending.pop_back_val().getDefiningOp<SizedOp>();
    if (op && !isProduct(op) && !isa<NormOp>(op) && found.insert(op).second)
      llvm::append_range(pending, op->getOperands());
  }
  return found;
}

/// Older runtimes have a sine in f64, but no cosine.
static Value buildCosine(TensorBuilder &b, Value x) {
  Value half = b.map(Kind::Sin, b.scale(x, 0.5));
  return b.shift(b.scale(b.mul(half, half), -2), 1);
}

/// Corrects the angle that f32 gives by the tangent of its error.
static Value buildWideAtan(TensorBuilder &b, AtanOp op) {
  Value x = op.getInput();
  Value angle = b.cast(
      b.map(Kind::Atan, b.cast(x, b.getBuilder().getF32Type())), elementOf(x));
  if (isa_and_present<CastOp>(getSoleUser(op)))
    return angle;
  x = b.clamp(x, b.scalarLike(x, -1e300), b.scalarLike(x, 1e300));
  Value sine = b.map(Kind::Sin, angle), cosine = buildCosine(b, angle);
  Value across = b.sub(b.mul(x, cosine), sine);
  return b.add(angle, b.div(across, b.add(cosine, b.mul(x, sine))));
}

/// The operator Sigmoid has a small absolute error, which is all of its tail.
static Value buildSigmoid(TensorBuilder &b, Value x, bool needsTail) {
  if (!needsTail)
    return b.map(Kind::Sigmoid, x);
  Value odds = b.shift(b.map(Kind::Exp, b.neg(b.widen(x))), 1);
  return b.cast(b.div(b.scalarLike(odds, 1), odds), elementOf(x));
}

/// Returns null if the op's own operator will do.
static Value respell(TensorBuilder &b, ElementwiseOp op, int64_t opset,
                     bool needsTail) {
  Value x = op->getOperand(0), last = op->getOperands().back();
  Type type = elementOf(op->getResult(0));
  switch (Kind kind = op.getScalarKind()) {
  case Kind::Sigmoid:
    return needsTail ? buildSigmoid(b, x, needsTail) : nullptr;
  case Kind::Silu:
    return b.mul(x, buildSigmoid(b, x, needsTail));
  case Kind::Gelu:
  case Kind::GeluTanh:
    return opset < geluOpset || type.isF64() ? buildGelu(b, kind, x) : nullptr;
  case Kind::Atan:
    return type.isF64() ? buildWideAtan(b, cast<AtanOp>(*op)) : nullptr;
  case Kind::Cos:
    return type.isF64() && skipWidening(x) != x ? buildCosine(b, x) : nullptr;
  case Kind::Neg:
    return type.isUnsignedInteger() ? b.sub(b.scalarLike(x, 0), x) : nullptr;
  case Kind::Rem:
    // Mod takes its integers through f64.
    return type.isInteger(64) ? b.sub(x, b.mul(b.div(x, last), last)) : nullptr;
  case Kind::Select: {
    if (!type.isInteger(1))
      return nullptr;
    Value first = b.both(x, op->getOperand(1));
    return b.map(Kind::Or, {first, b.both(b.negate(x), last)});
  }
  default:
    return nullptr;
  }
}

/// The end of a backward Slice cannot lie just before the first position.
static Value sliceForwards(TensorBuilder &b, SliceOp op) {
  int64_t axis = op.getAxis(), step = -op.getStep();
  SizeExpr count = b.size(op, axis);
  SizeExpr first = b.size(op.getStart()) - (count - 1) * step;
  Value forwards = b.slice(op.getInput(), axis, first, count, step);
  return b.slice(forwards, axis, count - 1, count, -1);
}

//===----------------------------------------------------------------------===//
// Types
//===----------------------------------------------------------------------===//

static bool hasKernelForStorageType(Operation *op) {
  if (isa<ReshapeOp>(op) && findStoredBytes(op->getResult(0)))
    return true;
  return !isa<BroadcastOp, ConcatOp, GatherOp, ReshapeOp, ScatterOp, SelectOp,
              SliceOp, TransposeOp>(op);
}

/// Returns the type in which a runtime can do what `op` does in `element`.
static Type getKernelType(Operation *op, Type element, bool avoidsBF16) {
  Builder types(op);
  auto scatter = dyn_cast<ScatterOp>(op);
  bool combines = scatter && scatter.getCombiner();
  if (isStorageType(element)) {
    if (hasKernelForStorageType(op))
      return element;
    return element.isInteger()               ? Type(types.getI32Type())
           : isa<Float8E8M0FNUType>(element) ? types.getF32Type()
                                             : types.getF16Type();
  }
  if (isa<FloatType>(element))
    return combines || (avoidsBF16 && element.isBF16() &&
                        isa<BroadcastOp, SelectOp>(op))
               ? getAccumulatorType(element)
               : element;

  unsigned bits = element.getIntOrFloatBitWidth();
  if (bits == 1)
    return combines ? types.getI32Type() : element;
  if (bits < 32)
    return isa<MatmulOp, MaxOp, MinOp, ReduceOp, ScanOp, SelectOp, TopKOp>(op)
               ? types.getI32Type()
               : element;
  // In i64 the sums of unsigned integers wrap alike, but not all keep their
  // order.
  auto reduce = dyn_cast<ReduceOp>(op);
  bool orders =
      isa<TopKOp>(op) || (reduce && reduce.getCombiner() > Combiner::Mul);
  return isa<ReduceOp, ScanOp, SelectOp, TopKOp>(op) &&
                 element.isUnsignedInteger() && (bits == 32 || !orders)
             ? types.getI64Type()
             : element;
}

/// Returns null if `op` has a kernel in its own type.
static Value computeWider(TensorBuilder &b, Operation *op, bool avoidsBF16,
                          OnnxTarget target) {
  bool compares = isa<EqOp, LeOp, LtOp>(op),
       keepsResultType = compares || isa<TopKOp>(op);
  Value result = op->getResult(0);
  Type element = elementOf(keepsResultType ? op->getOperand(0) : result);
  Type wide = getKernelType(op, element, avoidsBF16);
  // Other runtimes and older releases lack these, or saturate.
  if (!target.reaches(21) && (compares || isa<AddOp, DivOp, MulOp, SubOp>(op)))
    wide = element.isInteger(8) || element.isInteger(16)
               ? b.getBuilder().getI32Type()
           : element.isUnsignedInteger(32) ? b.getBuilder().getI64Type()
                                           : wide;
  if (wide == element)
    return nullptr;
  IRMapping operands;
  for (Value operand : op->getOperands())
    if (getElementTypeOrSelf(operand) == element)
      operands.map(operand, b.cast(operand, wide));
  Operation *copy = op->clone(operands);
  if (!keepsResultType)
    copy->getResult(0).setType(typeOf(result).clone(wide));
  return b.cast(b.getBuilder().insert(copy)->getResult(0), elementOf(result));
}

void onnx_export::legalizePrimitives(func::FuncOp function,
                                     const Output &output) {
  DenseSet<Operation *> scaleFree = findScaleFreeOps(function);
  GraphRewriter rewriter(function);
  auto rewrite = [&](function_ref<Value(SizedOp)> build) {
    rewriter.forEach<SizedOp>([&](SizedOp op) {
      if (Value legal = build(op))
        rewriter.replace(op->getResult(0), legal);
    });
  };
  rewrite([&](SizedOp op) -> Value {
    if (auto each = dyn_cast<ElementwiseOp>(*op))
      return respell(rewriter.b, each, output.opset, scaleFree.contains(op));
    auto slice = dyn_cast<SliceOp>(*op);
    return slice && slice.getStep() < 0 ? sliceForwards(rewriter.b, slice)
                                        : nullptr;
  });

  // A model that multiplies in bf16 is meant for a runtime that has the type.
  bool avoidsBF16 = true;
  function.walk([&](SizedOp op) {
    avoidsBF16 &= !isProduct(op) || !elementOf(op->getResult(0)).isBF16();
  });
  rewrite([&](SizedOp op) {
    return computeWider(rewriter.b, op, avoidsBF16, output.target);
  });
}
