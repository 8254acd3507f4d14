//===- KernelCode.cpp - Generated kernels, from linalg to LLVM IR ---------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "KernelCode.h"
#include "Erf.h"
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

using namespace mlir;
using namespace mlir::weft;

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

func::FuncOp native::copyKernel(func::FuncOp kernel, StringRef name,
                                unsigned addedCount) {
  func::FuncOp body = kernel.clone();
  body.setName(name);
  body->removeAttr(exec::kernelAttrName);
  for (unsigned i = 0; i < addedCount; ++i)
    (void)body.insertArgument(body.getNumArguments(),
                              IndexType::get(body.getContext()), {},
                              body.getLoc());
  return body;
}

std::unique_ptr<llvm::Module>
native::translateKernels(ModuleOp module, llvm::LLVMContext &llvmContext,
                         function_ref<LogicalResult(ModuleOp)> distribute) {
  MLIRContext *context = module.getContext();
  PassManager toLoops(context);
  toLoops.addPass(bufferization::createOneShotBufferizePass());
  toLoops.addPass(createConvertLinalgToParallelLoopsPass());
  toLoops.addPass(createCanonicalizerPass());
  toLoops.addPass(createCSEPass());
  toLoops.addPass(createCanonicalizerPass());
  if (failed(toLoops.run(module)) || failed(distribute(module)))
    return nullptr;

  // These f32 approximations vectorise. Other functions are calls to libm.
  RewritePatternSet patterns(context);
  populateMathPolynomialApproximationPatterns(patterns, [](StringRef name) {
    return name == math::ExpOp::getOperationName() ||
           name == math::TanhOp::getOperationName();
  });
  native::populateErfPattern(patterns);
  arith::populateExpandBFloat16Patterns(patterns);
  if (failed(applyPatternsGreedily(module, std::move(patterns))))
    return nullptr;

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
  return succeeded(toLLVM.run(module))
             ? translateModuleToLLVMIR(module, llvmContext, "model")
             : nullptr;
}

void native::callKernel(
    llvm::IRBuilderBase &b, llvm::Function *body,
    function_ref<llvm::Value *(unsigned, llvm::Type *)> getWord,
    ArrayRef<llvm::Value *> added) {
  body->setLinkage(llvm::GlobalValue::InternalLinkage);
  SmallVector<llvm::Value *> arguments;
  for (unsigned word = 0; arguments.size() + added.size() < body->arg_size();
       ++word) {
    llvm::Type *type = body->getArg(arguments.size())->getType();
    arguments.push_back(getWord(word, type));
    if (!type->isPointerTy())
      continue;
    // A memref has a second pointer, which is the one in use, and an offset. No
    // kernel writes to a buffer that it reads through another argument.
    body->addParamAttr(arguments.size(), llvm::Attribute::NoAlias);
    arguments.append({arguments.back(), b.getInt64(0)});
  }
  llvm::append_range(arguments, added);
  b.CreateCall(body, arguments);
}
