//===- Mains.h - The tools' entry points in libWeft.so ----------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_TOOLS_COMMON_MAINS_H
#define WEFT_TOOLS_COMMON_MAINS_H

extern "C" {
int weftOptToolMain(int argc, char **argv);
int weftRunMain(int argc, char **argv);
}

#endif // WEFT_TOOLS_COMMON_MAINS_H
