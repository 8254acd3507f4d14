//===- Record.cpp - The runtime's structs, as constants of LLVM -----------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Exec/Record.h"

#include "llvm/IR/Constants.h"

using namespace mlir;
using namespace mlir::weft;
using exec::Record;

static llvm::Constant *addGlobal(llvm::Module &module, llvm::Constant *value,
                                 StringRef name = "") {
  auto *global = new llvm::GlobalVariable(
      module, value->getType(), /*isConstant=*/true,
      name.empty() ? llvm::GlobalValue::PrivateLinkage
                   : llvm::GlobalValue::ExternalLinkage,
      value, name);
  if (!name.empty())
    global->setVisibility(llvm::GlobalValue::HiddenVisibility);
  return global;
}

llvm::Constant *exec::addText(llvm::Module &module, StringRef text) {
  return addGlobal(
      module, llvm::ConstantDataArray::getString(module.getContext(), text));
}

void Record::addNumber(int64_t number) {
  fields.push_back(llvm::ConstantInt::getSigned(
      llvm::Type::getInt64Ty(module.getContext()), number));
}

void Record::addPointer(ArrayRef<int64_t> numbers) {
  Record array(module);
  for (int64_t number : numbers)
    array.addNumber(number);
  addPointer(array);
}

void Record::addPointer(llvm::Constant *global) {
  if (global)
    fields.push_back(global);
  else
    addNumber(0);
}

void Record::addList(ArrayRef<int64_t> numbers) {
  addNumber(numbers.size());
  addPointer(numbers);
}

llvm::Constant *Record::define(StringRef name) const {
  return addGlobal(
      module, llvm::ConstantStruct::getAnon(module.getContext(), fields), name);
}
