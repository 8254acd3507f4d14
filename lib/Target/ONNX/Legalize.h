//===- Legalize.h - Brings a function into ONNX's terms -------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_TARGET_ONNX_LEGALIZE_H
#define WEFT_LIB_TARGET_ONNX_LEGALIZE_H

#include "GraphBuilder.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "weft/Dialect/TensorBuilder.h"
#include "weft/Import/Import.h"
#include "weft/Support/OnnxTarget.h"

namespace mlir::weft::onnx_export {

/// The opsets that brought these operators.
inline constexpr int64_t oldestOpset = 13, allowZeroOpset = 14,
                         layerNormOpset = 17, bitwiseOpset = 18, geluOpset = 20,
                         fusedOpset = 23, tensorScatterOpset = 24,
                         cumProdOpset = 26, recurrentOpset = 27;

/// What the file may hold.
struct Output {
  /// Returns true if it may have a `com.microsoft` operator in a form that came
  /// with ONNX Runtime 1.`release`.
  bool hasContrib(int64_t release) const {
    return allowsContrib && target.reaches(release);
  }
  /// The same for those that stand in for ONNX's fused operators.
  bool hasFusedContrib(int64_t release) const {
    return target.is(OnnxTarget::OnnxRuntime) && target.reaches(release);
  }

  int64_t opset;
  OnnxTarget target;
  bool allowsContrib;
};

/// One result of an operator. It has the first input's element type by default,
/// and is absent if it has no shape.
struct CallResult {
  std::optional<Shape> shape;
  Type element = nullptr;
};

/// Builds the operator `type` as a `weft.opaque`. Absent inputs are null.
SmallVector<Value>
callOperator(TensorBuilder &b, StringRef type, bool isContrib,
             ArrayRef<Value> inputs, ArrayRef<CallResult> results,
             function_ref<void(NodeRef)> setAttributes = nullptr);

/// Builds an `scf.if` whose two sides give a tensor of one `shape`.
Value buildBranch(TensorBuilder &b, Value condition,
                  function_ref<Value()> ifTrue, function_ref<Value()> ifFalse,
                  ArrayRef<SizeExpr> shape, Type type);

/// Marks an attention that is to become ONNX Runtime's GroupQueryAttention.
inline constexpr llvm::StringLiteral groupQueryAttrName = "weft.group_query";

/// Returns the first opset with an operator for a primitive, in its types.
int64_t getNeededOpset(Operation *op);

/// Respells the primitives that ONNX Runtime lacks, or lacks in their types, or
/// computes wrongly. A slice with a negative step then reverses a whole axis.
void legalizePrimitives(func::FuncOp function, const Output &output);

/// Leaves as little arithmetic on sizes as it can, since each op of it is a
/// node. An assumption that remains is one that no operator checks.
void legalizeSizes(func::FuncOp function);

/// Returns the one element type of the op's floats, or f32 if they have
/// several.
Type getCommonType(Operation *op);

/// Returns why ONNX's Attention cannot stand for `op`, or nothing if it can.
StringRef findAttentionObstacle(AttentionOp op, const Output &output);
Value legalizeAttention(TensorBuilder &b, AttentionOp op, const Output &output);

/// Returns true if an operator of ONNX Runtime's stands for a rope or an
/// attention, at an opset that has none.
bool hasContribForm(Operation *op, const Output &output);

/// Where the opset lacks them, spells norms as runtimes expect to find them,
/// and uses ONNX Runtime's GELU.
void legalizeNormsAndGelus(func::FuncOp function, const Output &output);

/// Makes a `weft.opaque` of each layer of experts and each recurrent op that an
/// operator can stand for.
void legalizeLayers(func::FuncOp function, const Output &output);

/// Leaves only ops that map to one ONNX operator, or a few:
///  - a norm has a scale, and one element type;
///  - a rope has rank 4, one element type, and tables with an entry for each
///    pair that repeat only along axis 1, or only along axis 2;
///  - an attention has at most a bias, with a row for each query and a column
///    for each key, and is causal only where queries and keys are the same.
LogicalResult legalize(func::FuncOp function, const Output &output);

} // namespace mlir::weft::onnx_export

#endif // WEFT_LIB_TARGET_ONNX_LEGALIZE_H
