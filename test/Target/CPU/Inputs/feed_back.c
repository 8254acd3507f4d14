//===- feed_back.c - Runs a model on its own outputs ----------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Runtime/Model.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum { Float32 = 1, TensorCount = 2 };

static void describe(const char *role, const WeftTensor *tensors) {
  for (const WeftTensor *each = tensors; each < tensors + TensorCount; ++each) {
    printf("%s %s: type %" PRId64 ", shape", role, each->name, each->type);
    for (int64_t axis = 0; axis < each->rank; ++axis)
      printf(" %" PRId64, each->shape[axis]);
    printf("\n");
  }
}

/// Replaces `tensors` by the model's outputs, and prints the first of them.
static void step(WeftSession *session, WeftTensor *tensors) {
  WeftTensor outputs[TensorCount];
  const char *error = weftRun(session, tensors, outputs);
  if (error) {
    printf("refused: %s\n", error);
    return;
  }
  const int64_t *shape = outputs[0].shape;
  printf("%" PRId64 " x %" PRId64 ":", shape[0], shape[1]);
  for (int64_t i = 0; i < shape[0] * shape[1]; ++i)
    printf(" %g", ((const float *)outputs[0].data)[i]);
  printf("\n");
  memcpy(tensors, outputs, sizeof outputs);
}

static void run(WeftSession *session, int64_t pairWidth, int steps) {
  int64_t historyShape[] = {0, 2}, pairShape[] = {1, pairWidth};
  float pair[] = {0, 1, 0};
  WeftTensor tensors[] = {{"history", Float32, 2, historyShape, NULL},
                          {"pair", Float32, 2, pairShape, pair}};
  for (int i = 0; i < steps; ++i)
    step(session, tensors);
}

int main(void) {
  const WeftSignature *signature = weftGetSignature();
  if (signature->version != WEFT_MODEL_VERSION ||
      signature->inputCount != TensorCount ||
      signature->outputCount != TensorCount)
    return 1;
  describe("input", signature->inputs);
  describe("output", signature->outputs);

  WeftSession *session = weftCreateSession(/*threads=*/2);
  if (!session)
    return 1;
  run(session, /*pairWidth=*/2, /*steps=*/6);
  run(session, /*pairWidth=*/3, /*steps=*/1);
  run(session, /*pairWidth=*/2, /*steps=*/1);
  weftDestroySession(session);
  return 0;
}
