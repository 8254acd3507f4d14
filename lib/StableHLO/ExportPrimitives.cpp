//===- ExportPrimitives.cpp - The ops that compute, in StableHLO ----------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Exporter.h"
#include "weft/Analysis/Matchers.h"
#include "weft/Dialect/Placement.h"
#include "weft/StableHLO/StableHLO.h"
#include "weft/Weights/Weights.h"

using namespace mlir;
using namespace mlir::weft;
using namespace mlir::weft::hlo;
using Kind = ScalarKind;

static SmallVector<int64_t> getRange(int64_t first, int64_t end) {
  return llvm::to_vector(llvm::seq(first, end));
}

//===----------------------------------------------------------------------===//
// Scalars and data
//===----------------------------------------------------------------------===//

static StringRef getOperator(Kind kind) {
  static const DenseMap<Kind, StringRef> renamed = {
      {Kind::Neg, "negate"},
      {Kind::Exp, "exponential"},
      {Kind::Sin, "sine"},
      {Kind::Cos, "cosine"},
      {Kind::Erf, "chlo.erf"},
      {Kind::Sigmoid, "logistic"},
      {Kind::Round, "round_nearest_even"},
      {Kind::Sub, "subtract"},
      {Kind::Mul, "multiply"},
      {Kind::Div, "divide"},
      {Kind::Rem, "remainder"},
      {Kind::Pow, "power"},
      {Kind::Min, "minimum"},
      {Kind::Max, "maximum"}};
  return renamed.lookup_or(kind, stringifyScalarKind(kind));
}

Value Exporter::translate(ElementwiseOp op) {
  Value result = op->getResult(0);
  Values operands = get(op->getOperands());
  auto fill = [&](double number) {
    return w.broadcast(w.scalar(getNumberAttr(elementOf(operands[0]), number)),
                       shape(result));
  };
  Kind kind = op.getScalarKind();
  if (kind == Kind::Eq || kind == Kind::Lt || kind == Kind::Le)
    return w.compare(stringifyScalarKind(kind).upper(), operands[0],
                     operands[1]);
  if (kind == Kind::Cast)
    return elementOf(result).isInteger(1)
               ? w.compare("NE", operands[0], fill(0))
               : w.convert(operands[0], getType(result));
  if (kind == Kind::Atan)
    return w.map("atan2", {operands[0], fill(1)});
  if (kind == Kind::Abs && elementOf(result).isUnsignedInteger())
    return operands[0];
  return w.map(getOperator(kind), operands);
}

Value Exporter::addWeightArgument(RankedTensorType type, StringRef name) {
  Value &argument = weightArguments[name];
  if (!argument) {
    (void)target.insertArgument(
        target.getNumArguments(), type,
        builder.getDictionaryAttr(
            {{weightArgumentAttrName, builder.getStringAttr(name)}}),
        w.loc);
    argument = target.getArguments().back();
  }
  return argument;
}

Value Exporter::translate(WeightOp op) {
  if (role == EntryWithWeightArguments)
    return addWeightArgument(op.getType(), op.getWeightName());
  return w.constant(makeDenseAttr(op.getType(), getBytes(op.getValue())));
}

//===----------------------------------------------------------------------===//
// Layout
//===----------------------------------------------------------------------===//

Value Exporter::translate(ReshapeOp op) {
  return shape(op) == shape(op.getInput())
             ? get(op.getInput())
             : w.reshape(get(op.getInput()), shape(op));
}

Value Exporter::translate(BroadcastOp op) {
  return w.broadcast(get(op.getInput()), shape(op),
                     getRange(rankOf(op) - rankOf(op.getInput()), rankOf(op)));
}

Value Exporter::translate(TransposeOp op) {
  return w.create("transpose", get(op.getInput()), getType(op),
                  {{"permutation", w.ints(op.getPermutation())}});
}

Value Exporter::translate(SliceOp op) {
  int64_t axis = op.getAxis(), step = op.getStep();
  Shape sliced = shape(op), starts(sliced.size());
  starts[axis] = size(op.getStart());
  if (step > 0)
    return w.slice(get(op.getInput()), starts, sliced, axis, step);
  starts[axis] = maxOf(starts[axis] + maxOf(sliced[axis] - 1, 0) * step, 0);
  Value forwards = w.slice(get(op.getInput()), starts, sliced, axis, -step);
  return w.create("reverse", forwards, forwards.getType(),
                  {{"dimensions", w.ints(axis)}});
}

Value Exporter::translate(InsertOp op) {
  Values operands = {get(op.getInput()), get(op.getPart())};
  for (int64_t axis : llvm::seq(rankOf(op)))
    operands.push_back(axis == op.getAxis() ? get(op.getStart())
                                            : w.getSize(0));
  return w.create("dynamic_update_slice", operands, operands[0].getType());
}

Value Exporter::translate(ConcatOp op) {
  return w.create("concatenate", get(op.getInputs()), getType(op),
                  {{"dimension", w.integer(op.getAxis())}});
}

//===----------------------------------------------------------------------===//
// Indices
//===----------------------------------------------------------------------===//

Value Exporter::stackIndices(Value input, ValueRange indices, int64_t axis) {
  Shape batch = shape(indices[0]), column = joinShapes(batch, SizeExpr(1));
  Values columns;
  for (Value index : indices) {
    Value given = get(index),
          length = w.broadcast(w.getSize(shape(input)[axis++]), batch);
    Value isNegative = w.compare("LT", given, w.broadcast(w.getSize(0), batch));
    columns.push_back(w.reshape(
        w.map("select", {isNegative, w.map("add", {given, length}), given}),
        column));
  }
  column.back() = indices.size();
  return indices.size() == 1
             ? columns[0]
             : w.create("concatenate", columns,
                        getTensorType(column, builder.getI64Type()),
                        {{"dimension", w.integer(batch.size())}});
}

Value Exporter::translate(GatherOp op) {
  int64_t axis = op.getAxis(), batchRank = rankOf(op.getIndices()[0]);
  SmallVector<int64_t> indexed = getRange(axis, axis + op.getIndices().size()),
                       offsets = getRange(0, axis);
  offsets.append(getRange(axis + batchRank, rankOf(op)));
  Shape window = shape(op.getInput());
  std::fill_n(window.begin() + axis, indexed.size(), 1);
  NamedAttribute numbers("dimension_numbers",
                         w.numbers("gather",
                                   {{"offset_dims", offsets},
                                    {"collapsed_slice_dims", indexed},
                                    {"start_index_map", indexed}},
                                   batchRank));
  Values operands = {get(op.getInput()),
                     stackIndices(op.getInput(), op.getIndices(), axis)};
  if (llvm::all_of(window, std::mem_fn(&SizeExpr::getConstant)))
    return w.create("gather", operands, getType(op),
                    {numbers, {"slice_sizes", w.ints(getStaticShape(window))}});
  operands.push_back(w.getSizes(window));
  return w.create("dynamic_gather", operands, getType(op), numbers);
}

Value Exporter::translate(ScatterOp op) {
  int64_t batchRank = rankOf(op.getIndices()[0]);
  SmallVector<int64_t> indexed = getRange(0, op.getIndices().size());
  Attribute numbers = w.numbers(
      "scatter",
      {{"update_window_dims", getRange(batchRank, rankOf(op.getUpdates()))},
       {"inserted_window_dims", indexed},
       {"scatter_dims_to_operand_dims", indexed}},
      batchRank);
  Value input = get(op.getInput());
  Operation *scatter = w.createOp(
      "scatter",
      {input, stackIndices(op.getInput(), op.getIndices(), 0),
       get(op.getUpdates())},
      input.getType(), {{"scatter_dimension_numbers", numbers}}, /*regions=*/1);
  w.fillCombiner(scatter->getRegion(0), elementOf(op), op.getCombiner());
  return scatter->getResult(0);
}

Value Exporter::translate(TopKOp op) {
  Shape rows = shape(op.getInput());
  int64_t last = rows.size() - 1;
  Values operands = {get(op.getInput()), w.iota(rows, last)};
  Operation *sort =
      w.createOp("sort", operands, ValueRange(operands).getTypes(),
                 {{"dimension", w.integer(last)},
                  {"is_stable", builder.getBoolAttr(true)}},
                 /*regions=*/1);
  Type value = getTensorType({}, elementOf(op.getInput())),
       index = getTensorType({}, builder.getI64Type());
  w.fill(sort->getRegion(0), {value, value, index, index},
         [&](ValueRange pairs) -> Values {
           Value large = pairs[op.getSmallest()],
                 small = pairs[!op.getSmallest()];
           // NaN is larger than any number.
           Value isLarger = w.map("not", w.compare("LE", large, small));
           return {w.map("and", {isLarger, w.compare("EQ", small, small)})};
         });
  return w.slice(sort->getResult(1), Shape(rows.size()), shape(op));
}

//===----------------------------------------------------------------------===//
// Sums
//===----------------------------------------------------------------------===//

Value Exporter::reduce(Combiner combiner, Value input, ArrayRef<int64_t> axes,
                       ArrayRef<SizeExpr> rest) {
  Type element = elementOf(input);
  Operation *op = w.createOp(
      "reduce", {input, w.scalar(getIdentityAttr(combiner, element))},
      getTensorType(rest, element), {{"dimensions", w.ints(axes)}},
      /*regions=*/1);
  w.fillCombiner(op->getRegion(0), element, combiner);
  return op->getResult(0);
}

Value Exporter::translate(ReduceOp op) {
  Shape rest;
  for (auto [axis, length] : llvm::enumerate(shape(op)))
    if (!llvm::is_contained(op.getAxes(), static_cast<int64_t>(axis)))
      rest.push_back(length);
  return w.reshape(
      reduce(op.getCombiner(), get(op.getInput()), op.getAxes(), rest),
      shape(op));
}

Value Exporter::translate(ScanOp op) {
  Value input = get(op.getInput()),
        neutral = w.scalar(getIdentityAttr(op.getCombiner(), elementOf(op)));
  Shape rows = shape(op);
  int64_t rank = rows.size();
  std::optional<int64_t> length = rows.back().getConstant();
  // A window must have a static size, so each place otherwise masks a copy of
  // its row.
  if (!(length > 0)) {
    Shape square = joinShapes(rows, rows.back());
    SmallVector<int64_t> places = getRange(0, rank);
    ++places.back();
    Value isEarlier =
        w.compare("LE", w.iota(square, rank), w.iota(square, rank - 1));
    return reduce(
        op.getCombiner(),
        w.map("select", {isEarlier, w.broadcast(input, square, places),
                         w.broadcast(neutral, square)}),
        rank, rows);
  }
  SmallVector<int64_t> window(rank, 1), padding(2 * rank);
  window.back() = *length;
  padding[2 * rank - 2] = *length - 1;
  Operation *scan = w.createOp(
      "reduce_window", {input, neutral}, input.getType(),
      {{"window_dimensions", w.ints(window)},
       {"padding",
        builder.getI64TensorAttr(padding).reshape(
            RankedTensorType::get({rank, 2}, builder.getI64Type()))}},
      /*regions=*/1);
  w.fillCombiner(scan->getRegion(0), elementOf(op), op.getCombiner());
  return scan->getResult(0);
}

/// By default, GPUs and TPUs round the factors of an f32 product.
static NamedAttribute getFullPrecision(Writer &w) {
  return {
      "precision_config",
      w.parse(
          "[#stablehlo<precision HIGHEST>, #stablehlo<precision HIGHEST>]")};
}

Value Exporter::translate(MatmulOp op) {
  Value matrix = skipBroadcast(op.getRhs());
  int64_t rank = rankOf(op);
  bool isShared =
      rankOf(matrix) == 2 &&
      ArrayRef(shape(op.getRhs())).take_back(2) == ArrayRef(shape(matrix));
  SmallVector<int64_t> batch = getRange(0, isShared ? 0 : rank - 2);
  Attribute numbers =
      w.numbers("dot", {{"lhs_batching_dimensions", batch},
                        {"rhs_batching_dimensions", batch},
                        {"lhs_contracting_dimensions", rank - 1},
                        {"rhs_contracting_dimensions", llvm::size(batch)}});
  return w.create(
      "dot_general", {get(op.getLhs()), get(isShared ? matrix : op.getRhs())},
      getType(op), {{"dot_dimension_numbers", numbers}, getFullPrecision(w)});
}

Value Exporter::translate(ConvOp op) {
  SmallVector<int64_t> spatial = getRange(0, op.getStrides().size());
  Attribute layout = w.parse(
      llvm::formatv("#stablehlo.conv<[b, f, {0}]x[o, i, {0}]->[b, f, {0}]>",
                    llvm::make_range(spatial.begin(), spatial.end())));
  return w.create("convolution", get(op->getOperands()), getType(op),
                  {{"dimension_numbers", layout},
                   {"window_strides", w.ints(op.getStrides())},
                   {"rhs_dilation", w.ints(op.getDilations())},
                   {"feature_group_count", w.integer(op.getGroups())},
                   {"batch_group_count", w.integer(1)},
                   getFullPrecision(w)});
}

//===----------------------------------------------------------------------===//
// Ranks, each of which is a replica
//===----------------------------------------------------------------------===//

/// No groups stand for all replicas.
Attribute Exporter::getReplicaGroups() {
  int64_t ranks = getShardCount(source);
  return builder.getI64TensorAttr(getRange(0, ranks))
      .reshape(RankedTensorType::get({ranks > 0, ranks}, builder.getI64Type()));
}

/// `stackShards` has given each rank one position of the first axis.
Value Exporter::translate(ShardOp op) {
  // Each rank is given only its own part of a weight.
  if (auto weight = op.getInput().getDefiningOp<WeightOp>();
      weight && role == EntryWithWeightArguments)
    return addWeightArgument(op.getType(), weight.getWeightName());
  Values operands(rankOf(op) + 1, w.getSize(0));
  operands[0] = get(op.getInput());
  operands[1] = w.convert(
      w.create(
          "replica_id", {},
          getTensorType({}, builder.getIntegerType(32, /*isSigned=*/false))),
      operands[1].getType());
  Shape part = shape(op);
  if (llvm::all_of(part, std::mem_fn(&SizeExpr::getConstant)))
    return w.create("dynamic_slice", operands, getType(op),
                    {{"slice_sizes", w.ints(getStaticShape(part))}});
  Values columns =
      llvm::map_to_vector(llvm::drop_begin(operands), [&](Value start) {
        return w.reshape(start, SizeExpr(1));
      });
  Value lengths = w.getSizes(part),
        first = w.create("concatenate", columns, lengths.getType(),
                         {{"dimension", w.integer(0)}});
  return w.create("real_dynamic_slice",
                  {operands[0], first, w.map("add", {first, lengths}),
                   w.getSizes(Shape(part.size(), 1))},
                  getType(op));
}

Value Exporter::translate(AllGatherOp op) {
  return w.create("all_gather", get(op.getInput()), getType(op),
                  {{"all_gather_dim", w.integer(op.getAxis())},
                   {"replica_groups", getReplicaGroups()}});
}

Value Exporter::translate(AllReduceOp op) {
  Value input = get(op.getInput()),
        wide = w.convert(
            input, typeOf(input).clone(getAccumulatorType(elementOf(op))));
  Operation *sum =
      w.createOp("all_reduce", wide, wide.getType(),
                 {{"replica_groups", getReplicaGroups()}}, /*regions=*/1);
  w.fillCombiner(sum->getRegion(0), elementOf(wide), Combiner::Add);
  return w.convert(sum->getResult(0), input.getType());
}
