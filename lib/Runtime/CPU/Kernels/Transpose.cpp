//===- Transpose.cpp - A copy that turns columns into rows ----------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Transpose.h"

using namespace mlir::weft::runtime;

namespace {
/// The input's columns are dense, and the result's rows.
struct TransposeArguments {
  View<const float, 2> input;
  View<float, 2> result;
};
} // namespace

/// A band uses whole cache lines of the input.
static constexpr int64_t bandRows = 32;

static void copySquare(const TransposeArguments &a, int64_t row,
                       int64_t column) {
  int64_t rows = std::min<int64_t>(lanes, a.result.sizes[0] - row),
          columns = std::min<int64_t>(lanes, a.result.sizes[1] - column);
  if (rows == lanes && columns == lanes)
    return transposeSquare(
        [&](int i) {
          __builtin_prefetch(a.input.at(row, column + i + 2 * lanes), /*rw=*/0,
                             /*locality=*/2);
          return load(a.input.at(row, column + i));
        },
        [&](int i, Floats numbers) {
          store(a.result.at(row + i, column), numbers);
        });
  for (int64_t i = 0; i < rows; ++i)
    for (int64_t j = 0; j < columns; ++j)
      *a.result.at(row + i, column + j) = *a.input.at(row + i, column + j);
}

extern "C" void weftTranspose(const TransposeArguments *arguments,
                              Worker *worker) {
  const TransposeArguments a = *arguments;
  Share bands(divideUp(a.result.sizes[0], bandRows), *worker);
  for (int64_t first = bands.begin * bandRows; first < bands.end * bandRows;
       first += bandRows)
    for (int64_t column = 0; column < a.result.sizes[1]; column += lanes)
      for (int64_t row = first; row < first + bandRows; row += lanes)
        copySquare(a, row, column);
}
