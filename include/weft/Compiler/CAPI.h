//===- CAPI.h - The compiler, for programs in C -----------------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_COMPILER_CAPI_H
#define WEFT_COMPILER_CAPI_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

// NOLINTBEGIN(modernize-use-using): this is C.

typedef enum WeftMessageKind {
  WeftErrorMessage,
  WeftWarningMessage,
  /// A rewrite, a near miss, a summary or the outcome of a check.
  WeftInformationMessage,
  /// The step that starts now. No text means that the last one has ended.
  WeftProgressMessage,
  /// The MLIR if the output is "-", or with "cached" the library's path.
  WeftOutputMessage,
  /// The name of an ONNX node that the last error is about.
  WeftFaultyNodeMessage,
} WeftMessageKind;

/// `text` is valid during the call.
typedef void (*WeftMessageCallback)(void *context, WeftMessageKind kind,
                                    const char *text);

// NOLINTEND(modernize-use-using)

/// Does what `opt-tool input -o output OPTIONS...` does, prints nothing, and
/// returns 0 on success, 2 if the options are wrong, and otherwise 1. `options`
/// is null, or a list that ends with a null, of texts such as "kv-cache=64" and
/// "verify". Unless `contents` is null, the input is its `size` bytes, and
/// `input` only names them. `callback` may be null.
int weftCompile(const char *input, const void *contents, size_t size,
                const char *output, const char *const *options,
                WeftMessageCallback callback, void *context);

#ifdef __cplusplus
}
#endif

#endif // WEFT_COMPILER_CAPI_H
