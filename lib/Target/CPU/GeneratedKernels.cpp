//===- GeneratedKernels.cpp - From linalg to threaded loops ---------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "GeneratedKernels.h"

#include "../Native/KernelCode.h"
#include "Sine.h"
#include "mlir/Transforms/WalkPatternRewriteDriver.h"
#include "weft/Exec/Ops.h"

using namespace mlir;
using namespace mlir::weft;

/// A kernel's body also takes the worker's index, their count and the `Worker`.
static constexpr unsigned workerParameters = 3;

static std::string getBodyName(StringRef kernel) {
  return (kernel + "_body").str();
}

/// Replaces `nest` by one worker's share of it. The innermost loop stays whole,
/// for LLVM to vectorise, unless it is the only one.
static void shareNest(scf::ParallelOp nest, Value worker, Value workers) {
  ImplicitLocOpBuilder b(nest.getLoc(), nest);
  ValueRange sizes = nest.getUpperBound();
  size_t shared = std::max<size_t>(sizes.size() - 1, 1);
  Value zero = arith::ConstantIndexOp::create(b, 0),
        one = arith::ConstantIndexOp::create(b, 1);
  Value total = one;
  for (Value size : sizes.take_front(shared))
    total = arith::MulIOp::create(b, total, size);
  auto getBound = [&](Value index) -> Value {
    return arith::DivUIOp::create(b, arith::MulIOp::create(b, total, index),
                                  workers);
  };
  Value begin = getBound(worker),
        end = getBound(arith::AddIOp::create(b, worker, one));
  auto loop = scf::ForOp::create(b, begin, end, one);
  b.setInsertionPointToStart(loop.getBody());

  SmallVector<Value> position(sizes.size(), loop.getInductionVar());
  for (size_t axis = shared - 1; axis > 0; --axis) {
    position[axis - 1] = arith::DivUIOp::create(b, position[axis], sizes[axis]);
    position[axis] = arith::RemUIOp::create(b, position[axis], sizes[axis]);
  }
  if (shared < sizes.size()) {
    loop = scf::ForOp::create(b, zero, sizes.back(), one);
    position.back() = loop.getInductionVar();
  }
  IRRewriter rewriter(b);
  rewriter.eraseOp(nest.getBody()->getTerminator());
  rewriter.inlineBlockBefore(nest.getBody(), loop.getBody()->getTerminator(),
                             position);
  rewriter.eraseOp(nest);
}

/// Shares the parallel loop nests among the workers, and leaves whatever else
/// touches memory to the first of them.
static void shareWork(func::FuncOp kernel, func::FuncOp barrier) {
  ValueRange parameters = kernel.getArguments().take_back(workerParameters);
  Value worker = parameters[0], workers = parameters[1],
        address = parameters[2];
  ImplicitLocOpBuilder b(kernel.getLoc(), kernel);
  Block &body = kernel.front();
  auto effects =
      llvm::filter_to_vector(llvm::make_pointer_range(body), [](Operation *op) {
        return !isMemoryEffectFree(op);
      });
  if (llvm::all_of(effects, llvm::IsaPred<scf::ParallelOp>)) {
    for (auto [index, nest] : llvm::enumerate(effects)) {
      b.setInsertionPoint(nest);
      if (index > 0)
        func::CallOp::create(b, barrier, address);
      shareNest(cast<scf::ParallelOp>(nest), worker, workers);
    }
    return;
  }
  b.setInsertionPointToStart(&body);
  Value isFirst = arith::CmpIOp::create(b, arith::CmpIPredicate::eq, worker,
                                        arith::ConstantIndexOp::create(b, 0));
  auto guard = scf::IfOp::create(b, isFirst, /*withElseRegion=*/false);
  Block *guarded = guard.thenBlock();
  guarded->getOperations().splice(guarded->begin(), body.getOperations(),
                                  std::next(guard->getIterator()),
                                  body.getTerminator()->getIterator());
}

static LogicalResult shareKernels(ModuleOp module) {
  auto kernels = llvm::to_vector(module.getOps<func::FuncOp>());
  auto b = ImplicitLocOpBuilder::atBlockEnd(module.getLoc(), module.getBody());
  auto barrier = func::FuncOp::create(b, "weftBarrier",
                                      b.getFunctionType(b.getIndexType(), {}));
  barrier.setPrivate();
  for (func::FuncOp kernel : kernels)
    shareWork(kernel, barrier);
  return success();
}

/// Defines `name` to call its body with arguments taken from an array of words.
static void addEntry(llvm::Module &module, StringRef name) {
  llvm::IRBuilder<> b(module.getContext());
  llvm::Function *body = module.getFunction(getBodyName(name));
  auto *entry = llvm::Function::Create(
      llvm::FunctionType::get(b.getVoidTy(), {b.getPtrTy(), b.getPtrTy()},
                              false),
      llvm::GlobalValue::InternalLinkage, name, module);
  b.SetInsertPoint(llvm::BasicBlock::Create(b.getContext(), "", entry));
  auto loadWord = [&](llvm::Value *array, unsigned index, llvm::Type *type) {
    return b.CreateLoad(type,
                        b.CreateConstGEP1_64(b.getInt64Ty(), array, index));
  };
  llvm::Value *worker = entry->getArg(1);
  native::callKernel(b, body,
                     [&](unsigned word, llvm::Type *type) {
                       return loadWord(entry->getArg(0), word, type);
                     },
                     {loadWord(worker, 0, b.getInt64Ty()),
                      loadWord(worker, 1, b.getInt64Ty()),
                      b.CreatePtrToInt(worker, b.getInt64Ty())});
  b.CreateRetVoid();
}

std::unique_ptr<llvm::Module> cpu::translateKernels(ModuleOp program,
                                                    llvm::LLVMContext &context,
                                                    bool expandsSines) {
  OwningOpRef<ModuleOp> bodies = ModuleOp::create(program.getLoc());
  SmallVector<StringRef> names;
  for (func::FuncOp kernel : program.getOps<func::FuncOp>())
    if (kernel->hasAttr(exec::kernelAttrName))
      bodies->push_back(native::copyKernel(
          kernel, getBodyName(names.emplace_back(kernel.getName())),
          workerParameters));
  RewritePatternSet patterns(program.getContext());
  if (expandsSines)
    populateSinePatterns(patterns);
  walkAndApplyPatterns(*bodies, std::move(patterns));
  std::unique_ptr<llvm::Module> code =
      native::translateKernels(*bodies, context, shareKernels);
  if (code)
    for (StringRef name : names)
      addEntry(*code, name);
  return code;
}
