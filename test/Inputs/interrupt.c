//===- interrupt.c - Spoils the Nth call that changes a folder ------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#define _GNU_SOURCE // NOLINT(bugprone-reserved-identifier)
#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <stdlib.h>

/// Kills the process at call KILL_AT, and says whether this is call FAIL_AT.
static int mustFail(void) {
  static long calls = 0;
  const char *killAt = getenv("KILL_AT"), *failAt = getenv("FAIL_AT");
  ++calls;
  if (killAt && strtol(killAt, NULL, 10) == calls)
    (void)raise(SIGKILL);
  if (!failAt || strtol(failAt, NULL, 10) != calls)
    return 0;
  errno = EIO;
  return 1;
}

typedef int (*PathsCall)(const char *, const char *);
typedef int (*FileCall)(int);

int rename(const char *from, const char *to) {
  return mustFail() ? -1 : ((PathsCall)dlsym(RTLD_NEXT, "rename"))(from, to);
}

int fsync(int file) {
  return mustFail() ? -1 : ((FileCall)dlsym(RTLD_NEXT, "fsync"))(file);
}
