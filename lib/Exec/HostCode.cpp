//===- HostCode.cpp - The function that makes the launches ----------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Exec/HostCode.h"

#include "weft/Exec/Record.h"
#include "weft/Runtime/ABI.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/IR/IRBuilder.h"

using namespace mlir;
using namespace mlir::weft;
using namespace mlir::weft::exec;
using llvm::BasicBlock;
namespace intrinsic = llvm::Intrinsic;

/// The runtime's first slot is the arena, and the late buffers' follow.
static constexpr int64_t arenaSlot = 0, firstLateSlot = 1;

namespace {
class HostEmitter {
public:
  explicit HostEmitter(llvm::Module &module)
      : module(module), b(module.getContext()) {}
  llvm::Function *run(func::FuncOp host);

private:
  void translate(Block &block);
  void translate(Operation *op);
  llvm::Value *compute(Operation *op);
  void translate(scf::IfOp op);
  void translate(scf::ForOp op);
  void translate(scf::WhileOp op);
  void translate(ArenaOp op);
  void reserve(AllocOp buffer, Value bytes);
  void storeArguments(ValueRange values);

  llvm::Value *get(Value value) { return values.at(value); }
  llvm::Value *getStart(Value buffer);
  llvm::Value *getAddress(Value view);
  llvm::Value *getKernel(StringRef name);
  llvm::Value *loadInputField(Value input, size_t offset);
  /// What a region takes or gives, and where a late buffer is, lie in
  /// variables.
  llvm::Value *getVariable(Value value);
  void store(ValueRange sources, ValueRange variables);
  void load(ValueRange variables);

  llvm::Value *call(StringRef name, llvm::Type *result,
                    SmallVector<llvm::Value *> arguments);
  llvm::Value *add(llvm::Value *lhs, llvm::Value *rhs) {
    return b.CreateBinaryIntrinsic(intrinsic::sadd_sat, lhs, rhs);
  }
  void failIfZero(llvm::Value *value);
  BasicBlock *addBlock() {
    return BasicBlock::Create(b.getContext(), "", main);
  }

  llvm::Module &module;
  llvm::IRBuilder<> b;
  llvm::Function *main = nullptr;
  BasicBlock *failure = nullptr;
  llvm::AllocaInst *words = nullptr;
  size_t mostWords = 1;
  SmallVector<llvm::Value *> arenaSlots;
  DenseMap<Value, llvm::Value *> values, variables;
  DenseSet<uint64_t> sizedOutputs;
};
} // namespace

//===----------------------------------------------------------------------===//
// Values
//===----------------------------------------------------------------------===//

llvm::Value *HostEmitter::getVariable(Value value) {
  llvm::Value *&variable = variables[value];
  if (!variable)
    variable = llvm::IRBuilder<>(&main->front(), main->front().begin())
                   .CreateAlloca(b.getInt64Ty());
  return variable;
}

void HostEmitter::store(ValueRange sources, ValueRange targets) {
  for (auto [source, target] : llvm::zip_equal(sources, targets))
    b.CreateStore(get(source), getVariable(target));
}

void HostEmitter::load(ValueRange targets) {
  for (Value target : targets)
    values[target] = b.CreateLoad(b.getInt64Ty(), getVariable(target));
}

llvm::Value *HostEmitter::loadInputField(Value input, size_t offset) {
  offset += cast<BlockArgument>(input).getArgNumber() * sizeof(WeftTensor);
  return b.CreateLoad(
      b.getPtrTy(),
      b.CreateConstGEP1_64(b.getInt8Ty(), main->getArg(1), offset));
}

/// Returns null for an op that gives no number.
llvm::Value *HostEmitter::compute(Operation *op) {
  auto operand = [&](unsigned index) { return get(op->getOperand(index)); };
  llvm::Type *i64 = b.getInt64Ty();
  return llvm::TypeSwitch<Operation *, llvm::Value *>(op)
      .Case([&](arith::ConstantOp constant) {
        auto real = dyn_cast<FloatAttr>(constant.getValue());
        return b.getInt(
            real ? real.getValue().bitcastToAPInt()
                 : cast<IntegerAttr>(constant.getValue()).getValue());
      })
      .Case([&](tensor::DimOp dim) {
        llvm::Value *shape =
            loadInputField(dim.getSource(), offsetof(WeftTensor, shape));
        return b.CreateLoad(i64, b.CreateGEP(i64, shape, operand(1)));
      })
      .Case([&](arith::AddIOp) { return add(operand(0), operand(1)); })
      .Case([&](arith::MulIOp) {
        return b.CreateIntrinsic(intrinsic::smul_fix_sat, i64,
                                 {operand(0), operand(1), b.getInt32(0)});
      })
      .Case([&](arith::MinSIOp) {
        return b.CreateBinaryIntrinsic(intrinsic::smin, operand(0), operand(1));
      })
      .Case([&](arith::MaxSIOp) {
        return b.CreateBinaryIntrinsic(intrinsic::smax, operand(0), operand(1));
      })
      .Case([&](arith::FloorDivSIOp) {
        llvm::Value *roundedUp = b.CreateICmpSLT(
            b.CreateSRem(operand(0), operand(1)), b.getInt64(0));
        llvm::Value *quotient = b.CreateSDiv(operand(0), operand(1));
        return b.CreateSub(quotient, b.CreateZExt(roundedUp, i64));
      })
      .Case(
          [&](arith::CmpIOp) { return b.CreateICmpNE(operand(0), operand(1)); })
      .Case([&](ReadSizeOp read) {
        failIfZero(call("weftReadSize", b.getInt1Ty(),
                        {getAddress(read.getSource()), words}));
        return b.CreateLoad(i64, words);
      })
      .Case([&](KernelOp kernel) { return getKernel(kernel.getKernel()); })
      .Default(nullptr);
}

llvm::Value *HostEmitter::getStart(Value buffer) {
  Operation *op = buffer.getDefiningOp();
  if (auto input = dyn_cast<InputOp>(op))
    return loadInputField(input.getTensor(), offsetof(WeftTensor, data));
  if (isStored(op))
    return b.CreatePtrAdd(
        main->getArg(2),
        b.getInt64(op->getAttrOfType<IntegerAttr>("offset").getInt()));
  auto alloc = cast<AllocOp>(op);
  return alloc.getLate() || alloc.getOutput()
             ? b.CreateLoad(b.getPtrTy(), getVariable(buffer))
             : arenaSlots[*alloc.getSlot()];
}

llvm::Value *HostEmitter::getAddress(Value value) {
  auto view = value.getDefiningOp<ViewOp>();
  llvm::Value *bytes =
      b.CreateMul(get(view.getOffset()),
                  b.getInt64(getByteWidth(view.getType().getElement())));
  return b.CreatePtrAdd(getStart(view.getBuffer()), bytes);
}

llvm::Value *HostEmitter::getKernel(StringRef name) {
  return module
      .getOrInsertFunction(name, b.getVoidTy(), b.getPtrTy(), b.getPtrTy())
      .getCallee();
}

//===----------------------------------------------------------------------===//
// Calls
//===----------------------------------------------------------------------===//

/// Calls a function of the runtime, which takes the session first.
llvm::Value *HostEmitter::call(StringRef name, llvm::Type *result,
                               SmallVector<llvm::Value *> arguments) {
  arguments.insert(arguments.begin(), main->getArg(0));
  auto types = llvm::map_to_vector(
      arguments, [](llvm::Value *value) { return value->getType(); });
  return b.CreateCall(module.getOrInsertFunction(
                          name, llvm::FunctionType::get(result, types, false)),
                      arguments);
}

void HostEmitter::failIfZero(llvm::Value *value) {
  BasicBlock *next = addBlock();
  b.CreateCondBr(b.CreateIsNull(value), failure, next);
  b.SetInsertPoint(next);
}

void HostEmitter::translate(ArenaOp op) {
  SmallVector<llvm::Value *> offsets = {b.getInt64(0)};
  for (Value slot : op.getSlots()) {
    // A slot of a branch that is not taken may have a meaningless size.
    llvm::Value *bytes =
        b.CreateBinaryIntrinsic(intrinsic::smax, get(slot), b.getInt64(0));
    bytes = b.CreateAnd(add(bytes, b.getInt64(bufferAlignment - 1)),
                        -bufferAlignment);
    offsets.push_back(add(offsets.back(), bytes));
  }
  llvm::Value *arena = call("weftReserveSlot", b.getPtrTy(),
                            {b.getInt64(arenaSlot), offsets.pop_back_val()});
  failIfZero(arena);
  for (llvm::Value *offset : offsets)
    arenaSlots.push_back(b.CreatePtrAdd(arena, offset));
}

void HostEmitter::reserve(AllocOp buffer, Value bytes) {
  std::optional<uint64_t> output = buffer.getOutput();
  if (!bytes || (!output && !buffer.getLate()))
    return;
  llvm::Value *start =
      output
          ? call("weftReserveOutput", b.getPtrTy(),
                 {b.getInt64(*output), get(bytes),
                  b.getInt64(sizedOutputs.contains(*output))})
          : call("weftReserveSlot", b.getPtrTy(),
                 {b.getInt64(firstLateSlot + *buffer.getSlot()), get(bytes)});
  failIfZero(start);
  b.CreateStore(start, getVariable(buffer));
}

void HostEmitter::storeArguments(ValueRange arguments) {
  size_t count = 0;
  auto append = [&](llvm::Value *word) {
    b.CreateStore(word, b.CreateConstGEP1_64(b.getInt64Ty(), words, count++));
  };
  for (Value argument : arguments) {
    if (auto view = argument.getDefiningOp<ViewOp>()) {
      append(getAddress(view));
      for (Value size : llvm::concat<Value>(view.getSizes(), view.getStrides()))
        append(get(size));
    } else if (auto absent = argument.getDefiningOp<AbsentOp>()) {
      for (unsigned i = 0; i <= 2 * absent.getType().getRank(); ++i)
        append(b.getInt64(0));
    } else {
      append(get(argument));
    }
  }
  mostWords = std::max(mostWords, count);
}

void HostEmitter::translate(Operation *op) {
  if (llvm::Value *number = compute(op)) {
    values[op->getResult(0)] = number;
    return;
  }
  llvm::TypeSwitch<Operation *>(op)
      .Case<scf::IfOp, scf::ForOp, scf::WhileOp, ArenaOp>(
          [&](auto each) { translate(each); })
      .Case([&](AllocOp alloc) { reserve(alloc, alloc.getBytes()); })
      .Case([&](ResizeOp resize) {
        reserve(resize.getBuffer().getDefiningOp<AllocOp>(), resize.getBytes());
      })
      .Case([&](LaunchOp launch) {
        storeArguments(launch.getArguments());
        call("weftLaunch", b.getVoidTy(),
             {getKernel(launch.getKernel()), words, get(launch.getWork())});
      })
      .Case<StartAllReduceOp, FinishAllReduceOp, AverageReplicasOp,
            exec::AllGatherOp, ReleaseWeightsOp>([&](Operation *) {
        storeArguments(op->getOperands());
        failIfZero(call("weft" + llvm::convertToCamelFromSnakeCase(
                                     op->getName().stripDialect(), true),
                        b.getInt1Ty(), {words}));
      })
      .Case([&](CheckEqualOp check) {
        failIfZero(call("weftCheckEqual", b.getInt1Ty(),
                        {get(check.getLhs()), get(check.getRhs()),
                         addText(module, check.getMessage()),
                         b.getInt64(check.getShowsSizes())}));
      })
      .Case([&](CheckIndicesOp check) {
        failIfZero(call("weftCheckIndices", b.getInt1Ty(),
                        {getAddress(check.getIndices()), get(check.getCount()),
                         get(check.getLength()),
                         addText(module, check.getMessage())}));
      })
      .Case([&](ResultOp result) {
        sizedOutputs.insert(result.getOutput());
        for (auto [axis, size] : llvm::enumerate(result.getSizes()))
          call("weftSetOutputSize", b.getVoidTy(),
               {b.getInt64(result.getOutput()), b.getInt64(axis), get(size)});
      });
}

//===----------------------------------------------------------------------===//
// Control flow
//===----------------------------------------------------------------------===//

void HostEmitter::translate(Block &block) {
  for (Operation &op : block.without_terminator())
    translate(&op);
}

void HostEmitter::translate(scf::IfOp op) {
  BasicBlock *sides[] = {addBlock(), addBlock()}, *after = addBlock();
  b.CreateCondBr(get(op.getCondition()), sides[0], sides[1]);
  for (auto [side, region] : llvm::zip_equal(sides, op->getRegions())) {
    b.SetInsertPoint(side);
    for (Block &block : region) {
      translate(block);
      store(block.getTerminator()->getOperands(), op.getResults());
    }
    b.CreateBr(after);
  }
  b.SetInsertPoint(after);
  load(op.getResults());
}

void HostEmitter::translate(scf::ForOp op) {
  BasicBlock *test = addBlock(), *body = addBlock(), *after = addBlock();
  Value counter = op.getInductionVar();
  store(op.getLowerBound(), counter);
  b.CreateBr(test);
  b.SetInsertPoint(test);
  load(counter);
  b.CreateCondBr(b.CreateICmpSLT(get(counter), get(op.getUpperBound())), body,
                 after);
  b.SetInsertPoint(body);
  translate(*op.getBody());
  b.CreateStore(add(get(counter), get(op.getStep())), getVariable(counter));
  b.CreateBr(test);
  b.SetInsertPoint(after);
}

void HostEmitter::translate(scf::WhileOp op) {
  BasicBlock *test = addBlock(), *body = addBlock(), *after = addBlock();
  store(op.getInits(), op.getBeforeArguments());
  b.CreateBr(test);
  b.SetInsertPoint(test);
  load(op.getBeforeArguments());
  translate(*op.getBeforeBody());
  scf::ConditionOp condition = op.getConditionOp();
  for (auto [given, inner, result] : llvm::zip_equal(
           condition.getArgs(), op.getAfterArguments(), op.getResults())) {
    llvm::Value *size = get(given);
    values[inner] = size;
    values[result] = size;
  }
  b.CreateCondBr(get(condition.getCondition()), body, after);
  b.SetInsertPoint(body);
  translate(*op.getAfterBody());
  store(op.getYieldOp().getOperands(), op.getBeforeArguments());
  b.CreateBr(test);
  b.SetInsertPoint(after);
}

llvm::Function *HostEmitter::run(func::FuncOp host) {
  llvm::Type *pointer = b.getPtrTy();
  main = llvm::Function::Create(
      llvm::FunctionType::get(b.getInt1Ty(), {pointer, pointer, pointer},
                              false),
      llvm::GlobalValue::InternalLinkage, host.getName(), module);
  main->addRetAttr(llvm::Attribute::ZExt);
  // It is long and runs each instruction once, so optimising it cannot pay.
  main->addFnAttr(llvm::Attribute::OptimizeNone);
  main->addFnAttr(llvm::Attribute::NoInline);
  b.SetInsertPoint(addBlock());
  failure = addBlock();
  llvm::IRBuilder<>(failure).CreateRet(b.getFalse());

  words = b.CreateAlloca(b.getInt64Ty());
  translate(host.front());
  words->setOperand(0, b.getInt64(mostWords));
  b.CreateRet(b.getTrue());
  return main;
}

llvm::Function *exec::emitHostCode(func::FuncOp host, llvm::Module &module) {
  return HostEmitter(module).run(host);
}

int64_t exec::countSlots(func::FuncOp host) {
  int64_t count = firstLateSlot;
  host.walk([&](AllocOp op) {
    if (op.getLate() && op.getSlot())
      count = std::max<int64_t>(count, firstLateSlot + *op.getSlot() + 1);
  });
  return count;
}
