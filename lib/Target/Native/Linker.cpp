//===- Linker.cpp - Linking a model with its runtime ----------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Linker.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Program.h"

#include <dlfcn.h>

using namespace mlir;
using namespace mlir::weft;

WEFT_EMBED_ARCHIVE(Runtime)

/// Returns the system library that gives this process `symbol`. Linking against
/// it spares users a C toolchain.
static StringRef findLibrary(const char *symbol) {
  Dl_info library;
  return dladdr(dlsym(RTLD_DEFAULT, symbol), &library) ? library.dli_fname : "";
}

Error native::linkModel(StringRef object, ArrayRef<StringRef> archives,
                        ArrayRef<std::string> replacements, StringRef path) {
  // A wheel has a linker of its own beside this library.
  Dl_info self = {};
  dladdr(reinterpret_cast<void *>(&findLibrary), &self);
  std::string own =
      (llvm::sys::path::parent_path(self.dli_fname) + "/weft").str();
  llvm::ErrorOr<std::string> linker =
      llvm::sys::findProgramByName("ld.lld", {own, WEFT_LLVM_TOOLS_DIR});
  if (!linker)
    linker = llvm::sys::findProgramByName("ld.lld");
  if (!linker)
    return makeError(
        "native code needs LLVM's linker, ld.lld, which is not installed");
  Expected<ScratchFolder> scratch = ScratchFolder::create();
  if (!scratch)
    return scratch.takeError();

  SmallVector<std::string> arguments = {*linker,
                                        "-shared",
                                        "-z",
                                        "defs",
                                        "-z",
                                        "now",
                                        "--as-needed",
                                        "--no-mmap-output-file",
                                        "-o",
                                        path.str(),
                                        "--whole-archive"};
  SmallVector<StringRef> parts = {object};
  if (replacements.empty()) {
    parts.push_back(getRuntime());
    llvm::append_range(parts, archives);
  }
  for (auto [index, contents] : llvm::enumerate(parts)) {
    arguments.push_back(scratch->getFile(
        index == 0 ? "model.o" : std::to_string(index) + ".a"));
    if (Error error = writeFile(arguments.back(),
                                [bytes = contents](raw_ostream &stream) {
                                  stream << bytes;
                                  return Error::success();
                                }))
      return error;
  }
  llvm::append_range(arguments, replacements);
  // These stand for libm, libc, libgcc_s, which converts f16 on old CPUs, the
  // loader, and the C++ library, which only the simulator of GPUs needs.
  if (replacements.empty())
    for (const char *symbol : {"erf", "pthread_create", "_Unwind_Resume",
                               "__tls_get_addr", "__cxa_guard_acquire"})
      arguments.emplace_back(findLibrary(symbol));

  std::string log = scratch->getFile("log");
  if (llvm::sys::ExecuteAndWait(
          *linker, llvm::to_vector_of<StringRef>(arguments), std::nullopt,
          {StringRef(), StringRef(log), StringRef(log)}) == 0)
    return Error::success();
  auto complaint = llvm::MemoryBuffer::getFile(log);
  return makeError("linking failed: " +
                   (complaint ? (*complaint)->getBuffer().trim() : ""));
}
