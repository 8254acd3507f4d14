//===- Rounder.cpp - Rounding weights to suit the samples -----------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Rounder.h"

#include "weft/Dialect/Cleanup.h"

using namespace mlir;
using namespace mlir::weft;
using namespace mlir::weft::calibration;

/// So many rows of activations suffice to rank the matrices.
static constexpr int64_t rankingRows = 256;

/// Which rows an expert gets cannot be seen from outside.
static bool hasVisibleInputs(const Candidate &candidate) {
  return llvm::all_of(candidate.layers, [&](const WeightReader &layer) {
    return canBeWatched(layer.op->getBlock()) &&
           rankOf(layer.getWeight().get()) == 2 &&
           typeOf(layer.getInput()).getShape().take_back() ==
               ArrayRef(candidate.matrix.depth);
  });
}

Rounder::Rounder(func::FuncOp function, const WeftQuantizeOptions &options,
                 double bitBudget)
    : function(function), options(options), bitBudget(bitBudget) {
  auto haveOneInput = [](const Candidate &lhs, const Candidate &rhs) {
    return lhs.layers.size() == 1 && rhs.layers.size() == 1 &&
           lhs.layers[0].getInput() == rhs.layers[0].getInput() &&
           lhs.layers[0].op->getBlock() == rhs.layers[0].op->getBlock();
  };
  for (const Candidate &candidate :
       findCandidates(function, /*explains=*/false).wide) {
    if (!candidate.isOfLayers())
      continue;
    if (!hasVisibleInputs(candidate)) {
      leftOut += candidate.matrix.count;
      continue;
    }
    if (groups.empty() || !haveOneInput(groups.back().candidates[0], candidate))
      groups.push_back({{}, candidate.layers.size(), {}});
    groups.back().candidates.push_back(candidate);
  }
}

void Rounder::watch(Probe &probe, const Segment &segment) {
  watched.clear();
  for (Group &group : groups) {
    for (const WeightReader &layer : group.candidates[0].layers) {
      if (!segment.contains(layer.op))
        continue;
      --group.unseen;
      TensorBuilder &b = probe.buildIn(layer.op->getBlock());
      // Rows of nothing but padding may hold NaN.
      Value x = keepBelow(b, probe.getCopy(layer.getInput()), HUGE_VAL);
      Shape shape = b.shape(x);
      x = b.reshape(x, {product(ArrayRef(shape).drop_back()), shape.back()});
      watched.emplace_back(probe.addOutput(b.matmul(b.swapAxes(x, 0, 1), x)),
                           &group);
    }
  }
}

void Rounder::record(const Probe &probe) {
  for (auto [output, group] : watched) {
    ArrayRef<float> terms = probe.viewFloats(output);
    group->gram.resize(terms.size());
    std::transform(terms.begin(), terms.end(), group->gram.begin(),
                   group->gram.begin(), std::plus());
  }
}

LogicalResult Rounder::round(const Segment &segment, const Samples &samples) {
  size_t earlier = rounded.size();
  for (Group *group : llvm::make_second_range(watched)) {
    if (group->unseen > 0 || group->gram.empty())
      continue;
    std::optional<Compensation> compensation = Compensation::get(
        std::exchange(group->gram, {}), group->candidates[0].matrix.depth);
    if (!compensation) {
      leftOut += group->candidates.size();
      continue;
    }
    for (const Candidate &candidate : group->candidates) {
      std::optional<QuantizedWeight> weight =
          quantizeMatrix(candidate.matrix, options.scheme, &*compensation);
      // The quantising pass says why not.
      if (!weight)
        continue;
      FailureOr<NarrowMatrix> matrix =
          storeMatrix(candidate, options.scheme, *weight);
      if (failed(matrix))
        return failure();
      rounded.push_back({&candidate, *matrix});
    }
  }
  if (options.scheme != Scheme::Int4 || rounded.size() == earlier)
    return success();
  return measureHarm(MutableArrayRef(rounded).drop_front(earlier), segment,
                     samples);
}

/// Makes the run whose choice is `number` use `matrix` in `layer`.
static void addAlternative(Probe &probe, const WeightReader &layer,
                           const NarrowMatrix &matrix, int64_t number) {
  TensorBuilder &b = probe.getRewriter().b;
  Operation *wide = probe.getCopy(layer.op);
  b.getBuilder().setInsertionPointAfter(wide);
  Operation *narrow = b.getBuilder().clone(*wide);
  Value isChosen = b.eq(probe.getChoice(), b.fromSize(number));
  for (auto [usual, other] :
       llvm::zip_equal(wide->getResults(), narrow->getResults())) {
    auto uses = llvm::to_vector(llvm::make_pointer_range(usual.getUses()));
    Value either = b.conform(b.select(isChosen, other, usual), usual.getType());
    for (OpOperand *use : uses)
      use->set(either);
  }
  computeInF32(probe.getRewriter(), {narrow, layer.use}, {{0, matrix}});
}

/// Sums each row's squared change as a share of its squared length, since a
/// norm follows, and a few rows are far longer than the rest.
static double sumRelativeChanges(ArrayRef<float> changed, ArrayRef<float> usual,
                                 size_t width) {
  double sum = 0;
  for (size_t row = 0; changed.size() == usual.size() && row < usual.size();
       row += width) {
    double change = 0, length = 0;
    for (size_t i = row; i < row + width; ++i) {
      change += std::pow(static_cast<double>(changed[i]) - usual[i], 2);
      length += std::pow(static_cast<double>(usual[i]), 2);
    }
    sum += length > 0 ? change / length : 0;
  }
  return sum;
}

LogicalResult Rounder::measureHarm(MutableArrayRef<Rounded> fresh,
                                   const Segment &segment,
                                   const Samples &samples) {
  Probe probe(function, segment);
  size_t outputs = 0;
  for (Value output : segment.outputs.empty() ? ArrayRef(segment.results)
                                              : segment.outputs.getArrayRef())
    if (isa<FloatType>(elementOf(output)))
      outputs = 1 + probe.addOutput(keepBelow(probe.buildIn(&function.front()),
                                              probe.getCopy(output), HUGE_VAL));
  if (outputs == 0)
    return success();
  for (auto [index, each] : llvm::enumerate(fresh))
    for (const WeightReader &layer : each.candidate->layers)
      if (segment.contains(layer.op))
        addAlternative(probe, layer, each.matrix, index + 1);
  if (failed(probe.extract()))
    return failure();
  // Then these matrices stay in four bits.
  if (probe.findOpaqueOp())
    return success();
  if (failed(probe.compile()))
    return failure();

  auto getWidth = [&](size_t output) {
    return std::max<int64_t>(
        ShapedType::getNumElements(probe.getShape(output).take_back()), 1);
  };
  // A sample that takes another branch says nothing about a matrix.
  SmallVector<int64_t> rows(fresh.size());
  for (size_t sample = 0;
       sample < samples.size() && *llvm::min_element(rows) < rankingRows;
       ++sample) {
    if (failed(probe.run(samples, sample)))
      return failure();
    auto usual = llvm::map_to_vector(llvm::seq(outputs), [&](size_t output) {
      return probe.viewFloats(output).vec();
    });
    int64_t ownRows = usual.back().size() / getWidth(outputs - 1);
    for (auto [index, each] : llvm::enumerate(fresh)) {
      if (rows[index] >= rankingRows)
        continue;
      double before = each.harm;
      if (failed(probe.run(samples, sample, index + 1)))
        return failure();
      for (size_t output : llvm::seq(outputs))
        each.harm += sumRelativeChanges(probe.viewFloats(output), usual[output],
                                        getWidth(output));
      rows[index] += each.harm > before ? ownRows : 0;
    }
  }
  // A matrix that segments share harms each of them.
  for (auto [each, count] : llvm::zip_equal(fresh, rows)) {
    ArrayRef<WeightReader> layers = each.candidate->layers;
    auto isHere = [&](const WeightReader &layer) {
      return segment.contains(layer.op);
    };
    each.harm *= static_cast<double>(layers.size()) /
                 std::max<int64_t>(count * llvm::count_if(layers, isHere), 1);
  }
  return success();
}

/// Gives 8 bits to the matrices that are harmed most for their size.
LogicalResult Rounder::spendBudget() {
  double spareBytes = 0;
  for (const Rounded &each : rounded)
    spareBytes += each.candidate->matrix.countWeights() * bitBudget / 8 -
                  each.matrix.bytes;
  if (options.scheme == Scheme::Int4 && spareBytes < 0)
    remarkNote(function.getLoc(), "warning",
               "four bits and their scales already exceed the bit budget");
  auto getUrgency = [](const Rounded *each) {
    return each->harm / each->candidate->matrix.countWeights();
  };
  auto ranking = llvm::to_vector(llvm::make_pointer_range(rounded));
  llvm::stable_sort(ranking, [&](const Rounded *lhs, const Rounded *rhs) {
    return getUrgency(lhs) > getUrgency(rhs);
  });
  for (Rounded *each : ranking) {
    const StoredMatrix &stored = each->candidate->matrix;
    int64_t cost = stored.countWeights() + stored.columns * sizeof(float) -
                   each->matrix.bytes;
    if (each->harm == 0 || cost > spareBytes)
      continue;
    FailureOr<NarrowMatrix> wider = storeMatrix(
        *each->candidate, Scheme::Int8, *quantizeMatrix(stored, Scheme::Int8));
    if (failed(wider))
      return failure();
    each->matrix = *wider;
    spareBytes -= cost;
  }
  return success();
}

LogicalResult Rounder::apply(size_t sampleCount) {
  if (leftOut > 0)
    remarkNote(function.getLoc(), "not calibrated",
               llvm::formatv("{0} matri{1} of experts or loops, or that no "
                             "sample gives a finite input other than 0",
                             leftOut, leftOut == 1 ? "x" : "ces"));
  if (rounded.empty()) {
    remarkNote(function.getLoc(), "warning", "no weight could be calibrated");
    return success();
  }
  if (failed(spendBudget()))
    return failure();
  Conversions conversions;
  double bytes = 0, weights = 0;
  for (const Rounded &each : rounded) {
    conversions.add(*each.candidate, each.matrix);
    bytes += each.matrix.bytes;
    weights += each.candidate->matrix.countWeights();
  }
  {
    GraphRewriter rewriter(function);
    conversions.apply(rewriter);
  }
  normalize(function);
  remarkNote(
      function.getLoc(), "calibrated",
      llvm::formatv(
          "{0} matri{1} on {2} sample{3}, at {4:F2} bits for each weight",
          rounded.size(), rounded.size() == 1 ? "x" : "ces", sampleCount,
          sampleCount == 1 ? "" : "s", 8 * bytes / weights));
  conversions.summarize(function.getLoc(), "calibrated ");
  return success();
}
