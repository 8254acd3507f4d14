//===- count_threads.c - A session's threads in made-up cgroups -----------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The model sees eight CPUs, and the working directory as the root of its
// files.
//
//===----------------------------------------------------------------------===//

#include "weft_model.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/types.h>

FILE *openBelow(const char *path, const char *mode) __asm__("fopen");
int getEightCpus(pid_t process, size_t size,
                 unsigned char *mask) __asm__("sched_getaffinity");

FILE *openBelow(const char *path, const char *mode) {
  int file = open(path + 1, O_RDONLY);
  return file < 0 ? NULL : fdopen(file, mode);
}

int getEightCpus(pid_t process, size_t size, unsigned char *mask) {
  for (size_t i = 0; i < size; ++i)
    mask[i] = i == 0 ? 0xff : 0;
  return 0;
}

int main(int argc, char **argv) {
  WeftSession *session = weftCreateSession(strtol(argv[1], NULL, 10));
  DIR *tasks = session ? opendir("/proc/self/task") : NULL;
  if (!tasks)
    return 1;
  int threads = 0;
  for (const struct dirent *task; (task = readdir(tasks));)
    threads += task->d_name[0] != '.';
  printf("%d\n", threads);
  closedir(tasks);
  weftDestroySession(session);
  return 0;
}
