//===- Kernels.cpp - Launches of the kernels that read no weights ---------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Kernels.h"
#include "../Native/State.h"
#include "Packing.h"
#include "weft/Analysis/Matchers.h"
#include "weft/Dialect/TensorBuilder.h"

using namespace mlir;
using namespace mlir::weft;
using namespace mlir::weft::cuda;
using exec::Dispatch;
using exec::Lowering;
using exec::View;

/// The kernels widen floats as they read them.
static View viewNarrow(Lowering &l, Value tensor) {
  Value narrow = native::skipCacheWidening(tensor);
  return l.getView(l.hasView(narrow) ? narrow : tensor);
}

//===----------------------------------------------------------------------===//
// Composite ops
//===----------------------------------------------------------------------===//

static View attend(Lowering &l, AttentionOp op, Type element) {
  abi::AttentionArguments<Symbolic> a;
  View query = viewNarrow(l, op.getQuery()), key = viewNarrow(l, op.getKey()),
       value = viewNarrow(l, op.getValue());
  Shape shape = l.getShape(op), scores = shape;
  SizeExpr capacity = scores.back() = key.sizes[2];
  SizeExpr keys = op.getSharedLength()
                      ? minOf(maxOf(l.getSize(op.getLength()), 0), capacity)
                      : capacity;
  a.query = query;
  a.key = key.slice(2, 0, keys);
  a.value = value.slice(2, 0, keys);
  if (op.getMask())
    a.mask = l.getView(op.getMask()).broadcast(scores);
  if (op.getBias())
    a.bias = viewNarrow(l, op.getBias()).broadcast(scores);
  if (op.getRowLengths())
    a.lengths = l.getView(op.getRowLengths());
  if (op.getSinks())
    a.sinks = viewNarrow(l, op.getSinks());

  Type type = elementOf(op);
  auto isCopiedWhole = [&](const View &view) {
    return view.element == type && hasAlignedRows(view) &&
           *view.sizes[3].getConstant() * getByteWidth(type) % abi::loadBytes ==
               0;
  };
  a.type = getElement(type);
  a.isQueryAligned = isCopiedWhole(query);
  a.isCacheAligned = isCopiedWhole(key) && isCopiedWhole(value);
  constexpr uint64_t unlimited = 1 << 30;
  a.before = std::min(op.getWindow().value_or(unlimited), unlimited) - 1;
  a.after = op.getCausal() ? 0 : unlimited;
  a.scale = op.getScale().convertToDouble();
  a.softcap = op.getSoftcap() ? op.getSoftcap()->convertToDouble() : 0;
  a.fill = op.getFillValue();
  a.nanGuard = op.getNanGuard();

  // Where the rows give too few blocks to fill a GPU, the keys are split. That
  // follows the cache's capacity, so that every step has the same blocks.
  constexpr int64_t mostSplits = 32;
  abi::AttentionTiles tiles(*key.sizes[3].getConstant(),
                            *value.sizes[3].getConstant(), getByteWidth(type));
  SizeExpr rows = shape[2] * floorDiv(shape[1], key.sizes[1]);
  SizeExpr units = shape[0] * key.sizes[1] * divideUp(rows, tiles.rows);
  SizeExpr splits =
      maxOf(minOf(floorDiv(abi::Status::counterCount, units),
                  minOf(divideUp(capacity, tiles.keys), mostSplits)),
            1);
  a.splits = splits;
  a.partials = l.allocate(Float32Type::get(l.getContext()),
                          minOf(units * splits, abi::Status::counterCount) *
                              minOf(rows, tiles.rows) * (shape[3] + 2));

  // Heads lie side by side, as the projection that follows wants them.
  std::swap(shape[1], shape[2]);
  View result = l.allocate(element, shape).transpose({0, 2, 1, 3});
  a.result = result;
  launch(l, "weftAttention", a, units * splits, result.buffer,
         tiles.getBytes());
  return result;
}

static View normalize(Lowering &l, NormOp op, Type element) {
  abi::NormArguments<Symbolic> a;
  View result = l.allocate(element, l.getShape(op)), rows = l.asMatrix(result);
  a.input = l.asMatrix(viewNarrow(l, op.getInput()));
  a.result = rows;
  if (op.getScale())
    a.scale = viewNarrow(l, op.getScale());
  if (op.getBias())
    a.bias = viewNarrow(l, op.getBias());
  a.epsilon = op.getEpsilon().convertToDouble();
  a.isCentered = op.getKind() == NormKind::Layer;
  int64_t lanes =
      rows.sizes[1].getConstant().value_or(INT64_MAX) <= 8 * abi::warpSize
          ? abi::warpSize
          : abi::blockSize;
  a.lanes = lanes;
  launch(l, "weftNorm", a, countBlocks(rows.sizes[0] * lanes), result.buffer,
         abi::blockWarps * sizeof(float));
  return result;
}

static void rotate(Lowering &l, RopeOp op, const View &result) {
  abi::RopeArguments<Symbolic> a;
  Shape tables = l.getShape(op);
  tables.back() = op.getCos().getType().getShape().back();
  a.input = l.getView(op.getInput());
  a.cos = viewNarrow(l, op.getCos()).broadcast(tables);
  a.sin = viewNarrow(l, op.getSin()).broadcast(tables);
  a.result = result;
  a.width = op.getWidth();
  a.isInterleaved = op.getLayout() == RopeLayout::Interleaved;
  a.isReversed = op.getReversed();
  launch(l, "weftRope", a, countBlocks(product(result.sizes)), result.buffer);
}

//===----------------------------------------------------------------------===//
// Primitives
//===----------------------------------------------------------------------===//

template <typename Arguments>
static void setCombiner(Lowering &l, Arguments &a, Combiner combiner,
                        Type element) {
  TypedAttr identity = getIdentityAttr(combiner, element);
  auto real = dyn_cast<FloatAttr>(identity);
  a.identity = (real ? real.getValue().bitcastToAPInt()
                     : cast<IntegerAttr>(identity).getValue())
                   .getZExtValue();
  a.combine = l.getLibrary().addCombiner(combiner, element);
}

static View reduce(Lowering &l, ReduceOp op) {
  View input = l.getView(op.getInput());
  SmallVector<int64_t> order;
  SizeExpr outer = 1, inner = 1, length = 1;
  for (auto [axis, size] : llvm::enumerate(input.sizes)) {
    if (llvm::is_contained(op.getAxes(), static_cast<int64_t>(axis))) {
      outer = outer * std::exchange(inner, 1);
      length = length * size;
    } else {
      order.push_back(axis);
      inner = inner * size;
    }
  }
  llvm::append_range(order, op.getAxes());
  llvm::sort(order.end() - op.getAxes().size(), order.end());
  input = l.reshape(input.transpose(order), {outer, inner, length});

  // Neighbouring threads are to read neighbouring elements.
  int64_t known = length.getConstant().value_or(INT64_MAX);
  int64_t lanes = input.strides[2] == 1 && known > 8 ? abi::warpSize : 1,
          longest = lanes == 1 ? 256 : 2048;
  auto combine = [&](const View &source, const SizeExpr &each,
                     const SizeExpr &parts) {
    abi::ReduceArguments<Symbolic> a;
    View totals = l.allocate(source.element, {parts, outer * inner});
    a.input = source;
    a.result = totals;
    a.length = each;
    a.lanes = lanes;
    setCombiner(l, a, op.getCombiner(), source.element);
    launch(l, "weftReduce", a, countBlocks(product(totals.sizes) * lanes),
           totals.buffer);
    return totals;
  };
  if (known > 2 * longest) {
    View parts = combine(input, longest, divideUp(length, longest));
    length = parts.sizes[0];
    input = parts.transpose({1, 0}).broadcast({1, outer * inner, length});
  }
  return View::getDense(combine(input, length, 1).buffer, input.element,
                        l.getShape(op));
}

static View scan(Lowering &l, ScanOp op) {
  abi::ScanArguments<Symbolic> a;
  View result = l.allocateLike(op), rows = l.asMatrix(result);
  a.input = l.asMatrix(l.getView(op.getInput()));
  a.result = rows;
  setCombiner(l, a, op.getCombiner(), result.element);
  launch(l, "weftScan", a, rows.sizes[0] * minOf(rows.sizes[1], 1),
         result.buffer, abi::blockSize * sizeof(uint64_t));
  return result;
}

static View rank(Lowering &l, TopKOp op) {
  abi::RankArguments<Symbolic> a;
  View input = l.asMatrix(l.getView(op.getInput()));
  SizeExpr rows = input.sizes[0], columns = input.sizes[1],
           count = l.getShape(op).back();
  a.input = input;
  a.count = count;
  a.smallest = op.getSmallest();
  // No GPU has the memory for a longer row.
  int64_t longest = columns.getConstant().value_or(int64_t(1) << 35);
  for (int64_t width = 1;; width *= abi::mergedRuns) {
    int64_t merged = width * abi::mergedRuns;
    View next = l.allocate(
        elementOf(op), {rows, merged >= longest ? count
                                                : divideUp(columns, merged) *
                                                      minOf(count, merged)});
    a.width = width;
    a.next = next;
    launch(l, "weftRank", a,
           countBlocks(rows * divideUp(columns, width) * minOf(count, width)),
           next.buffer);
    if (merged >= longest)
      return View::getDense(next.buffer, next.element, l.getShape(op));
    a.previous = next;
  }
}

static View scatter(Lowering &l, ScatterOp op) {
  l.checkIndices(op);
  abi::ScatterArguments<Symbolic> a;
  View result = l.copy(l.getView(op.getInput())),
       indices = l.getView(op.getIndices().front());
  SizeExpr count = product(indices.sizes),
           width = product(ArrayRef(result.sizes).drop_front());
  View rows = l.reshape(result, {result.sizes[0], width});
  a.indices = l.reshape(indices, count);
  a.result = rows;
  if (std::optional<Combiner> combiner = op.getCombiner()) {
    a.combine = l.getLibrary().addCombiner(*combiner, result.element);
  } else {
    View owners = l.allocate(indices.element, result.sizes[0]);
    a.owners = owners;
    for (auto step :
         {abi::ScatterStep::ClearOwners, abi::ScatterStep::FindOwners}) {
      a.step = step;
      launch(l, "weftScatter", a, countBlocks(count), owners.buffer);
    }
  }
  a.step = abi::ScatterStep::Update;
  a.updates = l.reshape(l.getView(op.getUpdates()), {count, width});
  launch(l, "weftScatter", a, countBlocks(count * width), result.buffer);
  return result;
}

View cuda::lowerOtherKernel(Lowering &l, const Dispatch &dispatch) {
  auto rope = dyn_cast<RopeOp>(dispatch.first);
  if (auto insert = dyn_cast<InsertOp>(dispatch.root))
    return l.insert(insert, [&](const View &place) {
      if (rope)
        return rotate(l, rope, place);
      auto views =
          llvm::map_to_vector<4>(dispatch.formula.inputs,
                                 [&](Value input) { return l.getView(input); });
      views.push_back(place);
      l.launch(dispatch.formula, views);
    });

  Value value = dispatch.root->getResult(0);
  return llvm::TypeSwitch<Operation *, View>(dispatch.first)
      .Case([&](AttentionOp op) { return attend(l, op, elementOf(value)); })
      .Case([&](NormOp op) { return ::normalize(l, op, elementOf(value)); })
      .Case([&](RopeOp op) {
        View result = l.allocateLike(value);
        rotate(l, op, result);
        return result;
      })
      .Case([&](ConcatOp op) {
        auto parts = llvm::map_to_vector(
            op.getInputs(), [&](Value part) { return l.getView(part).buffer; });
        return View::getDense(native::join(l, parts), elementOf(op),
                              l.getShape(op));
      })
      .Case([&](ReduceOp op) { return reduce(l, op); })
      .Case([&](ScanOp op) { return scan(l, op); })
      .Case([&](ScatterOp op) { return scatter(l, op); })
      .Case([&](TopKOp op) { return rank(l, op); });
}
