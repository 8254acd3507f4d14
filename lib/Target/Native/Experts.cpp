//===- Experts.cpp - What the targets' kernels for experts share ----------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Experts.h"
#include "weft/Analysis/Matchers.h"
#include "weft/Dialect/TensorBuilder.h"

using namespace mlir;
using namespace mlir::weft;
using exec::View;

SmallVector<View, 4> native::viewStoredStack(exec::Lowering &lowering,
                                             Value stack) {
  SmallVector<View, 4> views;
  for (Value part : findStackParts(stack)) {
    if (!lowering.hasView(part))
      return {};
    const View &view = views.emplace_back(lowering.getView(part));
    if (!exec::isStored(view.buffer.getDefiningOp()) ||
        view.element != views.front().element ||
        ShapedType::isDynamicShape(
            getStaticShape(joinShapes(view.offset, view.sizes, view.strides))))
      return {};
  }
  return views;
}

std::string native::addActivation(exec::Lowering &lowering, MoeOp op,
                                  int64_t rank) {
  // The formula is built on single numbers, in a function of its own.
  OpBuilder builder(op.getContext());
  Type f32 = builder.getF32Type();
  SmallVector<Type> inputs(op.getUp() ? 2 : 1, RankedTensorType::get({}, f32));
  OwningOpRef<func::FuncOp> function = func::FuncOp::create(
      op.getLoc(), "activation", builder.getFunctionType(inputs, {}));
  builder.setInsertionPointToEnd(function->addEntryBlock());
  SizeAnalysis sizes(*function);
  TensorBuilder b(builder, sizes, op.getLoc());
  op.activate(b, function->getArgument(0),
              op.getUp() ? function->getArgument(1) : Value());

  exec::Formula formula{llvm::to_vector_of<Value>(function->getArguments()),
                        llvm::to_vector(function->getOps<ElementwiseOp>())};
  SmallVector<View, 4> views(inputs.size() + 1,
                             View::getDense(nullptr, f32, Shape(rank, 2)));
  return lowering.getLibrary().addFormula(formula, views, /*isTiled=*/rank > 0);
}
