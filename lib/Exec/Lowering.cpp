//===- Lowering.cpp - Turns a prepared function into a schedule -----------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Exec/Lowering.h"

#include "Steps.h"
#include "weft/Dialect/Evaluator.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "weft/Analysis/Matchers.h"
#include "weft/Linalg/Lowering.h"
#include "weft/Weights/Weights.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace mlir::weft;
using namespace mlir::weft::exec;

//===----------------------------------------------------------------------===//
// Buffers and views
//===----------------------------------------------------------------------===//

View Lowering::getView(Value tensor) {
  // A branch may know more about sizes than the block that made the view.
  View view = views.at(tensor);
  view.sizes = getShape(tensor);
  for (SizeExpr &stride : view.strides)
    stride = sizes.simplify(stride, scope);
  return view;
}

View Lowering::allocate(Type element, ArrayRef<SizeExpr> shape) {
  Value bytes = e.emit(product(shape) * getByteWidth(element));
  return View::getDense(e.create<AllocOp>(bytes,
                                          llvm::any_of(shape, isDataDependent),
                                          IntegerAttr(), IntegerAttr()),
                        element, shape);
}

Value Lowering::pack(ValueRange sources, StringRef layout,
                     ArrayRef<NamedAttribute> parameters, int64_t bytes) {
  return e.create<PackOp>(sources, layout,
                          e.builder.getDictionaryAttr(parameters), bytes,
                          IntegerAttr());
}

void Lowering::launch(StringRef kernel, ArrayRef<Argument> arguments,
                      const SizeExpr &work, Value written) {
  auto values = llvm::map_to_vector(
      arguments, [&](const Argument &each) { return e.emitArgument(each); });
  e.create<LaunchOp>(kernel, written, e.emit(work), values);
}

static constexpr int64_t transposedRank = 4;

std::optional<int64_t> Lowering::findTransposedAxis(const View &source) const {
  auto isShort = [](const SizeExpr &size) {
    constexpr int64_t shortest = 8;
    return size.getConstant().value_or(shortest) < shortest;
  };
  int64_t axis = llvm::find(source.strides, 1) - source.strides.begin();
  if (axis + 1 >= source.getRank() || source.getRank() > transposedRank ||
      llvm::is_contained(source.strides, 0) || isShort(source.sizes[axis]) ||
      isShort(source.sizes.back()) ||
      target.getTransposeKernel(source.element).empty())
    return std::nullopt;
  return axis;
}

void Lowering::transpose(const View &source, const View &result, int64_t axis) {
  auto order = llvm::to_vector(llvm::seq(source.getRank()));
  std::rotate(order.begin() + axis, order.begin() + axis + 1, order.end() - 1);
  auto arrange = [&](const View &given) -> Argument {
    View view = given.transpose(order);
    return view.broadcast(
        joinShapes(Shape(transposedRank - view.getRank(), 1), view.sizes));
  };
  launch(target.getTransposeKernel(source.element),
         {arrange(source), arrange(result)}, product(source.sizes),
         result.buffer);
}

void Lowering::launch(const Formula &formula, SmallVector<View, 4> operands) {
  mergeAxes(operands);
  // Generated code would read such an input an element at a time.
  for (View &input : llvm::drop_end(operands)) {
    std::optional<int64_t> axis = findTransposedAxis(input);
    if (!axis || operands.back().strides.back() != 1)
      continue;
    if (formula.ops.empty())
      return transpose(input, operands.back(), *axis);
    View source = std::exchange(input, allocate(input.element, input.sizes));
    transpose(source, input, *axis);
  }
  launch(library.addFormula(formula, operands, /*isTiled=*/false),
         llvm::to_vector_of<Argument, 4>(operands),
         product(operands.back().sizes) * (formula.ops.size() + 1),
         operands.back().buffer);
}

View Lowering::copy(const View &source) {
  View target = allocate(source.element, source.sizes);
  launch({}, {source, target});
  return target;
}

View Lowering::reshape(const View &view, ArrayRef<SizeExpr> shape) {
  if (std::optional<View> direct = view.reshape(shape))
    return *direct;
  return *copy(view).reshape(shape);
}

View Lowering::withDenseRows(const View &view) {
  return view.hasDenseRows() ? view : copy(view);
}

View Lowering::asMatrix(const View &view) {
  return reshape(
      view, {product(ArrayRef(view.sizes).drop_back()), view.sizes.back()});
}

//===----------------------------------------------------------------------===//
// Primitives
//===----------------------------------------------------------------------===//

View Lowering::concatenate(ConcatOp op, const View &result) {
  SizeExpr start = 0;
  for (Value input : op.getInputs()) {
    SizeExpr length = getShape(input)[op.getAxis()];
    View place = result.slice(op.getAxis(), start, length);
    if (hasView(input))
      launch({}, {getView(input), place});
    else
      concatenate(input.getDefiningOp<ConcatOp>(), place);
    start = start + length;
    // Each start would otherwise be summed up from all the lengths before it.
    if (start.isLong()) {
      SizeExpr total = std::exchange(start, sizes.createSymbol(op));
      e.define(start, e.emit(total));
    }
  }
  return result;
}

void Lowering::checkZero(const SizeExpr &fault, const Twine &message) {
  if (fault == 0)
    return;
  Value value = e.emit(fault);
  e.create<CheckEqualOp>(value, e.emit(0), message.str(), false);
}

void Lowering::checkSliceBounds(SliceOp op) {
  SizeExpr first = getSize(op.getStart()), count = getShape(op)[op.getAxis()];
  SizeExpr last = first + (count - 1) * op.getStep();
  if (op.getStep() < 0)
    std::swap(first, last);
  SizeExpr margin =
      minOf(first, getShape(op.getInput())[op.getAxis()] - 1 - last);
  checkZero(minOf(margin, 0) * minOf(count, 1),
            getNodePrefix(op) + "a slice reaches outside its input");
}

/// Returns the input whose elements `tensor` holds, if any.
static BlockArgument findInput(Value tensor) {
  while (
      isa_and_present<ReshapeOp, CastOp, BroadcastOp>(tensor.getDefiningOp()))
    tensor = tensor.getDefiningOp()->getOperand(0);
  auto argument = dyn_cast<BlockArgument>(tensor);
  return argument && isa<func::FuncOp>(argument.getOwner()->getParentOp())
             ? argument
             : BlockArgument();
}

/// Returns how messages refer to an element of `indices`.
static std::string describeIndex(Value indexed, Value indices) {
  if (BlockArgument input = findInput(indices))
    return "in the input '" + getInputName(input) + "', the index";
  if (BlockArgument input = findInput(indexed))
    return "the input '" + getInputName(input) + "' is too small, as the index";
  return "the index";
}

void Lowering::checkIndices(Operation *op) {
  for (auto [operand, axis] : getIndexedAxes(op))
    checkIndices(op, op->getOperand(operand), op->getOperand(0), axis);
}

void Lowering::checkIndices(Operation *op, Value indices, Value indexed,
                            int64_t axis) {
  View all = getView(indices), distinct = asDense(all.withoutRepeats());
  Value address = e.emit(distinct.getAddress());
  Value count = e.emit(minOf(product(distinct.sizes), product(all.sizes)));
  e.create<CheckIndicesOp>(address, count, e.emit(getShape(indexed)[axis]),
                           getNodePrefix(op) + describeIndex(indexed, indices));
}

void Lowering::generate(SizedOp op) {
  if (auto slice = dyn_cast<SliceOp>(*op))
    checkSliceBounds(slice);
  checkIndices(op);
  SmallVector<View, 4> operands;
  Shape indices;
  for (Value operand : op->getOperands()) {
    if (operand.getType().isIndex())
      indices.emplace_back(getSize(operand));
    else
      operands.push_back(getView(operand));
  }
  Value result = op->getResult(0);
  operands.push_back(allocateLike(result));
  SizeExpr work =
      product((isa<ReduceOp>(op) ? operands.front() : operands.back()).sizes);
  if (isa<MatmulOp>(op))
    work = work * operands.front().sizes.back();

  auto arguments = llvm::to_vector_of<Argument, 4>(operands);
  llvm::append_range(arguments, indices);
  launch(library.addPrimitive(op, operands), arguments, work,
         operands.back().buffer);
  bind(result, operands.back());
}

//===----------------------------------------------------------------------===//
// Blocks
//===----------------------------------------------------------------------===//

static LogicalResult refuse(Operation *op) {
  return emitError(op->getLoc(), "'")
         << op->getName() << "' is not supported in native code";
}

void Lowering::visit(const Dispatch &dispatch) {
  Operation *op = dispatch.root;
  Value result = op->getResult(0);
  if (dispatch.kernel == copyKernel) {
    auto concat = dyn_cast<ConcatOp>(op);
    auto copyPart = [&](const View &place) {
      launch({}, {getView(op->getOperand(1)), place});
    };
    bind(result, concat ? concatenate(concat, allocateLike(result))
                        : insert(cast<InsertOp>(op), copyPart));
  } else if (dispatch.kernel != generatedKernel) {
    target.lower(*this, dispatch);
  } else if (!isa<ElementwiseOp>(op)) {
    generate(cast<SizedOp>(op));
  } else {
    auto operands = llvm::map_to_vector<4>(
        dispatch.formula.inputs, [&](Value input) { return getView(input); });
    operands.push_back(allocateLike(result));
    launch(dispatch.formula, operands);
    bind(result, operands.back());
  }
}

LogicalResult Lowering::visit(Operation *op) {
  auto give = [&](View view) {
    bind(op->getResult(0), std::move(view));
    return success();
  };
  return llvm::TypeSwitch<Operation *, LogicalResult>(op)
      .Case<weft::ConstantOp, WeightOp>([&](auto data) {
        return give(
            View::getDense(createConstant(e.builder, e.loc, data.getValue()),
                           elementOf(data), getShape(data)));
      })
      .Case([&](ReshapeOp op) {
        return give(reshape(getView(op.getInput()), getShape(op)));
      })
      .Case([&](BroadcastOp op) {
        return give(getView(op.getInput()).broadcast(getShape(op)));
      })
      .Case([&](TransposeOp op) {
        return give(getView(op.getInput()).transpose(op.getPermutation()));
      })
      .Case([&](SliceOp op) {
        if (op.getStep() < 0)
          return refuse(op);
        checkSliceBounds(op);
        return give(getView(op.getInput())
                        .slice(op.getAxis(), getSize(op.getStart()),
                               getShape(op)[op.getAxis()], op.getStep()));
      })
      // Kernels read its operands instead, so the memory plan drops this
      // buffer.
      .Case([&](DequantizeOp op) { return give(allocateLike(op)); })
      .Case([&](weft::ShardOp op) {
        return give(op.getInput().getDefiningOp<DequantizeOp>()
                        ? allocateLike(op)
                        : viewShard(op));
      })
      .Case([&](AllReduceOp op) { return give(allReduce(op)); })
      .Case([&](ReplicaMeanOp op) { return give(averageReplicas(op)); })
      .Case([&](weft::AllGatherOp op) { return give(allGather(op)); })
      .Case([&](AfterOp op) { return give(getView(op.getInput())); })
      .Case([](RandomOp op) {
        return emitError(
            op.getLoc(),
            "Dropout in training mode is supported only with --train");
      })
      .Case([&](scf::IfOp op) { return visitIf(op); })
      .Case([&](scf::ForOp op) { return visitFor(op); })
      .Case([&](scf::WhileOp op) { return visitWhile(op); })
      .Case([&](AssumeOp op) {
        SizeExpr wanted = sizes.getRawSize(op.getRhs());
        Value lhs = e.emit(sizes.getRawSize(op.getLhs()));
        e.create<CheckEqualOp>(
            lhs, e.emit(wanted), getNodePrefix(op) + op.getMessage().str(),
            /*showsSizes=*/!op.getCondition() && wanted != 0);
        return success();
      })
      .Case([&](ToSizeOp op) {
        e.define(sizes.getRawSize(op),
                 e.create<ReadSizeOp>(e.emit(getView(op.getInput()))));
        return success();
      })
      .Case([&](arith::CmpIOp op) {
        return op.getLhs().getType().isIndex() ? success() : refuse(op);
      })
      .Default([&](Operation *) {
        // What is left must be size arithmetic that the analysis understands.
        if (op->getNumResults() != 1 || !op->getResult(0).getType().isIndex())
          return refuse(op);
        SizeExpr size = sizes.getRawSize(op->getResult(0));
        if (!size.getAtom() || size.getAtom()->value != op->getResult(0))
          return success();
        std::optional<SizeExpr> formula = sizes.getFormula(op);
        if (!formula)
          return refuse(op);
        e.define(size, e.emit(*formula));
        return success();
      });
}

LogicalResult Lowering::visit(Block &block) {
  for (Operation &op : block.without_terminator()) {
    e.loc = op.getLoc();
    auto found = dispatches.find(&op);
    if (found == dispatches.end() && failed(visit(&op)))
      return failure();
    if (found != dispatches.end() && found->second.root)
      visit(found->second);
  }
  return failure(e.hasFailed);
}

//===----------------------------------------------------------------------===//
// Functions
//===----------------------------------------------------------------------===//

static Dispatch describe(DispatchOp op) {
  Block &body = *op.getBody();
  Dispatch dispatch{op.getKernel(),
                    {},
                    &body.front(),
                    body.getTerminator()->getPrevNode(),
                    llvm::to_vector(body.getOps<LinearOp>()),
                    {}};
  if (ArrayAttr layouts = op.getLayoutsAttr())
    llvm::append_range(dispatch.layouts, layouts.getAsValueRange<StringAttr>());
  dispatch.formula.ops = llvm::to_vector(body.getOps<ElementwiseOp>());
  return dispatch;
}

/// Sizes and weights are found by looking through ops, which regions would
/// hide.
DenseMap<Operation *, Dispatch>
Lowering::unwrapDispatches(func::FuncOp function) {
  DenseMap<Operation *, Dispatch> dispatches;
  IRRewriter rewriter(function.getContext());
  function.walk([&](DispatchOp op) {
    Dispatch dispatch = describe(op);
    Operation *root = dispatch.root;
    rewriter.eraseOp(op.getBody()->getTerminator());
    SetVector<Value> inputs;
    for (Operation &member : *op.getBody())
      if (isa<LinearOp, ConvOp>(member))
        inputs.insert_range(member.getResults());
    for (ElementwiseOp member : llvm::reverse(dispatch.formula.ops))
      for (Value operand : member->getOperands())
        if (operand.getParentBlock() != op.getBody() && !getSplat(operand))
          inputs.insert(operand);
    llvm::append_range(dispatch.formula.inputs, inputs);
    for (Operation &member : *op.getBody())
      dispatches[&member] = {};
    dispatches[root] = std::move(dispatch);
    rewriter.inlineBlockBefore(op.getBody(), op);
    rewriter.replaceOp(op, root->getResults());
  });
  return dispatches;
}

Lowering::Lowering(func::FuncOp function, func::FuncOp host,
                   KernelLibrary &library, const Target &target)
    : function(function), host(host), library(library), target(target),
      dispatches(unwrapDispatches(function)), sizes(function), e(host) {}

LogicalResult Lowering::run() {
  scope = &function.front();
  for (auto [input, own] :
       llvm::zip_equal(function.getArguments(), host.getArguments()))
    bind(input, View::getDense(e.create<InputOp>(own), elementOf(input),
                               getShape(input)));
  if (failed(visit(*scope)))
    return failure();
  e.loc = e.builder.getUnknownLoc();
  bindOutputs(scope->getTerminator()->getOperands());
  return failure(e.hasFailed);
}

static func::FuncOp createHost(func::FuncOp function) {
  OpBuilder builder(function);
  Location loc = builder.getUnknownLoc();
  auto host = func::FuncOp::create(
      builder, loc, function.getName(),
      builder.getFunctionType(function.getArgumentTypes(), {}));
  host->setAttr(hostAttrName, builder.getUnitAttr());
  if (Attribute stage = function->getAttr(stageAttrName))
    host->setAttr(stageAttrName, stage);
  for (BlockArgument input : function.getArguments())
    host.setArgAttr(input.getArgNumber(), nameAttrName,
                    builder.getStringAttr(getInputName(input)));
  builder.setInsertionPointToEnd(host.addEntryBlock());
  func::ReturnOp::create(builder, loc);
  return host;
}

LogicalResult exec::lowerDispatches(ModuleOp module, const Target &target) {
  KernelLibrary library(module);
  for (func::FuncOp function : getTensorFunctions(module)) {
    if (!llvm::all_of(llvm::concat<const Type>(function.getArgumentTypes(),
                                               function.getResultTypes()),
                      llvm::IsaPred<RankedTensorType>))
      return refuse(function);
    if (failed(Lowering(function, createHost(function), library, target).run()))
      return failure();
    function.erase();
  }
  return success();
}
