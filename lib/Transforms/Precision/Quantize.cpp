//===- Quantize.cpp - Store weights in few bits ---------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Quantizer.h"
#include "Sensitive.h"
#include "weft/Dialect/Cleanup.h"
#include "weft/Dialect/Placement.h"
#include "weft/Dialect/Quantization.h"
#include "weft/Transforms/GraphRewriter.h"
#include "weft/Transforms/Matchers.h"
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

static OpOperand &getWeight(Operation *layer) {
  return layer->getOpOperand(!isa<EmbeddingOp>(layer));
}

/// A table's rows are the columns of the head that it may be tied to.
static bool isTransposed(Operation *layer) {
  return llvm::TypeSwitch<Operation *, bool>(layer)
      .Case<LinearOp, LMHeadOp>([](auto op) { return op.getTransposed(); })
      .Default(true);
}

namespace {
/// A matrix, and the layers that read it.
struct Candidate {
  StoredMatrix matrix;
  SmallVector<Operation *> layers;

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
  SmallVector<Candidate> findCandidates(SmallVectorImpl<Operation *> &narrow);
  LogicalResult quantize(const Candidate &candidate);
  Value roundInput(TensorBuilder &b, Operation *layer, bool hasBlocks);
  void rewrite(GraphRewriter &rewriter, Operation *layer, const Stored *stored);

  DenseMap<Operation *, Stored> converted;
  std::map<Scheme, Totals> totals;
};
} // namespace

/// Layers whose weights are quantised already go into `narrow`.
SmallVector<Candidate>
QuantizePass::findCandidates(SmallVectorImpl<Operation *> &narrow) {
  SmallVector<Candidate> candidates;
  std::map<decltype(StoredMatrix().getKey()), size_t> places;
  getOperation().walk([&](Operation *op) {
    // Other tables hold biases or angles.
    if (!isa<LinearOp, LMHeadOp>(op) &&
        !(isa<EmbeddingOp>(op) && feedsLayers(op->getResult(0))))
      return;
    Value weight = getWeight(op).get();
    if (findQuantizedWeight(weight))
      return narrow.push_back(op);
    std::optional<StoredMatrix> matrix =
        StoredMatrix::find(weight, isTransposed(op));
    if (!matrix || matrix->depth * matrix->columns == 0 ||
        elementOf(weight).isF64())
      return remarkMissed(op->getLoc(), "quantised weight",
                          "its weight is not stored in the model as it is "
                          "used, is empty, or is f64");
    auto [place, isNew] =
        places.try_emplace(matrix->getKey(), candidates.size());
    if (isNew)
      candidates.push_back({*matrix, {}});
    candidates[place->second].layers.push_back(op);
  });
  return candidates;
}

LogicalResult QuantizePass::quantize(const Candidate &candidate) {
  const StoredMatrix &matrix = candidate.matrix;
  Location loc = candidate.layers.back()->getLoc();
  std::string name = candidate.getName();
  Scheme chosen = llvm::all_of(candidate.layers, llvm::IsaPred<LinearOp>)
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
  for (Operation *layer : candidate.layers)
    converted[layer] = stored;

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

Value QuantizePass::roundInput(TensorBuilder &b, Operation *layer,
                               bool hasBlocks) {
  Builder &builder = b.getBuilder();
  Value input = b.widen(layer->getOperand(0));
  bool isFP8 = scheme == Scheme::FP8;
  if (activations == Activations::Float ||
      (isFP8 && (activations == Activations::Auto || isa<LMHeadOp>(layer))) ||
      input.getDefiningOp<FakeQuantizeOp>())
    return input;
  hasBlocks |= scheme == Scheme::Int4;
  // A head has the 8-bit scheme's outliers under any scheme.
  bool hasOutliers = !hasBlocks && threshold > 0 &&
                     (scheme == Scheme::Int8 || isa<LMHeadOp>(layer));
  return b.create<FakeQuantizeOp>(
      elementOf(input), input,
      isFP8 ? Type(builder.getType<Float8E4M3FNType>()) : builder.getI8Type(),
      hasBlocks ? builder.getI64IntegerAttr(int4Block) : IntegerAttr(),
      hasOutliers ? builder.getF32FloatAttr(threshold) : FloatAttr());
}

/// Rebuilds `layer` in f32, with the `stored` weight if there is one.
void QuantizePass::rewrite(GraphRewriter &rewriter, Operation *layer,
                           const Stored *stored) {
  TensorBuilder &b = rewriter.b;
  OpBuilder &builder = b.getBuilder();
  rewriter.moveBefore(layer);
  Value weight = getWeight(layer).get();
  bool isTable = isa<EmbeddingOp>(layer), hasBlocks = false;
  if (stored) {
    auto load = [&](ElementsAttr data) -> Value {
      return WeightOp::create(builder, builder.getUnknownLoc(), data.getType(),
                              cast<DenseResourceElementsAttr>(data));
    };
    ArrayRef<int64_t> shape = typeOf(weight).getShape();
    Value values = load(stored->values), scales = load(stored->scales);
    weight = DequantizeOp::create(
        builder, b.getLoc(),
        RankedTensorType::get(
            {shape[isTransposed(layer)], shape[!isTransposed(layer)]},
            builder.getF32Type()),
        values, scales, Value(), ArrayRef<int64_t>{stored->block, 1},
        stored->bits, 0);
    weight = isTable ? b.swapAxes(weight, 0, 1) : weight;
  } else {
    hasBlocks = llvm::all_of(
        findQuantizedWeight(weight).getScales().getType().getShape(),
        [](int64_t count) { return count > 1; });
  }
  SmallVector<Value> operands(layer->getOperands());
  operands[!isTable] = b.widen(weight);
  if (!isTable)
    operands[0] = roundInput(b, layer, hasBlocks);
  if (operands.size() > 2)
    operands[2] = b.widen(operands[2]);

  Value old = layer->getResult(0);
  Operation *copy = builder.clone(*layer);
  copy->setOperands(operands);
  copy->getResult(0).setType(typeOf(old).clone(elementOf(operands[!isTable])));
  if (stored)
    llvm::TypeSwitch<Operation *>(copy).Case<LinearOp, LMHeadOp>(
        [](auto op) { op.setTransposed(false); });
  rewriter.replace(old, b.cast(copy->getResult(0), elementOf(old)));
}

void QuantizePass::runOnOperation() {
  func::FuncOp function = getOperation();
  if (function.isExternal())
    return;
  if (failed(checkNotStaged(function)) || failed(stateAssumptions(function)))
    return signalPassFailure();
  converted.clear();
  totals.clear();
  DenseMap<Operation *, StringRef> sensitive =
      findSensitiveOps(function, /*countsIntegers=*/false);
  auto staysWide = [&](Operation *layer) {
    if (sensitive.contains(layer))
      remarkNote(layer->getLoc(), "wide",
                 describeNode(layer) + " is not rounded: its result leads to " +
                     sensitive.at(layer));
    return isKeptWide(layer) || sensitive.contains(layer);
  };
  SmallVector<Operation *> narrow;
  for (const Candidate &candidate : findCandidates(narrow))
    if (llvm::none_of(candidate.layers, staysWide) &&
        failed(quantize(candidate)))
      return signalPassFailure();
  {
    GraphRewriter rewriter(function);
    for (Operation *layer : narrow)
      if (!isa<EmbeddingOp>(layer) && !staysWide(layer))
        rewrite(rewriter, layer, nullptr);
    rewriter.forEach<CompositeOp>([&](CompositeOp layer) {
      if (auto found = converted.find(layer); found != converted.end())
        rewrite(rewriter, layer, &found->second);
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
