//===- Translator.cpp - A legalised function as ONNX nodes ----------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// An `index` value becomes an int64 tensor of shape [1].
//
//===----------------------------------------------------------------------===//

#include "Translator.h"

#include "Legalize.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "weft/Dialect/Entry.h"
#include "weft/Support/ElementTypes.h"
#include "weft/Transforms/Matchers.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/Base64.h"

using namespace mlir;
using namespace mlir::weft;
using namespace mlir::weft::onnx_export;

std::optional<onnx::NodeProto> onnx_export::decodePayload(StringRef payload) {
  std::vector<char> bytes;
  onnx::NodeProto node;
  if (llvm::errorToBool(llvm::decodeBase64(payload, bytes)) ||
      !node.ParseFromArray(bytes.data(), bytes.size()))
    return std::nullopt;
  return node;
}

namespace {
class Translator {
public:
  Translator(func::FuncOp function, int64_t opset, onnx::GraphProto &graph)
      : function(function), opset(opset), main(graph), g(graph),
        attrs(function) {}

  FailureOr<std::vector<Initializer>> run();

private:
  void translate(Block &block);
  Name translateSize(Operation *op);
  void translate(scf::IfOp op);
  void translate(OpaqueOp op);
  Name translate(ElementwiseOp op);
  Name translate(ConstantOp op) { return g.getInitializer(op.getValue()); }
  Name translate(WeightOp op) {
    return g.getInitializer(op.getValue(), op.getWeightName());
  }
  Name translate(FromSizeOp op) { return toScalar(get(op.getSize())); }
  Name translate(ToSizeOp op) {
    return reshape(get(op.getInput()), getInts(1));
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
  Name translate(SoftmaxOp op) {
    return g.add("Softmax", get(op.getInput())).set("axis", op.getAxis());
  }
  Name translate(ConvOp op);
  Name translate(NormOp op);
  Name translate(RopeOp op);
  Name translate(AttentionOp op);
  Name translateGroupQuery(AttentionOp op);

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
  Name getDim(const Name &tensor, int64_t axis) {
    return g.share("Gather", {g.share("Shape", tensor), getInts(axis)});
  }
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
  void requireOpset(Operation *op, int64_t needed);
  void refuse(Operation *op, const Twine &cause);

  func::FuncOp function;
  int64_t opset;
  onnx::GraphProto &main;
  GraphBuilder g;
  Builder attrs;
  DenseMap<Value, Name> names;
  bool hasFailed = false;
};
} // namespace

//===----------------------------------------------------------------------===//
// Helpers
//===----------------------------------------------------------------------===//

void Translator::refuse(Operation *op, const Twine &cause) {
  if (!std::exchange(hasFailed, true))
    emitError(op->getLoc(), "'")
        << op->getName() << "' cannot be written as ONNX: " << cause;
}

void Translator::requireOpset(Operation *op, int64_t needed) {
  if (opset < needed)
    refuse(op, "it needs opset " + Twine(needed) + ", not " + Twine(opset));
}

Name Translator::getShape(ArrayRef<int64_t> declared, ValueRange sizes) {
  SmallVector<Name> parts;
  for (Value size : sizes) {
    ArrayRef<int64_t> fixed = declared.take_until(ShapedType::isDynamic);
    if (!fixed.empty())
      parts.push_back(getInts(fixed));
    parts.push_back(get(size));
    declared = declared.drop_front(fixed.size() + 1);
  }
  if (!declared.empty() || parts.empty())
    parts.push_back(getInts(declared));
  return parts.size() == 1 ? parts.front() : g.share("Concat", parts, 0);
}

Name Translator::reshape(const Name &input, const Name &shape) {
  NodeRef node = g.add("Reshape", {input, shape});
  return opset >= allowZeroOpset ? node.set("allowzero", 1) : node;
}

/// Leaves to ONNX the broadcasts that it does itself. The last `spared` axes
/// are not broadcast.
SmallVector<Name> Translator::getBroadcastable(ValueRange operands,
                                               int64_t spared) {
  SmallVector<Value> chosen;
  for (Value operand : operands) {
    Value small = skipBroadcast(operand);
    bool keepsSpared = rankOf(small) >= spared &&
                       typeOf(small).getShape().take_back(spared) ==
                           typeOf(operand).getShape().take_back(spared);
    chosen.push_back(keepsSpared ? small : operand);
  }
  ArrayRef<int64_t> shape = typeOf(operands.back()).getShape();
  for (int64_t fromEnd = spared + 1; fromEnd <= llvm::size(shape); ++fromEnd) {
    if (llvm::none_of(chosen, [&](Value value) {
          return rankOf(value) >= fromEnd &&
                 (typeOf(value).getShape().end()[-fromEnd] != 1 ||
                  shape.end()[-fromEnd] == 1);
        }))
      chosen.back() = operands.back();
  }
  return get(chosen);
}

Name Translator::stackIndices(ValueRange indices) {
  auto columns = llvm::map_to_vector(indices, [&](Value index) {
    return g.share("Unsqueeze", {get(index), getInts(-1)});
  });
  return columns.size() == 1 ? columns.front() : g.share("Concat", columns, -1);
}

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
  if (isa<AddOp, SubOp, MulOp, DivOp>(op) && element.isInteger() &&
      getByteWidth(element) < 4)
    requireOpset(op, 14);
  switch (kind) {
  case ScalarKind::Cast:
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
    if (element.isInteger(1))
      return g.add(type, inputs);
    requireOpset(op, bitwiseOpset);
    return g.add("Bitwise" + type, inputs);
  default:
    return g.add(type, inputs);
  }
}

Name Translator::translate(IotaOp op) {
  Name length = toScalar(getShape(op.getType().getShape(), op.getSizes()));
  return g.add("Range", {getScalar(0), length, getScalar(1)});
}

Name Translator::translate(ReshapeOp op) {
  return reshape(get(op.getInput()),
                 getShape(op.getType().getShape(), op.getSizes()));
}

Name Translator::translate(BroadcastOp op) {
  return g.add("Expand", {get(op.getInput()),
                          getShape(op.getType().getShape(), op.getSizes())});
}

Name Translator::translate(SliceOp op) {
  int64_t axis = op.getAxis(), step = op.getStep();
  Name start = get(op.getStart()), end;
  std::optional<int64_t> first = getConstantIntValue(op.getStart());
  if (first && op.getSizes().empty()) {
    end = getInts(*first + step * op.getType().getDimSize(axis));
  } else {
    Name span = getShape(op.getType().getDimSize(axis), op.getSizes());
    end = g.share(
        "Add",
        {start, step == 1 ? span : g.share("Mul", {span, getInts(step)})});
  }
  if (step > 0)
    return g.add("Slice", {get(op.getInput()), start, end, getInts(axis),
                           getInts(step)});
  // Slice would take an end of -1 for the last position.
  Name places =
      g.share("Range", {toScalar(start), toScalar(end), getScalar(step)});
  return g.add("Gather", {get(op.getInput()), places}).set("axis", axis);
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
  requireOpset(op, *op.getCombiner() <= Combiner::Mul ? 16 : 18);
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
  if (op.getCombiner() == Combiner::Mul)
    requireOpset(op, cumProdOpset);
  return g.add(op.getCombiner() == Combiner::Add ? "CumSum" : "CumProd",
               {get(op.getInput()), getScalar(-1)});
}

//===----------------------------------------------------------------------===//
// Composite ops
//===----------------------------------------------------------------------===//

Name Translator::translate(LinearOp op) {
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
  NodeRef node = g.add("RotaryEmbedding",
                       {input, getTable(op.getCos()), getTable(op.getSin())});
  node.set("interleaved", op.getLayout() == RopeLayout::Interleaved);
  if (op.getWidth() != shape[3])
    node.set("rotary_embedding_dim", op.getWidth());
  if (int64_t heads = shape[headsComeFirst ? 1 : 2]; heads > 0)
    node.set("num_heads", heads);
  return headsComeFirst
             ? node
             : g.share("Reshape", {node, getInts({0, 0, shape[2], shape[3]})});
}

Name Translator::translateGroupQuery(AttentionOp op) {
  ArrayRef<int64_t> shape = op.getType().getShape();
  auto mergeHeads = [&](Value operand) {
    return g.share("Reshape", {transpose(get(operand), {0, 2, 1, 3}),
                               getInts({0, 0, -1})});
  };
  Name query = mergeHeads(op.getQuery()), key = mergeHeads(op.getKey());
  Name value = mergeHeads(op.getValue()), length = getDim(query, 1);
  Name lastKeys = g.share(
      "Expand", {g.share("Sub", {length, getInts(1)}), getDim(query, 0)});
  lastKeys = castTo(lastKeys, attrs.getI32Type());
  length = castTo(toScalar(length), attrs.getI32Type());
  NodeRef node = g.add("GroupQueryAttention",
                       {query, key, value, "", "", lastKeys, length, "", "", "",
                        get(op.getBias())},
                       3);
  node.proto.set_domain("com.microsoft");
  node.set("num_heads", shape[1])
      .set("kv_num_heads", op.getKey().getType().getDimSize(1))
      .setFloat("scale", op.getScale().convertToFloat());
  return transpose(
      g.share("Reshape", {node, getInts({0, 0, shape[1], shape[3]})}),
      {0, 2, 1, 3});
}

Name Translator::translate(AttentionOp op) {
  if (op->hasAttr(groupQueryAttrName))
    return translateGroupQuery(op);
  NodeRef node = g.add("Attention", get(op->getOperands()));
  if (op.getCausal())
    node.set("is_causal", 1);
  if (op.getSoftcap())
    node.setFloat("softcap", op.getSoftcap()->convertToFloat());
  return node.setFloat("scale", op.getScale().convertToFloat());
}

//===----------------------------------------------------------------------===//
// Structure
//===----------------------------------------------------------------------===//

Name Translator::translateSize(Operation *op) {
  Value result = op->getResult(0);
  if (std::optional<int64_t> constant = getConstantIntValue(result);
      constant && result.getType().isIndex())
    return getInts(*constant);
  if (auto dim = dyn_cast<tensor::DimOp>(op); dim && dim.getConstantIndex())
    return getDim(get(dim.getSource()), *dim.getConstantIndex());
  if (op->getNumOperands() != 2 || !op->getOperand(0).getType().isIndex())
    return "";
  SmallVector<Name> xy = get(op->getOperands());
  return llvm::TypeSwitch<Operation *, Name>(op)
      .Case([&](arith::AddIOp) { return g.share("Add", xy); })
      .Case([&](arith::SubIOp) { return g.share("Sub", xy); })
      .Case([&](arith::MulIOp) { return g.share("Mul", xy); })
      .Case([&](arith::MinSIOp) { return g.share("Min", xy); })
      .Case([&](arith::MaxSIOp) { return g.share("Max", xy); })
      .Case([&](arith::FloorDivSIOp) {
        return g.share("Div",
                       {g.share("Sub", {xy[0], g.share("Mod", xy)}), xy[1]});
      })
      .Case([&](arith::CmpIOp test) -> Name {
        if (test.getPredicate() > arith::CmpIPredicate::ne)
          return "";
        Name equal = g.share("Equal", xy);
        return test.getPredicate() == arith::CmpIPredicate::eq
                   ? equal
                   : g.share("Not", equal);
      })
      .Default(Name());
}

void Translator::translate(scf::IfOp op) {
  if (op.getNumResults() == 0 ||
      !llvm::all_of(op.getResultTypes(), llvm::IsaPred<RankedTensorType>))
    return refuse(op, "a branch must give tensors");
  NodeRef node = g.add("If", get(op.getCondition()), op.getNumResults());
  for (auto [result, name] :
       llvm::zip_equal(op.getResults(), node.proto.output()))
    names[result] = name;
  for (Region &region : op->getRegions()) {
    onnx::GraphProto &branch =
        node.addGraph(region.getRegionNumber() ? "else_branch" : "then_branch");
    g.within(branch, [&] {
      translate(region.front());
      for (Value yielded : region.front().getTerminator()->getOperands()) {
        // A branch's outputs must be distinct, and computed in it.
        Name name = get(yielded);
        if (branch.node().empty() || branch.output_size() > 0 ||
            branch.node().rbegin()->output(0) != name)
          name = g.add("Identity", name);
        onnx::ValueInfoProto &output = *branch.add_output();
        output.set_name(name);
        describeType(typeOf(yielded), *output.mutable_type());
      }
    });
  }
}

void Translator::translate(OpaqueOp op) {
  std::optional<onnx::NodeProto> source = decodePayload(op.getPayload());
  if (!source || llvm::count(source->input(), "_") != op.getNumOperands() ||
      llvm::count(source->output(), "_") != op.getNumResults())
    return refuse(op, "its payload is damaged");
  onnx::NodeProto &node = g.add(source->op_type(), {}, 0).proto;
  source->set_name(node.name());
  node = *source;
  auto input = op.getInputs().begin();
  for (Name &name : *node.mutable_input())
    name = name == "_" ? get(*input++) : "";
  auto output = op.getOutputs().begin();
  for (Name &name : *node.mutable_output()) {
    if (name != "_")
      continue;
    Value result = *output++;
    names[result] = name = g.tensors.claim(node.name() + "_output");
    // The next reader may not know the operator either.
    if (auto type = dyn_cast<RankedTensorType>(result.getType())) {
      onnx::ValueInfoProto &info = *g.getGraph().add_value_info();
      info.set_name(name);
      describeType(type, *info.mutable_type());
    }
  }
}

void Translator::translate(Block &block) {
  for (Operation &op : block.without_terminator()) {
    auto source = op.getLoc()->findInstanceOf<NameLoc>();
    g.origin = source ? source.getName().getValue() : "";
    llvm::TypeSwitch<Operation *>(&op)
        .Case<scf::IfOp, OpaqueOp>([&](auto each) { translate(each); })
        .Case<ElementwiseOp, ConstantOp, WeightOp, FromSizeOp, ToSizeOp, IotaOp,
              ReshapeOp, BroadcastOp, TransposeOp, SliceOp, ConcatOp, GatherOp,
              ScatterOp, TopKOp, ReduceOp, ScanOp, MatmulOp, LinearOp,
              SoftmaxOp, ConvOp, NormOp, RopeOp, AttentionOp>([&](auto each) {
          Name name = translate(each);
          names[op.getResult(0)] = name;
        })
        .Default([&](Operation *) {
          Name name = op.getNumResults() == 1 ? translateSize(&op) : "";
          if (name.empty())
            return refuse(&op, "no operator stands for it");
          names[op.getResult(0)] = name;
        });
  }
}

FailureOr<std::vector<Initializer>> Translator::run() {
  for (BlockArgument argument : function.getArguments()) {
    onnx::ValueInfoProto &input = *main.add_input();
    input.set_name(names[argument] = g.tensors.claim(getInputName(argument)));
    describeType(typeOf(argument), *input.mutable_type(),
                 function.getArgAttrOfType<ArrayAttr>(argument.getArgNumber(),
                                                      labelsAttrName));
  }
  for (unsigned i = 0; i < function.getNumResults(); ++i)
    g.tensors.claim(getOutputName(function, i));
  translate(function.front());

  g.origin = "";
  llvm::StringMap<Name> renamed;
  llvm::StringSet<> computed, given;
  for (const onnx::NodeProto &node : main.node())
    computed.insert_range(node.output());
  for (auto [index, value] :
       llvm::enumerate(function.front().getTerminator()->getOperands())) {
    Name wanted = getOutputName(function, index), name = get(value);
    if (name != wanted && given.insert(wanted).second) {
      if (!computed.contains(name) || renamed.contains(name))
        name = g.add("Identity", name);
      renamed[name] = wanted;
    }
    onnx::ValueInfoProto &output = *main.add_output();
    output.set_name(name);
    describeType(
        typeOf(value), *output.mutable_type(),
        function.getResultAttrOfType<ArrayAttr>(index, labelsAttrName));
  }
  removeUnused(main, g.initializers);
  finishNames(main, renamed, g.nodes);
  for (auto [index, output] : llvm::enumerate(*main.mutable_output()))
    output.set_name(getOutputName(function, index));
  if (hasFailed)
    return failure();
  return std::move(g.initializers);
}

FailureOr<std::vector<Initializer>>
onnx_export::translate(func::FuncOp function, int64_t opset,
                       onnx::GraphProto &graph) {
  return Translator(function, opset, graph).run();
}
