//===- FormDispatches.cpp - Groups ops into kernels -----------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Steps.h"
#include "weft/Analysis/Matchers.h"
#include "weft/Dialect/Evaluator.h"
#include "llvm/ADT/MapVector.h"

using namespace mlir;
using namespace mlir::weft;
using namespace mlir::weft::exec;

namespace {
/// The ops of a kernel, from the last to the first.
struct Cluster {
  SmallVector<Operation *> ops;
  /// What its formula reads, for as long as that is no member.
  SetVector<Value> inputs;
  size_t products = 0;
  StringRef kernel = generatedKernel;
  SmallVector<StringRef> layouts;
};
using Clusters = llvm::MapVector<Operation *, Cluster>;
} // namespace

/// Finds the kernels that take over what follows their op, such as a cast.
static DenseSet<Operation *> findChains(Block &block, DispatchRules &rules,
                                        Clusters &clusters) {
  DenseSet<Operation *> members;
  for (Operation &first : block) {
    if (first.getNumResults() != 1 || members.contains(&first))
      continue;
    SmallVector<Operation *> chain = {&first};
    for (Operation *next; (next = getSoleUser(chain.front()->getResult(0))) &&
                          next->getBlock() == &block &&
                          rules.mayGoOn(&first, chain.front(), next);)
      chain.insert(chain.begin(), next);
    if (chain.size() == 1)
      continue;
    members.insert_range(chain);
    Cluster &cluster = clusters[chain.front()];
    cluster.ops = chain;
    cluster.kernel = rules.chooseKernel(&first);
  }
  return members;
}

/// An op joins the cluster that all its users are in, so nothing is computed
/// twice.
static void findFormulas(Block &block, DispatchRules &rules,
                         const DenseSet<Operation *> &taken,
                         Clusters &clusters) {
  DenseMap<Operation *, Operation *> rootOf;
  for (Operation &op : llvm::reverse(block)) {
    bool isProduct = rules.takesEpilogue(&op);
    if (!(isProduct || isa<ElementwiseOp>(op)) || taken.contains(&op))
      continue;
    size_t share = isa<LinearOp>(op) ? 1 : rules.mostProducts;
    auto getRoot = [&](Operation *user) {
      return isa<ElementwiseOp>(user) ? rootOf.lookup(user) : nullptr;
    };
    Operation *root = op.use_empty() ? nullptr : getRoot(*op.user_begin());
    bool joins = rules.mayFuse(op.getResult(0)) && root &&
                 llvm::all_of(op.getUsers(), [&](Operation *user) {
                   return getRoot(user) == root;
                 });
    // An epilogue's result takes one of its operands' places.
    if (joins && isProduct)
      joins = clusters[root].products + share <= rules.mostProducts;
    else if (joins)
      joins = clusters[root].inputs.size() + op.getNumOperands() <
              rules.mostOperands;

    rootOf[&op] = root = joins ? root : &op;
    Cluster &cluster = clusters[root];
    cluster.ops.push_back(&op);
    cluster.inputs.remove(op.getResult(0));
    if (isProduct) {
      cluster.products += share;
      cluster.kernel = rules.chooseKernel(&op);
      SmallVector<StringRef> layouts = rules.chooseLayouts(&op);
      cluster.layouts.insert(cluster.layouts.begin(), layouts.begin(),
                             layouts.end());
      continue;
    }
    for (Value operand : op.getOperands())
      if (!getSplat(operand))
        cluster.inputs.insert(operand);
  }
}

/// The others are views, constants, or work for the runtime.
static bool needsKernel(Operation *op) {
  if (auto slice = dyn_cast<SliceOp>(op))
    return slice.getStep() < 0;
  return hasShapeRule(op) &&
         !isa<AfterOp, weft::AllGatherOp, AllReduceOp, BroadcastOp,
              weft::ConstantOp, DequantizeOp, RandomOp, ReplicaMeanOp,
              ReshapeOp, weft::ShardOp, TransposeOp, WeightOp>(op);
}

/// Padding joins along each axis in turn, but one copy will do.
static void absorbParts(ConcatOp op, Cluster &cluster, Clusters &clusters) {
  constexpr size_t mostJoins = 8;
  for (Value part : op.getInputs()) {
    auto inner = part.getDefiningOp<ConcatOp>();
    auto *found = clusters.find(inner);
    if (found == clusters.end() || found->second.kernel != copyKernel ||
        !part.hasOneUse() || inner->getBlock() != op->getBlock() ||
        inner.getAxis() == op.getAxis() ||
        found->second.ops.size() >= mostJoins)
      continue;
    cluster.ops.append(found->second.ops);
    found->second.ops.clear();
  }
}

static void findClusters(Block &block, DispatchRules &rules,
                         Clusters &clusters) {
  DenseSet<Operation *> taken = findChains(block, rules, clusters);
  findFormulas(block, rules, taken, clusters);
  for (Operation &op : block) {
    if (isa<ElementwiseOp>(op) || rules.takesEpilogue(&op) ||
        !needsKernel(&op) || taken.contains(&op))
      continue;
    Cluster &cluster = clusters[&op];
    cluster.ops = {&op};
    if (StringRef own = rules.chooseKernel(&op); !own.empty())
      std::tie(cluster.kernel, cluster.layouts) =
          std::pair(own, rules.chooseLayouts(&op));
    else if (isa<ConcatOp, InsertOp>(op))
      cluster.kernel = copyKernel;
    if (isa<ConcatOp>(op) && cluster.kernel == copyKernel)
      absorbParts(cast<ConcatOp>(op), cluster, clusters);
  }
}

static void wrap(Operation *root, const Cluster &cluster) {
  OpBuilder builder(root);
  auto dispatch = DispatchOp::create(
      builder, root->getLoc(), root->getResultTypes(), cluster.kernel,
      cluster.layouts.empty() ? ArrayAttr()
                              : builder.getStrArrayAttr(cluster.layouts));
  root->replaceAllUsesWith(dispatch);
  Block *body = builder.createBlock(&dispatch.getRegion());
  for (Operation *op : cluster.ops)
    op->moveBefore(body, body->begin());
  exec::YieldOp::create(builder, root->getLoc(), root->getResults());
}

void exec::formDispatches(ModuleOp module, const Target &target) {
  SmallVector<func::FuncOp> functions = getTensorFunctions(module);
  // All is decided first, as the rules look through the ops that get wrapped.
  Clusters clusters;
  for (auto [function, rules] :
       llvm::zip_equal(functions, target.getRules(functions)))
    function.walk([&, &rules = rules](Block *block) {
      if (!isa<DispatchOp>(block->getParentOp()))
        findClusters(*block, *rules, clusters);
    });
  for (const auto &[root, cluster] : clusters)
    if (!cluster.ops.empty())
      wrap(root, cluster);
}
