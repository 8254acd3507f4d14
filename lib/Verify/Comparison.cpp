//===- Comparison.cpp - How far one tensor is from another ----------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Verify/Comparison.h"

#include "weft/Dialect/Evaluator.h"

using namespace mlir;
using namespace mlir::weft;

void Difference::merge(const Difference &other) {
  error = std::max(error, other.error);
  cosine = std::min(cosine, other.cosine);
  expectedNans += other.expectedNans;
  if (remark.empty())
    remark = other.remark;
}

static double readElement(const Tensor &tensor, Type element, int64_t index) {
  const char *bytes = tensor.bytes.data() + index * tensor.element->bytes;
  if (element.isF32())
    return llvm::support::endian::read<float>(bytes, llvm::endianness::little);
  Number number = readNumber(bytes, element);
  return number.real + number.integer.getConstantTerm();
}

Difference weft::compare(const Tensor &actual, const Tensor &expected,
                         MLIRContext &context) {
  if (actual.element != expected.element || actual.shape != expected.shape)
    return {HUGE_VAL, 0, 0,
            "it is " + describeTensorType(*actual.element, actual.shape) +
                ", not " +
                describeTensorType(*expected.element, expected.shape)};

  Type element = actual.element->getType(&context);
  Difference difference;
  double largest = 1, product = 0, actualSquares = 0, expectedSquares = 0;
  for (int64_t i = 0; i < actual.getCount(); ++i) {
    double got = readElement(actual, element, i),
           wanted = readElement(expected, element, i);
    if (std::isnan(wanted)) {
      ++difference.expectedNans;
    } else if (std::isfinite(got) && std::isfinite(wanted)) {
      difference.error = std::max(difference.error, std::abs(got - wanted));
      largest = std::max(largest, std::abs(wanted));
      product += got * wanted;
      actualSquares += got * got;
      expectedSquares += wanted * wanted;
    } else if (got != wanted) {
      difference.merge({HUGE_VAL, 1, 0, "NaN or infinity is in other places"});
    }
  }
  difference.error /= largest;
  if (actualSquares > 0 || expectedSquares > 0)
    difference.cosine = product == 0 ? 0
                                     : product / std::sqrt(actualSquares) /
                                           std::sqrt(expectedSquares);
  if (!isa<FloatType>(element) && actual.bytes != expected.bytes)
    difference.merge({HUGE_VAL, 1, 0, "integers differ"});
  return difference;
}
