//===- FuseRope.cpp - Finds rotary position embeddings --------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Lanes.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "weft/Dialect/Cleanup.h"
#include "weft/Transforms/GraphRewriter.h"
#include "weft/Transforms/Passes.h"
#include "llvm/ADT/MapVector.h"

namespace mlir::weft {
#define GEN_PASS_DEF_WEFTFUSEROPE
#include "weft/Transforms/Passes.h.inc"
} // namespace mlir::weft

using namespace mlir;
using namespace mlir::weft;

//===----------------------------------------------------------------------===//
// Matching
//===----------------------------------------------------------------------===//

namespace {
/// Lanes of a tensor that may be the result of a rotation.
struct Candidate {
  Value root;
  /// How many trailing axes make up a row.
  int64_t laneRank;
  int64_t begin, count;
};

/// One of the two products that a lane of the result adds up.
struct Term {
  /// A lane of the rotated tensor, with the sign of the whole term.
  Lane data;
  Lane table;
  /// Whether `table` has to be negated, because it brought the term's sign.
  bool flipsTable = false;
};

struct Rotation {
  /// For each lane of the result, the terms with the cosine and the sine.
  SmallVector<Term> straight, turned;
  /// The lanes of the result that form pairs, each with its minus first.
  SmallVector<std::pair<int64_t, int64_t>> pairs;
};

/// A product whose factors have not been told apart yet.
using Product = std::array<Lane, 2>;

class RopeMatcher {
public:
  explicit RopeMatcher(TensorBuilder &b) : tracer(b) {}

  std::optional<Rotation> match(const Candidate &candidate);

  LaneTracer tracer;
  /// Why the candidate is no rotation, if it came close to one.
  std::string reason;

private:
  bool collectProducts(Lane lane, SmallVectorImpl<Product> &products);
  std::optional<Rotation> pairUp(SmallVector<Term> terms);
  void findStoredSign(MutableArrayRef<Term> first, ArrayRef<Term> second);
};
} // namespace

bool RopeMatcher::collectProducts(Lane lane,
                                  SmallVectorImpl<Product> &products) {
  Lane sum = tracer.trace(lane, /*mayRound=*/true).back();
  Operation *op = sum.value.getDefiningOp();
  if (!isa_and_present<AddOp, SubOp>(op))
    return false;
  for (unsigned side : {0, 1}) {
    int sign = side == 1 && isa<SubOp>(op) ? -sum.sign : sum.sign;
    Lane term =
        tracer.trace({op->getOperand(side), sum.width, sum.index, sign}).back();
    auto mul = term.value.getDefiningOp<MulOp>();
    if (!mul || (!products.empty() &&
                 elementOf(mul) != elementOf(products[0][0].value)))
      return false;
    products.push_back({Lane{mul.getLhs(), term.width, term.index, term.sign},
                        Lane{mul.getRhs(), term.width, term.index, term.sign}});
  }
  return true;
}

/// Given the terms of a pair that has no minus, looks for one in a constant
/// table whose two lanes are opposite.
void RopeMatcher::findStoredSign(MutableArrayRef<Term> first,
                                 ArrayRef<Term> second) {
  if (llvm::any_of(llvm::concat<const Term>(first, second),
                   [](const Term &term) {
                     return term.data.sign < 0 || term.flipsTable;
                   }))
    return;
  for (Term &term : llvm::reverse(first)) {
    Lane negated = term.table;
    negated.sign = -1;
    if (tracer.areEqual(
            negated, second[second[0].data.index == term.data.index].table)) {
      term.flipsTable = true;
      term.data.sign = -1;
      return;
    }
  }
}

/// `terms` holds the two terms of each lane in turn.
std::optional<Rotation> RopeMatcher::pairUp(SmallVector<Term> terms) {
  llvm::MapVector<std::pair<int64_t, int64_t>, SmallVector<int64_t, 2>> readers;
  for (size_t lane = 0; lane < terms.size() / 2; ++lane)
    readers[std::minmax(terms[2 * lane].data.index,
                        terms[2 * lane + 1].data.index)]
        .push_back(lane);

  // A weighted sum of two halves is nothing like a rotation.
  bool isSum =
      readers.size() == terms.size() / 2 &&
      llvm::all_of(terms, [](const Term &term) { return term.data.sign > 0; });
  Rotation rotation;
  rotation.straight.resize(terms.size() / 2);
  rotation.turned.resize(terms.size() / 2);
  for (const auto &[sources, lanes] : readers) {
    if (isSum || sources.first == sources.second) {
      reason.clear();
      return std::nullopt;
    }
    if (lanes.size() != 2) {
      reason = llvm::formatv("lane {0} reads lanes {1} and {2}, but no single "
                             "other lane does, so they form no pair",
                             lanes[0], sources.first, sources.second);
      return std::nullopt;
    }
    findStoredSign(MutableArrayRef(terms).slice(2 * lanes[0], 2),
                   ArrayRef(terms).slice(2 * lanes[1], 2));
    SmallVector<int64_t> negative;
    for (int64_t lane : lanes)
      for (int64_t term : {2 * lane, 2 * lane + 1})
        if (terms[term].data.sign < 0)
          negative.push_back(term);
    if (negative.size() != 1) {
      reason = llvm::formatv("lanes {0} and {1} have {2} negated terms between "
                             "them, where a rotation has one",
                             lanes[0], lanes[1], negative.size());
      return std::nullopt;
    }
    // The minus belongs to a sine, and the partner's cosine has the same lane.
    int64_t sine = negative[0], first = sine / 2;
    int64_t second = lanes[lanes[0] == first];
    int64_t cosine =
        2 * second + (terms[2 * second].data.index != terms[sine].data.index);
    rotation.turned[first] = terms[sine];
    rotation.straight[first] = terms[sine ^ 1];
    rotation.straight[second] = terms[cosine];
    rotation.turned[second] = terms[cosine ^ 1];
    rotation.pairs.emplace_back(first, second);
  }
  return rotation;
}

std::optional<Rotation> RopeMatcher::match(const Candidate &candidate) {
  int64_t width = ShapedType::getNumElements(
      typeOf(candidate.root).getShape().take_back(candidate.laneRank));
  SmallVector<Product> products;
  for (int64_t i = 0; i < candidate.count; ++i)
    if (!collectProducts({candidate.root, width, candidate.begin + i},
                         products))
      return std::nullopt;

  Operation *user = candidate.root.getDefiningOp();
  SmallVector<std::array<SmallVector<Lane>, 2>> traces;
  for (const Product &factors : products)
    traces.push_back({tracer.traceRows(factors[0], user),
                      tracer.traceRows(factors[1], user)});
  auto separate = [&](Value source) {
    SmallVector<Term> terms;
    for (auto [factors, trace] : llvm::zip_equal(products, traces)) {
      std::optional<SmallVector<Lane>> left = findInTraces(trace[0], source);
      std::optional<SmallVector<Lane>> right = findInTraces(trace[1], source);
      if (left.has_value() == right.has_value())
        return SmallVector<Term>();
      Lane table = factors[left ? 1 : 0];
      table.sign = 1;
      terms.push_back({left ? left->front() : right->front(), table});
    }
    return terms;
  };

  // The rotated tensor is the nearest one that every product has a lane of.
  for (const Lane &source :
       llvm::concat<const Lane>(traces[0][0], traces[0][1])) {
    SmallVector<Term> terms = separate(source.value);
    if (terms.empty())
      continue;
    if (std::optional<Rotation> rotation = pairUp(terms))
      return rotation;
    for (Term &term : terms) {
      term.flipsTable = tracer.getSign(term.table) < 0;
      term.data.sign *= term.flipsTable ? -1 : 1;
    }
    if (std::optional<Rotation> rotation = pairUp(terms))
      return rotation;
  }
  return std::nullopt;
}

//===----------------------------------------------------------------------===//
// Rewriting
//===----------------------------------------------------------------------===//

static Lane getTableLane(const Term &term) {
  Lane lane = term.table;
  lane.sign = term.flipsTable ? -1 : 1;
  return lane;
}

/// Builds a table of the given terms that broadcasts to `rows`.
static Value buildTable(TensorBuilder &b, LaneTracer &tracer,
                        ArrayRef<Term> terms, ArrayRef<SizeExpr> rows) {
  llvm::MapVector<Value, SmallVector<int64_t>> columnsByValue;
  for (auto [column, term] : llvm::enumerate(terms))
    columnsByValue[term.table.value].push_back(column);

  SmallVector<Value> parts;
  SmallVector<int64_t> order(terms.size());
  int64_t placed = 0;
  for (const auto &[value, columns] : columnsByValue) {
    int64_t width = terms[columns[0]].table.width;
    Value small = compact(b, value, joinShapes(rows, SizeExpr(width)));
    Shape shape = b.shape(small);
    shape.back() = width;
    small = b.broadcast(small, shape);
    SmallVector<Lane> lanes;
    for (int64_t column : columns) {
      lanes.push_back({small, width, terms[column].table.index});
      order[column] = placed++;
    }
    parts.push_back(tracer.build(lanes, ArrayRef(shape).drop_back()));
  }
  if (parts.size() > 1)
    for (Value &part : parts)
      part = b.broadcast(part, joinShapes(rows, b.shape(part).back()));
  Value table = b.take(b.concat(parts, rows.size()), rows.size(), order);

  if (llvm::none_of(terms, [](const Term &term) { return term.flipsTable; }))
    return table;
  Value signs =
      b.indices(llvm::map_to_vector(terms, [](const Term &term) -> int64_t {
        return getTableLane(term).sign;
      }));
  return b.mul(table, b.cast(signs, elementOf(table)));
}

/// Matches rows of a matrix that were picked by ids, and returns both.
static std::pair<Value, Value> matchLookup(Value table) {
  int64_t width = typeOf(table).getShape().back();
  while (auto reshape = table.getDefiningOp<ReshapeOp>())
    table = reshape.getInput();
  auto gather = table.getDefiningOp<GatherOp>();
  if (!gather || gather.getAxis() != 0 || gather.getIndices().size() != 1 ||
      rankOf(gather.getInput()) != 2 ||
      typeOf(gather.getInput()).getDimSize(1) != width)
    return {};
  return {gather.getInput(), gather.getIndices()[0]};
}

/// Takes a lookup by position out of `cos` and `sin`, and returns the
/// positions.
static Value extractPositions(TensorBuilder &b, Value &cos, Value &sin) {
  int64_t last = rankOf(cos) - 1;
  Shape rows = b.shape(cos);
  rows.pop_back();
  // A slice of the lanes moves from the rows that were picked to the matrix.
  SliceOp slices[2];
  std::pair<Value, Value> lookups[2];
  for (auto [i, table] : llvm::enumerate(std::array{cos, sin})) {
    slices[i] = table.getDefiningOp<SliceOp>();
    if (slices[i] && slices[i].getAxis() != last)
      return nullptr;
    lookups[i] = matchLookup(slices[i] ? slices[i].getInput() : table);
  }
  if (!lookups[0].first || lookups[0].second != lookups[1].second ||
      lookups[0].first.getType() != lookups[1].first.getType() ||
      !b.areEqual(b.size(lookups[0].first, 0), b.size(lookups[1].first, 0)))
    return nullptr;
  for (auto [i, table] : llvm::enumerate(std::array{&cos, &sin})) {
    *table = lookups[i].first;
    if (SliceOp slice = slices[i])
      *table = b.slice(*table, 1, b.size(slice.getStart()), b.size(slice, last),
                       slice.getStep());
  }
  return b.reshape(lookups[0].second, rows);
}

static Value buildRope(TensorBuilder &b, LaneTracer &tracer,
                       const Candidate &candidate, const Rotation &rotation) {
  int64_t width = candidate.count, half = width / 2;
  auto allPairs = [&](auto predicate) {
    return llvm::all_of(rotation.pairs, [&](auto pair) {
      return predicate(pair.first, pair.second);
    });
  };
  int64_t gap = rotation.pairs[0].second - rotation.pairs[0].first;
  bool isRegular = (std::abs(gap) == half || std::abs(gap) == 1) &&
                   allPairs([&](int64_t i, int64_t j) { return j - i == gap; });
  bool interleaved = isRegular && std::abs(gap) != half;
  bool reversed = isRegular && gap < 0;

  // Any other pairing is brought into halves and back again.
  auto order = llvm::to_vector(llvm::seq(width));
  for (auto [i, pair] : llvm::enumerate(rotation.pairs))
    if (!isRegular)
      std::tie(order[i], order[i + half]) = pair;

  bool hasPairTables = allPairs([&](int64_t i, int64_t j) {
    return llvm::all_of(std::array{&rotation.straight, &rotation.turned},
                        [&](const auto *terms) {
                          return tracer.areEqual(getTableLane((*terms)[i]),
                                                 getTableLane((*terms)[j]));
                        });
  });
  SmallVector<Term> straight, turned;
  for (int64_t i = 0; i < (hasPairTables ? half : width); ++i) {
    // The second lane of a pair has no minus that its table could have brought.
    int64_t lane = !hasPairTables ? i : interleaved ? 2 * i + 1 : i + half;
    if (hasPairTables && !rotation.turned[order[lane]].flipsTable &&
        !rotation.turned[order[lane - (interleaved ? 1 : half)]].flipsTable)
      lane -= interleaved ? 1 : half;
    straight.push_back(rotation.straight[order[lane]]);
    turned.push_back(rotation.turned[order[lane]]);
  }

  Shape rows = b.shape(candidate.root);
  rows.pop_back_n(candidate.laneRank);
  Value cos = buildTable(b, tracer, straight, rows);
  Value sin = buildTable(b, tracer, turned, rows);
  if (cos.getType() != sin.getType()) {
    Shape common = b.shape(cos);
    for (auto [size, other] : llvm::zip_equal(common, b.shape(sin)))
      size = size == 1 ? other : size;
    cos = b.broadcast(cos, common);
    sin = b.broadcast(sin, common);
  }
  Type computed = elementOf(cos);
  Value positions = extractPositions(b, cos, sin);

  const Lane &source = rotation.straight[0].data;
  Value x =
      b.take(b.reshape(source.value, joinShapes(rows, SizeExpr(source.width))),
             rows.size(), llvm::map_to_vector(order, [&](int64_t lane) {
               return rotation.straight[lane].data.index;
             }));
  RopeLayout layout =
      interleaved ? RopeLayout::Interleaved : RopeLayout::Halves;
  Value rope = b.create<RopeOp>(computed, layout, b.cast(x, computed), cos, sin,
                                positions, width, reversed);
  remarkFused(b.getLoc(), "rope",
              Twine(width) + " lanes, " + stringifyRopeLayout(layout) +
                  (reversed ? ", reversed" : ""));
  rope = b.take(rope, rows.size(), invertPermutationVector(order));
  return b.cast(rope, elementOf(candidate.root));
}

static SmallVector<Candidate> getCandidates(Operation *op) {
  Value root = op->getResult(0);
  ArrayRef<int64_t> shape = typeOf(root).getShape();
  if (!isa<FloatType>(elementOf(root)) || shape.empty() || shape.back() <= 0)
    return {};
  int64_t last = shape.size() - 1;
  SmallVector<Candidate> candidates;
  auto concat = dyn_cast<ConcatOp>(op);
  if (!concat) {
    // Axes of size 1 may follow the lanes, as after transposing one position.
    int64_t axis = last;
    while (axis > 0 && shape[axis] == 1)
      --axis;
    if (shape[axis] > 0)
      candidates.push_back({root, last - axis + 1, 0, shape[axis]});
  } else if (concat.getAxis() == last) {
    // Halves that were computed apart may be joined with other lanes at once.
    int64_t begin = 0;
    for (auto [part, next] :
         llvm::zip(op->getOperands(), op->getOperands().drop_front())) {
      int64_t length = typeOf(part).getShape().back();
      if (length <= 0)
        break;
      if (part.getType() == next.getType())
        candidates.push_back({root, 1, begin, 2 * length});
      begin += length;
    }
  }
  // Pairs may still have an axis of their own.
  if (last > 0 && shape[last - 1] > 0 &&
      (shape[last] == 2 || shape[last - 1] == 2))
    candidates.insert(shape[last] == 2 ? candidates.begin() : candidates.end(),
                      {root, 2, 0, shape[last - 1] * shape[last]});
  return candidates;
}

/// Puts the rotated lanes back among the other parts of a concat.
static Value splice(TensorBuilder &b, const Candidate &candidate, Value rope) {
  Shape shape = b.shape(candidate.root);
  if (candidate.laneRank > 1 || shape.back() == candidate.count)
    return b.reshape(rope, shape);
  SmallVector<Value> parts;
  int64_t begin = 0;
  for (Value part : candidate.root.getDefiningOp()->getOperands()) {
    if (begin == candidate.begin)
      parts.push_back(rope);
    else if (begin < candidate.begin ||
             begin >= candidate.begin + candidate.count)
      parts.push_back(part);
    begin += typeOf(part).getShape().back();
  }
  return b.concat(parts, shape.size() - 1);
}

/// Returns true if `matrices` are put together from parts of which one is
/// negated, as a rotation's sine is.
static bool hasNegatedPart(Value matrices, int depth = 8) {
  Operation *op = matrices.getDefiningOp();
  if (depth == 0 ||
      !isa_and_present<BroadcastOp, CastOp, ConcatOp, ReshapeOp, TransposeOp>(
          op))
    return isa_and_present<NegOp>(op);
  return llvm::any_of(op->getOperands(), [&](Value part) {
    return hasNegatedPart(part, depth - 1);
  });
}

/// Spells a product of pairs with computed 2 by 2 matrices lane by lane.
static void expandSmallProduct(GraphRewriter &rewriter, MatmulOp op) {
  TensorBuilder &b = rewriter.b;
  auto isSquare = [](Value matrices) {
    return typeOf(matrices).getShape().take_back(2) == ArrayRef<int64_t>{2, 2};
  };
  ArrayRef<int64_t> result = op.getType().getShape().take_back(2);
  bool isLeft = isSquare(op.getLhs()) && result[1] == 1;
  Value matrices = op->getOperand(!isLeft);
  if ((!isLeft && (!isSquare(matrices) || result[0] != 1)) || rankOf(op) < 3 ||
      !isa<FloatType>(elementOf(op)) ||
      isConstantData(skipBroadcast(matrices)) || !hasNegatedPart(matrices))
    return;

  int64_t last = rankOf(op) - 2;
  Shape shape = b.shape(op);
  shape.pop_back();
  shape.back() = 2;
  Value pairs = b.widen(b.reshape(op->getOperand(isLeft), shape));
  Shape entries = getCompactShape(b, matrices);
  entries.pop_back();
  entries.back() = 4;
  if (product(entries) != product(b.shape(skipBroadcast(matrices))))
    return;
  matrices = b.widen(b.reshape(skipBroadcast(matrices), entries));
  auto getTerm = [&](int64_t lane, int64_t source) {
    return b.mul(b.slice(pairs, last, source, 1),
                 b.slice(matrices, last,
                         isLeft ? 2 * lane + source : 2 * source + lane, 1));
  };
  auto getLane = [&](int64_t lane) {
    Value first = getTerm(lane, 0);
    return b.add(first, getTerm(lane, 1));
  };
  rewriter.replace(
      op,
      b.reshape(b.cast(b.concat({getLane(0), getLane(1)}, last), elementOf(op)),
                b.shape(op)));
}

/// Returns why `op` is left, if it came close to a rotation.
static std::string fuseRotation(GraphRewriter &rewriter, Operation *op) {
  RopeMatcher matcher(rewriter.b);
  std::string reason;
  for (const Candidate &candidate : getCandidates(op)) {
    if (std::optional<Rotation> rotation = matcher.match(candidate)) {
      Value rope = buildRope(rewriter.b, matcher.tracer, candidate, *rotation);
      rewriter.replace(candidate.root, splice(rewriter.b, candidate, rope));
      return "";
    }
    if (reason.empty())
      reason = matcher.reason;
  }
  return reason;
}

/// Takes in the casts around `op` and the lanes that pass it by, one at a time.
static RopeOp absorbSurroundings(GraphRewriter &rewriter, RopeOp op) {
  TensorBuilder &b = rewriter.b;
  Operation *user = getSoleUser(op);
  Value input;
  if (auto cast = dyn_cast_if_present<CastOp>(user)) {
    input = skipWidening(op.getInput());
    if (input.getType() != cast.getType())
      return nullptr;
  } else if (auto concat = dyn_cast_if_present<ConcatOp>(user)) {
    int64_t last = rankOf(op) - 1, width = op.getType().getDimSize(last);
    auto startsAt = [&](Value part, int64_t start) -> Value {
      auto slice = part.getDefiningOp<SliceOp>();
      bool fits = slice && slice.getAxis() == last && slice.getStep() == 1 &&
                  b.size(slice.getStart()) == start;
      return fits ? slice.getInput() : Value();
    };
    if (concat.getAxis() != last || concat.getInputs().size() != 2 ||
        concat.getInputs()[0] != op || concat.getType().isDynamicDim(last))
      return nullptr;
    // Both parts may be cut straight out of a packed projection.
    auto front = op.getInput().getDefiningOp<SliceOp>();
    std::optional<int64_t> start =
        front ? b.size(front.getStart()).getConstant() : std::nullopt;
    if (!start || !(input = startsAt(front, *start)) ||
        input != startsAt(concat.getInputs()[1], *start + width))
      return nullptr;
    rewriter.moveBefore(user);
    input = b.slice(input, last, *start, b.size(concat, last));
  } else {
    return nullptr;
  }
  rewriter.moveBefore(user);
  b.setLoc(op.getLoc());
  Value wider = b.create<RopeOp>(elementOf(input), op.getLayout(), input,
                                 op.getCos(), op.getSin(), op.getPositions(),
                                 op.getWidth(), op.getReversed());
  rewriter.replace(user->getResult(0), wider);
  return wider.getDefiningOp<RopeOp>();
}

namespace {
struct FuseRopePass : weft::impl::WeftFuseRopeBase<FuseRopePass> {
  void runOnOperation() override {
    if (failed(stateAssumptions(getOperation())))
      return signalPassFailure();
    {
      GraphRewriter rewriter(getOperation());
      rewriter.forEach<MatmulOp>(
          [&](MatmulOp op) { expandSmallProduct(rewriter, op); });
      llvm::MapVector<Operation *, std::string> reasons;
      bool hasRope = false;
      rewriter.forEach<SizedOp>([&](SizedOp op) {
        hasRope |= isa<RopeOp>(op);
        if (isa<AddOp, SubOp, ConcatOp>(op))
          reasons[op] = fuseRotation(rewriter, op);
      });
      // A half that was computed apart looks like a miss until it is joined.
      for (const auto &[op, reason] : reasons)
        if (!reason.empty() && !rewriter.isErased(op))
          remarkMissed(op->getLoc(), "rope", reason);
      if (rewriter.isIdle() && !hasRope)
        return;
    }
    normalize(getOperation());
    GraphRewriter rewriter(getOperation());
    rewriter.forEach<RopeOp>([&](RopeOp op) {
      while (op)
        op = absorbSurroundings(rewriter, op);
    });
  }
};
} // namespace
