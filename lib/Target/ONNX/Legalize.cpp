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
#include "llvm/Support/Base64.h"

using namespace mlir;
using namespace mlir::weft;
using namespace mlir::weft::onnx_export;

Type onnx_export::getCommonType(Operation *op) {
  Type type = elementOf(op->getResult(0));
  for (Type element : llvm::map_range(op->getOperands(), [](Value operand) {
         return getElementTypeOrSelf(operand);
       }))
    if (isa<FloatType>(element) && element != type)
      return Float32Type::get(op->getContext());
  return type;
}

SmallVector<Value>
onnx_export::callOperator(TensorBuilder &b, StringRef type, bool isContrib,
                          ArrayRef<Value> inputs, ArrayRef<CallResult> results,
                          function_ref<void(NodeRef)> setAttributes) {
  onnx::NodeProto proto;
  proto.set_op_type(type.str());
  proto.set_domain(isContrib ? "com.microsoft" : "");
  while (!inputs.back())
    inputs = inputs.drop_back();
  for (Value input : inputs)
    proto.add_input(input ? "_" : "");
  SmallVector<Type> types;
  SmallVector<Shape> shapes;
  for (const auto &[shape, element] : results) {
    proto.add_output(shape ? "_" : "");
    if (shape)
      types.push_back(
          RankedTensorType::get(getStaticShape(shapes.emplace_back(*shape)),
                                element ? element : elementOf(inputs[0])));
  }
  if (setAttributes)
    setAttributes(NodeRef(proto));
  auto op = OpaqueOp::create(
      b.getBuilder(), b.getLoc(), types,
      (isContrib ? "com.microsoft." + type : type).str(),
      llvm::filter_to_vector(inputs,
                             [](Value input) { return input != nullptr; }),
      llvm::encodeBase64(proto.SerializeAsString()));
  for (auto [result, shape] : llvm::zip_equal(op.getResults(), shapes))
    for (auto [size, known] : llvm::zip_equal(b.shape(result), shape))
      b.assumeEqual(size, known, provedMessage);
  return op.getResults();
}

Value onnx_export::buildBranch(TensorBuilder &b, Value condition,
                               function_ref<Value()> ifTrue,
                               function_ref<Value()> ifFalse,
                               ArrayRef<SizeExpr> shape, Type type) {
  OpBuilder &builder = b.getBuilder();
  auto branch = scf::IfOp::create(builder, b.getLoc(), type, condition,
                                  /*withElseRegion=*/true);
  for (auto [block, build] : {std::pair(branch.thenBlock(), ifTrue),
                              std::pair(branch.elseBlock(), ifFalse)}) {
    builder.setInsertionPointToEnd(block);
    scf::YieldOp::create(builder, b.getLoc(), b.conform(build(), type));
  }
  builder.setInsertionPointAfter(branch);
  // These hold by construction, so they need no check when the model runs.
  for (auto [size, known] :
       llvm::zip_equal(b.shape(branch.getResult(0)), shape))
    b.assumeEqual(size, known, provedMessage);
  return branch.getResult(0);
}

/// Returns why no operator stands for `op`, or nothing if one does.
static StringRef findObstacle(CompositeOp op, const Output &output) {
  int64_t opset = output.opset;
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
  if (isa<ConvOp>(op) && (elementOf(op->getResult(0)).isInteger() ||
                          elementOf(op->getResult(0)).isF64()))
    return "runtimes have no Conv for its type";
  if (!isa<NormOp, RopeOp, AttentionOp>(op))
    return "";
  if (llvm::is_contained(typeOf(op->getResult(0)).getShape(), 0))
    return "it is empty";
  auto norm = dyn_cast<NormOp>(*op);
  if (opset < (norm && norm.getKind() == NormKind::Layer ? layerNormOpset
                                                         : fusedOpset) &&
      !hasContribForm(op, output))
    return "the opset is too old";
  if (llvm::any_of(op->getOperands(), [](Value operand) {
        return getElementTypeOrSelf(operand).isF64();
      }))
    return "ONNX's operator does not compute in f64";
  if (auto rope = dyn_cast<RopeOp>(*op); rope && !rope.hasPairTables())
    return "RotaryEmbedding needs the two lanes of a pair to share their angle";
  auto attention = dyn_cast<AttentionOp>(*op);
  return attention ? findAttentionObstacle(attention, output) : "";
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

static Value legalizeInsert(TensorBuilder &b, InsertOp op) {
  int64_t axis = op.getAxis();
  SizeExpr start = b.size(op.getStart()),
           end = start + b.size(op.getPart(), axis);
  Value before = b.slice(op.getInput(), axis, 0, start);
  Value after = b.slice(op.getInput(), axis, end, b.size(op, axis) - end);
  return b.concat({before, op.getPart(), after}, axis);
}

/// `selectShard` has left a plain concatenation.
static Value legalizeAllGather(TensorBuilder &b, AllGatherOp op) {
  return callOperator(b, "AllGather", /*isContrib=*/true, op.getInput(),
                      {{b.shape(op)}},
                      [&](NodeRef node) {
                        node.set("axis", op.getAxis())
                            .set("group_size", op.getParts().size());
                      })
      .front();
}

LogicalResult onnx_export::legalize(func::FuncOp function,
                                    const Output &output) {
  if (getShardCount(function) > 1 && !function->hasAttr(shardAttrName))
    return emitError(
        function.getLoc(),
        "a sharded model cannot be written as ONNX: its multi-device fields "
        "cannot say that heads are repeated or rows padded, and ONNX Runtime "
        "ignores them; give --rank, or write .mlir or .so");
  if (function->hasAttr(shardAttrName) &&
      !output.target.reaches(OnnxTarget::oldestRelease))
    return emitError(
        function.getLoc(),
        "a shard needs AllReduce and AllGather, which only ONNX Runtime has");
  inlineRegions(function);
  if (failed(stateAssumptions(function)))
    return failure();
  legalizeLayers(function, output);
  // The steps below have a spelling for these; any other op has its definition.
  decomposeOps(function, [](CompositeOp op) {
    // TensorScatter takes one start for each row of the batch.
    if (auto update = dyn_cast<KVUpdateOp>(*op);
        update && update.hasRowStarts())
      return update.getClips() ||
             llvm::any_of(typeOf(update.getStart())
                              .getShape()
                              .drop_front(update.getAxis() > 0),
                          [](int64_t size) { return size != 1; });
    return !isa<AttentionOp, ConvOp, DequantizeOp, ElementwiseOp, EmbeddingOp,
                FakeQuantizeOp, HadamardOp, KVUpdateOp, LinearOp, NoiseOp,
                NormOp, RopeOp, SoftmaxOp>(*op);
  });
  legalizeQuantized(function, output);
  legalizeNormsAndGelus(function, output);
  decomposeOps(function, [&](CompositeOp op) {
    StringRef obstacle = findObstacle(op, output);
    if (!obstacle.empty())
      remarkMissed(op.getLoc(), "ONNX operator",
                   op->getName().getStringRef() +
                       " is written as primitives: " + obstacle);
    auto linear = dyn_cast<LinearOp>(*op);
    return !obstacle.empty() || isa<EmbeddingOp, HadamardOp>(op) ||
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
              .Case(
                  [&](AllGatherOp each) { return legalizeAllGather(b, each); })
              .Case([&](InsertOp each) { return legalizeInsert(b, each); })
              .Case([&](AttentionOp each) {
                return legalizeAttention(b, each, output);
              })
              .Default(Value());
      if (legal)
        rewriter.replace(op->getResult(0), legal);
    });
  }
  legalizePrimitives(function, output);
  legalizeSizes(function);
  return success();
}
