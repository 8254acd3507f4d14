//===- CacheAdapter.h - Checking a model with fixed caches ----------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_DRIVER_VERIFY_CACHEADAPTER_H
#define WEFT_LIB_DRIVER_VERIFY_CACHEADAPTER_H

#include "Checker.h"

namespace mlir::weft {

/// Runs `model` on a trial. If --kv-cache has changed its interface, the inputs
/// are padded to that, and the outputs are cut back to the source's.
Expected<std::vector<Tensor>> runAsSource(CompiledModel &model,
                                          const Trial &trial);

} // namespace mlir::weft

#endif // WEFT_LIB_DRIVER_VERIFY_CACHEADAPTER_H
