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

/// Runtimes fuse exactly this chain. ONNX Runtime's SkipLayerNormalization
/// would be slower on a CPU.
static Value spellNorm(TensorBuilder &b, NormOp op, int64_t opset) {
  Shape shape = b.shape(op), column = shape;
  column.back() = 1;
  auto getMean = [&](Value rows) {
    bool takesAxes = opset >= bitwiseOpset;
    return callOperator(b, "ReduceMean", /*isContrib=*/false,
                        {rows, takesAxes ? b.indices(-1) : Value()}, {{column}},
                        [&](NodeRef node) {
                          if (!takesAxes)
                            node.set("axes", ArrayRef<int64_t>(-1));
                        })
        .front();
  };
  Value x = b.widen(op.getInput());
  x = op.getKind() == NormKind::Layer ? b.sub(x, getMean(x)) : x;
  Value variance = getMean(b.map(ScalarKind::Pow, {x, b.scalarLike(x, 2)}));
  x = b.div(x, b.map(ScalarKind::Sqrt,
                     b.shift(variance, op.getEpsilon().convertToDouble())));
  x = op.getScale() ? b.mul(x, b.cast(op.getScale(), elementOf(x))) : x;
  return b.cast(op.getBias() ? b.add(x, b.cast(op.getBias(), elementOf(x))) : x,
                elementOf(op));
}

void onnx_export::legalizeNormsAndGelus(func::FuncOp function,
                                        const Output &output) {
  if (output.target.is(OnnxTarget::Any))
    return;
  GraphRewriter rewriter(function);
  TensorBuilder &b = rewriter.b;
  rewriter.forEach<NormOp>([&](NormOp op) {
    if (output.opset <
            (op.getKind() == NormKind::RMS ? fusedOpset : layerNormOpset) &&
        hasKernel(getCommonType(op)) && op.getType().getShape().back() > 0)
      rewriter.replace(op, spellNorm(b, op, output.opset));
  });
  rewriter.forEach<ElementwiseOp>([&](ElementwiseOp op) {
    Value result = op->getResult(0);
    if (isa<GeluOp, GeluTanhOp>(op) && output.opset < geluOpset &&
        hasKernel(elementOf(result)) &&
        output.hasFusedContrib(OnnxTarget::oldestRelease))
      rewriter.replace(result,
                       callOperator(b, isa<GeluOp>(op) ? "Gelu" : "FastGelu",
                                    /*isContrib=*/true, op->getOperand(0),
                                    {{b.shape(result)}})
                           .front());
  });
}
