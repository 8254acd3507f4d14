//===- Signature.cpp - What a compiled model says of itself ---------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The structs that are built here are those of Model.h and ABI.h in
// weft/Runtime.
//
//===----------------------------------------------------------------------===//

#include "weft/Exec/Signature.h"

#include "weft/Dialect/Entry.h"
#include "weft/Dialect/Placement.h"
#include "weft/Dialect/SizeAnalysis.h"
#include "weft/Exec/HostCode.h"
#include "weft/Exec/Record.h"
#include "weft/Runtime/Model.h"
#include "weft/Support/ElementTypes.h"
#include "weft/Weights/Weights.h"
#include "llvm/IR/Constants.h"
#include "llvm/Support/xxhash.h"

using namespace mlir;
using namespace mlir::weft;

using namespace mlir::weft::exec;

static Record describeTensors(llvm::Module &module, TypeRange types,
                              function_ref<std::string(unsigned)> getName,
                              ArrayRef<int64_t> offsets = {}) {
  Record tensors(module);
  for (auto [index, type] : llvm::enumerate(types)) {
    auto tensor = cast<RankedTensorType>(type);
    tensors.addPointer(getName(index));
    tensors.addNumber(getElementTypeInfo(tensor.getElementType()).code);
    tensors.addNumber(tensor.getRank());
    tensors.addPointer(llvm::map_to_vector(tensor.getShape(), [](int64_t size) {
      return std::max<int64_t>(size, -1);
    }));
    tensors.addNumber(offsets.empty() ? 0 : offsets[index]);
  }
  return tensors;
}

static size_t countRequired(func::FuncOp function) {
  return function.getNumArguments() -
         llvm::count_if(function.getArguments(), getDefault);
}

void exec::moveOptionalInputsLast(func::FuncOp function) {
  if (llvm::none_of(function.getArguments(), getDefault))
    return;
  auto order = llvm::to_vector(llvm::seq<int64_t>(function.getNumArguments()));
  llvm::BitVector isMoved(order.size());
  for (BlockArgument input : llvm::to_vector(function.getArguments())) {
    if (!getDefault(input))
      continue;
    unsigned number = input.getArgNumber();
    (void)function.insertArgument(function.getNumArguments(), input.getType(),
                                  function.getArgAttrDict(number),
                                  input.getLoc());
    function.getArgument(number).replaceAllUsesWith(
        function.getArguments().back());
    llvm::erase(order, number);
    order.push_back(number);
    isMoved.set(number);
    isMoved.push_back(false);
  }
  (void)function.eraseArguments(isMoved);
  if (auto batched =
          function->getAttrOfType<DenseI64ArrayAttr>(batchedAttrName))
    function->setAttr(batchedAttrName,
                      DenseI64ArrayAttr::get(
                          function.getContext(),
                          llvm::map_to_vector(batched.asArrayRef(),
                                              [&](int64_t old) -> int64_t {
                                                return llvm::find(order, old) -
                                                       order.begin();
                                              })));
}

/// Prefers an axis that is known to have `size` to one that is labelled so.
static WeftAxis findSizeSource(func::FuncOp function, SizeAnalysis &sizes,
                               const SizeExpr &size) {
  WeftAxis found = {-1, -1};
  StringRef label = size.isSymbol() ? getLabel(*size.getAtom()) : "";
  for (BlockArgument input : function.getArguments()) {
    if (getTiedResult(input) || getDefault(input))
      continue;
    for (auto [axis, other] : llvm::enumerate(sizes.getRawShape(input))) {
      WeftAxis place = {input.getArgNumber(), static_cast<int64_t>(axis)};
      if (sizes.areEqual(size, other, &function.front()))
        return place;
      if (!label.empty() && other.isSymbol() &&
          getLabel(*other.getAtom()) == label)
        found = place;
    }
  }
  return found;
}

static int64_t findPositionAxis(Value state) {
  for (OpOperand &use : state.getUses()) {
    Operation *user = use.getOwner();
    if (auto stage = dyn_cast<StageOp>(user))
      if (int64_t axis = findPositionAxis(
              stage.getBody()->getArgument(use.getOperandNumber()));
          axis >= 0)
        return axis;
    if (isa<weft::ShardOp>(user))
      return findPositionAxis(user->getResult(0));
    for (const StateUse &each : getStates(user))
      if (each.operand == use.getOperandNumber())
        return each.positionAxis;
  }
  return -1;
}

/// Returns the stage that gives `updated` state, or -1 if it only passes it on.
static int64_t findKeeper(Value state, Value updated) {
  auto stage = updated.getDefiningOp<StageOp>();
  if (!stage)
    return 0;
  Value inner = stage.getBody()->getTerminator()->getOperand(
      cast<OpResult>(updated).getResultNumber());
  auto passed = dyn_cast<BlockArgument>(inner);
  return passed && stage.getInputs()[passed.getArgNumber()] == state
             ? -1
             : static_cast<int64_t>(stage.getStage());
}

static void addStates(Record &signature, func::FuncOp function,
                      llvm::Module &module) {
  SizeAnalysis sizes(function);
  Record states(module);
  int64_t count = 0;
  for (BlockArgument input : function.getArguments()) {
    std::optional<unsigned> output = getTiedResult(input);
    if (!output)
      continue;
    Record sources(module);
    for (const SizeExpr &size : sizes.getRawShape(input)) {
      WeftAxis source = findSizeSource(function, sizes, size);
      sources.addNumber(source.input);
      sources.addNumber(source.axis);
    }
    states.addNumber(input.getArgNumber());
    states.addNumber(*output);
    states.addNumber(findPositionAxis(input));
    states.addPointer(sources);
    states.addNumber(findKeeper(
        input, function.front().getTerminator()->getOperand(*output)));
    ShardedState sharded =
        getShardedState(input).value_or(ShardedState{-1, 0, {}});
    SmallVector<int64_t> positions;
    for (ArrayRef<int64_t> held : sharded.partition.positions)
      llvm::append_range(positions, held);
    states.addNumber(sharded.axis);
    states.addNumber(sharded.size);
    states.addPointer(positions);
    ++count;
  }
  signature.addNumber(count);
  signature.addPointer(states);
}

static void emitSignature(func::FuncOp function, StringRef features,
                          llvm::Module &module) {
  Record signature(module);
  signature.addNumber(WEFT_MODEL_VERSION);
  size_t required = countRequired(function);
  signature.addNumber(required);
  signature.addPointer(describeTensors(
      module, function.getArgumentTypes().take_front(required),
      [&](unsigned i) { return getInputName(function.getArgument(i)); }));
  signature.addNumber(function.getNumResults());
  signature.addPointer(
      describeTensors(module, function.getResultTypes(),
                      [&](unsigned i) { return getOutputName(function, i); }));
  signature.addPointer(features);
  addStates(signature, function, module);
  signature.addNumber(getStageCount(function));
  signature.addNumber(getShardCount(function));
  signature.define("weftSignature");
}

static Record describeLinks(func::FuncOp function, const Outline &outline,
                            llvm::Module &module) {
  std::vector<SetVector<int64_t>> readers(outline.links.size());
  for (const Stretch &stretch : outline.stretches)
    for (int64_t link : stretch.inputs)
      readers[link].insert(stretch.stage.value_or(0));
  for (int64_t link : outline.results)
    if (!outline.links[link].state)
      readers[link].insert(0);
  auto batched = function->getAttrOfType<DenseI64ArrayAttr>(batchedAttrName);
  if (!llvm::all_of(outline.results, [&](int64_t link) {
        RankedTensorType type = outline.links[link].type;
        return type.getRank() > 0 && type.isDynamicDim(0);
      }))
    batched = nullptr;

  Record links(module);
  for (auto [index, link] : llvm::enumerate(outline.links)) {
    links.addNumber(link.type.getRank());
    links.addNumber(getByteWidth(link.type.getElementType()));
    links.addNumber(link.stage.value_or(-1));
    links.addNumber(link.state.value_or(-1));
    links.addNumber(
        batched && !link.stage && link.type.getRank() > 0 &&
        link.type.isDynamicDim(0) &&
        llvm::is_contained(batched.asArrayRef(), static_cast<int64_t>(index)));
    readers[index].remove(link.stage.value_or(0));
    links.addList(readers[index].getArrayRef());
  }
  return links;
}

static void addOptionalInputs(Record &plan, func::FuncOp function,
                              ArrayRef<int64_t> offsets, llvm::Module &module) {
  ArrayRef<BlockArgument> inputs =
      function.getArguments().take_back(offsets.size());
  auto getName = [&](unsigned i) { return getInputName(inputs[i]); };
  auto given = llvm::map_to_vector(
      inputs, [](BlockArgument input) { return getDefault(input).getType(); });
  plan.addNumber(inputs.size());
  plan.addPointer(describeTensors(
      module, function.getArgumentTypes().take_back(inputs.size()), getName));
  plan.addPointer(describeTensors(module, llvm::to_vector_of<Type>(given),
                                  getName, offsets));
}

/// Hashes the graph and the weights, and so not the device that the code is
/// for. Ranks that come with models of their own have only their sums in
/// common.
static uint64_t getFingerprint(func::FuncOp function, bool hasReplicas) {
  int64_t ranks = getShardCount(function) * getStageCount(function);
  if (ranks == 1 && !hasReplicas)
    return 0;
  std::string text;
  llvm::raw_string_ostream stream(text);
  if (ranks == 0) {
    function.walk([&](AllReduceOp op) { stream << elementOf(op) << ";"; });
    return llvm::xxh3_64bits(text);
  }
  function->print(stream,
                  OpPrintingFlags().useLocalScope().enableDebugInfo(false));
  for (DenseResourceElementsAttr weight : collectWeights(function))
    forEachWindow(getBytes(weight), [&](StringRef window) {
      stream << llvm::xxh3_64bits(window) << ";";
    });
  return llvm::xxh3_64bits(text);
}

static void addIdentity(Record &plan, func::FuncOp function, bool hasReplicas,
                        llvm::Module &module) {
  uint64_t fingerprint = getFingerprint(function, hasReplicas);
  std::string digits = llvm::utohexstr(fingerprint);
  SmallVector<Property> properties = getProperties(function);
  if (fingerprint != 0)
    properties.emplace_back(WEFT_FINGERPRINT, digits);
  Record list(module);
  for (auto [key, value] : properties) {
    list.addPointer(key);
    list.addPointer(value);
  }
  plan.addNumber(properties.size());
  plan.addPointer(list);
  plan.addNumber(fingerprint);
}

static SmallVector<int64_t> findDefaultOffsets(ModuleOp module) {
  SmallVector<int64_t> offsets;
  if (auto defaults = module.lookupSymbol<func::FuncOp>(defaultsName))
    for (auto constant : defaults.getOps<exec::ConstantOp>())
      offsets.push_back(*constant.getOffset());
  return offsets;
}

void exec::emitModel(const Program &program, StringRef features,
                     llvm::Module &module) {
  func::FuncOp function = program.entry;
  const Outline &outline = program.outline;
  emitSignature(function, features, module);

  Record stretches(module), plan(module);
  int64_t slots = 0;
  for (auto [stretch, host] :
       llvm::zip_equal(outline.stretches, program.stretches)) {
    stretches.addNumber(stretch.stage.value_or(-1));
    if (host) {
      stretches.addPointer(emitHostCode(host, module));
      slots = std::max(slots, countSlots(host));
    } else {
      stretches.addNumber(0);
    }
    stretches.addList(stretch.inputs);
    stretches.addList(stretch.outputs);
  }
  plan.addNumber(outline.links.size());
  plan.addPointer(describeLinks(function, outline, module));
  plan.addNumber(outline.stretches.size());
  plan.addPointer(stretches);
  plan.addPointer(outline.results);
  Record squeezed(module);
  for (unsigned result : llvm::seq(function.getNumResults()))
    squeezed.addList(getSqueezedAxes(function, result));
  plan.addPointer(squeezed);
  plan.addNumber(slots);
  bool hasReplicas =
      function.walk([](ReplicaMeanOp) { return WalkResult::interrupt(); })
          .wasInterrupted();
  plan.addNumber(hasReplicas);
  addOptionalInputs(plan, function, findDefaultOffsets(*program.module),
                    module);
  addIdentity(plan, function, hasReplicas, module);
  plan.define("weftPlan");
}
