//===- Launcher.h - Finding out how the process was started ---------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_RUN_RANKS_LAUNCHER_H
#define WEFT_RUN_RANKS_LAUNCHER_H

#include "Team.h"
#include "weft/Runtime/Model.h"
#include "weft/Support/Files.h"

namespace mlir::weft {

/// By default, one process by itself.
struct Launch {
  WeftCommunicator communicator = soleRank;
  /// Why this process is alone, if a launcher has started several.
  std::string isolation;
  /// This rank's share of the CPUs, or 0 for all.
  int64_t threads = 0;
  /// After a failure this ends all ranks.
  void (*leave)(bool hasFailed) = [](bool) {};
};

/// Loads MPI if a launcher has started several ranks.
Expected<Launch> joinLaunch(const char *program);

} // namespace mlir::weft

#endif // WEFT_RUN_RANKS_LAUNCHER_H
