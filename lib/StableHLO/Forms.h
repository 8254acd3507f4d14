//===- Forms.h - How Weft's ops and StableHLO's hold each other -*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_STABLEHLO_FORMS_H
#define WEFT_LIB_STABLEHLO_FORMS_H

#include "weft/Dialect/Ops.h"

namespace mlir::weft::hlo {

/// Lists the operands of a composite that are sizes, each a `tensor<i64>`.
inline constexpr llvm::StringLiteral sizeOperandsKey = "size_operands";

/// Returns true for an op that becomes a `stablehlo.composite`.
bool isFused(OperationName name);

/// Convert between an op's attributes and a composite's, which have only the
/// kinds that StableHLO serialises.
NamedAttrList encodeAttributes(Operation *op);
NamedAttrList decodeAttributes(OperationName name, DictionaryAttr attributes);

/// Returns the text of a function that holds a copy of `op`. It takes the op's
/// operands and then `captured`, which its regions read.
std::string encodeOpaque(Operation *op, ArrayRef<Value> captured);
/// Returns null for the payload of an operator that is not StableHLO's.
OwningOpRef<func::FuncOp> decodeOpaque(OpaqueOp op);

} // namespace mlir::weft::hlo

#endif // WEFT_LIB_STABLEHLO_FORMS_H
