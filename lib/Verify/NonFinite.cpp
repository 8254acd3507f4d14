//===- NonFinite.cpp - Where NaN and infinity arise -----------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Verify/NonFinite.h"

#include "Adapter.h"
#include "weft/Analysis/Matchers.h"
#include "weft/Dialect/Entry.h"
#include "weft/Dialect/Placement.h"
#include "weft/Transforms/GraphRewriter.h"

using namespace mlir;
using namespace mlir::weft;

namespace {
enum Health { Finite, Infinite, NotANumber };
} // namespace

/// Returns the worst `Health` among the elements, as an i64 vector of one.
static Value buildHealth(TensorBuilder &b, Value tensor) {
  Value isFinite =
      b.lt(b.map(ScalarKind::Abs, tensor), b.scalarLike(tensor, HUGE_VAL));
  Value health = b.select(isFinite, b.fromSize(Finite),
                          b.select(b.eq(tensor, tensor), b.fromSize(Infinite),
                                   b.fromSize(NotANumber)));
  return b.reshape(b.reduce(Combiner::Max, health,
                            llvm::to_vector(llvm::seq(rankOf(health)))),
                   SizeExpr(1));
}

std::string weft::findFirstNonFinite(ModuleOp module, const Trial &trial) {
  OwningOpRef<ModuleOp> probe = module.clone();
  func::FuncOp function = *findEntry(*probe);
  inlineRegions(function);
  SmallVector<Value> tensors(function.getArguments());
  for (Operation &op : function.front())
    llvm::append_range(tensors, op.getResults());
  llvm::erase_if(tensors, [](Value value) {
    return !isa<RankedTensorType>(value.getType()) ||
           !isa<FloatType>(elementOf(value)) || value.getDefiningOp<WeightOp>();
  });
  if (tensors.empty())
    return "";
  {
    GraphRewriter rewriter(function);
    TensorBuilder &b = rewriter.b;
    auto healths = llvm::map_to_vector(tensors, [&](Value tensor) {
      b.getBuilder().setInsertionPointAfterValue(tensor);
      return buildHealth(b, tensor);
    });
    rewriter.moveBefore(function.front().getTerminator());
    Value all = b.concat(healths, 0);
    addOutput(function, "health", all, b.shape(all));
  }

  std::unique_ptr<CompiledModel> model = compilePlain(*probe);
  Trial unchecked{trial.inputs, std::vector<Tensor>(function.getNumResults())};
  std::vector<Tensor> outputs;
  if (!model ||
      llvm::errorToBool(runAsSource(*model, unchecked, *module.getContext())
                            .moveInto(outputs)))
    return "";
  DenseMap<Value, int64_t> healths;
  for (auto [index, tensor] : llvm::enumerate(tensors)) {
    int64_t health = healths[tensor] =
        static_cast<int64_t>(llvm::support::endian::read64le(
            &outputs.back().bytes[index * sizeof(int64_t)]));
    Operation *op = tensor.getDefiningOp();
    if (op && health > Finite && !isa<ConstantOp>(op) &&
        llvm::all_of(op->getOperands(), [&](Value operand) {
          return healths.lookup(operand) < health;
        }))
      return llvm::formatv("{0} first arises in {1} ({2})",
                           health == Infinite ? "infinity" : "NaN",
                           describeNode(op), op->getName().getStringRef());
  }
  return "";
}
