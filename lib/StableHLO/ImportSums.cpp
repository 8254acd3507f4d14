//===- ImportSums.cpp - Rules for products and reductions -----------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Source.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "weft/Analysis/Matchers.h"

using namespace mlir;
using namespace mlir::weft;
using namespace mlir::weft::hlo;

static Shape pick(ArrayRef<SizeExpr> shape, ArrayRef<int64_t> axes) {
  return llvm::map_to_vector<4>(axes,
                                [&](int64_t axis) { return shape[axis]; });
}

template <typename... Lists>
static Axes join(const Lists &...lists) {
  Axes all;
  (llvm::append_range(all, lists), ...);
  return all;
}

//===----------------------------------------------------------------------===//
// Products
//===----------------------------------------------------------------------===//

namespace {
struct Side {
  Side(Source &s, size_t operand, StringRef side) : tensor(s.inputs[operand]) {
    auto read = [&](StringRef kind) {
      return s.getAxes(("dot_dimension_numbers." + side + kind).str(),
                       rankOf(tensor));
    };
    batch = read("_batching_dimensions");
    summed = read("_contracting_dimensions");
    free = getOtherAxes(rankOf(tensor), batch, summed);
    s.lacks(llvm::size(join(batch, summed, free)) == rankOf(tensor));
  }

  Value tensor;
  Axes batch, summed, free;
};
} // namespace

/// Returns true for a constant or an argument, however it is arranged.
static bool mayBeWeight(Value tensor) {
  while (
      isa_and_present<CastOp, ReshapeOp, TransposeOp>(tensor.getDefiningOp()))
    tensor = tensor.getDefiningOp()->getOperand(0);
  return isa<BlockArgument>(tensor) ? typeOf(tensor).hasStaticShape()
                                    : isConstantData(tensor);
}

static bool followsSoftmax(Value tensor, int depth = 6) {
  Operation *op = tensor.getDefiningOp();
  if (auto quotient = dyn_cast_if_present<DivOp>(op))
    return quotient.getLhs().getDefiningOp<ExpOp>();
  return depth > 0 &&
         isa_and_present<CastOp, MulOp, ReshapeOp, SelectOp, TransposeOp>(op) &&
         llvm::any_of(op->getOperands(), [&](Value operand) {
           return followsSoftmax(operand, depth - 1);
         });
}

/// Returns the order of the result's axes in which a product of activations is
/// meant: that of the probabilities among its factors, or of the transposes
/// that follow it. JAX's einsum hides that by the order of the factors.
static Axes findMeantOrder(Source &s, const Side &lhs, const Side &rhs) {
  int64_t firstOfRhs = lhs.batch.size() + lhs.free.size(),
          rank = firstOfRhs + rhs.free.size();
  for (const Side *side : {&lhs, &rhs}) {
    if (!followsSoftmax(side->tensor))
      continue;
    Axes own = join(side->batch, side->free), order;
    for (int64_t axis : getOtherAxes(rankOf(side->tensor), side->summed)) {
      int64_t place = llvm::find(own, axis) - own.begin();
      order.push_back(side == &rhs && place >= llvm::size(rhs.batch)
                          ? place + lhs.free.size()
                          : place);
    }
    // The values' last axis gives the columns.
    Axes others = getOtherAxes(rank, order);
    return others.empty() ? order
                          : join(ArrayRef(others).drop_back(), order,
                                 ArrayRef(others).take_back());
  }
  // Scales and masks may come before the transpose, or between two.
  Axes order = llvm::to_vector(llvm::seq(rank));
  for (Operation *op = s.op; op->getNumResults() == 1;) {
    // A softmax may take its maximum before the transpose.
    auto users = llvm::filter_to_vector(op->getUsers(), [](Operation *user) {
      return user->getName().stripDialect() != "reduce";
    });
    if (users.size() != 1)
      break;
    op = users.front();
    StringRef name = op->getName().stripDialect();
    Axes next =
        name == "transpose"
            ? Source{op, {}, s.b, s.sizes, s.apply}.getInts("permutation")
            : Axes();
    if (llvm::size(next) == rank && isPermutationVector(next))
      order = applyPermutation(order, next);
    else if (!llvm::is_contained(
                 {"add", "convert", "divide", "multiply", "select", "tanh"},
                 name))
      break;
  }
  // A group of one head gives no rows. The scale may hide that it goes away.
  Shape sizes = joinShapes(pick(s.b.shape(lhs.tensor), lhs.batch),
                           pick(s.b.shape(lhs.tensor), lhs.free),
                           pick(s.b.shape(rhs.tensor), rhs.free));
  if (rank > 2 && sizes[order[rank - 2]] == 1 &&
      order[rank - 3] >= llvm::size(lhs.batch))
    std::swap(order[rank - 2], order[rank - 3]);
  return order;
}

/// Multiplies so that the result has its axes in `order`. The last two are the
/// rows and the columns, and a factor is repeated along others that it lacks.
/// Returns null if those two belong to one factor.
static Value multiplyInOrder(TensorBuilder &b, const Side &lhs, const Side &rhs,
                             ArrayRef<int64_t> order) {
  int64_t shared = lhs.batch.size(), firstOfRhs = shared + lhs.free.size();
  auto findAxis = [&](const Side &side,
                      int64_t place) -> std::optional<int64_t> {
    if (place < shared)
      return side.batch[place];
    if ((place < firstOfRhs) != (&side == &lhs))
      return std::nullopt;
    return side.free[place - (place < firstOfRhs ? shared : firstOfRhs)];
  };
  if (order.size() < 2 || *llvm::min_element(order.take_back(2)) < shared ||
      (order.back() < firstOfRhs) == (order.end()[-2] < firstOfRhs))
    return nullptr;
  auto arrange = [&](const Side &side, int64_t place, bool isLeft) {
    Shape sizes = b.shape(side.tensor), outer;
    Axes axes, own = {*findAxis(side, place)};
    for (int64_t other : order.drop_back(2)) {
      std::optional<int64_t> axis = findAxis(side, other);
      outer.push_back(axis ? sizes[*axis] : 1);
      if (axis)
        axes.push_back(*axis);
    }
    SizeExpr depth = product(pick(sizes, side.summed));
    return isLeft ? b.reshape(
                        b.transpose(side.tensor, join(axes, own, side.summed)),
                        joinShapes(outer, {sizes[own[0]], depth}))
                  : b.reshape(
                        b.transpose(side.tensor, join(axes, side.summed, own)),
                        joinShapes(outer, {depth, sizes[own[0]]}));
  };
  bool swaps = order.back() < firstOfRhs;
  Value left = arrange(swaps ? rhs : lhs, order.end()[-2], /*isLeft=*/true);
  return b.transpose(b.matmul(left, arrange(swaps ? lhs : rhs, order.back(),
                                            /*isLeft=*/false)),
                     invertPermutationVector(order));
}

/// Merges the axes of the right factor into one matrix for each entry of the
/// batch. A weight goes to the right, and keeps the order of its summed axes.
static Value multiplyMerged(TensorBuilder &b, Side lhs, Side rhs) {
  bool swaps = mayBeWeight(lhs.tensor) && !mayBeWeight(rhs.tensor);
  if (swaps)
    std::swap(lhs, rhs);
  Axes pairs = llvm::to_vector(llvm::seq<int64_t>(rhs.summed.size()));
  llvm::sort(pairs, [&](int64_t first, int64_t second) {
    return rhs.summed[first] < rhs.summed[second];
  });
  Shape left = b.shape(lhs.tensor), right = b.shape(rhs.tensor);
  Shape batch = pick(left, lhs.batch), rows = pick(left, lhs.free),
        columns = pick(right, rhs.free);
  SizeExpr depth = product(pick(left, lhs.summed));
  Value input = b.reshape(
      b.transpose(lhs.tensor, join(lhs.batch, lhs.free,
                                   applyPermutation(lhs.summed, pairs))),
      joinShapes(batch,
                 batch.empty() && !rows.empty() ? rows : Shape{product(rows)},
                 depth));
  Value matrix =
      b.reshape(b.transpose(rhs.tensor,
                            join(rhs.batch, applyPermutation(rhs.summed, pairs),
                                 rhs.free)),
                joinShapes(batch, {depth, product(columns)}));
  Value result =
      b.reshape(b.matmul(input, matrix), joinShapes(batch, rows, columns));
  Axes order = llvm::to_vector(llvm::seq(rankOf(result)));
  if (swaps)
    std::rotate(order.begin() + batch.size(),
                order.begin() + batch.size() + rows.size(), order.end());
  return b.transpose(result, order);
}

static Value importDot(Source &s) {
  TensorBuilder &b = s.b;
  Side lhs(s, 0, "lhs"), rhs(s, 1, "rhs");
  Type element = s.getElement();
  if (s.lacks(lhs.batch.size() == rhs.batch.size() &&
              lhs.summed.size() == rhs.summed.size() && !element.isInteger(1) &&
              !isStorageType(element)))
    return nullptr;
  for (auto [left, right] : llvm::zip_equal(join(lhs.batch, lhs.summed),
                                            join(rhs.batch, rhs.summed)))
    b.assumeEqual(b.size(lhs.tensor, left), b.size(rhs.tensor, right));
  Type common = element;
  for (Type other : {elementOf(lhs.tensor), elementOf(rhs.tensor)})
    common = other.getIntOrFloatBitWidth() > common.getIntOrFloatBitWidth()
                 ? other
                 : common;
  for (Side *side : {&lhs, &rhs})
    side->tensor = b.cast(side->tensor, common);
  Value result =
      lhs.batch.empty() && (mayBeWeight(lhs.tensor) || mayBeWeight(rhs.tensor))
          ? Value()
          : multiplyInOrder(b, lhs, rhs, findMeantOrder(s, lhs, rhs));
  return b.cast(result ? result : multiplyMerged(b, lhs, rhs), element);
}

/// Returns the axes that a layout such as "b, 0, 1, f" gives the two letters,
/// and then the numbers.
static Axes readLayout(Source &s, StringRef text, StringRef first,
                       StringRef second, int64_t rank) {
  SmallVector<StringRef> words;
  llvm::SplitString(text, words, ", ");
  Axes order;
  for (int64_t i : llvm::seq(rank))
    order.push_back(llvm::find(words, i == 0   ? first.str()
                                      : i == 1 ? second.str()
                                               : std::to_string(i - 2)) -
                    words.begin());
  s.lacks(llvm::size(words) == rank && !llvm::is_contained(order, rank));
  return order;
}

static Value importConvolution(Source &s) {
  TensorBuilder &b = s.b;
  Value input = s.inputs[0], filter = s.inputs[1];
  int64_t rank = rankOf(input), spatial = rank - 2;
  if (spatial < 1 || rankOf(filter) != rank ||
      !typeOf(filter).hasStaticShape() || !isa<FloatType>(s.getElement()))
    return nullptr;
  std::string text = s.getText("dimension_numbers");
  StringRef rest = text;
  auto next = [&](StringRef first, StringRef second) {
    StringRef layout;
    std::tie(layout, rest) = rest.split('[').second.split(']');
    return readLayout(s, layout, first, second, rank);
  };
  Axes inputOrder = next("b", "f"), filterOrder = next("o", "i"),
       resultOrder = next("b", "f");
  SmallVector<int64_t> strides = s.getInts("window_strides", spatial, 1),
                       gaps = s.getInts("lhs_dilation", spatial, 1),
                       dilations = s.getInts("rhs_dilation", spatial, 1);
  Shape padding = s.inputs.size() > 2
                      ? s.getSizes(s.inputs[2], 2 * spatial)
                      : llvm::to_vector_of<SizeExpr, 4>(
                            s.getInts("padding", 2 * spatial, 0));
  int64_t groups = s.getInts("feature_group_count", 1, 1)[0];
  if (s.lacks(s.getInts("batch_group_count", 1, 1)[0] == 1 &&
              !StringRef(s.getText("window_reversal")).contains("true")))
    return nullptr;
  input = b.transpose(b.cast(input, s.getElement()), inputOrder);
  for (int64_t i : llvm::seq(spatial))
    input = pad(b, input, b.scalarLike(input, 0), i + 2, padding[2 * i],
                padding[2 * i + 1], gaps[i] - 1);
  Value result =
      b.create<ConvOp>(s.getElement(), input,
                       b.transpose(b.cast(filter, s.getElement()), filterOrder),
                       strides, dilations, groups);
  return b.hasFailed()
             ? nullptr
             : b.transpose(result, invertPermutationVector(resultOrder));
}

//===----------------------------------------------------------------------===//
// Reductions
//===----------------------------------------------------------------------===//

std::optional<Combiner> hlo::matchCombiner(Region &region) {
  if (!region.hasOneBlock() || region.getNumArguments() != 2 ||
      !llvm::hasNItems(region.front(), 2))
    return std::nullopt;
  Operation &op = region.front().front();
  if (op.getNumOperands() != 2 ||
      !std::is_permutation(op.operand_begin(), op.operand_end(),
                           region.args_begin()) ||
      !llvm::equal(region.front().back().getOperands(), op.getResults()))
    return std::nullopt;
  bool isBoolean = getElementTypeOrSelf(op.getOperand(0)).isInteger(1);
  return llvm::StringSwitch<std::optional<Combiner>>(
             op.getName().getStringRef())
      .Case("stablehlo.add", isBoolean ? Combiner::Max : Combiner::Add)
      .Case("stablehlo.multiply", Combiner::Mul)
      .Case("stablehlo.minimum", Combiner::Min)
      .Case("stablehlo.maximum", Combiner::Max)
      .Case("stablehlo.and",
            isBoolean ? std::optional(Combiner::Min) : std::nullopt)
      .Case("stablehlo.or",
            isBoolean ? std::optional(Combiner::Max) : std::nullopt)
      .Default(std::nullopt);
}

/// Lets `combine` work on numbers of the result's type, and then adds the
/// initial value.
static Value
reduceWith(Source &s, Region *body,
           function_ref<Value(Combiner, Value input, Value initial)> combine) {
  TensorBuilder &b = s.b;
  std::optional<Combiner> combiner = body ? matchCombiner(*body) : std::nullopt;
  if (s.lacks(combiner && rankOf(s.inputs[1]) == 0 &&
              !isStorageType(s.getElement())))
    return nullptr;
  Type element =
      s.getElement().isInteger(1) ? b.getBuilder().getI8Type() : s.getElement();
  Value initial = b.cast(s.inputs[1], element);
  Value result = combine(*combiner, b.cast(s.inputs[0], element), initial);
  Value neutral = b.constant(DenseElementsAttr::get(
      typeOf(initial), getIdentityAttr(*combiner, element)));
  if (getSplat(initial) != getSplat(neutral))
    result = b.map(getScalarKind(*combiner), {result, initial});
  return b.cast(result, s.getElement());
}

static Region *findBody(Source &s) {
  if (s.op->getNumRegions() == 1)
    return &s.op->getRegion(0);
  auto called = dyn_cast_if_present<ArrayAttr>(s.get("called_computations"));
  auto name = called && called.size() == 1
                  ? dyn_cast<FlatSymbolRefAttr>(called[0])
                  : nullptr;
  auto function =
      name ? s.op->getParentOfType<ModuleOp>().lookupSymbol<func::FuncOp>(name)
           : nullptr;
  return function ? &function.getBody() : nullptr;
}

static Value reduceAway(TensorBuilder &b, Combiner combiner, Value input,
                        Axes axes) {
  llvm::sort(axes);
  Shape rest = pick(b.shape(input), getOtherAxes(rankOf(input), axes));
  return axes.empty() ? input
                      : b.reshape(b.reduce(combiner, input, axes), rest);
}

static Value importReduce(Source &s) {
  Axes axes = s.getAxes("dimensions", rankOf(s.inputs[0]));
  return reduceWith(s, findBody(s), [&](Combiner combiner, Value input, Value) {
    return reduceAway(s.b, combiner, input, axes);
  });
}

static Value importReduceWindow(Source &s) {
  TensorBuilder &b = s.b;
  size_t rank = rankOf(s.inputs[0]);
  auto read = [&](size_t operand, StringRef name, size_t count,
                  int64_t fallback) {
    return s.inputs.size() == 7 ? s.getSizes(s.inputs[operand], count)
                                : llvm::to_vector_of<SizeExpr, 4>(
                                      s.getInts(name, count, fallback));
  };
  Shape taps = read(2, "window_dimensions", rank, 1),
        strides = read(3, "window_strides", rank, 1),
        gaps = read(4, "base_dilations", rank, 1),
        dilations = read(5, "window_dilations", rank, 1),
        padding = read(6, "padding", 2 * rank, 0), shape = b.shape(s.inputs[0]);
  // A running total is a window of the whole axis, which starts before it.
  auto isRunning = [&](size_t i, bool isBackward) {
    return taps[i] != 1 && b.areEqual(taps[i], shape[i]) && strides[i] == 1 &&
           gaps[i] == 1 && dilations[i] == 1 &&
           b.areEqual(padding[2 * i + isBackward], shape[i] - 1) &&
           padding[2 * i + !isBackward] == 0;
  };
  for (size_t i : llvm::seq(rank))
    s.lacks(strides[i].getConstant() > 0 && gaps[i].getConstant() > 0 &&
            dilations[i].getConstant() > 0 &&
            (taps[i].getConstant() > 0 || isRunning(i, false) ||
             isRunning(i, true)));
  return reduceWith(s, findBody(s), [&](Combiner combiner, Value x, Value) {
    Value neutral = b.constant(
        DenseElementsAttr::get(typeOf(x).clone(ArrayRef<int64_t>()),
                               getIdentityAttr(combiner, elementOf(x))));
    for (size_t i : llvm::seq(rank)) {
      if (bool isBackward = isRunning(i, true);
          isBackward || isRunning(i, false)) {
        auto turn = [&](Value rows) {
          return isBackward ? b.slice(rows, i, shape[i] - 1, shape[i], -1)
                            : rows;
        };
        x = b.create<ScanOp>(elementOf(x), combiner,
                             b.moveAxis(turn(x), i, rank - 1));
        x = turn(b.moveAxis(x, rank - 1, i));
        continue;
      }
      x = pad(b, x, neutral, i, padding[2 * i], padding[2 * i + 1],
              *gaps[i].getConstant() - 1);
      if (taps[i] != 1 || strides[i] != 1)
        x = reduceAway(b, combiner,
                       b.windows(x, i, *taps[i].getConstant(),
                                 *strides[i].getConstant(),
                                 *dilations[i].getConstant()),
                       {static_cast<int64_t>(i + 1)});
    }
    return x;
  });
}

/// Returns true if the body keeps, of two pairs of a value and an index, that
/// with a NaN, or else the better value, or else the lower index.
static bool picksBest(Source &s, bool wantsLargest) {
  TensorBuilder &b = s.b;
  Type value = elementOf(s.inputs[0]), index = elementOf(s.inputs[1]);
  SmallVector<double> numbers = {0, 1};
  if (isa<FloatType>(value))
    numbers.push_back(NAN);
  auto getScore = [&](double number) {
    return std::isnan(number) ? 2 : wantsLargest ? number : -number;
  };
  for (double lhs : numbers)
    for (double rhs : numbers)
      for (int first : {0, 1}) {
        // Either of two NaNs will do, as the order of a reduction is open.
        if (std::isnan(lhs) && std::isnan(rhs))
          continue;
        SmallVector<Value> kept =
            s.apply(s.op->getRegion(0),
                    {b.scalar(value, lhs), b.scalar(index, first),
                     b.scalar(value, rhs), b.scalar(index, !first)});
        const KnownTensor *known =
            kept.size() == 2 ? s.sizes.evaluator.evaluate(kept[1]) : nullptr;
        int best = getScore(lhs) == getScore(rhs)  ? 0
                   : getScore(lhs) > getScore(rhs) ? first
                                                   : !first;
        if (!known || known->getIntegers() != SmallVector<int64_t>{best})
          return false;
      }
  return true;
}

SmallVector<Value> hlo::importArgMax(Source &s) {
  TensorBuilder &b = s.b;
  if (s.inputs.size() != 4 || s.op->getNumRegions() != 1 ||
      s.op->getNumResults() != 2)
    return {};
  Value input = s.inputs[0];
  int64_t axis = s.getAxis("dimensions", rankOf(input)),
          last = rankOf(input) - 1;
  Operation *counter = s.op->getOperand(1).getDefiningOp();
  if (s.lacks(counter && counter->getName().getStringRef().ends_with("iota") &&
              s.op->getResult(0).use_empty() &&
              Source{counter, {}, b, s.sizes, s.apply}.getInts(
                  "iota_dimension") == Axes{axis} &&
              getSplat(s.inputs[3]) == 0.0))
    return {};
  bool wantsLargest = picksBest(s, /*wantsLargest=*/true);
  if (!wantsLargest && !picksBest(s, /*wantsLargest=*/false))
    return {};
  Value neutral = b.constant(DenseElementsAttr::get(
      RankedTensorType::get({}, elementOf(input)),
      getIdentityAttr(wantsLargest ? Combiner::Max : Combiner::Min,
                      elementOf(input))));
  if (elementOf(input).isInteger(1))
    neutral = b.scalarLike(input, !wantsLargest);
  if (getSplat(s.inputs[2]) != getSplat(neutral))
    return {};
  // Weft ranks NaN above all numbers, so floats are negated for the smallest.
  bool negates = !wantsLargest && isa<FloatType>(elementOf(input));
  Value rows = b.moveAxis(elementOf(input).isInteger(1)
                              ? b.cast(input, b.getBuilder().getI8Type())
                              : input,
                          axis, last);
  Value best = b.squeeze(
      b.topK(negates ? b.neg(rows) : rows, 1, !wantsLargest && !negates), last);
  // No op reads the values.
  return {b.broadcast(b.scalarLike(input, 0), b.shape(best)),
          b.cast(best, elementOf(s.op->getResult(1)))};
}

void hlo::addSumRules(Rules &rules) {
  rules["convolution"] = {2, importConvolution};
  rules["dot_general"] = {2, importDot};
  rules["dynamic_conv"] = {3, importConvolution};
  rules["dynamic_reduce_window"] = {7, importReduceWindow};
  rules["reduce"] = {2, importReduce};
  rules["reduce_window"] = {2, importReduceWindow};
}
