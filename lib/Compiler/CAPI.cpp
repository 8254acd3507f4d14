//===- CAPI.cpp - The compiler, for programs in C -------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Compiler/CAPI.h"

#include "Job.h"
#include "weft/Compiler/Compile.h"
#include "weft/Compiler/Session.h"

using namespace mlir;
using namespace mlir::weft;

static_assert(int(WeftFaultyNodeMessage) == int(Message::FaultyNode));

static Error readOptions(CompileOptions &options, const char *const *settings) {
  for (; settings && *settings; ++settings)
    if (Error error = setOption(options, *settings))
      return error;
  if (Error error = checkOptions(options, [](const Twine &) {}))
    return error;
  return options.needsTarget() ? createTarget(options).takeError()
                               : Error::success();
}

int weftCompile(const char *input, const void *contents, size_t size,
                const char *output, const char *const *settings,
                WeftMessageCallback callback, void *context) {
  CompileHooks hooks{[=](const Message &message) {
    std::string text = message.source.empty()
                           ? message.text.str()
                           : (message.source + ": " + message.text).str();
    if (callback)
      callback(context, static_cast<WeftMessageKind>(message.kind),
               text.c_str());
  }};
  CompileOptions options;
  options.input = input;
  options.output = output;
  if (contents)
    options.contents = StringRef(static_cast<const char *>(contents), size);
  if (failed(
          reportError(hooks.onMessage, input, readOptions(options, settings))))
    return 2;
  return failed(compile(options, hooks));
}
