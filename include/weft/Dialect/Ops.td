//===- Ops.td - All ops of the dialect ------------------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_DIALECT_OPS_TD
#define WEFT_DIALECT_OPS_TD

include "weft/Dialect/CacheOps.td"
include "weft/Dialect/CompositeOps.td"
include "weft/Dialect/ElementwiseOps.td"
include "weft/Dialect/LayerOps.td"
include "weft/Dialect/PlacementOps.td"
include "weft/Dialect/PrimitiveOps.td"
include "weft/Dialect/QuantizationOps.td"
include "weft/Dialect/TrainingOps.td"

#endif // WEFT_DIALECT_OPS_TD
