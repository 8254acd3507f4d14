//===- Emitter.h - Exec ops from symbolic sizes and views -------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_EXEC_EMITTER_H
#define WEFT_EXEC_EMITTER_H

#include "weft/Exec/Ops.h"
#include "weft/Exec/View.h"

#include <map>
#include <variant>

namespace mlir::weft::exec {

struct Real {
  double number;
};
/// Stands for a view of this rank that a kernel can do without.
struct Absent {
  unsigned rank;
};
struct KernelName {
  std::string name;
};
using Argument = std::variant<SizeExpr, Real, View, Absent, KernelName>;

/// Fills a host function. Sizes that follow from the inputs' are computed at
/// its start, and each size once.
class Emitter {
public:
  explicit Emitter(func::FuncOp host);

  template <typename OpType, typename... Arguments>
  OpType create(Arguments &&...arguments) {
    return OpType::create(builder, loc, std::forward<Arguments>(arguments)...);
  }

  Value emit(const SizeExpr &size);
  SmallVector<Value> emitAll(ArrayRef<SizeExpr> sizes);
  Value emit(const View &view);
  Value emitArgument(const Argument &argument);
  /// Returns an i1 that says whether `size` differs from 0.
  Value emitIsSet(const SizeExpr &size);

  /// Gives a symbol that depends on data its value.
  void define(const SizeExpr &symbol, Value value) {
    scopes.back()[symbol] = value;
  }
  /// Makes `fill` add its ops to `block`.
  void within(Block *block, function_ref<void()> fill);

  OpBuilder builder;
  Location loc;
  /// A symbol was needed where it has no value.
  bool hasFailed = false;

private:
  struct SizeOrder {
    bool operator()(const SizeExpr &lhs, const SizeExpr &rhs) const {
      return SizeExpr::compare(lhs, rhs) < 0;
    }
  };

  template <typename OpType, typename... Arguments>
  Value compute(bool isLate, Arguments... arguments);
  Value compute(const SizeExpr::Atom &atom, bool isLate);
  Value compute(const SizeExpr &size, bool isLate);

  func::FuncOp host;
  Operation *lastEarlySize = nullptr;
  /// The sizes at hand: for the function, and then for each region that is
  /// open.
  SmallVector<std::map<SizeExpr, Value, SizeOrder>> scopes{1};
};

} // namespace mlir::weft::exec

#endif // WEFT_EXEC_EMITTER_H
