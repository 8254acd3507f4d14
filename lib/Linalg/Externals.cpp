//===- Externals.cpp - What linalg output leaves to its user --------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Externals.h"

#include "mlir/Dialect/MLProgram/IR/MLProgram.h"
#include "weft/Dialect/Placement.h"

using namespace mlir;
using namespace mlir::weft;

Externals::Externals(ModuleOp module, bool includesWeights)
    : module(module), includesWeights(includesWeights) {
  for (auto symbol : module.getOps<SymbolOpInterface>())
    names.insert(symbol.getName());
}

LogicalResult Externals::keep(StringRef name) {
  name.consume_front("weft.");
  std::optional<RegisteredOperationName> op = RegisteredOperationName::lookup(
      name.contains('.') ? name.str() : ("weft." + name).str(),
      module.getContext());
  if (!op || !op->hasInterface<SizedOp>() || name == "weight" ||
      name == "constant")
    return emitError(module.getLoc(), "there is no op '")
           << name
           << "' to keep; there are rope, attention, norm, linear and the like";
  kept.insert(*op);
  return success();
}

Value Externals::use(ImplicitLocOpBuilder &b, Operation *op,
                     ValueRange operands, Type type) {
  // A weight that is named as a function is stays in the IR.
  if (auto weight = dyn_cast<WeightOp>(op);
      weight && includesWeights && !names.contains(weight.getWeightName())) {
    StringAttr name = b.getStringAttr(weight.getWeightName());
    globals[name] = type;
    return ml_program::GlobalLoadOp::create(b, type,
                                            FlatSymbolRefAttr::get(name));
  }
  if (!isKept(op))
    return nullptr;
  NamedAttrList attributes(op->getAttrDictionary());
  attributes.erase(wideAttrName);
  std::string &name =
      functions[{op->getName(), b.getFunctionType(operands.getTypes(), type),
                 attributes.getDictionary(b.getContext())}];
  // IREE links a function whose name starts with that of a module.
  bool isOfOneShard =
      op->getParentOfType<func::FuncOp>()->hasAttr(shardAttrName);
  StringRef prefix = isOfOneShard && isa<AllGatherOp, AllReduceOp>(op)
                         ? "weft_ranks."
                         : "weft_";
  for (int number = 0; name.empty(); ++number)
    if (std::string next =
            (prefix + op->getName().stripDialect() + "_" + Twine(number)).str();
        names.insert(next).second)
      name = next;
  return func::CallOp::create(b, name, type, operands).getResult(0);
}

void Externals::declare() {
  auto b = ImplicitLocOpBuilder::atBlockBegin(
      UnknownLoc::get(module.getContext()), module.getBody());
  // The host sets these. IREE cannot compile the immutable `extern` form.
  for (auto [name, type] : globals)
    ml_program::GlobalOp::create(b, name, type, /*is_mutable=*/true,
                                 Attribute(), b.getStringAttr("public"));
  for (const auto &[key, name] : functions) {
    auto [op, type, attributes] = key;
    auto function = func::FuncOp::create(b, name, type);
    function.setPrivate();
    function->setAttr("weft.op", b.getStringAttr(op.stripDialect()));
    function->setAttr("weft.attributes", attributes);
  }
}
