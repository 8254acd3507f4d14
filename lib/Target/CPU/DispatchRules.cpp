//===- DispatchRules.cpp - Which kernel each op gets ----------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Convolutions.h"
#include "IntegerConvolutions.h"
#include "QuantizedPanels.h"
#include "TiedTables.h"
#include "TunedKernels.h"
#include "weft/Analysis/Matchers.h"

using namespace mlir;
using namespace mlir::weft;
using namespace mlir::weft::cpu;
using namespace mlir::weft::exec;

namespace {
class Rules : public DispatchRules {
public:
  Rules(func::FuncOp function, std::shared_ptr<const TiedTables> tied,
        VectorUnit unit, bool tuned);

  bool mayFuse(Value result) override {
    return tuned && !narrow.contains(result);
  }
  StringRef chooseKernel(Operation *op) override;
  SmallVector<StringRef> chooseLayouts(Operation *op) override;
  bool takesEpilogue(Operation *op) override {
    return isa<LinearOp>(op) || (isa<ConvOp>(op) && !chooseKernel(op).empty());
  }

private:
  /// These return true if `op` multiplies bf16 with bf16 as the CPU does
  /// itself.
  bool multipliesPairs(LinearOp op) const {
    return unit.hasFastBF16Dot && canMultiplyPairs(op);
  }
  bool multipliesPairs(AttentionOp op) const;
  /// Returns true if the kernel of `op` writes the keys and the values, which
  /// are each joined from two parts, as it reads them.
  bool joinsParts(AttentionOp op);
  bool isJoinedByAttention(ConcatOp op);

  std::shared_ptr<const TiedTables> tied;
  VectorUnit unit;
  bool tuned;
  SizeAnalysis sizes;
  /// What a kernel reads in 16 bits must exist in them.
  DenseSet<Value> narrow;
};
} // namespace

Rules::Rules(func::FuncOp function, std::shared_ptr<const TiedTables> tied,
             VectorUnit unit, bool tuned)
    : tied(std::move(tied)), unit(unit), tuned(tuned), sizes(function) {
  mostProducts = runtime::mostFusedProducts;
  mostOperands = runtime::mostEpilogueOperands;
  function.walk([&](Operation *op) {
    if (auto linear = dyn_cast<LinearOp>(op); linear && multipliesPairs(linear))
      narrow.insert(skipWidening(linear.getInput()));
    if (auto attention = dyn_cast<AttentionOp>(op);
        attention && multipliesPairs(attention))
      narrow.insert_range(std::array{skipWidening(attention.getKey()),
                                     skipWidening(attention.getValue())});
    if (isa<ConvOp>(op) && op->hasAttr(wholeAttrName))
      narrow.insert_range(llvm::map_range(op->getOperands(), getIntegers));
  });
}

bool Rules::multipliesPairs(AttentionOp op) const {
  return unit.hasFastBF16Dot &&
         llvm::all_of(op->getOperands().take_front(3), [](Value operand) {
           return elementOf(skipWidening(operand)).isBF16();
         });
}

bool Rules::joinsParts(AttentionOp op) {
  auto isJoinedFor = [&](Value tensor) {
    auto concat = tensor.getDefiningOp<ConcatOp>();
    return concat && concat.getAxis() == 2 && concat.getInputs().size() == 2 &&
           concat->getBlock() == op->getBlock() &&
           llvm::all_of(concat->getUses(), [&](OpOperand &use) {
             Operation *user =
                 op->getBlock()->findAncestorOpInBlock(*use.getOwner());
             return user == op
                        ? use.getOperandNumber() ==
                              1 + (tensor == op.getValue())
                        : isa<tensor::DimOp>(user) || op->isBeforeInBlock(user);
           });
  };
  auto getPastLength = [&](Value joined) {
    return sizes.getShape(joined.getDefiningOp()->getOperand(0),
                          op->getBlock())[2];
  };
  return !op.getLength() && isJoinedFor(op.getKey()) &&
         isJoinedFor(op.getValue()) &&
         getPastLength(op.getKey()) == getPastLength(op.getValue());
}

bool Rules::isJoinedByAttention(ConcatOp op) {
  return llvm::any_of(op->getUses(), [&](OpOperand &use) {
    auto attention = dyn_cast<AttentionOp>(use.getOwner());
    return attention && llvm::is_contained({1U, 2U}, use.getOperandNumber()) &&
           joinsParts(attention);
  });
}

/// Rounded activations need weights that the kernels multiply as integers.
static bool suitsExperts(MoeOp op) {
  return !op.getRounding() ||
         llvm::all_of(op.getWeights(), [&](const WeightUse &use) {
           auto matrices =
               QuantizedMatrix::matchStack(op->getOperand(use.operand));
           return !matrices.empty() &&
                  takesIntegers(matrices[0],
                                getRoundingBlock(*op.getRounding(),
                                                 matrices[0].getDepth()));
         });
}

static bool suitsLinearAttention(LinearAttentionOp op) {
  ArrayRef<int64_t> query = op.getQuery().getType().getShape();
  ArrayRef<int64_t> value = op.getValue().getType().getShape();
  return std::max(query[3], value[3]) <= runtime::largestStateSize &&
         query[2] / value[2] <= runtime::largestQueryGroup;
}

bool cpu::hasKernel(CompositeOp op) {
  if (auto update = dyn_cast<KVUpdateOp>(*op))
    return update.hasRowStarts();
  if (isa<ConvOp>(op) && op->hasAttr(wholeAttrName))
    return true;
  if (llvm::any_of(op->getOperandTypes(), [](Type type) {
        return getElementTypeOrSelf(type).isF64();
      }))
    return false;
  if (auto attention = dyn_cast<AttentionOp>(*op))
    return llvm::all_of(op->getOperands().take_front(3), [](Value operand) {
      int64_t size = typeOf(operand).getDimSize(3);
      return size > 0 && size <= runtime::largestHeadSize;
    });
  if (auto experts = dyn_cast<MoeOp>(*op))
    return suitsExperts(experts);
  if (auto attention = dyn_cast<LinearAttentionOp>(*op))
    return suitsLinearAttention(attention);
  if (auto conv = dyn_cast<CausalConvOp>(*op))
    return (conv.getFilter().getType().getDimSize(1) - 1) *
               conv.getDilation() <=
           runtime::longestConvHistory;
  if (auto conv = dyn_cast<ConvOp>(*op))
    return isOverLineOrImage(conv);
  if (isa<RopeOp>(op))
    return rankOf(op->getResult(0)) <= 4;
  if (auto linear = dyn_cast<LinearOp>(*op))
    return !linear.getReduces();
  return isa<NormOp, EmbeddingOp, DequantizeOp, FakeQuantizeOp>(op);
}

static bool suitsTopK(TopKOp op) {
  Type element = elementOf(op.getInput());
  return element.isF32() || element.isF64() || element.isSignlessInteger(64);
}

static bool suitsReduceRows(ReduceOp op) {
  return elementOf(op).isF32() && op.getAxes() == ArrayRef(rankOf(op) - 1) &&
         op.getCombiner() != Combiner::Mul;
}

StringRef Rules::chooseKernel(Operation *op) {
  if (!tuned)
    return "";
  return llvm::TypeSwitch<Operation *, StringRef>(op)
      .Case([](CompositeOp composite) {
        return hasKernel(composite) ? composite->getName().stripDialect() : "";
      })
      .Case([&](ConcatOp concat) {
        return isJoinedByAttention(concat) ? "in_attention" : "";
      })
      .Case([](MatmulOp matmul) {
        return elementOf(matmul).isF32() ? "matmul" : "";
      })
      .Case([](ReduceOp reduce) {
        return suitsReduceRows(reduce) ? "reduce_rows" : "";
      })
      .Case([](TopKOp ranking) { return suitsTopK(ranking) ? "top_k" : ""; })
      .Default(StringRef());
}

static StringRef chooseLayout(const WeightSource &source, bool inPairs) {
  if (QuantizedMatrix::match(source))
    return quantizedLayout;
  return !isViewOfStored(source.matrix) ? stridedLayout
         : inPairs                      ? pairsLayout
                                        : panelsLayout;
}

static StringRef chooseStackLayout(Value stack) {
  if (!QuantizedMatrix::matchStack(stack).empty())
    return quantizedLayout;
  return llvm::all_of(findStackParts(stack), isViewOfStored) ? panelsLayout
                                                             : stridedLayout;
}

SmallVector<StringRef> Rules::chooseLayouts(Operation *op) {
  if (auto linear = dyn_cast<LinearOp>(op))
    return {chooseLayout(findProductSource(op), multipliesPairs(linear))};
  if (auto embedding = dyn_cast<EmbeddingOp>(op))
    return {chooseLayout(findWeightSource(embedding),
                         unit.hasFastBF16Dot && tied->canBeInPairs(embedding))};
  if (auto experts = dyn_cast<MoeOp>(op))
    return llvm::map_to_vector(experts.getWeights(), [&](const WeightUse &use) {
      return chooseStackLayout(op->getOperand(use.operand));
    });
  SmallVector<StringRef> layouts;
  auto attention = dyn_cast<AttentionOp>(op);
  if (attention && joinsParts(attention))
    layouts.push_back(joinedLayout);
  if (attention && multipliesPairs(attention))
    layouts.push_back(pairsLayout);
  return layouts;
}

SmallVector<std::unique_ptr<DispatchRules>>
cpu::getDispatchRules(ArrayRef<func::FuncOp> functions, VectorUnit unit,
                      bool tuned) {
  auto tied = std::make_shared<const TiedTables>(functions);
  SmallVector<std::unique_ptr<DispatchRules>> rules;
  for (func::FuncOp function : functions)
    rules.push_back(std::make_unique<Rules>(function, tied, unit, tuned));
  return rules;
}
