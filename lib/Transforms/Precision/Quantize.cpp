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
  /// Which of the parts that a stack is joined from.
  unsigned part = 0;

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
  void rewrite(GraphRewriter &rewriter, const Layer &layer);

  /// By the weight, and then by its part.
  DenseMap<OpOperand *, DenseMap<unsigned, Stored>> converted;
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
    Value weight = findStackParts(layer.getWeight().get())[layer.part];
    if (findQuantizedWeight(weight))
      return layer.part == 0 ? narrow.push_back(layer) : void();
    std::optional<StoredMatrix> matrix = StoredMatrix::find(
        weight, /*isTransposed=*/layer.use.summedAxis == rankOf(weight) - 1);
    if (!matrix || matrix->depth * matrix->columns == 0 ||
        elementOf(layer.getWeight().get()).isF64())
      return remarkMissed(op->getLoc(), "quantised weight",
                          "its weight is not stored in the model as it is "
                          "used, is empty, or is f64");
    int64_t perByte =
        scheme == Scheme::Ternary ? 4 : 1 + (scheme == Scheme::Int4);
    if (matrix->count > 1 && matrix->columns % perByte != 0)
      return remarkMissed(
          op->getLoc(), "quantised weight",
          "the columns of one of its experts do not fill whole bytes");
    auto [place, isNew] =
        places.try_emplace(matrix->getKey(), candidates.size());
    if (isNew)
      candidates.push_back({*matrix, {}});
    candidates[place->second].layers.push_back(layer);
  };
  getOperation().walk([&](WeightedOp op) {
    for (const WeightUse &use : op.getWeights())
      for (unsigned part :
           llvm::seq(findStackParts(op->getOperand(use.operand)).size()))
        add({op, use, part});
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
  std::optional<QuantizedWeight> weight =
      matrix.count == 1 ? quantizeMatrix(matrix, chosen,
                                         limitsPairs && scheme == Scheme::Int8)
                        : quantizeStack(matrix, chosen);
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
  int64_t columns = matrix.count * matrix.columns;
  auto scaleType = RankedTensorType::get(
      {llvm::size(weight->scales) / columns, columns},
      weight->hasHalfScales ? builder.getF16Type() : builder.getF32Type());
  Stored stored = {
      makeWeightAttr(valueType, key, file->getBuffer().substr(scales.size()),
                     file),
      makeWeightAttr(scaleType, key + ".scales",
                     file->getBuffer().take_front(scales.size()), file),
      weight->bits, weight->block};
  for (const Layer &layer : candidate.layers)
    converted[&layer.getWeight()][layer.part] = stored;

  Totals own = {1,
                matrix.depth * columns *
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
  // An op with products of its own making rounds their inputs itself.
  if (isFP8 ? getWeights(layer.op).size() > 1
            : cast<WeightedOp>(layer.op).roundActivations(int4Block))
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

/// Returns a [depth, columns] matrix.
static Value dequantize(TensorBuilder &b, const Stored &stored) {
  OpBuilder &builder = b.getBuilder();
  auto load = [&](ElementsAttr data) -> Value {
    return WeightOp::create(builder, builder.getUnknownLoc(), data.getType(),
                            cast<DenseResourceElementsAttr>(data));
  };
  Value values = load(stored.values), scales = load(stored.scales);
  auto type = RankedTensorType::get(
      {typeOf(values).getDimSize(0), typeOf(scales).getDimSize(1)},
      builder.getF32Type());
  return DequantizeOp::create(builder, b.getLoc(), type, values, scales,
                              Value(), ArrayRef<int64_t>{stored.block, 1},
                              stored.bits, 0);
}

/// Returns `stack` in f32, with the `stored` parts in place of its own.
static Value dequantizeStack(TensorBuilder &b, Value stack, int64_t summedAxis,
                             const DenseMap<unsigned, Stored> &stored) {
  SmallVector<Value> parts = findStackParts(stack);
  for (auto [number, part] : llvm::enumerate(parts)) {
    auto found = stored.find(number);
    if (found == stored.end()) {
      part = b.widen(part);
      continue;
    }
    Shape shape = b.shape(part);
    part = b.reshape(dequantize(b, found->second),
                     {shape[summedAxis], shape[0], shape[3 - summedAxis]});
    part = b.moveAxis(part, 0, summedAxis);
  }
  return b.concat(parts, 0);
}

/// Makes the layer compute in f32, with its converted weight if it has one.
void QuantizePass::rewrite(GraphRewriter &rewriter, const Layer &layer) {
  TensorBuilder &b = rewriter.b;
  OpBuilder &builder = b.getBuilder();
  rewriter.moveBefore(layer.op);
  Value weight = layer.getWeight().get();
  int64_t summed = layer.use.summedAxis;
  auto stored = converted.find(&layer.getWeight());
  bool hasBlocks = false;
  if (stored != converted.end() && rankOf(weight) == 3) {
    weight = dequantizeStack(b, weight, summed, stored->second);
  } else if (stored != converted.end()) {
    weight = dequantize(b, stored->second.at(0));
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
  remarkIfUnfused(function, getArgument());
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
        rewrite(rewriter, layer);
    rewriter.forEach<WeightedOp>([&](WeightedOp op) {
      for (const WeightUse &use : op.getWeights())
        if (converted.contains(&op->getOpOperand(use.operand)))
          rewrite(rewriter, {op, use});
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
