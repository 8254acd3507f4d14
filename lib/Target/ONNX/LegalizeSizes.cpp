//===- LegalizeSizes.cpp - Few nodes for sizes and their checks -----------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Legalize.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "weft/Dialect/Cleanup.h"
#include "weft/Import/Import.h"

using namespace mlir;
using namespace mlir::weft;

/// Returns true if `size` is that of an input on which no op depends that is
/// not passed through.
static bool isOnlyPassedOn(Value size) {
  Operation *op = size.getDefiningOp();
  auto dim = dyn_cast_if_present<tensor::DimOp>(op);
  if (!dim)
    return op && isa<arith::ArithDialect>(op->getDialect()) &&
           llvm::any_of(op->getOperands(), isOnlyPassedOn);
  if (!isa<BlockArgument>(dim.getSource()) ||
      llvm::none_of(dim.getSource().getUsers(), llvm::IsaPred<OpaqueOp>))
    return false;
  SetVector<Operation *> users(llvm::from_range, dim.getSource().getUsers());
  users.remove_if([&](Operation *user) {
    return isa<OpaqueOp>(user) || (isa<tensor::DimOp>(user) && user != op);
  });
  for (size_t next = 0; next < users.size(); ++next) {
    if (!isa<tensor::DimOp, AssumeOp>(users[next]) &&
        !isa<arith::ArithDialect>(users[next]->getDialect()))
      return false;
    users.insert_range(users[next]->getUsers());
  }
  return true;
}

/// Erases the assumption that a node's reshape keeps the number of elements,
/// where that reshape is still there to fail.
static void leaveCountsToReshapes(func::FuncOp function) {
  // An assumption must not be used to tell what it says.
  SmallVector<std::pair<AssumeOp, Value>> suspended;
  function.walk([&](AssumeOp op) {
    if (op.getMessage() == provedMessage)
      return;
    suspended.emplace_back(op, op.getRhs());
    op.getRhsMutable().assign(op.getLhs());
  });
  SizeAnalysis sizes(function);
  DenseMap<std::pair<Block *, Location>, SmallVector<SizeExpr, 1>> surpluses;
  function.walk([&](ReshapeOp op) {
    Block *block = op->getBlock();
    surpluses[{block, op.getLoc()}].push_back(
        product(sizes.getShape(op.getInput(), block)) -
        product(sizes.getShape(op, block)));
  });
  for (auto [op, rhs] : suspended) {
    Block *block = op->getBlock();
    SizeExpr surplus =
        sizes.getSize(op.getLhs(), block) - sizes.getSize(rhs, block);
    if (llvm::is_contained(surpluses.lookup({block, op.getLoc()}), surplus))
      op.erase();
    else
      op.getRhsMutable().assign(rhs);
  }
}

/// ONNX's Div rounds towards 0, and rounding down takes two more nodes.
static void divideDirectly(func::FuncOp function) {
  SizeAnalysis sizes(function);
  SmallVector<arith::FloorDivSIOp> plain;
  function.walk([&](arith::FloorDivSIOp op) {
    if (llvm::all_of(op->getOperands(), [&](Value size) {
          return sizes.getRawSize(size).isNonNegative();
        }))
      plain.push_back(op);
  });
  IRRewriter rewriter(function);
  for (arith::FloorDivSIOp op : plain) {
    rewriter.setInsertionPoint(op);
    rewriter.replaceOpWithNewOp<arith::DivSIOp>(op, op.getLhs(), op.getRhs());
  }
}

void onnx_export::legalizeSizes(func::FuncOp function) {
  foldShapeArithmetic(function);
  leaveCountsToReshapes(function);
  // An operator that comes out as it went in checks its own inputs.
  function.walk([](AssumeOp op) {
    if (op.getMessage() == provedMessage ||
        (op.getDelegated() && llvm::any_of(op.getOperands(), isOnlyPassedOn)))
      op.erase();
  });
  tidyUp(function);
  divideDirectly(function);
}
