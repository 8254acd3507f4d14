//===- System.cpp - Finding NVIDIA's libraries on this system -------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "API.h"

#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <dlfcn.h>
#include <glob.h>
#include <initializer_list>

using namespace mlir::weft::runtime;

static void *openPath(const char *path) {
  return dlopen(path, RTLD_LAZY | RTLD_LOCAL | RTLD_NODELETE);
}

/// Looks beside a folder of programs: in a toolkit or a conda environment, and
/// in the wheels of a Python environment.
static void *openBeside(const char *folder, int length, const char *name) {
  char pattern[PATH_MAX];
  snprintf(pattern, sizeof(pattern),
           "%.*s/../{lib64,lib,lib/python3*/*-packages/nvidia/*/lib}/%s",
           length, folder, name);
  glob_t found = {};
  void *library = nullptr;
  if (glob(pattern, GLOB_BRACE, nullptr, &found) == 0)
    for (size_t i = 0; !library && i < found.gl_pathc; ++i)
      library = openPath(found.gl_pathv[i]);
  globfree(&found);
  return library;
}

void *cuda::openLibrary(const char *name) {
  void *library = openPath(name);
  for (const char *path : {static_cast<const char *>(secure_getenv("PATH")),
                           "/usr/local/cuda/bin"})
    while (!library && path && *path) {
      int length = strcspn(path, ":");
      if (*path == '/')
        library = openBeside(path, length, name);
      path += length + (path[length] == ':');
    }
  return library;
}

void *cuda::findSymbol(void *library, const char *name) {
  return dlsym(library, name);
}
