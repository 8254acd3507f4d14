//===- Clusters.cpp - Which ops share a kernel ----------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Clusters.h"

#include "weft/Dialect/Evaluator.h"
#include "weft/Runtime/ABI.h"

using namespace mlir;
using namespace mlir::weft;
using namespace mlir::weft::cpu;

Clusters::Clusters(Block &block, function_ref<bool(Value)> mayFuse) {
  // The inputs of each cluster, for as long as they are not members.
  DenseMap<Operation *, SetVector<Value>> inputs;
  for (Operation &op : llvm::reverse(block)) {
    if (!isa<ElementwiseOp, LinearOp>(op))
      continue;
    auto linear = dyn_cast<LinearOp>(op);
    auto getRoot = [&](Operation *user) {
      return isa<ElementwiseOp>(user) ? rootOf.lookup(user) : nullptr;
    };
    Operation *root = op.use_empty() ? nullptr : getRoot(*op.user_begin());
    bool joins = mayFuse(op.getResult(0)) && root &&
                 llvm::all_of(op.getUsers(), [&](Operation *user) {
                   return getRoot(user) == root;
                 });
    // An epilogue's result takes one of its operands' places.
    if (joins && linear)
      joins = llvm::size(clusters[root].products) < runtime::mostFusedProducts;
    else if (joins)
      joins = inputs[root].size() + op.getNumOperands() <
              runtime::mostEpilogueOperands;
    rootOf[&op] = root = joins ? root : &op;

    Cluster &cluster = clusters[root];
    inputs[root].remove(op.getResult(0));
    if (linear) {
      cluster.products.push_back(linear);
      continue;
    }
    cluster.formula.ops.push_back(cast<ElementwiseOp>(op));
    for (Value operand : op.getOperands())
      if (!getSplat(operand))
        inputs[root].insert(operand);
  }

  for (auto &[root, cluster] : clusters) {
    std::reverse(cluster.formula.ops.begin(), cluster.formula.ops.end());
    std::reverse(cluster.products.begin(), cluster.products.end());
    cluster.formula.inputs.assign(cluster.products.begin(),
                                  cluster.products.end());
    llvm::append_range(cluster.formula.inputs, inputs[root]);
  }
}

const Cluster *Clusters::findRootedAt(Operation *op) const {
  auto found = clusters.find(op);
  return found == clusters.end() ? nullptr : &found->second;
}
