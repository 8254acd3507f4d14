//===- TunedKernels.cpp - Launches of the runtime's kernels ---------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The arguments of each launch follow a struct in lib/Runtime/CPU/Kernels.
//
//===----------------------------------------------------------------------===//

#include "TunedKernels.h"

#include "../Native/State.h"
#include "Convolutions.h"
#include "QuantizedPanels.h"
#include "weft/Analysis/Matchers.h"

using namespace mlir;
using namespace mlir::weft;
using namespace mlir::weft::cpu;
using namespace mlir::weft::exec;

using runtime::WeightFormat;
using Arguments = SmallVector<Argument, 16>;

static Argument toReal(double number) { return Real{number}; }

static View withRank4(const View &view) {
  return view.broadcast(joinShapes(Shape(4 - view.getRank(), 1), view.sizes));
}

//===----------------------------------------------------------------------===//
// Weights
//===----------------------------------------------------------------------===//

/// Returns nothing unless the matrix lies at a fixed place among the constants.
static std::optional<PackedWeight> pack(Lowering &l, const WeightSource &source,
                                        StringRef layout, VectorUnit unit) {
  if (layout == quantizedLayout)
    return packQuantized(l, *QuantizedMatrix::match(source), unit);
  if (layout == stridedLayout || !l.hasView(source.matrix))
    return std::nullopt;
  View matrix = l.getView(source.matrix);
  if (source.isTransposed)
    matrix = matrix.transpose({1, 0});
  if (!hasFixedPlace(matrix))
    return std::nullopt;
  return packPanels(l, matrix, unit, layout == pairsLayout);
}

static void appendPacked(Lowering &l, Arguments &words,
                         const PackedWeight &packed,
                         const WeightSource &source) {
  words.append(
      {llvm::to_underlying(packed.format),
       View::getDense(packed.buffer, elementOf(source.matrix), packed.shape),
       source.firstColumn ? l.getSize(source.firstColumn) : 0,
       llvm::bit_cast<int64_t>(packed.layout)});
}

static void appendWeight(Lowering &l, Arguments &words, LinearOp op,
                         StringRef layout, VectorUnit unit) {
  WeightSource source = findProductSource(op);
  if (std::optional<PackedWeight> packed = pack(l, source, layout, unit))
    return appendPacked(l, words, *packed, source);
  View matrix = l.getView(op.getWeight());
  words.append({llvm::to_underlying(WeightFormat::Strided),
                op.getTransposed() ? matrix.transpose({1, 0}) : matrix, 0, 0});
}

static View lookUp(Lowering &l, EmbeddingOp op, StringRef layout,
                   VectorUnit unit) {
  l.checkIndices(op);
  Arguments words;
  WeightSource source = findWeightSource(op);
  appendPacked(l, words, *pack(l, source, layout, unit), source);
  words.push_back(l.asDense(l.getView(op.getIds())).getAddress());
  View result = l.allocateLike(op);
  words.push_back(l.asMatrix(result));
  l.launch("weftEmbedding", words, product(result.sizes) * 16, result.buffer);
  return result;
}

//===----------------------------------------------------------------------===//
// Linears
//===----------------------------------------------------------------------===//

View cpu::roundRows(Lowering &l, const View &input, int64_t block,
                    double threshold, bool isWhole, bool hasResidues) {
  int64_t depth = *input.sizes[1].getConstant();
  int64_t rowBytes =
      runtime::RoundedRow(depth, block, threshold < HUGE_VAL,
                          hasResidues ? runtime::getMostResidues(isWhole) : 0)
          .bytes;
  int64_t headerBytes = runtime::Rounding::getBytes(depth);
  View all = l.allocate(Builder(l.getContext()).getI8Type(),
                        input.sizes[0] * rowBytes + headerBytes);
  l.launch(
      "weftRoundRows",
      {input, all.getAddress(), block, toReal(threshold), isWhole, hasResidues},
      product(input.sizes), all.buffer);
  return {all.buffer, all.element, headerBytes, input.sizes, {rowBytes, 1}};
}

/// Returns the bytes of each row, which only linears then read.
static View round(Lowering &l, FakeQuantizeOp op, VectorUnit unit) {
  bool isOneBlock = getRoundingBlock(op) >= op.getType().getShape().back();
  return roundRows(l, l.withDenseRows(l.asMatrix(l.getView(op.getInput()))),
                   getRoundingBlock(op),
                   op.getThreshold() ? op.getThreshold()->convertToDouble()
                                     : HUGE_VAL,
                   op->hasAttr(wholeAttrName),
                   /*hasResidues=*/isOneBlock && !unit.hasByteDot);
}

static bool readsRoundedRows(LinearOp op) {
  return op.getInput().getDefiningOp<FakeQuantizeOp>();
}

static View viewLeftMatrix(Lowering &l, LinearOp op, StringRef layout) {
  Value input = op.getInput();
  if (readsRoundedRows(op))
    return l.getBoundView(input);
  if (layout == pairsLayout)
    return l.asMatrix(l.asDense(l.getView(skipWidening(input))));
  View matrix = l.asMatrix(l.getView(input));
  if (matrix.hasDenseRows())
    return matrix;
  matrix = l.copy(matrix);
  // The linears that follow with the same input share the copy.
  if (l.isOfThisBlock(input))
    l.bind(input, l.reshape(matrix, l.getShape(input)));
  return matrix;
}

/// `matrices` are the products' inputs, the epilogue's other inputs, and the
/// result.
static void launchProducts(Lowering &l, const Dispatch &dispatch,
                           VectorUnit unit, ArrayRef<View> matrices,
                           const SizeExpr &first, const SizeExpr &count) {
  int64_t products = dispatch.products.size();
  Arguments words = {KernelName(), products, llvm::size(matrices) - products};
  SizeExpr depth = 0, columns = matrices.back().sizes[1];
  SmallVector<View, 4> tiles;
  for (auto [product, layout, matrix] :
       llvm::zip(dispatch.products, dispatch.layouts, matrices)) {
    View left = matrix.slice(0, first, count);
    depth = depth + left.sizes[1];
    if (layout == pairsLayout)
      left.strides[0] = left.sizes[1] = floorDiv(left.sizes[1], 2);
    words.push_back(left);
    appendWeight(l, words, product, layout, unit);
    // What is common to rounded rows starts their buffer.
    words.push_back(
        readsRoundedRows(product)
            ? Argument(View::getDense(left.buffer, left.element, {}))
            : Absent{0});
    tiles.push_back(View::getDense(nullptr, elementOf(product->getResult(0)),
                                   {count, columns}));
  }
  for (const View &matrix : matrices.drop_front(products)) {
    tiles.push_back(matrix.slice(0, first, count));
    words.append({tiles.back(), getByteWidth(matrix.element)});
  }
  words[0] = KernelName{
      l.getLibrary().addFormula(dispatch.formula, tiles, /*isTiled=*/true)};
  l.launch("weftLinear", words, count * columns * depth,
           matrices.back().buffer);
}

static View computeProducts(Lowering &l, const Dispatch &dispatch,
                            VectorUnit unit) {
  SmallVector<View, 4> matrices;
  for (auto [op, layout] : llvm::zip_equal(dispatch.products, dispatch.layouts))
    matrices.push_back(viewLeftMatrix(l, op, layout));
  for (Value input :
       llvm::drop_begin(dispatch.formula.inputs, dispatch.products.size()))
    matrices.push_back(l.asMatrix(l.getView(input)));
  Value result = dispatch.root->getResult(0);
  View output = l.allocateLike(result);
  matrices.push_back(l.asMatrix(output));
  l.computeRows(result, matrices.back(),
                [&](const SizeExpr &first, const SizeExpr &count) {
                  launchProducts(l, dispatch, unit, matrices, first, count);
                });
  return output;
}

//===----------------------------------------------------------------------===//
// Other ops
//===----------------------------------------------------------------------===//

static View rank(Lowering &l, TopKOp op) {
  Type element = elementOf(op.getInput());
  View input = l.withDenseRows(l.asMatrix(l.getView(op.getInput())));
  View result = l.allocateLike(op);
  l.launch(element.isF32()   ? "weftTopKF32"
           : element.isF64() ? "weftTopKF64"
                             : "weftTopKI64",
           {input, l.asMatrix(result), op.getSmallest()}, product(input.sizes),
           result.buffer);
  return result;
}

static View reduceRows(Lowering &l, ReduceOp op) {
  // A copy would cost more than the kernel gains.
  if (!l.getView(op.getInput()).hasDenseRows()) {
    l.generate(op);
    return l.getBoundView(op);
  }
  View input = l.asMatrix(l.getView(op.getInput()));
  View result = l.allocateLike(op);
  l.launch("weftReduceRows",
           {input, result.getAddress(),
            (op.getCombiner() == Combiner::Max) -
                (op.getCombiner() == Combiner::Min)},
           product(input.sizes), result.buffer);
  return result;
}

static View multiply(Lowering &l, MatmulOp op) {
  Arguments words;
  auto addOperand = [&](const View &view) {
    ArrayRef<SizeExpr> shape = view.sizes;
    words.push_back(
        shape.size() <= 4
            ? withRank4(view)
            : l.reshape(view, joinShapes(product(shape.drop_back(3)),
                                         shape.take_back(3))));
  };
  View left = l.getView(op.getLhs());
  addOperand(left);
  addOperand(l.getView(op.getRhs()));
  View result = l.allocate(left.element, l.getShape(op));
  addOperand(result);
  l.launch("weftMatmul", words, product(result.sizes) * left.sizes.back(),
           result.buffer);
  return result;
}

static View attend(Lowering &l, AttentionOp op, const Dispatch &dispatch) {
  bool joins = llvm::is_contained(dispatch.layouts, joinedLayout);
  Arguments words;
  words.push_back(l.withDenseRows(l.getView(op.getQuery())));
  Shape scores = l.getShape(op), shape = scores;
  scores.back() = l.getShape(op.getKey())[2];
  SizeExpr keys =
      op.getSharedLength()
          ? minOf(maxOf(l.getSize(op.getLength()), 0), scores.back())
          : scores.back();

  // Narrow keys and values are widened as they are read.
  Value key = skipCacheWidening(op.getKey()),
        value = skipCacheWidening(op.getValue());
  if (elementOf(key) != elementOf(value) || !l.hasView(key) ||
      !l.hasView(value))
    std::tie(key, value) = std::pair(op.getKey(), op.getValue());
  for (Value operand : {key, value})
    words.push_back(l.withDenseRows(l.getView(operand).slice(2, 0, keys)));
  words.emplace_back(llvm::to_underlying(getFormat(elementOf(key))));
  for (Value term : {Value(op.getMask()), Value(op.getBias())}) {
    if (term)
      words.push_back(l.getView(term).broadcast(scores));
    else
      words.push_back(Absent{4});
  }
  scores.back() = keys;
  for (Value vector : {Value(op.getSinks()), op.getRowLengths()})
    words.push_back(vector ? Argument(l.getView(vector)) : Absent{1});

  auto isEven = [](const SizeExpr &size) {
    return floorDiv(size, 2) * 2 == size;
  };
  View keyView = l.getView(key);
  bool isPaired = llvm::is_contained(dispatch.layouts, pairsLayout) &&
                  elementOf(key).isBF16() && keyView.hasDenseRows() &&
                  isEven(keyView.sizes[3]) &&
                  llvm::all_of(ArrayRef(keyView.strides).drop_back(), isEven);

  // Heads lie side by side, as the projection that follows wants them.
  std::swap(shape[1], shape[2]);
  View result = l.allocate(elementOf(op), shape).transpose({0, 2, 1, 3});
  words.push_back(result);
  constexpr int64_t unlimited = int64_t(1) << 48;
  words.insert(
      words.end(),
      {toReal(op.getScale().convertToDouble()),
       toReal(op.getSoftcap() ? op.getSoftcap()->convertToDouble() : 0),
       toReal(op.getFillValue()),
       std::min<int64_t>(op.getWindow().value_or(unlimited), unlimited) - 1,
       op.getCausal() ? 0 : unlimited, op.getNanGuard(), isPaired, joins});
  if (joins)
    for (Value joined : {key, value})
      for (Value part : joined.getDefiningOp()->getOperands())
        words.push_back(l.withDenseRows(l.getView(part)));
  l.launch("weftAttention", words, product(scores) * shape.back(),
           result.buffer);
  return result;
}

static View normalize(Lowering &l, NormOp op) {
  Arguments words;
  words.push_back(l.withDenseRows(l.asMatrix(l.getView(op.getInput()))));
  View result = l.allocateLike(op);
  words.push_back(l.asMatrix(result));
  for (Value vector : {Value(op.getScale()), Value(op.getBias())})
    words.push_back(vector ? Argument(l.asDense(l.getView(vector)).getAddress())
                           : Absent{0});
  words.insert(words.end(), {toReal(op.getEpsilon().convertToDouble()),
                             op.getKind() == NormKind::Layer});
  l.launch("weftNorm", words, product(result.sizes), result.buffer);
  return result;
}

static View rotate(Lowering &l, RopeOp op) {
  Shape shape = l.getShape(op);
  View input = withRank4(l.withDenseRows(l.getView(op.getInput())));
  // Rows are visited in the order in which a projection wrote them.
  bool swaps = input.strides[1] != 0 &&
               (input.strides[2] - input.strides[1]).isNonNegative();
  SmallVector<int64_t> order = {0, 1 + swaps, 2 - swaps, 3};

  Arguments words;
  words.push_back(input.transpose(order));
  for (Value table : {op.getCos(), op.getSin()})
    words.push_back(
        withRank4(l.withDenseRows(l.getView(table))).transpose(order));
  View result = l.allocate(input.element, shape);
  words.push_back(withRank4(result).transpose(order));
  words.insert(words.end(),
               {op.getWidth(), op.getLayout() == RopeLayout::Interleaved,
                op.getReversed()});
  l.launch("weftRope", words, product(shape), result.buffer);
  return result;
}

static View launch(Lowering &l, const Dispatch &dispatch, VectorUnit unit) {
  if (!dispatch.products.empty())
    return computeProducts(l, dispatch, unit);
  if (dispatch.kernel == "conv")
    return convolve(l, dispatch, unit);
  return llvm::TypeSwitch<Operation *, View>(dispatch.root)
      .Case([&](AttentionOp op) { return attend(l, op, dispatch); })
      // The attention that reads it fills it.
      .Case([&](ConcatOp op) { return l.allocateLike(op); })
      .Case([&](EmbeddingOp op) {
        return lookUp(l, op, dispatch.layouts.front(), unit);
      })
      .Case([&](FakeQuantizeOp op) { return round(l, op, unit); })
      .Case([&](MatmulOp op) { return multiply(l, op); })
      .Case([&](NormOp op) { return normalize(l, op); })
      .Case([&](ReduceOp op) { return reduceRows(l, op); })
      .Case([&](RopeOp op) { return rotate(l, op); })
      .Case([&](TopKOp op) { return rank(l, op); });
}

void cpu::lowerTunedKernel(Lowering &lowering, const Dispatch &dispatch,
                           VectorUnit unit) {
  if (auto experts = dyn_cast<MoeOp>(dispatch.root))
    return lowerExperts(lowering, experts, unit);
  if (isa<StatefulOp>(dispatch.root))
    return lowerStateKernel(lowering, dispatch.root);
  lowering.bind(dispatch.root->getResult(0), launch(lowering, dispatch, unit));
}
