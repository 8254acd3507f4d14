//===- Exporter.h - Turns a function into StableHLO -------------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_STABLEHLO_EXPORTER_H
#define WEFT_LIB_STABLEHLO_EXPORTER_H

#include "Writer.h"

namespace mlir::weft::hlo {

/// The functions that define composites. Equal ops share one.
class Definitions {
public:
  explicit Definitions(ModuleOp module) : symbols(module) {}

  /// `shapes` has each operand's shape or, for a size, that alone. Returns null
  /// after reporting an error.
  func::FuncOp get(Operation *op, FunctionType type, ArrayRef<Shape> shapes);

  /// The sizes of another function have other symbols.
  void forget() { known.clear(); }

  SymbolTable symbols;

private:
  /// StableHLO's passes give a function one set of static sizes, so it serves
  /// only ops whose sizes are sure to be the same.
  DenseMap<std::tuple<OperationName, Attribute, Type>,
           std::vector<std::pair<SmallVector<Shape>, func::FuncOp>>>
      known;
};

/// Export.cpp has a function's structure, and ExportPrimitives.cpp the ops that
/// compute. Types come from the analysis of sizes, which often knows more than
/// the IR does.
class Exporter {
public:
  enum Role { Entry, EntryWithWeightArguments, Definition };

  Exporter(func::FuncOp source, Definitions &definitions, Role role);

  /// A definition must give `resultTypes`. Returns null after an error.
  OwningOpRef<func::FuncOp> run(TypeRange resultTypes = {});

private:
  using Values = SmallVector<Value>;

  /// Returns what the block gives, in `types` if those are given.
  Values translate(Block &block, ValueRange arguments, TypeRange types = {});
  Values translate(Operation &op);
  Values translateComposite(Operation *op);
  Values translate(OpaqueOp op);
  Values translate(scf::IfOp op);
  Values translate(scf::ForOp op);
  Values translate(scf::WhileOp op);
  Values translate(AssumeOp op);
  Value translateSize(Operation *op);

  Value translate(ElementwiseOp op);
  Value translate(ConstantOp op) { return w.constant(op.getValue()); }
  Value translate(WeightOp op);
  Value translate(IotaOp op) { return w.iota(shape(op), 0); }
  Value translate(FromSizeOp op) { return get(op.getSize()); }
  Value translate(ToSizeOp op) { return get(op.getInput()); }
  Value translate(ReshapeOp op);
  Value translate(BroadcastOp op);
  Value translate(TransposeOp op);
  Value translate(SliceOp op);
  Value translate(InsertOp op);
  Value translate(ConcatOp op);
  Value translate(GatherOp op);
  Value translate(ScatterOp op);
  Value translate(TopKOp op);
  Value translate(ReduceOp op);
  Value translate(ScanOp op);
  Value translate(MatmulOp op);
  Value translate(ConvOp op);
  Value translate(ShardOp op);
  Value translate(AllGatherOp op);
  Value translate(AllReduceOp op);

  /// Returns the indices side by side along a new last axis, none negative.
  Value stackIndices(Value input, ValueRange indices, int64_t axis);
  Value reduce(Combiner combiner, Value input, ArrayRef<int64_t> axes,
               ArrayRef<SizeExpr> rest);
  Value addWeightArgument(RankedTensorType type, StringRef name);
  Attribute getReplicaGroups();
  Values refuse(Operation *op, const Twine &reason);

  Value get(Value value);
  Values get(ValueRange values) {
    return llvm::map_to_vector(values, [&](Value value) { return get(value); });
  }
  Shape shape(Value tensor) { return sizes.getShape(tensor, scope); }
  SizeExpr size(Value index) { return sizes.getSize(index, scope); }
  /// A size is a `tensor<i64>`, and a condition a `tensor<i1>`.
  Type getType(Value value);
  SmallVector<Type> getTypes(ValueRange values) {
    return llvm::map_to_vector(values,
                               [&](Value value) { return getType(value); });
  }

  func::FuncOp source, target;
  Definitions &definitions;
  Role role;
  SizeAnalysis sizes;
  Block *scope = nullptr;
  OpBuilder builder;
  Writer w;
  IRMapping translated;
  llvm::StringMap<Value> weightArguments;
  bool hasFailed = false;
};

/// Leaves only ops that `Exporter` knows.
LogicalResult legalize(func::FuncOp function);

/// Decomposes all fused ops, in forms whose sizes do not depend on data.
void decomposeStatically(func::FuncOp function);

} // namespace mlir::weft::hlo

#endif // WEFT_LIB_STABLEHLO_EXPORTER_H
