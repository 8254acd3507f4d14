//===- StableHLO.h - StableHLO, without its library -------------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// StableHLO's library is tied to one commit of LLVM, but its generic form needs
// none. So Weft knows the ops by their names, and their attributes by their
// text. That works alike in a host that has the real dialect.
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_STABLEHLO_STABLEHLO_H
#define WEFT_STABLEHLO_STABLEHLO_H

#include "mlir/IR/BuiltinOps.h"
#include "weft/Dialect/Ops.h"

namespace mlir::weft {

/// Marks an argument that stands for a weight, and holds its name.
inline constexpr llvm::StringLiteral weightArgumentAttrName = "weft.weight";

/// Lets a context parse and hold StableHLO in generic form. A dialect that the
/// registry has already stays.
void registerStableHLOStandIns(DialectRegistry &registry);

/// Returns true if any op in `root` is StableHLO's.
bool holdsStableHLO(Operation *root);

/// Does what `--weft-from-stablehlo` does.
LogicalResult importStableHLO(ModuleOp module);

} // namespace mlir::weft

#endif // WEFT_STABLEHLO_STABLEHLO_H
