//===- Record.h - The runtime's structs, as constants of LLVM ---*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_EXEC_RECORD_H
#define WEFT_EXEC_RECORD_H

#include "mlir/Support/LLVM.h"
#include "llvm/IR/Module.h"

namespace mlir::weft::exec {

llvm::Constant *addText(llvm::Module &module, StringRef text);

/// The fields of a struct, or of an array of structs. Each is one word.
class Record {
public:
  explicit Record(llvm::Module &module) : module(module) {}

  void addNumber(int64_t number);
  void addPointer(StringRef text) { fields.push_back(addText(module, text)); }
  void addPointer(const Record &record) { fields.push_back(record.define()); }
  void addPointer(ArrayRef<int64_t> numbers);
  /// It may be null.
  void addPointer(llvm::Constant *global);
  /// Adds their count, and then a pointer to them.
  void addList(ArrayRef<int64_t> numbers);

  /// A global without a name is private.
  llvm::Constant *define(StringRef name = "") const;

private:
  llvm::Module &module;
  SmallVector<llvm::Constant *> fields;
};

} // namespace mlir::weft::exec

#endif // WEFT_EXEC_RECORD_H
