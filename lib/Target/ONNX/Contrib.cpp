//===- Contrib.cpp - ONNX Runtime's own fused operators -------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Legalize.h"
#include "weft/Transforms/GraphRewriter.h"

using namespace mlir;
using namespace mlir::weft;
using namespace mlir::weft::onnx_export;

static bool hasKernel(Type element) {
  return element.isF32() || element.isF16();
}

bool onnx_export::hasContribForm(Operation *op, const Output &output) {
  if (!isa<AttentionOp, RopeOp>(op) || !hasKernel(getCommonType(op)))
    return false;
  auto attention = dyn_cast<AttentionOp>(op);
  if (!attention)
    return output.hasFusedContrib(17);
  ArrayRef<int64_t> query = attention.getQuery().getType().getShape(),
                    value = attention.getValue().getType().getShape();
  return output.hasFusedContrib(16) && !attention.getSoftcap() &&
         query[1] > 0 && value[1] > 0 && query[3] > 0 && value[3] == query[3];
}

/// The operators normalise a sum, which they can give too.
static void legalizeNorm(GraphRewriter &rewriter, NormOp op) {
  TensorBuilder &b = rewriter.b;
  Type element = elementOf(op);
  Shape shape = b.shape(op);
  auto sum = op.getInput().getDefiningOp<AddOp>();
  // The sum's other readers must come after the norm that now gives it.
  bool takesSum =
      sum && sum->getBlock() == op->getBlock() &&
      llvm::all_of(sum->getUsers(), [&](Operation *user) {
        Operation *peer = op->getBlock()->findAncestorOpInBlock(*user);
        return isa<tensor::DimOp>(user) || !peer->isBeforeInBlock(op);
      });
  // Without a sum, x + x with four times the epsilon has the same norm.
  if (!hasKernel(element) || getCommonType(op) != element || shape.size() < 2 ||
      op.getType().getShape().back() <= 0 || (!takesSum && !element.isF32()))
    return;
  Shape rows = {product(ArrayRef(shape).drop_back(2)), shape.end()[-2],
                shape.back()};
  bool isRMS = op.getKind() == NormKind::RMS;
  Value scale = op.getScale() ? op.getScale()
                              : b.broadcast(b.scalar(element, 1), shape.back());
  SmallVector<CallResult> wanted = {{rows}};
  auto isLater = [&](OpOperand &use) {
    return use.getOwner() != op && !isa<tensor::DimOp>(use.getOwner());
  };
  if (takesSum && llvm::any_of(sum->getUses(), isLater))
    wanted.append({{}, {}, {rows}});
  SmallVector<Value> results = callOperator(
      b, isRMS ? "SkipSimplifiedLayerNormalization" : "SkipLayerNormalization",
      /*isContrib=*/true,
      {b.reshape(takesSum ? sum.getLhs() : op.getInput(), rows),
       b.reshape(takesSum ? sum.getRhs() : op.getInput(), rows), scale,
       isRMS ? Value() : op.getBias()},
      wanted, [&](NodeRef node) {
        node.setFloat("epsilon",
                      op.getEpsilon().convertToFloat() * (takesSum ? 1 : 4));
      });
  if (results.size() > 1)
    sum.getResult().replaceUsesWithIf(
        b.conform(b.reshape(results[1], shape), sum.getType()), isLater);
  Value result = b.reshape(results[0], shape);
  rewriter.replace(op, isRMS && op.getBias() ? b.add(result, op.getBias())
                                             : result);
}

void onnx_export::legalizeNormsAndGelus(func::FuncOp function,
                                        const Output &output) {
  if (!output.hasFusedContrib(OnnxTarget::oldestRelease))
    return;
  GraphRewriter rewriter(function);
  TensorBuilder &b = rewriter.b;
  rewriter.forEach<SizedOp>([&](SizedOp op) {
    Value result = op->getResult(0);
    if (auto norm = dyn_cast<NormOp>(*op)) {
      if (norm.getKind() == NormKind::RMS
              ? output.opset < fusedOpset && output.target.reaches(16)
              : output.opset < layerNormOpset)
        legalizeNorm(rewriter, norm);
    } else if (isa<GeluOp, GeluTanhOp>(op) && output.opset < geluOpset &&
               hasKernel(elementOf(result))) {
      rewriter.replace(result,
                       callOperator(b, isa<GeluOp>(op) ? "Gelu" : "FastGelu",
                                    /*isContrib=*/true, op->getOperand(0),
                                    {{b.shape(result)}})
                           .front());
    }
  });
}
