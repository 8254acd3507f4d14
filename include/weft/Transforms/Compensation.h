//===- Compensation.h - Rounding that offsets its errors --------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Inputs are correlated, so the weights that are still to be rounded can make
// up for the errors of those before. This is GPTQ (Frantar et al., 2022) in the
// form that needs no inverse, LDLQ (Chee et al., 2023).
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_TRANSFORMS_COMPENSATION_H
#define WEFT_TRANSFORMS_COMPENSATION_H

#include "mlir/Support/LLVM.h"
#include "llvm/ADT/ArrayRef.h"
#include <array>
#include <optional>
#include <vector>

namespace mlir::weft {

/// Matrices are read in bands of columns, which loops treat side by side.
inline constexpr int64_t bandWidth = 64;
using BandRow = std::array<float, bandWidth>;

class Compensation {
public:
  /// `gram` is XᵀX, where each row of X is an input of `depth` numbers. Returns
  /// nothing if it is zero or not finite.
  static std::optional<Compensation> get(ArrayRef<float> gram, int64_t depth);

  /// Returns how much an error at each depth costs, once it is compensated.
  ArrayRef<float> getImportances() const { return importances; }

  /// Calls `round` for each row of a band, with its depth and what it should
  /// be. `round` must leave there what it has become.
  void roundBand(ArrayRef<BandRow> rows,
                 function_ref<void(int64_t, BandRow &)> round) const;

private:
  Compensation(ArrayRef<float> gram, int64_t depth);
  void decompose();
  float *getRow(int64_t i) { return &factor[i * depth]; }

  int64_t depth;
  /// The depths from the weakest input to the strongest, which is rounded
  /// first.
  std::vector<int64_t> order;
  std::vector<float> importances;
  /// In that order. Above the diagonal, [i][j] is the share of j's error that
  /// goes to i.
  std::vector<float> factor;
};

} // namespace mlir::weft

#endif // WEFT_TRANSFORMS_COMPENSATION_H
