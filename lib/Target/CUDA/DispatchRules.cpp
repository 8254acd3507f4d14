//===- DispatchRules.cpp - Which kernel each op gets ----------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "../Native/QuantizedMatrix.h"
#include "../Native/State.h"
#include "Arguments.h"
#include "Kernels.h"
#include "Packing.h"
#include "weft/Analysis/Matchers.h"

using namespace mlir;
using namespace mlir::weft;
using namespace mlir::weft::cuda;

static bool isKernelFloat(Value tensor) {
  return isa<Float16Type, BFloat16Type, Float32Type>(elementOf(tensor));
}

bool cuda::hasKernel(CompositeOp op) {
  if (isa<DequantizeOp>(op))
    return true;
  if (auto update = dyn_cast<KVUpdateOp>(*op))
    return update.hasRowStarts();
  if (llvm::any_of(op->getOperands(), [](Value operand) {
        return isa<FloatType>(getElementTypeOrSelf(operand)) &&
               !isKernelFloat(operand);
      }))
    return false;
  return llvm::TypeSwitch<Operation *, bool>(op)
      .Case([](AttentionOp attention) {
        return llvm::all_of(attention->getOperands().take_front(3),
                            [](Value operand) {
                              int64_t size = typeOf(operand).getDimSize(3);
                              return size > 0 && size <= abi::largestHeadSize;
                            });
      })
      .Case([](EmbeddingOp embedding) {
        return native::isStored(native::findWeightSource(embedding).matrix);
      })
      .Case([](LinearOp linear) { return !linear.getReduces(); })
      .Case([](LinearAttentionOp attention) {
        return typeOf(attention.getKey()).getDimSize(3) <=
                   abi::largestHeadSize &&
               countSharedBytes(attention) <= abi::mostSharedBytes;
      })
      .Case([](MoeOp experts) { return !experts.getRounding(); })
      .Case<CausalConvOp, NormOp>([](auto) { return true; })
      .Case([](RopeOp rope) { return rankOf(rope) <= 4; })
      .Default(false);
}

Value cuda::getNarrowInput(LinearOp op) {
  Value narrow = skipWidening(op.getInput());
  return op->hasAttr(narrowsAttrName) ||
                 elementOf(narrow) == elementOf(skipWidening(op.getWeight()))
             ? narrow
             : op.getInput();
}

namespace {
class Rules : public exec::DispatchRules {
public:
  explicit Rules(func::FuncOp function);

  bool mayFuse(Value result) override { return !narrow.contains(result); }
  StringRef chooseKernel(Operation *op) override;
  SmallVector<StringRef> chooseLayouts(Operation *op) override;
  bool mayGoOn(Operation *first, Operation *last, Operation *next) override;

private:
  /// What a kernel reads before it is widened must exist so.
  DenseSet<Value> narrow;
};
} // namespace

Rules::Rules(func::FuncOp function) {
  mostProducts = abi::mostProducts;
  mostOperands = abi::mostOperands;
  function.walk([&](Operation *op) {
    if (auto linear = dyn_cast<LinearOp>(op))
      narrow.insert(getNarrowInput(linear));
    if (isa<AttentionOp, NormOp>(op))
      narrow.insert_range(llvm::map_range(op->getOperands(), skipWidening));
  });
}

StringRef Rules::chooseKernel(Operation *op) {
  return llvm::TypeSwitch<Operation *, StringRef>(op)
      .Case([](CompositeOp composite) {
        return hasKernel(composite) ? composite->getName().stripDialect() : "";
      })
      .Case<MatmulOp, ReduceOp, ScanOp, ScatterOp, TopKOp>(
          [&](Operation *) { return op->getName().stripDialect(); })
      // It is asked about only if a write to a cache follows.
      .Case([](CastOp) { return "insert"; })
      .Case([](ConcatOp concat) {
        return rankOf(concat) == 1 && isKernelFloat(concat) &&
                       llvm::all_of(concat.getInputs(), native::isStored)
                   ? StringRef(native::joinedConstants)
                   : "";
      })
      .Default(StringRef());
}

SmallVector<StringRef> Rules::chooseLayouts(Operation *op) {
  if (!isa<LinearOp, EmbeddingOp>(op))
    return {};
  return llvm::map_to_vector(
      findSources(op), [](const native::WeightSource &source) -> StringRef {
        return native::QuantizedMatrix::match(source)
                   ? StringRef(quantizedLayout)
               : native::isViewOfStored(source.matrix)
                   ? StringRef(recordsLayout)
                   : "strided";
      });
}

bool Rules::mayGoOn(Operation *first, Operation *last, Operation *next) {
  if (auto insert = dyn_cast<InsertOp>(next))
    return insert.getInput() != last->getResult(0) && !isa<InsertOp>(last) &&
           isa<CastOp, RopeOp>(first);
  // Only the rope's kernel rounds to a narrow type of its own before a cast.
  return first == last && isa<CastOp>(next) &&
         isKernelFloat(next->getResult(0)) &&
         (isa<RopeOp>(first) || (isa<AttentionOp, NormOp>(first) &&
                                 elementOf(first->getResult(0)).isF32()));
}

std::unique_ptr<exec::DispatchRules>
cuda::getDispatchRules(func::FuncOp function) {
  return std::make_unique<Rules>(function);
}
