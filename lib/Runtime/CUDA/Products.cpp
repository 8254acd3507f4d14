//===- Products.cpp - Products of many rows, through cuBLASLt -------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// cuBLASLt's matrices have dense columns, so it sees each of Weft's transposed,
// and is asked for `resultᵀ = rhsᵀ · lhsᵀ`.
//
//===----------------------------------------------------------------------===//

#include "Context.h"

#include <cstring>

using namespace mlir::weft::runtime;
using namespace mlir::weft::runtime::cuda;

/// What NVIDIA recommends for Hopper.
static constexpr uint64_t workspaceBytes = 32 << 20;
/// A grid has no more along its third axis, where some kernels put the batch.
static constexpr int64_t mostBatches = 65535;

bool Products::areNeeded() {
  return std::any_of(weftDeviceCode.kernels,
                     weftDeviceCode.kernels + weftDeviceCode.kernelCount,
                     [](const KernelInfo *kernel) { return !kernel->name; });
}

bool Products::check(Result result) {
  return result == 0 ||
         context.session.fail(result == api::CUBLAS_STATUS_ALLOC_FAILED
                                  ? WeftOutOfMemory
                                  : WeftDeviceFailure,
                              "cuBLASLt has failed with status %d", result);
}

bool Products::open(const Blas &library) {
  blas = &library;
  workspace = device::allocate(context, workspaceBytes);
  return workspace && check(blas->cublasLtCreate(&handle));
}

void Products::close() {
  for (Plan &plan : plans)
    drop(plan);
  if (handle)
    blas->cublasLtDestroy(handle);
  if (workspace)
    context.driver.cuMemFree(workspace);
}

void Products::drop(Plan &plan) {
  if (plan.operation)
    blas->cublasLtMatmulDescDestroy(plan.operation);
  for (Handle layout : plan.layouts)
    if (layout)
      blas->cublasLtMatrixLayoutDestroy(layout);
  plan = {};
}

Products::Matrix Products::describe(const Tensor<3> &tensor) {
  // An axis of one position may have any stride.
  bool isTransposed = tensor.sizes[2] > 1 && tensor.strides[2] != 1;
  int64_t rows = tensor.sizes[2 - isTransposed],
          columns = tensor.sizes[1 + isTransposed];
  int64_t pitch = columns > 1 ? tensor.strides[1 + isTransposed] : rows;
  int64_t batchStride = tensor.sizes[0] > 1 ? tensor.strides[0] : 0;
  int64_t places = reinterpret_cast<intptr_t>(tensor.data) |
                   (pitch | batchStride) * tensor.bytes | 256;
  return {tensor.type == Element::F16    ? api::CUDA_R_16F
          : tensor.type == Element::BF16 ? api::CUDA_R_16BF
          : tensor.type == Element::F32  ? api::CUDA_R_32F
                                         : api::CUDA_R_64F,
          rows,
          columns,
          pitch,
          batchStride,
          places & -places,
          isTransposed};
}

static int getScaleType(int64_t computeType) {
  return computeType == api::CUBLAS_COMPUTE_64F ? api::CUDA_R_64F
                                                : api::CUDA_R_32F;
}

bool Products::describe(Plan &plan) {
  const Problem &problem = plan.problem;
  if (!check(blas->cublasLtMatmulDescCreate(&plan.operation,
                                            problem.computeType,
                                            getScaleType(problem.computeType))))
    return false;
  for (int i = 0; i < 3; ++i) {
    const Matrix &matrix = problem.matrices[i];
    Handle &layout = plan.layouts[i];
    int32_t batches = problem.batches, operation = matrix.isTransposed
                                                       ? api::CUBLAS_OP_T
                                                       : api::CUBLAS_OP_N;
    int side = i == 0 ? api::CUBLASLT_MATMUL_DESC_TRANSA
                      : api::CUBLASLT_MATMUL_DESC_TRANSB;
    if (!check(blas->cublasLtMatrixLayoutCreate(
            &layout, matrix.type, matrix.rows, matrix.columns, matrix.pitch)) ||
        !check(blas->cublasLtMatrixLayoutSetAttribute(
            layout, api::CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &batches,
            sizeof(batches))) ||
        !check(blas->cublasLtMatrixLayoutSetAttribute(
            layout, api::CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
            &matrix.batchStride, sizeof(matrix.batchStride))) ||
        (i < 2 && !check(blas->cublasLtMatmulDescSetAttribute(
                      plan.operation, side, &operation, sizeof(operation)))))
      return false;
  }
  return true;
}

bool Products::chooseAlgorithm(Plan &plan) {
  Handle preference = nullptr;
  if (!check(blas->cublasLtMatmulPreferenceCreate(&preference)))
    return false;
  auto prefer = [&](int attribute, auto value) {
    return check(blas->cublasLtMatmulPreferenceSetAttribute(
        preference, attribute, &value, sizeof(value)));
  };
  auto getAlignment = [&](int i) -> uint32_t {
    return plan.problem.matrices[i].alignment;
  };
  Heuristic best = {};
  int found = 0;
  bool succeeds =
      prefer(api::CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspaceBytes) &&
      // Other schemes add up the parts of a split sum in the result's type.
      prefer(api::CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
             uint32_t(api::CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE)) &&
      prefer(api::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES,
             getAlignment(0)) &&
      prefer(api::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
             getAlignment(1)) &&
      prefer(api::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES,
             getAlignment(2)) &&
      prefer(api::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES,
             getAlignment(2)) &&
      check(blas->cublasLtMatmulAlgoGetHeuristic(
          handle, plan.operation, plan.layouts[0], plan.layouts[1],
          plan.layouts[2], plan.layouts[2], preference, 1, &best, &found)) &&
      check(found > 0 ? best.state : api::CUBLAS_STATUS_NOT_SUPPORTED);
  blas->cublasLtMatmulPreferenceDestroy(preference);
  plan.algorithm = best.algorithm;
  return succeeds;
}

const Products::Plan *Products::findPlan(const Problem &problem) {
  for (const Plan &plan : plans)
    if (plan.isWhole && memcmp(&plan.problem, &problem, sizeof(problem)) == 0)
      return &plan;
  Plan &plan = plans[nextPlan];
  nextPlan = (nextPlan + 1) % planCount;
  drop(plan);
  plan.problem = problem;
  plan.isWhole = describe(plan) && chooseAlgorithm(plan);
  return plan.isWhole ? &plan : nullptr;
}

bool Products::multiply(const MatmulArguments<Word> &a, Handle stream) {
  bool isDouble = a.lhs.type == Element::F64;
  Problem problem = {{describe(a.rhs), describe(a.lhs), describe(a.result)},
                     0,
                     isDouble ? api::CUBLAS_COMPUTE_64F
                     : a.allowsTF32 && a.lhs.type == Element::F32
                         ? api::CUBLAS_COMPUTE_32F_FAST_TF32
                         : api::CUBLAS_COMPUTE_32F};
  static constexpr float floats[] = {0, 1};
  static constexpr double doubles[] = {0, 1};
  auto getFactor = [&](int number) {
    return isDouble ? static_cast<const void *>(doubles + number)
                    : floats + number;
  };
  for (int64_t first = 0; first < a.result.sizes[0]; first += mostBatches) {
    auto getStart = [&](const Tensor<3> &tensor) {
      return tensor.data + first * tensor.strides[0] * tensor.bytes;
    };
    problem.batches = std::min(a.result.sizes[0] - first, mostBatches);
    const Plan *plan = findPlan(problem);
    if (!plan || !check(blas->cublasLtMatmul(
                     handle, plan->operation, getFactor(1), getStart(a.rhs),
                     plan->layouts[0], getStart(a.lhs), plan->layouts[1],
                     getFactor(0), getStart(a.result), plan->layouts[2],
                     getStart(a.result), plan->layouts[2], &plan->algorithm,
                     workspace, workspaceBytes, stream)))
      return false;
  }
  return true;
}
