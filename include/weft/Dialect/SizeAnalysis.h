//===- SizeAnalysis.h - Which sizes are equal -----------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_DIALECT_SIZEANALYSIS_H
#define WEFT_DIALECT_SIZEANALYSIS_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/PatternMatch.h"
#include "weft/Dialect/Ops.h"

namespace mlir::weft {

/// Gives each axis and each `index` value of a function a canonical expression,
/// in the light of the `weft.assume` ops that are in force at a given block.
///
/// To stay valid while the function changes, it must listen to the rewriter.
class SizeAnalysis : public RewriterBase::Listener {
public:
  explicit SizeAnalysis(func::FuncOp function);

  Shape getShape(Value tensor, Block *scope);
  SizeExpr getSize(Value index, Block *scope);
  SizeExpr simplify(const SizeExpr &size, Block *scope);

  /// These apply no assumption, as is needed to check one.
  Shape getRawShape(Value tensor) { return lookUp(tensor); }
  SizeExpr getRawSize(Value index);
  /// Returns what an `arith` op computes, if a formula can say it. Where that
  /// is too long, the op's result is a symbol instead.
  std::optional<SizeExpr> getFormula(Operation *op);

  /// Returns a new unknown, for a counter that the IR does not show.
  SizeExpr createSymbol(Value origin) {
    return getSymbol(origin, std::nullopt);
  }

  /// Returns true if the equality is proved or has been assumed.
  bool areEqual(const SizeExpr &lhs, const SizeExpr &rhs, Block *scope);

  /// Learns from a new assumption.
  void record(AssumeOp op);

  /// Runs the shape rule of `op`, whose result type need not be right yet, and
  /// appends the equalities that it demands.
  FailureOr<SmallVector<Shape>>
  infer(Operation *op, std::vector<std::pair<SizeExpr, SizeExpr>> &equalities);

  bool hasSeenNewOps() const { return hasNewOps; }

  void notifyOperationInserted(Operation *, OpBuilder::InsertPoint) override {
    hasNewOps = true;
  }
  void notifyOperationErased(Operation *op) override;
  void notifyBlockErased(Block *block) override { facts.erase(block); }

private:
  class Query;
  struct Facts {
    /// What atoms are replaced by. None of that holds a replaced atom.
    DenseMap<unsigned, SizeExpr> symbols;
    std::vector<std::pair<SizeExpr::AtomRef, SizeExpr>> compounds;
    /// Expressions that are zero, but could not be solved for an atom.
    std::vector<SizeExpr> zeros;
    /// The symbols that any of the above are made of.
    DenseSet<unsigned> mentioned;

    void mention(const SizeExpr &size);
  };

  void analyze();
  Facts &getFacts(Block *scope);

  const Shape &lookUp(Value tensor);
  const Shape *intern(Shape shape);
  Shape computeShape(Value tensor);
  SizeExpr computeSize(Value index);
  SizeExpr getSymbol(Value value, std::optional<int64_t> axis);

  func::FuncOp function;
  /// Expressions before any assumption is applied. Unlike a value's, the hash
  /// of a pointer keeps neighbouring ops close.
  DenseMap<const void *, const Shape *> shapes;
  DenseMap<Value, SizeExpr> sizes;
  /// Values share few shapes, which so stay in the cache in a deep model.
  DenseMap<llvm::hash_code, const Shape *> shapesByHash;
  llvm::SpecificBumpPtrAllocator<Shape> shapeStorage;

  /// The values that symbols stand for.
  DenseSet<Value> sources;
  DenseMap<Block *, Facts> facts;
  unsigned symbolCount = 0;
  bool stale = false, hasNewOps = false;
};

} // namespace mlir::weft

#endif // WEFT_DIALECT_SIZEANALYSIS_H
