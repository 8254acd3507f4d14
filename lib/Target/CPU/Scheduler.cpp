//===- Scheduler.cpp - Turns a prepared function into a schedule ----------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Scheduler.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "weft/Target/Linalg/Lowering.h"
#include "weft/Transforms/Matchers.h"
#include "weft/Weights/Weights.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace mlir::weft;
using namespace mlir::weft::cpu;

//===----------------------------------------------------------------------===//
// Buffers and views
//===----------------------------------------------------------------------===//

View Scheduler::getView(Value tensor) {
  // A branch may know more about sizes than the block that made the view.
  View view = views.at(tensor);
  view.sizes = getShape(tensor);
  for (SizeExpr &stride : view.strides)
    stride = sizes.simplify(stride, scope);
  return view;
}

View Scheduler::addBuffer(Buffer buffer, Type element,
                          ArrayRef<SizeExpr> shape) {
  buffer.bytes = product(shape) * getByteWidth(element);
  schedule.buffers.push_back(std::move(buffer));
  return View::getDense(schedule.buffers.size() - 1, element, shape);
}

View Scheduler::allocate(Type element, ArrayRef<SizeExpr> shape) {
  bool isLate = llvm::any_of(shape, isDataDependent);
  View view =
      addBuffer({isLate ? Buffer::Late : Buffer::Planned, 0}, element, shape);
  schedule.steps.emplace_back(Allocate{view.buffer});
  return view;
}

Buffer cpu::makeConstantBuffer(ElementsAttr value) {
  Buffer buffer{Buffer::Constant, countBytes(value.getShapedType())};
  auto owned = std::make_shared<std::string>();
  if (auto weight = dyn_cast<DenseResourceElementsAttr>(value))
    buffer.data = getBytes(weight);
  else
    buffer.data = *owned = getDenseBytes(cast<DenseElementsAttr>(value));
  buffer.key = llvm::formatv("{0}", value.getAsOpaquePointer());
  buffer.write = [owned, data = buffer.data](raw_ostream &stream, int64_t) {
    writeInWindows(stream, data);
  };
  return buffer;
}

View Scheduler::viewConstant(Operation *op) {
  return addBuffer(makeConstantBuffer(op->getAttrOfType<ElementsAttr>("value")),
                   elementOf(op->getResult(0)), getShape(op->getResult(0)));
}

void Scheduler::launch(const Formula &formula, SmallVector<View, 4> operands) {
  mergeAxes(operands);
  Launch launch{library.addFormula(formula, operands, /*isTiled=*/false),
                {},
                product(operands.back().sizes) * (formula.ops.size() + 1),
                operands.back().buffer};
  for (const View &view : operands)
    appendView(launch.arguments, view);
  schedule.steps.emplace_back(std::move(launch));
}

View Scheduler::copy(const View &source) {
  View target = allocate(source.element, source.sizes);
  launch({}, {source, target});
  return target;
}

View Scheduler::reshape(const View &view, ArrayRef<SizeExpr> shape) {
  if (std::optional<View> direct = view.reshape(shape))
    return *direct;
  return *copy(view).reshape(shape);
}

View Scheduler::withDenseRows(const View &view) {
  return view.hasDenseRows() ? view : copy(view);
}

View Scheduler::asMatrix(const View &view) {
  return reshape(
      view, {product(ArrayRef(view.sizes).drop_back()), view.sizes.back()});
}

//===----------------------------------------------------------------------===//
// Primitives
//===----------------------------------------------------------------------===//

void Scheduler::visitFormula(const Formula &formula, Value result) {
  auto operands = llvm::map_to_vector<4>(
      formula.inputs, [&](Value input) { return getView(input); });
  operands.push_back(allocate(elementOf(result), getShape(result)));
  launch(formula, operands);
  views.insert({result, operands.back()});
}

View Scheduler::concatenate(ConcatOp op) {
  View result = allocate(elementOf(op), getShape(op));
  if (llvm::any_of(op->getUses(), [&](OpOperand &use) {
        auto attention = dyn_cast<AttentionOp>(use.getOwner());
        return attention &&
               llvm::is_contained({1U, 2U}, use.getOperandNumber()) &&
               joinsParts(attention);
      }))
    return result;
  SizeExpr start = 0;
  for (Value input : op.getInputs()) {
    View part = getView(input);
    const SizeExpr &length = part.sizes[op.getAxis()];
    launch({}, {part, result.slice(op.getAxis(), start, length)});
    start = start + length;
    // Each start would otherwise be summed up from all the lengths before it.
    if (start.isLong()) {
      SizeExpr total = std::exchange(start, sizes.createSymbol(op));
      schedule.steps.emplace_back(Define{start.getAtom()->id, total});
    }
  }
  return result;
}

void Scheduler::checkSliceBounds(SliceOp op) {
  SizeExpr first = getSize(op.getStart()), count = getShape(op)[op.getAxis()];
  SizeExpr last = first + (count - 1) * op.getStep();
  if (op.getStep() < 0)
    std::swap(first, last);
  SizeExpr margin =
      minOf(first, getShape(op.getInput())[op.getAxis()] - 1 - last);
  SizeExpr fault = minOf(margin, 0) * minOf(count, 1);
  if (fault != 0)
    schedule.steps.emplace_back(CheckEqual{
        fault, 0, getNodePrefix(op) + "a slice reaches outside its input"});
}

/// Returns the input whose elements `tensor` holds, if any.
static BlockArgument findInput(Value tensor) {
  while (
      isa_and_present<ReshapeOp, CastOp, BroadcastOp>(tensor.getDefiningOp()))
    tensor = tensor.getDefiningOp()->getOperand(0);
  return dyn_cast<BlockArgument>(tensor);
}

/// Returns how messages refer to an element of `indices`.
static std::string describeIndex(Value indexed, Value indices) {
  if (BlockArgument input = findInput(indices))
    return "in the input '" + getInputName(input) + "', the index";
  if (BlockArgument input = findInput(indexed))
    return "the input '" + getInputName(input) + "' is too small, as the index";
  return "the index";
}

void Scheduler::checkIndices(Operation *op) {
  for (auto [operand, axis] : getIndexedAxes(op)) {
    View all = getView(op->getOperand(operand)),
         distinct = asDense(all.withoutRepeats());
    schedule.steps.emplace_back(CheckIndices{
        Word::getAddress(distinct),
        minOf(product(distinct.sizes), product(all.sizes)),
        getShape(op->getOperand(0))[axis],
        getNodePrefix(op) +
            describeIndex(op->getOperand(0), op->getOperand(operand))});
  }
}

void Scheduler::visitPrimitive(SizedOp op) {
  checkIndices(op);
  SmallVector<View, 4> operands;
  std::vector<Word> indices;
  for (Value operand : op->getOperands()) {
    if (operand.getType().isIndex())
      indices.emplace_back(getSize(operand));
    else
      operands.push_back(getView(operand));
  }
  Value result = op->getResult(0);
  operands.push_back(allocate(elementOf(result), getShape(result)));
  SizeExpr work =
      product((isa<ReduceOp>(op) ? operands.front() : operands.back()).sizes);
  if (isa<MatmulOp>(op))
    work = work * operands.front().sizes.back();

  Launch launch{
      library.addPrimitive(op, operands), {}, work, operands.back().buffer};
  for (const View &view : operands)
    appendView(launch.arguments, view);
  llvm::append_range(launch.arguments, indices);
  schedule.steps.emplace_back(std::move(launch));
  views.insert({result, operands.back()});
}

//===----------------------------------------------------------------------===//
// Blocks
//===----------------------------------------------------------------------===//

static LogicalResult refuse(Operation *op) {
  return emitError(op->getLoc(), "'")
         << op->getName() << "' is not supported in native code";
}

LogicalResult Scheduler::visit(Operation *op) {
  auto bind = [&](View view) {
    views.insert({op->getResult(0), std::move(view)});
    return success();
  };
  auto generate = [&] {
    visitPrimitive(cast<SizedOp>(op));
    return success();
  };
  auto bindOrGenerate = [&](std::optional<View> view) {
    return view ? bind(*view) : generate();
  };
  return llvm::TypeSwitch<Operation *, LogicalResult>(op)
      .Case<ConstantOp, WeightOp>([&](auto) { return bind(viewConstant(op)); })
      .Case([&](ReshapeOp op) {
        return bind(reshape(getView(op.getInput()), getShape(op)));
      })
      .Case([&](BroadcastOp op) {
        return bind(getView(op.getInput()).broadcast(getShape(op)));
      })
      .Case([&](TransposeOp op) {
        return bind(getView(op.getInput()).transpose(op.getPermutation()));
      })
      .Case([&](SliceOp op) {
        checkSliceBounds(op);
        if (op.getStep() < 0)
          return generate();
        return bind(getView(op.getInput())
                        .slice(op.getAxis(), getSize(op.getStart()),
                               getShape(op)[op.getAxis()], op.getStep()));
      })
      .Case([&](ConcatOp op) { return bind(concatenate(op)); })
      // The kernels read these from their operands.
      .Case([&](DequantizeOp op) {
        return bind(allocate(elementOf(op), getShape(op)));
      })
      .Case([&](FakeQuantizeOp op) {
        roundRows(op);
        return success();
      })
      .Case([&](ShardOp op) {
        return bind(op.getInput().getDefiningOp<DequantizeOp>()
                        ? allocate(elementOf(op), getShape(op))
                        : viewShard(op));
      })
      .Case([&](AllReduceOp op) { return bind(allReduce(op)); })
      .Case([&](ReplicaMeanOp op) { return bind(averageReplicas(op)); })
      .Case([&](AllGatherOp op) { return bind(allGather(op)); })
      .Case([&](AfterOp op) { return bind(getView(op.getInput())); })
      .Case([](RandomOp op) {
        return emitError(
            op.getLoc(),
            "Dropout in training mode is supported only with --train");
      })
      .Case([&](InsertOp op) { return bind(insert(op)); })
      .Case([&](EmbeddingOp op) { return bind(lookUp(op)); })
      .Case([&](TopKOp op) { return bindOrGenerate(rank(op)); })
      .Case([&](ReduceOp op) { return bindOrGenerate(reduceRows(op)); })
      .Case([&](MatmulOp op) {
        return tuned && elementOf(op).isF32() ? bind(multiply(op)) : generate();
      })
      .Case([&](AttentionOp op) { return bind(attend(op)); })
      .Case([&](NormOp op) { return bind(normalize(op)); })
      .Case([&](RopeOp op) { return bind(rotate(op)); })
      .Case([&](SizedOp) { return generate(); })
      .Case([&](scf::IfOp op) { return visitIf(op); })
      .Case([&](scf::ForOp op) { return visitFor(op); })
      .Case([&](scf::WhileOp op) { return visitWhile(op); })
      .Case([&](AssumeOp op) {
        schedule.steps.emplace_back(CheckEqual{
            sizes.getRawSize(op.getLhs()), sizes.getRawSize(op.getRhs()),
            getNodePrefix(op) + op.getMessage().str()});
        return success();
      })
      .Case([&](ToSizeOp op) {
        schedule.steps.emplace_back(
            Define{sizes.getRawSize(op).getAtom()->id,
                   Word::getAddress(getView(op.getInput()))});
        return success();
      })
      .Case([&](arith::CmpIOp op) {
        return op.getLhs().getType().isIndex() ? success() : refuse(op);
      })
      .Default([&](Operation *) {
        // What is left must be size arithmetic that the analysis understands.
        if (op->getNumResults() != 1 || !op->getResult(0).getType().isIndex())
          return refuse(op);
        SizeExpr::AtomRef atom = sizes.getRawSize(op->getResult(0)).getAtom();
        if (!atom || atom->value != op->getResult(0))
          return success();
        std::optional<SizeExpr> formula = sizes.getFormula(op);
        if (!formula)
          return refuse(op);
        schedule.steps.emplace_back(Define{atom->id, *formula});
        return success();
      });
}

LogicalResult Scheduler::visit(Block &block) {
  // What a kernel reads in 16 bits must exist in them.
  DenseSet<Value> narrow;
  block.walk([&](LinearOp op) {
    if (multipliesPairs(op))
      narrow.insert(skipWidening(op.getInput()));
  });
  block.walk([&](AttentionOp op) {
    if (multipliesPairs(op))
      narrow.insert_range(
          std::array{skipWidening(op.getKey()), skipWidening(op.getValue())});
  });
  Clusters clusters(
      block, [&](Value result) { return tuned && !narrow.contains(result); });
  for (Operation &op : block.without_terminator()) {
    if (const Cluster *cluster = clusters.findRootedAt(&op)) {
      if (cluster->products.empty())
        visitFormula(cluster->formula, op.getResult(0));
      else
        visitProducts(*cluster, op.getResult(0));
    } else if (!clusters.contains(&op) && failed(visit(&op))) {
      return failure();
    }
  }
  return success();
}

FailureOr<Schedule> Scheduler::run() {
  scope = &function.front();
  for (BlockArgument input : function.getArguments())
    views.insert({input, addBuffer({Buffer::Input, 0, input.getArgNumber()},
                                   elementOf(input), getShape(input))});
  if (failed(visit(*scope)))
    return failure();
  bindOutputs(scope->getTerminator()->getOperands());

  return std::move(schedule);
}
