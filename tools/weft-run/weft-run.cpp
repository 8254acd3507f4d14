//===- weft-run.cpp - Runs models -----------------------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "../common/Mains.h"

int main(int argc, char **argv) { return weftRunMain(argc, argv); }
