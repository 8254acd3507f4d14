//===- Linker.cpp - Makes a shared library of a model's code --------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Linker.h"

#include "llvm/Support/Program.h"

#include "weft/Support/Embed.h"
#include <dlfcn.h>

using namespace mlir;
using namespace mlir::weft;
using namespace mlir::weft::cpu;

#define WEFT_EMBED_ARCHIVE(Name)                                               \
  WEFT_EMBED(Name, WEFT_ARCHIVE_DIR "/libWeft" #Name ".a")

WEFT_EMBED_ARCHIVE(Runtime)
WEFT_EMBED_ARCHIVE(KernelsBaseline)
#ifdef __x86_64__
WEFT_EMBED_ARCHIVE(KernelsAVX2)
WEFT_EMBED_ARCHIVE(KernelsAVX512)
#endif

ArrayRef<KernelFamily> cpu::getKernelFamilies() {
  static const KernelFamily families[] = {
#ifdef __x86_64__
      {"AVX-512",
       "+avx512f,+avx512bw,+avx512cd,+avx512dq,+avx512vl",
       {16, 32},
       getKernelsAVX512()},
      {"AVX2",
       "+avx2,+bmi,+bmi2,+f16c,+fma,+lzcnt,+movbe",
       {8, 16},
       getKernelsAVX2()},
      {"SSE2", "", {4, 16}, getKernelsBaseline()},
#else
      {"portable", "", {4, 32}, getKernelsBaseline()},
#endif
  };
  return families;
}

/// Returns the system library that gives this process `symbol`. Linking against
/// it spares users a C toolchain.
static StringRef findLibrary(const char *symbol) {
  Dl_info library;
  return dladdr(dlsym(RTLD_DEFAULT, symbol), &library) ? library.dli_fname : "";
}

Error cpu::linkModel(StringRef object, const KernelFamily &family,
                     ArrayRef<std::string> replacements, StringRef path) {
  llvm::ErrorOr<std::string> linker =
      llvm::sys::findProgramByName("ld.lld", {WEFT_LLVM_TOOLS_DIR});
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
  SmallVector<std::pair<StringRef, StringRef>> parts = {{"model.o", object}};
  if (replacements.empty())
    parts.append({{"runtime.a", getRuntime()}, {"kernels.a", family.archive}});
  for (auto [name, contents] : parts) {
    arguments.push_back(scratch->getFile(name));
    if (Error error = writeFile(arguments.back(),
                                [bytes = contents](raw_ostream &stream) {
                                  stream << bytes;
                                  return Error::success();
                                }))
      return error;
  }
  llvm::append_range(arguments, replacements);
  // These stand for libm, libc and libgcc_s, which converts f16 on old CPUs.
  if (replacements.empty())
    for (const char *symbol : {"erf", "pthread_create", "_Unwind_Resume"})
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
