//===- Quantizer.cpp - Rounding a matrix of weights -----------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Transforms/Quantizer.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "weft/Analysis/Matchers.h"
#include "weft/Dialect/Evaluator.h"
#include "weft/Weights/Numbers.h"
#include "llvm/Support/Parallel.h"

using namespace mlir;
using namespace mlir::weft;

//===----------------------------------------------------------------------===//
// Finding
//===----------------------------------------------------------------------===//

std::optional<StoredMatrix> StoredMatrix::find(Value matrix,
                                               bool isTransposed) {
  int64_t hadamardBlock = 1;
  if (auto op = matrix.getDefiningOp<HadamardOp>();
      op && rankOf(op) == 2 && op.getAxis() == isTransposed) {
    hadamardBlock = op.getBlock();
    matrix = op.getInput();
  }
  std::optional<StridedView> view = matchStridedView(matrix);
  Operation *data = view ? view->source.getDefiningOp() : nullptr;
  auto weight = dyn_cast_if_present<WeightOp>(data);
  if (!isa_and_present<ConstantOp>(data) && !(weight && weight.hasData()))
    return std::nullopt;
  ArrayRef<int64_t> shape = typeOf(matrix).getShape().take_back(2);
  ArrayRef<int64_t> strides = ArrayRef(view->strides).take_back(2);
  bool isStack = rankOf(matrix) == 3;
  return StoredMatrix{data,
                      view->offset,
                      shape[isTransposed],
                      shape[!isTransposed],
                      strides[isTransposed],
                      strides[!isTransposed],
                      isStack ? typeOf(matrix).getDimSize(0) : 1,
                      isStack ? view->strides[0] : 0,
                      hadamardBlock};
}

//===----------------------------------------------------------------------===//
// Scales
//===----------------------------------------------------------------------===//

using Row = BandRow;

/// Computes a `weft.hadamard` along the rows, by butterflies.
static void applyHadamard(MutableArrayRef<Row> rows, size_t block) {
  float factor = 1 / std::sqrt(block);
  for (auto [k, row] : llvm::enumerate(rows))
    for (float &number : row)
      number *= HadamardOp::negatesRow(k % block) ? -factor : factor;
  for (size_t span = 1; span < block; span *= 2) {
    for (size_t k = 0; k < rows.size(); ++k) {
      if (k & span)
        continue;
      for (auto [low, high] : llvm::zip_equal(rows[k], rows[k + span]))
        std::tie(low, high) = std::pair(low + high, low - high);
    }
  }
}

/// Returns what `visit` makes of the first column of each band and of its rows,
/// which are filled up with zeros. Bands are visited in parallel.
template <typename Visitor>
static auto mapBands(const StoredMatrix &matrix, Visitor visit) {
  MappedFile stored = findStoredBytes(matrix.data->getResult(0));
  Type element = elementOf(matrix.data->getResult(0));
  std::vector<decltype(visit(0, {}))> results(
      llvm::divideCeil(matrix.columns, bandWidth));
  llvm::parallelFor(0, results.size(), [&](size_t band) {
    int64_t first = band * bandWidth;
    std::vector<Row> rows(matrix.depth);
    const char *start = stored->getBufferStart();
    for (auto [k, row] : llvm::enumerate(rows))
      readFloats(start + (matrix.offset +
                          static_cast<int64_t>(k) * matrix.depthStride +
                          first * matrix.columnStride) *
                             getByteWidth(element),
                 element,
                 MutableArrayRef(row.data(),
                                 std::min(bandWidth, matrix.columns - first)),
                 matrix.columnStride);
    if (matrix.isSpread())
      applyHadamard(rows, matrix.hadamardBlock);
    results[band] = visit(first, rows);
  });
  releasePages(stored->getBuffer());
  return results;
}

static float roundWithin(float number, float lowest, float highest) {
  constexpr float shifter = 0x1.8p23f;
  return std::min(std::max(number, lowest), highest) + shifter - shifter;
}

/// Returns each column's element of the largest magnitude.
static Row findExtremes(ArrayRef<Row> rows) {
  Row extremes = {};
  for (const Row &row : rows)
    for (int64_t i = 0; i < bandWidth; ++i)
      extremes[i] =
          std::abs(row[i]) > std::abs(extremes[i]) ? row[i] : extremes[i];
  return extremes;
}

/// Returns for each column the largest of those magnitudes, and of those of the
/// sums of rows 2k and 2k + 1.
static Row findPairPeaks(ArrayRef<Row> rows) {
  Row peaks = findExtremes(rows);
  for (size_t k = 0; k + 1 < rows.size(); k += 2)
    for (int64_t i = 0; i < bandWidth; ++i)
      peaks[i] =
          std::max(std::abs(peaks[i]), std::abs(rows[k][i] + rows[k + 1][i]));
  return peaks;
}

static Row divideMagnitudes(Row numbers, float divisor) {
  for (float &number : numbers)
    number = std::abs(number) / divisor;
  return numbers;
}

/// Tries to put each column's extreme at several places around -8 and 7. For
/// the integers that each gives, the best scale follows by least squares. A
/// model suffers more from errors in its large weights, so those count more
/// unless the rows' `importances` are known.
static Row searchInt4Scales(ArrayRef<Row> rows, ArrayRef<float> importances) {
  Row extremes = findExtremes(rows), best = {}, bestFit = {}, power = {};
  std::array<Row, int4Block> ratios, shares;
  float least = importances.empty() ? 1 : *llvm::min_element(importances);
  for (auto [row, ratio] : llvm::zip(rows, ratios)) {
    for (int64_t i = 0; i < bandWidth; ++i) {
      ratio[i] = row[i] / (extremes[i] == 0 ? 1 : extremes[i]);
      power[i] += ratio[i] * ratio[i] / rows.size();
    }
  }
  for (size_t k = 0; k < rows.size(); ++k)
    for (int64_t i = 0; i < bandWidth; ++i)
      shares[k][i] = importances.empty()
                         ? std::sqrt(ratios[k][i] * ratios[k][i] + power[i])
                         : importances[k] / least;
  for (float place : {-8.f, -7.f, -7.2f, -7.4f, -7.6f, -7.8f, -8.2f, -8.4f,
                      -8.6f, -8.8f, -9.f, -6.f, -5.f, -4.f, 7.f, 6.7f, 7.3f}) {
    Row products = {}, squares = {};
    for (size_t k = 0; k < rows.size(); ++k) {
      for (int64_t i = 0; i < bandWidth; ++i) {
        float step = roundWithin(ratios[k][i] * place, -8, 7);
        products[i] += shares[k][i] * step * ratios[k][i];
        squares[i] += shares[k][i] * step * step;
      }
    }
    for (int64_t i = 0; i < bandWidth; ++i) {
      float scale = products[i] / std::max(squares[i], 1.f);
      best[i] =
          scale * products[i] > bestFit[i] ? scale * extremes[i] : best[i];
      bestFit[i] = std::max(bestFit[i], scale * products[i]);
    }
  }
  return best;
}

namespace {
struct Survey {
  /// These are of the magnitudes.
  double sum = 0;
  float largest = 0;
  /// Each column holds nothing but 0 and one magnitude.
  bool isTernary = true;
};
} // namespace

static Survey surveyBand(ArrayRef<Row> rows) {
  Row peaks = divideMagnitudes(findExtremes(rows), 1);
  std::array<double, bandWidth> sums = {};
  int others = 0;
  for (const Row &row : rows) {
    for (int64_t i = 0; i < bandWidth; ++i) {
      sums[i] += std::abs(row[i]);
      others |= row[i] != 0 && std::abs(row[i]) != peaks[i];
    }
  }
  return {llvm::sum_of(sums), *llvm::max_element(peaks), !others};
}

static Survey surveyMatrix(const StoredMatrix &matrix) {
  Survey all;
  for (const Survey &band : mapBands(matrix, [](int64_t, ArrayRef<Row> rows) {
         return surveyBand(rows);
       }))
    all = {all.sum + band.sum, std::max(all.largest, band.largest),
           all.isTernary && band.isTernary};
  return all;
}

bool StoredMatrix::isFinite() const {
  return std::isfinite(surveyMatrix(*this).sum);
}

static Row chooseScales(ArrayRef<Row> rows, Scheme scheme, const Survey &survey,
                        double mean, ArrayRef<float> importances) {
  if (scheme == Scheme::Int4)
    return searchInt4Scales(rows, importances);
  if (scheme != Scheme::Ternary)
    return divideMagnitudes(findExtremes(rows),
                            scheme == Scheme::FP8 ? 448 : 127);
  if (survey.isTernary)
    return divideMagnitudes(findExtremes(rows), 1);
  Row scales;
  scales.fill(mean);
  return scales;
}

//===----------------------------------------------------------------------===//
// Values
//===----------------------------------------------------------------------===//

/// Rounds one row of a band, and leaves in `row` what it has become.
static std::array<char, bandWidth> encode(Row &row, const Row &scales,
                                          Scheme scheme) {
  float highest = scheme == Scheme::Int8 ? 127 : scheme == Scheme::Int4 ? 7 : 1;
  float lowest = scheme == Scheme::Int4 ? -8 : -highest;
  std::array<char, bandWidth> codes;
  for (int64_t i = 0; i < bandWidth; ++i)
    row[i] = scales[i] == 0 ? 0 : row[i] / scales[i];
  if (scheme == Scheme::FP8) {
    for (int64_t i = 0; i < bandWidth; ++i)
      row[i] = widenE4M3(codes[i] = roundToE4M3(row[i])) * scales[i];
    return codes;
  }
  for (int64_t i = 0; i < bandWidth; ++i) {
    float step = roundWithin(row[i], lowest, highest);
    codes[i] = static_cast<int>(step);
    row[i] = step * scales[i];
  }
  return codes;
}

static void roundToHalves(Row &scales, MLIRContext *context) {
  std::array<uint16_t, bandWidth> halves;
  llvm::transform(scales, halves.begin(), roundToF16);
  readFloats(reinterpret_cast<const char *>(halves.data()),
             Float16Type::get(context), scales);
}

/// Keeps the sum of `row` and `partner` within 128 steps.
static void limitPair(Row &row, const Row &partner, const Row &scales) {
  for (int64_t i = 0; i < bandWidth; ++i)
    row[i] = std::clamp(row[i], -128 * scales[i] - partner[i],
                        128 * scales[i] - partner[i]);
}

/// Returns the sums of the squares of the errors, and of the weights.
static std::pair<double, double> compareBands(ArrayRef<Row> rounded,
                                              ArrayRef<Row> rows) {
  std::array<double, bandWidth> errors = {}, energies = {};
  for (auto [after, before] : llvm::zip(rounded, rows)) {
    for (int64_t i = 0; i < bandWidth; ++i) {
      double weight = before[i], error = after[i] - weight;
      errors[i] += error * error;
      energies[i] += weight * weight;
    }
  }
  return {llvm::sum_of(errors), llvm::sum_of(energies)};
}

std::optional<QuantizedWeight>
weft::quantizeMatrix(const StoredMatrix &matrix, Scheme scheme,
                     const Compensation *compensation) {
  Survey survey = surveyMatrix(matrix);
  double mean = survey.sum / matrix.depth / matrix.columns;
  if (!std::isfinite(mean))
    return std::nullopt;
  // Only other runtimes need either, and their x86 kernels need both.
  bool limitsPairs = matrix.isSpread() && scheme == Scheme::Int8;
  QuantizedWeight result;
  result.bits = scheme == Scheme::Int4 ? 4 : scheme == Scheme::Ternary ? 2 : 8;
  result.block = scheme == Scheme::Int4 ? int4Block : matrix.depth;
  // Outside this range an f16 would lose a scale, or its digits.
  result.hasHalfScales =
      scheme == Scheme::Int4 && survey.largest < 6e4 && mean > 1e-4;
  int64_t rowBytes = llvm::divideCeil(matrix.columns * result.bits, 8);
  result.values.resize(matrix.depth * rowBytes);
  result.scales.resize(llvm::divideCeil(matrix.depth, result.block) *
                       matrix.columns);

  auto quantizeBand = [&](int64_t first, ArrayRef<Row> rows) {
    int64_t width = std::min(bandWidth, matrix.columns - first);
    std::vector<Row> scales;
    for (int64_t k = 0; k < matrix.depth; k += result.block) {
      Row &own = scales.emplace_back(
          limitsPairs
              ? divideMagnitudes(findPairPeaks(rows), 127)
              : chooseScales(rows.drop_front(k).take_front(result.block),
                             scheme, survey, mean,
                             compensation ? compensation->getImportances()
                                                .drop_front(k)
                                                .take_front(result.block)
                                          : ArrayRef<float>()));
      if (result.hasHalfScales)
        roundToHalves(own, matrix.data->getContext());
      std::copy_n(own.begin(), width,
                  &result.scales[k / result.block * matrix.columns + first]);
    }

    // An odd depth gives the last row a partner of zeros.
    std::vector<Row> rounded(matrix.depth + 1);
    auto round = [&](int64_t k, Row &row) {
      if (limitsPairs && compensation)
        limitPair(row, rounded[k ^ 1], scales.front());
      std::array<char, bandWidth> codes =
          encode(row, scales[k / result.block], scheme);
      llvm::copy(packFields(StringRef(codes.data(), width), result.bits),
                 &result.values[k * rowBytes + first * result.bits / 8]);
      rounded[k] = row;
    };
    if (compensation)
      compensation->roundBand(rows, round);
    else
      for (int64_t k : llvm::seq(matrix.depth))
        round(k, rounded[k] = rows[k]);
    return compareBands(rounded, rows);
  };
  for (auto [error, energy] : mapBands(matrix, quantizeBand)) {
    result.error += error;
    result.energy += energy;
  }
  return result;
}

std::optional<QuantizedWeight> weft::quantizeStack(const StoredMatrix &stack,
                                                   Scheme scheme) {

  QuantizedWeight all;
  for (int64_t number : llvm::seq(stack.count)) {
    StoredMatrix matrix = stack;
    matrix.offset += number * stack.stackStride;
    std::optional<QuantizedWeight> own = quantizeMatrix(matrix, scheme);
    if (!own)
      return std::nullopt;
    auto place = [&](const auto &source, auto &target, int64_t rows) {
      size_t length = source.size() / rows;
      target.resize(source.size() * stack.count);
      for (int64_t row : llvm::seq(rows))
        std::copy_n(&source[row * length], length,
                    &target[(row * stack.count + number) * length]);
    };
    place(own->values, all.values, stack.depth);
    place(own->scales, all.scales, own->scales.size() / stack.columns);
    all.bits = own->bits;
    all.block = own->block;
    all.hasHalfScales =
        own->hasHalfScales && (number == 0 || all.hasHalfScales);
    all.error += own->error;
    all.energy += own->energy;
  }
  return all;
}
