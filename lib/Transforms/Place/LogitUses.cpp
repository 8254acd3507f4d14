//===- LogitUses.cpp - What is asked of the logits ------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "LogitUses.h"

#include "../IdentityGathers.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;
using namespace mlir::weft;

SmallVector<Value *> LogitSummary::getMembers() {
  SmallVector<Value *> members;
  for (Value *member : {&peak, &total})
    if (*member)
      members.push_back(member);
  for (SmallVector<Value> *list : {&best, &places, &picked})
    llvm::append_range(members, llvm::make_pointer_range(*list));
  return members;
}

//===----------------------------------------------------------------------===//
// Matching
//===----------------------------------------------------------------------===//

/// Returns where a reshape or a transpose puts the vocabulary, if it keeps the
/// order of the rows.
static std::optional<int64_t> followLayout(TensorBuilder &b, Operation *op,
                                           int64_t axis) {
  if (auto transpose = dyn_cast<TransposeOp>(op)) {
    Shape shape = b.shape(transpose.getInput());
    if (!llvm::is_sorted(llvm::filter_to_vector(
            transpose.getPermutation(),
            [&](int64_t each) { return each != axis && shape[each] != 1; })))
      return std::nullopt;
  } else if (!isa<ReshapeOp>(op)) {
    return std::nullopt;
  }
  return followAxis(b, op->getOpOperand(0), axis);
}

/// Returns true if `operand` is a matrix of rows and columns without repeats,
/// or is the same in all rows or in all columns.
static bool isMatrixLike(TensorBuilder &b, Value operand, int64_t axis) {
  Shape small = getCompactShape(b, operand);
  return small[axis] == 1 || product(small) == small[axis] ||
         small == b.shape(operand);
}

void LogitUses::followAdjustments(TensorBuilder &b) {
  int64_t axis = rankOf(base) - 1;
  forms[base] = {axis};
  while (Operation *user = getSoleUser(base)) {
    auto isAtHand = [&](Value operand) {
      return operand == base ||
             (canMoveBefore(operand, head) && isMatrixLike(b, operand, axis));
    };
    if (std::optional<int64_t> moved = followLayout(b, user, axis))
      axis = *moved;
    else if (isa<ElementwiseOp>(user) &&
             isa<FloatType>(elementOf(user->getResult(0))) &&
             llvm::all_of(user->getOperands(), isAtHand))
      adjustments.push_back(cast<ElementwiseOp>(user));
    else
      return;
    base = user->getResult(0);
    forms[base] = {axis};
  }
}

/// A shift by anything else might be so large that it absorbs the logits.
bool LogitUses::isOwnScale(Value shift) const {
  Operation *op = shift.getDefiningOp();
  if (isa_and_present<ReshapeOp, BroadcastOp, CastOp, LogOp, NegOp>(op))
    return isOwnScale(op->getOperand(0));
  if (isa_and_present<AddOp>(op))
    return isOwnScale(op->getOperand(0)) && isOwnScale(op->getOperand(1));
  return llvm::is_contained(reductions, op);
}

bool LogitUses::acceptElementwise(TensorBuilder &b, ElementwiseOp op) {
  auto logits = llvm::filter_to_vector(op->getOperands(), [&](Value operand) {
    return forms.contains(operand);
  });
  Form form = forms.at(logits.front());
  for (Value operand : op->getOperands())
    if (forms.contains(operand) ? forms.at(operand).axis != form.axis
                                : getCompactShape(b, operand)[form.axis] != 1)
      return false;

  Value result = op->getResult(0);
  bool isOnly = logits.size() == 1,
       isFirst = isOnly && logits[0] == op->getOperand(0);
  if (form.kind == Form::Shifted && isa<ExpOp>(op))
    form.kind = Form::Exponential;
  else if (form.kind == Form::Exponential &&
           ((isa<MulOp>(op) && isOnly) || (isa<DivOp>(op) && isFirst)))
    form.rises = false;
  else if (!isFloatCast(op) &&
           !(form.kind == Form::Shifted &&
             ((isa<AddOp>(op) && isOnly) || (isa<SubOp>(op) && isFirst)) &&
             isOwnScale(getOtherOperand(op, logits[0]))))
    form = {form.axis, Form::Other, /*rises=*/false};
  form.isRounded |= getByteWidth(elementOf(result)) < 4;
  forms[result] = form;
  return true;
}

bool LogitUses::acceptRanking(TopKOp op, const Form &form, bool prefersLast) {
  int64_t count = op.getType().getShape().back();
  // Small probabilities are all 0, and so rank by their place.
  bool keepsOrder = form.rises && !form.isRounded &&
                    (form.kind == Form::Shifted || count == 1);
  if (!keepsOrder || count < 1 || op.getSmallest() ||
      form.axis != rankOf(op) - 1 || (prefersLast && count > 1))
    return false;
  rankings.push_back({op, count, prefersLast});
  return true;
}

Shape LogitUses::getFullShape(TensorBuilder &b, const Pick &pick) {
  Shape shape(
      applyPermutation(ArrayRef(b.shape(pick.op->getResult(0))), pick.order));
  llvm::copy(pick.rows, shape.begin());
  return shape;
}

bool LogitUses::acceptPick(TensorBuilder &b, GatherOp op, const Form &form) {
  Shape shape = b.shape(op.getInput());
  if (op.getIndices().size() != shape.size())
    return false;
  Pick pick{op, {}, {}, std::nullopt};
  for (auto [axis, index] : llvm::enumerate(op.getIndices())) {
    if (static_cast<int64_t>(axis) == form.axis)
      continue;
    std::optional<Ramp> ramp = matchRamp(b, index);
    if (ramp && ramp->axis == noAxis && shape[axis] == 1)
      continue;
    if (!ramp || ramp->step != 1 || llvm::is_contained(pick.order, ramp->axis))
      return false;
    // GatherElements may read fewer rows than there are.
    if ((b.size(op, ramp->axis) - shape[axis] - 1).isNonNegative())
      return false;
    pick.rows.push_back(shape[axis]);
    pick.order.push_back(ramp->axis);
  }
  for (int64_t axis : llvm::seq(rankOf(op)))
    if (!llvm::is_contained(pick.order, axis))
      pick.order.push_back(axis);

  Value columns = op.getIndices()[form.axis], source = columns;
  while (auto reshape = source.getDefiningOp<ReshapeOp>())
    source = reshape.getInput();
  for (auto [index, ranking] : llvm::enumerate(rankings))
    if (ranking.op == source.getDefiningOp() && !ranking.prefersLast &&
        llvm::is_sorted(pick.order) &&
        b.areSameShape(getFullShape(b, pick),
                       applyPermutation(ArrayRef(b.shape(op)), pick.order)))
      pick.ranking = index;
  if (!pick.ranking && !canMoveBefore(columns, head))
    return false;
  picks.push_back(pick);
  return true;
}

bool LogitUses::accept(TensorBuilder &b, Operation *op) {
  if (auto elementwise = dyn_cast<ElementwiseOp>(op))
    return acceptElementwise(b, elementwise);
  if (!isa<SizedOp>(op) || !forms.contains(op->getOperand(0)))
    return false;
  Form form = forms.at(op->getOperand(0));
  Value result = op->getResult(0);
  if (std::optional<int64_t> moved = followLayout(b, op, form.axis)) {
    form.axis = *moved;
    forms[result] = form;
    return true;
  }
  return llvm::TypeSwitch<Operation *, bool>(op)
      .Case([&](SoftmaxOp softmax) {
        forms[result] = {form.axis, Form::Exponential, /*rises=*/true,
                         form.isRounded || getByteWidth(elementOf(result)) < 4};
        needsPeak = needsTotal = true;
        return softmax.getAxis() == form.axis && form.kind == Form::Shifted;
      })
      .Case([&](ReduceOp reduce) {
        bool sums = reduce.getCombiner() == Combiner::Add;
        reductions.push_back(reduce);
        needsPeak = true;
        needsTotal |= sums;
        return reduce.getAxes() == ArrayRef(form.axis) &&
               (sums ? form.kind == Form::Exponential
                     : form.rises && reduce.getCombiner() == Combiner::Max);
      })
      .Case([&](SliceOp reversal) {
        auto ranking = dyn_cast_if_present<TopKOp>(getSoleUser(reversal));
        return ranking && reversal.getAxis() == form.axis &&
               reversal.getStep() == -1 &&
               b.shape(reversal) == b.shape(reversal.getInput()) &&
               acceptRanking(ranking, form, /*prefersLast=*/true);
      })
      .Case([&](TopKOp ranking) {
        return acceptRanking(ranking, form, /*prefersLast=*/false);
      })
      .Case([&](GatherOp gather) { return acceptPick(b, gather, form); })
      .Default(false);
}

std::optional<LogitUses> LogitUses::match(TensorBuilder &b, LMHeadOp head,
                                          Value logits, std::string &reason) {
  LogitUses uses(head, logits);
  uses.followAdjustments(b);
  for (Operation *op = uses.base.getDefiningOp()->getNextNode(); op;
       op = op->getNextNode()) {
    WalkResult search = op->walk([&](Operation *inner) {
      bool isUser = llvm::any_of(inner->getOperands(), [&](Value operand) {
        return uses.forms.contains(operand);
      });
      return isUser ? WalkResult::interrupt() : WalkResult::advance();
    });
    if (!search.wasInterrupted() || uses.accept(b, op))
      continue;
    reason = op->hasTrait<OpTrait::IsTerminator>()
                 ? "they are an output"
                 : describeNode(op) + " needs them";
    return std::nullopt;
  }
  return uses;
}

std::string LogitUses::describe() const {
  SmallVector<std::string> parts;
  if (needsPeak)
    parts.push_back(needsTotal ? "log-sum-exp" : "maximum");
  for (const Ranking &ranking : rankings)
    parts.push_back(
        ranking.count == 1 ? "argmax" : "top " + std::to_string(ranking.count));
  if (llvm::any_of(picks, [](const Pick &pick) { return !pick.ranking; }))
    parts.push_back("gather");
  return llvm::join(parts, ", ");
}

//===----------------------------------------------------------------------===//
// Rewriting
//===----------------------------------------------------------------------===//

/// Returns an operand of the logits' shape as a matrix that broadcasts to
/// theirs.
Value LogitUses::toMatrix(TensorBuilder &b, Value operand, int64_t axis) const {
  Shape shape = b.shape(operand);
  Value small = compact(b, operand, shape);
  SizeExpr columns = shape[axis] = b.size(small, axis);
  if (product(b.shape(small)) == columns)
    return b.reshape(small, {1, columns});
  small = b.moveAxis(b.broadcast(small, shape), axis, shape.size() - 1);
  shape[axis] = 1;
  return b.reshape(small, {product(shape), columns});
}

void LogitUses::prepare(TensorBuilder &b) {
  for (ElementwiseOp op : adjustments) {
    for (Value operand : op->getOperands()) {
      if (forms.contains(operand))
        continue;
      moveBefore(operand, head);
      int64_t axis = forms.at(op->getResult(0)).axis;
      adjustmentOperands[{operand, axis}] = toMatrix(b, operand, axis);
    }
  }
  for (Pick pick : picks) {
    if (pick.ranking)
      continue;
    b.setLoc(pick.op.getLoc());
    int64_t axis = forms.at(pick.op.getInput()).axis;
    Value columns = pick.op.getIndices()[axis];
    moveBefore(columns, head);
    // This gather checks the indices, and wraps negative ones.
    columns = b.gather(b.iota(b.size(pick.op.getInput(), axis)), columns, 0);
    columns = b.transpose(columns, pick.order);
    for (auto [rowAxis, rows] : llvm::enumerate(pick.rows)) {
      Shape unread = b.shape(columns);
      if (b.areEqual(rows, unread[rowAxis]))
        continue;
      b.assumeNonNegative(rows - unread[rowAxis],
                          "the indices have more rows than the logits");
      unread[rowAxis] = maxOf(rows - unread[rowAxis], 0);
      columns =
          b.concat({columns, b.broadcast(b.fromSize(0), unread)}, rowAxis);
    }
    Shape shape = getFullShape(b, pick);
    pickedColumns.push_back(b.reshape(
        columns, {product(pick.rows),
                  product(ArrayRef(shape).drop_front(pick.rows.size()))}));
  }
}

Value LogitUses::adjust(TensorBuilder &b, Value tile, const SizeExpr &row,
                        const SizeExpr &column) const {
  int64_t vocabularyAxis = noAxis;
  auto cut = [&](Value operand) {
    if (forms.contains(operand))
      return tile;
    Value matrix = adjustmentOperands.at({operand, vocabularyAxis});
    for (auto [axis, start] : llvm::enumerate(Shape{row, column}))
      if (b.size(matrix, axis) != 1)
        matrix = b.slice(matrix, axis, start, b.size(tile, axis));
    return matrix;
  };
  for (ElementwiseOp op : adjustments) {
    vocabularyAxis = forms.at(op->getResult(0)).axis;
    tile =
        b.map(op.getScalarKind(), llvm::map_to_vector(op->getOperands(), cut),
              elementOf(op->getResult(0)));
  }
  return b.widen(tile);
}

/// Returns what `value` holds where the logits are `entries`.
Value LogitUses::replay(TensorBuilder &b, Value value, Value entries,
                        const LogitSummary &summary) const {
  Operation *op = value.getDefiningOp();
  if (value == base)
    return b.cast(entries, elementOf(value));
  if (isa<SoftmaxOp>(op)) {
    Value weight = b.map(ScalarKind::Exp, b.sub(entries, summary.peak));
    return b.cast(b.div(weight, summary.total), elementOf(value));
  }
  if (!isa<ElementwiseOp>(op))
    return replay(b, op->getOperand(0), entries, summary);
  auto operands = llvm::map_to_vector(op->getOperands(), [&](Value operand) {
    return forms.contains(operand) ? replay(b, operand, entries, summary)
                                   : toMatrix(b, operand, forms.at(value).axis);
  });
  return b.map(cast<ElementwiseOp>(op).getScalarKind(), operands,
               elementOf(value));
}

void LogitUses::replaceUses(GraphRewriter &rewriter,
                            const LogitSummary &summary) const {
  TensorBuilder &b = rewriter.b;
  // Nothing is erased, so that `forms` stays valid.
  auto redirect = [&](Value old, Value replacement) {
    old.replaceAllUsesWith(
        b.conform(b.reshape(replacement, b.shape(old)), old.getType()));
  };
  for (ReduceOp op : reductions) {
    rewriter.moveBefore(op);
    Value result = replay(b, op.getInput(), summary.peak, summary);
    if (op.getCombiner() == Combiner::Add)
      result = b.mul(b.cast(result, getElementType()), summary.total);
    redirect(op, b.cast(result, elementOf(op)));
  }
  for (auto [ranking, places] : llvm::zip_equal(rankings, summary.places)) {
    TopKOp op = ranking.op;
    rewriter.moveBefore(op);
    SizeExpr lastColumn = b.shape(op.getInput()).back() - 1;
    redirect(op, ranking.prefersLast ? b.sub(b.fromSize(lastColumn), places)
                                     : places);
  }
  auto picked = summary.picked.begin();
  for (Pick pick : picks) {
    rewriter.moveBefore(pick.op);
    Value entries = pick.ranking ? summary.best[*pick.ranking] : *picked++;
    Value result = b.reshape(replay(b, pick.op.getInput(), entries, summary),
                             getFullShape(b, pick));
    for (size_t axis = 0; axis < pick.rows.size(); ++axis)
      result = b.slice(result, axis, 0, b.size(pick.op, pick.order[axis]));
    redirect(pick.op, b.transpose(result, invertPermutationVector(pick.order)));
  }
}
