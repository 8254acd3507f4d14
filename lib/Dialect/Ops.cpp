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

bool weft::isWithinLimits(ArrayRef<int64_t> shape) {
  uint64_t count = 1;
  for (int64_t size : shape)
    count =
        llvm::SaturatingMultiply<uint64_t>(count, std::max<int64_t>(size, 1));
  return shape.size() <= 64 && count <= uint64_t(1) << 48;
}

bool weft::isStorageType(Type element) {
  if (auto integer = dyn_cast<IntegerType>(element))
    return !integer.isSigned() &&
           (integer.isInteger(2) || integer.isInteger(4));
  return isa<Float8E4M3FNType, Float8E4M3FNUZType, Float8E5M2Type,
             Float8E5M2FNUZType, Float8E8M0FNUType, Float4E2M1FNType>(element);
}

Type weft::getAccumulatorType(Type element) {
  if (isa<FloatType>(element) && element.getIntOrFloatBitWidth() < 32)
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

void weft::keepWide(Operation *op) {
  if (hasShapeRule(op) && !isa<ConstantOp, WeightOp>(op))
    op->setAttr(wideAttrName, UnitAttr::get(op->getContext()));
}

void weft::upgradeWideMarks(Operation *root) {
  root->walk([](Operation *op) {
    auto fused = dyn_cast<FusedLocWith<StringAttr>>(op->getLoc());
    if (!fused || fused.getMetadata() != wideAttrName)
      return;
    op->setLoc(FusedLoc::get(op->getContext(), fused.getLocations()));
    keepWide(op);
  });
}

StringRef weft::getNodeName(Location loc) {
  auto name = loc->findInstanceOf<NameLoc>();
  return name ? name.getName().getValue() : "";
}

Type weft::detail::getBooleansLike(Type tensor) {
  auto ranked = dyn_cast<RankedTensorType>(tensor);
  return ranked ? ranked.clone(IntegerType::get(tensor.getContext(), 1))
                : tensor;
}

bool weft::mayBeLearned(Value tensor) {
  if (auto weight = tensor.getDefiningOp<WeightOp>())
    return isa<FloatType>(elementOf(tensor)) && !weight.getFixed();
  auto constant = tensor.getDefiningOp<ConstantOp>();
  return constant && constant.getParameter();
}

/// A size stands by itself, and a tensor in parentheses with its type.
static ParseResult parseCounts(OpAsmParser &parser,
                               OpAsmParser::UnresolvedOperand &counts,
                               Type &type) {
  type = parser.getBuilder().getIndexType();
  if (failed(parser.parseOptionalLParen()))
    return parser.parseOperand(counts);
  return failure(parser.parseOperand(counts) || parser.parseColonType(type) ||
                 parser.parseRParen());
}

static ParseResult
parseCounts(OpAsmParser &parser,
            std::optional<OpAsmParser::UnresolvedOperand> &counts, Type &type) {
  return parseCounts(parser, counts.emplace(), type);
}

static void printCounts(OpAsmPrinter &printer, Operation *, Value counts,
                        Type type) {
  if (type.isIndex())
    printer << counts;
  else
    printer << "(" << counts << " : " << type << ")";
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
