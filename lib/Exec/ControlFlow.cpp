//===- ControlFlow.cpp - Control flow and writes in place -----------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Exec/Lowering.h"

#include "weft/Dialect/Entry.h"
#include "weft/Linalg/Lowering.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace mlir::weft;

using namespace mlir::weft::exec;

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
                  : isa<InsertOp, KVUpdateOp>(value.getDefiningOp());
}

View Lowering::takeState(Value state, Operation *user) {
  return mayOverwrite(state, user) ? getView(state) : copy(getView(state));
}

View Lowering::insert(InsertOp op, function_ref<void(const View &)> write) {
  View whole = getView(op.getInput());
  SizeExpr start = getSize(op.getStart()),
           count = getShape(op.getPart())[op.getAxis()];
  checkZero(minOf(minOf(start, whole.sizes[op.getAxis()] - start - count), 0),
            getNodePrefix(op) + "an update reaches outside its tensor");
  whole = takeState(op.getInput(), op);
  write(whole.slice(op.getAxis(), start, count));
  return whole;
}

void Lowering::branch(const SizeExpr &condition, function_ref<void()> ifSet,
                      function_ref<void()> otherwise) {
  if (std::optional<int64_t> known = condition.getConstant())
    return *known ? ifSet() : otherwise();
  auto choice =
      e.create<scf::IfOp>(e.emitIsSet(condition), /*withElseRegion=*/true);
  e.within(choice.thenBlock(), ifSet);
  e.within(choice.elseBlock(), otherwise);
}

void Lowering::assign(SmallVector<View, 4> sources, ArrayRef<View> targets) {
  for (auto [source, target] : llvm::zip_equal(sources, targets)) {
    for (auto [size, room] : llvm::zip_equal(source.sizes, target.sizes))
      checkZero(size - room, "state must keep its sizes");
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

std::optional<SizeExpr> Lowering::readCondition(Value condition) {
  auto test = condition.getDefiningOp<arith::CmpIOp>();
  if (!test || !test.getLhs().getType().isIndex() ||
      test.getPredicate() > arith::CmpIPredicate::ne)
    return std::nullopt;
  SizeExpr equal = isEqual(getSize(test.getLhs()), getSize(test.getRhs()));
  return test.getPredicate() == arith::CmpIPredicate::eq ? equal : 1 - equal;
}

void Lowering::defineSizes(ValueRange tensors, ValueRange values) {
  auto next = values.begin();
  for (Value tensor : tensors)
    for (const SizeExpr &size : sizes.getRawShape(tensor))
      if (size.isSymbol())
        e.define(size, *next++);
}

void Lowering::appendSizes(Value tensor, ArrayRef<SizeExpr> shape,
                           SmallVectorImpl<Value> &values) {
  for (auto [symbol, size] : llvm::zip_equal(sizes.getRawShape(tensor), shape))
    if (symbol.isSymbol())
      values.push_back(e.emit(size));
}

static SmallVector<Type> getSizeTypes(Operation *op) {
  int64_t count = 0;
  for (Value result : op->getResults())
    count += typeOf(result).getNumDynamicDims();
  return SmallVector<Type>(count, IndexType::get(op->getContext()));
}

Value Lowering::declareLateBuffer() {
  return e.create<AllocOp>(Value(), /*late=*/true, IntegerAttr(),
                           IntegerAttr());
}

void Lowering::refill(Value buffer, const View &source) {
  e.create<ResizeOp>(
      buffer, e.emit(product(source.sizes) * getByteWidth(source.element)));
  launch({}, {source, View::getDense(buffer, source.element, source.sizes)});
}

LogicalResult Lowering::visitRegion(Block &source, Block *into,
                                    function_ref<void()> before,
                                    function_ref<LogicalResult()> after) {
  llvm::SaveAndRestore inner(scope, &source);
  llvm::SaveAndRestore outer(e.loc);
  bool succeeds = false;
  e.within(into, [&] {
    before();
    succeeds = succeeded(visit(source)) && succeeded(after());
  });
  return success(succeeds);
}

LogicalResult Lowering::visitIf(scf::IfOp op) {
  std::optional<SizeExpr> condition = readCondition(op.getCondition());
  if (!condition ||
      !llvm::all_of(op.getResultTypes(), llvm::IsaPred<RankedTensorType>))
    return emitError(op.getLoc(),
                     "in native code a branch must give tensors, and "
                     "depend on whether two sizes are equal");

  // Both branches define the results' sizes, and copy into the same buffers.
  // State that one branch leaves as it is stays where it is.
  SmallVector<Value> kept;
  for (OpResult result : op.getResults()) {
    Value state = op.elseYield().getOperand(result.getResultNumber());
    kept.push_back(
        isa<BlockArgument>(state) && mayOverwrite(state, op) ? state : nullptr);
    bind(result, kept.back()
                     ? getView(state)
                     : View::getDense(declareLateBuffer(), elementOf(result),
                                      sizes.getRawShape(result)));
  }
  auto yield = [&] {
    SmallVector<Value> given;
    for (auto [result, yielded, state] : llvm::zip_equal(
             op.getResults(), scope->getTerminator()->getOperands(), kept)) {
      View source = getView(yielded);
      appendSizes(result, source.sizes, given);
      if (!state) {
        refill(views.at(result).buffer, source);
        continue;
      }
      assign({source}, getView(state));
      // What state starts as is read only once.
      if (Operation *start = source.buffer.getDefiningOp();
          isStored(start) && source.offset == 0)
        callRuntime<ReleaseWeightsOp>(
            {source.getAddress(), getStoredSize(start)});
    }
    e.create<scf::YieldOp>(given);
    return success();
  };
  auto branch = e.create<scf::IfOp>(getSizeTypes(op), e.emitIsSet(*condition),
                                    /*addThenBlock=*/true,
                                    /*addElseBlock=*/op.elseBlock() != nullptr);
  for (auto [source, into] :
       llvm::zip_equal(op->getRegions(), branch->getRegions()))
    if (!source.empty() &&
        failed(visitRegion(source.front(), &into.front(), [] {}, yield)))
      return failure();
  defineSizes(op.getResults(), branch.getResults());
  return success();
}

LogicalResult Lowering::visitFor(scf::ForOp op) {
  if (!op.getInductionVar().getType().isIndex() ||
      !llvm::all_of(op.getResultTypes(), [&](Type type) {
        auto tensor = dyn_cast<RankedTensorType>(type);
        return tensor &&
               (tensor.hasStaticShape() || op->hasAttr(keepsSizesAttrName));
      }))
    return emitError(op.getLoc(), "in native code a loop must count an index, "
                                  "and carry tensors that keep their sizes");

  for (auto [initial, inner, result] : llvm::zip_equal(
           op.getInits(), op.getRegionIterArgs(), op.getResults())) {
    View state = copy(getView(initial));
    bind(inner, state);
    bind(result, state);
  }
  SmallVector<Value> bounds =
      e.emitAll({getSize(op.getLowerBound()), getSize(op.getUpperBound()),
                 maxOf(getSize(op.getStep()), 1)});
  auto loop = e.create<scf::ForOp>(bounds[0], bounds[1], bounds[2]);
  auto view = [&](Value value) { return getView(value); };
  return visitRegion(
      *op.getBody(), loop.getBody(),
      [&] {
        e.define(sizes.getRawSize(op.getInductionVar()),
                 loop.getInductionVar());
      },
      [&] {
        assign(llvm::map_to_vector<4>(op.getYieldedValues(), view),
               llvm::map_to_vector<4>(op.getRegionIterArgs(), view));
        return success();
      });
}

LogicalResult Lowering::visitWhile(scf::WhileOp op) {
  auto refuse = [&] {
    return emitError(op.getLoc(),
                     "in native code a while loop must test whether two sizes "
                     "are equal, and pass its tensors on to its body");
  };
  if (!llvm::equal(op.getConditionOp().getArgs(), op.getBeforeArguments()) ||
      !llvm::all_of(op.getResultTypes(), llvm::IsaPred<RankedTensorType>))
    return refuse();
  for (auto [tested, inner, result] : llvm::zip_equal(
           op.getBeforeArguments(), op.getAfterArguments(), op.getResults())) {
    Value buffer = declareLateBuffer();
    for (Value alias : {Value(tested), Value(inner), Value(result)})
      bind(alias,
           View::getDense(buffer, elementOf(alias), sizes.getRawShape(alias)));
  }
  // A buffer that grows loses its contents, which the next state may be made
  // of.
  auto setState = [&](ValueRange values) {
    auto copies = llvm::map_to_vector<4>(
        values, [&](Value value) { return copy(getView(value)); });
    SmallVector<Value> given;
    for (auto [source, tested] :
         llvm::zip_equal(copies, op.getBeforeArguments())) {
      appendSizes(tested, source.sizes, given);
      refill(views.at(tested).buffer, source);
    }
    return given;
  };

  // The new loop carries only the sizes.
  SmallVector<Type> types = getSizeTypes(op);
  auto loop =
      e.create<scf::WhileOp>(types, setState(op.getInits()), nullptr, nullptr);
  auto test = [&]() -> LogicalResult {
    std::optional<SizeExpr> goesOn =
        readCondition(op.getConditionOp().getCondition());
    if (!goesOn)
      return refuse();
    e.create<scf::ConditionOp>(e.emitIsSet(*goesOn), loop.getBeforeArguments());
    return success();
  };
  auto repeat = [&] {
    e.create<scf::YieldOp>(setState(op.getYieldOp().getOperands()));
    return success();
  };
  if (failed(visitRegion(
          *op.getBeforeBody(), loop.getBeforeBody(),
          [&] {
            defineSizes(op.getBeforeArguments(), loop.getBeforeArguments());
          },
          test)) ||
      failed(visitRegion(
          *op.getAfterBody(), loop.getAfterBody(),
          [&] {
            defineSizes(op.getAfterArguments(), loop.getAfterArguments());
          },
          repeat)))
    return failure();
  defineSizes(op.getResults(), loop.getResults());
  return success();
}

void Lowering::bindOutputs(ValueRange results) {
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
    SmallVector<Value> shape = e.emitAll(view.sizes);
    auto sized = e.create<ResultOp>(index, shape);
    if (isState[index])
      continue;
    auto output = view.buffer.getDefiningOp<AllocOp>();
    if (!output || output.getOutput() || !view.isDense() || view.offset != 0)
      output = copy(view).buffer.getDefiningOp<AllocOp>();
    output.setOutput(index);
    // Memory of the caller's has room for no more than the output.
    bool fillsBuffer = output.getBytes() ==
                       e.emit(product(view.sizes) * getByteWidth(view.element));
    if (fillsBuffer && llvm::none_of(view.sizes, isDataDependent) &&
        output->getBlock() == sized->getBlock())
      sized->moveBefore(output);
    else
      sized->moveBefore(host.front().getTerminator());
  }
  // Other outputs may show the old state, so it is replaced last.
  assign(updates, states);
}
