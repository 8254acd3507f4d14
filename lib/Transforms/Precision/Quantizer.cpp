//===- Quantizer.cpp - Rounding a matrix of weights -----------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A matrix is read in bands of columns, which the loops here treat side by
// side so that they vectorise.
//
//===----------------------------------------------------------------------===//

#include "Quantizer.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "weft/Analysis/Matchers.h"
#include "weft/Dialect/Evaluator.h"
#include "weft/Weights/Numbers.h"

using namespace mlir;
using namespace mlir::weft;

//===----------------------------------------------------------------------===//
// Finding
//===----------------------------------------------------------------------===//

std::optional<StoredMatrix> StoredMatrix::find(Value matrix,
                                               bool isTransposed) {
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
                      isStack ? view->strides[0] : 0};
}

//===----------------------------------------------------------------------===//
// Scales
//===----------------------------------------------------------------------===//

static constexpr int64_t bandWidth = 64;
using Row = std::array<float, bandWidth>;

/// Calls `visit` with the first column of each band and its rows, which are
/// filled up with zeros.
static void forEachBand(const StoredMatrix &matrix,
                        function_ref<void(int64_t, ArrayRef<Row>)> visit) {
  MappedFile stored = findStoredBytes(matrix.data->getResult(0));
  Type element = elementOf(matrix.data->getResult(0));
  std::vector<Row> rows;
  for (int64_t first = 0; first < matrix.columns; first += bandWidth) {
    rows.assign(matrix.depth, {});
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
    visit(first, rows);
  }
  releasePages(stored->getBuffer());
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
/// model suffers more from errors in its large weights, so those count more.
static Row searchInt4Scales(ArrayRef<Row> rows) {
  Row extremes = findExtremes(rows), best = {}, bestFit = {}, power = {};
  std::array<Row, int4Block> ratios, shares;
  for (auto [row, ratio] : llvm::zip(rows, ratios)) {
    for (int64_t i = 0; i < bandWidth; ++i) {
      ratio[i] = row[i] / (extremes[i] == 0 ? 1 : extremes[i]);
      power[i] += ratio[i] * ratio[i] / rows.size();
    }
  }
  for (size_t k = 0; k < rows.size(); ++k)
    for (int64_t i = 0; i < bandWidth; ++i)
      shares[k][i] = std::sqrt(ratios[k][i] * ratios[k][i] + power[i]);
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
  explicit Survey(const StoredMatrix &matrix) {
    forEachBand(matrix, [&](int64_t, ArrayRef<Row> rows) {
      Row peaks = divideMagnitudes(findExtremes(rows), 1);
      std::array<double, bandWidth> sums = {};
      int others = 0;
      for (const Row &row : rows) {
        for (int64_t i = 0; i < bandWidth; ++i) {
          sums[i] += std::abs(row[i]);
          others |= row[i] != 0 && std::abs(row[i]) != peaks[i];
        }
      }
      isTernary &= !others;
      largest = std::max(largest, *llvm::max_element(peaks));
      mean += llvm::sum_of(sums) / matrix.depth / matrix.columns;
    });
  }

  /// These are of the magnitudes.
  double mean = 0;
  float largest = 0;
  /// Each column holds nothing but 0 and one magnitude.
  bool isTernary = true;
};
} // namespace

static Row chooseScales(ArrayRef<Row> rows, Scheme scheme,
                        const Survey &survey) {
  if (scheme == Scheme::Int4)
    return searchInt4Scales(rows);
  if (scheme != Scheme::Ternary)
    return divideMagnitudes(findExtremes(rows),
                            scheme == Scheme::FP8 ? 448 : 127);
  if (survey.isTernary)
    return divideMagnitudes(findExtremes(rows), 1);
  Row scales;
  scales.fill(survey.mean);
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

std::optional<QuantizedWeight> weft::quantizeMatrix(const StoredMatrix &matrix,
                                                    Scheme scheme,
                                                    bool limitsPairs) {
  Survey survey(matrix);
  if (!std::isfinite(survey.mean))
    return std::nullopt;
  QuantizedWeight result;
  result.bits = scheme == Scheme::Int4 ? 4 : scheme == Scheme::Ternary ? 2 : 8;
  result.block = scheme == Scheme::Int4 ? int4Block : matrix.depth;
  // Outside this range an f16 would lose a scale, or its digits.
  result.hasHalfScales =
      scheme == Scheme::Int4 && survey.largest < 6e4 && survey.mean > 1e-4;
  int64_t rowBytes = llvm::divideCeil(matrix.columns * result.bits, 8);
  result.values.resize(matrix.depth * rowBytes);
  result.scales.resize(llvm::divideCeil(matrix.depth, result.block) *
                       matrix.columns);

  forEachBand(matrix, [&](int64_t first, ArrayRef<Row> rows) {
    int64_t width = std::min(bandWidth, matrix.columns - first);
    std::array<double, bandWidth> errors = {}, energies = {};
    Row scales;
    for (auto [k, row] : llvm::enumerate(rows)) {
      if (k % result.block == 0) {
        scales = limitsPairs && scheme == Scheme::Int8
                     ? divideMagnitudes(findPairPeaks(rows), 127)
                     : chooseScales(rows.drop_front(k).take_front(result.block),
                                    scheme, survey);
        if (result.hasHalfScales)
          roundToHalves(scales, matrix.data->getContext());
        std::copy_n(scales.begin(), width,
                    &result.scales[k / result.block * matrix.columns + first]);
      }
      Row rounded = row;
      std::array<char, bandWidth> codes = encode(rounded, scales, scheme);
      llvm::copy(packFields(StringRef(codes.data(), width), result.bits),
                 &result.values[k * rowBytes + first * result.bits / 8]);
      for (int64_t i = 0; i < bandWidth; ++i) {
        double weight = row[i], error = rounded[i] - weight;
        errors[i] += error * error;
        energies[i] += weight * weight;
      }
    }
    result.error += llvm::sum_of(errors);
    result.energy += llvm::sum_of(energies);
  });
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
