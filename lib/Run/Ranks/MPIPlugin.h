//===- MPIPlugin.h - The one library that links MPI -----------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_RUN_RANKS_MPIPLUGIN_H
#define WEFT_LIB_RUN_RANKS_MPIPLUGIN_H

#include "weft/Runtime/Model.h"

extern "C" {
/// Starts MPI. Returns how many of the ranks are on this host, and counts the
/// CPUs that any of them may use.
WEFT_MODEL_API int weftJoinMPI(WeftCommunicator *communicator, int *cpuCount);
/// After a failure this ends all ranks.
WEFT_MODEL_API void weftLeaveMPI(bool hasFailed);
}

#endif // WEFT_LIB_RUN_RANKS_MPIPLUGIN_H
