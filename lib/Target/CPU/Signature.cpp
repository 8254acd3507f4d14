//===- Signature.cpp - What a compiled model says of itself ---------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The structs that are built here are those of weft/Runtime/Model.h.
//
//===----------------------------------------------------------------------===//

#include "Signature.h"

#include "weft/Dialect/Entry.h"
#include "weft/Dialect/SizeAnalysis.h"
#include "weft/Runtime/Model.h"
#include "weft/Support/ElementTypes.h"
#include "llvm/IR/Constants.h"

using namespace mlir;
using namespace mlir::weft;

using namespace mlir::weft::cpu;

llvm::Constant *cpu::addGlobal(llvm::Module &module, llvm::Constant *value,
                               StringRef name) {
  auto *global = new llvm::GlobalVariable(
      module, value->getType(), /*isConstant=*/true,
      name.empty() ? llvm::GlobalValue::PrivateLinkage
                   : llvm::GlobalValue::ExternalLinkage,
      value, name);
  if (!name.empty())
    global->setVisibility(llvm::GlobalValue::HiddenVisibility);
  return global;
}

llvm::Constant *cpu::addText(llvm::Module &module, StringRef text) {
  return addGlobal(
      module, llvm::ConstantDataArray::getString(module.getContext(), text));
}

namespace {
/// The fields of a struct, or of an array of structs. Each is one word.
class Record {
public:
  explicit Record(llvm::Module &module) : module(module) {}

  void addNumber(int64_t number) {
    fields.push_back(llvm::ConstantInt::getSigned(
        llvm::Type::getInt64Ty(module.getContext()), number));
  }
  void addPointer(StringRef text) { fields.push_back(addText(module, text)); }
  void addPointer(const Record &record) { fields.push_back(record.define()); }
  llvm::Constant *define(StringRef name = "") const {
    return addGlobal(module,
                     llvm::ConstantStruct::getAnon(module.getContext(), fields),
                     name);
  }

private:
  llvm::Module &module;
  SmallVector<llvm::Constant *> fields;
};
} // namespace

static Record describeTensors(llvm::Module &module, TypeRange types,
                              function_ref<std::string(unsigned)> getName) {
  Record tensors(module);
  for (auto [index, type] : llvm::enumerate(types)) {
    auto tensor = cast<RankedTensorType>(type);
    Record shape(module);
    for (int64_t size : tensor.getShape())
      shape.addNumber(std::max<int64_t>(size, -1));
    tensors.addPointer(getName(index));
    tensors.addNumber(getElementTypeInfo(tensor.getElementType()).code);
    tensors.addNumber(tensor.getRank());
    tensors.addPointer(shape);
    tensors.addNumber(0);
  }
  return tensors;
}

/// Prefers an axis that is known to have `size` to one that is labelled so.
static WeftAxis findSizeSource(func::FuncOp function, SizeAnalysis &sizes,
                               const SizeExpr &size) {
  WeftAxis found = {-1, -1};
  StringRef label = size.isSymbol() ? getLabel(*size.getAtom()) : "";
  for (BlockArgument input : function.getArguments()) {
    if (getTiedResult(input))
      continue;
    for (auto [axis, other] : llvm::enumerate(sizes.getRawShape(input))) {
      WeftAxis place = {input.getArgNumber(), static_cast<int64_t>(axis)};
      if (sizes.areEqual(size, other, &function.front()))
        return place;
      if (!label.empty() && other.isSymbol() &&
          getLabel(*other.getAtom()) == label)
        found = place;
    }
  }
  return found;
}

static int64_t findPositionAxis(BlockArgument state) {
  for (Operation *user : state.getUsers()) {
    if (auto update = dyn_cast<KVUpdateOp>(user))
      return update.getAxis();
    if (auto insert = dyn_cast<InsertOp>(user))
      return insert.getAxis();
  }
  return -1;
}

static void addStates(Record &signature, func::FuncOp function,
                      llvm::Module &module) {
  SizeAnalysis sizes(function);
  Record states(module);
  int64_t count = 0;
  for (BlockArgument input : function.getArguments()) {
    std::optional<unsigned> output = getTiedResult(input);
    if (!output)
      continue;
    Record sources(module);
    for (const SizeExpr &size : sizes.getRawShape(input)) {
      WeftAxis source = findSizeSource(function, sizes, size);
      sources.addNumber(source.input);
      sources.addNumber(source.axis);
    }
    states.addNumber(input.getArgNumber());
    states.addNumber(*output);
    states.addNumber(findPositionAxis(input));
    states.addPointer(sources);
    ++count;
  }
  signature.addNumber(count);
  signature.addPointer(states);
}

void cpu::emitSignature(func::FuncOp function, StringRef features,
                        llvm::Module &module) {
  Record signature(module);
  signature.addNumber(WEFT_MODEL_VERSION);
  signature.addNumber(function.getNumArguments());
  signature.addPointer(
      describeTensors(module, function.getArgumentTypes(), [&](unsigned i) {
        return getInputName(function.getArgument(i));
      }));
  signature.addNumber(function.getNumResults());
  signature.addPointer(
      describeTensors(module, function.getResultTypes(),
                      [&](unsigned i) { return getOutputName(function, i); }));
  signature.addPointer(features);
  addStates(signature, function, module);
  signature.define("weftSignature");
}
