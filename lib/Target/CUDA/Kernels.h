//===- Kernels.h - Which kernel an op gets, and its launch ------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_TARGET_CUDA_KERNELS_H
#define WEFT_LIB_TARGET_CUDA_KERNELS_H

#include "weft/Exec/Lowering.h"
#include "weft/Target/CUDA/Compile.h"

namespace mlir::weft::cuda {

/// Leaves only primitives and the composite ops that have kernels, in their own
/// types. Linears have no bias, and ropes no positions.
void prepare(func::FuncOp function, const CUDAOptions &options);

/// Marks a linear whose quantised weight may be rounded to the 16 bits that its
/// input was widened from.
inline constexpr llvm::StringLiteral narrowsAttrName = "narrows_weight";

/// Makes one linear of those that project the same input, such as Q, K and V.
void mergeProjections(func::FuncOp function);

/// Any other composite op is decomposed.
bool hasKernel(CompositeOp op);
std::unique_ptr<exec::DispatchRules> getDispatchRules(func::FuncOp function);

/// Returns the input before it was widened, if the weight was widened from the
/// same type, or may be rounded to it.
Value getNarrowInput(LinearOp op);

// These launch the kernels of a dispatch, and return its result.
exec::View lowerLinears(exec::Lowering &l, const exec::Dispatch &dispatch,
                        const CUDAOptions &options);
exec::View lowerEmbedding(exec::Lowering &l, EmbeddingOp op,
                          const CUDAOptions &options);
exec::View lowerMatmul(exec::Lowering &l, MatmulOp op,
                       const CUDAOptions &options);
exec::View lowerOtherKernel(exec::Lowering &l, const exec::Dispatch &dispatch);

// These bind the results themselves.
void lowerExperts(exec::Lowering &l, MoeOp op, const CUDAOptions &options);
void lowerStateKernel(exec::Lowering &l, Operation *op);

/// Returns the shared memory that the kernel of `op` needs.
int64_t countSharedBytes(LinearAttentionOp op);

} // namespace mlir::weft::cuda

#endif // WEFT_LIB_TARGET_CUDA_KERNELS_H
