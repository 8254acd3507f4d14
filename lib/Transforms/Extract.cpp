//===- Extract.cpp - Cuts a subgraph out of a function --------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Transforms/Extract.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "weft/Dialect/Cleanup.h"
#include "weft/Dialect/Entry.h"
#include "weft/Dialect/TensorBuilder.h"

using namespace mlir;
using namespace mlir::weft;

static DictionaryAttr describe(TensorBuilder &b, const NamedTensor &tensor) {
  return describeTensor(tensor.value.getContext(), tensor.name,
                        b.shape(tensor.value));
}

LogicalResult weft::extractSubgraph(func::FuncOp function,
                                    ArrayRef<NamedTensor> inputs,
                                    ArrayRef<NamedTensor> outputs) {
  for (const NamedTensor &tensor :
       llvm::concat<const NamedTensor>(inputs, outputs))
    if (!isa<RankedTensorType>(tensor.value.getType()))
      return emitError(function.getLoc(), "the type of '")
             << tensor.name << "' is not known";
  Block &body = function.front();
  SizeAnalysis sizes(function);
  auto builder = OpBuilder::atBlockBegin(&body);
  TensorBuilder b(builder, sizes, function.getLoc());
  if (!outputs.empty()) {
    auto values = llvm::map_to_vector(
        outputs, [](const NamedTensor &each) { return each.value; });
    body.getTerminator()->setOperands(values);
    function.setType(builder.getFunctionType(function.getArgumentTypes(),
                                             TypeRange(ValueRange(values))));
    function.setAllResultAttrs(llvm::map_to_vector(
        outputs, [&](const NamedTensor &each) { return describe(b, each); }));
  }

  // A size is read off a new input where one has it.
  SmallVector<std::pair<Value, Value>> replacements;
  SmallVector<std::pair<SizeExpr, Value>> known;
  llvm::BitVector isUnused(function.getNumArguments(), true);
  for (const NamedTensor &input : inputs) {
    Value argument = input.value;
    if (auto own = dyn_cast<BlockArgument>(argument)) {
      isUnused.reset(own.getArgNumber());
    } else {
      if (failed(function.insertArgument(function.getNumArguments(),
                                         argument.getType(), describe(b, input),
                                         builder.getUnknownLoc())))
        return failure();
      argument = function.getArguments().back();
      replacements.emplace_back(input.value, argument);
    }
    for (auto [axis, size] : llvm::enumerate(b.shape(input.value)))
      if (!size.getConstant())
        known.emplace_back(
            size, tensor::DimOp::create(builder, b.getLoc(), argument, axis));
  }
  for (Operation &op :
       llvm::make_range(builder.getInsertionPoint(), body.end())) {
    if (op.getNumResults() != 1 || !op.getResult(0).getType().isIndex())
      continue;
    SizeExpr size = b.size(op.getResult(0));
    auto found = llvm::find_if(
        known, [&](const auto &entry) { return entry.first == size; });
    if (found != known.end())
      replacements.emplace_back(op.getResult(0), found->second);
  }
  for (auto [old, replacement] : replacements)
    old.replaceAllUsesWith(replacement);

  // The assumptions would keep every input; those still needed are made again.
  for (AssumeOp op : llvm::make_early_inc_range(body.getOps<AssumeOp>()))
    op.erase();
  tidyUp(function);
  isUnused.resize(function.getNumArguments(), false);
  for (BlockArgument argument : function.getArguments())
    if (!argument.use_empty())
      isUnused.reset(argument.getArgNumber());
  if (failed(function.eraseArguments(isUnused)))
    return failure();
  return stateAssumptions(function);
}
