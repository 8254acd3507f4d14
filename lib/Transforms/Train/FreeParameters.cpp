//===- FreeParameters.cpp - Choose what can be learned --------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Dialect/Cleanup.h"
#include "weft/Dialect/Entry.h"
#include "weft/Dialect/Evaluator.h"
#include "weft/Runtime/Model.h"
#include "weft/Transforms/GraphRewriter.h"
#include "weft/Transforms/Passes.h"
#include "weft/Weights/Weights.h"

namespace mlir::weft {
#define GEN_PASS_DEF_WEFTFREEPARAMETERS
#include "weft/Transforms/Passes.h.inc"
} // namespace mlir::weft

using namespace mlir;
using namespace mlir::weft;

/// Makes a dropout keep every element, at a ratio of 0.
static void disableDropout(GraphRewriter &rewriter, RandomOp draws) {
  TensorBuilder &b = rewriter.b;
  for (Operation *user : llvm::to_vector(draws->getUsers())) {
    auto isKept = dyn_cast<LeOp>(user);
    if (!isKept)
      continue;
    for (Operation *choice : isKept->getUsers()) {
      auto select = dyn_cast<SelectOp>(choice);
      if (select && select->hasOneUse() && isa<DivOp>(*select->user_begin()))
        select->user_begin()->replaceAllUsesWith(
            ValueRange(select.getIfTrue()));
    }
    rewriter.moveBefore(isKept);
    Value all = b.broadcast(b.scalarLike(isKept, 1), b.shape(isKept));
    isKept.replaceAllUsesWith(b.conform(all, isKept.getType()));
  }
}

/// An input cannot be learned, so its default takes its place.
static void bindDefaults(func::FuncOp function) {
  auto builder = OpBuilder::atBlockBegin(&function.front());
  SizeAnalysis sizes(function);
  TensorBuilder b(builder, sizes, builder.getUnknownLoc());
  llvm::BitVector bound(function.getNumArguments());
  SmallVector<std::string> names;
  for (BlockArgument input : function.getArguments()) {
    ElementsAttr value = getDefault(input);
    std::string name = getInputName(input);
    if (!value || !mayBeLearned(name, value.getShapedType()))
      continue;
    Location loc = b.getLoc();
    Value stored;
    if (auto weight = dyn_cast<DenseResourceElementsAttr>(value)) {
      stored = WeightOp::create(builder, loc, weight.getType(), weight);
    } else {
      stored = ConstantOp::create(builder, loc, value.getType(),
                                  cast<DenseIntOrFPElementsAttr>(value),
                                  builder.getStringAttr(name));
    }
    input.replaceAllUsesWith(b.conform(stored, typeOf(input)));
    bound.set(input.getArgNumber());
    names.push_back(name);
  }
  if (names.empty())
    return;
  (void)function.eraseArguments(bound);
  addProperties(function, WEFT_FIXED_INPUT, names);
  remarkNote(function.getLoc(), "inputs",
             Twine(names.size()) + " with a default " +
                 (names.size() == 1 ? "is a weight" : "are weights") +
                 ", and cannot be given; --defaults=inputs frees them");
}

namespace {
struct FreeParametersPass
    : weft::impl::WeftFreeParametersBase<FreeParametersPass> {
  using Base::Base;

  void runOnOperation() override {
    func::FuncOp function = getOperation();
    if (function.isExternal())
      return;
    function->setAttr(learnsAttrName, UnitAttr::get(&getContext()));
    if (!keepsInputs)
      bindDefaults(function);
    GraphRewriter rewriter(function);
    TensorBuilder &b = rewriter.b;
    DenseMap<std::pair<Attribute, Attribute>, DenseResourceElementsAttr>
        weights;
    auto setFree = [&](auto op) {
      MappedFile bytes = op.getParameter() ? findStoredBytes(op) : nullptr;
      if (!bytes)
        return;
      auto &weight = weights[{op.getParameterAttr(), op.getValue()}];
      if (!weight)
        weight = makeWeightAttr(op.getType(), *op.getParameter(),
                                bytes->getBuffer(), bytes);
      rewriter.replace(op, WeightOp::create(b.getBuilder(), op.getLoc(),
                                            op.getType(), weight));
    };
    rewriter.forEach<WeightOp>([&](WeightOp op) {
      if (!op.getFixed() || !op.hasData())
        return setFree(op);
      rewriter.replace(
          op, b.constant(makeDenseAttr(op.getType(), getBytes(op.getValue()))));
    });
    rewriter.forEach<ConstantOp>(setFree);
    if (infers)
      rewriter.forEach<RandomOp>(
          [&](RandomOp op) { disableDropout(rewriter, op); });
    tidyUp(function);
  }
};
} // namespace
