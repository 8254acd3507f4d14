//===- Forms.cpp - How Weft's ops and StableHLO's hold each other ---------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Forms.h"

#include "mlir/IR/IRMapping.h"
#include "mlir/Parser/Parser.h"
#include "weft/Support/Files.h"

using namespace mlir;
using namespace mlir::weft;

bool hlo::isFused(OperationName name) {
  return name.hasInterface<CompositeOp>() ||
         llvm::is_contained(
             {GeluOp::getOperationName(), GeluTanhOp::getOperationName(),
              SiluOp::getOperationName(), TopKOp::getOperationName()},
             name.getStringRef());
}

//===----------------------------------------------------------------------===//
// Attributes
//===----------------------------------------------------------------------===//

/// Returns the spelling of an enum's case, or nothing.
static StringRef spell(StringRef key, uint32_t number) {
  return key == "kind" ? stringifyNormKind(static_cast<NormKind>(number))
         : key == "layout"
             ? stringifyRopeLayout(static_cast<RopeLayout>(number))
         : key == "activation"
             ? stringifyActivation(static_cast<Activation>(number))
             : "";
}

static Attribute encode(Builder builder, NamedAttribute attribute) {
  return llvm::TypeSwitch<Attribute, Attribute>(attribute.getValue())
      .Case([&](UnitAttr) { return builder.getBoolAttr(true); })
      .Case([&](DenseI32ArrayAttr list) {
        return builder.getI32TensorAttr(list);
      })
      .Case([&](DenseI64ArrayAttr list) {
        return builder.getI64TensorAttr(list);
      })
      .Case([&](IntegerAttr number) -> Attribute {
        int64_t value = number.getValue().getSExtValue();
        if (StringRef word = spell(attribute.getName(), value); !word.empty())
          return builder.getStringAttr(word);
        return number.getType().isSignedInteger()
                   ? builder.getI64IntegerAttr(value)
                   : number;
      })
      .Default(attribute.getValue());
}

NamedAttrList hlo::encodeAttributes(Operation *op) {
  Builder builder(op);
  NamedAttrList attributes;
  for (NamedAttribute attribute : op->getAttrDictionary())
    attributes.set(attribute.getName(), encode(builder, attribute));
  SmallVector<int64_t> sizes;
  for (OpOperand &operand : op->getOpOperands())
    if (operand.get().getType().isIndex())
      sizes.push_back(operand.getOperandNumber());
  if (!sizes.empty())
    attributes.set(sizeOperandsKey, builder.getI64TensorAttr(sizes));
  return attributes;
}

static Attribute decode(Builder builder, OperationName name,
                        NamedAttribute attribute) {
  Attribute value = attribute.getValue();
  NamedAttrList alone(attribute);
  bool fits = succeeded(name.verifyInherentAttrs(
      alone, [&] { return emitError(builder.getUnknownLoc()); }));
  if (auto list = dyn_cast<DenseIntElementsAttr>(value);
      list && list.size() <= 64) {
    if (list.getElementType().isSignlessInteger(32))
      return builder.getDenseI32ArrayAttr(
          llvm::to_vector(list.getValues<int32_t>()));
    if (list.getElementType().isSignlessInteger(64))
      return builder.getDenseI64ArrayAttr(
          llvm::to_vector(list.getValues<int64_t>()));
  }
  if (value == builder.getBoolAttr(true) &&
      (!fits || attribute.getName() == wideAttrName))
    return builder.getUnitAttr();
  if (auto number = dyn_cast<IntegerAttr>(value);
      number && !fits && number.getType().isSignlessInteger(64))
    return builder.getIntegerAttr(builder.getIntegerType(64, /*isSigned=*/true),
                                  number.getValue());
  if (auto word = dyn_cast<StringAttr>(value))
    for (uint32_t number = 0; !spell(attribute.getName(), number).empty();
         ++number)
      if (word == spell(attribute.getName(), number))
        return builder.getI32IntegerAttr(number);
  return value;
}

NamedAttrList hlo::decodeAttributes(OperationName name,
                                    DictionaryAttr attributes) {
  ScopedDiagnosticHandler silence(name.getContext(), [](Diagnostic &) {});
  NamedAttrList decoded;
  for (NamedAttribute attribute : attributes)
    if (attribute.getName() != sizeOperandsKey)
      decoded.set(attribute.getName(),
                  decode(Builder(name.getContext()), name, attribute));
  return decoded;
}

//===----------------------------------------------------------------------===//
// Unknown ops
//===----------------------------------------------------------------------===//

static constexpr llvm::StringLiteral opaquePrefix = "\"func.func\"";

std::string hlo::encodeOpaque(Operation *op, ArrayRef<Value> captured) {
  SmallVector<Value> inputs(op->getOperands());
  inputs.append(captured.begin(), captured.end());
  OpBuilder builder(op->getContext());
  OwningOpRef<func::FuncOp> holder = func::FuncOp::create(
      op->getLoc(), "op",
      builder.getFunctionType(ValueRange(inputs).getTypes(),
                              op->getResultTypes()));
  builder.setInsertionPointToEnd(holder->addEntryBlock());
  IRMapping mapping;
  mapping.map(inputs, holder->getArguments());
  func::ReturnOp::create(builder, op->getLoc(),
                         builder.clone(*op, mapping)->getResults());
  std::string text;
  llvm::raw_string_ostream stream(text);
  holder->print(
      stream,
      OpPrintingFlags().printGenericOpForm().useLocalScope().enableDebugInfo(
          false));
  return text;
}

OwningOpRef<func::FuncOp> hlo::decodeOpaque(OpaqueOp op) {
  if (!op.getPayload().starts_with(opaquePrefix) ||
      nestsTooDeeply(op.getPayload()))
    return nullptr;
  OwningOpRef<Operation *> parsed =
      parseSourceString(op.getPayload(), op.getContext());
  OwningOpRef<func::FuncOp> holder = parsed && isa<func::FuncOp>(*parsed)
                                         ? cast<func::FuncOp>(parsed.release())
                                         : nullptr;
  bool fits = holder && holder->getBody().hasOneBlock() &&
              llvm::hasNItems(holder->front(), 2) &&
              holder->getNumArguments() == op.getNumOperands() &&
              holder->front().front().getNumResults() == op.getNumResults();
  return fits ? std::move(holder) : nullptr;
}
