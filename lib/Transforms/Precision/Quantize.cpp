//===- Quantize.cpp - Store weights in few bits ---------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Dialect/Cleanup.h"
#include "weft/Dialect/Placement.h"
#include "weft/Dialect/Quantization.h"
#include "weft/Transforms/NarrowLayers.h"

namespace mlir::weft {
#define GEN_PASS_DEF_WEFTQUANTIZE
#include "weft/Transforms/Passes.h.inc"
} // namespace mlir::weft

using namespace mlir;
using namespace mlir::weft;

namespace {
struct QuantizePass : weft::impl::WeftQuantizeBase<QuantizePass> {
  using Base::Base;
  void runOnOperation() override;

private:
  LogicalResult quantize(const Candidate &candidate, Conversions &conversions);
  Value roundInput(TensorBuilder &b, const WeightReader &layer, bool hasBlocks);
};
} // namespace

LogicalResult QuantizePass::quantize(const Candidate &candidate,
                                     Conversions &conversions) {
  const StoredMatrix &matrix = candidate.matrix;
  auto miss = [&](const Twine &reason) {
    remarkMissed(candidate.getLoc(), "quantised weight", reason);
    return success();
  };
  int64_t perByte =
      scheme == Scheme::Ternary ? 4 : 1 + (scheme == Scheme::Int4);
  if (matrix.count > 1 && matrix.columns % perByte != 0)
    return miss("the columns of one of its experts do not fill whole bytes");

  Scheme chosen = candidate.isOfLayers() ? scheme : Scheme::Int8;
  std::optional<QuantizedWeight> weight = matrix.count == 1
                                              ? quantizeMatrix(matrix, chosen)
                                              : quantizeStack(matrix, chosen);
  if (!weight)
    return miss("'" + candidate.getName() + "' holds NaN or infinity");
  FailureOr<NarrowMatrix> stored = storeMatrix(candidate, chosen, *weight);
  if (succeeded(stored))
    conversions.add(candidate, *stored);
  return stored;
}

Value QuantizePass::roundInput(TensorBuilder &b, const WeightReader &layer,
                               bool hasBlocks) {
  Builder &builder = b.getBuilder();
  Value input = b.widen(layer.op->getOperand(layer.use.input));
  bool isFP8 = scheme == Scheme::FP8, isHead = layer.is(WeightUse::Head);
  if (activations == Activations::Float ||
      (isFP8 && (activations == Activations::Auto || isHead)) ||
      input.getDefiningOp<FakeQuantizeOp>())
    return input;
  // An op with products of its own making rounds their inputs itself.
  if (isFP8 ? getWeights(layer.op).size() > 1
            : cast<WeightedOp>(layer.op).roundActivations(int4Block))
    return input;
  hasBlocks |= scheme == Scheme::Int4;
  // A head has the 8-bit scheme's outliers under any scheme.
  bool hasOutliers = !hasBlocks && threshold > 0 &&
                     !input.getDefiningOp<HadamardOp>() &&
                     (scheme == Scheme::Int8 || isHead);
  return b.create<FakeQuantizeOp>(
      elementOf(input), input,
      isFP8 ? Type(builder.getType<Float8E4M3FNType>()) : builder.getI8Type(),
      hasBlocks ? builder.getI64IntegerAttr(int4Block) : IntegerAttr(),
      hasOutliers ? builder.getF32FloatAttr(threshold) : FloatAttr());
}

void QuantizePass::runOnOperation() {
  func::FuncOp function = getOperation();
  if (function.isExternal())
    return;
  remarkIfUnfused(function, getArgument());
  upgradeWideMarks(function);
  if (failed(checkNotStaged(function)) || failed(stateAssumptions(function)))
    return signalPassFailure();
  Candidates candidates = findCandidates(function, /*explains=*/true);
  Conversions conversions;
  for (const Candidate &candidate : candidates.wide)
    if (failed(quantize(candidate, conversions)))
      return signalPassFailure();
  {
    GraphRewriter rewriter(function);
    for (const WeightReader &layer : candidates.narrow) {
      bool hasBlocks = llvm::all_of(findQuantizedWeight(layer.getWeight().get())
                                        .getScales()
                                        .getType()
                                        .getShape(),
                                    [](int64_t count) { return count > 1; });
      computeInF32(rewriter, layer, NarrowParts(),
                   [&](TensorBuilder &b, const WeightReader &) {
                     return roundInput(b, layer, hasBlocks);
                   });
    }
    conversions.apply(rewriter,
                      [&](TensorBuilder &b, const WeightReader &layer) {
                        return roundInput(b, layer, /*hasBlocks=*/false);
                      });
  }
  normalize(function);

  Location loc = function.getLoc();
  conversions.summarize(loc);
  if (size_t count = candidates.narrowCount; count > 0 && !isCalibrated)
    remarkNote(loc, "quantised",
               count == 1
                   ? "1 layer keeps the narrow weights that it had"
                   : std::to_string(count) +
                         " layers keep the narrow weights that they had");
  else if (count == 0 && conversions.isEmpty())
    remarkNote(loc, "warning", "no weight was quantised");
}
