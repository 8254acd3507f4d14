//===- Launcher.cpp - Finding out how the process was started -------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Launcher.h"

#include "MPIPlugin.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Process.h"
#include "llvm/Support/Threading.h"

#include "../../Runtime/Cores.h"
#include <dlfcn.h>

using namespace mlir;
using namespace mlir::weft;

static bool isOneOfSeveral() {
  for (StringRef name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE"})
    if (std::optional<std::string> size = llvm::sys::Process::GetEnv(name))
      return *size != "1";
  return llvm::sys::Process::GetEnv("PMIX_RANK").has_value();
}

Expected<Launch> weft::joinLaunch(const char *program) {
  Launch launch;
  if (!isOneOfSeveral())
    return launch;
  SmallString<256> path(
      llvm::sys::path::parent_path(llvm::sys::fs::getMainExecutable(
          program, reinterpret_cast<void *>(&isOneOfSeveral))));
  llvm::sys::path::append(path, "..", "lib", "libWeftMPI.so");
  // Open MPI's own plugins look its symbols up globally.
  void *plugin = dlopen(path.c_str(), RTLD_NOW | RTLD_GLOBAL);
  if (!plugin)
    return makeError(Twine("several ranks need Weft to be built with MPI: ") +
                     dlerror());
  launch.leave =
      reinterpret_cast<decltype(&weftLeaveMPI)>(dlsym(plugin, "weftLeaveMPI"));
  int cpus = 0;
  int neighbours = reinterpret_cast<decltype(&weftJoinMPI)>(
      dlsym(plugin, "weftJoinMPI"))(&launch.communicator, &cpus);
  // The launcher may have bound the rank to fewer CPUs than its share.
  int share = std::min<int64_t>(cpus, runtime::findCoreQuota()) / neighbours;
  launch.threads = std::clamp<int>(
      share, 1, llvm::hardware_concurrency().compute_thread_count());
  return launch;
}
