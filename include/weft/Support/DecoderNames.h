//===- DecoderNames.h - What a decoder's inputs are called ------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_SUPPORT_DECODERNAMES_H
#define WEFT_SUPPORT_DECODERNAMES_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringRef.h"

#include <optional>
#include <string>

namespace mlir::weft {

/// Returns the place in `names` of the first of the `candidates` that is there.
std::optional<size_t> findNamed(llvm::ArrayRef<std::string> names,
                                llvm::ArrayRef<llvm::StringRef> candidates);

/// These find an input of the decoder among those of a model.
std::optional<size_t> findTokenInput(llvm::ArrayRef<std::string> inputs);
std::optional<size_t> findMaskInput(llvm::ArrayRef<std::string> inputs);

/// Returns the output whose name shows that it is the next value of `input`, as
/// with `past.0.conv` and `present.0.conv`, or `state_in` and `state_out`.
std::optional<size_t> findNextValue(llvm::StringRef input,
                                    llvm::ArrayRef<std::string> outputs);

} // namespace mlir::weft

#endif // WEFT_SUPPORT_DECODERNAMES_H
