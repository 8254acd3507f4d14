//===- Registration.h - Weft in another tool's registries -----------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_REGISTRATION_H
#define WEFT_REGISTRATION_H

namespace mlir::weft {

/// Registers every pass, `weft-pipeline`, and `weft-NAME-phase` for each phase.
void registerPassesAndPipelines();

} // namespace mlir::weft

#endif // WEFT_REGISTRATION_H
