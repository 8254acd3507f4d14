//===- Adapter.h - Checking a model whose interface changed ---------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_VERIFY_ADAPTER_H
#define WEFT_LIB_VERIFY_ADAPTER_H

#include "weft/Verify/Checker.h"

namespace mlir::weft {

/// Runs `model` on a trial. If --kv-cache or --io-types has changed its
/// interface, the inputs are fitted to that, and the outputs to the source's.
Expected<std::vector<Tensor>>
runAsSource(CompiledModel &model, const Trial &trial, MLIRContext &context);

/// Returns true if --kv-cache has knowingly given up runs such as this.
bool isGivenUp(const CompiledModel &model, const Trial &trial);

} // namespace mlir::weft

#endif // WEFT_LIB_VERIFY_ADAPTER_H
