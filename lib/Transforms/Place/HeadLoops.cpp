//===- HeadLoops.cpp - The loops of a chunked head ------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "HeadLoops.h"
#include "Parts.h"
#include "Vocabulary.h"
#include "weft/Analysis/Matchers.h"

using namespace mlir;
using namespace mlir::weft;

/// Returns `count` columns of the logits, for an input that is wide already.
static Value project(TensorBuilder &b, LMHeadOp head, Value input,
                     const SizeExpr &start, const SizeExpr &count) {
  Type wide = elementOf(input);
  auto cut = [&](Value whole, int64_t axis) {
    return whole
               ? b.cast(b.slice(skipWidening(whole), axis, start, count), wide)
               : whole;
  };
  Value weight = cut(head.getWeight(), head.getTransposed() ? 0 : 1),
        bias = cut(head.getBias(), 0);
  Value logits =
      b.create<LMHeadOp>(wide, input, weight, bias, head.getTransposedAttr(),
                         head.getScaleAttr(), head.getSoftcapAttr());
  return b.cast(logits, elementOf(head));
}

Value weft::buildWholeLogits(TensorBuilder &b, LMHeadOp head, int64_t columns) {
  Shape shape = b.shape(head);
  Value input = b.widen(head.getInput());
  Value blank = b.broadcast(b.scalarLike(head, 0), shape);
  return b.forEachSlice(
      shape.back(), columns, blank,
      [&](const SizeExpr &start, const SizeExpr &count, ValueRange logits) {
        Value part = project(b, head, input, start, count);
        return SmallVector<Value>{
            b.insert(logits[0], part, shape.size() - 1, start)};
      })[0];
}

AllGatherOp weft::findVocabularyGather(LMHeadOp head) {
  auto gather = dyn_cast_if_present<AllGatherOp>(getSoleUser(head));
  if (!gather || gather.getAxis() != rankOf(head) - 1)
    return nullptr;
  int64_t next = 0, tokens = gather.getType().getShape().back();
  for (ArrayRef<int64_t> held : getPartition(gather).positions)
    for (int64_t token : held)
      if (token != (next < tokens ? next++ : Partition::zero))
        return nullptr;
  return gather;
}

/// Returns `matrix[row, columns[row, i]]`.
static Value takeColumns(TensorBuilder &b, Value matrix, Value columns) {
  return b.gather(matrix, {b.iotaAlong(b.size(matrix, 0), 0, 2), columns}, 0);
}

/// Returns the columns of the `count` largest entries in each row.
static Value rank(TensorBuilder &b, Value matrix, const SizeExpr &count,
                  bool prefersLast) {
  if (!prefersLast)
    return b.topK(matrix, count, /*smallest=*/false);
  SizeExpr last = b.size(matrix, 1) - 1;
  Value reversed = b.slice(matrix, 1, last, last + 1, /*step=*/-1);
  return b.sub(b.fromSize(last), b.topK(reversed, count, /*smallest=*/false));
}

namespace {
class Summariser {
public:
  Summariser(TensorBuilder &b, LMHeadOp head, const LogitUses &uses,
             TileSize tile)
      : b(b), head(head), uses(uses), tile(tile) {}

  LogitSummary build();

private:
  using Update = function_ref<void(const SizeExpr &start, const SizeExpr &count,
                                   LogitSummary &)>;

  LogitSummary start(const SizeExpr &rows);
  LogitSummary loop(const SizeExpr &length, int64_t step, LogitSummary summary,
                    Update update);
  LogitSummary summariseRows(Value input, const SizeExpr &row);
  LogitSummary summariseShard();
  Value joinRanks(Value matrix);
  LogitSummary merge(LogitSummary summary);
  Value getShift(Value peak);
  void addExponentials(LogitSummary &summary, Value logits);
  void addRanking(LogitSummary &summary, size_t index, Value logits,
                  const SizeExpr &column);
  Value pick(Value picked, Value columns, Value logits, const SizeExpr &column);

  TensorBuilder &b;
  LMHeadOp head;
  const LogitUses &uses;
  TileSize tile;
  AllGatherOp gather = findVocabularyGather(head);
  /// The token of this rank's first column, and how many columns are no
  /// padding.
  SizeExpr firstToken = 0, tokens = b.shape(head).back();
};
} // namespace

/// Returns the summary of no columns.
LogitSummary Summariser::start(const SizeExpr &rows) {
  auto fill = [&](double value, const SizeExpr &columns) {
    return b.broadcast(b.scalar(uses.getElementType(), value), {rows, columns});
  };
  LogitSummary summary;
  summary.peak = uses.needsPeak ? fill(-HUGE_VAL, 1) : nullptr;
  summary.total = uses.needsTotal ? fill(0, 1) : nullptr;
  for (const LogitUses::Ranking &ranking : uses.rankings) {
    summary.best.push_back(fill(-HUGE_VAL, ranking.count));
    // A rank without tokens must name one that a tie would give anyway.
    int64_t place = gather && ranking.prefersLast
                        ? gather.getType().getShape().back() - 1
                        : 0;
    summary.places.push_back(
        b.broadcast(b.fromSize(place), {rows, ranking.count}));
  }
  for (Value columns : uses.pickedColumns)
    summary.picked.push_back(fill(0, b.size(columns, 1)));
  return summary;
}

LogitSummary Summariser::loop(const SizeExpr &length, int64_t step,
                              LogitSummary summary, Update update) {
  auto read = [&] {
    return llvm::to_vector_of<Value>(
        llvm::make_pointee_range(summary.getMembers()));
  };
  auto assign = [&](ValueRange values) {
    for (auto [member, value] : llvm::zip_equal(summary.getMembers(), values))
      *member = value;
  };
  assign(b.forEachSlice(
      length, step, read(),
      [&](const SizeExpr &first, const SizeExpr &count, ValueRange state) {
        assign(state);
        update(first, count, summary);
        return read();
      }));
  return summary;
}

/// While all logits are -inf, any finite shift will do.
Value Summariser::getShift(Value peak) {
  Value isFinite =
      b.lt(b.map(ScalarKind::Abs, peak), b.scalarLike(peak, HUGE_VAL));
  return b.select(isFinite, peak, b.scalarLike(peak, 0));
}

void Summariser::addExponentials(LogitSummary &summary, Value logits) {
  Value before = summary.peak;
  summary.peak = b.max(before, b.reduce(Combiner::Max, logits, 1));
  if (!summary.total)
    return;
  Value shift = getShift(summary.peak);
  auto weigh = [&](Value x) { return b.map(ScalarKind::Exp, b.sub(x, shift)); };
  Value earlier = b.mul(summary.total, weigh(before));
  summary.total = b.add(earlier, b.reduce(Combiner::Add, weigh(logits), 1));
}

void Summariser::addRanking(LogitSummary &summary, size_t index, Value logits,
                            const SizeExpr &column) {
  auto [op, count, prefersLast] = uses.rankings[index];
  Value places = rank(b, logits, minOf(count, b.size(logits, 1)), prefersLast);
  Value best = takeColumns(b, logits, places);
  places = b.add(places, b.fromSize(firstToken + column));

  // Entries that no column has filled yet go last, and so lose every tie. A
  // single one stands for column 0.
  SizeExpr filled = count == 1 ? 1 : minOf(column, count);
  auto join = [&, count = count](Value earlier, Value added) {
    Value front = b.slice(earlier, 1, 0, filled);
    return b.concat({front, added, b.slice(earlier, 1, filled, count - filled)},
                    1);
  };
  best = join(summary.best[index], best);
  places = join(summary.places[index], places);
  Value winners = rank(b, best, count, prefersLast);
  summary.best[index] = takeColumns(b, best, winners);
  summary.places[index] = takeColumns(b, places, winners);
}

Value Summariser::pick(Value picked, Value columns, Value logits,
                       const SizeExpr &column) {
  Value offset = b.sub(columns, b.fromSize(firstToken + column)),
        zero = b.fromSize(0);
  Value isHere =
      b.both(b.le(zero, offset), b.lt(offset, b.fromSize(b.size(logits, 1))));
  Value found = takeColumns(b, logits, b.select(isHere, offset, zero));
  return b.select(isHere, found, picked);
}

LogitSummary Summariser::summariseRows(Value input, const SizeExpr &row) {
  SizeExpr rows = b.size(input, 0);
  auto columns = llvm::map_to_vector(uses.pickedColumns, [&](Value all) {
    return b.slice(all, 0, row, rows);
  });
  input = b.widen(input);
  auto addTile = [&](const SizeExpr &column, const SizeExpr &count,
                     LogitSummary &summary) {
    Value logits = uses.adjust(b, project(b, head, input, column, count), row,
                               firstToken + column);
    if (summary.peak)
      addExponentials(summary, logits);
    for (size_t index = 0; index < uses.rankings.size(); ++index)
      addRanking(summary, index, logits, column);
    for (auto [picked, wanted] : llvm::zip_equal(summary.picked, columns))
      picked = pick(picked, wanted, logits, column);
  };
  return loop(tokens, tile.columns, start(rows), addTile);
}

LogitSummary Summariser::summariseShard() {
  Shape shape = b.shape(head.getInput());
  SizeExpr rows = product(ArrayRef(shape).drop_back());
  // Rounding comes last, so that the product can read the integers.
  auto rounding = head.getInput().getDefiningOp<FakeQuantizeOp>();
  auto round = [&](Value matrix) {
    return rounding ? b.create<FakeQuantizeOp>(
                          elementOf(matrix), matrix, rounding.getNarrowType(),
                          rounding.getBlockAttr(), rounding.getThresholdAttr())
                    : matrix;
  };
  Value input = b.reshape(rounding ? rounding.getInput() : head.getInput(),
                          {rows, shape.back()});
  if ((tile.rows - rows).isNonNegative())
    return summariseRows(round(input), 0);
  auto addRows = [&](const SizeExpr &row, const SizeExpr &count,
                     LogitSummary &summary) {
    LogitSummary part =
        summariseRows(round(b.slice(input, 0, row, count)), row);
    for (auto [all, some] :
         llvm::zip_equal(summary.getMembers(), part.getMembers()))
      *all = b.insert(*all, *some, 0, row);
  };
  return loop(rows, tile.rows, start(rows), addRows);
}

/// Puts the matrices of all ranks side by side.
Value Summariser::joinRanks(Value matrix) {
  int64_t width = typeOf(matrix).getDimSize(1),
          ranks = gather.getParts().size();

  Partition inOrder;
  for (int64_t rank : llvm::seq(ranks))
    inOrder.positions.push_back(
        llvm::to_vector(llvm::seq(rank * width, (rank + 1) * width)));
  return buildAllGather(b, matrix, {1, inOrder}, ranks * width);
}

LogitSummary Summariser::merge(LogitSummary summary) {
  if (summary.peak) {
    Value peaks = joinRanks(summary.peak);
    summary.peak = b.reduce(Combiner::Max, peaks, 1);
    if (summary.total) {
      Value weights =
          b.map(ScalarKind::Exp, b.sub(peaks, getShift(summary.peak)));
      summary.total =
          b.reduce(Combiner::Add, b.mul(joinRanks(summary.total), weights), 1);
    }
  }
  for (auto [ranking, best, places] :
       llvm::zip_equal(uses.rankings, summary.best, summary.places)) {
    Value all = joinRanks(best),
          winners = rank(b, all, ranking.count, ranking.prefersLast);
    best = takeColumns(b, all, winners);
    places = takeColumns(b, joinRanks(places), winners);
  }
  // One rank has each picked logit, and the others have 0.
  for (Value &picked : summary.picked)
    picked = b.squeeze(
        b.reduce(Combiner::Add, joinRanks(b.unsqueeze(picked, 1)), 1), 1);
  return summary;
}

LogitSummary Summariser::build() {
  if (!gather)
    return summariseShard();
  int64_t columns = *tokens.getConstant(),
          all = gather.getType().getShape().back();
  SmallVector<int64_t> starts, counts;
  for (int64_t rank : llvm::seq<int64_t>(gather.getParts().size())) {
    starts.push_back(rank * columns);
    counts.push_back(std::clamp<int64_t>(all - rank * columns, 0, columns));
  }
  firstToken = b.toSize(buildPerRank(b, starts));
  if (!llvm::all_equal(counts) || counts[0] != columns)
    tokens = b.toSize(buildPerRank(b, counts));
  return merge(summariseShard());
}

LogitSummary weft::buildSummary(TensorBuilder &b, LMHeadOp head,
                                const LogitUses &uses, TileSize tile) {
  return Summariser(b, head, uses, tile).build();
}
