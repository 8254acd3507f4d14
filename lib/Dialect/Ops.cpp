//===- Ops.cpp - The weft dialect -----------------------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Dialect/Ops.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Builders.h"

using namespace mlir;
using namespace mlir::weft;

void WeftDialect::initialize() {
  addOperations<
#define GET_OP_LIST
#include "weft/Dialect/Ops.cpp.inc"
      >();
}

Type weft::getAccumulatorType(Type element) {
  if (element.isF16() || element.isBF16())
    return Float32Type::get(element.getContext());
  return element;
}

std::string weft::getInputName(BlockArgument argument) {
  unsigned number = argument.getArgNumber();
  if (auto function =
          dyn_cast<func::FuncOp>(argument.getOwner()->getParentOp()))
    if (auto name = function.getArgAttrOfType<StringAttr>(number, nameAttrName))
      return name.str();
  return "input_" + std::to_string(number);
}

Type weft::detail::getBooleansLike(Type tensor) {
  auto ranked = dyn_cast<RankedTensorType>(tensor);
  return ranked ? ranked.clone(IntegerType::get(tensor.getContext(), 1))
                : tensor;
}

OpFoldResult ConstantOp::fold(FoldAdaptor) { return getValue(); }

LogicalResult WeightOp::verify() {
  if (!hasData())
    return success();
  int64_t expected =
      getType().getNumElements() * getByteWidth(getType().getElementType());
  int64_t actual = getValue().getData().size();
  if (actual != expected)
    return emitOpError("has ") << actual << " bytes, not " << expected;
  return success();
}

#include "weft/Dialect/Dialect.cpp.inc"
#include "weft/Dialect/Enums.cpp.inc"
#include "weft/Dialect/Interfaces.cpp.inc"

#define GET_OP_CLASSES
#include "weft/Dialect/Ops.cpp.inc"
