//===- Library.h - A compiled model, loaded ---------------------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_TOOLS_PROVIDER_LIBRARY_H
#define WEFT_TOOLS_PROVIDER_LIBRARY_H

#include "weft/Runtime/Model.h"
#include <filesystem>
#include <memory>

namespace weft::provider {

class Library {
public:
  /// Fails if this host cannot run the model.
  explicit Library(const std::filesystem::path &path);

  /// Returns the file's bytes, which outlive its name.
  std::string_view getBytes() const { return bytes; }

private:
  template <typename Function>
  Function *find(const char *name) const;

  std::shared_ptr<void> mapping, handle;
  std::string_view bytes;

public:
  const WeftSignature *signature;
  bool runsOnHost;
  decltype(&weftCreateSessionWithOptions) createSession;
  decltype(&weftDestroySession) destroySession;
  decltype(&weftRunInto) runInto;
  decltype(&weftGetMessage) getMessage;
};

} // namespace weft::provider

#endif // WEFT_TOOLS_PROVIDER_LIBRARY_H
