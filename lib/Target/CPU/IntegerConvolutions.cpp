//===- IntegerConvolutions.cpp - Quantised convolutions -------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A byte less its zero point needs 9 bits. So the kernel multiplies 16-bit
// integers, which x86 does two at a time, and padding stays zero.
//
//===----------------------------------------------------------------------===//

#include "IntegerConvolutions.h"

#include "Convolutions.h"
#include "TunedKernels.h"
#include "WholeNumbers.h"
#include "weft/Analysis/Matchers.h"
#include "weft/Dialect/Evaluator.h"
#include "weft/Transforms/GraphRewriter.h"

using namespace mlir;
using namespace mlir::weft;
using namespace mlir::weft::cpu;

namespace {
/// A tensor that is `whole * scale`, with zeros around it.
struct Quantized {
  Value whole, scale;
  double magnitude;
  /// From the outermost to the innermost.
  SmallVector<ConcatOp> paddings;
};

enum class Arithmetic : uint8_t { AsGiven, I16, F32 };
} // namespace

static bool isZero(Value part) { return getSplat(part) == 0.0; }

/// The scale may vary only along the first `scaledAxes`.
static std::optional<Quantized> matchQuantized(TensorBuilder &b, Value value,
                                               size_t scaledAxes) {
  SmallVector<ConcatOp> paddings;
  while (auto padding = value.getDefiningOp<ConcatOp>()) {
    auto parts =
        llvm::filter_to_vector(padding.getInputs(), std::not_fn(isZero));
    if (parts.size() != 1 || padding.getAxis() < 2)
      return std::nullopt;
    paddings.push_back(padding);
    value = parts.front();
  }
  auto match = [&](Value whole, Value scale) -> std::optional<Quantized> {
    std::optional<double> magnitude = findWholeMagnitude(whole);
    if (!magnitude || *magnitude > INT16_MAX ||
        (scale &&
         product(ArrayRef(getCompactShape(b, scale)).drop_front(scaledAxes)) !=
             1))
      return std::nullopt;
    return Quantized{whole, scale, *magnitude, paddings};
  };
  auto scaled = value.getDefiningOp<MulOp>();
  if (!scaled)
    return match(value, nullptr);
  std::optional<Quantized> found = match(scaled.getLhs(), scaled.getRhs());
  return found ? found : match(scaled.getRhs(), scaled.getLhs());
}

/// Returns the whole numbers with their padding.
static Value buildWhole(TensorBuilder &b, const Quantized &tensor,
                        Type element) {
  Value result = b.cast(tensor.whole, element);
  for (ConcatOp padding : llvm::reverse(tensor.paddings))
    result = b.concat(
        llvm::map_to_vector(padding.getInputs(),
                            [&](Value part) {
                              return isZero(part)
                                         ? b.broadcast(b.scalar(element, 0),
                                                       b.shape(part))
                                         : result;
                            }),
        padding.getAxis());
  return result;
}

static Arithmetic chooseArithmetic(ConvOp op, double largestProduct,
                                   VectorUnit unit) {
  int64_t depth = ShapedType::getNumElements(
      op.getFilter().getType().getShape().drop_front());
  double largestSum = largestProduct * depth;
  bool isF32 = elementOf(op).isF32(),
       floatsSuffice = isF32 || largestSum <= 1 << 24,
       floatsAreFaster = !unit.hasShortDot() || suitsDirectKernel(op);
  if (depth % 2 == 0 && largestSum <= INT32_MAX &&
      !(floatsSuffice && floatsAreFaster))
    return Arithmetic::I16;
  return floatsSuffice && !isF32 ? Arithmetic::F32 : Arithmetic::AsGiven;
}

static void convolveNarrowly(GraphRewriter &rewriter, ConvOp op,
                             VectorUnit unit) {
  TensorBuilder &b = rewriter.b;
  std::optional<Quantized> input = matchQuantized(b, op.getInput(), 0),
                           filter = matchQuantized(b, op.getFilter(), 1);
  if (!input || !filter || !isOverLineOrImage(op))
    return;
  Arithmetic arithmetic =
      chooseArithmetic(op, input->magnitude * filter->magnitude, unit);
  if (arithmetic == Arithmetic::AsGiven)
    return;

  Builder &types = b.getBuilder();
  Type computed =
      arithmetic == Arithmetic::I16 ? elementOf(op) : types.getF32Type();
  auto read = [&](const Quantized &operand) -> Value {
    // The filter is cast at run time, so it stays out of Winograd's kernel,
    // whose sums would not be exact.
    if (arithmetic == Arithmetic::F32)
      return buildWhole(b, operand, computed);
    Value integers = buildWhole(b, operand, types.getI16Type());
    return CastOp::create(b.getBuilder(), b.getLoc(),
                          typeOf(integers).clone(computed), integers);
  };
  Value windows = read(*input);
  Value sums =
      b.create<ConvOp>(computed, windows, read(*filter), op.getStrides(),
                       op.getDilations(), op.getGroups());
  if (arithmetic == Arithmetic::I16)
    sums.getDefiningOp()->setAttr(wholeAttrName, types.getUnitAttr());
  sums = b.cast(sums, elementOf(op));
  for (Value scale : {input->scale, filter->scale})
    if (scale)
      sums = b.mul(sums, b.layAlong(skipBroadcast(scale), 1, rankOf(sums)));
  rewriter.replace(op, sums);
}

void cpu::convolveIntegers(func::FuncOp function, VectorUnit unit) {
  bool hasConvolutions = false;
  {
    GraphRewriter rewriter(function);
    rewriter.forEach<ConvOp>([&](ConvOp op) {
      hasConvolutions = true;
      convolveNarrowly(rewriter, op, unit);
    });
  }
  if (hasConvolutions)
    decomposeOps(function, [](CompositeOp op) {
      return isa<ConvOp>(op) && !hasKernel(op);
    });
}
