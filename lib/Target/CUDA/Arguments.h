//===- Arguments.h - Filling the arguments of a kernel ----------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_TARGET_CUDA_ARGUMENTS_H
#define WEFT_LIB_TARGET_CUDA_ARGUMENTS_H

#include "weft/Exec/Lowering.h"
#include "weft/Runtime/CUDA.h"

namespace mlir::weft::cuda {
namespace abi = runtime::cuda;

/// The kernel that stands for cuBLASLt.
inline constexpr llvm::StringLiteral libraryKernel = "cublasLt";

inline abi::Element getElement(Type type) {
  return type.isF16()                  ? abi::Element::F16
         : type.isBF16()               ? abi::Element::BF16
         : type.isF32()                ? abi::Element::F32
         : type.isF64()                ? abi::Element::F64
         : isa<Float8E4M3FNType>(type) ? abi::Element::E4M3
                                       : abi::Element::Integer;
}

/// What a launch gives for one field of the structs in weft/Runtime/CUDA.h.
struct Field {
  std::vector<exec::Argument> arguments = {SizeExpr(0)};
};

template <typename Enum>
struct Symbolic : Field {
  void operator=(Enum value) {
    arguments = {SizeExpr(llvm::to_underlying(value))};
  }
};

template <>
struct Symbolic<int64_t> : Field {
  void operator=(const SizeExpr &size) { arguments = {size}; }
};

template <>
struct Symbolic<double> : Field {
  void operator=(double number) { arguments = {exec::Real{number}}; }
};

template <>
struct Symbolic<abi::ScalarFunction> : Field {
  void operator=(std::string kernel) {
    arguments = {exec::KernelName{std::move(kernel)}};
  }
};

template <int Rank>
struct Symbolic<abi::Tensor<Rank>> : Field {
  Symbolic() { arguments = {exec::Absent{Rank}, SizeExpr(0), SizeExpr(0)}; }

  /// A view of a lower rank gets leading axes.
  void operator=(const exec::View &view) {
    arguments = {
        view.broadcast(joinShapes(Shape(Rank - view.getRank(), 1), view.sizes)),
        SizeExpr(llvm::to_underlying(getElement(view.element))),
        SizeExpr(getByteWidth(view.element))};
  }
};

inline SizeExpr divideUp(const SizeExpr &count, const SizeExpr &each) {
  return floorDiv(count + each - 1, each);
}
inline SizeExpr countBlocks(const SizeExpr &threads) {
  return divideUp(threads, abi::blockSize);
}

/// The launch's first argument is its shared memory, and its work is its
/// blocks.
template <typename Arguments>
void launch(exec::Lowering &lowering, StringRef kernel, const Arguments &fields,
            const SizeExpr &blocks, Value written, int64_t sharedBytes = 0) {
  static_assert(sizeof(Arguments) % sizeof(Field) == 0);
  SmallVector<exec::Argument, 0> all = {SizeExpr(sharedBytes)};
  for (const Field &field : ArrayRef(reinterpret_cast<const Field *>(&fields),
                                     sizeof(Arguments) / sizeof(Field)))
    llvm::append_range(all, field.arguments);
  lowering.launch(kernel, all, blocks, written);
}

/// Returns true if each row is dense and starts where the widest load may.
inline bool hasAlignedRows(const exec::View &view) {
  int64_t unit = abi::loadBytes / getByteWidth(view.element);
  auto isAligned = [&](const SizeExpr &elements) {
    return floorDiv(elements, unit) * unit == elements;
  };
  return view.hasDenseRows() && isAligned(view.offset) &&
         llvm::all_of(llvm::seq(view.getRank() - 1), [&](int64_t axis) {
           return view.sizes[axis] == 1 || isAligned(view.strides[axis]);
         });
}

} // namespace mlir::weft::cuda

#endif // WEFT_LIB_TARGET_CUDA_ARGUMENTS_H
