//===- Lowering.h - From dispatches to launches -----------------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_EXEC_LOWERING_H
#define WEFT_EXEC_LOWERING_H

#include "weft/Dialect/SizeAnalysis.h"
#include "weft/Exec/Emitter.h"
#include "weft/Exec/KernelLibrary.h"
#include "weft/Exec/Target.h"

namespace mlir::weft::exec {

/// What an `exec.dispatch` held.
struct Dispatch {
  StringRef kernel;
  SmallVector<StringRef> layouts;
  /// The first op, and the one that gives the result.
  Operation *first, *root;
  SmallVector<LinearOp> products;
  /// The elementwise ops. Its first inputs are the products, or a convolution.
  Formula formula;
};

/// Gives each tensor of a function a view, and each dispatch a launch. The
/// public part is what a target lowers its own kernels with. Lowering.cpp has
/// the primitives, ControlFlow.cpp also what is written in place, and
/// Collectives.cpp what concerns ranks.
class Lowering {
public:
  /// `host` has the arguments of `function`, and is empty.
  Lowering(func::FuncOp function, func::FuncOp host, KernelLibrary &library,
           const Target &target);
  LogicalResult run();

  Shape getShape(Value tensor) { return sizes.getShape(tensor, scope); }
  SizeExpr getSize(Value index) { return sizes.getSize(index, scope); }

  /// A tensor that a kernel computes along with others has no view.
  bool hasView(Value tensor) const { return views.contains(tensor); }
  View getView(Value tensor);
  /// Returns the view as it was bound, which need not have the tensor's shape.
  const View &getBoundView(Value tensor) const { return views.at(tensor); }
  void bind(Value tensor, View view) {
    views.insert_or_assign(tensor, std::move(view));
  }
  /// Returns true if what is done now is done whenever `tensor` is used.
  bool isOfThisBlock(Value tensor) const {
    return tensor.getParentBlock() == scope;
  }

  View allocate(Type element, ArrayRef<SizeExpr> shape);
  View allocateLike(Value tensor) {
    return allocate(elementOf(tensor), getShape(tensor));
  }
  Value pack(ValueRange sources, StringRef layout,
             ArrayRef<NamedAttribute> parameters, int64_t bytes);

  View copy(const View &source);
  /// These copy only if they must.
  View reshape(const View &view, ArrayRef<SizeExpr> shape);
  View withDenseRows(const View &view);
  View asMatrix(const View &view);
  View asDense(const View &view) { return view.isDense() ? view : copy(view); }

  void launch(StringRef kernel, ArrayRef<Argument> arguments,
              const SizeExpr &work, Value written);
  /// Generates a kernel for `formula` and launches it. `views` are its inputs
  /// and then its result. The target's kernel first copies a transposed input.
  void launch(const Formula &formula, SmallVector<View, 4> views);
  /// Generates a kernel for a primitive, launches it, and binds the result.
  void generate(SizedOp op);
  void checkIndices(Operation *op);
  void checkIndices(Operation *op, Value indices, Value indexed, int64_t axis);
  KernelLibrary &getLibrary() { return library; }
  MLIRContext *getContext() { return function.getContext(); }

  /// Returns a view of `state` that `user` may write to, copying if it must.
  View takeState(Value state, Operation *user);
  /// Has `write` fill the place of the op's part, and returns the whole.
  View insert(InsertOp op, function_ref<void(const View &place)> write);

  /// The launches of `ifSet` run where `condition` is not 0, and those of
  /// `otherwise` elsewhere. Neither may bind a tensor.
  void branch(const SizeExpr &condition, function_ref<void()> ifSet,
              function_ref<void()> otherwise);

  /// Has `compute` fill all rows of `matrix`, the view of `result`. If they are
  /// to be summed over ranks, it may get them in pieces.
  void computeRows(
      Value result, const View &matrix,
      function_ref<void(const SizeExpr &first, const SizeExpr &count)> compute);

private:
  static DenseMap<Operation *, Dispatch>
  unwrapDispatches(func::FuncOp function);

  LogicalResult visit(Block &block);
  LogicalResult visit(Operation *op);
  void visit(const Dispatch &dispatch);

  /// Returns the axis that the target's kernel would swap with the last, to
  /// give `source` dense rows.
  std::optional<int64_t> findTransposedAxis(const View &source) const;
  void transpose(const View &source, const View &result, int64_t axis);

  /// Fills `result`, and returns it.
  View concatenate(ConcatOp op, const View &result);
  void checkSliceBounds(SliceOp op);
  void checkZero(const SizeExpr &fault, const Twine &message);

  LogicalResult visitIf(scf::IfOp op);
  LogicalResult visitFor(scf::ForOp op);
  LogicalResult visitWhile(scf::WhileOp op);
  /// Lowers `source` into `target`, between two callbacks.
  LogicalResult visitRegion(Block &source, Block *target,
                            function_ref<void()> before,
                            function_ref<LogicalResult()> after);
  /// Returns 1 where `test` holds, if it asks whether two sizes are equal.
  std::optional<SizeExpr> readCondition(Value test);
  /// Gives the dynamic sizes of `tensors`, which are symbols, these values.
  void defineSizes(ValueRange tensors, ValueRange values);
  /// Appends the values that the dynamic sizes of `tensor` take from `shape`.
  void appendSizes(Value tensor, ArrayRef<SizeExpr> shape,
                   SmallVectorImpl<Value> &values);
  Value declareLateBuffer();
  void refill(Value buffer, const View &source);

  /// Copies each source to its target, as if all at once.
  void assign(SmallVector<View, 4> sources, ArrayRef<View> targets);
  void bindOutputs(ValueRange results);

  View viewShard(weft::ShardOp op);
  View allReduce(AllReduceOp op);
  View averageReplicas(ReplicaMeanOp op);
  /// Returns a dense view of `tensor` that its one user may write to.
  View takeForSum(Value tensor);
  View allGather(weft::AllGatherOp op);
  void startAllReduce(const View &dense);
  template <typename OpType>
  void callRuntime(ArrayRef<Argument> arguments) {
    e.create<OpType>(TypeRange(),
                     llvm::map_to_vector(arguments, [&](const Argument &each) {
                       return e.emitArgument(each);
                     }));
  }

  func::FuncOp function, host;
  KernelLibrary &library;
  const Target &target;
  /// Each op of a dispatch has an entry, but only that of its root is filled.
  DenseMap<Operation *, Dispatch> dispatches;
  SizeAnalysis sizes;
  Emitter e;
  Block *scope = nullptr;
  DenseMap<Value, View> views;
  /// Products whose rows have been sent off to be summed over the ranks.
  DenseSet<Value> summed;
};

} // namespace mlir::weft::exec

#endif // WEFT_EXEC_LOWERING_H
