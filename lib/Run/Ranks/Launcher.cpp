//===- Launcher.cpp - Finding out how the process was started -------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Run/Ranks/Launcher.h"

#include "MPIPlugin.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Process.h"
#include "llvm/Support/Threading.h"

#include "../../Runtime/CPU/Cores.h"
#include <dlfcn.h>

using namespace mlir;
using namespace mlir::weft;

using llvm::sys::Process;

static bool isOneOfSeveral() {
  for (StringRef name :
       {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE"})
    if (std::optional<std::string> size = Process::GetEnv(name))
      return *size != "1";
  return Process::GetEnv("PMIX_RANK").has_value();
}

/// Returns the variable by which some launcher says that there are other
/// processes, or nothing.
static std::string findSignOfOthers() {
  SmallVector<StringRef> sizes = {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE",
                                  "MV2_COMM_WORLD_SIZE", "PALS_LOCAL_SIZE",
                                  "SLURM_STEP_NUM_TASKS"};
  // A batch script sees the size of its job, but runs only once.
  if (Process::GetEnv("SLURM_PROCID") &&
      Process::GetEnv("ENVIRONMENT") != "BATCH")
    sizes.push_back("SLURM_NTASKS");
  for (StringRef name : sizes)
    if (std::optional<std::string> size = Process::GetEnv(name))
      return *size == "1" ? "" : (name + "=" + *size).str();
  for (StringRef name : {"PMI_RANK", "PMI_ID", "PMIX_RANK"})
    if (std::string rank = Process::GetEnv(name).value_or("0"); rank != "0")
      return (name + "=" + rank).str();
  return "";
}

Expected<Launch> weft::joinLaunch(const char *program) {
  Launch launch;
  if (std::string sign = findSignOfOthers(); !sign.empty())
    launch.isolation = "a launcher has started several processes (" + sign +
                       "), but the MPI that Weft was built with cannot reach "
                       "them; use that MPI's mpirun, or srun --mpi=pmix";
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
  if (launch.communicator.size > 1)
    launch.isolation.clear();
  // The launcher may have bound the rank to fewer CPUs than its share.
  int share = std::min<int64_t>(cpus, runtime::findCoreQuota()) / neighbours;
  launch.threads = std::clamp<int>(
      share, 1, llvm::hardware_concurrency().compute_thread_count());
  return launch;
}
