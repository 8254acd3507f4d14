//===- Compensation.cpp - Rounding that offsets its errors ----------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Transforms/Compensation.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"
#include "llvm/Support/Parallel.h"
#include <cmath>
#include <numeric>

using namespace mlir;
using namespace mlir::weft;

/// Samples are few, and often unlike what a model meets later. So each input is
/// taken to have this share of its own power, and of the median's, as noise.
/// GPTQ's usual 0.01 cost SmolLM2 twice the perplexity on other text.
static constexpr float damping = 0.3f;

/// Adds Σ factors[i · stride + j] · rows[j] to each sums[i].
#ifdef __x86_64__
__attribute__((target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")))
#endif
static void addProducts(MutableArrayRef<BandRow> sums, const float *factors,
                        int64_t stride, ArrayRef<BandRow> rows) {
  constexpr size_t cachedRows = 96;
  for (size_t first = 0; first < rows.size(); first += cachedRows) {
    size_t end = std::min(first + cachedRows, rows.size());
    for (size_t i = 0; i < sums.size(); ++i) {
      BandRow sum = sums[i];
      for (size_t j = first; j < end; ++j)
        for (int64_t column = 0; column < bandWidth; ++column)
          sum[column] += factors[i * stride + j] * rows[j][column];
      sums[i] = sum;
    }
  }
}

std::optional<Compensation> Compensation::get(ArrayRef<float> gram,
                                              int64_t depth) {
  if (llvm::all_of(gram, [](float sum) { return sum == 0; }) ||
      !llvm::all_of(gram, [](float sum) { return std::isfinite(sum); }))
    return std::nullopt;
  return Compensation(gram, depth);
}

Compensation::Compensation(ArrayRef<float> gram, int64_t depth)
    : depth(depth), order(depth), importances(depth), factor(depth * depth) {
  std::iota(order.begin(), order.end(), 0);
  auto getPower = [&](int64_t k) { return gram[k * depth + k]; };
  llvm::stable_sort(order, [&](int64_t lhs, int64_t rhs) {
    return getPower(lhs) < getPower(rhs);
  });
  float largest = getPower(order.back()),
        typical = std::max(getPower(order[depth / 2]) / largest, 1e-12f);
  for (int64_t i : llvm::seq(depth)) {
    for (int64_t j = 0; j <= i; ++j)
      getRow(i)[j] = gram[order[i] * depth + order[j]] / largest;
    getRow(i)[i] += damping * (getRow(i)[i] + typical);
  }

  decompose();
  for (int64_t i : llvm::seq(depth)) {
    float pivot = getRow(i)[i];
    importances[order[i]] = pivot * pivot;
    for (int64_t j = i + 1; j < depth; ++j)
      getRow(i)[j] = getRow(j)[i] / pivot;
  }
}

/// Replaces the lower triangle by its Cholesky factor, a band at a time.
void Compensation::decompose() {
  for (int64_t first = 0; first < depth; first += bandWidth) {
    int64_t width = std::min(bandWidth, depth - first);
    // The factor's rows for these columns, transposed and negated.
    std::vector<BandRow> band(first + width);
    for (int64_t column : llvm::seq(width))
      for (int64_t j : llvm::seq(first))
        band[j][column] = -getRow(first + column)[j];

    auto solveRows = [&](int64_t top) {
      std::vector<BandRow> rests(std::min(bandWidth, depth - top));
      for (auto [i, rest] : llvm::enumerate(rests))
        std::copy_n(getRow(top + i) + first, width, rest.begin());
      addProducts(rests, getRow(top), depth, ArrayRef(band).take_front(first));
      for (auto [i, rest] : llvm::enumerate(rests)) {
        int64_t row = top + i;
        for (int64_t j = first; j < first + width && j <= row; ++j) {
          float entry = getRow(row)[j] = j == row
                                             ? std::sqrt(rest[j - first])
                                             : rest[j - first] / getRow(j)[j];
          if (top == first)
            band[j][i] = -entry;
          for (int64_t column = 0; column < bandWidth; ++column)
            rest[column] += entry * band[j][column];
        }
      }
    };
    solveRows(first);
    llvm::parallelFor(first / bandWidth + 1, llvm::divideCeil(depth, bandWidth),
                      [&](size_t block) { solveRows(block * bandWidth); });
  }
}

void Compensation::roundBand(
    ArrayRef<BandRow> rows,
    function_ref<void(int64_t, BandRow &)> round) const {
  std::vector<BandRow> errors(depth), targets;
  for (int64_t end = depth; end > 0; end -= bandWidth) {
    int64_t begin = std::max<int64_t>(end - bandWidth, 0);
    targets.clear();
    for (int64_t i = begin; i < end; ++i)
      targets.push_back(rows[order[i]]);
    addProducts(targets, factor.data() + begin * depth + end, depth,
                ArrayRef(errors).drop_front(end));
    for (int64_t i = end - 1; i >= begin; --i) {
      BandRow &target = targets[i - begin];
      addProducts(target, factor.data() + i * depth + i + 1, depth,
                  ArrayRef(errors).take_front(end).drop_front(i + 1));
      round(order[i], target);
      for (int64_t column = 0; column < bandWidth; ++column)
        errors[i][column] = rows[order[i]][column] - target[column];
    }
  }
}
