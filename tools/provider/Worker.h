//===- Worker.h - What the provider's compiler reports ----------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_TOOLS_PROVIDER_WORKER_H
#define WEFT_TOOLS_PROVIDER_WORKER_H

namespace weft::provider {

/// The worker prints records: a byte, a text and a null. The byte is a
/// `WeftMessageKind`, or this for the last record, which has the status.
inline constexpr char statusRecord = '=';

} // namespace weft::provider

#endif // WEFT_TOOLS_PROVIDER_WORKER_H
