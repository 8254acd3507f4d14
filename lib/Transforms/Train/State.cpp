//===- State.cpp - What one step leaves for the next ----------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "State.h"
#include "weft/Dialect/Entry.h"
#include "weft/Transforms/Training.h"

using namespace mlir;
using namespace mlir::weft;

StepState::StepState(TensorBuilder &b, func::FuncOp function)
    : b(b), function(function) {
  step = add(stepStateName,
             RankedTensorType::get({}, b.getBuilder().getI64Type()));
  set(step, b.shift(step, 1));
}

Value StepState::add(const Twine &name, RankedTensorType type,
                     const std::optional<ShardedState> &sharding) {
  Builder &builder = b.getBuilder();
  NamedAttrList attributes;
  attributes.set(nameAttrName, builder.getStringAttr(name));
  attributes.set(tiedAttrName, builder.getI64IntegerAttr(entries.size() + 1));
  if (sharding)
    attributes.set(shardedAttrName, sharding->encode(type.getContext()));
  Value input = function.front().addArgument(type, builder.getUnknownLoc());
  entries[input] = {attributes.getDictionary(type.getContext()), nullptr,
                    input};
  return input;
}

Value StepState::addStartingAs(const Twine &name, Value stored,
                               const std::optional<ShardedState> &sharding) {
  Value input =
      add(name, typeOf(stored).clone(getAccumulatorType(elementOf(stored))),
          sharding);
  entries[input].start = stored;
  return input;
}

static Value loadAgain(OpBuilder &builder, Value stored) {
  Operation *op = stored.getDefiningOp();
  Value whole =
      isa<ShardOp>(op) ? loadAgain(builder, op->getOperand(0)) : Value();
  Operation *copy = builder.clone(*op);
  if (whole)
    copy->setOperand(0, whole);
  return copy->getResult(0);
}

void StepState::startFromWeights() {
  OpBuilder &builder = b.getBuilder();
  builder.setInsertionPointToStart(&function.front());
  SmallVector<Value> inputs, starts;
  for (auto &[input, entry] : entries)
    if (entry.start)
      inputs.push_back(input);
  Value count = b.materialize(b.toSize(step));
  Value isFirst = arith::CmpIOp::create(
      builder, b.getLoc(), arith::CmpIPredicate::eq, count, b.materialize(0));
  auto branch =
      scf::IfOp::create(builder, b.getLoc(), ValueRange(inputs).getTypes(),
                        isFirst, /*withElseRegion=*/true);
  builder.setInsertionPointToStart(branch.thenBlock());
  for (auto [input, result] : llvm::zip_equal(inputs, branch.getResults())) {
    starts.push_back(b.widen(loadAgain(builder, entries[input].start)));
    input.replaceAllUsesWith(result);
  }
  scf::YieldOp::create(builder, b.getLoc(), starts);
  builder.setInsertionPointToStart(branch.elseBlock());
  scf::YieldOp::create(builder, b.getLoc(), inputs);
}

void StepState::finish(Value loss, ArrayRef<std::pair<Value, Value>> weights) {
  OpBuilder &builder = b.getBuilder();
  MLIRContext *context = function.getContext();
  SmallVector<Value> results = {loss};
  SmallVector<DictionaryAttr> inputAttrs,
      resultAttrs = {describeTensor(context, "loss", {})};
  function.getAllArgAttrs(inputAttrs);
  for (const auto &[input, entry] : entries) {
    results.push_back(entry.next);
    inputAttrs.push_back(entry.attributes);
    resultAttrs.push_back(describeTensor(
        context,
        entry.attributes.getAs<StringAttr>(nameAttrName).str() + ".updated",
        {}));
  }
  function.front().getTerminator()->setOperands(results);
  updateType(function);
  function.setAllArgAttrs(inputAttrs);
  function.setAllResultAttrs(resultAttrs);

  b.setLoc(builder.getUnknownLoc());
  for (auto [stored, state] : weights) {
    builder.setInsertionPointAfterValue(stored);
    stored.replaceAllUsesWith(b.cast(state, elementOf(stored)));
  }
  startFromWeights();
}
