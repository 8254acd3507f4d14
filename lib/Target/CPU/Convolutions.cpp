//===- Convolutions.cpp - Kernels and filters for convolutions ------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Convolutions.h"

#include "IntegerConvolutions.h"
#include "TunedKernels.h"
#include "weft/Exec/Storage.h"
#include "weft/Support/Mappings.h"
#include "llvm/Support/Endian.h"

#include <bitset>

using namespace mlir;
using namespace mlir::weft;
using namespace mlir::weft::cpu;
using namespace mlir::weft::exec;

using runtime::blockRows;

/// What each of an axis's three taps adds to the factors of its four products.
static constexpr double winogradFactors[4][3] = {
    {1, 0, 0}, {0.5, 0.5, 0.5}, {0.5, -0.5, 0.5}, {0, 0, 1}};
static constexpr int64_t winogradTaps = 9, winogradProducts = 16;

bool cpu::suitsDirectKernel(ConvOp op) {
  constexpr int64_t fewOutputs = 3;
  return op.getFilter().getType().getDimSize(0) / op.getGroups() <=
             fewOutputs &&
         op.getStrides().back() <= 2;
}

/// Returns true if an output has no weight at all on one of its taps, as in a
/// causal filter. What lies under such a tap must not even change the rounding.
static bool isMasked(const View &filter) {
  MappedFile bytes = getWholeBytes(filter.buffer);
  const char *next =
      bytes->getBufferStart() + *filter.offset.getConstant() * sizeof(float);
  auto isNextMasked = [&](int64_t) {
    std::bitset<winogradTaps> used;
    for (int64_t i = 0, e = *filter.sizes[2].getConstant(); i != e; ++i)
      if (llvm::support::endian::readNext<float, llvm::endianness::native>(
              next) != 0)
        used.set(i % winogradTaps);
    return used.any() && !used.all();
  };
  bool found =
      llvm::any_of(llvm::seq(*filter.sizes[1].getConstant()), isNextMasked);
  releasePages(bytes->getBuffer());
  return found;
}

static bool suitsWinograd(ConvOp op, const View &filter) {
  // With fewer, the sums around the products cost what those save.
  constexpr int64_t fewestChannels = 16;
  ArrayRef<int64_t> sizes = op.getFilter().getType().getShape();
  return sizes.drop_front(2).equals({3, 3}) && op.getStrides().equals({1, 1}) &&
         op.getDilations().equals({1, 1}) && op.getGroups() == 1 &&
         std::min(sizes[0], sizes[1]) >= fewestChannels &&
         !filter.buffer.getDefiningOp<exec::ShardOp>() && !isMasked(filter);
}

static Value packWinograd(Lowering &l, const View &filter) {
  int64_t outputs = *filter.sizes[1].getConstant(),
          channels = *filter.sizes[2].getConstant() / winogradTaps;
  auto name = [&](StringRef key, int64_t value) {
    return makeParameter(l.getContext(), key, value);
  };
  constexpr int64_t bytes = sizeof(float);
  return l.pack(filter.buffer, winogradLayout,
                {name("start", *filter.offset.getConstant() * bytes),
                 name("outputs", outputs), name("channels", channels)},
                (winogradProducts * llvm::alignTo(outputs, blockRows) +
                 winogradTaps * outputs) *
                    channels * bytes);
}

void cpu::writeWinograd(PackOp op, int64_t shard, raw_ostream &stream) {
  Value source = op.getSources().front();
  MappedFile bytes = getOwnBytes(source, shard);
  const char *filter = bytes->getBufferStart() + getParameter(op, "start");
  int64_t outputs = getParameter(op, "outputs"),
          channels = getParameter(op, "channels");
  for (const auto &down : winogradFactors) {
    for (const auto &right : winogradFactors) {
      std::vector<float> blocks(llvm::alignTo(outputs, blockRows) * channels);
      for (int64_t output = 0; output < outputs; ++output) {
        for (int64_t channel = 0; channel < channels; ++channel) {
          float taps[winogradTaps];
          std::memcpy(taps,
                      filter + (output * channels + channel) * sizeof(taps),
                      sizeof(taps));
          double factor = 0;
          for (int tap = 0; tap < winogradTaps; ++tap)
            factor += down[tap / 3] * right[tap % 3] * taps[tap];
          blocks[(output / blockRows * channels + channel) * blockRows +
                 output % blockRows] = static_cast<float>(factor);
        }
      }
      stream.write(reinterpret_cast<const char *>(blocks.data()),
                   blocks.size() * sizeof(float));
    }
  }
  stream.write(filter, outputs * channels * winogradTaps * sizeof(float));
  releasePages(getWholeBytes(source)->getBuffer());
}

/// Returns the kernel for `op`, and packs `filter` if that reads it so.
static StringRef chooseKernel(Lowering &l, ConvOp op, View &filter,
                              VectorUnit unit) {
  if (op->hasAttr(wholeAttrName))
    return unit.hasByteDot ? "weftConvolutionI16Dot" : "weftConvolutionI16";
  if (suitsDirectKernel(op))
    return "weftConvolutionDirect";
  if (!hasFixedPlace(filter))
    return "weftConvolution";
  bool isWinograd = suitsWinograd(op, filter);
  filter = View::getDense((isWinograd ? packWinograd : packFilter)(l, filter),
                          filter.element, filter.sizes);
  return isWinograd ? "weftConvolutionWinograd" : "weftConvolutionPacked";
}

View cpu::convolve(Lowering &l, const Dispatch &dispatch, VectorUnit unit) {
  const Formula &epilogue = dispatch.formula;
  auto op = epilogue.inputs.front().getDefiningOp<ConvOp>();
  bool isWhole = op->hasAttr(wholeAttrName);
  auto read = [&](Value operand) {
    return l.getView(isWhole ? getIntegers(operand) : operand);
  };
  View input = l.withDenseRows(read(op.getInput())),
       filter = l.asDense(read(op.getFilter()));
  Shape shape = l.getShape(op);
  SizeExpr windows = product(ArrayRef(shape).drop_front(2));
  ArrayRef<int64_t> sizes = op.getFilter().getType().getShape();
  int64_t groups = op.getGroups(),
          depth = ShapedType::getNumElements(sizes.drop_front());
  // A line is an image of one row.
  if (input.getRank() == 3) {
    input.sizes.insert(input.sizes.begin() + 2, 1);
    input.strides.insert(input.strides.begin() + 2, 0);
  }
  filter = l.reshape(filter, {groups, sizes[0] / groups, depth});
  StringRef kernel = chooseKernel(l, op, filter, unit);
  SmallVector<Argument, 16> words = {KernelName(), llvm::size(epilogue.inputs),
                                     input, filter};
  for (ArrayRef<int64_t> pair :
       {sizes.drop_front(2), op.getStrides(), op.getDilations()})
    words.append({pair.size() == 2 ? pair.front() : 1, pair.back()});
  words.push_back(shape.back());
  Type sums = isWhole ? Builder(op).getI32Type() : elementOf(op);
  SmallVector<View, 4> tiles = {
      View::getDense(nullptr, sums, {shape[1], windows})};
  auto addOperand = [&](const View &whole) {
    View view = l.reshape(whole, {shape[0], shape[1], windows});
    words.append({view, getByteWidth(view.element)});
    view.sizes.erase(view.sizes.begin());
    view.strides.erase(view.strides.begin());
    tiles.push_back(view);
  };
  for (Value operand : llvm::drop_begin(epilogue.inputs))
    addOperand(l.getView(operand));
  View result = l.allocateLike(dispatch.root->getResult(0));
  addOperand(result);
  words[0] =
      KernelName{l.getLibrary().addFormula(epilogue, tiles, /*isTiled=*/true)};
  l.launch(kernel, words, product(shape) * depth, result.buffer);
  return result;
}
