//===- State.cpp - Control flow and writes in place -----------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Scheduler.h"

#include "weft/Dialect/Entry.h"
#include "weft/Target/Linalg/Lowering.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace mlir::weft;

using namespace mlir::weft::cpu;

/// Returns true if `value` is the state of a loop or of the function, or an
/// update of that, and nothing but `user` reads it.
static bool mayOverwrite(Value value, Operation *user) {
  auto readers = llvm::count_if(
      value.getUsers(), [](Operation *op) { return !isa<tensor::DimOp>(op); });
  if (readers != 1 || user->getBlock() != value.getParentBlock())
    return false;
  auto argument = dyn_cast<BlockArgument>(value);
  return argument ? isa<scf::ForOp>(argument.getOwner()->getParentOp()) ||
                        getTiedResult(argument)
                  : isa<InsertOp>(value.getDefiningOp());
}

View Scheduler::insert(InsertOp op) {
  View whole = getView(op.getInput()), part = getView(op.getPart());
  SizeExpr start = getSize(op.getStart()), count = part.sizes[op.getAxis()];
  SizeExpr fault =
      minOf(minOf(start, whole.sizes[op.getAxis()] - start - count), 0);
  if (fault != 0)
    schedule.steps.emplace_back(CheckEqual{
        fault, 0, getNodePrefix(op) + "an update reaches outside its tensor"});
  if (!mayOverwrite(op.getInput(), op))
    whole = copy(whole);
  launch({}, {part, whole.slice(op.getAxis(), start, count)});
  return whole;
}

void Scheduler::assign(SmallVector<View, 4> sources, ArrayRef<View> targets) {
  for (auto [source, target] : llvm::zip_equal(sources, targets)) {
    for (auto [size, room] : llvm::zip_equal(source.sizes, target.sizes))
      if (size != room)
        schedule.steps.emplace_back(
            CheckEqual{size - room, 0, "state must keep its sizes"});
    source.sizes = target.sizes;
    if (!(source == target) &&
        llvm::is_contained(
            llvm::map_range(targets,
                            [](const View &view) { return view.buffer; }),
            source.buffer))
      source = copy(source);
  }
  for (auto [source, target] : llvm::zip_equal(sources, targets))
    if (!(source == target))
      launch({}, {source, target});
}

std::optional<SizeExpr> Scheduler::readCondition(Value condition) {
  auto test = condition.getDefiningOp<arith::CmpIOp>();
  if (!test || !test.getLhs().getType().isIndex() ||
      test.getPredicate() > arith::CmpIPredicate::ne)
    return std::nullopt;
  SizeExpr equal = isEqual(getSize(test.getLhs()), getSize(test.getRhs()));
  return test.getPredicate() == arith::CmpIPredicate::eq ? equal : 1 - equal;
}

void Scheduler::defineSizes(Value tensor, ArrayRef<SizeExpr> shape) {
  for (auto [symbol, size] : llvm::zip_equal(sizes.getRawShape(tensor), shape))
    if (symbol.isSymbol())
      schedule.steps.emplace_back(Define{symbol.getAtom()->id, size});
}

LogicalResult Scheduler::visitIf(scf::IfOp op) {
  std::optional<SizeExpr> condition = readCondition(op.getCondition());
  if (!condition ||
      !llvm::all_of(op.getResultTypes(), llvm::IsaPred<RankedTensorType>))
    return emitError(op.getLoc(),
                     "in native code a branch must give tensors, and "
                     "depend on whether two sizes are equal");
  schedule.steps.emplace_back(If{*condition});

  // Both branches define the results' sizes, and copy into the same buffers.
  // State that one branch leaves as it is stays where it is.
  SmallVector<Value> kept;
  for (OpResult result : op.getResults()) {
    Value state = op.elseYield().getOperand(result.getResultNumber());
    kept.push_back(
        isa<BlockArgument>(state) && mayOverwrite(state, op) ? state : nullptr);
    views.insert({result, kept.back()
                              ? getView(state)
                              : addBuffer({Buffer::Late, 0}, elementOf(result),
                                          sizes.getRawShape(result))});
  }
  for (Region &region : op->getRegions()) {
    if (&region == &op.getElseRegion())
      schedule.steps.emplace_back(Else{});
    if (region.empty())
      continue;
    llvm::SaveAndRestore inner(scope, &region.front());
    if (failed(visit(*scope)))
      return failure();
    for (auto [result, yielded, state] : llvm::zip_equal(
             op.getResults(), scope->getTerminator()->getOperands(), kept)) {
      View source = getView(yielded);
      defineSizes(result, source.sizes);
      if (state) {
        assign({source}, getView(state));
        // What state starts as is read only once.
        if (const Buffer &start = schedule.buffers[source.buffer];
            start.kind == Buffer::Constant && source.offset == 0)
          schedule.steps.emplace_back(Collective{
              "weftReleaseWeights", {Word::getAddress(source), start.bytes}});
        continue;
      }
      BufferId buffer = views.at(result).buffer;
      schedule.steps.emplace_back(Allocate{buffer});
      launch({},
             {source, View::getDense(buffer, source.element, source.sizes)});
    }
  }
  schedule.steps.emplace_back(EndIf{});
  return success();
}

LogicalResult Scheduler::visitFor(scf::ForOp op) {
  if (!op.getInductionVar().getType().isIndex() ||
      !llvm::all_of(op.getResultTypes(), [&](Type type) {
        auto tensor = dyn_cast<RankedTensorType>(type);
        return tensor &&
               (tensor.hasStaticShape() || op->hasAttr(keepsSizesAttrName));
      }))
    return emitError(op.getLoc(), "in native code a loop must count an index, "
                                  "and carry tensors that keep their sizes");

  EndFor end;
  for (auto [initial, inner, result] : llvm::zip_equal(
           op.getInits(), op.getRegionIterArgs(), op.getResults())) {
    View state = copy(getView(initial));
    views.insert({inner, state});
    views.insert({result, state});
    end.carried.push_back(state.buffer);
  }
  schedule.steps.emplace_back(
      For{sizes.getRawSize(op.getInductionVar()).getAtom()->id,
          getSize(op.getLowerBound()), getSize(op.getUpperBound()),
          getSize(op.getStep())});
  llvm::SaveAndRestore inner(scope, op.getBody());
  if (failed(visit(*scope)))
    return failure();
  auto view = [&](Value value) { return getView(value); };
  assign(llvm::map_to_vector<4>(op.getYieldedValues(), view),
         llvm::map_to_vector<4>(op.getRegionIterArgs(), view));
  schedule.steps.emplace_back(std::move(end));
  return success();
}

LogicalResult Scheduler::visitWhile(scf::WhileOp op) {
  auto refuse = [&] {
    return emitError(op.getLoc(),
                     "in native code a while loop must test whether two sizes "
                     "are equal, and pass its tensors on to its body");
  };
  if (!llvm::equal(op.getConditionOp().getArgs(), op.getBeforeArguments()) ||
      !llvm::all_of(op.getResultTypes(), llvm::IsaPred<RankedTensorType>))
    return refuse();
  EndFor end;
  for (auto [tested, inner, result] : llvm::zip_equal(
           op.getBeforeArguments(), op.getAfterArguments(), op.getResults())) {
    Type element = elementOf(tested);
    BufferId buffer =
        addBuffer({Buffer::Late, 0}, element, sizes.getRawShape(tested)).buffer;
    for (Value alias : {Value(tested), Value(inner), Value(result)})
      views.insert(
          {alias, View::getDense(buffer, element, sizes.getRawShape(alias))});
    end.carried.push_back(buffer);
  }
  // A buffer that grows loses its contents, which the next state may be made
  // of.
  auto setState = [&](ValueRange values) {
    auto copies = llvm::map_to_vector<4>(
        values, [&](Value value) { return copy(getView(value)); });
    for (auto [source, tested, buffer] :
         llvm::zip_equal(copies, op.getBeforeArguments(), end.carried)) {
      defineSizes(tested, source.sizes);
      schedule.steps.emplace_back(Allocate{buffer});
      launch({},
             {source, View::getDense(buffer, source.element, source.sizes)});
    }
  };
  setState(op.getInits());
  For start{
      sizes.createSymbol(op.getConditionOp().getCondition()).getAtom()->id, 0,
      INT64_MAX, 1};
  for (Value tested : op.getBeforeArguments())
    for (const SizeExpr &size : sizes.getRawShape(tested))
      if (size.isSymbol())
        start.changing.push_back(size.getAtom()->id);
  schedule.steps.emplace_back(std::move(start));
  for (auto [tested, inner, result] : llvm::zip_equal(
           op.getBeforeArguments(), op.getAfterArguments(), op.getResults())) {
    defineSizes(inner, sizes.getRawShape(tested));
    defineSizes(result, sizes.getRawShape(tested));
  }
  llvm::SaveAndRestore inner(scope, op.getBeforeBody());
  if (failed(visit(*scope)))
    return failure();
  std::optional<SizeExpr> goesOn =
      readCondition(op.getConditionOp().getCondition());
  if (!goesOn)
    return refuse();
  schedule.steps.emplace_back(LeaveUnless{*goesOn});
  scope = op.getAfterBody();
  if (failed(visit(*scope)))
    return failure();
  setState(op.getYieldOp().getOperands());
  schedule.steps.emplace_back(std::move(end));
  return success();
}

void Scheduler::bindOutputs(ValueRange results) {
  SmallVector<View, 4> updates, states;
  llvm::SmallBitVector isState(results.size());
  for (BlockArgument input : function.getArguments()) {
    if (std::optional<unsigned> result = getTiedResult(input)) {
      isState.set(*result);
      updates.push_back(getView(results[*result]));
      states.push_back(getView(input));
    }
  }
  for (auto [index, result] : llvm::enumerate(results)) {
    View view = getView(result);
    schedule.outputShapes.push_back(view.sizes);
    if (isState[index])
      continue;
    const Buffer &buffer = schedule.buffers[view.buffer];
    bool fillsBuffer =
        (buffer.kind == Buffer::Planned || buffer.kind == Buffer::Late) &&
        view.isDense() && view.offset == 0;
    Buffer &output =
        schedule.buffers[fillsBuffer ? view.buffer : copy(view).buffer];
    output.kind = Buffer::Output;
    output.index = index;
  }
  // Other outputs may show the old state, so it is replaced last.
  assign(updates, states);
}
