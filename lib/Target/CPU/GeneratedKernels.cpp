//===- GeneratedKernels.cpp - From linalg to threaded loops ---------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "GeneratedKernels.h"

#include "mlir/Conversion/AffineToStandard/AffineToStandard.h"
#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/FuncToLLVM/ConvertFuncToLLVMPass.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/MathToLibm/MathToLibm.h"
#include "mlir/Conversion/MemRefToLLVM/MemRefToLLVM.h"
#include "mlir/Conversion/ReconcileUnrealizedCasts/ReconcileUnrealizedCasts.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Conversion/UBToLLVM/UBToLLVM.h"
#include "mlir/Dialect/Arith/Transforms/BufferizableOpInterfaceImpl.h"
#include "mlir/Dialect/Arith/Transforms/Passes.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Bufferization/Transforms/Passes.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Linalg/Passes.h"
#include "mlir/Dialect/Linalg/Transforms/BufferizableOpInterfaceImpl.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Math/Transforms/Passes.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/Transforms/BufferizableOpInterfaceImpl.h"
#include "mlir/Dialect/Tensor/Transforms/BufferizableOpInterfaceImpl.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "mlir/Transforms/Passes.h"
#include "weft/Exec/Ops.h"
#include "weft/Target/CPU/Compile.h"
#include "llvm/IR/IRBuilder.h"

using namespace mlir;
using namespace mlir::weft;

/// A kernel's body also takes the worker's index, their count and the `Worker`.
static constexpr unsigned workerParameters = 3;

static std::string getBodyName(StringRef kernel) {
  return (kernel + "_body").str();
}

void weft::registerNativeDialects(DialectRegistry &registry) {
  registry.insert<bufferization::BufferizationDialect, exec::ExecDialect,
                  linalg::LinalgDialect, math::MathDialect,
                  memref::MemRefDialect>();
  arith::registerBufferizableOpInterfaceExternalModels(registry);
  linalg::registerBufferizableOpInterfaceExternalModels(registry);
  scf::registerBufferizableOpInterfaceExternalModels(registry);
  tensor::registerBufferizableOpInterfaceExternalModels(registry);
  registerBuiltinDialectTranslation(registry);
  registerLLVMDialectTranslation(registry);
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

static LogicalResult lowerKernels(ModuleOp module) {
  MLIRContext *context = module.getContext();
  PassManager toLoops(context);
  toLoops.addPass(bufferization::createOneShotBufferizePass());
  toLoops.addPass(createConvertLinalgToParallelLoopsPass());
  toLoops.addPass(createCanonicalizerPass());
  toLoops.addPass(createCSEPass());
  toLoops.addPass(createCanonicalizerPass());
  if (failed(toLoops.run(module)))
    return failure();

  auto kernels = llvm::to_vector(module.getOps<func::FuncOp>());
  auto b = ImplicitLocOpBuilder::atBlockEnd(module.getLoc(), module.getBody());
  auto barrier = func::FuncOp::create(b, "weftBarrier",
                                      b.getFunctionType(b.getIndexType(), {}));
  barrier.setPrivate();
  for (func::FuncOp kernel : kernels)
    shareWork(kernel, barrier);

  // These f32 approximations vectorise. Upstream's sine and cosine lose too
  // much on the large angles of late positions, so those stay calls to libm.
  RewritePatternSet patterns(context);
  populateMathPolynomialApproximationPatterns(patterns, [](StringRef name) {
    return name == math::ExpOp::getOperationName() ||
           name == math::TanhOp::getOperationName() ||
           name == math::ErfOp::getOperationName();
  });
  arith::populateExpandBFloat16Patterns(patterns);
  if (failed(applyPatternsGreedily(module, std::move(patterns))))
    return failure();

  PassManager toLLVM(context);
  toLLVM.addPass(createLowerAffinePass());
  toLLVM.addPass(createSCFToControlFlowPass());
  toLLVM.addPass(createConvertMathToLLVMPass());
  toLLVM.addPass(createConvertMathToLibmPass());
  toLLVM.addPass(createFinalizeMemRefToLLVMConversionPass());
  toLLVM.addPass(createArithToLLVMConversionPass());
  toLLVM.addPass(createConvertFuncToLLVMPass());
  toLLVM.addPass(createConvertControlFlowToLLVMPass());
  toLLVM.addPass(createUBToLLVMConversionPass());
  toLLVM.addPass(createReconcileUnrealizedCastsPass());
  return toLLVM.run(module);
}

/// Defines `name` to call its body with arguments taken from an array of words.
static void addEntry(llvm::Module &module, StringRef name) {
  llvm::IRBuilder<> b(module.getContext());
  llvm::Function *body = module.getFunction(getBodyName(name));
  body->setLinkage(llvm::GlobalValue::InternalLinkage);
  auto *entry = llvm::Function::Create(
      llvm::FunctionType::get(b.getVoidTy(), {b.getPtrTy(), b.getPtrTy()},
                              false),
      llvm::GlobalValue::InternalLinkage, name, module);
  b.SetInsertPoint(llvm::BasicBlock::Create(b.getContext(), "", entry));
  auto loadWord = [&](llvm::Value *array, unsigned index, llvm::Type *type) {
    return b.CreateLoad(type,
                        b.CreateConstGEP1_64(b.getInt64Ty(), array, index));
  };

  SmallVector<llvm::Value *> arguments;
  for (unsigned word = 0;
       arguments.size() + workerParameters < body->arg_size(); ++word) {
    llvm::Type *type = body->getArg(arguments.size())->getType();
    arguments.push_back(loadWord(entry->getArg(0), word, type));
    if (!type->isPointerTy())
      continue;
    // A memref has a second pointer, which is the one in use, and an offset. No
    // kernel writes to a buffer that it reads through another argument.
    body->addParamAttr(arguments.size(), llvm::Attribute::NoAlias);
    arguments.append({arguments.back(), b.getInt64(0)});
  }
  llvm::Value *worker = entry->getArg(1);
  arguments.append({loadWord(worker, 0, b.getInt64Ty()),
                    loadWord(worker, 1, b.getInt64Ty()),
                    b.CreatePtrToInt(worker, b.getInt64Ty())});
  b.CreateCall(body, arguments);
  b.CreateRetVoid();
}

std::unique_ptr<llvm::Module>
cpu::translateKernels(ModuleOp program, llvm::LLVMContext &context) {
  OwningOpRef<ModuleOp> bodies = ModuleOp::create(program.getLoc());
  SmallVector<StringRef> names;
  for (func::FuncOp kernel : program.getOps<func::FuncOp>()) {
    if (!kernel->hasAttr(exec::kernelAttrName))
      continue;
    names.push_back(kernel.getName());
    func::FuncOp body = kernel.clone();
    body.setName(getBodyName(kernel.getName()));
    body->removeAttr(exec::kernelAttrName);
    for (unsigned i = 0; i < workerParameters; ++i)
      (void)body.insertArgument(body.getNumArguments(),
                                IndexType::get(body.getContext()), {},
                                body.getLoc());
    bodies->push_back(body);
  }
  if (failed(lowerKernels(*bodies)))
    return nullptr;
  std::unique_ptr<llvm::Module> code =
      translateModuleToLLVMIR(*bodies, context, "model");
  if (code)
    for (StringRef name : names)
      addEntry(*code, name);
  return code;
}
