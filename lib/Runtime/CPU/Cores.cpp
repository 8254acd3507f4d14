//===- Cores.cpp - How many threads a process may run ---------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Cores.h"
#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <sched.h>

/// Reads up to two numbers, and leaves those that are missing as they are.
static void readNumbers(const char *folder, const char *name,
                        int64_t *numbers) {
  char path[2048], line[64];
  snprintf(path, sizeof(path), "%s/%s", folder, name);
  FILE *file = fopen(path, "re");
  if (!file)
    return;
  char *next = fgets(line, sizeof(line), file);
  for (int i = 0; next && i < 2 && strspn(next, " -0123456789") > 0; ++i)
    numbers[i] = strtoll(next, &next, 10);
  fclose(file);
}

/// A quota holds for all the groups below its own.
static int64_t findQuota(const char *root, const char *group) {
  char folder[1024];
  snprintf(folder, sizeof(folder), "%s%s", root, group);
  int64_t cores = INT64_MAX;
  while (strlen(folder) >= strlen(root)) {
    // The quota and its period are in one file, or before version 2 in two.
    int64_t numbers[3] = {};
    readNumbers(folder, "cpu.max", numbers);
    readNumbers(folder, "cpu.cfs_quota_us", numbers);
    readNumbers(folder, "cpu.cfs_period_us", numbers + 1);
    if (numbers[0] > 0 && numbers[1] > 0)
      cores = std::min(cores, (numbers[0] + numbers[1] / 2) / numbers[1]);
    *strrchr(folder, '/') = 0;
  }
  return cores;
}

int64_t mlir::weft::runtime::findCoreQuota() {
  int64_t cores = INT64_MAX;
  FILE *groups = fopen("/proc/self/cgroup", "re");
  for (char line[512]; groups && fgets(line, sizeof(line), groups);) {
    line[strcspn(line, "\n")] = 0;
    const char *group = strchr(line, '/');
    if (group && strncmp(line, "0::", 3) == 0)
      cores = std::min(cores, findQuota("/sys/fs/cgroup", group));
    else if (group && (strstr(line, ":cpu,") || strstr(line, ":cpu:") ||
                       strstr(line, ",cpu:")))
      cores = std::min(cores, findQuota("/sys/fs/cgroup/cpu", group));
  }
  if (groups)
    fclose(groups);
  return std::max<int64_t>(cores, 1);
}

int64_t mlir::weft::runtime::countUsableCores() {
  cpu_set_t cpus;
  bool isKnown = sched_getaffinity(0, sizeof(cpus), &cpus) == 0;
  return std::min<int64_t>(isKnown ? CPU_COUNT(&cpus) : 1, findCoreQuota());
}
