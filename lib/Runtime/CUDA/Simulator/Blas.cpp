//===- Blas.cpp - Products, under the rules of cuBLASLt -------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "../Kernels/Elements.h"
#include "Simulator.h"

#include <cstring>
#include <map>
#include <numeric>
#include <vector>

using namespace mlir::weft::runtime::cuda;
using namespace mlir::weft::runtime::cuda::simulator;

namespace {
/// Any descriptor: its attributes start with the library's defaults.
struct Descriptor {
  int64_t get(int attribute, int64_t otherwise) const {
    auto found = attributes.find(attribute);
    return found == attributes.end() ? otherwise : found->second;
  }

  int type = 0, scaleType = 0;
  int64_t rows = 0, columns = 0, pitch = 0;
  std::map<int, int64_t> attributes = {};
};

/// A batch of matrices with dense columns, after any transposition.
struct Matrix {
  Matrix(const void *start, Handle handle, bool isTransposed);

  char *locate(int64_t batch, int64_t row, int64_t column) const {
    return data +
           (batch * batchStride + row * rowStride + column * columnStride) *
               bytes;
  }
  double read(int64_t batch, int64_t row, int64_t column) const {
    const char *address = locate(batch, row, column);
    return type == Element::F64 ? *reinterpret_cast<const double *>(address)
                                : loadFloat(address, type);
  }
  bool isAlignedTo(uint64_t alignment) const {
    return (reinterpret_cast<uintptr_t>(data) | (pitch | batchStride) * bytes) %
               alignment ==
           0;
  }

  char *data;
  Element type;
  int64_t bytes, rows, columns, pitch, rowStride, columnStride, batches,
      batchStride;
};
} // namespace

static Descriptor &get(Handle handle) {
  return *static_cast<Descriptor *>(handle);
}

Matrix::Matrix(const void *start, Handle handle, bool isTransposed)
    : data(static_cast<char *>(const_cast<void *>(start))) {
  const Descriptor &layout = get(handle);
  type = layout.type == api::CUDA_R_16F    ? Element::F16
         : layout.type == api::CUDA_R_16BF ? Element::BF16
         : layout.type == api::CUDA_R_32F  ? Element::F32
                                           : Element::F64;
  bytes = type == Element::F64 ? 8 : getBytes(type);
  rows = isTransposed ? layout.columns : layout.rows;
  columns = isTransposed ? layout.rows : layout.columns;
  pitch = layout.pitch;
  rowStride = isTransposed ? pitch : 1;
  columnStride = isTransposed ? 1 : pitch;
  batches = layout.get(api::CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, 1);
  batchStride = layout.get(api::CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, 0);
  require(isOnGpu(data,
                  locate(batches - 1, rows - 1, columns - 1) + bytes - data,
                  getCurrentGpu()),
          "a matrix must lie within an allocation of the GPU's");
}

static Result create(Handle *handle, const Descriptor &descriptor) {
  *handle = new Descriptor(descriptor);
  return 0;
}

static Result destroy(Handle handle) {
  delete &get(handle);
  return 0;
}

static Result set(Handle handle, int attribute, const void *value, size_t bytes,
                  bool isWide) {
  require(bytes == (isWide ? 8 : 4),
          "an attribute must have its documented size");
  memcpy(&(get(handle).attributes[attribute] = 0), value, bytes);
  return 0;
}

Result simulator::cublasLtCreate(Handle *handle) {
  getCurrentGpu();
  return create(handle, {});
}
Result simulator::cublasLtMatmulPreferenceCreate(Handle *handle) {
  return create(handle, {});
}
Result simulator::cublasLtMatmulDescCreate(Handle *handle, int computeType,
                                           int scaleType) {
  return create(handle, {computeType, scaleType});
}
Result simulator::cublasLtMatrixLayoutCreate(Handle *handle, int type,
                                             uint64_t rows, uint64_t columns,
                                             int64_t pitch) {
  require(rows > 0 && columns > 0 && pitch >= int64_t(rows),
          "a matrix needs sizes, and a leading dimension of at least its rows");
  return create(handle, {type, 0, int64_t(rows), int64_t(columns), pitch});
}

Result simulator::cublasLtDestroy(Handle handle) { return destroy(handle); }
Result simulator::cublasLtMatmulPreferenceDestroy(Handle handle) {
  return destroy(handle);
}
Result simulator::cublasLtMatmulDescDestroy(Handle handle) {
  return destroy(handle);
}
Result simulator::cublasLtMatrixLayoutDestroy(Handle handle) {
  return destroy(handle);
}

Result simulator::cublasLtMatmulDescSetAttribute(Handle handle, int attribute,
                                                 const void *value,
                                                 size_t bytes) {
  return set(handle, attribute, value, bytes, false);
}
Result simulator::cublasLtMatrixLayoutSetAttribute(Handle handle, int attribute,
                                                   const void *value,
                                                   size_t bytes) {
  return set(handle, attribute, value, bytes,
             attribute == api::CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET);
}
Result simulator::cublasLtMatmulPreferenceSetAttribute(Handle handle,
                                                       int attribute,
                                                       const void *value,
                                                       size_t bytes) {
  return set(handle, attribute, value, bytes,
             attribute == api::CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES);
}

/// The algorithm is the one that needs all that the preference allows.
Result simulator::cublasLtMatmulAlgoGetHeuristic(Handle, Handle operation,
                                                 Handle a, Handle b, Handle c,
                                                 Handle d, Handle handle, int,
                                                 Heuristic *result,
                                                 int *count) {
  int input = get(a).type, output = get(d).type, compute = get(operation).type;
  bool isDouble = input == api::CUDA_R_64F;
  require(get(b).type == input && get(c).type == output &&
              (output == input || (output == api::CUDA_R_32F && !isDouble)) &&
              (compute == api::CUBLAS_COMPUTE_64F) == isDouble &&
              (compute != api::CUBLAS_COMPUTE_32F_FAST_TF32 ||
               input == api::CUDA_R_32F) &&
              get(operation).scaleType ==
                  (isDouble ? api::CUDA_R_64F : api::CUDA_R_32F),
          "cuBLASLt has no product of these types");
  const Descriptor &preference = get(handle);
  require(preference.get(api::CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, 7) ==
              api::CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE,
          "other schemes of reduction would sum in 16 bits");
  *result = {};
  for (int i = 0; i < 4; ++i)
    result->algorithm.data[i] = preference.get(
        api::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES + i, 256);
  result->algorithm.data[4] = result->workspaceBytes =
      preference.get(api::CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, 0);
  *count = 1;
  return 0;
}

template <typename Sum>
static void multiply(const Matrix &a, const Matrix &b, const Matrix &d,
                     bool isTF32) {
  auto read = [&](const Matrix &matrix, int64_t batch, int64_t row,
                  int64_t column) -> Sum {
    double value = matrix.read(batch, row, column);
    return isTF32 ? toFloat(toBits(value, Element::F32) & ~0x1fff, Element::F32)
                  : value;
  };
  std::vector<Sum> lhs(a.rows * a.columns), sums(a.rows);
  for (int64_t batch = 0; batch < d.batches; ++batch) {
    for (int64_t k = 0; k < a.columns; ++k)
      for (int64_t row = 0; row < a.rows; ++row)
        lhs[k * a.rows + row] = read(a, batch, row, k);
    for (int64_t column = 0; column < d.columns; ++column) {
      sums.assign(a.rows, 0);
      for (int64_t k = 0; k < a.columns; ++k) {
        Sum factor = read(b, batch, k, column);
        for (int64_t row = 0; row < a.rows; ++row)
          sums[row] += lhs[k * a.rows + row] * factor;
      }
      for (int64_t row = 0; row < a.rows; ++row) {
        if (d.type == Element::F64)
          memcpy(d.locate(batch, row, column), &sums[row], sizeof(Sum));
        else
          storeFloat(d.locate(batch, row, column), d.type, sums[row]);
      }
    }
  }
}

Result simulator::cublasLtMatmul(Handle, Handle handle, const void *alpha,
                                 const void *lhs, Handle lhsLayout,
                                 const void *rhs, Handle rhsLayout,
                                 const void *beta, const void *, Handle,
                                 void *result, Handle resultLayout,
                                 const Algorithm *algorithm, void *workspace,
                                 size_t workspaceBytes, Handle stream) {
  Lock lock(mutex);
  const Descriptor &operation = get(handle);
  Matrix a(lhs, lhsLayout,
           operation.get(api::CUBLASLT_MATMUL_DESC_TRANSA, 0) ==
               api::CUBLAS_OP_T);
  Matrix b(rhs, rhsLayout,
           operation.get(api::CUBLASLT_MATMUL_DESC_TRANSB, 0) ==
               api::CUBLAS_OP_T);
  Matrix d(result, resultLayout, false);
  require(a.rows == d.rows && a.columns == b.rows && b.columns == d.columns &&
              a.batches == d.batches && b.batches == d.batches,
          "the matrices of a product must agree in their sizes");
  require(a.isAlignedTo(algorithm->data[0]) &&
              b.isAlignedTo(algorithm->data[1]) &&
              d.isAlignedTo(algorithm->data[2]) &&
              d.isAlignedTo(algorithm->data[3]),
          "a matrix must be as aligned as its preference said");
  require(workspaceBytes >= algorithm->data[4] &&
              reinterpret_cast<uintptr_t>(workspace) % 256 == 0 &&
              isOnGpu(workspace, workspaceBytes, getCurrentGpu()),
          "the workspace must be on the GPU, aligned, and as large as its "
          "preference said");
  bool isDouble = a.type == Element::F64,
       isTF32 = operation.type == api::CUBLAS_COMPUTE_32F_FAST_TF32;
  auto readFactor = [&](const void *factor) {
    return isDouble ? *static_cast<const double *>(factor)
                    : *static_cast<const float *>(factor);
  };
  require(readFactor(alpha) == 1 && readFactor(beta) == 0,
          "the simulator has only plain products");
  enqueue(stream, "product", [=] {
    (isDouble ? multiply<double> : multiply<float>)(a, b, d, isTF32);
  });
  return 0;
}
