//===- Ops.cpp - Dispatches, buffers and launches -------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Exec/Ops.h"

#include "mlir/IR/DialectImplementation.h"
#include "weft/Weights/Weights.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::weft;

#include "weft/Exec/Dialect.cpp.inc"

#define GET_TYPEDEF_CLASSES
#include "weft/Exec/Types.cpp.inc"

void exec::ExecDialect::initialize() {
  addTypes<
#define GET_TYPEDEF_LIST
#include "weft/Exec/Types.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "weft/Exec/Ops.cpp.inc"
      >();
}

LogicalResult exec::DispatchOp::verifyRegions() {
  auto end =
      getBody()->empty() ? nullptr : dyn_cast<exec::YieldOp>(getBody()->back());
  Operation *last = end ? end->getPrevNode() : nullptr;
  if (!last || last->getNumResults() == 0 ||
      !llvm::equal(end.getValues(), last->getResults()) ||
      !llvm::equal(last->getResultTypes(), getResultTypes()))
    return emitOpError("must yield the result of its last op, in its own type");
  return success();
}

LogicalResult exec::ViewOp::verify() {
  if (getSizes().size() != getType().getRank())
    return emitOpError("needs a size and a stride for each axis");
  return success();
}

SmallVector<func::FuncOp> exec::getTensorFunctions(ModuleOp module) {
  return llvm::filter_to_vector(module.getOps<func::FuncOp>(),
                                [](func::FuncOp function) {
                                  return function.getBody().hasOneBlock() &&
                                         !function->hasAttr(hostAttrName) &&
                                         !function->hasAttr(kernelAttrName);
                                });
}

int64_t exec::getStoredSize(Operation *op) {
  return op->getAttrOfType<IntegerAttr>("bytes").getInt();
}

exec::ConstantOp exec::createConstant(OpBuilder &builder, Location loc,
                                      ElementsAttr value) {
  return ConstantOp::create(builder, loc, value,
                            countBytes(value.getShapedType()), IntegerAttr());
}

#define GET_OP_CLASSES
#include "weft/Exec/Ops.cpp.inc"
