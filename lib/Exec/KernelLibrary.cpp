//===- KernelLibrary.cpp - Kernels that are generated for a model ---------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Exec/KernelLibrary.h"

#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/IR/IRMapping.h"
#include "weft/Dialect/Evaluator.h"
#include "weft/Dialect/TensorBuilder.h"
#include "weft/Linalg/Lowering.h"

using namespace mlir;
using namespace mlir::weft;
using namespace mlir::weft::exec;

static Type getMemRefType(const View &view, bool isTiled) {
  SmallVector<int64_t> sizes = getStaticShape(view.sizes);
  SmallVector<int64_t> strides = getStaticShape(view.strides);
  if (isTiled) {
    llvm::fill(sizes, ShapedType::kDynamic);
    strides.front() = ShapedType::kDynamic;
  }
  return MemRefType::get(
      sizes, getSignlessType(view.element),
      StridedLayoutAttr::get(view.element.getContext(), 0, strides));
}

std::string KernelLibrary::add(
    ArrayRef<Type> parameters,
    function_ref<void(ImplicitLocOpBuilder &, ValueRange)> body) {
  MLIRContext *context = module.getContext();
  ImplicitLocOpBuilder b(UnknownLoc::get(context), context);
  OwningOpRef<func::FuncOp> function =
      func::FuncOp::create(b, "kernel", b.getFunctionType(parameters, {}));
  b.setInsertionPointToEnd(function->addEntryBlock());
  body(b, function->getArguments());
  func::ReturnOp::create(b);

  std::string text;
  llvm::raw_string_ostream stream(text);
  function->print(stream,
                  OpPrintingFlags().printGenericOpForm().useLocalScope());
  auto [entry, isNew] = namesByText.try_emplace(
      text, "kernel" + std::to_string(namesByText.size()));
  if (isNew) {
    function->setName(entry->second);
    function.get()->setAttr(kernelAttrName, b.getUnitAttr());
    module.push_back(function.release());
  }
  return entry->second;
}

std::string KernelLibrary::addFormula(const Formula &formula,
                                      ArrayRef<View> views, bool isTiled) {
  auto types = llvm::map_to_vector(
      views, [&](const View &view) { return getMemRefType(view, isTiled); });
  return add(types, [&](ImplicitLocOpBuilder &b, ValueRange memrefs) {
    auto compute = [&](OpBuilder &, Location, ValueRange elements) {
      IRMapping scalars;
      SmallVector<Value> given(elements);
      for (auto [input, view, element] :
           llvm::zip(formula.inputs, views, given))
        if (view.element != elementOf(input))
          element = emitScalar(b, ScalarKind::Cast, view.element,
                               elementOf(input), element);
      scalars.map(formula.inputs, given);
      auto getScalar = [&](Value tensor) {
        if (Value known = scalars.lookupOrNull(tensor))
          return known;
        return emitConstant(
            b, getNumberAttr(elementOf(tensor), *getSplat(tensor)));
      };
      Value result = given.front();
      for (ElementwiseOp op : formula.ops) {
        result = emitScalar(b, op.getScalarKind(),
                            elementOf(op->getOperands().back()),
                            elementOf(op->getResult(0)),
                            llvm::map_to_vector(op->getOperands(), getScalar));
        scalars.map(op->getResult(0), result);
      }
      linalg::YieldOp::create(b, result);
    };
    int64_t rank = views.back().getRank();
    linalg::GenericOp::create(
        b, memrefs.drop_back(), memrefs.back(),
        SmallVector<AffineMap>(memrefs.size(), b.getMultiDimIdentityMap(rank)),
        SmallVector<utils::IteratorType>(rank, utils::IteratorType::parallel),
        compute);
  });
}

std::string KernelLibrary::addCombiner(Combiner combiner, Type element) {
  Type type = MemRefType::get({}, getSignlessType(element));
  return add({type, type, type}, [&](ImplicitLocOpBuilder &b,
                                     ValueRange memrefs) {
    Value lhs = memref::LoadOp::create(b, memrefs[0]),
          rhs = memref::LoadOp::create(b, memrefs[1]);
    memref::StoreOp::create(
        b, emitScalar(b, getScalarKind(combiner), element, element, {lhs, rhs}),
        memrefs[2]);
  });
}

std::string KernelLibrary::addPrimitive(SizedOp op, ArrayRef<View> views) {
  auto types = llvm::map_to_vector(views, [](const View &view) {
    return getMemRefType(view, /*isTiled=*/false);
  });
  llvm::copy_if(op->getOperandTypes(), std::back_inserter(types),
                [](Type type) { return type.isIndex(); });
  return add(types, [&](ImplicitLocOpBuilder &b, ValueRange parameters) {
    auto toTensor = [&](Value memref, bool isWritable) -> Value {
      auto type = cast<MemRefType>(memref.getType());
      return bufferization::ToTensorOp::create(
          b, RankedTensorType::get(type.getShape(), type.getElementType()),
          memref,
          /*restrict=*/true, isWritable);
    };
    size_t nextTensor = 0, nextIndex = views.size();
    SmallVector<Value> operands;
    for (Type type : op->getOperandTypes())
      operands.push_back(type.isIndex()
                             ? parameters[nextIndex++]
                             : toTensor(parameters[nextTensor++], false));
    Value output = parameters[nextTensor];
    Value result = lowerPrimitive(b, op, operands, toTensor(output, true));
    bufferization::MaterializeInDestinationOp::create(b, Type(), result, output,
                                                      /*restrict=*/false,
                                                      /*writable=*/true);
  });
}
