//===- Program.cpp - From a model to what a target runs -------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Exec/Program.h"

#include "Steps.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/IR/Verifier.h"
#include "weft/Dialect/Cleanup.h"
#include "weft/Dialect/Entry.h"
#include "weft/Dialect/Placement.h"
#include "weft/Exec/Signature.h"
#include "weft/Exec/Storage.h"
#include "weft/Runtime/Model.h"
#include "weft/Transforms/GraphRewriter.h"
#include "weft/Weights/Weights.h"

using namespace mlir;
using namespace mlir::weft;
using namespace mlir::weft::exec;

//===----------------------------------------------------------------------===//
// Passes
//===----------------------------------------------------------------------===//

LogicalResult exec::refuseOpaqueOps(ModuleOp module) {
  llvm::MapVector<StringRef, SmallVector<OpaqueOp>> byOperator;
  module.walk([&](OpaqueOp op) {
    // One that merely follows a tensor of an unknown type may well be known.
    StringRef name = op.getOperatorName();
    if (llvm::none_of(op.getInputs().getTypes(), llvm::IsaPred<NoneType>) ||
        name.contains("Sequence") || name == "Loop" ||
        (name.contains('.') && !name.starts_with("com.microsoft.")))
      byOperator[name].push_back(op);
  });
  for (auto &[name, ops] : byOperator) {
    auto places =
        llvm::map_to_vector(ops, [](OpaqueOp op) { return op.getLoc(); });
    InFlightDiagnostic error =
        emitError(FusedLoc::get(module.getContext(), places), "the operator ")
        << name << " is not supported in native code";
    if (name == "If")
      error << ", where its branches give sequences or different ranks";
    if (ops.size() > 1)
      error << " (" << ops.size() << " nodes)";
  }
  return success(byOperator.empty());
}

static LogicalResult prepare(ModuleOp module, const Target &target) {
  if (failed(refuseOpaqueOps(module)))
    return failure();
  SmallVector<func::FuncOp> functions = getTensorFunctions(module);
  for (func::FuncOp function : functions) {
    inlineRegions(function);
    if (failed(stateAssumptions(function)))
      return failure();
  }
  target.prepare(functions);
  return success();
}

namespace {
struct Step {
  StringRef argument, description;
  LogicalResult (*run)(ModuleOp, const Target &);
};

constexpr Step steps[] = {
    {"weft-prepare-for-target",
     "Decompose what has no kernel, and choose types", prepare},
    {"weft-form-dispatches", "Group ops into kernels",
     [](ModuleOp module, const Target &target) {
       formDispatches(module, target);
       return success();
     }},
    {"weft-lower-dispatches",
     "Replace tensors by buffers, and dispatches by launches", lowerDispatches},
    {"weft-plan-memory", "Give buffers their slots, and constants their places",
     [](ModuleOp module, const Target &) {
       planMemory(module);
       return success();
     }},
};

class StepPass : public PassWrapper<StepPass, OperationPass<ModuleOp>> {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(StepPass)

  StepPass(const Step &step, std::shared_ptr<const Target> target)
      : step(step), target(std::move(target)) {}

  StringRef getName() const override { return step.argument; }
  StringRef getArgument() const override { return step.argument; }
  StringRef getDescription() const override { return step.description; }

  void getDependentDialects(DialectRegistry &registry) const override {
    registry.insert<bufferization::BufferizationDialect, ExecDialect,
                    linalg::LinalgDialect, math::MathDialect,
                    memref::MemRefDialect, WeftDialect>();
  }

  void runOnOperation() override {
    if (failed(step.run(getOperation(), *target)))
      signalPassFailure();
  }

private:
  const Step &step;
  std::shared_ptr<const Target> target;
};
} // namespace

void exec::registerPasses(
    const std::function<std::shared_ptr<const Target>()> &getTarget) {
  for (const Step &step : steps)
    registerPass([&step, getTarget] {
      return std::make_unique<StepPass>(step, getTarget());
    });
}

//===----------------------------------------------------------------------===//
// The whole
//===----------------------------------------------------------------------===//

static void addDefaults(func::FuncOp entry, ModuleOp module) {
  auto builder = OpBuilder::atBlockEnd(module.getBody());
  Location loc = builder.getUnknownLoc();
  auto function = func::FuncOp::create(builder, loc, defaultsName,
                                       builder.getFunctionType({}, {}));
  function->setAttr(hostAttrName, builder.getUnitAttr());
  builder.setInsertionPointToEnd(function.addEntryBlock());
  SmallVector<Value> values;
  for (BlockArgument input : entry.getArguments())
    if (ElementsAttr value = getDefault(input))
      values.push_back(createConstant(builder, loc, value));
  func::ReturnOp::create(builder, loc, values);
  updateType(function);
}

static std::string getStretchName(size_t index) {
  return "stretch" + std::to_string(index);
}

static void gatherStretches(Program &program) {
  int64_t shards = std::max<int64_t>(getShardCount(program.entry), 1);
  for (auto [index, stretch] : llvm::enumerate(program.outline.stretches)) {
    if (stretch.stage && program.onlyRank &&
        *stretch.stage != *program.onlyRank / shards)
      continue;
    func::FuncOp body = *stretch.module->getOps<func::FuncOp>().begin();
    body->moveBefore(program.module->getBody(), program.module->end());
    body.setName(getStretchName(index));
    if (stretch.stage)
      body->setAttr(stageAttrName,
                    Builder(body).getI64IntegerAttr(*stretch.stage));
  }
}

FailureOr<Program>
exec::lowerToExec(ModuleOp model, const std::shared_ptr<const Target> &target,
                  std::optional<int64_t> onlyRank,
                  function_ref<LogicalResult(PassManager &)> configure) {
  MLIRContext *context = model.getContext();
  context->loadDialect<ExecDialect>();
  Program program;
  program.source = model.clone();
  if (failed(inlineCalls(*program.source)))
    return failure();
  FailureOr<func::FuncOp> entry = findEntry(*program.source);
  if (failed(entry) ||
      failed(emitIfError(model.getLoc(), checkWeightsPresent(model))))
    return failure();
  if ((*entry)->hasAttr(shardAttrName))
    return emitError(entry->getLoc(),
                     "native code is one library for all ranks; "
                     "compile the model that was written without --rank");
  moveOptionalInputsLast(program.entry = *entry);
  FailureOr<Outline> outline = outlineStages(*entry);
  if (failed(outline))
    return failure();
  program.outline = std::move(*outline);
  if (int64_t ranks = getShardCount(*entry) * getStageCount(*entry);
      onlyRank && ranks > 0)
    program.onlyRank = *onlyRank % ranks;

  addProperties(*entry, WEFT_SOURCE, describeSource(*entry));
  program.module = ModuleOp::create(model.getLoc());
  if (Attribute version = model->getAttr(versionAttrName))
    program.module.get()->setAttr(versionAttrName, version);
  if (llvm::any_of(entry->getArguments(), getDefault))
    addDefaults(*entry, *program.module);
  gatherStretches(program);

  PassManager passes(context);
  // A deep model is large, so it is verified only once.
  passes.enableVerifier(false);
  for (const Step &step : steps)
    passes.addPass(std::make_unique<StepPass>(step, target));
  if ((configure && failed(configure(passes))) ||
      failed(passes.run(*program.module)) || failed(verify(*program.module)))
    return failure();
  SymbolTable symbols(*program.module);
  for (size_t index : llvm::seq(program.outline.stretches.size()))
    program.stretches.push_back(
        symbols.lookup<func::FuncOp>(getStretchName(index)));
  return program;
}

LogicalResult exec::writeProgram(const Program &program, const Target &target,
                                 StringRef path) {
  if (failed(target.link(program, path)))
    return failure();
  return emitIfError(program.entry->getLoc(),
                     appendWeights(program, target, path));
}
