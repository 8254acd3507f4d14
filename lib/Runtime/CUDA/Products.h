//===- Products.h - Products of many rows, through cuBLASLt -----*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_RUNTIME_CUDA_PRODUCTS_H
#define WEFT_LIB_RUNTIME_CUDA_PRODUCTS_H

#include "../Core/Device.h"
#include "API.h"
#include "weft/Runtime/CUDA.h"

namespace mlir::weft::runtime::cuda {

class Products {
public:
  explicit Products(device::Context &context) : context(context) {}

  /// Returns true if the model has such products.
  static bool areNeeded();

  bool open(const Blas &library);
  void close();

  bool multiply(const MatmulArguments<Word> &arguments, Handle stream);

private:
  /// A matrix as cuBLASLt sees it, whose columns are dense.
  struct Matrix {
    int64_t type, rows, columns, pitch, batchStride, alignment, isTransposed;
  };

  struct Problem {
    Matrix matrices[3];
    int64_t batches, computeType;
  };

  /// Asking for an algorithm takes longer than a small product does.
  struct Plan {
    Problem problem;
    Handle operation, layouts[3];
    Algorithm algorithm;
    bool isWhole;
  };

  static Matrix describe(const Tensor<3> &tensor);
  bool check(Result result);
  bool describe(Plan &plan);
  bool chooseAlgorithm(Plan &plan);
  void drop(Plan &plan);
  const Plan *findPlan(const Problem &problem);

  device::Context &context;
  const Blas *blas = nullptr;
  Handle handle = nullptr;
  char *workspace = nullptr;
  static constexpr int planCount = 64;
  Plan plans[planCount] = {};
  int nextPlan = 0;
};

} // namespace mlir::weft::runtime::cuda

#endif // WEFT_LIB_RUNTIME_CUDA_PRODUCTS_H
