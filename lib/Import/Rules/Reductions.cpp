//===- Reductions.cpp - Sums, extremes and softmax ------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "../Axes.h"
#include "../Node.h"

using namespace mlir;
using namespace mlir::weft;
using Kind = ScalarKind;

using Reduction = Value (*)(TensorBuilder &, Value, ArrayRef<int64_t>);

static Value dropAxesUnlessKept(Node &node, Value reduced,
                                ArrayRef<int64_t> axes) {
  if (node.getInt("keepdims", 1))
    return reduced;
  Shape kept;
  for (auto [axis, size] : llvm::enumerate(node.b.shape(reduced)))
    if (!llvm::is_contained(axes, axis))
      kept.push_back(size);
  return node.b.reshape(reduced, kept);
}

static LogicalResult importReduction(Node &node, Reduction reduce) {
  TensorBuilder &b = node.b;
  Value x = node.input(0);
  Type type = elementOf(x);
  if (type.isInteger(1))
    x = b.cast(x, b.getBuilder().getIntegerType(8, /*isSigned=*/false));
  if (isComputed(node, 1)) {
    node.ignore({"noop_with_empty_axes"});
    Shape shape = b.shape(x);
    ComputedAxes named(node, node.input(1), shape.size());
    auto odd = llvm::map_to_vector(llvm::seq(rankOf(x)),
                                   [](int64_t axis) { return 2 * axis + 1; });
    x = b.cast(reduce(b, b.reshape(x, named.separate(shape)), odd), type);
    Shape kept = llvm::map_to_vector<4>(
        odd, [&](int64_t axis) { return b.size(x, axis - 1); });
    return node.give(
        b.reshape(x, node.getInt("keepdims", 1) ? kept : named.drop(shape)));
  }
  SmallVector<int64_t> axes = node.wrapAxes(
      node.getConstants(1, "axes").value_or(SmallVector<int64_t>()), rankOf(x));
  if (!node.getInt("noop_with_empty_axes", 0) && axes.empty())
    axes = llvm::to_vector(llvm::seq(rankOf(x)));
  if (node.hasFailed())
    return failure();
  llvm::sort(axes);
  return node.give(
      dropAxesUnlessKept(node, b.cast(reduce(b, x, axes), type), axes));
}

static Value toReal(TensorBuilder &b, Value x) {
  return isa<FloatType>(elementOf(x)) ? b.widen(x)
                                      : b.cast(x, b.getBuilder().getF64Type());
}

static Value sumOver(TensorBuilder &b, Value x, ArrayRef<int64_t> axes) {
  return b.reduce(Combiner::Add, x, axes);
}

static Value sumSquares(TensorBuilder &b, Value x, ArrayRef<int64_t> axes) {
  x = b.widen(x);
  return sumOver(b, b.mul(x, x), axes);
}

static Value logSumExp(TensorBuilder &b, Value x, ArrayRef<int64_t> axes) {
  x = toReal(b, x);
  Value peak = b.reduce(Combiner::Max, x, axes);
  Value isFinite = b.lt(b.map(Kind::Abs, peak), b.scalarLike(x, HUGE_VAL));
  peak = b.select(isFinite, peak, b.scalarLike(x, 0));
  Value total = sumOver(b, b.map(Kind::Exp, b.sub(x, peak)), axes);
  return b.add(b.map(Kind::Log, total), peak);
}

static Value findExtreme(TensorBuilder &b, Value x, int64_t axis, bool smallest,
                         bool preferLast) {
  int64_t last = rankOf(x) - 1;
  SizeExpr length = b.size(x, axis);
  if (preferLast)
    x = b.slice(x, axis, length - 1, length, -1);
  Value place = b.topK(b.moveAxis(x, axis, last), 1, smallest);
  if (preferLast)
    place = b.sub(b.fromSize(length - 1), place);
  return b.moveAxis(place, last, axis);
}

static LogicalResult importArgExtreme(Node &node, bool smallest) {
  int64_t axis = node.getAxis(0);
  Value place = findExtreme(node.b, node.input(0), axis, smallest,
                            node.getInt("select_last_index", 0));
  return node.give(dropAxesUnlessKept(node, place, axis));
}

static LogicalResult importTopK(Node &node) {
  TensorBuilder &b = node.b;
  int64_t axis = node.getAxis(-1), rank = rankOf(node.input(0));
  node.ignore({"sorted"});
  Shape count =
      node.input(1) ? node.toSizes(node.input(1)) : Shape{node.getInt("k", -1)};
  if (!node.require(count.size() == 1, "it needs one k"))
    return failure();
  b.assumeNonNegative(count[0], "k must not be negative");
  Value rows = b.moveAxis(node.input(0), axis, rank - 1);
  Value places = b.topK(rows, count[0], !node.getInt("largest", 1));
  SmallVector<Value> indices;
  for (int64_t i = 0; i < rank - 1; ++i)
    indices.push_back(b.iotaAlong(b.size(rows, i), i, rank));
  indices.push_back(places);
  return node.give({b.moveAxis(b.gather(rows, indices, 0), rank - 1, axis),
                    b.moveAxis(places, rank - 1, axis)});
}

static LogicalResult importScan(Node &node, Combiner combiner) {
  TensorBuilder &b = node.b;
  Value x = node.input(0);
  AxisCut cut = readAxis(node, x, 1, 0);
  if (node.hasFailed())
    return failure();
  if (!cut.axis.getConstant())
    x = b.reshape(x, {cut.before, cut.length, cut.after});
  int64_t axis = cut.axis.getConstant().value_or(1), last = rankOf(x) - 1;
  x = b.moveAxis(x, axis, last);
  SizeExpr length = b.size(x, last);
  bool isReversed = node.getInt("reverse", 0);
  if (isReversed)
    x = b.slice(x, last, length - 1, length, -1);
  if (node.getInt("exclusive", 0)) {
    Value identity = b.scalarLike(x, combiner == Combiner::Mul);
    x = b.slice(padWith(b, x, last, 1, 0, identity), last, 0, length);
  }
  x = b.create<ScanOp>(elementOf(x), combiner, x);
  if (isReversed)
    x = b.slice(x, last, length - 1, length, -1);
  return node.give(
      b.reshape(b.moveAxis(x, last, axis), b.shape(node.input(0))));
}

/// Before opset 13 these operators work on all axes from `axis` on.
static LogicalResult
importAlongAxis(Node &node, Value (*apply)(TensorBuilder &, Value, int64_t)) {
  TensorBuilder &b = node.b;
  Value x = node.input(0);
  int64_t axis = node.getAxis(node.opset < 13 ? 1 : -1);
  Shape shape = b.shape(x);
  if (node.opset < 13)
    x = b.reshape(x, joinShapes(ArrayRef(shape).take_front(axis),
                                product(ArrayRef(shape).drop_front(axis))));
  return node.give(b.reshape(b.cast(apply(b, x, axis), elementOf(x)), shape));
}

static LogicalResult importAllReduce(Node &node) {
  return node.give(llvm::map_to_vector(node.getInputs(), [&](Value input) {
    return node.b.create<AllReduceOp>(elementOf(input), input, IntegerAttr());
  }));
}

static Value hardmax(TensorBuilder &b, Value x, int64_t axis) {
  Value place =
      findExtreme(b, x, axis, /*smallest=*/false, /*preferLast=*/false);
  return b.eq(place, b.iotaAlong(b.size(x, axis), axis, rankOf(x)));
}

template <Combiner How>
static Value combine(TensorBuilder &b, Value x, ArrayRef<int64_t> axes) {
  return b.reduce(How, x, axes);
}

void weft::addReductionRules(ImportRules &rules) {
  using Axes = ArrayRef<int64_t>;
  auto add = [&](StringRef name, Reduction reduce) {
    rules[name] = {
        1, 0, [reduce](Node &node) { return importReduction(node, reduce); }};
  };
  add("ReduceL1", [](TensorBuilder &b, Value x, Axes axes) {
    return sumOver(b, b.map(Kind::Abs, x), axes);
  });
  add("ReduceL2", [](TensorBuilder &b, Value x, Axes axes) {
    return b.map(Kind::Sqrt, sumSquares(b, toReal(b, x), axes));
  });
  add("ReduceLogSum", [](TensorBuilder &b, Value x, Axes axes) {
    return b.map(Kind::Log, sumOver(b, toReal(b, x), axes));
  });
  add("ReduceLogSumExp", logSumExp);
  add("ReduceMax", combine<Combiner::Max>);
  add("ReduceMean",
      [](TensorBuilder &b, Value x, Axes axes) { return b.mean(x, axes); });
  add("ReduceMin", combine<Combiner::Min>);
  add("ReduceProd", combine<Combiner::Mul>);
  add("ReduceSum", sumOver);
  add("ReduceSumSquare", sumSquares);

  rules["ArgMax"] = {1, 1, [](Node &n) { return importArgExtreme(n, false); }};
  rules["ArgMin"] = {1, 1, [](Node &n) { return importArgExtreme(n, true); }};
  rules["CumProd"] = {2, 1,
                      [](Node &n) { return importScan(n, Combiner::Mul); }};
  rules["CumSum"] = {2, 1,
                     [](Node &n) { return importScan(n, Combiner::Add); }};
  rules["Hardmax"] = {1, 1,
                      [](Node &n) { return importAlongAxis(n, hardmax); }};
  rules["LogSoftmax"] = {1, 1, [](Node &n) {
                           return importAlongAxis(
                               n, [](TensorBuilder &b, Value x, int64_t axis) {
                                 return b.logSoftmax(x, axis);
                               });
                         }};
  rules["Softmax"] = {1, 1, [](Node &node) {
                        return importAlongAxis(
                            node, [](TensorBuilder &b, Value x, int64_t axis) {
                              return b.softmax(x, axis);
                            });
                      }};
  rules["com.microsoft.AllReduce"] = {
      1, 0, importAllReduce, [](const Node &node) {
        return llvm::all_of(node.getInputs(), [](Value input) {
          return input && isa<FloatType>(getElementTypeOrSelf(input));
        });
      }};
  rules["TopK"] = {1, 1, importTopK};
}
