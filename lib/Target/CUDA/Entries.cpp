//===- Entries.cpp - The kernels that a model's launches need -------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Entries.h"
#include "Arguments.h"

using namespace mlir;
using namespace mlir::weft;
using namespace mlir::weft::cuda;
using namespace mlir::weft::exec;

namespace {
/// What the launches of one entry are replaced by.
class LaunchBuilder {
public:
  explicit LaunchBuilder(Operation *place) : b(place->getLoc(), place) {}

  void startPart(StringRef kernel, Value blocks);
  void addArgument(Value argument);
  void addWord(Word::Kind kind, Value value);
  Value countBlocks(ValueRange sizes);
  Value createIndex(int64_t number) {
    return arith::ConstantIndexOp::create(b, number);
  }

  ImplicitLocOpBuilder b;
  std::vector<Part> parts;
  SetVector<Value> operands;
  Value blocks;
};

class EntryFinder {
public:
  explicit EntryFinder(ModuleOp module) : symbols(module) {}
  void visit(Block &block);

  Entries found;

private:
  bool isGenerated(LaunchOp op) { return symbols.lookup(op.getKernel()); }
  bool mayJoin(ArrayRef<LaunchOp> group, LaunchOp next);
  std::string findEntry(const std::vector<Part> &parts, int64_t wordCount,
                        int64_t sharedBytes);
  void finish(LaunchBuilder &launch, Value written, int64_t sharedBytes);
  void replace(ArrayRef<LaunchOp> group);
  void replace(CheckIndicesOp op);
  void addPlacing();

  SymbolTable symbols;
  std::map<std::vector<Part>, size_t> numbers;
};
} // namespace

void LaunchBuilder::startPart(StringRef kernel, Value own) {
  blocks = blocks ? arith::AddIOp::create(b, blocks, own) : own;
  operands.insert(own);
  parts.push_back(
      {kernel.str(), llvm::find(operands, own) - operands.begin(), {}});
}

void LaunchBuilder::addWord(Word::Kind kind, Value value) {
  operands.insert(value);
  parts.back().words.push_back(
      {kind, llvm::find(operands, value) - operands.begin()});
}

void LaunchBuilder::addArgument(Value argument) {
  if (isa<BlockArgument>(argument))
    return addWord(Word::Number, argument);
  std::vector<Word> &words = parts.back().words;
  llvm::TypeSwitch<Operation *>(argument.getDefiningOp())
      .Case([&](ViewOp view) {
        addWord(Word::Address,
                ViewOp::create(
                    b, b.getType<ViewType>(0, view.getType().getElement()),
                    view.getBuffer(), view.getOffset(), ValueRange(),
                    ValueRange()));
        for (Value size :
             llvm::concat<Value>(view.getSizes(), view.getStrides()))
          addArgument(size);
      })
      .Case([&](AbsentOp absent) {
        words.resize(words.size() + 1 + 2 * absent.getType().getRank(),
                     {Word::Constant, 0});
      })
      .Case([&](KernelOp kernel) {
        words.push_back({Word::Function, 0, kernel.getKernel().str()});
      })
      .Case([&](arith::ConstantOp constant) {
        auto real = dyn_cast<FloatAttr>(constant.getValue());
        words.push_back(
            {Word::Constant,
             real ? llvm::bit_cast<int64_t>(real.getValueAsDouble())
                  : cast<IntegerAttr>(constant.getValue()).getInt()});
      })
      .Default([&](Operation *) { addWord(Word::Number, argument); });
}

Value LaunchBuilder::countBlocks(ValueRange sizes) {
  Value threads = createIndex(1);
  for (Value size : sizes)
    threads = arith::MulIOp::create(b, threads, size);
  return arith::FloorDivSIOp::create(
      b, arith::AddIOp::create(b, threads, createIndex(abi::blockSize - 1)),
      createIndex(abi::blockSize));
}

std::string EntryFinder::findEntry(const std::vector<Part> &parts,
                                   int64_t wordCount, int64_t sharedBytes) {
  auto [known, isNew] = numbers.try_emplace(parts, found.entries.size());
  if (isNew) {
    std::string name;
    for (const Part &part : parts)
      name += part.kernel + "_";
    found.entries.push_back(
        {(parts.empty() ? "library_" : name) + std::to_string(known->second),
         parts, wordCount, sharedBytes});
  }
  return found.entries[known->second].name;
}

void EntryFinder::finish(LaunchBuilder &launch, Value written,
                         int64_t sharedBytes) {
  LaunchOp::create(launch.b,
                   findEntry(launch.parts, launch.operands.size(), sharedBytes),
                   written, launch.blocks, launch.operands.getArrayRef());
}

static bool shareMemory(Value lhs, Value rhs) {
  auto left = lhs.getDefiningOp<AllocOp>(),
       right = rhs.getDefiningOp<AllocOp>();
  return lhs == rhs || (left && right && left.getSlot() &&
                        left.getSlot() == right.getSlot() &&
                        left.getLate() == right.getLate());
}

static bool touches(LaunchOp op, Value buffer) {
  return llvm::any_of(op.getArguments(), [&](Value argument) {
    auto view = argument.getDefiningOp<ViewOp>();
    return view && shareMemory(view.getBuffer(), buffer);
  });
}

/// Only light kernels join, as each part has the registers of the heaviest.
bool EntryFinder::mayJoin(ArrayRef<LaunchOp> group, LaunchOp next) {
  auto isLight = [&](LaunchOp op) {
    return isGenerated(op) ||
           llvm::is_contained({"weftNorm", "weftRope"}, op.getKernel());
  };
  return group.size() < 4 && llvm::all_of(
                                 group,
                                 [&](LaunchOp op) {
                                   return isLight(op) && isLight(next) &&
                                          !touches(next, op.getWritten()) &&
                                          !touches(op, next.getWritten());
                                 });
}

void EntryFinder::replace(ArrayRef<LaunchOp> group) {
  LaunchOp last = group.back();
  if (last.getKernel() == libraryKernel) {
    last.getArgumentsMutable().erase(0);
    last.setKernel(findEntry(
        {}, sizeof(abi::MatmulArguments<abi::Word>) / sizeof(int64_t), 0));
    return;
  }

  LaunchBuilder launch(last);
  int64_t sharedBytes = 0;
  for (LaunchOp op : group) {
    OperandRange arguments = op.getArguments();
    if (isGenerated(op)) {
      // A thread computes one element of the last view.
      Value result = *llvm::find_if(llvm::reverse(arguments), [](Value each) {
        return isa<ViewType>(each.getType());
      });
      launch.startPart(
          op.getKernel(),
          launch.countBlocks(result.getDefiningOp<ViewOp>().getSizes()));
    } else {
      sharedBytes =
          std::max(sharedBytes, *getConstantIntValue(arguments.front()));
      arguments = arguments.drop_front();
      launch.startPart(op.getKernel(), op.getWork());
    }
    for (Value argument : arguments)
      launch.addArgument(argument);
  }
  finish(launch, last.getWritten(), sharedBytes);
  for (LaunchOp op : group)
    op.erase();
}

void EntryFinder::replace(CheckIndicesOp op) {
  LaunchBuilder launch(op);
  launch.startPart("weftCheckIndices", launch.countBlocks(op.getCount()));
  launch.addArgument(op.getIndices());
  for (Value number : {Value(op.getCount()), Value(op.getLength()),
                       launch.createIndex(found.messages.size())})
    launch.addWord(Word::Number, number);
  found.messages.push_back(op.getMessage().str());
  finish(launch, op.getIndices().getDefiningOp<ViewOp>().getBuffer(), 0);
  op.erase();
}

void EntryFinder::addPlacing() {
  Part part{"weftPlaceParts", 0, {}};
  for (int64_t word : llvm::seq(sizeof(abi::PlaceArguments) / sizeof(int64_t)))
    part.words.push_back({Word::Number, 1 + word});
  found.placeParts = findEntry({part}, 1 + part.words.size(), 0);
}

/// Returns true if a launch may be put off until after `op`.
static bool letsLaunchesPass(Operation *op) {
  if (auto alloc = dyn_cast<AllocOp>(op))
    return !alloc.getLate();
  return isa<CheckEqualOp, ResultOp>(op) ||
         (op->getNumRegions() == 0 && isMemoryEffectFree(op));
}

void EntryFinder::visit(Block &block) {
  SmallVector<SmallVector<LaunchOp>> groups(1);
  for (Operation &op : llvm::make_early_inc_range(block)) {
    auto launch = dyn_cast<LaunchOp>(op);
    if (!groups.back().empty() &&
        (launch ? !mayJoin(groups.back(), launch) : !letsLaunchesPass(&op)))
      groups.emplace_back();
    if (launch)
      groups.back().push_back(launch);
    for (Region &region : op.getRegions())
      for (Block &inner : region)
        visit(inner);
    if (isa<exec::AllGatherOp>(op))
      addPlacing();
    if (auto check = dyn_cast<CheckIndicesOp>(op))
      replace(check);
  }
  for (ArrayRef<LaunchOp> group : groups)
    if (!group.empty())
      replace(group);
}

Entries cuda::formEntries(ModuleOp module) {
  EntryFinder finder(module);
  for (auto function : module.getOps<func::FuncOp>())
    if (function->hasAttr(hostAttrName))
      finder.visit(function.front());
  return std::move(finder.found);
}
