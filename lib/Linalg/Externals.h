//===- Externals.h - What linalg output leaves to its user ----------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_LINALG_EXTERNALS_H
#define WEFT_LIB_LINALG_EXTERNALS_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/ImplicitLocOpBuilder.h"
#include "weft/Dialect/Ops.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/StringSet.h"

namespace mlir::weft {

/// Weights that become external globals, and ops that become calls.
class Externals {
public:
  Externals(ModuleOp module, bool includesWeights);

  /// Reports a name that is no op's.
  LogicalResult keep(StringRef name);
  bool isKept(Operation *op) const { return kept.contains(op->getName()); }

  /// Returns the load or the call that stands for `op`, or null if none does.
  Value use(ImplicitLocOpBuilder &b, Operation *op, ValueRange operands,
            Type type);
  /// Adds to the module what has been used.
  void declare();

private:
  ModuleOp module;
  bool includesWeights;
  DenseSet<OperationName> kept;
  llvm::StringSet<> names;
  llvm::MapVector<StringAttr, Type> globals;
  /// Ops with the same types and attributes share a function.
  llvm::MapVector<std::tuple<OperationName, FunctionType, DictionaryAttr>,
                  std::string>
      functions;
};

} // namespace mlir::weft

#endif // WEFT_LIB_LINALG_EXTERNALS_H
