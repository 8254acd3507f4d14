//===- View.cpp - Tensors as strided parts of buffers ---------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Exec/View.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "weft/Analysis/Matchers.h"

using namespace mlir;
using namespace mlir::weft;
using namespace mlir::weft::exec;

View View::getDense(Value buffer, Type element, ArrayRef<SizeExpr> sizes) {
  View view{buffer, element, 0, Shape(sizes), {}};
  for (size_t axis = 0; axis < sizes.size(); ++axis)
    view.strides.push_back(product(sizes.drop_front(axis + 1)));
  return view;
}

bool View::isDense() const {
  SizeExpr expected = 1;
  for (auto [size, stride] : llvm::reverse(llvm::zip(sizes, strides))) {
    if (size != 1 && stride != expected)
      return false;
    expected = expected * size;
  }
  return true;
}

std::optional<View> View::reshape(ArrayRef<SizeExpr> shape) const {
  View result = getDense(buffer, element, shape);
  result.offset = offset;
  if (isDense())
    return result;
  for (const AxisGroup &group : groupAxes(sizes, shape)) {
    for (auto [outer, inner] : llvm::zip(
             group.from, llvm::drop_begin(group.from, !group.from.empty())))
      if (strides[outer] != strides[inner] * sizes[inner])
        return std::nullopt;
    SizeExpr stride = group.from.empty() ? 1 : strides[group.from.back()];
    for (int64_t axis : llvm::reverse(group.to)) {
      result.strides[axis] = stride;
      stride = stride * shape[axis];
    }
  }
  return result;
}

View View::broadcast(ArrayRef<SizeExpr> shape) const {
  View result{buffer, element, offset, Shape(shape),
              Shape(shape.size() - sizes.size(), 0)};
  for (auto [size, stride] : llvm::zip_equal(sizes, strides))
    result.strides.push_back(size == 1 ? 0 : stride);
  return result;
}

View View::transpose(ArrayRef<int64_t> permutation) const {
  View result = *this;
  applyPermutationToVector(result.sizes, permutation);
  applyPermutationToVector(result.strides, permutation);
  return result;
}

View View::slice(int64_t axis, const SizeExpr &start, const SizeExpr &count,
                 int64_t step) const {
  View result = *this;
  result.offset = offset + start * strides[axis];
  result.sizes[axis] = count;
  result.strides[axis] = strides[axis] * step;
  return result;
}

View View::withoutRepeats() const {
  View result = *this;
  for (auto [size, stride] : llvm::zip_equal(result.sizes, strides))
    if (stride == 0 && size != 0)
      size = 1;
  return result;
}

void exec::mergeAxes(MutableArrayRef<View> views) {
  Shape sizes = views.back().sizes;
  for (int64_t axis = sizes.size() - 1; axis >= 0; --axis) {
    bool joinsNext =
        axis + 1 < llvm::size(sizes) &&
        llvm::all_of(views, [&](const View &view) {
          return view.strides[axis] == view.strides[axis + 1] * sizes[axis + 1];
        });
    if (sizes[axis] != 1 && !joinsNext)
      continue;
    if (joinsNext)
      sizes[axis + 1] = sizes[axis + 1] * sizes[axis];
    sizes.erase(sizes.begin() + axis);
    for (View &view : views)
      view.strides.erase(view.strides.begin() + axis);
  }
  for (View &view : views)
    view.sizes = sizes;
}
