//===- NarrowLayers.cpp - Giving layers quantised weights -----------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Transforms/NarrowLayers.h"

#include "weft/Analysis/Matchers.h"
#include "weft/Analysis/Sensitive.h"
#include "weft/Dialect/Quantization.h"
#include "weft/Weights/Numbers.h"

using namespace mlir;
using namespace mlir::weft;

static StringRef getSchemeName(Scheme scheme) {
  static constexpr llvm::StringLiteral names[] = {"int8", "int4", "fp8",
                                                  "ternary"};
  return names[llvm::to_underlying(scheme)];
}

std::string Candidate::getName() const {
  auto weight = dyn_cast<WeightOp>(matrix.data);
  return weight ? weight.getWeightName().str() : "constant";
}

Candidates weft::findCandidates(func::FuncOp function, bool explains) {
  SmallVector<Candidate> candidates;
  SmallVector<WeightReader> narrow;
  auto miss = [&](Operation *op, StringRef reason) {
    if (explains)
      remarkMissed(op->getLoc(), "quantised weight", reason);
  };
  std::map<decltype(StoredMatrix().getKey()), size_t> places;
  auto add = [&](const WeightReader &layer) {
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
      return miss(op, "its weight is not stored in the model as it is "
                      "used, is empty, or is f64");
    auto [place, isNew] =
        places.try_emplace(matrix->getKey(), candidates.size());
    if (isNew)
      candidates.push_back({*matrix, {}});
    candidates[place->second].layers.push_back(layer);
  };
  function.walk([&](WeightedOp op) {
    for (const WeightUse &use : op.getWeights())
      for (unsigned part :
           llvm::seq(findStackParts(op->getOperand(use.operand)).size()))
        add({op, use, part});
  });

  DenseMap<Operation *, StringRef> sensitive =
      findSensitiveOps(function, /*countsIntegers=*/false);
  auto staysWide = [&](const WeightReader &reader) {
    Operation *layer = reader.op;
    if (explains && sensitive.contains(layer))
      remarkNote(layer->getLoc(), "wide",
                 describeNode(layer) + " is not rounded: its result leads to " +
                     sensitive.at(layer));
    return isKeptWide(layer) || sensitive.contains(layer);
  };
  llvm::erase_if(candidates, [&](const Candidate &candidate) {
    return llvm::any_of(candidate.layers, staysWide);
  });
  size_t narrowCount = narrow.size();
  llvm::erase_if(narrow, [&](const WeightReader &layer) {
    return layer.is(WeightUse::Table) || staysWide(layer);
  });
  return {std::move(candidates), std::move(narrow), narrowCount};
}

FailureOr<NarrowMatrix> weft::storeMatrix(const Candidate &candidate,
                                          Scheme scheme,
                                          const QuantizedWeight &weight) {
  const StoredMatrix &matrix = candidate.matrix;
  Location loc = candidate.getLoc();
  StringRef scales(reinterpret_cast<const char *>(weight.scales.data()),
                   weight.scales.size() * sizeof(float));
  std::vector<uint16_t> halves;
  if (weight.hasHalfScales) {
    llvm::transform(weight.scales, std::back_inserter(halves), roundToF16);
    scales = {reinterpret_cast<const char *>(halves.data()), scales.size() / 2};
  }
  MappedFile file;
  if (failed(emitIfError(loc, mapScratch([&](raw_ostream &stream) {
                                stream << scales << weight.values;
                              }).moveInto(file))))
    return failure();

  Builder builder(loc.getContext());
  StringRef function =
      candidate.layers.back().op->getParentOfType<func::FuncOp>().getName();
  std::string key = candidate.getName() +
                    (function == "main" ? "" : "." + function.str()) + "." +
                    getSchemeName(scheme).str();
  auto valueType = RankedTensorType::get(
      {matrix.depth, llvm::size(weight.values) / matrix.depth},
      scheme == Scheme::FP8 ? Type(builder.getType<Float8E4M3FNType>())
                            : builder.getI8Type());
  int64_t columns = matrix.count * matrix.columns;
  auto scaleType = RankedTensorType::get(
      {llvm::size(weight.scales) / columns, columns},
      weight.hasHalfScales ? builder.getF16Type() : builder.getF32Type());
  return NarrowMatrix{
      makeWeightAttr(valueType, key, file->getBuffer().substr(scales.size()),
                     file),
      makeWeightAttr(scaleType, key + ".scales",
                     file->getBuffer().take_front(scales.size()), file),
      scheme,
      weight.bits,
      weight.block,
      static_cast<int64_t>(file->getBufferSize()),
      weight.error,
      weight.energy};
}

/// Returns a [depth, columns] matrix.
static Value dequantize(TensorBuilder &b, const NarrowMatrix &stored) {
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
                             const NarrowParts &stored) {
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

void weft::computeInF32(GraphRewriter &rewriter, const WeightReader &layer,
                        const NarrowParts &stored, InputRounder roundInput) {
  TensorBuilder &b = rewriter.b;
  OpBuilder &builder = b.getBuilder();
  rewriter.moveBefore(layer.op);
  Value weight = layer.getWeight().get();
  int64_t summed = layer.use.summedAxis;
  if (!stored.empty() && rankOf(weight) == 3) {
    weight = dequantizeStack(b, weight, summed, stored);
  } else if (!stored.empty()) {
    weight = dequantize(b, stored.at(0));
    if (summed == 1 &&
        !cast<WeightedOp>(layer.op).putSummedAxisFirst(layer.use.operand))
      weight = b.swapAxes(weight, 0, 1);
  }
  layer.getWeight().set(b.widen(weight));
  if (roundInput && !layer.is(WeightUse::Table))
    layer.op->setOperand(layer.use.input, roundInput(b, layer));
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

std::string Conversions::Totals::describe() const {
  return llvm::formatv("{0} bytes, from {1}; error {2:p2}", after, before,
                       energy > 0 ? std::sqrt(error / energy) : 0);
}

void Conversions::add(const Candidate &candidate, const NarrowMatrix &stored) {
  for (const WeightReader &layer : candidate.layers)
    converted[&layer.getWeight()][layer.part] = stored;

  const StoredMatrix &matrix = candidate.matrix;
  Totals own = {1,
                matrix.countWeights() *
                    getByteWidth(elementOf(matrix.data->getResult(0))),
                stored.bytes, stored.error, stored.energy};
  remarkFused(candidate.getLoc(),
              (getSchemeName(stored.scheme) + " weight").str(),
              "'" + candidate.getName() + "' has " + own.describe());
  Totals &sum = totals[stored.scheme];
  sum = {sum.matrices + 1, sum.before + own.before, sum.after + own.after,
         sum.error + own.error, sum.energy + own.energy};
}

void Conversions::apply(GraphRewriter &rewriter,
                        InputRounder roundInput) const {
  rewriter.forEach<WeightedOp>([&](WeightedOp op) {
    for (const WeightUse &use : op.getWeights())
      if (auto found = converted.find(&op->getOpOperand(use.operand));
          found != converted.end())
        computeInF32(rewriter, {op, use}, found->second, roundInput);
  });
}

void Conversions::summarize(Location loc, StringRef prefix) const {
  for (const auto &[scheme, sum] : totals)
    remarkNote(loc, (prefix + getSchemeName(scheme)).str(),
               Twine(sum.matrices) +
                   (sum.matrices == 1 ? " matrix has " : " matrices have ") +
                   sum.describe());
  if (auto ternary = totals.find(Scheme::Ternary);
      ternary != totals.end() && ternary->second.error > 0)
    remarkNote(loc, "warning",
               llvm::formatv(
                   "the weights were not ternary, and are off by {0:p0}; "
                   "ternary suits only models that were trained for it",
                   std::sqrt(ternary->second.error / ternary->second.energy)));
}
