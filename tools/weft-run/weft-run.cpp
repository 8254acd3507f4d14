//===- weft-run.cpp - Runs a model on tensors in files --------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Driver/Tools.h"

int main(int argc, char **argv) { return mlir::weft::runWeftRun(argc, argv); }
