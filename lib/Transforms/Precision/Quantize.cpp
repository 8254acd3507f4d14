//===- Quantize.cpp - Store weights in few bits ---------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Quantizer.h"
#include "weft/Analysis/Matchers.h"
#include "weft/Analysis/Sensitive.h"
#include "weft/Dialect/Cleanup.h"
#include "weft/Dialect/Placement.h"
#include "weft/Dialect/Quantization.h"
#include "weft/Transforms/GraphRewriter.h"
#include "weft/Weights/Numbers.h"
#include <map>

namespace mlir::weft {
#define GEN_PASS_DEF_WEFTQUANTIZE
#include "weft/Transforms/Passes.h.inc"
} // namespace mlir::weft

using namespace mlir;
using namespace mlir::weft;

static StringRef getSchemeName(Scheme scheme) {
  static constexpr llvm::StringLiteral names[] = {"int8", "int4", "fp8",
                                                  "ternary"};
  return names[llvm::to_underlying(scheme)];
}

namespace {
/// An op, as the reader of one of its weights.
struct Layer {
  Operation *op;
  WeightUse use;

  OpOperand &getWeight() const { return op->getOpOperand(use.operand); }
  bool is(WeightUse::Role role) const { return use.role == role; }
};

/// A matrix, and the layers that read it.
struct Candidate {
  StoredMatrix matrix;
  SmallVector<Layer> layers;

  std::string getName() const {
    auto weight = dyn_cast<WeightOp>(matrix.data);
    return weight ? weight.getWeightName().str() : "constant";
  }
};

/// What is stored of a matrix.
struct Stored {
  ElementsAttr values, scales;
  int64_t bits, block;
};

struct Totals {
  int64_t matrices = 0, before = 0, after = 0;
  double error = 0, energy = 0;

  std::string describe() const {
    return llvm::formatv("{0} bytes, from {1}; error {2:p2}", after, before,
                         energy > 0 ? std::sqrt(error / energy) : 0);
  }
};

struct QuantizePass : weft::impl::WeftQuantizeBase<QuantizePass> {
  using Base::Base;
  void runOnOperation() override;

private:
  SmallVector<Candidate> findCandidates(SmallVectorImpl<Layer> &narrow);
  LogicalResult quantize(const Candidate &candidate);
  Value roundInput(TensorBuilder &b, const Layer &layer, bool hasBlocks);
  void rewrite(GraphRewriter &rewriter, const Layer &layer,
               const Stored *stored);

  DenseMap<OpOperand *, Stored> converted;
  std::map<Scheme, Totals> totals;
};
} // namespace

/// Layers whose weights are quantised already go into `narrow`.
SmallVector<Candidate>
QuantizePass::findCandidates(SmallVectorImpl<Layer> &narrow) {
  SmallVector<Candidate> candidates;
  std::map<decltype(StoredMatrix().getKey()), size_t> places;
  auto add = [&](const Layer &layer) {
    Operation *op = layer.op;
    // Other tables hold biases or angles.
    if (layer.is(WeightUse::Filter) ||
        (layer.is(WeightUse::Table) && !embedsTokens(op)))
      return;
    Value weight = layer.getWeight().get();
    if (findQuantizedWeight(weight))
      return narrow.push_back(layer);
    std::optional<StoredMatrix> matrix =
        StoredMatrix::find(weight, /*isTransposed=*/layer.use.summedAxis == 1);
    if (!matrix || matrix->depth * matrix->columns == 0 ||
        elementOf(weight).isF64())
      return remarkMissed(op->getLoc(), "quantised weight",
                          "its weight is not stored in the model as it is "
                          "used, is empty, or is f64");
    auto [place, isNew] =
        places.try_emplace(matrix->getKey(), candidates.size());
    if (isNew)
      candidates.push_back({*matrix, {}});
    candidates[place->second].layers.push_back(layer);
  };
  getOperation().walk([&](WeightedOp op) {
    for (const WeightUse &use : op.getWeights())
      add({op, use});
  });
  return candidates;
}

LogicalResult QuantizePass::quantize(const Candidate &candidate) {
  const StoredMatrix &matrix = candidate.matrix;
  Location loc = candidate.layers.back().op->getLoc();
  std::string name = candidate.getName();
  Scheme chosen = llvm::all_of(candidate.layers,
                               [](const Layer &layer) {
                                 return layer.is(WeightUse::Layer);
                               })
                      ? scheme
                      : Scheme::Int8;
  std::optional<QuantizedWeight> weight = quantizeMatrix(matrix, chosen);
  if (!weight) {
    remarkMissed(loc, "quantised weight",
                 "'" + name + "' holds NaN or infinity");
    return success();
  }

  StringRef scales(reinterpret_cast<const char *>(weight->scales.data()),
                   weight->scales.size() * sizeof(float));
  std::vector<uint16_t> halves;
  if (weight->hasHalfScales) {
    llvm::transform(weight->scales, std::back_inserter(halves), roundToF16);
    scales = {reinterpret_cast<const char *>(halves.data()), scales.size() / 2};
  }
  MappedFile file;
  if (failed(emitIfError(loc, mapScratch([&](raw_ostream &stream) {
                                stream << scales << weight->values;
                              }).moveInto(file))))
    return failure();

  Builder builder(&getContext());
  StringRef function = getOperation().getName();
  std::string key = name + (function == "main" ? "" : "." + function.str()) +
                    "." + getSchemeName(chosen).str();
  auto valueType = RankedTensorType::get(
      {matrix.depth, llvm::size(weight->values) / matrix.depth},
      chosen == Scheme::FP8 ? Type(builder.getType<Float8E4M3FNType>())
                            : builder.getI8Type());
  auto scaleType = RankedTensorType::get(
      {llvm::size(weight->scales) / matrix.columns, matrix.columns},
      weight->hasHalfScales ? builder.getF16Type() : builder.getF32Type());
  Stored stored = {
      makeWeightAttr(valueType, key, file->getBuffer().substr(scales.size()),
                     file),
      makeWeightAttr(scaleType, key + ".scales",
                     file->getBuffer().take_front(scales.size()), file),
      weight->bits, weight->block};
  for (const Layer &layer : candidate.layers)
    converted[&layer.getWeight()] = stored;

  Totals own = {1,
                matrix.depth * matrix.columns *
                    getByteWidth(elementOf(matrix.data->getResult(0))),
                static_cast<int64_t>(file->getBufferSize()), weight->error,
                weight->energy};
  remarkFused(loc, (getSchemeName(chosen) + " weight").str(),
              "'" + name + "' has " + own.describe());
  Totals &sum = totals[chosen];
  sum = {sum.matrices + 1, sum.before + own.before, sum.after + own.after,
         sum.error + own.error, sum.energy + own.energy};
  return success();
}

Value QuantizePass::roundInput(TensorBuilder &b, const Layer &layer,
                               bool hasBlocks) {
  Builder &builder = b.getBuilder();
  Value input = b.widen(layer.op->getOperand(layer.use.input));
  bool isFP8 = scheme == Scheme::FP8, isHead = layer.is(WeightUse::Head);
  if (activations == Activations::Float ||
      (isFP8 && (activations == Activations::Auto || isHead)) ||
      input.getDefiningOp<FakeQuantizeOp>())
    return input;
  hasBlocks |= scheme == Scheme::Int4;
  // A head has the 8-bit scheme's outliers under any scheme.
  bool hasOutliers =
      !hasBlocks && threshold > 0 && (scheme == Scheme::Int8 || isHead);
  return b.create<FakeQuantizeOp>(
      elementOf(input), input,
      isFP8 ? Type(builder.getType<Float8E4M3FNType>()) : builder.getI8Type(),
      hasBlocks ? builder.getI64IntegerAttr(int4Block) : IntegerAttr(),
      hasOutliers ? builder.getF32FloatAttr(threshold) : FloatAttr());
}

/// Makes the layer compute in f32, with the `stored` weight if there is one.
void QuantizePass::rewrite(GraphRewriter &rewriter, const Layer &layer,
                           const Stored *stored) {
  TensorBuilder &b = rewriter.b;
  OpBuilder &builder = b.getBuilder();
  rewriter.moveBefore(layer.op);
  Value weight = layer.getWeight().get();
  int64_t summed = layer.use.summedAxis;
  bool hasBlocks = false;
  if (stored) {
    auto load = [&](ElementsAttr data) -> Value {
      return WeightOp::create(builder, builder.getUnknownLoc(), data.getType(),
                              cast<DenseResourceElementsAttr>(data));
    };
    ArrayRef<int64_t> shape = typeOf(weight).getShape();
    Value values = load(stored->values), scales = load(stored->scales);
    weight = DequantizeOp::create(
        builder, b.getLoc(),
        RankedTensorType::get({shape[summed], shape[!summed]},
                              builder.getF32Type()),
        values, scales, Value(), ArrayRef<int64_t>{stored->block, 1},
        stored->bits, 0);
    if (summed == 1 &&
        !cast<WeightedOp>(layer.op).putSummedAxisFirst(layer.use.operand))
      weight = b.swapAxes(weight, 0, 1);
  } else {
    hasBlocks = llvm::all_of(
        findQuantizedWeight(weight).getScales().getType().getShape(),
        [](int64_t count) { return count > 1; });
  }
  layer.getWeight().set(b.widen(weight));
  if (!layer.is(WeightUse::Table))
    layer.op->setOperand(layer.use.input, roundInput(b, layer, hasBlocks));
  for (OpOperand &operand : layer.op->getOpOperands())
    if (!operand.get().getType().isIndex() &&
        !isStorageType(elementOf(operand.get())))
      operand.set(b.widen(operand.get()));

  builder.setInsertionPointAfter(layer.op);
  for (Value result : layer.op->getResults()) {
    Type declared = elementOf(result);
    if (!isa<Float16Type, BFloat16Type>(declared))
      continue;
    result.setType(typeOf(result).clone(builder.getF32Type()));
    Value narrowed = b.cast(result, declared);
    result.replaceAllUsesExcept(narrowed, narrowed.getDefiningOp());
  }
}

void QuantizePass::runOnOperation() {
  func::FuncOp function = getOperation();
  if (function.isExternal())
    return;
  upgradeWideMarks(function);
  if (failed(checkNotStaged(function)) || failed(stateAssumptions(function)))
    return signalPassFailure();
  converted.clear();
  totals.clear();
  DenseMap<Operation *, StringRef> sensitive =
      findSensitiveOps(function, /*countsIntegers=*/false);
  auto staysWide = [&](const Layer &reader) {
    Operation *layer = reader.op;
    if (sensitive.contains(layer))
      remarkNote(layer->getLoc(), "wide",
                 describeNode(layer) + " is not rounded: its result leads to " +
                     sensitive.at(layer));
    return isKeptWide(layer) || sensitive.contains(layer);
  };
  SmallVector<Layer> narrow;
  for (const Candidate &candidate : findCandidates(narrow))
    if (llvm::none_of(candidate.layers, staysWide) &&
        failed(quantize(candidate)))
      return signalPassFailure();
  {
    GraphRewriter rewriter(function);
    for (const Layer &layer : narrow)
      if (!layer.is(WeightUse::Table) && !staysWide(layer))
        rewrite(rewriter, layer, nullptr);
    rewriter.forEach<WeightedOp>([&](WeightedOp op) {
      for (const WeightUse &use : op.getWeights())
        if (auto found = converted.find(&op->getOpOperand(use.operand));
            found != converted.end())
          rewrite(rewriter, {op, use}, &found->second);
    });
  }
  normalize(function);

  Location loc = function.getLoc();
  for (const auto &[each, sum] : totals)
    remarkNote(loc, getSchemeName(each),
               Twine(sum.matrices) +
                   (sum.matrices == 1 ? " matrix has " : " matrices have ") +
                   sum.describe());
  if (const Totals &sum = totals[Scheme::Ternary]; sum.error > 0)
    remarkNote(
        loc, "warning",
        llvm::formatv("the weights were not ternary, and are off by {0:p0}; "
                      "ternary suits only models that were trained for it",
                      std::sqrt(sum.error / sum.energy)));
  if (!narrow.empty())
    remarkNote(loc, "quantised",
               Twine(narrow.size()) +
                   " layers keep the narrow weights that they had");
  else if (converted.empty())
    remarkNote(loc, "warning", "no weight was quantised");
}
