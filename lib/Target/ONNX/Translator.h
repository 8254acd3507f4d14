//===- Translator.h - A legalised function as ONNX nodes ------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_TARGET_ONNX_TRANSLATOR_H
#define WEFT_LIB_TARGET_ONNX_TRANSLATOR_H

#include "GraphBuilder.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "weft/Dialect/Ops.h"
#include "weft/Dialect/SizeAnalysis.h"
#include "weft/Support/ElementTypes.h"
#include "weft/Support/OnnxTarget.h"

namespace mlir::weft::onnx_export {

/// Returns the node that an opaque op stands for, or nothing if it is damaged.
std::optional<onnx::NodeProto> decodePayload(OpaqueOp op);

/// Translator.cpp has the graph's structure and its sizes, each an int64 tensor
/// of shape [1]. Operators.cpp has the ops that compute.
class Translator {
public:
  Translator(func::FuncOp function, int64_t sourceOpset, int64_t opset,
             OnnxTarget target, onnx::GraphProto &graph)
      : function(function), sourceOpset(sourceOpset), opset(opset),
        target(target), main(graph), g(graph), attrs(function),
        analysis(function) {}

  /// Fills the inputs, nodes and outputs of the graph.
  FailureOr<std::vector<Initializer>> run();

private:
  /// Returns the names of what the block gives.
  SmallVector<Name> translate(Block &block);
  void translate(Operation &op);
  Name translateSize(Operation *op);
  Name guard(Value tensor, ArrayRef<AssumeOp> assumptions);
  /// Drops those of `axes` whose size is 1.
  Name squeeze(const Name &tensor, RankedTensorType type,
               ArrayRef<int64_t> axes);
  void translate(scf::IfOp op);
  void translate(scf::ForOp op);
  void translate(scf::WhileOp op);
  /// Translates `block` into the current graph, and adds its results to the
  /// outputs.
  void translateBody(Block &block);
  void translate(OpaqueOp op);
  Name translate(ElementwiseOp op);
  Name translate(ConstantOp op) { return g.getInitializer(op.getValue()); }
  Name translate(WeightOp op) {
    return g.getInitializer(op.getValue(), op.getWeightName());
  }
  Name translate(FromSizeOp op) { return toScalar(get(op.getSize())); }
  Name translate(ToSizeOp op) {
    auto size = op.getInput().getDefiningOp<FromSizeOp>();
    return size ? get(size.getSize()) : reshape(get(op.getInput()), getInts(1));
  }
  Name translate(IotaOp op);
  Name translate(ReshapeOp op);
  Name translate(BroadcastOp op);
  Name translate(TransposeOp op) {
    return transpose(get(op.getInput()), op.getPermutation());
  }
  Name translate(SliceOp op);
  Name translate(ConcatOp op) {
    return g.add("Concat", get(op.getInputs())).set("axis", op.getAxis());
  }
  Name translate(GatherOp op);
  Name translate(ScatterOp op);
  Name translate(TopKOp op);
  Name translate(ReduceOp op);
  Name translate(ScanOp op);
  Name translate(MatmulOp op) {
    return g.add("MatMul", getBroadcastable(op->getOperands(), 2));
  }
  Name translate(LinearOp op);
  Name translate(DequantizeOp op);
  Name translatePackedProduct(LinearOp op);
  /// Stored bytes become an initializer of that type, as runtimes want them.
  Name getReshaped(Value tensor, ArrayRef<int64_t> shape, Type element);
  Name translate(SoftmaxOp op) {
    return g.add("Softmax", get(op.getInput())).set("axis", op.getAxis());
  }
  Name translate(NoiseOp op) {
    return g.add("RandomUniformLike", get(op.getLike()));
  }
  Name translate(ConvOp op);
  Name translate(NormOp op);
  Name translate(RopeOp op);
  Name translate(AttentionOp op);
  Name translate(KVUpdateOp op);
  Name translate(AllReduceOp op);
  Name translateGroupQuery(AttentionOp op);
  Name translateMultiHead(AttentionOp op);
  /// Returns what `attend` gives, or zeros if `inputs` hold no query or no key.
  Name unlessEmpty(AttentionOp op, ArrayRef<Name> inputs, bool hasMergedHeads,
                   function_ref<Name()> attend);
  Name testEmptiness(AttentionOp op, ArrayRef<Name> inputs);
  /// Convert to and from [batch, positions, heads * size].
  Name mergeHeads(Value heads);
  Name splitHeads(const Name &merged, RankedTensorType type);

  Name get(Value value) { return value ? names.lookup(value) : ""; }
  SmallVector<Name> get(ValueRange values) {
    return llvm::map_to_vector(values, [&](Value value) { return get(value); });
  }
  SmallVector<Name> getBroadcastable(ValueRange operands, int64_t spared);
  Name getInts(ArrayRef<int64_t> values) {
    return g.getInitializer(attrs.getI64TensorAttr(values));
  }
  Name getScalar(int64_t value) {
    return g.getInitializer(DenseElementsAttr::get(
        RankedTensorType::get({}, attrs.getI64Type()), value));
  }
  Name getShape(ArrayRef<int64_t> declared, ValueRange sizes);
  Name getDim(const Name &tensor, int64_t axis);
  Name toScalar(const Name &size) {
    return g.share("Squeeze", {size, getInts(0)});
  }
  Name reshape(const Name &input, const Name &shape);
  Name transpose(const Name &input, ArrayRef<int64_t> order) {
    return g.add("Transpose", input).set("perm", order);
  }
  Name castTo(const Name &input, Type element) {
    return g.add("Cast", input).set("to", getElementTypeInfo(element).code);
  }
  Name stackIndices(ValueRange indices);

  void refuse(Operation *op, const Twine &cause);

  func::FuncOp function;
  int64_t sourceOpset, opset;
  OnnxTarget target;
  onnx::GraphProto &main;
  GraphBuilder g;
  Builder attrs;
  SizeAnalysis analysis;
  DenseMap<Value, Name> names;
  /// For each block, the tests of whether a number of elements is 0.
  DenseMap<Block *, SmallVector<std::pair<SizeExpr, Name>>> emptinessTests;
  bool hasFailed = false;
};

} // namespace mlir::weft::onnx_export

#endif // WEFT_LIB_TARGET_ONNX_TRANSLATOR_H
