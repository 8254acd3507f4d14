//===- LowerAutocast.cpp - Choose each op's float type --------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Converter.h"
#include "Masks.h"
#include "weft/Analysis/Ranges.h"

#include "weft/Analysis/Matchers.h"
#include "weft/Analysis/Sensitive.h"
#include "weft/Dialect/Cleanup.h"
#include "weft/Dialect/Entry.h"
#include "weft/Dialect/Evaluator.h"
#include "weft/Dialect/Placement.h"
#include "weft/Dialect/Quantization.h"
#include "weft/Transforms/GraphRewriter.h"
#include "weft/Transforms/Passes.h"

namespace mlir::weft {
#define GEN_PASS_DEF_WEFTLOWERAUTOCAST
#include "weft/Transforms/Passes.h.inc"
} // namespace mlir::weft

using namespace mlir;
using namespace mlir::weft;

static Precision classify(Operation *op) {
  // Such a weight is narrower already, and its kernels sum in f32.
  for (const WeightUse &use : getWeights(op))
    if (use.role != WeightUse::Filter &&
        findQuantizedWeight(op->getOperand(use.operand)))
      return Precision::Wide;
  if (auto composite = dyn_cast<PrecisionOp>(op))
    return composite.getPrecision();
  if (isProduct(op))
    return Precision::Narrow;
  if (isa<ReduceOp, ScanOp, ExpOp, LogOp, PowOp, SqrtOp, SinOp, CosOp,
          AllReduceOp>(op))
    return Precision::Wide;
  // Squares and quotients are what a norm that did not fuse is made of.
  if ((isa<MulOp>(op) && op->getOperand(0) == op->getOperand(1)) ||
      (isa<DivOp>(op) && !getSplat(op->getOperand(1))))
    return Precision::Wide;
  return Precision::Follows;
}

static bool isCastable(Value value) {
  auto type = dyn_cast<RankedTensorType>(value.getType());
  return type && isa<FloatType>(type.getElementType()) &&
         !type.getElementType().isF64() &&
         !isStorageType(type.getElementType());
}

namespace {
class AutocastLowering {
public:
  AutocastLowering(func::FuncOp function, bool keepsWeights)
      : function(function), ranges(function),
        exactOps(findSensitiveOps(function, /*countsIntegers=*/true)),
        converter(function.getContext(), keepsWeights),
        wide(Float32Type::get(function.getContext())) {}

  void lower(AutocastOp region, bool narrowsInterface);

private:
  void narrowInputs();
  Type chooseOutputType(OpOperand &output);
  void lower(Operation *op);
  bool isFree(Operation *op);
  Type follow(Operation *op);
  /// Returns why `op` cannot be narrow, or nothing.
  std::string findObstacle(Operation *op);
  bool overflows(Value value) { return ranges.getReach(value) > largest; }
  void convert(OpOperand &operand, Type element) {
    operand.set(converter.convert(operand.get(), element));
  }

  func::FuncOp function;
  RangeAnalysis ranges;
  DenseMap<Operation *, StringRef> exactOps;
  Converter converter;
  Type wide, narrow;
  double largest = 0, smallest = 0;
  /// Tensors that come from no float data, such as constants and tables. They
  /// are computed as declared, and take the type of the data that they meet.
  DenseSet<Value> free;
  /// Those that come from integers, and so may be of any size, keep theirs.
  DenseSet<Value> counted;
  int64_t products = 0;
  bool hasWideCache = false;
};
} // namespace

bool AutocastLowering::isFree(Operation *op) {
  if (isProduct(op) || embedsTokens(op))
    return false;
  return llvm::all_of(op->getOperands(), [&](Value operand) {
    return !isCastable(operand) || free.contains(operand);
  });
}

Type AutocastLowering::follow(Operation *op) {
  bool isWide = llvm::any_of(op->getOpOperands(), [&](OpOperand &use) {
    Value operand = use.get();
    return getOperandRole(use) != OperandRole::Angles && isCastable(operand) &&
           elementOf(operand) != narrow &&
           (!free.contains(operand) || counted.contains(operand));
  });
  return isWide ? wide : narrow;
}

std::string AutocastLowering::findObstacle(Operation *op) {
  auto describe = [&](StringRef what, Value value) {
    return llvm::formatv("{0} reaches {1:e1}", what, ranges.getReach(value))
        .str();
  };
  for (OpOperand &use : op->getOpOperands()) {
    Value operand = use.get();
    if (getOperandRole(use) == OperandRole::ScoreTerm || !isCastable(operand) ||
        elementOf(operand) == narrow)
      continue;
    Value source = operand;
    while (isa_and_present<TransposeOp, ReshapeOp, BroadcastOp>(
        source.getDefiningOp()))
      source = source.getDefiningOp()->getOperand(0);
    auto weight = source.getDefiningOp<WeightOp>();
    if (overflows(operand))
      return describe(weight
                          ? "the weight '" + weight.getWeightName().str() + "'"
                          : "an operand",
                      operand);
    if (double reach = ranges.getReach(operand);
        isConstantData(source) && reach > 0 && reach < smallest)
      return weight ? "the weight '" + weight.getWeightName().str() +
                          "' is so small that it would lose its digits"
                    : llvm::formatv("the constant {0:e1} would lose its digits",
                                    reach)
                          .str();
  }
  return overflows(op->getResult(0)) ? describe("its result", op->getResult(0))
                                     : "";
}

void AutocastLowering::lower(Operation *op) {
  Value result = op->getResult(0);
  if (isFree(op)) {
    free.insert_range(op->getResults());
    bool counts =
        llvm::any_of(op->getOperands(),
                     [&](Value operand) {
                       return counted.contains(operand) ||
                              (isa<CastOp>(op) && !isCastable(operand) &&
                               !elementOf(operand).isInteger(1));
                     }) &&
        isCastable(result) && !isa<SinOp, CosOp, TanhOp, SigmoidOp>(op);
    if (counts)
      counted.insert(result);
    return;
  }
  // The source's own casts give way to the table.
  if (isa<CastOp>(op)) {
    if (isCastable(result))
      result.replaceAllUsesWith(op->getOperand(0));
    return;
  }

  Precision precision = classify(op);
  Type element = precision == Precision::Follows  ? follow(op)
                 : precision == Precision::Narrow ? narrow
                                                  : wide;
  // Narrowing a cache that is updated in place would copy it at each step.
  if (llvm::any_of(op->getOpOperands(), [&](OpOperand &use) {
        return getOperandRole(use) == OperandRole::Cache &&
               elementOf(use.get()) == wide;
      })) {
    element = wide;
    if (!std::exchange(hasWideCache, true))
      remarkNote(op->getLoc(), "wide",
                 "attention stays f32, as its cache is; narrow inputs and "
                 "outputs would change both");
  }
  if (isProduct(op) && element == narrow && exactOps.contains(op))
    remarkNote(op->getLoc(), "wide",
               describeNode(op) + " stays f32: its result leads to " +
                   exactOps.at(op));
  if (isKeptWide(op) || exactOps.contains(op))
    element = wide;
  // State keeps its type, so that it stays in place.
  if (SmallVector<StateUse> states = getStates(op);
      isa<CompositeOp>(op) && !states.empty())
    element = elementOf(op->getOperand(states[0].operand));
  else if (std::string obstacle = element == narrow ? findObstacle(op) : "";
           !obstacle.empty()) {
    remarkNote(op->getLoc(), "wide",
               describeNode(op) + " stays f32: " + obstacle);
    element = wide;
  }

  for (OpOperand &operand : op->getOpOperands()) {
    bool isBias = getOperandRole(operand) == OperandRole::ScoreTerm;
    if (isCastable(operand.get()) &&
        (!isBias ||
         (free.contains(operand.get()) && !overflows(operand.get()))))
      convert(operand, element);
  }
  for (Value each : op->getResults())
    if (isCastable(each))
      each.setType(typeOf(each).clone(element));
  if (!isCastable(result))
    return;
  products += isProduct(op) && element == narrow;
  // Embeddings start the residual stream, whose sums stay f32.
  if (hasWeight(op, WeightUse::Table) && element == narrow) {
    Value widened = converter.convert(result, wide);
    result.replaceAllUsesExcept(widened, widened.getDefiningOp());
  }
}

void AutocastLowering::narrowInputs() {
  DenseSet<Value> masks;
  MaskFinder finder(function);
  function.walk([&](Operation *op) {
    if (finder.takesMasks(op))
      for (OpOperand *use : finder.findMasks(op))
        masks.insert(use->get());
  });
  for (BlockArgument input : function.getArguments()) {
    if (!isCastable(input) || elementOf(input) == narrow || getDefault(input) ||
        function.getArgAttr(input.getArgNumber(), wideAttrName))
      continue;
    bool isExact = masks.contains(input) ||
                   llvm::any_of(input.getUsers(), [&](Operation *user) {
                     return exactOps.contains(user) ||
                            (isa<CastOp>(user) &&
                             elementOf(user->getResult(0)).isInteger() &&
                             !elementOf(user->getResult(0)).isInteger(1)) ||
                            (!isa<tensor::DimOp>(user) &&
                             !user->getParentOfType<AutocastOp>());
                   });
    if (isExact)
      remarkNote(function.getLoc(), "wide",
                 "the input '" + getInputName(input) +
                     "' keeps its type: it is a mask or a position");
    else
      input.setType(typeOf(input).clone(narrow));
  }
}

Type AutocastLowering::chooseOutputType(OpOperand &output) {
  for (BlockArgument input : function.getArguments())
    if (getTiedResult(input) == output.getOperandNumber())
      return elementOf(input);
  std::string name = getOutputName(function, output.getOperandNumber());
  if (name != "loss" && name != "logprobs" && !overflows(output.get()) &&
      !function.getResultAttr(output.getOperandNumber(), wideAttrName))
    return narrow;
  remarkNote(function.getLoc(), "wide",
             "the output '" + name +
                 "' keeps its type: it is a loss, or too large");
  return elementOf(output.get());
}

/// A branch that passes state on takes its new type, and so stays in place.
static void followState(scf::IfOp branch,
                        DenseMap<OpOperand *, Type> &declared) {
  for (OpResult result : branch.getResults()) {
    auto state = dyn_cast<BlockArgument>(
        branch.elseYield().getOperand(result.getResultNumber()));
    if (!state || !getTiedResult(state) || !isCastable(state))
      continue;
    result.setType(state.getType());
    for (scf::YieldOp yield : {branch.thenYield(), branch.elseYield()})
      declared[&yield->getOpOperand(result.getResultNumber())] =
          elementOf(state);
  }
}

void AutocastLowering::lower(AutocastOp region, bool narrowsInterface) {
  narrow = region.getNarrowType();
  const llvm::fltSemantics &semantics =
      cast<FloatType>(narrow).getFloatSemantics();
  largest = APFloat::getLargest(semantics).convertToDouble();
  smallest = APFloat::getSmallestNormalized(semantics).convertToDouble();

  // What is no tensor op takes its operands in the types that it had.
  SmallVector<Operation *> ops;
  DenseMap<OpOperand *, Type> declared;
  region.getBody()->walk<WalkOrder::PreOrder>([&](Operation *op) {
    ops.push_back(op);
    for (OpOperand &operand : op->getOpOperands())
      if (isCastable(operand.get()))
        declared[&operand] = elementOf(operand.get());
  });
  if (narrowsInterface) {
    narrowInputs();
    for (OpOperand &output : region.getBody()->getTerminator()->getOpOperands())
      if (isCastable(output.get()))
        declared[&output] = chooseOutputType(output);
  }
  for (Operation *op : ops) {
    bool mixesF64 = llvm::any_of(op->getOperandTypes(), [](Type type) {
      return getElementTypeOrSelf(type).isF64();
    });
    if (hasShapeRule(op) && !mixesF64) {
      lower(op);
      continue;
    }
    if (auto branch = dyn_cast<scf::IfOp>(op); branch && narrowsInterface)
      followState(branch, declared);
    for (OpOperand &operand : op->getOpOperands())
      if (Type element = declared.lookup(&operand);
          element && !isa<tensor::DimOp>(op))
        convert(operand, element);
  }
  remarkNote(function.getLoc(), "autocast",
             Twine(products) +
                 (products == 1 ? " product in " : " products in ") +
                 (narrow.isF16() ? "f16" : "bf16"));
}

namespace {
struct LowerAutocastPass
    : weft::impl::WeftLowerAutocastBase<LowerAutocastPass> {
  using Base::Base;

  void runOnOperation() override {
    func::FuncOp function = getOperation();
    auto regions = llvm::to_vector(function.getOps<AutocastOp>());
    if (regions.empty())
      return;
    if (narrowsInterface &&
        (regions.size() > 1 ||
         !llvm::equal(regions[0].getResults(),
                      function.front().getTerminator()->getOperands()))) {
      emitError(function.getLoc(),
                "to narrow the inputs and outputs, one autocast region must "
                "give all the function's results");
      return signalPassFailure();
    }
    AutocastLowering lowering(function, keepsWeights);
    for (AutocastOp region : regions)
      lowering.lower(region, narrowsInterface);
    llvm::for_each(regions, inlineRegion);
    updateType(function);
    normalize(function);
  }
};
} // namespace
