//===- GraphRewriter.h - What passes change IR through --------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_TRANSFORMS_GRAPHREWRITER_H
#define WEFT_TRANSFORMS_GRAPHREWRITER_H

#include "weft/Dialect/TensorBuilder.h"

namespace mlir::weft {

/// A size analysis that listens to a rewriter, and also marks as wide what is
/// built for an op that is marked so.
class RewriteListener : public SizeAnalysis {
public:
  using SizeAnalysis::SizeAnalysis;

  void startRewriting(Operation *op) { marksWide = isKeptWide(op); }
  void notifyPatternBegin(const Pattern &, Operation *op) override {
    startRewriting(op);
  }
  void notifyOperationInserted(Operation *op,
                               OpBuilder::InsertPoint previous) override;

private:
  bool marksWide = false;
};

/// A `TensorBuilder` for one function that can also replace values, and keeps
/// its size analysis valid while it does.
class GraphRewriter {
public:
  explicit GraphRewriter(func::FuncOp function);

  /// Calls `visit` on each op of the given type in order, with `b` placed
  /// before it. Ops that are created or erased meanwhile are not visited.
  template <typename OpType>
  void forEach(function_ref<void(OpType)> visit) {
    SmallVector<OpType> ops;
    function.walk([&](OpType op) { ops.push_back(op); });
    erased.clear();
    for (OpType op : ops) {
      if (erased.contains(op))
        continue;
      moveBefore(op);
      visit(op);
    }
  }

  /// Returns true if `op` has been erased since the last `forEach` began.
  bool isErased(Operation *op) const { return erased.contains(op); }

  /// Places `b` before `op`, with its location.
  void moveBefore(Operation *op);

  /// Redirects the uses of `old` and erases what that leaves dead.
  void replace(Value old, Value replacement);
  void replaceOp(Operation *op, ValueRange replacements);

  /// Returns true if no op has been created or replaced, so that there is
  /// nothing to clean up.
  bool isIdle() const { return !hasReplaced && !sizes.hasSeenNewOps(); }

private:
  func::FuncOp function;
  RewriteListener sizes;
  IRRewriter rewriter;
  DenseSet<Operation *> erased;
  bool hasReplaced = false;

public:
  TensorBuilder b;
};

/// Replaces each call of a function that has a body by that body, and erases
/// the private functions that this leaves unused.
LogicalResult inlineCalls(ModuleOp module);

/// Says that something of the kind `what`, such as "rope", was fused.
void remarkFused(Location loc, StringRef what, const Twine &details);
/// Says that something looked like `what`, and why it was left.
void remarkMissed(Location loc, StringRef what, const Twine &reason);
/// Says what was decided about `what`, and why.
void remarkNote(Location loc, StringRef what, const Twine &text);

/// Decomposes the ops that `shouldDecompose` picks, also among those that
/// decompositions bring.
void decomposeOps(func::FuncOp function,
                  function_ref<bool(CompositeOp)> shouldDecompose);

/// Does the same for GELU and SiLU, which are primitives.
void decomposeActivations(func::FuncOp function,
                          function_ref<bool(Operation *)> shouldDecompose);

/// Returns the formula of `Gelu` or `GeluTanh`.
Value buildGelu(TensorBuilder &b, ScalarKind kind, Value x);

/// Says so if `function` has products that `--weft-fuse-linear` has not seen,
/// and no linear, so that `pass` finds nothing to work on.
void remarkIfUnfused(func::FuncOp function, StringRef pass);

/// Applies the rules of `--weft-normalize`.
void normalize(func::FuncOp function);

} // namespace mlir::weft

#endif // WEFT_TRANSFORMS_GRAPHREWRITER_H
