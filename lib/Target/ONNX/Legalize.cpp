//===- Legalize.cpp - Brings a function into ONNX's terms -----------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Legalize.h"

#include "Quantized.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "weft/Dialect/Cleanup.h"
#include "weft/Dialect/Placement.h"
#include "weft/Transforms/GraphRewriter.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::weft;
using namespace mlir::weft::onnx_export;

static constexpr llvm::StringLiteral provedMessage = "proved";

/// Returns the one element type of the op's floats, or f32 if they have
/// several.
static Type getCommonType(Operation *op) {
  Type type = elementOf(op->getResult(0));
  for (Type element : llvm::map_range(op->getOperands(), [](Value operand) {
         return getElementTypeOrSelf(operand);
       }))
    if (isa<FloatType>(element) && element != type)
      return Float32Type::get(op->getContext());
  return type;
}

static bool hasLowFill(AttentionOp op) {
  return op.getFillValue() <= -1e30 ||
         (!op.getMask() && !op.getCausal() && !op.getWindow());
}

/// Returns why no operator of `opset` stands for `op`, or nothing if one does.
static StringRef findObstacle(CompositeOp op, int64_t opset) {
  if (auto weight = dyn_cast<DequantizeOp>(*op)) {
    if (llvm::all_of(op->getUsers(), [](Operation *user) {
          return user->hasAttr(packedProductAttrName);
        }))
      return "";
    std::optional<int64_t> needed = getDequantizeOpset(weight);
    return !needed           ? "DequantizeLinear cannot describe its layout"
           : *needed > opset ? "the opset is too old"
                             : "";
  }
  if (!isa<NormOp, RopeOp, AttentionOp>(op))
    return "";
  auto norm = dyn_cast<NormOp>(*op);
  if (opset <
      (norm && norm.getKind() == NormKind::Layer ? layerNormOpset : fusedOpset))
    return "the opset is too old";
  if (llvm::any_of(op->getOperands(), [](Value operand) {
        return getElementTypeOrSelf(operand).isF64();
      }))
    return "ONNX's operator does not compute in f64";
  if (auto rope = dyn_cast<RopeOp>(*op); rope && !rope.hasPairTables())
    return "RotaryEmbedding needs the two lanes of a pair to share their angle";
  auto attention = dyn_cast<AttentionOp>(*op);
  if (!attention)
    return "";
  if (attention.getSinks())
    return "Attention has no sinks";
  if (!hasLowFill(attention))
    return "Attention cannot replace a score by a moderate value";
  if (!(attention.getScale().convertToFloat() > 0))
    return "Attention needs a positive scale";
  if (attention.getSoftcap() &&
      (attention.getMask() || attention.getBias() || attention.getCausal() ||
       attention.getWindow() || attention.getLength()))
    return "runtimes disagree on whether Attention caps before or after its "
           "mask";
  return "";
}

static Value legalizeNorm(TensorBuilder &b, NormOp op) {
  Type type = getCommonType(op);
  Value x = b.cast(op.getInput(), type), bias = op.getBias();
  Value scale = op.getScale()
                    ? b.cast(op.getScale(), type)
                    : b.broadcast(b.scalar(type, 1), b.shape(x).back());
  bias = bias ? b.cast(bias, type) : bias;
  bool addsBias = bias && op.getKind() == NormKind::RMS;
  x = b.create<NormOp>(type, op.getKind(), x, scale, addsBias ? Value() : bias,
                       op.getEpsilon());
  return b.cast(addsBias ? b.add(x, bias) : x, elementOf(op));
}

static Value legalizeRope(TensorBuilder &b, RopeOp op) {
  Type type = getCommonType(op);
  Shape shape = b.shape(op), packed = shape;
  Value tables[] = {op.getCos(), op.getSin()};
  for (Value &table : tables) {
    table = op.getPositions() ? b.gather(table, Value(op.getPositions()), 0)
                              : table;
    table = b.cast(table, type);
  }
  if (op.getReversed())
    tables[1] = b.neg(tables[1]);

  Shape rows = shape, given = b.shape(tables[0]);
  rows.back() = given.back();
  if (shape.size() == 4 &&
      (given[1] == 1 || (given[2] == 1 && shape[2].getConstant())))
    rows[given[1] == 1 ? 1 : 2] = 1;
  else
    packed = {1, 1, product(ArrayRef(shape).drop_back()), shape.back()};
  for (Value &table : tables) {
    table = b.broadcast(table, rows);
    if (packed != shape)
      table = b.reshape(table, {1, 1, packed[2], rows.back()});
  }
  Value x = b.reshape(b.cast(op.getInput(), type), packed);
  x = b.create<RopeOp>(type, op.getLayout(), x, tables[0], tables[1], Value(),
                       op.getWidth(), false);
  return b.cast(b.reshape(x, shape), elementOf(op));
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
    if (!sum && fill == lowest.convertToDouble())
      fill = nextUp.convertToDouble();
    Value zero = b.scalar(type, 0);
    Value hidden = b.select(visible, zero, b.scalar(type, fill));
    sum = sum ? b.add(sum, hidden) : hidden;
  }
  if (Value isValid = buildValidity(b, op, 3))
    sum = b.select(isValid, sum ? sum : b.scalar(type, 0),
                   b.scalar(type, -HUGE_VAL));
  if (!sum)
    return nullptr;
  if (op.getBias()) {
    Value isLowest = b.eq(sum, b.scalar(type, lowest.convertToDouble()));
    sum = b.select(isLowest, b.scalar(type, nextUp.convertToDouble()), sum);
  }
  Shape shape = b.shape(sum);
  return b.broadcast(sum, {shape[0], shape[1], b.size(op.getQuery(), 2),
                           b.size(op.getKey(), 2)});
}

static AttentionOp createAttention(TensorBuilder &b, AttentionOp op, Type type,
                                   Value bias, bool isCausal) {
  auto operands =
      llvm::map_to_vector(op->getOperands().take_front(3),
                          [&](Value operand) { return b.cast(operand, type); });
  Value result = b.create<AttentionOp>(
      type, operands[0], operands[1], operands[2], Value(), bias, Value(),
      op.getScaleAttr(), op.getSoftcapAttr(), FloatAttr(),
      isCausal ? b.getBuilder().getUnitAttr() : UnitAttr(), IntegerAttr(),
      UnitAttr());
  return result.getDefiningOp<AttentionOp>();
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
  auto branch = scf::IfOp::create(builder, b.getLoc(), op.getType(), isSame,
                                  /*withElseRegion=*/true);
  for (auto [block, build] : {std::pair(branch.thenBlock(), ifSame),
                              std::pair(branch.elseBlock(), otherwise)}) {
    builder.setInsertionPointToEnd(block);
    scf::YieldOp::create(builder, b.getLoc(), b.conform(build(), op.getType()));
  }
  builder.setInsertionPoint(op);
  // These hold by construction, so they need no check when the model runs.
  for (auto [size, known] :
       llvm::zip_equal(b.shape(branch.getResult(0)), b.shape(op)))
    b.assumeEqual(size, known, provedMessage);
  return branch.getResult(0);
}

static Value legalizeAttention(TensorBuilder &b, AttentionOp op,
                               bool targetsOnnxRuntime) {
  // A low mask must meet the scores in f32.
  Type type = op.getFill() || op.getBias() ? b.getBuilder().getF32Type()
                                           : getCommonType(op);
  bool isOnlyCausal =
      op.getCausal() && !op.getMask() && !op.getBias() && !op.getWindow() &&
      !op.getLength() &&
      b.areEqual(b.size(op.getQuery(), 2), b.size(op.getKey(), 2));
  Value bias = isOnlyCausal
                   ? Value()
                   : buildAdditiveMask(b, op, buildVisibility(b, op), type);
  auto standard = [&] {
    return b.cast(createAttention(b, op, type, bias, isOnlyCausal),
                  elementOf(op));
  };
  auto groupQuery = [&] {
    AttentionOp contrib = createAttention(b, op, type, bias, /*isCausal=*/true);
    contrib->setAttr(groupQueryAttrName, b.getBuilder().getUnitAttr());
    return b.cast(contrib, elementOf(op));
  };
  Value result = targetsOnnxRuntime && suitsGroupQuery(op)
                     ? branchOnPrompt(b, op, groupQuery, standard)
                     : standard();
  // Some runtimes give NaN for a query that sees no key.
  if (!op.getNanGuard() || (!op.getMask() && !op.getBias()))
    return result;
  Value isNumber = b.eq(result, result);
  return b.select(isNumber, result, b.scalarLike(result, 0));
}

static Value legalizeInsert(TensorBuilder &b, InsertOp op) {
  int64_t axis = op.getAxis();
  SizeExpr start = b.size(op.getStart()),
           end = start + b.size(op.getPart(), axis);
  Value before = b.slice(op.getInput(), axis, 0, start);
  Value after = b.slice(op.getInput(), axis, end, b.size(op, axis) - end);
  return b.concat({before, op.getPart(), after}, axis);
}

/// Returns another spelling of an op that ONNX, or ONNX Runtime, lacks.
static Value legalizeElementwise(TensorBuilder &b, ElementwiseOp op,
                                 int64_t opset) {
  using Kind = ScalarKind;
  Kind kind = op.getScalarKind();
  Value x = op->getOperand(0);
  Type type = elementOf(op->getResult(0));
  auto plusOne = [&](Value value) {
    return b.add(value, b.scalarLike(value, 1));
  };
  auto gate = [&](Value sign) { return b.scale(b.mul(x, plusOne(sign)), 0.5); };
  bool lacksGelu = opset < geluOpset || type.isF64();
  if (kind == Kind::Silu)
    return b.mul(x, b.map(Kind::Sigmoid, x));
  if (kind == Kind::Gelu && lacksGelu)
    return gate(
        b.map(Kind::Erf, b.div(x, b.scalarLike(x, llvm::numbers::sqrt2))));
  if (kind == Kind::GeluTanh && lacksGelu) {
    Value bent = b.mul(x, plusOne(b.scale(b.mul(x, x), 0.044715)));
    return gate(
        b.map(Kind::Tanh, b.scale(bent, std::sqrt(2 / llvm::numbers::pi))));
  }
  if (kind == Kind::Atan && type.isF64())
    return b.cast(b.map(kind, b.cast(x, b.getBuilder().getF32Type())), type);
  if (kind == Kind::Neg && type.isUnsignedInteger())
    return b.sub(b.scalarLike(x, 0), x);
  if (kind == Kind::Select && type.isInteger(1)) {
    Value first = b.both(x, op->getOperand(1));
    return b.map(Kind::Or, {first, b.both(b.negate(x), op->getOperand(2))});
  }
  return nullptr;
}

LogicalResult onnx_export::legalize(func::FuncOp function, int64_t opset,
                                    bool targetsOnnxRuntime,
                                    bool keepsPackedProducts) {
  if (getShardCount(function) > 1)
    return emitError(
        function.getLoc(),
        "a sharded model cannot be written as ONNX: its multi-device fields "
        "cannot say that heads are repeated or rows padded, and ONNX Runtime "
        "ignores them; write .mlir or .so");
  inlineRegions(function);
  if (failed(stateAssumptions(function)))
    return failure();
  decomposeOps(function, [](CompositeOp op) { return isa<LMHeadOp>(op); });
  legalizeQuantized(function, keepsPackedProducts);
  decomposeOps(function, [&](CompositeOp op) {
    StringRef obstacle = findObstacle(op, opset);
    if (!obstacle.empty())
      remarkMissed(op.getLoc(), "ONNX operator",
                   op->getName().getStringRef() +
                       " is written as primitives: " + obstacle);
    auto linear = dyn_cast<LinearOp>(*op);
    return !obstacle.empty() || isa<EmbeddingOp>(op) ||
           (linear && linear.getReduces());
  });
  {
    GraphRewriter rewriter(function);
    TensorBuilder &b = rewriter.b;
    rewriter.forEach<SizedOp>([&](SizedOp op) {
      Value legal =
          llvm::TypeSwitch<Operation *, Value>(op)
              .Case([&](NormOp norm) { return legalizeNorm(b, norm); })
              .Case([&](RopeOp rope) { return legalizeRope(b, rope); })
              .Case([&](InsertOp each) { return legalizeInsert(b, each); })
              .Case([&](AttentionOp each) {
                return legalizeAttention(b, each, targetsOnnxRuntime);
              })
              .Case([&](ElementwiseOp each) {
                return legalizeElementwise(b, each, opset);
              })
              .Default(Value());
      if (legal)
        rewriter.replace(op->getResult(0), legal);
    });
  }
  foldShapeArithmetic(function);
  function.walk([](AssumeOp op) {
    if (op.getMessage() == provedMessage)
      op.erase();
  });
  tidyUp(function);
  return success();
}
