//===- Node.cpp - An ONNX node, as an import rule sees it -----------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Node.h"

#include "GraphImporter.h"

using namespace mlir;
using namespace mlir::weft;
using onnx::AttributeProto;

Node::Node(GraphImporter &importer, const onnx::NodeProto &proto, int64_t opset,
           SmallVector<Value> inputs,
           SmallVector<std::pair<StringRef, const AttributeProto *>> attrs)
    : importer(importer), proto(proto), b(importer.getBuilder()), opset(opset),
      inputs(std::move(inputs)), attributes(std::move(attrs)) {}

LogicalResult Node::give(ArrayRef<Value> values) {
  outputs.assign(values);
  return failure(hasFailed());
}

void Node::widenInputs() {
  for (Value &input : inputs) {
    if (!input || !isa<Float16Type, BFloat16Type>(elementOf(input)))
      continue;
    // An operator's result has the type of its first float input.
    if (input == *llvm::find_if(inputs, [](Value each) {
          return each && isa<FloatType>(elementOf(each));
        }))
      narrowType = elementOf(input);
    input = b.widen(input);
  }
}

Value Node::narrow(Value result) {
  return narrowType && result ? b.cast(result, narrowType) : result;
}

LogicalResult Node::fail(const Twine &cause) {
  if (!hasFailed())
    emitError(b.getLoc()) << proto.op_type() << ": " << cause;
  failed = true;
  return failure();
}

bool Node::require(bool condition, const Twine &cause) {
  if (!condition)
    (void)fail(cause);
  return condition;
}

//===----------------------------------------------------------------------===//
// Attributes
//===----------------------------------------------------------------------===//

const AttributeProto *Node::findAttribute(StringRef name) {
  readAttributes.push_back(name);
  for (auto [key, attribute] : attributes)
    if (key == name)
      return attribute;
  return nullptr;
}

const AttributeProto *Node::findAttribute(StringRef name,
                                          AttributeProto::AttributeType type) {
  const AttributeProto *attribute = findAttribute(name);
  require(!attribute || !attribute->has_type() || attribute->type() == type,
          "the attribute '" + name + "' must be of type " +
              AttributeProto::AttributeType_Name(type));
  return attribute;
}

onnx::NodeProto Node::resolveAttributes() const {
  onnx::NodeProto resolved = proto;
  resolved.clear_attribute();
  for (auto [name, attribute] : attributes)
    (*resolved.add_attribute() = *attribute).set_name(name.str());
  return resolved;
}

void Node::ignore(ArrayRef<StringRef> names) {
  llvm::append_range(readAttributes, names);
}

void Node::checkAllAttributesRead() {
  // Names with two underscores are private notes of other tools.
  for (auto [name, attribute] : attributes)
    require(llvm::is_contained(readAttributes, name) || name.starts_with("__"),
            "the attribute '" + name + "' is not supported");
}

int64_t Node::getInt(StringRef name, int64_t fallback) {
  const AttributeProto *attribute = findAttribute(name, AttributeProto::INT);
  return attribute ? attribute->i() : fallback;
}

double Node::getFloat(StringRef name, double fallback) {
  const AttributeProto *attribute = findAttribute(name, AttributeProto::FLOAT);
  return attribute ? attribute->f() : static_cast<float>(fallback);
}

StringRef Node::getString(StringRef name, StringRef fallback) {
  const AttributeProto *attribute = findAttribute(name, AttributeProto::STRING);
  return attribute ? StringRef(attribute->s()) : fallback;
}

SmallVector<int64_t> Node::getInts(StringRef name, ArrayRef<int64_t> fallback) {
  const AttributeProto *attribute = findAttribute(name, AttributeProto::INTS);
  return attribute ? llvm::to_vector_of<int64_t>(attribute->ints())
                   : SmallVector<int64_t>(fallback);
}

Type Node::getElementType(StringRef name, Type fallback) {
  if (!findAttribute(name))
    return fallback;
  Expected<Type> type =
      convertElementType(getInt(name, 0), fallback.getContext());
  if (type)
    return *type;
  (void)fail(llvm::toString(type.takeError()));
  return fallback;
}

Value Node::getTensor(const onnx::TensorProto &tensor) {
  Value value = importer.importTensor(tensor, proto.output(0));
  failed |= !value;
  return value;
}

int64_t Node::wrapAxis(int64_t axis, int64_t rank) {
  if (!require(axis >= -rank && axis < rank,
               "there is no axis " + Twine(axis) + " in rank " + Twine(rank)))
    return 0;
  return axis < 0 ? axis + rank : axis;
}

SmallVector<int64_t> Node::wrapAxes(ArrayRef<int64_t> axes, int64_t rank) {
  SmallVector<int64_t> wrapped;
  for (int64_t axis : axes) {
    int64_t next = wrapAxis(axis, rank);
    require(!llvm::is_contained(wrapped, next),
            "the axis " + Twine(axis) + " is given twice");
    wrapped.push_back(next);
  }
  return wrapped;
}

int64_t Node::getAxis(int64_t fallback) {
  return wrapAxis(getInt("axis", fallback), rankOf(input(0)));
}

//===----------------------------------------------------------------------===//
// Inputs
//===----------------------------------------------------------------------===//

const KnownTensor *Node::evaluate(Value tensor) {
  return importer.getEvaluator().evaluate(tensor);
}

Shape Node::toSizes(Value tensor) {
  RankedTensorType type = typeOf(tensor);
  if (!require(isa<IntegerType>(type.getElementType()) &&
                   type.hasStaticShape() &&
                   type.getNumElements() <= GraphImporter::longestSizeList,
               "sizes must be given as a short list of integers, whose length "
               "does not depend on the inputs"))
    return {};
  if (const KnownTensor *known = evaluate(tensor))
    return llvm::map_to_vector<4>(known->elements, [&](const Number &number) {
      return b.simplify(number.integer);
    });

  if (type.getNumElements() == 1)
    return {b.toSize(toScalar(toIndices(tensor)))};
  // Other parts stay known where only one depends on data.
  SmallVector<Value> parts;
  auto concat = tensor.getDefiningOp<ConcatOp>();
  if (concat && type.getRank() == 1) {
    parts = concat.getInputs();
  } else {
    Value flat = b.reshape(tensor, {type.getNumElements()});
    for (int64_t i = 0; i < type.getNumElements(); ++i)
      parts.push_back(b.slice(flat, 0, i, 1));
  }
  Shape sizes;
  for (Value part : parts)
    if (require(part.getType() != type || concat,
                "its sizes contradict each other"))
      sizes.append(toSizes(part));
  return sizes;
}

std::optional<Shape> Node::getSizes(unsigned index, StringRef name) {
  if (input(index))
    return toSizes(input(index));
  if (findAttribute(name))
    return llvm::to_vector_of<SizeExpr, 4>(getInts(name));
  return std::nullopt;
}

std::optional<SmallVector<int64_t>> Node::getConstants(unsigned index,
                                                       StringRef name) {
  std::optional<Shape> sizes = getSizes(index, name);
  if (!sizes)
    return std::nullopt;
  return llvm::map_to_vector(*sizes, [&](const SizeExpr &size) {
    require(size.getConstant().has_value(),
            "its " + name + " must not depend on the inputs");
    return size.getConstantTerm();
  });
}

Value Node::toScalar(Value tensor) { return b.reshape(tensor, {}); }

Value Node::toIndices(Value tensor) {
  return b.cast(tensor, b.getBuilder().getI64Type());
}

Value Node::map(ScalarKind kind, ArrayRef<Value> operands) {
  importer.settleLeadingOnes(operands);
  return b.map(kind, importer.getBroadcaster().align(operands));
}
