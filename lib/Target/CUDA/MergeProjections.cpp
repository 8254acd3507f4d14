//===- MergeProjections.cpp - One product for Q, K and V ------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The joined weight exists only in the IR: the parts are packed one after
// another when the model is compiled.
//
//===----------------------------------------------------------------------===//

#include "../Native/QuantizedMatrix.h"
#include "Kernels.h"
#include "weft/Analysis/Matchers.h"
#include "weft/Transforms/GraphRewriter.h"

using namespace mlir;
using namespace mlir::weft;

/// Linears that end in the same formula, as gate and up do, share a kernel
/// already, and would lose it as their epilogue.
static bool isSplitIntoHeads(LinearOp op) {
  Operation *user = getSoleUser(op);
  while (isa_and_present<ElementwiseOp>(user))
    user = getSoleUser(user->getResult(0));
  return llvm::any_of(op->getUsers(), llvm::IsaPred<ReshapeOp>) ||
         isa_and_present<ReshapeOp>(user);
}

static void merge(GraphRewriter &rewriter, ArrayRef<LinearOp> linears) {
  TensorBuilder &b = rewriter.b;
  LinearOp first = linears.front();
  bool hasBias = llvm::any_of(
      linears, [](LinearOp op) { return op.getBias() != nullptr; });
  SmallVector<Value> weights, biases;
  for (LinearOp op : linears) {
    for (Value operand : op->getOperands().drop_front())
      moveBefore(operand, first);
    rewriter.moveBefore(first);
    weights.push_back(op.getWeight());
    Builder &builder = b.getBuilder();
    auto type =
        RankedTensorType::get(op.getType().getShape().back(), elementOf(op));
    if (hasBias)
      biases.push_back(op.getBias() ? Value(op.getBias())
                                    : b.constant(cast<DenseElementsAttr>(
                                          builder.getZeroAttr(type))));
  }
  Value all = b.create<LinearOp>(elementOf(first), first.getInput(),
                                 b.concat(weights, !first.getTransposed()),
                                 hasBias ? b.concat(biases, 0) : Value(),
                                 first.getTransposed());
  // A cast that follows them all becomes the epilogue.
  auto getCastType = [](LinearOp op) {
    Operation *user = getSoleUser(op);
    return isa_and_present<CastOp>(user) ? elementOf(user->getResult(0))
                                         : Type();
  };
  Type target = llvm::all_equal(llvm::map_to_vector(linears, getCastType))
                    ? getCastType(first)
                    : Type();
  all = target ? b.cast(all, target) : all;
  SmallVector<Value> parts;
  int64_t start = 0;
  for (LinearOp op : linears) {
    int64_t columns = op.getType().getShape().back();
    parts.push_back(b.slice(all, rankOf(all) - 1,
                            std::exchange(start, start + columns), columns));
  }
  for (auto [op, part] : llvm::zip_equal(linears, parts))
    rewriter.replace(
        (target ? getSoleUser(op->getResult(0)) : op)->getResult(0), part);
}

void cuda::mergeProjections(func::FuncOp function) {
  // The block, the input, all that decides how a weight is packed, and whether
  // the input may be rounded.
  using Key = std::tuple<Block *, Value, Type, int64_t, unsigned, unsigned>;
  llvm::MapVector<Key, SmallVector<LinearOp>> groups;
  function.walk([&](LinearOp op) {
    native::WeightSource source = native::findProductSource(op);
    if (!native::isStored(source.matrix) || source.firstColumn ||
        typeOf(source.matrix).getNumElements() == 0 ||
        ShapedType::isDynamic(op.getType().getShape().back()) ||
        (op.getBias() && !isConstantData(op.getBias())) ||
        !isSplitIntoHeads(op))
      return;
    std::optional<native::QuantizedMatrix> matrix =
        native::QuantizedMatrix::match(source);
    groups[{op->getBlock(), op.getInput(), elementOf(source.matrix),
            matrix ? llvm::bit_cast<int64_t>(matrix->layout) : 0,
            op.getTransposed(), isKeptWide(op)}]
        .push_back(op);
  });

  // A group's input may be what an earlier one has replaced, so the key is not
  // used again.
  GraphRewriter rewriter(function);
  for (ArrayRef<LinearOp> linears : llvm::make_second_range(groups))
    if (linears.size() > 1)
      merge(rewriter, linears);
}
