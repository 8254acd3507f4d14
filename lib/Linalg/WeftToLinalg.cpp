//===- WeftToLinalg.cpp - Lowers a module to upstream dialects ------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Externals.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Func/Transforms/FuncConversions.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MLProgram/IR/MLProgram.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/Transforms/Patterns.h"
#include "mlir/Transforms/DialectConversion.h"
#include "weft/Dialect/Cleanup.h"
#include "weft/Dialect/Placement.h"
#include "weft/Linalg/Lowering.h"
#include "weft/Transforms/GraphRewriter.h"
#include "weft/Transforms/Passes.h"
#include "weft/Weights/Weights.h"

namespace mlir::weft {
#define GEN_PASS_DEF_WEFTTOLINALG
#include "weft/Transforms/Passes.h.inc"
} // namespace mlir::weft

using namespace mlir;
using namespace mlir::weft;

/// The `index` values that give each op's result its dynamic sizes.
using ResultSizes = DenseMap<Operation *, SmallVector<Value>>;

static void materializeResultSizes(func::FuncOp function, ResultSizes &sizes) {
  GraphRewriter rewriter(function);
  rewriter.forEach<SizedOp>([&](SizedOp op) {
    Value result = op->getResult(0);
    for (auto [axis, size] : llvm::enumerate(rewriter.b.shape(result)))
      if (typeOf(result).isDynamicDim(axis))
        sizes[op].push_back(rewriter.b.materialize(size));
  });
}

static void assertInRange(ImplicitLocOpBuilder &b, Value indices, Value length,
                          StringRef message) {
  SmallVector<Value> lower(rankOf(indices),
                           arith::ConstantIndexOp::create(b, 0));
  SmallVector<Value> steps(rankOf(indices),
                           arith::ConstantIndexOp::create(b, 1));
  SmallVector<Value> upper;
  for (int64_t axis = 0; axis < rankOf(indices); ++axis)
    upper.push_back(b.createOrFold<tensor::DimOp>(indices, axis));
  Value span = arith::AddIOp::create(b, length, length);
  scf::buildLoopNest(
      b, b.getLoc(), lower, upper, steps,
      [&](OpBuilder &, Location, ValueRange position) {
        Value index = arith::IndexCastOp::create(
            b, b.getIndexType(),
            tensor::ExtractOp::create(b, indices, position));
        Value shifted = arith::AddIOp::create(b, index, length);
        cf::AssertOp::create(
            b,
            arith::CmpIOp::create(b, arith::CmpIPredicate::ult, shifted, span),
            message);
      });
}

static Value lowerData(ImplicitLocOpBuilder &b, Operation *op,
                       RankedTensorType type) {
  if (auto weight = dyn_cast<WeightOp>(op))
    return arith::ConstantOp::create(
        b,
        DenseResourceElementsAttr::get(type, weight.getValue().getRawHandle()));
  DenseElementsAttr value = cast<ConstantOp>(op).getValue();
  if (isStorageType(value.getElementType()))
    return arith::ConstantOp::create(b,
                                     makeDenseAttr(type, getDenseBytes(value)));
  return arith::ConstantOp::create(b, value.bitcast(type.getElementType()));
}

namespace {
struct LowerSizedOp : OpInterfaceConversionPattern<SizedOp> {
  LowerSizedOp(const TypeConverter &converter, MLIRContext *context,
               const ResultSizes &sizes, Externals &externals)
      : OpInterfaceConversionPattern(converter, context), sizes(sizes),
        externals(externals) {}

  LogicalResult
  matchAndRewrite(SizedOp op, ArrayRef<Value> operands,
                  ConversionPatternRewriter &rewriter) const override {
    ImplicitLocOpBuilder b(op.getLoc(), rewriter);
    auto type = getTypeConverter()->convertType<RankedTensorType>(
        op->getResult(0).getType());
    if (Value external = externals.use(b, op, operands, type)) {
      rewriter.replaceOp(op, external);
      return success();
    }
    if (isa<ConstantOp, WeightOp>(op)) {
      rewriter.replaceOp(op, lowerData(b, op, type));
      return success();
    }
    for (auto [operand, axis] : getIndexedAxes(op))
      assertInRange(b, operands[operand],
                    b.createOrFold<tensor::DimOp>(operands[0], axis),
                    getNodePrefix(op) + "an index is out of range");
    SmallVector<Value> dynamicSizes;
    if (failed(rewriter.getRemappedValues(sizes.lookup(op), dynamicSizes)))
      return failure();
    Value init = tensor::EmptyOp::create(b, type, dynamicSizes);
    rewriter.replaceOp(op, lowerPrimitive(b, op, operands, init));
    return success();
  }

  const ResultSizes &sizes;
  Externals &externals;
};

template <typename OpType>
struct LowerWith : OpConversionPattern<OpType> {
  using Rule = SmallVector<Value> (*)(ImplicitLocOpBuilder &, OpType,
                                      ValueRange);
  LowerWith(const TypeConverter &converter, MLIRContext *context, Rule rule)
      : OpConversionPattern<OpType>(converter, context), rule(rule) {}

  LogicalResult
  matchAndRewrite(OpType op, typename OpType::Adaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    ImplicitLocOpBuilder b(op.getLoc(), rewriter);
    rewriter.replaceOp(op, rule(b, op, adaptor.getOperands()));
    return success();
  }

  Rule rule;
};
} // namespace

static SmallVector<Value> lowerAssume(ImplicitLocOpBuilder &b, AssumeOp op,
                                      ValueRange sizes) {
  cf::AssertOp::create(
      b, arith::CmpIOp::create(b, arith::CmpIPredicate::eq, sizes[0], sizes[1]),
      getNodePrefix(op) + op.getMessage().str());
  return {};
}

static SmallVector<Value> lowerToSize(ImplicitLocOpBuilder &b, ToSizeOp,
                                      ValueRange operands) {
  Value number = tensor::ExtractOp::create(b, operands[0], ValueRange());
  return {arith::IndexCastOp::create(b, b.getIndexType(), number)};
}

static SmallVector<Value> lowerDim(ImplicitLocOpBuilder &b, tensor::DimOp,
                                   ValueRange operands) {
  return {tensor::DimOp::create(b, operands[0], operands[1])};
}

namespace {
struct WeftToLinalgPass : weft::impl::WeftToLinalgBase<WeftToLinalgPass> {
  using Base::Base;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    llvm::StringSet<> unknown;
    module.walk([&](OpaqueOp op) {
      if (unknown.insert(op.getOperatorName()).second)
        emitError(op.getLoc(), "the operator ")
            << op.getOperatorName() << " is not supported in linalg output";
    });
    if (!unknown.empty())
      return signalPassFailure();

    Externals externals(module, hasExternalWeights);
    for (StringRef name : keep)
      if (failed(externals.keep(name)))
        return signalPassFailure();
    ResultSizes sizes;
    for (auto function : module.getOps<func::FuncOp>()) {
      if (function.isExternal())
        continue;

      inlineRegions(function);
      if (failed(stateAssumptions(function)))
        return signalPassFailure();
      decomposeOps(function,
                   [&](CompositeOp op) { return !externals.isKept(op); });
      if (function->hasAttr(shardAttrName))
        for (StringRef name : {"all_gather", "all_reduce"})
          (void)externals.keep(name);
      WalkResult search = function.walk([&](Operation *op) -> WalkResult {
        if (isa<RandomOp, AfterOp, ReplicaMeanOp>(op))
          return emitError(op->getLoc(), "'")
                 << op->getName()
                 << "' belongs to training, and is not supported in linalg "
                    "output";
        if (!isa<ShardOp, AllGatherOp, AllReduceOp>(op) || externals.isKept(op))
          return WalkResult::advance();
        return emitError(op->getLoc(), "linalg has no ranks, so '")
               << op->getName().stripDialect()
               << "' must be kept as a call; give --rank, or keep shard, "
                  "all_reduce and "
                  "all_gather";
      });
      if (search.wasInterrupted())
        return signalPassFailure();
      widenSums(function);
      materializeResultSizes(function, sizes);
    }

    TypeConverter converter;
    converter.addConversion([](Type type) { return type; });
    converter.addConversion([](RankedTensorType type) {
      return type.clone(getSignlessType(type.getElementType()));
    });
    MLIRContext *context = &getContext();
    ConversionTarget target(*context);
    target.addIllegalDialect<WeftDialect>();
    target.markUnknownOpDynamicallyLegal([&](Operation *op) {
      auto function = dyn_cast<func::FuncOp>(op);
      return function ? converter.isSignatureLegal(function.getFunctionType())
                      : converter.isLegal(op) && !externals.isKept(op);
    });
    RewritePatternSet patterns(context);
    patterns.add<LowerSizedOp>(converter, context, sizes, externals);
    patterns.add<LowerWith<AssumeOp>>(converter, context, lowerAssume);
    patterns.add<LowerWith<ToSizeOp>>(converter, context, lowerToSize);
    patterns.add<LowerWith<tensor::DimOp>>(converter, context, lowerDim);
    populateFunctionOpInterfaceTypeConversionPattern<func::FuncOp>(patterns,
                                                                   converter);
    populateCallOpTypeConversionPattern(patterns, converter);
    populateReturnOpTypeConversionPattern(patterns, converter);
    scf::populateSCFStructuralTypeConversions(converter, patterns);
    if (failed(applyPartialConversion(module, target, std::move(patterns))))
      return signalPassFailure();
    externals.declare();
    for (auto function : module.getOps<func::FuncOp>())
      tidyUp(function);
  }
};
} // namespace
