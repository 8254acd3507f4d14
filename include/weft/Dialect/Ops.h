//===- Ops.h - The weft dialect -------------------------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_DIALECT_OPS_H
#define WEFT_DIALECT_OPS_H

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "mlir/IR/OpDefinition.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"
#include "weft/Dialect/Answers.h"
#include "weft/Dialect/SizeExpr.h"

#include <cmath>

namespace mlir::weft {

class TensorBuilder;

/// What an op's shape rule may ask, and where it states its demands.
class ShapeQuery {
public:
  virtual ~ShapeQuery() = default;
  virtual Shape getShape(Value tensor) = 0;
  virtual SizeExpr getSize(Value index) = 0;
  void requireEqual(const SizeExpr &lhs, const SizeExpr &rhs) {
    if (lhs != rhs)
      equalities.emplace_back(lhs, rhs);
  }

  std::vector<std::pair<SizeExpr, SizeExpr>> equalities;
};

/// The attribute of a function's argument or result that holds its name.
inline constexpr llvm::StringLiteral nameAttrName = "weft.name";
/// The attribute that holds a label, perhaps empty, for each of its axes.
inline constexpr llvm::StringLiteral labelsAttrName = "weft.labels";
/// The attribute that lists the axes which a result lacks where their size
/// is 1.
inline constexpr llvm::StringLiteral squeezedAttrName = "weft.squeezed";

/// The attribute that makes an argument state: it holds the number of the
/// result that takes the argument's place in memory.
inline constexpr llvm::StringLiteral tiedAttrName = "weft.tied";
/// Marks an `scf.for` whose carried tensors keep their dynamic sizes.
inline constexpr llvm::StringLiteral keepsSizesAttrName = "weft.keeps_sizes";
/// Marks a function whose float weights may get other values, and so are never
/// folded.
inline constexpr llvm::StringLiteral learnsAttrName = "weft.learns";

inline RankedTensorType typeOf(Value tensor) {
  return cast<RankedTensorType>(tensor.getType());
}
inline int64_t rankOf(Value tensor) { return typeOf(tensor).getRank(); }
inline Type elementOf(Value tensor) { return typeOf(tensor).getElementType(); }

/// Returns true for a float weight that is not fixed, and for a constant that
/// is a parameter.
bool mayBeLearned(Value tensor);

/// Returns how many bytes an element takes in a file or a buffer.
inline int64_t getByteWidth(Type element) {
  return llvm::divideCeil(element.getIntOrFloatBitWidth(), 8);
}

/// Up to these sizes a tensor of a model stands in the IR. Integers are mostly
/// shapes and indices, which a reader wants to see.
inline constexpr int64_t largestInlineFloats = 16, largestInlineIntegers = 64;

/// Within these limits no arithmetic on static sizes overflows.
bool isWithinLimits(ArrayRef<int64_t> shape);
inline constexpr llvm::StringLiteral beyondLimits =
    "more than 2^48 elements or 64 axes";

/// Returns true for a narrow type that has no arithmetic.
bool isStorageType(Type element);

/// Returns the type in which sums of `element` are computed.
Type getAccumulatorType(Type element);

/// Returns the name of a function's argument, or a made-up one.
std::string getInputName(BlockArgument argument);

/// Returns the name of the source's node at `loc`, or nothing.
StringRef getNodeName(Location loc);

/// Marks an op to stay f32. Rewrites pass the mark on to what replaces the op.
inline constexpr llvm::StringLiteral wideAttrName = "weft.wide";
inline bool isKeptWide(Operation *op) { return op->hasAttr(wideAttrName); }
/// Constants and weights compute nothing, and take no mark.
void keepWide(Operation *op);
/// Release 0.1.0 wrote the mark into locations. Other tools parse such files
/// too, so the passes that heed it call this first.
void upgradeWideMarks(Operation *root);

/// Runs the shape rule of a `SizedOp` or a `MultiResultOp`.
FailureOr<SmallVector<Shape>> inferShapes(Operation *op, ShapeQuery &query);

/// These ask an interface of Interfaces.td, and give its default without it.
SmallVector<WeightUse> getWeights(Operation *op);
bool hasWeight(Operation *op, ArrayRef<WeightUse::Role> roles);
SmallVector<StateUse> getStates(Operation *op);
OperandRole getOperandRole(OpOperand &operand);
bool normalizes(Operation *op);

/// Returns the interfaces that a composite op neither implements nor opts out
/// of.
SmallVector<StringRef> findUnansweredInterfaces(OperationName op);

namespace detail {
LogicalResult verifyShapes(Operation *op);
Value buildSumOverRanks(TensorBuilder &b, Operation *op, ValueRange parts);
double getLargestReach(Operation *op, ReachQuery &query);
FailureOr<Shape> inferElementwiseShape(Operation *op, ShapeQuery &query);
Type getBooleansLike(Type tensor);
} // namespace detail

} // namespace mlir::weft

#include "weft/Dialect/Dialect.h.inc"
#include "weft/Dialect/Enums.h.inc"
#include "weft/Dialect/Interfaces.h.inc"

#define GET_OP_CLASSES
#include "weft/Dialect/Ops.h.inc"

namespace mlir::weft {
inline bool hasShapeRule(Operation *op) {
  return isa<SizedOp, MultiResultOp>(op);
}
} // namespace mlir::weft

#endif // WEFT_DIALECT_OPS_H
