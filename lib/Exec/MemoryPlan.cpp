//===- MemoryPlan.cpp - Slots for buffers, and places for constants -------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Steps.h"
#include "weft/Dialect/SizeAnalysis.h"

#include "mlir/IR/Iterators.h"
#include "llvm/ADT/StringSet.h"
#include <map>

using namespace mlir;
using namespace mlir::weft;
using namespace mlir::weft::exec;

/// Views, and constants that are made of others, touch nothing by themselves.
static SmallVector<Value> getTouchedBuffers(Operation *op) {
  if (auto alloc = dyn_cast<AllocOp>(op))
    return {alloc};
  SmallVector<Value> buffers;
  if (isa<ViewOp>(op) || isStored(op))
    return buffers;
  for (Value operand : op->getOperands()) {
    if (auto view = operand.getDefiningOp<ViewOp>())
      buffers.push_back(view.getBuffer());
    else if (isa<BufferType>(operand.getType()))
      buffers.push_back(operand);
  }
  return buffers;
}

//===----------------------------------------------------------------------===//
// Order
//===----------------------------------------------------------------------===//

/// Returns the buffer that `op` exists for, or null if it is needed in any
/// case.
static Value getPurpose(Operation *op) {
  if (auto launch = dyn_cast<LaunchOp>(op))
    return launch.getWritten();
  if (auto resize = dyn_cast<ResizeOp>(op))
    return resize.getBuffer();
  return isa<AllocOp>(op) ? op->getResult(0) : Value();
}

static void dropUnusedWork(func::FuncOp host) {
  SetVector<Value> needed;
  host.walk([&](Operation *op) {
    auto alloc = dyn_cast<AllocOp>(op);
    if (isa<InputOp>(op) || (alloc && alloc.getOutput()))
      needed.insert(op->getResult(0));
    else if (!getPurpose(op))
      needed.insert_range(getTouchedBuffers(op));
  });
  for (size_t next = 0; next < needed.size(); ++next)
    for (Operation *user : needed[next].getUsers())
      if (getPurpose(user) == needed[next])
        needed.insert_range(getTouchedBuffers(user));

  host.walk<WalkOrder::PostOrder, ReverseIterator>([&](Operation *op) {
    Value purpose = getPurpose(op);
    if (purpose ? !needed.contains(purpose)
                : op->getNumRegions() == 0 && isOpTriviallyDead(op))
      op->erase();
  });
}

/// Returns the last op of the function's own block that touches `buffer`, and
/// is before `end`.
static Operation *findLastTouch(Value buffer, Operation *end) {
  Operation *last = buffer.getDefiningOp();
  auto note = [&](Operation *user) {
    user = end->getBlock()->findAncestorOpInBlock(*user);
    if (last->isBeforeInBlock(user) && user->isBeforeInBlock(end))
      last = user;
  };
  for (Operation *user : buffer.getUsers()) {
    if (isa<ViewOp>(user))
      llvm::for_each(user->getUsers(), note);
    else
      note(user);
  }
  return last;
}

/// State is replaced by the last launches. Each moves up to where its buffers
/// were last touched, so that the new state does not wait in a buffer of its
/// own.
static void hoistStateUpdates(func::FuncOp host) {
  SmallVector<LaunchOp> updates;
  for (Operation &op : llvm::reverse(host.front().without_terminator())) {
    auto launch = dyn_cast<LaunchOp>(op);
    if (launch && launch.getWritten().getDefiningOp<InputOp>())
      updates.push_back(launch);
    else if (!isa<ViewOp, ResultOp>(op))
      break;
  }
  // Moving an op makes the next question about order walk the whole block.
  SmallVector<std::pair<LaunchOp, Operation *>> moves;
  for (LaunchOp update : updates) {
    Operation *place = nullptr;
    auto stayAfter = [&](Operation *op) {
      place = !place || place->isBeforeInBlock(op) ? op : place;
    };
    for (Value buffer : getTouchedBuffers(update))
      stayAfter(findLastTouch(buffer, updates.back()));
    stayAfter(update.getWork().getDefiningOp());
    for (Value view : update.getArguments())
      for (Value operand : view.getDefiningOp()->getOperands())
        stayAfter(operand.getDefiningOp());
    // A state that nothing has read yet waits until the inputs are checked.
    if (!isa<InputOp>(place) && !isStored(place))
      moves.emplace_back(update, place);
  }
  for (auto [update, place] : llvm::reverse(moves)) {
    update->moveAfter(place);
    for (Value view : update.getArguments())
      view.getDefiningOp()->moveBefore(update);
  }
}

//===----------------------------------------------------------------------===//
// Slots
//===----------------------------------------------------------------------===//

namespace {
class SlotPlanner {
public:
  explicit SlotPlanner(func::FuncOp host) : host(host), sizes(host) {}
  void run();

private:
  int64_t takeArenaSlot(Value bytes);
  void reserveArena();

  func::FuncOp host;
  SizeAnalysis sizes;
  SmallVector<Value> arenaSlots;
  SmallVector<int64_t> freeArenaSlots, freeLateSlots;
  int64_t lateSlots = 0;
};
} // namespace

/// Takes the free slot that was used last, as it may still be in the cache. One
/// of the same size is preferred to one that is known to be larger.
int64_t SlotPlanner::takeArenaSlot(Value bytes) {
  for (bool mustBeEqual : {true, false}) {
    for (auto slot = freeArenaSlots.rbegin(); slot != freeArenaSlots.rend();
         ++slot) {
      if (mustBeEqual
              ? arenaSlots[*slot] != bytes
              : !(sizes.getRawSize(arenaSlots[*slot]) - sizes.getRawSize(bytes))
                     .isNonNegative())
        continue;
      int64_t index = *slot;
      freeArenaSlots.erase(std::next(slot).base());
      return index;
    }
  }
  arenaSlots.push_back(bytes);
  return arenaSlots.size() - 1;
}

/// The arena's size means something only once the inputs have been checked.
void SlotPlanner::reserveArena() {
  auto first = llvm::find_if(host.front(), [](Operation &op) {
    return op.getNumRegions() > 0 || isa<AllocOp, func::ReturnOp>(op);
  });
  OpBuilder builder(&*first);
  ArenaOp::create(builder, builder.getUnknownLoc(), arenaSlots);
}

void SlotPlanner::run() {
  // What a loop reads from before it must last through all its rounds.
  DenseMap<Value, Operation *> lastUse;
  DenseMap<Operation *, SmallVector<AllocOp>> ending;
  SmallVector<AllocOp> allocs;
  host.walk([&](Operation *op) {
    if (auto alloc = dyn_cast<AllocOp>(op); alloc && !alloc.getOutput())
      allocs.push_back(alloc);
    for (Value buffer : getTouchedBuffers(op)) {
      Operation *last = op;
      for (Operation *outer = op; outer->getBlock() != buffer.getParentBlock();)
        if (outer = outer->getParentOp(); isa<LoopLikeOpInterface>(outer))
          last = outer;
      lastUse[buffer] = last;
    }
  });
  for (AllocOp alloc : allocs)
    ending[lastUse.at(alloc)].push_back(alloc);

  host.walk([&](Operation *op) {
    if (auto alloc = dyn_cast<AllocOp>(op); alloc && !alloc.getOutput())
      alloc.setSlot(!alloc.getLate()        ? takeArenaSlot(alloc.getBytes())
                    : freeLateSlots.empty() ? lateSlots++
                                            : freeLateSlots.pop_back_val());
    if (auto found = ending.find(op); found != ending.end())
      for (AllocOp alloc : found->second)
        (alloc.getLate() ? freeLateSlots : freeArenaSlots)
            .push_back(*alloc.getSlot());
  });
  if (!arenaSlots.empty())
    reserveArena();
}

//===----------------------------------------------------------------------===//
// Constants
//===----------------------------------------------------------------------===//

namespace {
/// The constants of one stage, which its stretches share.
struct ConstantPool {
  /// Constants with the same attributes, and the same sources, have the same
  /// bytes.
  using Key = SmallVector<const void *, 8>;

  void place(Operation *op);

  std::map<Key, int64_t> offsets;
  int64_t size = 0;
};
} // namespace

static void appendKey(Operation *op, ConstantPool::Key &key) {
  for (NamedAttribute attribute : op->getAttrDictionary())
    if (attribute.getName() != "offset")
      key.push_back(attribute.getValue().getAsOpaquePointer());
  for (Value source : op->getOperands())
    appendKey(source.getDefiningOp(), key);
}

void ConstantPool::place(Operation *op) {
  Key key;
  appendKey(op, key);
  auto [entry, isNew] =
      offsets.try_emplace(key, llvm::alignTo(size, bufferAlignment));
  if (isNew)
    size = entry->second + getStoredSize(op);
  op->setAttr("offset", Builder(op).getI64IntegerAttr(entry->second));
}

void exec::planMemory(ModuleOp module) {
  // Functions of all stages come first, so their constants lie alike on all.
  ConstantPool common;
  std::map<int64_t, ConstantPool> pools;
  llvm::StringSet<> launched;
  for (auto host : module.getOps<func::FuncOp>()) {
    if (!host->hasAttr(hostAttrName) || !host.getOps<ArenaOp>().empty())
      continue;
    dropUnusedWork(host);
    // A step of training could not hold all its state twice. Other runs may
    // still fail, and must then leave their state as it was.
    if (!host.getOps<AverageReplicasOp>().empty())
      hoistStateUpdates(host);
    SlotPlanner(host).run();

    auto stage = host->getAttrOfType<IntegerAttr>(stageAttrName);
    ConstantPool &pool =
        stage ? pools.try_emplace(stage.getInt(), common).first->second
              : common;
    host.walk([&](Operation *op) {
      for (Value buffer : getTouchedBuffers(op))
        if (isStored(buffer.getDefiningOp()))
          pool.place(buffer.getDefiningOp());
    });
  }

  module.walk([&](Operation *op) {
    if (isa<LaunchOp, KernelOp>(op))
      launched.insert(
          op->getAttrOfType<FlatSymbolRefAttr>("kernel").getValue());
  });
  for (auto kernel : llvm::make_early_inc_range(module.getOps<func::FuncOp>()))
    if (kernel->hasAttr(kernelAttrName) && !launched.contains(kernel.getName()))
      kernel.erase();
}
