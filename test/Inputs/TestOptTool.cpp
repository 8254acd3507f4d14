//===- TestOptTool.cpp - opt-tool with passes for tests -------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "../../tools/opt-tool/OptTool.h"
#include "weft/Analysis/Axes.h"
#include "weft/Analysis/Layers.h"
#include "weft/Analysis/Ranges.h"
#include "weft/Dialect/TensorBuilder.h"
#include "llvm/Support/Format.h"

using namespace mlir;
using namespace mlir::weft;

//===----------------------------------------------------------------------===//
// A composite op with two results, which answers nothing else
//===----------------------------------------------------------------------===//

namespace {
/// Gives `x + state` and `x * state`.
struct BothOp : Op<BothOp, OpTrait::NOperands<2>::Impl,
                   OpTrait::NResults<2>::Impl, MemoryEffectOpInterface::Trait,
                   MultiResultOp::Trait, CompositeOp::Trait> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(BothOp)
  using Op::Op;
  static StringRef getOperationName() { return "test.both"; }
  static ArrayRef<StringRef> getAttributeNames() { return {}; }
  void getEffects(SmallVectorImpl<MemoryEffects::EffectInstance> &) {}
  FailureOr<SmallVector<Shape>> inferShapes(ShapeQuery &query) {
    Shape shape = query.getShape(getOperand(0));
    for (auto [size, other] : llvm::zip(shape, query.getShape(getOperand(1))))
      query.requireEqual(size, other);
    return SmallVector<Shape>(2, shape);
  }
  SmallVector<Value> decompose(TensorBuilder &b) {
    return {b.add(getOperand(0), getOperand(1)),
            b.mul(getOperand(0), getOperand(1))};
  }
};

struct TestDialect : Dialect {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(TestDialect)
  explicit TestDialect(MLIRContext *context)
      : Dialect(getDialectNamespace(), context, TypeID::get<TestDialect>()) {
    addOperations<BothOp>();
  }
  static StringRef getDialectNamespace() { return "test"; }
};
} // namespace

//===----------------------------------------------------------------------===//
// Passes that print an analysis
//===----------------------------------------------------------------------===//

static raw_ostream &startLine(Operation *op) {
  return llvm::outs() << op->getName() << ": ";
}

static void printSizes(func::FuncOp function) {
  SizeAnalysis sizes(function);
  function.walk([&](Operation *op) {
    for (Value result : op->getResults())
      if (isa<RankedTensorType>(result.getType()))
        startLine(op) << "["
                      << llvm::join(llvm::map_to_vector(
                                        sizes.getShape(result, op->getBlock()),
                                        std::mem_fn(&SizeExpr::str)),
                                    ", ")
                      << "]\n";
  });
}

static void printAxes(func::FuncOp function) {
  SizeAnalysis sizes(function);
  OpBuilder builder(function.front().getTerminator());
  TensorBuilder b(builder, sizes, function.getLoc());
  auto spell = [](const OperandAxes &axes) {
    return llvm::join(llvm::map_to_vector(axes,
                                          [](int64_t axis) {
                                            return axis == noAxis
                                                       ? "-"
                                                       : std::to_string(axis);
                                          }),
                      ",");
  };
  for (SizedOp op : function.getOps<SizedOp>()) {
    Factors factors = getFactors(b, op);
    for (const Factor &factor : factors.getAll())
      startLine(op) << spell(factor.operands) << " to " << spell(factor.results)
                    << "\n";
  }
}

static void printRanges(func::FuncOp function) {
  RangeAnalysis ranges(function);
  function.walk([&](SizedOp op) {
    startLine(op) << llvm::format("%g\n", ranges.getReach(op->getResult(0)));
  });
}

static constexpr int64_t typicalLength = 10;

static void printCosts(func::FuncOp function) {
  WorkGraph graph(function, typicalLength);
  for (const Work &work : graph.getWork()) {
    Cost cost = graph.getCost(work.op);
    startLine(work.op) << llvm::format("%g operations, %g bytes\n",
                                       cost.operations, cost.bytes);
  }
}

static void printLayers(func::FuncOp function) {
  WorkGraph graph(function, typicalLength);
  for (const Unit &unit : findUnits(graph)) {
    llvm::outs() << (unit.isLayer ? "layer:" : "other:");
    for (const Work &work :
         graph.getWork().slice(unit.begin, unit.end - unit.begin))
      llvm::outs() << " " << work.op->getName().stripDialect();
    llvm::outs() << "\n";
  }
}

static void printUnanswered(func::FuncOp function) {
  for (RegisteredOperationName op :
       function.getContext()->getRegisteredOperations())
    if (op.hasInterface<CompositeOp>())
      llvm::outs() << op.getStringRef() << " leaves open: ["
                   << llvm::join(findUnansweredInterfaces(op), ", ") << "]\n";
}

//===----------------------------------------------------------------------===//
// Passes that are wrong on purpose, for --verify and --reproducer to find
//===----------------------------------------------------------------------===//

static void reverseRope(func::FuncOp function) {
  function.walk([](RopeOp op) { op.setReversed(!op.getReversed()); });
}

static void crashOnAttention(func::FuncOp function) {
  function.walk([](AttentionOp) { std::abort(); });
}

namespace {
template <void (*Run)(func::FuncOp)>
struct TestPass : PassWrapper<TestPass<Run>, OperationPass<func::FuncOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(TestPass)
  explicit TestPass(StringRef argument) : argument(argument) {}
  StringRef getName() const override { return argument; }
  StringRef getArgument() const override { return argument; }
  void runOnOperation() override {
    if (!this->getOperation().isExternal())
      Run(this->getOperation());
  }
  StringRef argument;
};
} // namespace

template <void (*Run)(func::FuncOp)>
static void add(StringRef argument) {
  registerPass([=] { return std::make_unique<TestPass<Run>>(argument); });
}

int main(int argc, char **argv) {
  add<printAxes>("test-print-axes");
  add<printCosts>("test-print-costs");
  add<printLayers>("test-print-layers");
  add<printRanges>("test-print-ranges");
  add<printSizes>("test-print-sizes");
  add<printUnanswered>("test-print-unanswered");
  add<reverseRope>("test-reverse-rope");
  add<crashOnAttention>("test-crash-on-attention");
  return runOptTool(argc, argv, [](DialectRegistry &registry) {
    registry.insert<TestDialect>();
  });
}
