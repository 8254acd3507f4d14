//===- LegalizeAttention.cpp - Attention in ONNX's terms ------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Legalize.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "weft/Analysis/Matchers.h"
#include "weft/Analysis/Ranges.h"

using namespace mlir;
using namespace mlir::weft;
using namespace mlir::weft::onnx_export;

static bool hasLowFill(AttentionOp op) {
  return op.getFillValue() <= -1e30 ||
         (!op.getMask() && !op.getCausal() && !op.getWindow());
}

/// Returns true if each key is visible to all queries of its row, or to none.
static bool hidesWholeKeys(AttentionOp op) {
  return op.getMask() && !op.getCausal() && !op.getWindow() &&
         op.getMask().getType().getDimSize(1) == 1 &&
         op.getMask().getType().getDimSize(2) == 1;
}

StringRef onnx_export::findAttentionObstacle(AttentionOp op,
                                             const Output &output) {
  if (op.getSoftcap() && output.target.is(OnnxTarget::TensorRT))
    return "TensorRT's Attention has no soft cap";
  if (op.getSelects() && op.getNanGuard() && !hidesWholeKeys(op))
    return "Attention cannot tell a hidden NaN from one that the guard is for";
  if (op.getSinks())
    return "Attention has no sinks";
  if (!hasLowFill(op))
    return "Attention cannot replace a score by a moderate value";
  if (!(op.getScale().convertToFloat() > 0))
    return "Attention needs a positive scale";
  if (op.getSoftcap() && (op.getMask() || op.getBias() || op.getCausal() ||
                          op.getWindow() || op.getLength()))
    return "runtimes disagree on whether Attention caps before or after its "
           "mask";
  return "";
}

/// Attention adds its mask, which hides no score that is huge or NaN.
static Value getFiniteKeys(TensorBuilder &b, AttentionOp op, Type type) {
  Value key = b.cast(op.getKey(), type);
  if (!op.getSelects())
    return key;
  Value zero = b.scalar(type, 0);
  if (hidesWholeKeys(op))
    return b.select(b.swapAxes(op.getMask(), 2, 3), key, zero);
  // A visible infinity must still push its score as far down as it did.
  Value far = b.scalar(type, 1e20);
  return b.select(b.lt(b.map(ScalarKind::Abs, key), far), key,
                  b.select(b.lt(zero, key), far, b.neg(far)));
}

/// By now a norm may be an operator, as in the source or as the target has it.
static bool isNormalized(Value value) {
  Operation *op = value.getDefiningOp();
  auto kept = dyn_cast_or_null<OpaqueOp>(op);
  if (!kept)
    return op && normalizes(op);
  return value == kept->getResult(0) &&
         llvm::is_contained({"LayerNormalization", "RMSNormalization",
                             "SimplifiedLayerNormalization"},
                            kept.getOperatorName());
}

/// Returns false if `bias` is made only of integers, normalised rows and
/// moderate stored numbers, as a bias for relative positions is.
static bool mayHoldLowest(Value bias) {
  constexpr float moderate = 1e9;
  SetVector<Value> sources;
  sources.insert(bias);
  bool isModerate = true;
  for (size_t next = 0; isModerate && next < sources.size(); ++next) {
    Type element = getElementTypeOrSelf(sources[next]);
    Operation *op = sources[next].getDefiningOp();
    if (element.isIntOrIndex() || isNormalized(sources[next]))
      continue;
    if (!op || op->getNumRegions() > 0 || element.isF64() ||
        isStorageType(element))
      return true;
    if (isa<ConstantOp, WeightOp>(op))
      readAsF32(op, [&](ArrayRef<float> numbers) {
        isModerate &= llvm::all_of(
            numbers, [](float number) { return std::abs(number) <= moderate; });
      });
    sources.insert_range(op->getOperands());
  }
  return !isModerate;
}

/// Returns the op's masks and bias as one bias, or null if it has none.
static Value buildAdditiveMask(TensorBuilder &b, AttentionOp op, Value visible,
                               Type type) {
  // ONNX Runtime gives zeros for a row that is all the lowest float, where the
  // source gives the mean of the values. The next float up does too.
  APFloat lowest =
      APFloat::getLargest(cast<FloatType>(type).getFloatSemantics(), true);
  APFloat nextUp = lowest;
  nextUp.next(/*nextDown=*/false);

  Value sum = op.getBias() ? b.cast(op.getBias(), type) : Value();
  if (visible) {
    double fill = op.getFillValue();
    if (fill == lowest.convertToDouble())
      fill = nextUp.convertToDouble();
    Value zero = b.scalar(type, 0), low = b.scalar(type, fill);
    if (!sum || fill == -HUGE_VAL)
      sum = b.select(visible, sum ? sum : zero, low);
    else
      sum = b.add(sum, b.select(visible, zero, low));
  }
  if (Value isValid = buildValidity(b, op, 3))
    sum = b.select(isValid, sum ? sum : b.scalar(type, 0),
                   b.scalar(type, -HUGE_VAL));
  if (!sum)
    return nullptr;
  if (op.getBias() && mayHoldLowest(op.getBias())) {
    Value isLowest = b.eq(sum, b.scalar(type, lowest.convertToDouble()));
    sum = b.select(isLowest, b.scalar(type, nextUp.convertToDouble()), sum);
  }
  Shape shape = b.shape(sum);
  return b.broadcast(sum, {shape[0], shape[1], b.size(op.getQuery(), 2),
                           b.size(op.getKey(), 2)});
}

static AttentionOp createAttention(TensorBuilder &b, AttentionOp op, Type type,
                                   Value bias, bool isCausal) {
  Value query = b.cast(op.getQuery(), type), key = getFiniteKeys(b, op, type);
  Value value = b.cast(op.getValue(), type);
  Value result = b.create<AttentionOp>(
      type, query, key, value, Value(), bias, Value(), op.getScaleAttr(),
      op.getSoftcapAttr(), FloatAttr(),
      isCausal ? b.getBuilder().getUnitAttr() : UnitAttr(), IntegerAttr(),
      UnitAttr());
  return result.getDefiningOp<AttentionOp>();
}

/// MultiHeadAttention has no grouped heads. Instead of repeating the keys, the
/// queries of a group go one after the other.
static Value buildMultiHead(TensorBuilder &b, AttentionOp op, Type type,
                            Value bias, const Output &output) {
  Value query = b.cast(op.getQuery(), type), key = getFiniteKeys(b, op, type);
  Shape shape = b.shape(query);
  SizeExpr heads = b.size(key, 1), keys = b.size(key, 2),
           group = floorDiv(shape[1], heads);
  if (bias) {
    // Earlier releases broadcast it wrongly.
    if (!output.target.reaches(21))
      bias = b.broadcast(bias, {shape[0], shape[1], shape[2], keys});
    SizeExpr batch = b.size(bias, 0);
    bool isShared = b.size(bias, 1) == 1;
    bias =
        b.broadcast(bias, {batch, isShared ? group : shape[1], shape[2], keys});
    bias = b.reshape(
        bias, {batch, isShared ? SizeExpr(1) : heads, group * shape[2], keys});
  }
  query = b.reshape(query, {shape[0], heads, group * shape[2], shape[3]});
  Value result = b.create<AttentionOp>(
      type, query, key, b.cast(op.getValue(), type), Value(), bias, Value(),
      op.getScaleAttr(), FloatAttr(), FloatAttr(), UnitAttr(), IntegerAttr(),
      UnitAttr());
  return b.reshape(result, shape);
}

/// GroupQueryAttention skips the keys after each query, and so halves the work
/// of a prompt. It does so also in a row that sees no key, which is right only
/// if hidden keys can have no weight.
static bool suitsGroupQuery(AttentionOp op) {
  ArrayRef<int64_t> query = op.getQuery().getType().getShape();
  ArrayRef<int64_t> value = op.getValue().getType().getShape();
  return op.getCausal() && !op.getSoftcap() && !op.getLength() &&
         query[1] > 0 && value[1] > 0 && query[3] > 0 && query[3] % 8 == 0 &&
         value[3] == query[3] &&
         (op.getFillValue() == -HUGE_VALF || (!op.getMask() && !op.getBias()));
}

/// Builds `ifSame` where there are as many keys as queries, and else
/// `otherwise`.
static Value branchOnPrompt(TensorBuilder &b, AttentionOp op,
                            function_ref<Value()> ifSame,
                            function_ref<Value()> otherwise) {
  SizeExpr queries = b.size(op.getQuery(), 2), keys = b.size(op.getKey(), 2);
  if (b.areEqual(queries, keys))
    return ifSame();
  OpBuilder &builder = b.getBuilder();
  Value count = b.materialize(queries);
  Value isSame =
      arith::CmpIOp::create(builder, b.getLoc(), arith::CmpIPredicate::eq,
                            count, b.materialize(keys));
  return buildBranch(b, isSame, ifSame, otherwise, b.shape(op), op.getType());
}

Value onnx_export::legalizeAttention(TensorBuilder &b, AttentionOp op,
                                     const Output &output) {
  // A low mask must meet the scores in f32.
  Type type =
      op.getFill() || op.getBias() || (op.getSelects() && !hidesWholeKeys(op))
          ? b.getBuilder().getF32Type()
          : getCommonType(op);
  bool isOnlyCausal =
      op.getCausal() && !op.getMask() && !op.getBias() && !op.getWindow() &&
      !op.getLength() &&
      b.areEqual(b.size(op.getQuery(), 2), b.size(op.getKey(), 2));
  Value bias = isOnlyCausal
                   ? Value()
                   : buildAdditiveMask(b, op, buildVisibility(b, op), type);
  auto standard = [&] {
    if (output.opset < fusedOpset)
      return b.cast(
          buildMultiHead(b, op, type,
                         isOnlyCausal ? buildAdditiveMask(
                                            b, op, buildVisibility(b, op), type)
                                      : bias,
                         output),
          elementOf(op));
    return b.cast(createAttention(b, op, type, bias, isOnlyCausal),
                  elementOf(op));
  };
  auto groupQuery = [&] {
    AttentionOp contrib = createAttention(b, op, type, bias, /*isCausal=*/true);
    contrib->setAttr(groupQueryAttrName, b.getBuilder().getUnitAttr());
    return b.cast(contrib, elementOf(op));
  };
  Value result = output.hasFusedContrib(22) && suitsGroupQuery(op)
                     ? branchOnPrompt(b, op, groupQuery, standard)
                     : standard();
  // Some runtimes give NaN for a query that sees no key.
  SizeExpr past = b.size(op.getKey(), 2) - b.size(op.getQuery(), 2);
  bool alwaysSeesKey = !op.getMask() && !op.getBias() && !op.getRowLengths() &&
                       (!op.getCausal() || past.isNonNegative());
  if (!op.getNanGuard() || alwaysSeesKey)
    return result;
  Value isNumber = b.eq(result, result);
  return b.select(isNumber, result, b.scalarLike(result, 0));
}
