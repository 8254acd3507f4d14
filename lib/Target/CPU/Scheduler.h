//===- Scheduler.h - Turns a prepared function into a schedule ------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_TARGET_CPU_SCHEDULER_H
#define WEFT_LIB_TARGET_CPU_SCHEDULER_H

#include "Clusters.h"
#include "Packing.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "weft/Dialect/SizeAnalysis.h"

#include "WeightSource.h"
#include <map>

namespace mlir::weft::cpu {

/// Gives each tensor a view, and each op that computes a launch. Scheduler.cpp
/// has the primitives, State.cpp control flow and what is written in place,
/// Collectives.cpp what concerns ranks, and TunedKernels.cpp the calls of the
/// runtime's kernels.
class Scheduler {
public:
  Scheduler(func::FuncOp function, KernelLibrary &library,
            const TiedTables &tied, VectorUnit unit, bool tuned)
      : function(function), library(library), tied(tied), unit(unit),
        tuned(tuned), sizes(function) {}

  /// The schedule's memory is not planned yet.
  FailureOr<Schedule> run();

private:
  LogicalResult visit(Block &block);
  LogicalResult visit(Operation *op);

  void visitFormula(const Formula &formula, Value result);
  void visitPrimitive(SizedOp op);

  View viewConstant(Operation *op);
  View concatenate(ConcatOp op);
  void checkSliceBounds(SliceOp op);
  void checkIndices(Operation *op);

  LogicalResult visitIf(scf::IfOp op);
  LogicalResult visitFor(scf::ForOp op);
  LogicalResult visitWhile(scf::WhileOp op);
  /// Returns 1 where `test` holds, if it asks whether two sizes are equal.
  std::optional<SizeExpr> readCondition(Value test);
  /// Gives the dynamic sizes of `tensor`, which are symbols, their values.
  void defineSizes(Value tensor, ArrayRef<SizeExpr> shape);
  View insert(InsertOp op);
  /// Copies each source to its target, as if all at once.
  void assign(SmallVector<View, 4> sources, ArrayRef<View> targets);
  void bindOutputs(ValueRange results);

  View viewShard(ShardOp op);
  View allReduce(AllReduceOp op);
  View averageReplicas(ReplicaMeanOp op);
  /// Returns a dense view of `tensor` that its one user may write to.
  View takeForSum(Value tensor);
  View allGather(AllGatherOp op);
  void startAllReduce(const View &dense);

  void visitProducts(const Cluster &cluster, Value result);
  void appendWeight(std::vector<Word> &words, LinearOp op);
  View viewLeftMatrix(LinearOp op);
  /// Copies a matrix of f32 whose columns are dense into one whose rows are.
  View transposeRows(const View &matrix);
  /// Computes some rows of a cluster. `matrices` are the products' inputs, the
  /// epilogue's other inputs, and the result.
  void launchProducts(const Cluster &cluster, ArrayRef<View> matrices,
                      const SizeExpr &first, const SizeExpr &count);
  /// Returns true if `op` multiplies bf16 with bf16 as the CPU does itself.
  bool multipliesPairs(LinearOp op) {
    return unit.hasFastBF16Dot && canMultiplyPairs(op);
  }
  bool multipliesPairs(AttentionOp op);
  /// Returns false, and appends nothing, unless the matrix is a constant.
  bool appendPacked(std::vector<Word> &words, const WeightSource &source,
                    bool inPairs);
  View lookUp(EmbeddingOp op);
  /// Rounds activations, which only linears then read.
  void roundRows(FakeQuantizeOp op);
  /// These return nothing for what their kernels do not cover.
  std::optional<View> rank(TopKOp op);
  std::optional<View> reduceRows(ReduceOp op);
  View multiply(MatmulOp op);
  View attend(AttentionOp op);
  /// Returns true if the kernel of `op` writes the keys and the values, which
  /// are each joined from two parts, as it reads them.
  bool joinsParts(AttentionOp op);
  View normalize(NormOp op);
  View rotate(RopeOp op);

  Shape getShape(Value tensor) { return sizes.getShape(tensor, scope); }
  SizeExpr getSize(Value index) { return sizes.getSize(index, scope); }
  View getView(Value tensor);
  View addBuffer(Buffer buffer, Type element, ArrayRef<SizeExpr> shape);
  View allocate(Type element, ArrayRef<SizeExpr> shape);
  void launch(const Formula &formula, SmallVector<View, 4> views);
  View copy(const View &source);
  /// These copy only if they must.
  View reshape(const View &view, ArrayRef<SizeExpr> shape);
  View withDenseRows(const View &view);
  View asMatrix(const View &view);
  View asDense(const View &view) { return view.isDense() ? view : copy(view); }

  func::FuncOp function;
  KernelLibrary &library;
  const TiedTables &tied;
  VectorUnit unit;
  bool tuned;
  SizeAnalysis sizes;
  Block *scope = nullptr;
  Schedule schedule;
  DenseMap<Value, View> views;
  /// Products whose rows have been sent off to be summed over the ranks.
  DenseSet<Value> summed;
  /// The bytes of each row of rounded activations.
  DenseMap<Value, View> roundedRows;
};

} // namespace mlir::weft::cpu

#endif // WEFT_LIB_TARGET_CPU_SCHEDULER_H
