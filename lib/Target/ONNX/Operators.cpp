//===- Operators.cpp - The ONNX operators for each op ---------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Translator.h"

#include "Legalize.h"
#include "Quantized.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "weft/Import/Import.h"
#include "weft/Weights/Weights.h"

using namespace mlir;
using namespace mlir::weft;
using namespace mlir::weft::onnx_export;

//===----------------------------------------------------------------------===//
// Primitives
//===----------------------------------------------------------------------===//

static bool isNumberTest(EqOp op) {
  return op.getLhs() == op.getRhs() && isa<FloatType>(elementOf(op.getLhs()));
}

Name Translator::translate(ElementwiseOp op) {
  SmallVector<Name> inputs = getBroadcastable(op->getOperands(), 0);
  Type element = elementOf(op->getResult(0));
  ScalarKind kind = op.getScalarKind();
  // Most operators are named as the op is, with a capital.
  std::string type =
      llvm::convertToCamelFromSnakeCase(stringifyScalarKind(kind), true);

  switch (kind) {
  case ScalarKind::Cast:
    if (isStorageType(element) && element.getIntOrFloatBitWidth() == 8)
      return g.add("Cast", inputs)
          .set("to", getElementTypeInfo(element).code)
          .set("saturate", 0);
    return castTo(inputs[0], element);
  case ScalarKind::GeluTanh:
    return g.add("Gelu", inputs).setString("approximate", "tanh");
  case ScalarKind::Rem:
    return g.add("Mod", inputs).set("fmod", 1);
  case ScalarKind::Select:
    if (auto test = op->getOperand(0).getDefiningOp<EqOp>();
        test && isNumberTest(test))
      return g.add("Where",
                   {g.add("IsNaN", get(test.getLhs())), inputs[2], inputs[1]});
    return g.add("Where", inputs);
  case ScalarKind::Lt:
    return g.add("Less", inputs);
  case ScalarKind::Le:
    return g.add("LessOrEqual", inputs);
  case ScalarKind::Eq:
    if (isNumberTest(cast<EqOp>(*op)))
      return g.add("Not", Name(g.add("IsNaN", inputs.back())));
    return g.add("Equal", inputs);
  case ScalarKind::Not:
  case ScalarKind::And:
  case ScalarKind::Or:
  case ScalarKind::Xor:
    return g.add(element.isInteger(1) ? type : "Bitwise" + type, inputs);
  default:
    return g.add(type, inputs);
  }
}

Name Translator::translate(IotaOp op) {
  Name length = toScalar(getShape(op.getType().getShape(), op.getSizes()));
  return g.add("Range", {getScalar(0), length, getScalar(1)});
}

Name Translator::translate(ReshapeOp op) {
  if (isStorageType(elementOf(op)) && findStoredBytes(op))
    return getReshaped(op, op.getType().getShape(), elementOf(op));

  Name input = get(op.getInput()),
       shape = getShape(op.getType().getShape(), op.getSizes());
  if (opset < allowZeroOpset && !op.getSizes().empty()) {
    // There a 0 stands for the input's size on that axis, so that becomes 0
    // too.
    Name flat = g.add("Reshape", {input, getInts(-1)});
    input = g.add("Expand", {flat, g.share("Min", {shape, getInts(1)})});
  }
  return reshape(input, shape);
}

Name Translator::translate(BroadcastOp op) {
  return g.add("Expand", {get(op.getInput()),
                          getShape(op.getType().getShape(), op.getSizes())});
}

Name Translator::translate(SliceOp op) {
  int64_t axis = op.getAxis(), step = op.getStep();
  if (step < 0)
    return g.add("Slice", {get(op.getInput()), getInts(-1), getInts(INT64_MIN),
                           getInts(axis), getInts(-1)});
  Name start = get(op.getStart()), end;
  std::optional<int64_t> first = getConstantIntValue(op.getStart());
  if (first && op.getSizes().empty()) {
    end = getInts(*first + step * op.getType().getDimSize(axis));
  } else {
    Name span = getShape(op.getType().getDimSize(axis), op.getSizes());
    span = step == 1 ? span : g.share("Mul", {span, getInts(step)});
    end = first == 0 ? span : g.share("Add", {start, span});
  }
  return g.add("Slice",
               {get(op.getInput()), start, end, getInts(axis), getInts(step)});
}

Name Translator::translate(GatherOp op) {
  int64_t axis = op.getAxis(), count = op.getIndices().size();
  if (count == 1)
    return g.add("Gather", get(op->getOperands())).set("axis", axis);
  // GatherND indexes the leading axes.
  auto rotate = [&](const Name &input, int64_t rank, int64_t middle,
                    int64_t end) {
    auto order = llvm::to_vector(llvm::seq(rank));
    std::rotate(order.begin(), order.begin() + middle, order.begin() + end);
    return axis == 0 ? input : transpose(input, order);
  };
  Name input =
      rotate(get(op.getInput()), rankOf(op.getInput()), axis, axis + count);
  int64_t indexRank = rankOf(op.getIndices()[0]);
  return rotate(g.add("GatherND", {input, stackIndices(op.getIndices())}),
                rankOf(op), indexRank, indexRank + axis);
}

Name Translator::translate(ScatterOp op) {
  NodeRef node =
      g.add("ScatterND", {get(op.getInput()), stackIndices(op.getIndices()),
                          get(op.getUpdates())});
  if (!op.getCombiner())
    return node;

  return node.setString("reduction", stringifyCombiner(*op.getCombiner()));
}

Name Translator::translate(TopKOp op) {
  int64_t count = op.getType().getShape().back();
  if (count == 1)
    return g.add(op.getSmallest() ? "ArgMin" : "ArgMax", get(op.getInput()))
        .set("axis", -1);
  return g.add("TopK", {get(op.getInput()), getShape(count, op.getSizes())}, 2)
      .set("largest", !op.getSmallest())
      .proto.output(1);
}

Name Translator::translate(ReduceOp op) {
  static constexpr llvm::StringLiteral types[] = {"ReduceSum", "ReduceProd",
                                                  "ReduceMin", "ReduceMax"};
  StringRef type = types[static_cast<int>(op.getCombiner())];
  if (op.getAxes().empty())
    return get(op.getInput());
  if (opset >= 18 || op.getCombiner() == Combiner::Add)
    return g.add(type, {get(op.getInput()), getInts(op.getAxes())});
  return g.add(type, get(op.getInput())).set("axes", op.getAxes());
}

Name Translator::translate(ScanOp op) {
  if (op.getCombiner() > Combiner::Mul)
    refuse(op, "there is no running minimum or maximum");

  return g.add(op.getCombiner() == Combiner::Add ? "CumSum" : "CumProd",
               {get(op.getInput()), getScalar(-1)});
}

//===----------------------------------------------------------------------===//
// Composite ops
//===----------------------------------------------------------------------===//

Name Translator::translate(LinearOp op) {
  if (op->hasAttr(packedProductAttrName))
    return translatePackedProduct(op);

  Name weight = get(op.getWeight());
  if (op.getTransposed())
    weight = g.share("Transpose", weight);
  Name result = g.add("MatMul", {get(op.getInput()), weight});
  return op.getBias() ? g.add("Add", {result, get(op.getBias())}) : result;
}

Name Translator::translate(ConvOp op) {
  return g.add("Conv", get(op->getOperands()))
      .set("strides", op.getStrides())
      .set("dilations", op.getDilations())
      .set("group", op.getGroups());
}

Name Translator::translate(NormOp op) {
  return g
      .add(op.getKind() == NormKind::RMS ? "RMSNormalization"
                                         : "LayerNormalization",
           get(op->getOperands()))
      .setFloat("epsilon", op.getEpsilon().convertToFloat());
}

Name Translator::translate(RopeOp op) {
  ArrayRef<int64_t> shape = op.getType().getShape();
  bool headsComeFirst =
      op.getCos().getType().getDimSize(1) == 1 &&
      (op.getCos().getType().getDimSize(2) != 1 || shape[2] == 1);
  auto getTable = [&](Value table) {
    return g.share("Squeeze", {get(table), getInts(headsComeFirst ? 1 : 2)});
  };
  // In these two reshapes a 0 copies a size.
  Name input = get(op.getInput());
  if (!headsComeFirst)
    input = g.share("Reshape", {input, getInts({0, 0, shape[2] * shape[3]})});
  SmallVector<Name> inputs = {input, getTable(op.getCos()),
                              getTable(op.getSin())};
  if (opset < fusedOpset) {
    // ONNX Runtime's own operator looks each position up in its tables.
    Name batch = getDim(inputs[1], 0), length = getDim(inputs[1], 1);
    Name count = g.share("Mul", {batch, length});
    Name rows = g.share("Range", {getScalar(0), toScalar(count), getScalar(1)});
    // It wants a row for each position even if the batch is empty.
    Name lack = g.share("Max", {g.share("Sub", {length, count}), getInts(0)});
    Name pads = g.share("Concat", {getInts({0, 0}), lack, getInts(0)}, 0);
    for (Name &table : llvm::drop_begin(inputs))
      table = g.share("Pad", {g.share("Flatten", table, 2), pads});
    inputs.insert(&inputs[1],
                  reshape(rows, g.share("Concat", {batch, length}, 0)));
  }
  NodeRef node = g.add("RotaryEmbedding", inputs);
  if (opset < fusedOpset)
    node.proto.set_domain("com.microsoft");
  node.set("interleaved", op.getLayout() == RopeLayout::Interleaved);
  if (op.getWidth() != shape[3])
    node.set("rotary_embedding_dim", op.getWidth());
  if (int64_t heads = shape[headsComeFirst ? 1 : 2]; heads > 0)
    node.set("num_heads", heads);
  return headsComeFirst
             ? node
             : g.share("Reshape", {node, getInts({0, 0, shape[2], shape[3]})});
}

static constexpr int64_t headsFirst[] = {0, 2, 1, 3};

/// Returns the [batch, positions, heads, size] tensor that `heads` comes from.
static Value getUntransposedHeads(Value heads) {
  auto op = heads.getDefiningOp<TransposeOp>();
  bool fits = op && op.getPermutation() == ArrayRef(headsFirst) &&
              op.getType().getDimSize(1) > 0 && op.getType().getDimSize(3) > 0;
  return fits ? op.getInput() : Value();
}

Name Translator::mergeHeads(Value heads) {
  ArrayRef<int64_t> shape = typeOf(heads).getShape();
  Value source = getUntransposedHeads(heads);
  return g.share("Reshape",
                 {source ? get(source) : transpose(get(heads), headsFirst),
                  getInts({0, 0, shape[1] * shape[3]})});
}

Name Translator::splitHeads(const Name &merged, RankedTensorType type) {
  Name shape = getInts({0, 0, type.getDimSize(1), type.getDimSize(3)});
  return transpose(g.share("Reshape", {merged, shape}), headsFirst);
}

/// Layers of the same sizes share one test.
Name Translator::testEmptiness(AttentionOp op, ArrayRef<Name> inputs) {
  SizeExpr count = product(analysis.getShape(op.getQuery(), op->getBlock())) *
                   product(analysis.getShape(op.getKey(), op->getBlock()));
  auto &tests = emptinessTests[op->getBlock()];
  for (const auto &[known, test] : tests)
    if (known == count)
      return test;
  Name least =
      g.share("Min", {g.share("Size", inputs[0]), g.share("Size", inputs[1])});
  return tests.emplace_back(count, g.share("Equal", {least, getScalar(0)}))
      .second;
}

/// Runtimes refuse an empty batch or sequence. Padding would copy the keys.
Name Translator::unlessEmpty(AttentionOp op, ArrayRef<Name> inputs,
                             bool hasMergedHeads, function_ref<Name()> attend) {
  // OpenVINO refuses the If, and TensorRT would build both of its branches.
  if (!target.reaches(OnnxTarget::oldestRelease) ||
      (op.getQuery().getType().hasStaticShape() &&
       op.getKey().getType().hasStaticShape() &&
       op.getKey().getType().getNumElements() > 0))
    return attend();
  NodeRef node = g.add("If", testEmptiness(op, inputs));
  node.proto.set_doc_string(emptinessGuardNote.str());
  // ONNX's inference takes an unknown size of the values for 0.
  RankedTensorType type = op.getType().clone(
      SmallVector<int64_t>(hasMergedHeads ? 3 : 4, ShapedType::kDynamic));
  auto addBranch = [&](StringRef name, function_ref<Name()> build) {
    onnx::GraphProto &branch = node.addGraph(name);
    g.within(branch,
             [&] { describeValue(*branch.add_output(), build(), type); });
  };
  addBranch("then_branch", [&]() -> Name {
    SmallVector<Name> shape;
    for (int64_t axis : llvm::seq(type.getRank() - 1))
      shape.push_back(getDim(inputs[0], axis));
    shape.push_back(hasMergedHeads ? getInts(op.getType().getDimSize(1) *
                                             op.getType().getDimSize(3))
                                   : getDim(inputs[2], 3));
    Name zero = g.getInitializer(
        DenseElementsAttr::get(type.clone(ArrayRef<int64_t>()),
                               getNumberAttr(type.getElementType(), 0)));
    return g.share("Expand", {zero, g.share("Concat", shape, 0)});
  });
  addBranch("else_branch", attend);
  return node;
}

Name Translator::translateGroupQuery(AttentionOp op) {
  ArrayRef<int64_t> shape = op.getType().getShape();

  Name query = mergeHeads(op.getQuery()), key = mergeHeads(op.getKey());
  Name value = mergeHeads(op.getValue()), length = getDim(query, 1);
  Name lastKeys = g.share(
      "Expand", {g.share("Sub", {length, getInts(1)}), getDim(query, 0)});
  lastKeys = castTo(lastKeys, attrs.getI32Type());
  length = castTo(toScalar(length), attrs.getI32Type());
  SmallVector<Name> inputs = {query,
                              key,
                              value,
                              "",
                              "",
                              lastKeys,
                              length,
                              "",
                              "",
                              "",
                              get(op.getBias())};
  auto attend = [&]() -> Name {
    NodeRef node = g.add("GroupQueryAttention", inputs, 3);
    node.proto.set_domain("com.microsoft");
    return node.set("num_heads", shape[1])
        .set("kv_num_heads", op.getKey().getType().getDimSize(1))
        .setFloat("scale", op.getScale().convertToFloat());
  };
  return splitHeads(unlessEmpty(op, inputs, /*hasMergedHeads=*/true, attend),
                    op.getType());
}

Name Translator::translateMultiHead(AttentionOp op) {
  // It reads keys and values in either layout.
  bool mergesKeys =
      getUntransposedHeads(op.getKey()) && getUntransposedHeads(op.getValue());
  SmallVector<Name> inputs = {mergeHeads(op.getQuery())};
  for (Value heads : {op.getKey(), op.getValue()})
    inputs.push_back(mergesKeys ? mergeHeads(heads) : get(heads));
  if (op.getBias())
    inputs.append({"", "", get(op.getBias())});
  auto attend = [&]() -> Name {
    NodeRef node = g.add("MultiHeadAttention", inputs);
    node.proto.set_domain("com.microsoft");
    return node.set("num_heads", op.getType().getDimSize(1))
        .setFloat("scale", op.getScale().convertToFloat());
  };
  return splitHeads(unlessEmpty(op, inputs, /*hasMergedHeads=*/true, attend),
                    op.getType());
}

Name Translator::translate(AttentionOp op) {
  if (op->hasAttr(groupQueryAttrName))
    return translateGroupQuery(op);
  if (opset < fusedOpset)
    return translateMultiHead(op);
  // TensorRT lists only the form with four axes.
  SmallVector<Name> inputs = get(op->getOperands());
  return unlessEmpty(op, inputs, /*hasMergedHeads=*/false, [&]() -> Name {
    NodeRef node = g.add("Attention", inputs);
    if (op.getCausal())
      node.set("is_causal", 1);
    if (op.getSoftcap())
      node.setFloat("softcap", op.getSoftcap()->convertToFloat());
    return node.setFloat("scale", op.getScale().convertToFloat());
  });
}

Name Translator::translate(KVUpdateOp op) {
  if (opset < tensorScatterOpset)
    refuse(op, "a cache that is updated in place needs TensorScatter, and so "
               "opset 24, not " +
                   Twine(opset));
  if (op.getAxis() == 0)
    refuse(op, "TensorScatter needs a batch axis before the positions");
  Name cache = get(op.getInput());
  Name starts = get(op.getStart());
  if (op.hasRowStarts())
    starts = g.share("Reshape", {starts, getInts(-1)});
  starts = g.share("Expand", {starts, getDim(cache, 0)});
  return g.add("TensorScatter", {cache, get(op.getPart()), starts})
      .set("axis", op.getAxis());
}

Name Translator::translate(AllReduceOp op) {
  NodeRef node = g.add("AllReduce", get(op.getInput()));
  node.proto.set_domain("com.microsoft");
  return node;
}
