//===- Comparison.h - How far one tensor is from another ------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_VERIFY_COMPARISON_H
#define WEFT_VERIFY_COMPARISON_H

#include "weft/Run/Tensor.h"

namespace mlir::weft {

struct Difference {
  /// The largest error, as a share of the largest expected magnitude or of 1.
  /// It is infinite if integers, shapes or infinities differ, or NaN appears.
  double error = 0;
  double cosine = 1;
  /// Elements that are expected to be NaN are counted, and not compared.
  int64_t expectedNans = 0;
  std::string remark;

  /// Keeps the worse of each figure.
  void merge(const Difference &other);
};

Difference compare(const Tensor &actual, const Tensor &expected,
                   MLIRContext &context);

} // namespace mlir::weft

#endif // WEFT_VERIFY_COMPARISON_H
