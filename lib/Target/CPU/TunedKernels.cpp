//===- TunedKernels.cpp - Calls of the runtime's kernels ------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The words of each launch follow a struct in lib/Runtime/Kernels.
//
//===----------------------------------------------------------------------===//

#include "Scheduler.h"

#include "QuantizedMatrix.h"
#include "weft/Transforms/Matchers.h"

using namespace mlir;
using namespace mlir::weft;
using namespace mlir::weft::cpu;
using runtime::WeightFormat;

static View withRank4(const View &view) {
  return view.broadcast(joinShapes(Shape(4 - view.getRank(), 1), view.sizes));
}

static void appendAbsentView(std::vector<Word> &words, int64_t rank) {
  words.insert(words.end(), 1 + 2 * rank, 0);
}

bool Scheduler::appendPacked(std::vector<Word> &words,
                             const WeightSource &source, bool inPairs) {
  auto append = [&](const PackedWeight &packed, ArrayRef<SizeExpr> shape) {
    schedule.buffers.push_back(packed.buffer);
    words.emplace_back(llvm::to_underlying(packed.format));
    appendView(words, View::getDense(schedule.buffers.size() - 1,
                                     elementOf(source.matrix), shape));
    words.emplace_back(source.firstColumn ? getSize(source.firstColumn) : 0);
    words.emplace_back(llvm::bit_cast<int64_t>(packed.layout));
    return true;
  };
  if (std::optional<QuantizedMatrix> narrow = QuantizedMatrix::match(source))
    return append(narrow->pack(unit),
                  {narrow->getDepth(), narrow->getColumns()});
  if (!views.contains(source.matrix))
    return false;
  View matrix = getView(source.matrix);
  if (source.isTransposed)
    matrix = matrix.transpose({1, 0});
  if (schedule.buffers[matrix.buffer].kind != Buffer::Constant ||
      ShapedType::isDynamicShape(getStaticShape(
          joinShapes(matrix.offset, matrix.sizes, matrix.strides))))
    return false;
  return append(
      packWeight(schedule.buffers[matrix.buffer], matrix, unit, inPairs),
      {floorDiv(matrix.sizes[0], 1 + inPairs), matrix.sizes[1]});
}

void Scheduler::appendWeight(std::vector<Word> &words, LinearOp op) {
  if (appendPacked(words, findProductSource(op), multipliesPairs(op)))
    return;
  View matrix = getView(op.getWeight());
  words.emplace_back(llvm::to_underlying(WeightFormat::Strided));
  appendView(words, op.getTransposed() ? matrix.transpose({1, 0}) : matrix);
  words.insert(words.end(), {0, 0});
}

View Scheduler::lookUp(EmbeddingOp op) {
  checkIndices(op);
  std::vector<Word> words;
  appendPacked(words, findWeightSource(op),
               unit.hasFastBF16Dot && tied.canBeInPairs(op));
  words.push_back(Word::getAddress(asDense(getView(op.getIds()))));
  View result = allocate(elementOf(op), getShape(op));
  appendView(words, asMatrix(result));
  schedule.steps.emplace_back(Launch{
      "weftEmbedding", words, product(result.sizes) * 16, result.buffer});
  return result;
}

void Scheduler::roundRows(FakeQuantizeOp op) {
  std::vector<Word> words;
  View input = withDenseRows(asMatrix(getView(op.getInput())));
  appendView(words, input);
  int64_t depth = op.getType().getShape().back(), block = getRoundingBlock(op);
  double threshold =
      op.getThreshold() ? op.getThreshold()->convertToDouble() : HUGE_VAL;
  int64_t rowBytes =
      runtime::RoundedRow(depth, block, threshold < HUGE_VAL).bytes;
  int64_t headerBytes = runtime::Rounding::getBytes(depth);
  View all = allocate(Builder(op).getI8Type(),
                      input.sizes[0] * rowBytes + headerBytes);
  words.insert(words.end(),
               {Word::getAddress(all), block, Word::getReal(threshold)});
  schedule.steps.emplace_back(
      Launch{"weftRoundRows", words, product(input.sizes), all.buffer});
  roundedRows.insert(
      {op,
       View{all.buffer, all.element, headerBytes, input.sizes, {rowBytes, 1}}});
}

std::optional<View> Scheduler::rank(TopKOp op) {
  Type element = elementOf(op.getInput());
  std::string kernel = element.isF32()                 ? "weftTopKF32"
                       : element.isF64()               ? "weftTopKF64"
                       : element.isSignlessInteger(64) ? "weftTopKI64"
                                                       : "";
  if (!tuned || kernel.empty())
    return std::nullopt;
  std::vector<Word> words;
  View input = withDenseRows(asMatrix(getView(op.getInput())));
  appendView(words, input);
  View result = allocate(elementOf(op), getShape(op));
  appendView(words, asMatrix(result));
  words.emplace_back(op.getSmallest());
  schedule.steps.emplace_back(
      Launch{kernel, words, product(input.sizes), result.buffer});
  return result;
}

std::optional<View> Scheduler::reduceRows(ReduceOp op) {
  bool sums = op.getCombiner() == Combiner::Add;
  if (!tuned || !elementOf(op).isF32() ||
      op.getAxes() != ArrayRef(rankOf(op) - 1) ||
      (!sums && op.getCombiner() != Combiner::Max) ||
      !getView(op.getInput()).hasDenseRows())
    return std::nullopt;
  std::vector<Word> words;
  View input = asMatrix(getView(op.getInput()));
  appendView(words, input);
  View result = allocate(elementOf(op), getShape(op));
  words.insert(words.end(), {Word::getAddress(result), sums});
  schedule.steps.emplace_back(
      Launch{"weftReduceRows", words, product(input.sizes), result.buffer});
  return result;
}

void Scheduler::launchProducts(const Cluster &cluster, ArrayRef<View> matrices,
                               const SizeExpr &first, const SizeExpr &count) {
  std::vector<Word> words = {0, llvm::size(cluster.products),
                             llvm::size(matrices) -
                                 llvm::size(cluster.products)};
  SizeExpr depth = 0, columns = matrices.back().sizes[1];
  SmallVector<View, 4> tiles;
  for (auto [product, matrix] : llvm::zip(cluster.products, matrices)) {
    View left = matrix.slice(0, first, count);
    depth = depth + left.sizes[1];
    if (multipliesPairs(product))
      left.strides[0] = left.sizes[1] = floorDiv(left.sizes[1], 2);
    appendView(words, left);
    appendWeight(words, product);
    // What is common to rounded rows starts their buffer.
    words.emplace_back(0);
    if (roundedRows.contains(product->getOperand(0)))
      words.back().buffer = left.buffer;
    tiles.push_back(
        View::getDense(0, elementOf(product->getResult(0)), {count, columns}));
  }
  for (const View &matrix : matrices.drop_front(cluster.products.size())) {
    tiles.push_back(matrix.slice(0, first, count));
    appendView(words, tiles.back());
    words.emplace_back(getByteWidth(matrix.element));
  }
  words[0].kernel =
      library.addFormula(cluster.formula, tiles, /*isTiled=*/true);
  schedule.steps.emplace_back(Launch{
      "weftLinear", words, count * columns * depth, matrices.back().buffer});
}

View Scheduler::transposeRows(const View &matrix) {
  std::vector<Word> words;
  View result = allocate(matrix.element, matrix.sizes);
  appendView(words, matrix);
  appendView(words, result);
  schedule.steps.emplace_back(
      Launch{"weftTranspose", words, product(result.sizes), result.buffer});
  return result;
}

View Scheduler::viewLeftMatrix(LinearOp op) {
  if (roundedRows.contains(op.getInput()))
    return roundedRows.at(op.getInput());
  if (multipliesPairs(op))
    return asMatrix(asDense(getView(skipWidening(op.getInput()))));
  Value input = op.getInput();
  View matrix = asMatrix(getView(input));
  if (matrix.hasDenseRows())
    return matrix;
  matrix = matrix.strides[0] == 1 ? transposeRows(matrix) : copy(matrix);
  // The linears that follow with the same input share the copy.
  if (input.getParentBlock() == scope)
    views.at(input) = reshape(matrix, getShape(input));
  return matrix;
}

void Scheduler::visitProducts(const Cluster &cluster, Value result) {
  SmallVector<View, 4> matrices;
  for (LinearOp op : cluster.products)
    matrices.push_back(viewLeftMatrix(op));
  for (Value input :
       llvm::drop_begin(cluster.formula.inputs, cluster.products.size()))
    matrices.push_back(asMatrix(getView(input)));
  View output = allocate(elementOf(result), getShape(result));
  views.insert({result, output});
  matrices.push_back(asMatrix(output));
  SizeExpr rows = matrices.back().sizes[0];
  auto sum = dyn_cast_if_present<AllReduceOp>(getSoleUser(result));
  if (!sum || !sum.getRows())
    return launchProducts(cluster, matrices, 0, rows);

  // Each piece is on its way to the other ranks while the next is computed.
  int64_t piece = *sum.getRows();
  SizeExpr first = sizes.createSymbol(sum);
  SizeExpr count = minOf(rows - first, piece);
  schedule.steps.emplace_back(For{first.getAtom()->id, 0, rows, piece});
  launchProducts(cluster, matrices, first, count);
  startAllReduce(matrices.back().slice(0, first, count));
  schedule.steps.emplace_back(EndFor{});
  summed.insert(result);
}

View Scheduler::multiply(MatmulOp op) {
  std::vector<Word> words;
  auto addOperand = [&](const View &view) {
    ArrayRef<SizeExpr> shape = view.sizes;
    appendView(words,
               shape.size() <= 4
                   ? withRank4(view)
                   : reshape(view, joinShapes(product(shape.drop_back(3)),
                                              shape.take_back(3))));
  };
  View left = getView(op.getLhs());
  addOperand(left);
  addOperand(getView(op.getRhs()));
  View result = allocate(left.element, getShape(op));
  addOperand(result);
  schedule.steps.emplace_back(Launch{"weftMatmul", words,
                                     product(result.sizes) * left.sizes.back(),
                                     result.buffer});
  return result;
}

bool Scheduler::joinsParts(AttentionOp op) {
  auto isJoinedFor = [&](Value tensor) {
    auto concat = tensor.getDefiningOp<ConcatOp>();
    return concat && concat.getAxis() == 2 && concat.getInputs().size() == 2 &&
           concat->getBlock() == op->getBlock() &&
           llvm::all_of(concat->getUses(), [&](OpOperand &use) {
             Operation *user =
                 op->getBlock()->findAncestorOpInBlock(*use.getOwner());
             return user == op
                        ? use.getOperandNumber() ==
                              1 + (tensor == op.getValue())
                        : isa<tensor::DimOp>(user) || op->isBeforeInBlock(user);
           });
  };
  auto getPastLength = [&](Value joined) {
    return getShape(joined.getDefiningOp()->getOperand(0))[2];
  };
  return !op.getLength() && isJoinedFor(op.getKey()) &&
         isJoinedFor(op.getValue()) &&
         getPastLength(op.getKey()) == getPastLength(op.getValue());
}

bool Scheduler::multipliesPairs(AttentionOp op) {
  return unit.hasFastBF16Dot &&
         llvm::all_of(op->getOperands().take_front(3), [](Value operand) {
           return elementOf(skipWidening(operand)).isBF16();
         });
}

View Scheduler::attend(AttentionOp op) {
  std::vector<Word> words;
  appendView(words, withDenseRows(getView(op.getQuery())));
  Shape scores = getShape(op), shape = scores;
  scores.back() = getShape(op.getKey())[2];
  SizeExpr keys = op.getLength()
                      ? minOf(maxOf(getSize(op.getLength()), 0), scores.back())
                      : scores.back();

  // Narrow keys and values are widened as they are read.
  Value key = skipWidening(op.getKey()), value = skipWidening(op.getValue());
  if (elementOf(key) != elementOf(value) || !views.contains(key) ||
      !views.contains(value))
    std::tie(key, value) = std::pair(op.getKey(), op.getValue());
  for (Value operand : {key, value})
    appendView(words, withDenseRows(getView(operand).slice(2, 0, keys)));
  words.emplace_back(llvm::to_underlying(getFormat(elementOf(key))));
  for (Value term : {Value(op.getMask()), Value(op.getBias())}) {
    if (term)
      appendView(words, getView(term).broadcast(scores));
    else
      appendAbsentView(words, 4);
  }
  scores.back() = keys;
  if (op.getSinks())
    appendView(words, getView(op.getSinks()));
  else
    appendAbsentView(words, 1);

  auto isEven = [](const SizeExpr &size) {
    return floorDiv(size, 2) * 2 == size;
  };
  View keyView = getView(key);
  bool isPaired = multipliesPairs(op) && elementOf(key).isBF16() &&
                  keyView.hasDenseRows() && isEven(keyView.sizes[3]) &&
                  llvm::all_of(ArrayRef(keyView.strides).drop_back(), isEven);

  // Heads lie side by side, as the projection that follows wants them.
  std::swap(shape[1], shape[2]);
  View result = allocate(elementOf(op), shape).transpose({0, 2, 1, 3});
  appendView(words, result);
  constexpr int64_t unlimited = int64_t(1) << 48;
  words.insert(
      words.end(),
      {Word::getReal(op.getScale().convertToDouble()),
       Word::getReal(op.getSoftcap() ? op.getSoftcap()->convertToDouble() : 0),
       Word::getReal(op.getFillValue()),
       std::min<int64_t>(op.getWindow().value_or(unlimited), unlimited) - 1,
       op.getCausal() ? 0 : unlimited, op.getNanGuard(), isPaired,
       joinsParts(op)});
  if (joinsParts(op))
    for (Value joined : {key, value})
      for (Value part : joined.getDefiningOp()->getOperands())
        appendView(words, withDenseRows(getView(part)));
  schedule.steps.emplace_back(Launch{
      "weftAttention", words, product(scores) * shape.back(), result.buffer});
  return result;
}

View Scheduler::normalize(NormOp op) {
  std::vector<Word> words;
  appendView(words, withDenseRows(asMatrix(getView(op.getInput()))));
  View result = allocate(elementOf(op), getShape(op));
  appendView(words, asMatrix(result));
  for (Value vector : {Value(op.getScale()), Value(op.getBias())})
    words.push_back(vector ? Word::getAddress(asDense(getView(vector)))
                           : Word(0));
  words.insert(words.end(), {Word::getReal(op.getEpsilon().convertToDouble()),
                             op.getKind() == NormKind::Layer});
  schedule.steps.emplace_back(
      Launch{"weftNorm", words, product(result.sizes), result.buffer});
  return result;
}

View Scheduler::rotate(RopeOp op) {
  Shape shape = getShape(op);
  View input = withRank4(withDenseRows(getView(op.getInput())));
  // Rows are visited in the order in which a projection wrote them.
  bool swaps = input.strides[1] != 0 &&
               (input.strides[2] - input.strides[1]).isNonNegative();
  SmallVector<int64_t> order = {0, 1 + swaps, 2 - swaps, 3};

  std::vector<Word> words;
  appendView(words, input.transpose(order));
  for (Value table : {op.getCos(), op.getSin()})
    appendView(words,
               withRank4(withDenseRows(getView(table))).transpose(order));
  View result = allocate(input.element, shape);
  appendView(words, withRank4(result).transpose(order));
  words.insert(words.end(),
               {op.getWidth(), op.getLayout() == RopeLayout::Interleaved,
                op.getReversed()});
  schedule.steps.emplace_back(
      Launch{"weftRope", words, product(shape), result.buffer});
  return result;
}
