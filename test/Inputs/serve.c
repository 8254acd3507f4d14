//===- serve.c - Runs a model on tensors from a pipe ----------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// It prints the names of the inputs on one line, and of the outputs on another.
// A tensor is its type, rank and sizes as 64-bit words, and then its elements.
//
//===----------------------------------------------------------------------===//

#include "weft/Runtime/Model.h"

#include <stdio.h>
#include <stdlib.h>

enum { Float32 = 1, UInt8 = 2, Int32 = 6, Int64 = 7, Float16 = 10 };
enum { MostTensors = 32, HighestRank = 8 };

static size_t countBytes(const WeftTensor *tensor) {
  static const size_t widths[] = {
      [Float32] = 4, [UInt8] = 1, [Int32] = 4, [Int64] = 8, [Float16] = 2};
  size_t bytes = widths[tensor->type];
  for (int64_t axis = 0; axis < tensor->rank; ++axis)
    bytes *= tensor->shape[axis];
  return bytes;
}

static void receive(void *target, size_t bytes) {
  if (fread(target, 1, bytes, stdin) != bytes)
    exit(0);
}

static void printNames(const WeftTensor *tensors, int64_t count) {
  for (int64_t i = 0; i < count; ++i)
    printf("%s%c", tensors[i].name, i + 1 < count ? ' ' : '\n');
}

int main(void) {
  static WeftTensor inputs[MostTensors], outputs[MostTensors];
  static int64_t shapes[MostTensors][HighestRank];
  const WeftSignature *signature = weftGetSignature();
  WeftSession *session = weftCreateSession(/*threads=*/2);
  printNames(signature->inputs, signature->inputCount);
  printNames(signature->outputs, signature->outputCount);
  while (fflush(stdout) == 0) {
    for (int64_t i = 0; i < signature->inputCount; ++i) {
      WeftTensor *input = &inputs[i];
      receive(&input->type, sizeof(int64_t));
      receive(&input->rank, sizeof(int64_t));
      receive(shapes[i], input->rank * sizeof(int64_t));
      input->shape = shapes[i];
      free(input->data);
      input->data = malloc(countBytes(input));
      receive(input->data, countBytes(input));
    }
    const char *error = weftRun(session, inputs, outputs);
    if (error)
      return fputs(error, stderr), 1;
    for (int64_t i = 0; i < signature->outputCount; ++i) {
      const WeftTensor *output = &outputs[i];
      fwrite(&output->type, sizeof(int64_t), 1, stdout);
      fwrite(&output->rank, sizeof(int64_t), 1, stdout);
      fwrite(output->shape, sizeof(int64_t), output->rank, stdout);
      fwrite(output->data, 1, countBytes(output), stdout);
    }
  }
  return 1;
}
