//===- PTX.cpp - A model's entries, as PTX --------------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "../Native/Machine.h"
#include "DeviceCode.h"
#include "weft/Support/Embed.h"
#include "llvm/Bitcode/BitcodeReader.h"
#include "llvm/IR/DiagnosticInfo.h"
#include "llvm/IR/DiagnosticPrinter.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/Linker/Linker.h"
#include "llvm/Support/MemoryBuffer.h"

using namespace mlir;
using namespace mlir::weft;

WEFT_EMBED(DeviceKernels, WEFT_DEVICE_KERNELS)
WEFT_EMBED(DeviceMath, WEFT_DEVICE_MATH)

static void linkNeeded(llvm::Module &code, StringRef bitcode) {
  // The reader wants whole words, aligned.
  std::unique_ptr<llvm::Module> library =
      llvm::cantFail(llvm::getOwningLazyBitcodeModule(
          llvm::MemoryBuffer::getMemBufferCopy(bitcode), code.getContext()));
  library->setTargetTriple(code.getTargetTriple());
  library->setDataLayout(code.getDataLayout());
  llvm::Linker::linkModules(code, std::move(library),
                            llvm::Linker::LinkOnlyNeeded);
}

/// Returns the name in C of the function that `op` needs and a GPU lacks, or
/// nothing. Keep these in step with lib/Runtime/CUDA/CMakeLists.txt.
static StringRef getLibraryFunction(llvm::Instruction &op) {
  // The instruction for it loses the digits of a large quotient.
  if (op.getOpcode() == llvm::Instruction::FRem)
    return "fmod";
  auto *call = dyn_cast<llvm::CallInst>(&op);
  StringRef name = call && call->getCalledFunction()
                       ? call->getCalledFunction()->getName()
                       : "";
  name.consume_front("llvm.");
  for (StringRef known :
       {"atan", "cos", "erf", "exp", "log", "pow", "sin", "tanh"})
    if (StringRef rest = name;
        rest.consume_front(known) &&
        llvm::is_contained({"", "f", ".f32", ".f64"}, rest))
      return known;
  return "";
}

/// libclc has them as overloads of OpenCL's.
static void callLibraryFunctions(llvm::Module &code) {
  for (llvm::Function &function : code) {
    for (llvm::Instruction &op :
         llvm::make_early_inc_range(llvm::instructions(function))) {
      StringRef name = getLibraryFunction(op);
      if (name.empty())
        continue;
      auto *call = dyn_cast<llvm::CallInst>(&op);
      SmallVector<llvm::Value *> operands(call ? call->args() : op.operands());
      llvm::Type *type = op.getType();
      llvm::IRBuilder<> b(&op);
      // libclc's power overflows on the way for larger exponents, which all
      // give the same.
      if (name == "pow")
        operands[1] = b.CreateMaximum(
            b.CreateMinimum(operands[1], llvm::ConstantFP::get(type, 0x1p64)),
            llvm::ConstantFP::get(type, -0x1p64));
      std::string mangled = llvm::formatv(
          "_Z{0}{1}{2}", name.size(), name,
          std::string(operands.size(), type->isFloatTy() ? 'f' : 'd'));
      auto *signature = llvm::FunctionType::get(
          type, SmallVector<llvm::Type *>(operands.size(), type), false);
      op.replaceAllUsesWith(
          b.CreateCall(code.getOrInsertFunction(mangled, signature), operands));
      op.eraseFromParent();
    }
  }
}

static void internalize(llvm::Module &code,
                        llvm::Attribute::AttrKind inlining) {
  for (llvm::GlobalObject &global : code.global_objects()) {
    auto *function = dyn_cast<llvm::Function>(&global);
    if (global.isDeclaration() ||
        (function &&
         function->getCallingConv() == llvm::CallingConv::PTX_Kernel))
      continue;
    global.setLinkage(llvm::GlobalValue::InternalLinkage);
    global.setComdat(nullptr);
    if (!function)
      continue;
    for (StringRef name : {"target-cpu", "target-features", "frame-pointer"})
      function->removeFnAttr(name);
    function->addFnAttr(inlining);
  }
}

Expected<std::string> cuda::compileToPTX(llvm::Module &code,
                                         llvm::TargetMachine &machine) {
  // LLVM would print a warning for a loop whose length only a run tells.
  code.getContext().setDiagnosticHandlerCallBack(
      [](const llvm::DiagnosticInfo *info, void *) {
        if (info->getSeverity() != llvm::DS_Error)
          return;
        llvm::DiagnosticPrinterRawOStream printer(llvm::errs());
        info->print(printer);
        llvm::reportFatalInternalError("LLVM cannot compile a kernel");
      });
  code.setTargetTriple(machine.getTargetTriple());
  code.setDataLayout(machine.createDataLayout());
  linkNeeded(code, getDeviceKernels());
  internalize(code, llvm::Attribute::AlwaysInline);
  // The constants go in first, so that nothing is spent on the cases that they
  // rule out. That shows which generated functions are called.
  native::optimize(code, machine, "function(sroa),always-inline,globaldce");
  for (int round = 0; round < 3; ++round)
    native::optimize(code, machine,
                     "function(sroa,sccp,simplifycfg),always-inline");
  callLibraryFunctions(code);
  linkNeeded(code, getDeviceMath());
  internalize(code, llvm::Attribute::InlineHint);
  native::optimize(code, machine, "default<O3>");
  // The driver would take a missing table for zeros.
  for (llvm::GlobalValue &global : code.global_values())
    if (global.isDeclaration() && !global.use_empty() &&
        global.getName() != "weftShared" &&
        !global.getName().starts_with("llvm."))
      return makeError("the GPU's code needs '" + global.getName() +
                       "', which this build's libclc does not give");
  return native::emitCode(code, machine, llvm::CodeGenFileType::AssemblyFile);
}
