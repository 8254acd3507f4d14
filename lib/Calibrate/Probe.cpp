//===- Probe.cpp - Running a changed copy of a segment --------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Probe.h"

#include "weft/Dialect/Entry.h"

using namespace mlir;
using namespace mlir::weft;
using namespace mlir::weft::calibration;

static constexpr llvm::StringLiteral choiceName = "calibration's choice";

static std::string getActivationName(size_t number) {
  return "calibration's activation " + std::to_string(number);
}

Probe::Probe(func::FuncOp original, const Segment &segment)
    : segment(segment), module(ModuleOp::create(original.getLoc())),
      function(cast<func::FuncOp>(original->clone(copies))) {
  module->push_back(function);
  function.setPublic();
  for (auto [argument, name] : llvm::enumerate(getInputNames(original))) {
    // A sample is one run, so nothing is state.
    function.removeArgAttr(argument, tiedAttrName);
    // A name that was made up would change with the argument's place.
    function.setArgAttr(argument, nameAttrName,
                        StringAttr::get(function.getContext(), name));
  }
  function.front().getTerminator()->setOperands({});
  choice = addInput(function, choiceName, Builder(function).getI64Type(), {});
  rewriter.emplace(function);
}

TensorBuilder &Probe::buildIn(Block *block) {
  rewriter->moveBefore(getCopy(block->getTerminator()));
  return rewriter->b;
}

Value Probe::carryOutOfBranch(Value copy) {
  // The branch is replaced, and its sizes with it.
  rewriter.reset();
  auto old = cast<scf::IfOp>(copy.getParentBlock()->getParentOp());
  OpBuilder builder(old);
  Location loc = old.getLoc();
  RankedTensorType type = typeOf(copy);
  Value zeros = ConstantOp::create(
      builder, loc, type,
      cast<DenseIntOrFPElementsAttr>(builder.getZeroAttr(type)));
  auto types = llvm::to_vector(old.getResultTypes());
  types.push_back(type);
  auto branch =
      scf::IfOp::create(builder, loc, types, old.getCondition(),
                        /*addThenBlock=*/false, /*addElseBlock=*/false);
  for (auto [from, to] :
       llvm::zip_equal(old->getRegions(), branch->getRegions())) {
    to.takeBody(from);
    Operation *yield = to.front().getTerminator();
    yield->insertOperands(yield->getNumOperands(),
                          &to == copy.getParentRegion() ? copy : zeros);
  }
  for (auto [original, mapped] : llvm::to_vector(copies.getValueMap()))
    if (mapped.getDefiningOp() == old)
      copies.map(original,
                 branch.getResult(cast<OpResult>(mapped).getResultNumber()));
  old.replaceAllUsesWith(branch.getResults().drop_back());
  old.erase();
  rewriter.emplace(function);
  return branch.getResults().back();
}

size_t Probe::addOutput(Value copy) {
  while (copy.getParentBlock() != &function.front())
    copy = carryOutOfBranch(copy);
  Operation *terminator = function.front().getTerminator();
  terminator->insertOperands(terminator->getNumOperands(), copy);
  return terminator->getNumOperands() - 1;
}

LogicalResult Probe::extract() {
  rewriter.reset();
  SmallVector<NamedTensor> inputs, outputs;
  for (auto [number, input] : llvm::enumerate(segment.inputs))
    inputs.push_back({getActivationName(number), getCopy(input)});
  for (Value output : function.front().getTerminator()->getOperands())
    outputs.push_back({std::to_string(outputs.size()), output});
  return extractSubgraph(function, inputs, outputs);
}

OpaqueOp Probe::findOpaqueOp() {
  OpaqueOp found;
  function.walk([&](OpaqueOp op) { found = found ? found : op; });
  return found;
}

LogicalResult Probe::compile() {
  if (OpaqueOp op = findOpaqueOp())
    return emitError(op.getLoc(), "--calibrate has to run the operator ")
           << op.getOperatorName() << ", which native code does not support";
  model = CompiledModel::compile(*module, {});
  return success(model != nullptr);
}

LogicalResult Probe::run(const Samples &samples, size_t sample,
                         int64_t choice) {
  std::vector<Tensor> given;
  if (failed(emitIfError(module->getLoc(),
                         samples.readInputs(sample).moveInto(given))))
    return failure();
  for (auto [number, input] : llvm::enumerate(segment.inputs))
    given.emplace_back(samples.load(input, sample)).name =
        getActivationName(number);
  given.push_back(
      {choiceName.str(),
       &getElementTypeInfo(Builder(function).getI64Type()),
       {},
       std::string(reinterpret_cast<const char *>(&choice), sizeof(choice))});

  std::vector<Tensor> inputs;
  for (const std::string &name : model->getAllInputNames())
    if (auto tensor = llvm::find_if(
            given, [&](const Tensor &each) { return each.name == name; });
        tensor != given.end())
      inputs.push_back(std::move(*tensor));
  if (Error error = model->run(inputs))
    return emitError(function.getLoc(), "cannot run the sample '")
           << samples.getFolder(sample)
           << "': " << llvm::toString(std::move(error));
  return success();
}

ArrayRef<int64_t> Probe::getShape(size_t output) const {
  const WeftTensor &tensor = model->viewOutputs()[output];
  return ArrayRef(tensor.shape, tensor.rank);
}

ArrayRef<float> Probe::viewFloats(size_t output) const {
  return ArrayRef(static_cast<const float *>(model->viewOutputs()[output].data),
                  ShapedType::getNumElements(getShape(output)));
}

bool calibration::canBeWatched(Block *block) {
  Operation *parent = block->getParentOp();
  return isa<func::FuncOp>(parent) ||
         (isa<scf::IfOp>(parent) && parent->getNumResults() > 0 &&
          canBeWatched(parent->getBlock()));
}

Value calibration::keepBelow(TensorBuilder &b, Value tensor, double limit) {
  tensor = b.cast(tensor, b.getBuilder().getF32Type());
  return b.select(
      b.lt(b.map(ScalarKind::Abs, tensor), b.scalarLike(tensor, limit)), tensor,
      b.scalarLike(tensor, 0));
}
