//===- Outline.cpp - A staged function as several -------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Transforms/Outline.h"

#include "mlir/IR/IRMapping.h"
#include "weft/Dialect/Entry.h"
#include "weft/Dialect/Placement.h"
#include "llvm/ADT/StringSet.h"

using namespace mlir;
using namespace mlir::weft;

namespace {
class Outliner {
public:
  explicit Outliner(func::FuncOp function)
      : function(function), builder(function.getContext()) {}
  FailureOr<Outline> run();

private:
  Stretch &addStretch(std::optional<int64_t> stage, func::FuncOp body);
  int64_t addLink(Link link);
  void addWhole();
  void addChecks();
  LogicalResult addStage(StageOp op);
  std::optional<unsigned> findResult(Value value);

  func::FuncOp function;
  OpBuilder builder;
  Outline outline;
  DenseMap<Value, int64_t> linkOf;
  llvm::StringSet<> names;
};
} // namespace

Stretch &Outliner::addStretch(std::optional<int64_t> stage, func::FuncOp body) {
  ModuleOp module = ModuleOp::create(function.getLoc());
  module->setAttrs(function->getParentOp()->getAttrs());
  body.setName("main");
  module.push_back(body);
  return outline.stretches.emplace_back(Stretch{stage, module, {}, {}});
}

int64_t Outliner::addLink(Link link) {
  outline.links.push_back(std::move(link));
  return outline.links.size() - 1;
}

void Outliner::addWhole() {
  Stretch &stretch = addStretch(0, function.clone());
  llvm::append_range(stretch.inputs, llvm::seq(function.getNumArguments()));
  for (auto [index, type] : llvm::enumerate(function.getResultTypes()))
    stretch.outputs.push_back(
        addLink({getOutputName(function, index), cast<RankedTensorType>(type),
                 0, std::nullopt}));
  for (BlockArgument input : function.getArguments())
    if (std::optional<unsigned> result = getTiedResult(input))
      outline.links[stretch.outputs[*result]].state = input.getArgNumber();
  outline.results = stretch.outputs;
}

void Outliner::addChecks() {
  func::FuncOp checks = function.clone();
  checks.front().getTerminator()->setOperands({});
  auto stages = llvm::to_vector(checks.getOps<StageOp>());
  for (StageOp op : llvm::reverse(stages))
    op.erase();
  checks.removeResAttrsAttr();
  updateType(checks);
  for (unsigned i = 0; i < checks.getNumArguments(); ++i)
    checks.removeArgAttr(i, tiedAttrName);
  llvm::append_range(addStretch(std::nullopt, checks).inputs,
                     llvm::seq(function.getNumArguments()));
}

std::optional<unsigned> Outliner::findResult(Value value) {
  OperandRange results = function.front().getTerminator()->getOperands();
  unsigned index = llvm::find(results, value) - results.begin();
  return index < results.size() ? std::optional(index) : std::nullopt;
}

static bool readsElements(OpOperand &use) {
  auto stage = dyn_cast<StageOp>(use.getOwner());
  return stage &&
         !llvm::all_of(
             stage.getBody()->getArgument(use.getOperandNumber()).getUsers(),
             llvm::IsaPred<tensor::DimOp>);
}

LogicalResult Outliner::addStage(StageOp op) {
  auto body = func::FuncOp::create(
      op.getLoc(), "main",
      builder.getFunctionType(op.getOperandTypes(), op.getResultTypes()));
  IRMapping mapping;
  op.getRegion().cloneInto(&body.getBody(), mapping);
  Operation *yield = body.front().getTerminator();
  builder.setInsertionPoint(yield);
  func::ReturnOp::create(builder, op.getLoc(), yield->getOperands());
  yield->erase();
  for (StringRef name : {ranksAttrName, shardAttrName})
    if (Attribute kept = function->getAttr(name))
      body->setAttr(name, kept);
  Stretch &stretch = addStretch(op.getStage(), body);

  for (OpResult value : op.getResults()) {
    std::optional<unsigned> result = findResult(value);
    std::string name =
        result ? getOutputName(function, *result)
               : llvm::formatv("stretch{0}.{1}", outline.stretches.size() - 2,
                               value.getResultNumber())
                     .str();
    while (!result && !names.insert(name).second)
      name += "_";
    stretch.outputs.push_back(
        linkOf[value] =
            addLink({name, typeOf(value), op.getStage(), std::nullopt}));
    if (result)
      body.setResultAttrs(value.getResultNumber(),
                          function.getResultAttrDict(*result));
    body.setResultAttr(value.getResultNumber(), nameAttrName,
                       builder.getStringAttr(name));
  }
  for (auto [value, argument] :
       llvm::zip_equal(op.getInputs(), body.getArguments())) {
    if (!linkOf.contains(value))
      return emitError(
          op.getLoc(),
          "a stage may take only inputs, and the results of other stages");
    unsigned number = argument.getArgNumber();
    stretch.inputs.push_back(linkOf.at(value));
    body.setArgAttr(
        number, nameAttrName,
        builder.getStringAttr(outline.links[linkOf.at(value)].name));
    auto input = dyn_cast<BlockArgument>(value);
    if (!input)
      continue;
    for (StringRef name : {labelsAttrName, defaultAttrName})
      if (Attribute kept = function.getArgAttr(input.getArgNumber(), name))
        body.setArgAttr(number, name, kept);
    std::optional<unsigned> tied = getTiedResult(input);
    auto updated =
        tied ? dyn_cast<OpResult>(
                   function.front().getTerminator()->getOperand(*tied))
             : nullptr;
    if (!updated || updated.getOwner() != op)
      continue;
    if (body.front().getTerminator()->getOperand(updated.getResultNumber()) !=
            argument &&
        llvm::any_of(input.getUses(), [&](OpOperand &use) {
          return use.getOwner() != op && readsElements(use);
        }))
      return emitError(op.getLoc(), "the state '")
             << getInputName(input) << "' is read by more than one stretch";
    tie(argument, updated.getResultNumber());
    outline.links[linkOf.at(updated)].state = input.getArgNumber();
  }
  return success();
}

FailureOr<Outline> Outliner::run() {
  for (BlockArgument input : function.getArguments())
    linkOf[input] = addLink(
        {getInputName(input), typeOf(input), std::nullopt, std::nullopt});
  if (function.getOps<StageOp>().empty()) {
    addWhole();
    return std::move(outline);
  }
  for (StageOp op : function.getOps<StageOp>())
    if (!llvm::all_of(op->getUsers(), llvm::IsaPred<StageOp, func::ReturnOp>) ||
        !llvm::all_of(op.getResultTypes(), llvm::IsaPred<RankedTensorType>))
      return emitError(
          op.getLoc(),
          "a stage may give only tensors, and only to stages and outputs");
  for (const Link &input : outline.links)
    names.insert(input.name);
  for (unsigned i = 0; i < function.getNumResults(); ++i)
    names.insert(getOutputName(function, i));
  addChecks();
  for (StageOp op : function.getOps<StageOp>())
    if (failed(addStage(op)))
      return failure();
  for (Value result : function.front().getTerminator()->getOperands()) {
    if (!result.getDefiningOp<StageOp>())
      return emitError(function.getLoc(),
                       "each output of a staged model must come from a stage");
    outline.results.push_back(linkOf.at(result));
  }
  for (BlockArgument input : function.getArguments())
    if (std::optional<unsigned> result = getTiedResult(input);
        result && (outline.links[outline.results[*result]].state !=
                       input.getArgNumber() ||
                   llvm::count(outline.results, outline.results[*result]) > 1))
      return emitError(function.getLoc(), "the state '")
             << getInputName(input)
             << "' must be taken by the stage that gives it, and be only one "
                "output";
  return std::move(outline);
}

FailureOr<Outline> weft::outlineStages(func::FuncOp function) {
  return Outliner(function).run();
}
