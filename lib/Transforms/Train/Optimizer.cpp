//===- Optimizer.cpp - Updates of the weights -----------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Adam is from Kingma and Ba (2015), AdamW from Loshchilov and Hutter (2019),
// Adagrad from Duchi et al. (2011), Prodigy from Mishchenko and Defazio (2024),
// and state in blocks of 8-bit codes from Dettmers et al. (2022).
//
//===----------------------------------------------------------------------===//

#include "Optimizer.h"
#include "weft/Transforms/Training.h"

using namespace mlir;
using namespace mlir::weft;

using Kind = ScalarKind;

static constexpr int64_t codeBlock = 256, fewestCodedElements = 4096;
static constexpr double firstDistance = 1e-6;

WeightUpdater::WeightUpdater(TensorBuilder &b, StepState &state,
                             const WeftTrainOptions &options)
    : b(b), state(state), kind(options.optimizer),
      isNarrow(options.stateType == StateType::Int8),
      momentum(options.momentum), beta1(options.beta1), beta2(options.beta2) {
  auto orElse = [](double given, double usual) {
    return given < 0 ? usual : given;
  };
  rate = orElse(options.learningRate, kind == Optimizer::Prodigy   ? 1
                                      : kind == Optimizer::Adagrad ? 1e-2
                                                                   : 1e-3);
  weightDecay =
      orElse(options.weightDecay, kind == Optimizer::AdamW ? 1e-2 : 0);
  epsilon = orElse(options.epsilon, kind == Optimizer::Adagrad ? 1e-10 : 1e-8);
  if (kind != Optimizer::Prodigy)
    return;
  // State starts as 0, so it holds how far the estimate has grown.
  prodigy.excess = state.add(
      "prodigy.growth", RankedTensorType::get({}, b.getBuilder().getF64Type()));
  prodigy.distance = b.shift(prodigy.excess, firstDistance);
}

//===----------------------------------------------------------------------===//
// Moments
//===----------------------------------------------------------------------===//

/// A code is a root of a number's share in the largest of its block: the square
/// root with a sign, or the fourth root without. Small numbers so keep about as
/// many digits as large ones.
static Value decode(TensorBuilder &b, Value codes, Value peaks, bool isSigned) {
  Value root = b.scale(b.cast(codes, elementOf(peaks)),
                       1. / (isSigned ? INT8_MAX : UINT8_MAX));
  Value square = b.mul(root, b.map(Kind::Abs, root));
  return b.mul(isSigned ? square : b.mul(square, square), peaks);
}

static Value encode(TensorBuilder &b, Value blocks, Value peaks, Type code,
                    bool isSigned) {
  Value zero = b.scalarLike(blocks, 0), one = b.scalarLike(blocks, 1);
  Value share =
      b.div(b.map(Kind::Abs, blocks), b.select(b.eq(peaks, zero), one, peaks));
  Value root = b.map(Kind::Sqrt, isSigned ? share : b.map(Kind::Sqrt, share));
  Value steps =
      b.map(Kind::Round, b.scale(root, isSigned ? INT8_MAX : UINT8_MAX));
  // A second moment is divided by, so it must not vanish.
  steps = isSigned ? b.select(b.lt(blocks, zero), b.neg(steps), steps)
                   : b.select(b.lt(zero, blocks), b.max(steps, one), steps);
  return b.cast(steps, code);
}

Value WeightUpdater::advance(const Parameter &parameter, StringRef role,
                             Value like, bool isSigned,
                             function_ref<Value(Value)> step) {
  std::string name = role.str() + ":" + parameter.name;
  RankedTensorType type = typeOf(like);
  int64_t count = type.getNumElements(),
          width = getByteWidth(type.getElementType());
  wideStateBytes += count * width;
  if (!isNarrow || parameter.isEmbedding || count < fewestCodedElements) {
    stateBytes += count * width;
    Value moment = state.add(name, type, parameter.sharding),
          next = step(moment);
    state.set(moment, next);
    return next;
  }

  int64_t blocks = llvm::divideCeil(count, codeBlock);
  stateBytes += blocks * (codeBlock + width);
  std::optional<ShardedState> sharding;
  if (parameter.sharding) {
    int64_t ranks = parameter.sharding->partition.positions.size();
    sharding = {0, ranks * blocks, {}};
    // The blocks of other shards would hold other elements.
    name += llvm::formatv(" on {0} shards", ranks);
    for (int64_t rank = 0; rank < ranks; ++rank)
      sharding->partition.positions.push_back(
          llvm::to_vector(llvm::seq(rank * blocks, (rank + 1) * blocks)));
  }
  Type code = isSigned ? b.getBuilder().getI8Type()
                       : b.getBuilder().getIntegerType(8, /*isSigned=*/false);
  Value codes = state.add("coded " + name,
                          type.clone({blocks, codeBlock}, code), sharding);
  Value peaks =
      state.add("peaks of " + name, type.clone({blocks, 1}), sharding);
  Value moment =
      b.slice(b.flatten(decode(b, codes, peaks, isSigned)), 0, 0, count);
  Value next = step(b.reshape(moment, b.shape(like)));

  Value padding =
      b.broadcast(b.scalarLike(next, 0), {blocks * codeBlock - count});
  Value rows =
      b.reshape(b.concat({b.flatten(next), padding}, 0), {blocks, codeBlock});
  Value nextPeaks =
      b.reduce(Combiner::Max, isSigned ? b.map(Kind::Abs, rows) : rows, 1);
  state.set(codes, encode(b, rows, nextPeaks, code, isSigned));
  state.set(peaks, nextPeaks);
  return next;
}

Value WeightUpdater::average(const Parameter &parameter, StringRef role,
                             Value term, bool isSigned, double decay) {
  return advance(parameter, role, term, isSigned, [&](Value moment) {
    moment = b.scale(moment, decay);
    return b.add(moment, b.scale(term, 1 - decay));
  });
}

//===----------------------------------------------------------------------===//
// Algorithms
//===----------------------------------------------------------------------===//

Value WeightUpdater::getBiasCorrection(double decay) {
  Value steps =
      b.shift(b.cast(state.getStep(), b.getBuilder().getF64Type()), 1);
  return b.shift(b.neg(b.map(Kind::Pow, {b.scalarLike(steps, decay), steps})),
                 1);
}

Value WeightUpdater::getAdamStep(const Parameter &parameter, Value gradient) {
  auto invert = [&](Value scalar) {
    return b.div(b.scalarLike(scalar, 1), scalar);
  };
  Value mean = average(parameter, "mean", gradient, /*isSigned=*/true, beta1);
  Value square = average(parameter, "square", b.mul(gradient, gradient),
                         /*isSigned=*/false, beta2);
  Value size =
      b.map(Kind::Sqrt, times(square, invert(getBiasCorrection(beta2))));
  return b.div(times(mean, invert(getBiasCorrection(beta1))),
               b.shift(size, epsilon));
}

void WeightUpdater::observeForProdigy(const Parameter &parameter, Value weight,
                                      Value gradient) {
  Value distance = prodigy.distance, scaled = times(gradient, distance);
  Value mean = average(parameter, "mean", scaled, /*isSigned=*/true, beta1);
  Value square = average(parameter, "square", b.mul(scaled, scaled),
                         /*isSigned=*/false, beta2);
  prodigy.pending.push_back({weight, mean, square});

  Value weighted = times(scaled, b.scale(distance, rate / firstDistance));
  Value sum =
      advance(parameter, "sum", gradient, /*isSigned=*/true, [&](Value before) {
        return b.add(b.scale(before, std::sqrt(beta2)), weighted);
      });
  Value start = state.addStartingAs("start:" + parameter.name, parameter.stored,
                                    parameter.sharding);
  auto addTo = [&](Value &total, Value terms) {
    Value part = b.sumAll(b.cast(terms, elementOf(distance)));
    total = total ? b.add(total, part) : part;
  };
  addTo(prodigy.products[parameter.sharding.has_value()],
        b.mul(weighted, b.sub(start, weight)));
  addTo(prodigy.norms[parameter.sharding.has_value()], b.map(Kind::Abs, sum));
}

Value WeightUpdater::update(const Parameter &parameter, Value gradient) {
  Value weight = state.addStartingAs(weightStatePrefix + parameter.name,
                                     parameter.stored, parameter.sharding);
  if (kind == Optimizer::Prodigy) {
    observeForProdigy(parameter, weight, gradient);
    return weight;
  }
  if (kind != Optimizer::AdamW && weightDecay != 0)
    gradient = b.add(gradient, b.scale(weight, weightDecay));
  Value step = gradient;
  if (kind == Optimizer::Adagrad) {
    Value sum = advance(
        parameter, "square", gradient, /*isSigned=*/false,
        [&](Value before) { return b.add(before, b.mul(gradient, gradient)); });
    step = b.div(gradient, b.shift(b.map(Kind::Sqrt, sum), epsilon));
  } else if (kind != Optimizer::SGD) {
    step = getAdamStep(parameter, gradient);
  } else if (momentum != 0) {
    step = advance(parameter, "velocity", gradient, /*isSigned=*/true,
                   [&](Value before) {
                     return b.add(b.scale(before, momentum), gradient);
                   });
  }
  Value kept =
      b.scale(weight, kind == Optimizer::AdamW ? 1 - rate * weightDecay : 1);
  state.set(weight, b.sub(kept, b.scale(step, rate)));
  return weight;
}

void WeightUpdater::finish() {
  if (kind != Optimizer::Prodigy)
    return;
  Value zero = b.scalarLike(prodigy.distance, 0);
  auto total = [&](const Value(&sums)[2]) {
    Value whole = sums[0] ? sums[0] : zero;
    return sums[1] ? b.add(whole, b.create<AllReduceOp>(elementOf(zero),
                                                        sums[1], IntegerAttr()))
                   : whole;
  };
  Value before = state.add("prodigy.numerator", typeOf(zero));
  Value numerator =
      b.add(b.scale(before, std::sqrt(beta2)), total(prodigy.products));
  Value norm = total(prodigy.norms);
  Value distance = b.max(prodigy.distance, b.select(b.eq(norm, zero), zero,
                                                    b.div(numerator, norm)));
  state.set(before, numerator);
  state.set(prodigy.excess, b.shift(distance, -firstDistance));

  Value pace = b.scale(prodigy.distance, rate);
  for (auto [weight, mean, square] : prodigy.pending) {
    Value size = b.add(b.map(Kind::Sqrt, square),
                       b.cast(b.scale(distance, epsilon), elementOf(weight)));
    Value step = b.div(mean, size);
    if (weightDecay != 0)
      step = b.add(step, b.scale(weight, weightDecay));
    state.set(weight, b.sub(weight, times(step, pace)));
  }
}
