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
  View<const float, 4> input;
  View<float, 4> result;
};

struct Matrices {
  View<const float, 2> input;
  View<float, 2> result;
};
} // namespace

/// A band uses whole cache lines of the input.
static constexpr int64_t bandRows = 32;

template <typename Element>
static View<Element, 2> getMatrix(const View<Element, 4> &all, int64_t index) {
  return {all.at(index / all.sizes[1], index % all.sizes[1]),
          {all.sizes[2], all.sizes[3]},
          {all.strides[2], all.strides[3]}};
}

static void copySquare(const Matrices &a, int64_t row, int64_t column) {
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
  auto [outer, inner, rows, columns] = arguments->result.sizes;
  int64_t bands = divideUp(rows, bandRows);
  Share share(outer * inner * bands, *worker);
  for (int64_t band = share.begin; band < share.end; ++band) {
    Matrices matrices = {getMatrix(arguments->input, band / bands),
                         getMatrix(arguments->result, band / bands)};
    int64_t first = band % bands * bandRows,
            end = std::min(first + bandRows, rows);
    // The last squares overlap those before them, where there is room.
    for (int64_t column = 0; column < columns; column += lanes)
      for (int64_t row = first; row < end; row += lanes)
        copySquare(matrices, std::max(std::min(row, end - lanes), first),
                   std::max<int64_t>(std::min(column, columns - lanes), 0));
  }
}
