//===- HostCode.cpp - The code that runs a schedule -----------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "HostCode.h"

#include "weft/Dialect/Entry.h"
#include "weft/Dialect/Ops.h"
#include "weft/Runtime/Model.h"
#include "weft/Support/ElementTypes.h"
#include "llvm/IR/IRBuilder.h"

#include "Signature.h"
#include <map>

using namespace mlir;
using namespace mlir::weft;
using namespace mlir::weft::cpu;
using llvm::BasicBlock;

/// The runtime's first slot is the arena, and the late buffers' follow.
static constexpr int64_t arenaSlot = 0, firstLateSlot = 1;

namespace {
class HostEmitter {
public:
  HostEmitter(const Schedule &schedule, llvm::Module &module)
      : schedule(schedule), module(module), b(module.getContext()) {}

  llvm::Function *emitMain();

private:
  struct SizeOrder {
    bool operator()(const SizeExpr &lhs, const SizeExpr &rhs) const {
      return SizeExpr::compare(lhs, rhs) < 0;
    }
  };
  struct Branch {
    BasicBlock *otherwise, *after;
  };
  struct Loop {
    BasicBlock *test, *after;
    llvm::Value *counter, *step;
  };

  void emit(const Allocate &step);
  void emit(const Launch &step);
  void emit(const Collective &step);
  void storeArguments(ArrayRef<Word> words);
  void emit(const CheckEqual &step);
  void emit(const CheckIndices &step);
  void emit(const Define &step);
  void emit(const If &step);
  void emit(const Else &step);
  void emit(const EndIf &step);
  void emit(const For &step);
  void emit(const LeaveUnless &step);
  void emit(const EndFor &step);
  void reserveArena();
  /// Drops the sizes at hand that were computed from an old value of `symbol`.
  void forget(unsigned symbol);

  llvm::Value *evaluate(const SizeExpr &size);
  llvm::Value *evaluate(const SizeExpr::Atom &atom);
  llvm::Value *evaluate(const Word &word);
  llvm::Value *getStart(BufferId id);
  llvm::Value *loadInputField(int64_t input, size_t offset);
  llvm::Value *getVariable(DenseMap<int64_t, llvm::Value *> &variables,
                           int64_t key);
  llvm::Value *call(StringRef name, llvm::Type *result,
                    SmallVector<llvm::Value *> arguments);
  llvm::Value *getKernel(StringRef name);
  llvm::Constant *getText(StringRef text) { return addText(module, text); }
  void failIfZero(llvm::Value *value);
  BasicBlock *addBlock() {
    return BasicBlock::Create(b.getContext(), "", main);
  }

  const Schedule &schedule;
  llvm::Module &module;
  llvm::IRBuilder<> b;
  llvm::Function *main = nullptr;
  BasicBlock *failure = nullptr;
  llvm::Value *arguments = nullptr;
  SmallVector<llvm::Value *> arenaSlots;
  DenseMap<int64_t, llvm::Value *> symbols, starts;
  /// The sizes that are at hand, for each enclosing branch or loop.
  SmallVector<std::map<SizeExpr, llvm::Value *, SizeOrder>> known{1};
  SmallVector<Branch> branches;
  SmallVector<Loop> loops;
};
} // namespace

//===----------------------------------------------------------------------===//
// Values
//===----------------------------------------------------------------------===//

llvm::Value *
HostEmitter::getVariable(DenseMap<int64_t, llvm::Value *> &variables,
                         int64_t key) {
  llvm::Value *&variable = variables[key];
  if (!variable)
    variable = llvm::IRBuilder<>(&main->front(), main->front().begin())
                   .CreateAlloca(b.getInt64Ty());
  return variable;
}

llvm::Value *HostEmitter::loadInputField(int64_t input, size_t offset) {
  return b.CreateLoad(
      b.getPtrTy(), b.CreateConstGEP1_64(b.getInt8Ty(), main->getArg(1),
                                         input * sizeof(WeftTensor) + offset));
}

llvm::Value *HostEmitter::evaluate(const SizeExpr::Atom &atom) {
  using Atom = SizeExpr::Atom;
  llvm::Type *i64 = b.getInt64Ty();
  if (atom.isDataDependent())
    return b.CreateLoad(i64, getVariable(symbols, atom.id));
  if (atom.kind == Atom::Symbol) {
    llvm::Value *shape =
        loadInputField(cast<BlockArgument>(atom.value).getArgNumber(),
                       offsetof(WeftTensor, shape));
    return b.CreateLoad(i64, b.CreateConstGEP1_64(i64, shape, *atom.axis));
  }
  llvm::Value *lhs = evaluate(atom.lhs);
  if (atom.kind != Atom::FloorDiv)
    return b.CreateBinaryIntrinsic(
        atom.kind == Atom::Min ? llvm::Intrinsic::smin : llvm::Intrinsic::smax,
        lhs, evaluate(atom.rhs));
  llvm::Value *divisor = evaluate(maxOf(atom.rhs, 1));
  llvm::Value *roundedUp =
      b.CreateICmpSLT(b.CreateSRem(lhs, divisor), b.getInt64(0));
  return b.CreateSub(b.CreateSDiv(lhs, divisor), b.CreateZExt(roundedUp, i64));
}

/// Arithmetic saturates, so that an absurd size fails to be allocated instead
/// of wrapping around to a small one.
llvm::Value *HostEmitter::evaluate(const SizeExpr &size) {
  if (std::optional<int64_t> constant = size.getConstant())
    return b.getInt64(*constant);
  for (const auto &scope : known)
    if (auto found = scope.find(size); found != scope.end())
      return found->second;
  if (SizeExpr::AtomRef atom = size.getAtom()) {
    llvm::Value *value = evaluate(*atom);
    return known.back()[size] = value;
  }
  llvm::Value *sum = b.getInt64(size.getConstantTerm());
  for (const SizeExpr::Term &term : size.getTerms()) {
    llvm::Value *value = b.getInt64(term.coefficient);
    for (const SizeExpr::AtomRef &factor : term.factors)
      value =
          b.CreateIntrinsic(llvm::Intrinsic::smul_fix_sat, b.getInt64Ty(),
                            {value, evaluate(SizeExpr(factor)), b.getInt32(0)});
    sum = b.CreateBinaryIntrinsic(llvm::Intrinsic::sadd_sat, sum, value);
  }
  return known.back()[size] = sum;
}

llvm::Value *HostEmitter::getStart(BufferId id) {
  const Buffer &buffer = schedule.buffers[id];
  switch (buffer.kind) {
  case Buffer::Input:
    return loadInputField(buffer.index, offsetof(WeftTensor, data));
  case Buffer::Constant:
    return b.CreatePtrAdd(main->getArg(2), b.getInt64(buffer.index));
  case Buffer::Planned:
    return arenaSlots[buffer.index];
  case Buffer::Output:
  case Buffer::Late:
    return b.CreateLoad(b.getPtrTy(), getVariable(starts, id));
  }
  llvm_unreachable("unknown kind of buffer");
}

llvm::Value *HostEmitter::getKernel(StringRef name) {
  return module
      .getOrInsertFunction(name, b.getVoidTy(), b.getPtrTy(), b.getPtrTy())
      .getCallee();
}

llvm::Value *HostEmitter::evaluate(const Word &word) {
  if (!word.kernel.empty())
    return getKernel(word.kernel);
  llvm::Value *value = evaluate(word.value);
  return word.buffer ? b.CreatePtrAdd(getStart(*word.buffer), value) : value;
}

//===----------------------------------------------------------------------===//
// Steps
//===----------------------------------------------------------------------===//

/// Calls a function of the runtime, which takes the session first.
llvm::Value *HostEmitter::call(StringRef name, llvm::Type *result,
                               SmallVector<llvm::Value *> values) {
  values.insert(values.begin(), main->getArg(0));
  auto types = llvm::map_to_vector(
      values, [](llvm::Value *value) { return value->getType(); });
  return b.CreateCall(module.getOrInsertFunction(
                          name, llvm::FunctionType::get(result, types, false)),
                      values);
}

void HostEmitter::failIfZero(llvm::Value *value) {
  BasicBlock *next = addBlock();
  b.CreateCondBr(b.CreateIsNull(value), failure, next);
  b.SetInsertPoint(next);
}

void HostEmitter::reserveArena() {
  SmallVector<llvm::Value *> offsets = {b.getInt64(0)};
  for (const SizeExpr &bytes : schedule.arenaSlots) {
    // A slot of a branch that is not taken may have a meaningless size.
    llvm::Value *padded = evaluate(maxOf(bytes, 0) + (bufferAlignment - 1));
    offsets.push_back(
        b.CreateBinaryIntrinsic(llvm::Intrinsic::sadd_sat, offsets.back(),
                                b.CreateAnd(padded, -bufferAlignment)));
  }
  llvm::Value *arena = call("weftReserveSlot", b.getPtrTy(),
                            {b.getInt64(arenaSlot), offsets.pop_back_val()});
  failIfZero(arena);
  for (llvm::Value *offset : offsets)
    arenaSlots.push_back(b.CreatePtrAdd(arena, offset));
}

void HostEmitter::emit(const Allocate &step) {
  const Buffer &buffer = schedule.buffers[step.buffer];
  if (buffer.kind == Buffer::Planned)
    return;
  bool isOutput = buffer.kind == Buffer::Output;
  llvm::Value *start =
      call(isOutput ? "weftReserveOutput" : "weftReserveSlot", b.getPtrTy(),
           {b.getInt64(buffer.index + (isOutput ? 0 : firstLateSlot)),
            evaluate(buffer.bytes)});
  failIfZero(start);
  b.CreateStore(start, getVariable(starts, step.buffer));
}

void HostEmitter::storeArguments(ArrayRef<Word> words) {
  for (auto [index, word] : llvm::enumerate(words))
    b.CreateStore(evaluate(word),
                  b.CreateConstGEP1_64(b.getInt64Ty(), arguments, index));
}

void HostEmitter::emit(const Collective &step) {
  storeArguments(step.arguments);
  failIfZero(call(step.function, b.getInt1Ty(), {arguments}));
}

void HostEmitter::emit(const Launch &step) {
  storeArguments(step.arguments);
  call("weftLaunch", b.getVoidTy(),
       {getKernel(step.kernel), arguments, evaluate(step.work)});
}

void HostEmitter::emit(const CheckEqual &step) {
  failIfZero(
      call("weftCheckEqual", b.getInt1Ty(),
           {evaluate(step.lhs), evaluate(step.rhs), getText(step.message)}));
}

void HostEmitter::emit(const CheckIndices &step) {
  failIfZero(call("weftCheckIndices", b.getInt1Ty(),
                  {evaluate(step.indices), evaluate(step.count),
                   evaluate(step.length), getText(step.message)}));
}

void HostEmitter::forget(unsigned symbol) {
  if (!symbols.contains(symbol))
    return;
  auto isStale = [&](const SizeExpr::Atom &atom) {
    return atom.kind == SizeExpr::Atom::Symbol && atom.id == symbol;
  };
  for (auto &scope : known)
    for (auto entry = scope.begin(); entry != scope.end();)
      entry =
          entry->first.anyAtom(isStale) ? scope.erase(entry) : std::next(entry);
}

void HostEmitter::emit(const Define &step) {
  llvm::Value *value = evaluate(step.source);
  forget(step.symbol);
  b.CreateStore(step.source.buffer ? b.CreateLoad(b.getInt64Ty(), value)
                                   : value,
                getVariable(symbols, step.symbol));
}

void HostEmitter::emit(const If &step) {
  llvm::Value *condition = b.CreateIsNotNull(evaluate(step.condition));
  BasicBlock *then = addBlock();
  branches.push_back({addBlock(), addBlock()});
  b.CreateCondBr(condition, then, branches.back().otherwise);
  b.SetInsertPoint(then);
  known.emplace_back();
}

void HostEmitter::emit(const Else &) {
  b.CreateBr(branches.back().after);
  b.SetInsertPoint(branches.back().otherwise);
  known.back().clear();
}

void HostEmitter::emit(const EndIf &) {
  b.CreateBr(branches.back().after);
  b.SetInsertPoint(branches.pop_back_val().after);
  known.pop_back();
}

void HostEmitter::emit(const For &step) {
  for (unsigned symbol : step.changing)
    forget(symbol);
  Loop loop{addBlock(), addBlock(), getVariable(symbols, step.symbol),
            evaluate(maxOf(step.step, 1))};
  llvm::Value *end = evaluate(step.end);
  b.CreateStore(evaluate(step.begin), loop.counter);
  b.CreateBr(loop.test);
  b.SetInsertPoint(loop.test);
  BasicBlock *body = addBlock();
  b.CreateCondBr(
      b.CreateICmpSLT(b.CreateLoad(b.getInt64Ty(), loop.counter), end), body,
      loop.after);
  b.SetInsertPoint(body);
  loops.push_back(loop);
  known.emplace_back();
}

void HostEmitter::emit(const LeaveUnless &step) {
  BasicBlock *next = addBlock();
  b.CreateCondBr(b.CreateIsNull(evaluate(step.condition)), loops.back().after,
                 next);
  b.SetInsertPoint(next);
}

void HostEmitter::emit(const EndFor &) {
  Loop loop = loops.pop_back_val();
  b.CreateStore(b.CreateBinaryIntrinsic(
                    llvm::Intrinsic::sadd_sat,
                    b.CreateLoad(b.getInt64Ty(), loop.counter), loop.step),
                loop.counter);
  b.CreateBr(loop.test);
  b.SetInsertPoint(loop.after);
  known.pop_back();
}

llvm::Function *HostEmitter::emitMain() {
  llvm::Type *pointer = b.getPtrTy();
  main = llvm::Function::Create(
      llvm::FunctionType::get(b.getInt1Ty(), {pointer, pointer, pointer},
                              false),
      llvm::GlobalValue::InternalLinkage, "stretch", module);
  main->addRetAttr(llvm::Attribute::ZExt);
  // It is long and runs each instruction once, so optimising it cannot pay.
  main->addFnAttr(llvm::Attribute::OptimizeNone);
  main->addFnAttr(llvm::Attribute::NoInline);
  b.SetInsertPoint(addBlock());
  failure = addBlock();
  llvm::IRBuilder<>(failure).CreateRet(b.getFalse());

  size_t mostArguments = 0;
  for (const Step &step : schedule.steps) {
    if (const auto *launch = std::get_if<Launch>(&step))
      mostArguments = std::max(mostArguments, launch->arguments.size());
    if (const auto *collective = std::get_if<Collective>(&step))
      mostArguments = std::max(mostArguments, collective->arguments.size());
  }
  arguments = b.CreateAlloca(b.getInt64Ty(), b.getInt64(mostArguments));

  // The arena's size means something only once the inputs have been checked.
  bool hasArena = false;
  for (const Step &step : schedule.steps) {
    if (!std::holds_alternative<CheckEqual>(step) &&
        !std::exchange(hasArena, true))
      reserveArena();
    std::visit([&](const auto &each) { emit(each); }, step);
  }
  for (auto [output, shape] : llvm::enumerate(schedule.outputShapes))
    for (auto [axis, size] : llvm::enumerate(shape))
      call("weftSetOutputSize", b.getVoidTy(),
           {b.getInt64(output), b.getInt64(axis), evaluate(size)});
  b.CreateRet(b.getTrue());
  return main;
}

llvm::Function *cpu::emitHostCode(const Schedule &schedule,
                                  llvm::Module &module) {
  return HostEmitter(schedule, module).emitMain();
}

int64_t cpu::countSlots(const Schedule &schedule) {
  return firstLateSlot + schedule.lateSlots;
}
