//===- DeviceCode.cpp - A model's entries, as LLVM IR ---------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "DeviceCode.h"
#include "../Native/KernelCode.h"
#include "Arguments.h"
#include "mlir/Conversion/GPUToNVVM/GPUToNVVMPass.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Target/LLVMIR/Dialect/NVVM/NVVMToLLVMIRTranslation.h"
#include "mlir/Transforms/DialectConversion.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/IR/IntrinsicsNVPTX.h"

using namespace mlir;
using namespace mlir::weft;
using namespace mlir::weft::cuda;

/// A generated kernel is either launched, or called for single elements.
static constexpr llvm::StringLiteral launchedSuffix = "_grid",
                                     calledSuffix = "_scalar";
static constexpr unsigned globalAddressSpace = 1;

//===----------------------------------------------------------------------===//
// Generated kernels
//===----------------------------------------------------------------------===//

/// Gives each thread one position of the kernel's loop nest. The last parameter
/// is the number of its block.
static void mapToThreads(func::FuncOp kernel) {
  Block &body = kernel.front();
  auto effects =
      llvm::filter_to_vector(llvm::make_pointer_range(body), [](Operation *op) {
        return !isMemoryEffectFree(op);
      });
  auto nest = effects.size() == 1 ? dyn_cast<scf::ParallelOp>(effects.front())
                                  : nullptr;
  ImplicitLocOpBuilder b(kernel.getLoc(), nest ? nest : &body.front());
  Value first =
      arith::MulIOp::create(b, body.getArguments().back(),
                            arith::ConstantIndexOp::create(b, abi::blockSize));
  Value item = arith::AddIOp::create(
      b, first, gpu::ThreadIdOp::create(b, gpu::Dimension::x));
  ValueRange sizes = nest ? ValueRange(nest.getUpperBound()) : ValueRange();
  Value total = arith::ConstantIndexOp::create(b, 1);
  for (Value size : sizes)
    total = arith::MulIOp::create(b, total, size);
  auto guard = scf::IfOp::create(
      b, arith::CmpIOp::create(b, arith::CmpIPredicate::ult, item, total),
      /*withElseRegion=*/false);
  Block *guarded = guard.thenBlock();
  if (!nest)
    return guarded->getOperations().splice(
        guarded->begin(), body.getOperations(), std::next(guard->getIterator()),
        body.getTerminator()->getIterator());

  b.setInsertionPointToStart(guarded);
  SmallVector<Value> position(sizes.size(), item);
  for (size_t axis = sizes.size() - 1; axis > 0; --axis) {
    position[axis - 1] = arith::DivUIOp::create(b, position[axis], sizes[axis]);
    position[axis] = arith::RemUIOp::create(b, position[axis], sizes[axis]);
  }
  IRRewriter rewriter(b);
  rewriter.eraseOp(nest.getBody()->getTerminator());
  rewriter.inlineBlockBefore(nest.getBody(), guarded->getTerminator(),
                             position);
  rewriter.eraseOp(nest);
}

static LogicalResult distribute(ModuleOp module) {
  for (auto kernel : module.getOps<func::FuncOp>())
    if (kernel.getName().ends_with(launchedSuffix))
      mapToThreads(kernel);
  MLIRContext *context = module.getContext();
  LLVMTypeConverter types(context);
  RewritePatternSet patterns(context);
  populateGpuToNVVMConversionPatterns(types, patterns);
  // The other patterns would call NVIDIA's libdevice, which comes with a
  // toolkit.
  ConversionTarget target(*context);
  target.addIllegalDialect<gpu::GPUDialect>();
  target.markUnknownOpDynamicallyLegal([](Operation *) { return true; });
  return applyPartialConversion(module, target, std::move(patterns));
}

static std::unique_ptr<llvm::Module>
translateGenerated(ModuleOp program, const Entries &entries,
                   llvm::LLVMContext &context) {
  DialectRegistry registry;
  registry.insert<gpu::GPUDialect>();
  registerNVVMDialectTranslation(registry);
  program.getContext()->appendDialectRegistry(registry);
  program.getContext()->loadAllAvailableDialects();

  OwningOpRef<ModuleOp> bodies = ModuleOp::create(program.getLoc());
  SymbolTable symbols(program);
  llvm::StringSet<> names;
  auto add = [&](StringRef name, StringRef suffix) {
    auto kernel = symbols.lookup<func::FuncOp>(name);
    if (std::string copy = (name + suffix).str();
        kernel && names.insert(copy).second)
      bodies->push_back(
          native::copyKernel(kernel, copy, suffix == launchedSuffix));
  };
  for (const Entry &entry : entries.entries) {
    for (const Part &part : entry.parts) {
      add(part.kernel, launchedSuffix);
      for (const Word &word : part.words)
        if (word.kind == Word::Function)
          add(word.function, calledSuffix);
    }
  }
  return native::translateKernels(*bodies, context, distribute);
}

//===----------------------------------------------------------------------===//
// Entries
//===----------------------------------------------------------------------===//

/// Returns a `ScalarFunction` of weft/Runtime/CUDA.h.
static llvm::Function *getScalarFunction(llvm::Module &module,
                                         StringRef kernel) {
  if (llvm::Function *known = module.getFunction(kernel))
    return known;
  llvm::IRBuilder<> b(module.getContext());
  auto *function = llvm::Function::Create(
      llvm::FunctionType::get(b.getVoidTy(), b.getPtrTy(), false),
      llvm::GlobalValue::InternalLinkage, kernel, module);
  b.SetInsertPoint(llvm::BasicBlock::Create(b.getContext(), "", function));
  native::callKernel(
      b, module.getFunction((kernel + calledSuffix).str()),
      [&](unsigned word, llvm::Type *type) {
        return b.CreateLoad(
            type, b.CreateConstGEP1_64(type, function->getArg(0), word));
      },
      {});
  b.CreateRetVoid();
  return function;
}

namespace {
class EntryEmitter {
public:
  EntryEmitter(llvm::Module &module, bool simulates)
      : module(module), b(module.getContext()), simulates(simulates) {}
  void emit(const Entry &entry);

private:
  llvm::Value *load(int64_t place, llvm::Type *type);
  llvm::Value *getValue(const Word &word);
  void call(const Part &part, ArrayRef<llvm::Value *> words,
            llvm::Value *block);

  llvm::Module &module;
  llvm::IRBuilder<> b;
  bool simulates;
  llvm::Function *function = nullptr;
};
} // namespace

llvm::Value *EntryEmitter::load(int64_t place, llvm::Type *type) {
  llvm::LoadInst *word = b.CreateLoad(
      type, b.CreateConstGEP1_64(b.getInt64Ty(), function->getArg(0), place));
  word->setMetadata(llvm::LLVMContext::MD_invariant_load,
                    llvm::MDNode::get(b.getContext(), {}));
  return word;
}

llvm::Value *EntryEmitter::getValue(const Word &word) {
  switch (word.kind) {
  case Word::Constant:
    return b.getInt64(word.value);
  case Word::Number:
    return load(word.value, b.getInt64Ty());
  case Word::Address:
    // Loads that are known to be of global memory are faster.
    return b.CreateAddrSpaceCast(
        load(word.value, b.getPtrTy(simulates ? 0 : globalAddressSpace)),
        b.getPtrTy());
  case Word::Function:
    return getScalarFunction(module, word.function);
  }
  llvm_unreachable("a word of no kind");
}

void EntryEmitter::call(const Part &part, ArrayRef<llvm::Value *> words,
                        llvm::Value *block) {
  if (llvm::Function *body =
          module.getFunction(part.kernel + launchedSuffix.str()))
    return native::callKernel(
        b, body, [&](unsigned word, llvm::Type *) { return words[word]; },
        block);
  llvm::Value *arguments =
      llvm::IRBuilder<>(&function->front(), function->front().begin())
          .CreateAlloca(llvm::ArrayType::get(b.getInt64Ty(), words.size()));
  for (auto [place, word] : llvm::enumerate(words))
    b.CreateStore(word, b.CreateConstGEP1_64(b.getInt64Ty(), arguments, place));
  b.CreateCall(module.getOrInsertFunction(part.kernel, b.getVoidTy(),
                                          b.getPtrTy(), b.getInt64Ty(),
                                          b.getPtrTy()),
               {arguments, block, function->getArg(1)});
}

void EntryEmitter::emit(const Entry &entry) {
  function = llvm::Function::Create(
      llvm::FunctionType::get(b.getVoidTy(), {b.getPtrTy(), b.getPtrTy()},
                              false),
      simulates ? llvm::GlobalValue::InternalLinkage
                : llvm::GlobalValue::ExternalLinkage,
      entry.name, module);
  if (!simulates) {
    function->setCallingConv(llvm::CallingConv::PTX_Kernel);
    function->setConvergent();
    function->addFnAttr("nvvm.maxntid", std::to_string(abi::blockSize));
    // Shared memory limits such a kernel's blocks, so saving registers gains
    // nothing.
    if (entry.sharedBytes > abi::mostSharedBytes / 4)
      function->addFnAttr("nvvm.minctasm", "2");
  }
  auto addBlock = [&] {
    return llvm::BasicBlock::Create(b.getContext(), "", function);
  };
  b.SetInsertPoint(addBlock());
  static_assert(offsetof(abi::Status, failedCheck) == 0);
  llvm::Value *isRunning =
      b.CreateIsNull(b.CreateLoad(b.getInt32Ty(), function->getArg(1)));
  llvm::Value *block = b.CreateZExt(
      b.CreateIntrinsic(llvm::Intrinsic::nvvm_read_ptx_sreg_ctaid_x, {}),
      b.getInt64Ty());
  for (const Part &part : entry.parts) {
    llvm::Value *count = load(part.blocks, b.getInt64Ty());
    auto words = llvm::map_to_vector(
        part.words, [&](const Word &word) { return getValue(word); });
    llvm::BasicBlock *own = addBlock(), *next = addBlock();
    b.CreateCondBr(b.CreateAnd(isRunning, b.CreateICmpSLT(block, count)), own,
                   next);
    b.SetInsertPoint(own);
    call(part, words, block);
    b.CreateRetVoid();
    b.SetInsertPoint(next);
    block = b.CreateSub(block, count);
  }
  b.CreateRetVoid();
}

std::unique_ptr<llvm::Module>
cuda::translateEntries(ModuleOp program, const Entries &entries, bool simulates,
                       llvm::LLVMContext &context) {
  std::unique_ptr<llvm::Module> code =
      translateGenerated(program, entries, context);
  if (!code)
    return nullptr;
  for (const Entry &entry : entries.entries)
    if (!entry.parts.empty())
      EntryEmitter(*code, simulates).emit(entry);

  for (auto [intrinsic, standIn] :
       {std::pair(llvm::Intrinsic::nvvm_read_ptx_sreg_tid_x, "weftGetThread"),
        std::pair(llvm::Intrinsic::nvvm_read_ptx_sreg_ctaid_x,
                  "weftGetBlock")}) {
    llvm::Function *declared =
        llvm::Intrinsic::getDeclarationIfExists(code.get(), intrinsic);
    if (!simulates || !declared)
      continue;
    declared->replaceAllUsesWith(
        code->getOrInsertFunction(standIn, declared->getFunctionType())
            .getCallee());
    declared->eraseFromParent();
  }
  return code;
}
