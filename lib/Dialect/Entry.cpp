//===- Entry.cpp - The function that stands for a model -------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Dialect/Entry.h"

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
  return function;
}

std::string weft::getOutputName(func::FuncOp function, unsigned index) {
  if (auto name = function.getResultAttrOfType<StringAttr>(index, nameAttrName))
    return name.str();
  return "output_" + std::to_string(index);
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
