//===- KeptNodes.cpp - The nodes that ONNX output leaves as they are ------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// An op's location names the node that it came from, so a trial of the passes
// shows what they make of each node. The choice bears only on speed.
//
//===----------------------------------------------------------------------===//

#include "KeptNodes.h"

#include "weft/Analysis/EvenRows.h"
#include "weft/Analysis/Matchers.h"
#include "weft/Dialect/Quantization.h"
#include "llvm/ADT/SetOperations.h"

using namespace mlir;
using namespace mlir::weft;

namespace {
/// What the ops of one node do.
struct Work {
  DenseSet<OperationName> fused;
  /// Products and sums, and the other ops that compute or copy.
  int64_t heavy = 0, light = 0;
  bool hasHead = false, normalizesForLinear = false, hasFloatWeights = false,
       mayHoldState = false;
};
} // namespace

static llvm::StringMap<Work> listWork(ModuleOp module) {
  llvm::StringMap<Work> nodes;
  module.walk([&](Operation *op) {
    auto name = op->getLoc()->findInstanceOf<NameLoc>();
    if (!name || !isa<SizedOp, MultiResultOp>(op) ||
        isa<BroadcastOp, CastOp, ConstantOp, FromSizeOp, IotaOp, ReshapeOp,
            TransposeOp, WeightOp>(op))
      return;
    Work &work = nodes[name.getName().getValue()];
    if (isa<AttentionOp, GeluOp, GeluTanhOp, MoeOp, NormOp, RopeOp, SiluOp>(op))
      work.fused.insert(op->getName());
    bool isHeavy =
        isProduct(op) || isa<MatmulOp, NoiseOp, ReduceOp, SoftmaxOp>(op);
    ++(isHeavy ? work.heavy : work.light);
    work.hasHead |= isa<LMHeadOp>(op);
    work.mayHoldState |= isa<AppendOp, AttentionOp, MultiResultOp>(op);
    for (const WeightUse &use : getWeights(op))
      work.hasFloatWeights |=
          use.role != WeightUse::Filter &&
          !op->getOperand(use.operand).getDefiningOp<DequantizeOp>();
  });
  module.walk([&](LinearOp op) {
    NormOp norm = findNorm(op.getInput());
    if (!norm || findQuantizedWeight(op.getWeight()))
      return;
    if (auto name = norm.getLoc()->findInstanceOf<NameLoc>())
      nodes[name.getName().getValue()].normalizesForLinear = true;
  });
  return nodes;
}

llvm::StringSet<> weft::findUnimprovedNodes(ModuleOp source,
                                            const llvm::StringSet<> &candidates,
                                            const PipelineOptions &options) {
  OwningOpRef<ModuleOp> trial = source.clone();
  // The real run reports any error.
  ScopedDiagnosticHandler silence(source.getContext(), [](Diagnostic &) {});
  auto runPhase = [&](StringRef phase) {
    PassManager passes(source.getContext());
    addDefaultPipeline(
        passes, [&](const PipelineStep &step) { return step.phase == phase; },
        options);
    return passes.run(*trial);
  };
  if (failed(runPhase(normalizePhase)))
    return {};
  llvm::StringMap<Work> before = listWork(source),
                        normalized = listWork(*trial);
  if (failed(runPhase(fusePhase)))
    return {};
  llvm::StringMap<Work> after = listWork(*trial);

  bool setsHead = options.head.logits != Logits::All ||
                  options.head.head != Head::Logits ||
                  options.chunk.size != "auto";
  // Rows share a scale only after a norm that can be seen.
  bool needsNorms =
      options.spread && (!options.spread->skipsLanguageModels ||
                         llvm::none_of(after, [](const auto &node) {
                           return node.second.hasHead;
                         }));
  llvm::StringSet<> kept;
  for (StringRef name : candidates.keys()) {
    const Work &was = before[name], &is = after[name];
    // A runtime's kernel beats even an expansion that has become simpler, or
    // shares its indices with another. Only fusion makes it better.
    int64_t simplest =
        std::min(was.light, std::max<int64_t>(normalized[name].light, 1));
    bool isWhole = was.heavy > 0 ? is.heavy > 0 : is.light >= simplest;
    bool isNeeded = (setsHead && is.hasHead) ||
                    (needsNorms && is.normalizesForLinear) ||
                    (options.cache && is.mayHoldState) ||
                    (options.quantize && is.hasFloatWeights);
    if (isWhole && llvm::set_is_subset(is.fused, was.fused) && !isNeeded)
      kept.insert(name);
  }
  return kept;
}
