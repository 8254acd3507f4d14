//===- SampleInputs.cpp - Makes up inputs for a model ---------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "SampleInputs.h"

#include "weft/Dialect/Entry.h"
#include "weft/Dialect/TensorBuilder.h"

#include "llvm/ADT/MapVector.h"

#include "weft/Transforms/Passes.h"
#include <random>

using namespace mlir;
using namespace mlir::weft;
using Atom = SizeExpr::Atom;

Type weft::getCoarsestFloat(func::FuncOp function) {
  FloatType coarsest = Float32Type::get(function.getContext());
  function.walk([&](SizedOp op) {
    auto type = dyn_cast<FloatType>(elementOf(op->getResult(0)));
    if (type && type.getFPMantissaWidth() < coarsest.getFPMantissaWidth())
      coarsest = type;
  });
  return coarsest;
}

/// Returns `input` and what only moves or converts its elements.
static SetVector<Value> getCopies(Value input) {
  SetVector<Value> copies;
  copies.insert(input);
  for (size_t next = 0; next < copies.size(); ++next)
    for (Operation *user : copies[next].getUsers())
      if (isa<CastOp, ReshapeOp, BroadcastOp, TransposeOp, SliceOp>(user) ||
          (isa<SelectOp>(user) && user->getOperand(0) != copies[next]))
        copies.insert(user->getResult(0));
  return copies;
}

/// Returns the length of the shortest axis that `input` indexes, if any.
static std::optional<int64_t> findIndexLimit(Value input) {
  std::optional<int64_t> limit;
  for (Value copy : getCopies(input)) {
    for (OpOperand &use : copy.getUses()) {
      Operation *user = use.getOwner();
      if (!isa<GatherOp, EmbeddingOp>(user) || use.getOperandNumber() == 0)
        continue;
      auto gather = dyn_cast<GatherOp>(user);
      int64_t axis =
          (gather ? gather.getAxis() : 0) + use.getOperandNumber() - 1;
      int64_t length =
          std::max<int64_t>(typeOf(user->getOperand(0)).getDimSize(axis), 1);
      limit = std::min(limit.value_or(length), length);
    }
  }
  return limit;
}

static bool isNamed(BlockArgument input, StringRef word) {
  return StringRef(getInputName(input)).contains_insensitive(word);
}

namespace {
class Sampler {
public:
  Sampler(func::FuncOp function, SampleSizes sizes)
      : function(function), sizes(sizes), analysis(function),
        random(sizes.batch + 31 * sizes.length + 977 * sizes.cached),
        countsMask(!function.getOps<AppendOp>().empty()),
        // A 16-bit source rounds the scores of a row that is all masked.
        padsLeft(getCoarsestFloat(function).isF32() && !countsMask) {}

  void solveAssumptions();
  Tensor make(BlockArgument input);

private:
  Shape getShape(Value value) {
    return analysis.getShape(value, &function.front());
  }
  /// Returns the axes of inputs that are known or labelled to have this size.
  SmallVector<std::pair<BlockArgument, int64_t>> findAxes(const Atom &symbol);
  bool isCacheLength(const Atom &symbol);
  SizeExpr classify(const Atom &symbol);
  int64_t evaluate(const SizeExpr &size);
  bool holdsAll(ArrayRef<SizeExpr> zeros);
  double chooseMask(const Tensor &tensor, int64_t index);

  func::FuncOp function;
  SampleSizes sizes;
  SizeAnalysis analysis;
  std::mt19937 random;
  /// The ones of a mask say where in its cache a row goes on.
  bool countsMask;
  bool padsLeft;
  /// Each symbol's value, perhaps in terms of `length`.
  DenseMap<unsigned, SizeExpr> chosen;
  const SizeExpr length = SizeExpr::getSymbol(~0U, nullptr, 0);
};
} // namespace

SmallVector<std::pair<BlockArgument, int64_t>>
Sampler::findAxes(const Atom &symbol) {
  SmallVector<std::pair<BlockArgument, int64_t>> axes;
  for (BlockArgument input : function.getArguments())
    for (auto [axis, size] : llvm::enumerate(getShape(input)))
      if (SizeExpr::AtomRef atom = size.getAtom())
        if (*atom == symbol ||
            (!getLabel(symbol).empty() && getLabel(*atom) == getLabel(symbol)))
          axes.emplace_back(input, axis);
  return axes;
}

/// A cache is an input of floats that new positions are appended to.
bool Sampler::isCacheLength(const Atom &symbol) {
  for (auto [input, axis] : findAxes(symbol)) {
    if (!isa<FloatType>(elementOf(input)))
      continue;
    SetVector<Value> copies = getCopies(input);
    // Keys and values may be picked out of one tensor.
    for (Operation *user : input.getUsers())
      if (isa<GatherOp>(user))
        copies.insert_range(getCopies(user->getResult(0)));
    for (Value copy : copies) {
      for (Operation *user : copy.getUsers()) {
        auto concat = dyn_cast<ConcatOp>(user);
        auto append = dyn_cast<AppendOp>(user);
        if ((concat || (append && !append.getWindow())) &&
            user->getOperand(0) == copy &&
            getShape(copy)[concat ? concat.getAxis() : 2] ==
                getShape(input)[axis])
          return true;
      }
    }
  }
  return false;
}

SizeExpr Sampler::classify(const Atom &symbol) {
  if (isCacheLength(symbol))
    return sizes.cached;
  auto axes = findAxes(symbol);
  if (llvm::any_of(axes, [](auto place) {
        return place.second == 0 && rankOf(place.first) > 1;
      }))
    return sizes.batch;
  // A mask that no other input is as long as covers the cache too.
  bool isOnlyOnMasks = llvm::all_of(axes, [](auto place) {
    return isNamed(place.first, "mask") &&
           place.second == rankOf(place.first) - 1;
  });
  bool hasCache =
      llvm::any_of(function.getArguments(), [&](BlockArgument input) {
        return isOnlyOnMasks &&
               llvm::any_of(getShape(input), [&](const SizeExpr &size) {
                 return size.isSymbol() && isCacheLength(*size.getAtom());
               });
      });
  return length + (hasCache ? sizes.cached : 0);
}

int64_t Sampler::evaluate(const SizeExpr &size) {
  return size
      .substitute([&](const Atom &atom) -> std::optional<SizeExpr> {
        if (atom.kind != Atom::Symbol)
          return std::nullopt;
        if (atom == *length.getAtom())
          return sizes.length;
        if (!chosen.contains(atom.id))
          chosen.insert({atom.id, classify(atom)});
        return evaluate(SizeExpr(chosen.at(atom.id)));
      })
      .getConstantTerm();
}

bool Sampler::holdsAll(ArrayRef<SizeExpr> zeros) {
  return llvm::all_of(
      zeros, [&](const SizeExpr &zero) { return evaluate(zero) == 0; });
}

/// Searches for the sizes that labelled axes turn out to need, such as the
/// channels of an image, and then for a length that fits, such as its side.
void Sampler::solveAssumptions() {
  constexpr int64_t largestSearched = 1 << 14;
  Block *body = &function.front();
  SmallVector<SizeExpr> zeros;
  llvm::MapVector<unsigned, SmallVector<SizeExpr>> ofOneSymbol;
  for (AssumeOp op : body->getOps<AssumeOp>()) {
    // A clamp's own assumption would hide it from the simplified sizes.
    SizeExpr zero =
        (analysis.getRawSize(op.getLhs()) - analysis.getRawSize(op.getRhs()))
            .substitute([&](const Atom &atom) -> std::optional<SizeExpr> {
              if (atom.kind != Atom::Symbol)
                return std::nullopt;
              return analysis.simplify(
                  SizeExpr::getSymbol(atom.id, atom.value, atom.axis), body);
            });
    if (zero == 0 || isDataDependent(zero))
      continue;
    zeros.push_back(zero);
    SetVector<unsigned> symbols;
    zero.anyAtom([&](const Atom &atom) {
      if (atom.kind == Atom::Symbol)
        symbols.insert(atom.id);
      return false;
    });
    if (symbols.size() == 1)
      ofOneSymbol[symbols.front()].push_back(zero);
  }

  auto search = [&](ArrayRef<SizeExpr> goals, function_ref<void(int64_t)> set) {
    // A size of 1 often fits only by being broadcast, so it comes last.
    for (int64_t value = 2; value <= largestSearched + 1; ++value) {
      set(value > largestSearched ? 1 : value);
      if (holdsAll(goals))
        return;
    }
  };
  for (const auto &entry : ofOneSymbol)
    if (!holdsAll(entry.second))
      search(entry.second, [&](int64_t value) { chosen[entry.first] = value; });
  if (!holdsAll(zeros))
    search(zeros, [&](int64_t value) { sizes.length = value; });
}

/// The first row is full, the second is padded at its end, the third at its
/// start, and the fourth is all padding.
double Sampler::chooseMask(const Tensor &tensor, int64_t index) {
  if (tensor.shape.size() < 2 || (countsMask && sizes.cached > 0))
    return 1;
  int64_t width = tensor.shape.back(), column = index % width;
  int64_t row =
      index / (ShapedType::getNumElements(tensor.shape) / tensor.shape[0]);
  if (row == 3 && padsLeft)
    return 0;
  if (row % 3 == 2 && padsLeft)
    return column >= width / 3;
  return row % 3 == 0 || column < width - width / 3;
}

Tensor Sampler::make(BlockArgument input) {
  Type element = elementOf(input);
  Tensor tensor{getInputName(input), &getElementTypeInfo(element), {}, ""};
  for (const SizeExpr &size : getShape(input))
    tensor.shape.push_back(std::max<int64_t>(evaluate(size), 0));

  std::optional<int64_t> limit = findIndexLimit(input);
  bool isMask = isNamed(input, "mask"), isPosition = isNamed(input, "pos");
  int64_t count = ShapedType::getNumElements(tensor.shape);
  for (int64_t i = 0; i < count; ++i) {
    double value;
    if (isMask)
      value = chooseMask(tensor, i);
    else if (isa<FloatType>(element))
      value = std::normal_distribution<double>()(random);
    else if (tensor.name == "labels" && i % 5 == 4)
      value = ignoredLabel;
    else if (tensor.name == pastLengthName)
      value = sizes.cached;
    else if (element.isInteger(1) && count == 1)
      value = sizes.cached > 0;
    else if (isPosition && !element.isInteger(1) && !tensor.shape.empty())
      value =
          (sizes.cached + i % tensor.shape.back()) % limit.value_or(INT32_MAX);
    else
      value = random() % limit.value_or(2);
    TypedAttr number = getNumberAttr(element, value);
    APInt bits = isa<FloatAttr>(number)
                     ? cast<FloatAttr>(number).getValue().bitcastToAPInt()
                     : cast<IntegerAttr>(number).getValue();
    tensor.bytes.append(reinterpret_cast<const char *>(bits.getRawData()),
                        tensor.element->bytes);
  }
  return tensor;
}

std::vector<Tensor> weft::makeSampleInputs(func::FuncOp function,
                                           SampleSizes sizes) {
  Sampler sampler(function, sizes);
  sampler.solveAssumptions();
  std::vector<Tensor> inputs;
  for (bool isOptional : {false, true})
    for (BlockArgument input : function.getArguments())
      if (isOptional == (getDefault(input) != nullptr))
        inputs.push_back(sampler.make(input));
  return inputs;
}
