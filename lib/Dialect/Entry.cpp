//===- Entry.cpp - The function that stands for a model -------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Dialect/Entry.h"

#include "mlir/IR/TypeUtilities.h"
#include "weft/Dialect/Ops.h"
#include "weft/Support/ElementTypes.h"

using namespace mlir;
using namespace mlir::weft;

static bool isSupportedTensor(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  return tensor &&
         llvm::any_of(getElementTypes(), [&](const ElementTypeInfo &info) {
           return info.getType(type.getContext()) == tensor.getElementType();
         });
}

FailureOr<func::FuncOp> weft::findEntry(ModuleOp module) {
  auto function = module.lookupSymbol<func::FuncOp>("main");
  if (!function && llvm::hasSingleElement(module.getOps<func::FuncOp>()))
    function = *module.getOps<func::FuncOp>().begin();
  if (!function || !function.getBody().hasOneBlock())
    return emitError(module.getLoc(),
                     "a model needs one function, or one called "
                     "'main', with one block");
  if (!llvm::all_of(function.getArgumentTypes(), isSupportedTensor) ||
      !llvm::all_of(function.getResultTypes(), isSupportedTensor))
    return emitError(function.getLoc(),
                     "a model's inputs and outputs must be "
                     "ranked tensors of numbers or booleans");
  DenseSet<unsigned> tiedResults;
  for (BlockArgument argument : function.getArguments()) {
    if (Attribute given =
            function.getArgAttr(argument.getArgNumber(), defaultAttrName)) {
      ElementsAttr value = getDefault(argument);
      if (!value || getTiedResult(argument) ||
          value.getElementType() != elementOf(argument) ||
          failed(verifyCompatibleShape(value.getType(), argument.getType())))
        return emitError(function.getLoc(), "the default of the input '")
               << getInputName(argument)
               << "' must be a tensor of its type, and state has none";
    }
    if (!function.getArgAttr(argument.getArgNumber(), tiedAttrName))
      continue;
    std::optional<unsigned> result = getTiedResult(argument);
    if (!result || !tiedResults.insert(*result).second ||
        function.getResultTypes()[*result] != argument.getType())
      return emitError(function.getLoc(), "the input '")
             << getInputName(argument)
             << "' must be tied to an output of its own, which has its type";
  }
  return function;
}

std::string weft::getOutputName(func::FuncOp function, unsigned index) {
  if (auto name = function.getResultAttrOfType<StringAttr>(index, nameAttrName))
    return name.str();
  return "output_" + std::to_string(index);
}

ArrayRef<int64_t> weft::getSqueezedAxes(func::FuncOp function, unsigned index) {
  auto axes =
      function.getResultAttrOfType<DenseI64ArrayAttr>(index, squeezedAttrName);
  return axes ? axes.asArrayRef() : ArrayRef<int64_t>();
}

SmallVector<std::string> weft::getInputNames(func::FuncOp function) {
  return llvm::map_to_vector(function.getArguments(), getInputName);
}

SmallVector<std::string> weft::getOutputNames(func::FuncOp function) {
  return llvm::map_to_vector(
      llvm::seq(function.getNumResults()),
      [&](unsigned index) { return getOutputName(function, index); });
}

StringRef weft::getLabel(const SizeExpr::Atom &symbol) {
  if (symbol.kind != SizeExpr::Atom::Symbol || symbol.isDataDependent())
    return "";
  auto argument = cast<BlockArgument>(symbol.value);
  auto function = cast<func::FuncOp>(argument.getOwner()->getParentOp());
  auto labels = function.getArgAttrOfType<ArrayAttr>(argument.getArgNumber(),
                                                     labelsAttrName);
  if (!labels || *symbol.axis >= llvm::size(labels))
    return "";
  auto label = dyn_cast<StringAttr>(labels[*symbol.axis]);
  return label && label != "?" ? label.getValue() : "";
}

std::optional<unsigned> weft::getTiedResult(BlockArgument argument) {
  auto function = dyn_cast<func::FuncOp>(argument.getOwner()->getParentOp());
  auto tied = function ? function.getArgAttrOfType<IntegerAttr>(
                             argument.getArgNumber(), tiedAttrName)
                       : nullptr;
  if (!tied || tied.getValue().uge(function.getNumResults()))
    return std::nullopt;
  return tied.getValue().getZExtValue();
}

ElementsAttr weft::getDefault(BlockArgument input) {
  auto function = dyn_cast<func::FuncOp>(input.getOwner()->getParentOp());
  Attribute value =
      function ? function.getArgAttr(input.getArgNumber(), defaultAttrName)
               : nullptr;
  return isa_and_present<DenseIntOrFPElementsAttr, DenseResourceElementsAttr>(
             value)
             ? cast<ElementsAttr>(value)
             : nullptr;
}

void weft::removeDefault(BlockArgument input) {
  cast<func::FuncOp>(input.getOwner()->getParentOp())
      .removeArgAttr(input.getArgNumber(), defaultAttrName);
}

bool weft::mayBeLearned(StringRef name, ShapedType type) {
  // Only its name tells a parameter of one number from a constant.
  bool isNamedSo = name.ends_with("bias") || name.ends_with("weight");
  return isa<FloatType>(type.getElementType()) &&
         type.getNumElements() > (isNamedSo ? 0 : 1);
}

SmallVector<Property> weft::getProperties(func::FuncOp function) {
  SmallVector<Property> properties;
  auto list = function->getAttrOfType<ArrayAttr>(propertiesAttrName);
  for (Attribute entry : list ? list.getValue() : ArrayRef<Attribute>())
    if (auto pair = dyn_cast<ArrayAttr>(entry);
        pair && pair.size() == 2 &&
        llvm::all_of(pair, llvm::IsaPred<StringAttr>))
      properties.emplace_back(cast<StringAttr>(pair[0]),
                              cast<StringAttr>(pair[1]));
  return properties;
}

void weft::addProperties(func::FuncOp function, StringRef key,
                         ArrayRef<std::string> values) {
  if (values.empty())
    return;
  Builder builder(function);
  SetVector<Attribute> list;
  if (auto old = function->getAttrOfType<ArrayAttr>(propertiesAttrName))
    list.insert_range(old);
  for (StringRef value : values)
    list.insert(builder.getStrArrayAttr({key, value}));
  function->setAttr(propertiesAttrName,
                    builder.getArrayAttr(list.getArrayRef()));
}

void weft::tie(BlockArgument input, unsigned result) {
  removeDefault(input);
  auto function = cast<func::FuncOp>(input.getOwner()->getParentOp());
  function.setArgAttr(input.getArgNumber(), tiedAttrName,
                      Builder(function).getI64IntegerAttr(result));
  if (Attribute labels =
          function.getArgAttr(input.getArgNumber(), labelsAttrName))
    function.setResultAttr(result, labelsAttrName, labels);
  else
    function.removeResultAttr(
        result, StringAttr::get(input.getContext(), labelsAttrName));
}

DictionaryAttr weft::describeTensor(MLIRContext *context, StringRef name,
                                    ArrayRef<SizeExpr> shape) {
  Builder builder(context);
  NamedAttrList attributes;
  attributes.set(nameAttrName, builder.getStringAttr(name));
  auto labels =
      llvm::map_to_vector(shape, [&](const SizeExpr &size) -> Attribute {
        StringRef label = size.isSymbol() ? getLabel(*size.getAtom()) : "";
        return builder.getStringAttr(!label.empty()       ? label.str()
                                     : size.getConstant() ? ""
                                                          : size.str());
      });
  if (ShapedType::isDynamicShape(getStaticShape(shape)))
    attributes.set(labelsAttrName, builder.getArrayAttr(labels));
  return attributes.getDictionary(context);
}

BlockArgument weft::addInput(func::FuncOp function, StringRef name,
                             Type element, ArrayRef<SizeExpr> shape) {
  MLIRContext *context = function.getContext();
  (void)function.insertArgument(
      function.getNumArguments(),
      RankedTensorType::get(getStaticShape(shape), element),
      describeTensor(context, name, shape), UnknownLoc::get(context));
  return function.getArguments().back();
}

void weft::addOutput(func::FuncOp function, StringRef name, Value value,
                     ArrayRef<SizeExpr> shape) {
  unsigned index = function.getNumResults();
  function.front().getTerminator()->insertOperands(index, value);
  (void)function.insertResult(
      index, value.getType(),
      describeTensor(function.getContext(), name, shape));
}

void weft::updateType(func::FuncOp function) {
  Block &body = function.front();
  function.setType(FunctionType::get(function.getContext(),
                                     body.getArgumentTypes(),
                                     body.getTerminator()->getOperandTypes()));
}
