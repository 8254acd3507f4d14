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

#include "mlir/IR/Dominance.h"
#include "mlir/Interfaces/LoopLikeInterface.h"
#include "mlir/Transforms/CSE.h"
#include "weft/Analysis/EvenRows.h"
#include "weft/Analysis/Matchers.h"
#include "weft/Dialect/Quantization.h"
#include "weft/Transforms/GraphRewriter.h"
#include "llvm/ADT/SetOperations.h"

using namespace mlir;
using namespace mlir::weft;

namespace {
/// What the ops of one node do.
struct Work {
  void add(Operation *op);
  bool isEmpty() const { return heavy + light + moves == 0; }

  DenseSet<OperationName> fused;
  /// Products and sums, the other ops that compute or copy, and those that
  /// only repeat or reorder.
  int64_t heavy = 0, light = 0, moves = 0;
  bool hasHead = false, normalizesForLinear = false, hasFloatWeights = false,
       mayHoldState = false, isCausal = false, loops = false, collects = false;
  /// The nodes that it shares floats with.
  llvm::SmallDenseSet<StringRef> neighbours;
};
} // namespace

void Work::add(Operation *op) {
  if (isa<AttentionOp, GeluOp, GeluTanhOp, MoeOp, NormOp, RopeOp, SiluOp>(op))
    fused.insert(op->getName());
  bool isHeavy =
      isProduct(op) || isa<MatmulOp, NoiseOp, ReduceOp, SoftmaxOp>(op);
  ++(isHeavy ? heavy : isa<BroadcastOp, TransposeOp>(op) ? moves : light);
  hasHead |= isa<LMHeadOp>(op);
  if (auto attention = dyn_cast<AttentionOp>(op))
    isCausal |= attention.getCausal();
  mayHoldState |= isa<AppendOp, AttentionOp, MultiResultOp>(op);
  for (const WeightUse &use : getWeights(op))
    hasFloatWeights |=
        use.role != WeightUse::Filter &&
        !op->getOperand(use.operand).getDefiningOp<DequantizeOp>();
}

/// Returns the node whose work gives `tensor`.
static StringRef findProducer(Value tensor) {
  while (
      isa_and_present<CastOp, ReshapeOp, TransposeOp>(tensor.getDefiningOp()))
    tensor = tensor.getDefiningOp()->getOperand(0);
  return getNodeName(tensor.getLoc());
}

static llvm::StringMap<Work> listWork(ModuleOp module) {
  llvm::StringMap<Work> nodes;
  module.walk([&](Operation *op) {
    StringRef name = getNodeName(op->getLoc());
    if (name.empty() || !isa<SizedOp, MultiResultOp>(op) ||
        isa<CastOp, ConstantOp, FromSizeOp, IotaOp, ReshapeOp, WeightOp>(op))
      return;
    nodes[name].add(op);
    for (auto loop = op->getParentOfType<LoopLikeOpInterface>(); loop;
         loop = loop->getParentOfType<LoopLikeOpInterface>()) {
      Work &whole = nodes[getNodeName(loop->getLoc())];
      whole.loops = true;
      if (getNodeName(loop->getLoc()) != name)
        whole.add(op);
      else
        whole.collects |= isa<ConcatOp, InsertOp>(op);
    }
    for (Value operand : op->getOperands()) {
      StringRef other = findProducer(operand);
      if (isa<TransposeOp>(op) || other == name || other.empty() ||
          !isa<FloatType>(getElementTypeOrSelf(operand)))
        continue;
      nodes[name].neighbours.insert(other);
      nodes[other].neighbours.insert(name);
    }
  });
  module.walk([&](LinearOp op) {
    NormOp norm = findNorm(op.getInput());
    if (norm && !findQuantizedWeight(op.getWeight()))
      nodes[getNodeName(norm->getLoc())].normalizesForLinear = true;
  });
  return nodes;
}

llvm::StringMap<StringRef> weft::findTwins(func::FuncOp function) {
  // A node's last op is merged last.
  struct Recorder : RewriterBase::Listener {
    using Listener::notifyOperationReplaced;
    void notifyOperationReplaced(Operation *op, ValueRange others) override {
      if (isa<SizedOp, MultiResultOp>(op))
        twins[getNodeName(op->getLoc())] = getNodeName(others[0].getLoc());
    }
    llvm::StringMap<StringRef> twins;
  } recorder;
  OwningOpRef<func::FuncOp> copy = function.clone();
  IRRewriter rewriter(function.getContext(), &recorder);
  DominanceInfo dominance;
  eliminateCommonSubExpressions(rewriter, dominance, *copy);
  return std::move(recorder.twins);
}

static LogicalResult runPhase(ModuleOp module, StringRef phase,
                              const PipelineOptions &options) {
  PassManager passes(module.getContext());
  addDefaultPipeline(
      passes, [&](const PipelineStep &step) { return step.phase == phase; },
      options);
  return passes.run(module);
}

static bool setsHead(const PipelineOptions &options) {
  return options.head.logits != Logits::All ||
         options.head.head != Head::Logits || options.chunk.size != "auto";
}

bool weft::changesGraph(const PipelineOptions &options) {
  return setsHead(options) || options.cache || options.quantize;
}

bool weft::gainsNothing(ModuleOp module, ModuleOp whole,
                        const PipelineOptions &options,
                        const ExportOptions &exporting) {
  OwningOpRef<ModuleOp> trial = module.clone();
  if (failed(runPhase(*trial, normalizePhase, options)) ||
      failed(runPhase(*trial, fusePhase, options)))
    return false;
  // In rarer types, a runtime may lack kernels that an expansion does without.
  auto isRare = [](Type type) {
    Type element = getElementTypeOrSelf(type);
    return isa<RankedTensorType>(type) && !element.isF32() &&
           !element.isInteger(1) && !element.isSignlessInteger(32) &&
           !element.isSignlessInteger(64);
  };
  WalkResult search = trial->walk([&](Operation *op) {
    bool gains = isa<AttentionOp, MoeOp, NormOp, RopeOp>(op) ||
                 (isa<SizedOp>(op) && !isa<ConstantOp, WeightOp>(op) &&
                  (llvm::any_of(op->getOperandTypes(), isRare) ||
                   llvm::any_of(op->getResultTypes(), isRare)));
    return gains ? WalkResult::interrupt() : WalkResult::advance();
  });
  // The source may declare an output with a wrong rank.
  auto getOutputs = [](ModuleOp each) {
    return (*each.getOps<func::FuncOp>().begin()).front().back().getOperands();
  };
  return !search.wasInterrupted() &&
         llvm::equal(
             getOutputs(module), getOutputs(whole),
             [](Value lhs, Value rhs) { return rankOf(lhs) == rankOf(rhs); }) &&
         countOnnxNodes(whole, exporting).value_or(INT64_MAX) <
             countOnnxNodes(*trial, exporting).value_or(0);
}

KeptNodes weft::findUnimprovedNodes(ModuleOp source,
                                    const llvm::StringSet<> &candidates,
                                    const llvm::StringMap<StringRef> &twins,
                                    const PipelineOptions &options,
                                    OnnxTarget target) {
  OwningOpRef<ModuleOp> trial = source.clone();
  // The real run reports any error.
  ScopedDiagnosticHandler silence(source.getContext(), [](Diagnostic &) {});
  if (failed(runPhase(*trial, normalizePhase, options)))
    return {};
  llvm::StringMap<Work> before = listWork(source),
                        normalized = listWork(*trial);
  if (failed(runPhase(*trial, fusePhase, options)))
    return {};
  llvm::StringMap<Work> after = listWork(*trial);

  // Rows share a scale only after a norm that can be seen.
  bool needsNorms =
      options.spread && (!options.spread->skipsLanguageModels ||
                         llvm::none_of(after, [](const auto &node) {
                           return node.second.hasHead;
                         }));
  KeptNodes kept;
  for (StringRef candidate : candidates.keys()) {
    // The import has merged a repeated node's ops with those of its twin.
    StringRef name = candidate;
    if (before[name].isEmpty() && twins.contains(name))
      name = twins.at(name);
    const Work &was = before[name], &is = after[name];
    // A runtime's kernel beats even an expansion that has become simpler, or
    // shares its indices with another. Only fusion makes it better.
    int64_t simplest =
        std::min(was.light, std::max<int64_t>(normalized[name].light, 1));
    bool isWhole = was.heavy > 0   ? is.heavy > 0
                   : was.light > 0 ? is.light >= simplest
                                   : was.isEmpty() || !is.isEmpty();
    // An operator such as Attention is fused again out of its own expansion. A
    // loop of Weft's copies all that it has collected in each iteration.
    bool takesInOthers =
        was.loops ? !is.collects
                  : llvm::any_of(was.neighbours, [&](StringRef other) {
                      return !normalized.lookup(other).isEmpty() &&
                             after.lookup(other).isEmpty();
                    });
    // ONNX Runtime's own operator skips the keys after each query.
    bool getsFaster =
        target.is(OnnxTarget::OnnxRuntime) && is.isCausal && !was.loops;
    bool isFused =
        (takesInOthers || getsFaster) &&
        (!llvm::set_is_subset(is.fused, was.fused) || (was.loops && !is.loops));
    bool isNeeded = (setsHead(options) && is.hasHead) ||
                    (needsNorms && is.normalizesForLinear) ||
                    (options.cache && is.mayHoldState) ||
                    (options.quantize && is.hasFloatWeights);
    if (!isWhole || isFused || isNeeded)
      continue;
    kept.names.insert(candidate);
    MLIRContext *context = source.getContext();
    OperationName attention(AttentionOp::getOperationName(), context);
    if (was.loops && is.fused.contains(attention))
      remarkMissed(NameLoc::get(StringAttr::get(context, candidate)),
                   "attention",
                   "it is in a loop that collects results, which is kept");
  }
  kept.fusesOthers = llvm::any_of(after, [&](const auto &node) {
    return !kept.names.contains(node.first()) &&
           !llvm::set_is_subset(node.second.fused, before[node.first()].fused);
  });
  return kept;
}
