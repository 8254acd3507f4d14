//===- in_place.c - Shows that DLPack tensors are not copied --------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft_model.h"

#include <stdio.h>
#include <stdlib.h>

enum { Float32 = 1, MostTensors = 8, MostAxes = 4, MostElements = 1024 };

/// Runs on zeros, with every dynamic size 1, and looks at the caches.
int main(void) {
  const WeftSignature *signature = weftGetSignature();
  int64_t shapes[MostTensors][MostAxes];
  DLTensor inputs[MostTensors], outputs[MostTensors];
  for (int64_t i = 0; i < signature->inputCount; ++i) {
    const WeftTensor *input = &signature->inputs[i];
    for (int64_t axis = 0; axis < input->rank; ++axis)
      shapes[i][axis] = input->shape[axis] < 0 ? 1 : input->shape[axis];
    inputs[i] = (DLTensor){.data = calloc(MostElements, sizeof(int64_t)),
                           .device = {kDLCPU, 0},
                           .ndim = (int)input->rank,
                           .dtype = input->type == Float32
                                        ? (DLDataType){kDLFloat, 32, 1}
                                        : (DLDataType){kDLInt, 64, 1},
                           .shape = shapes[i]};
  }

  WeftSession *session = weftCreateSession(/*threads=*/1);
  if (!session || weftRunDLPack(session, inputs, outputs) != WeftOk)
    return 1;
  for (int64_t i = 0; i < signature->stateCount; ++i) {
    const WeftState *state = &signature->states[i];
    const float *cache = inputs[state->input].data;
    printf("%s is %s %s, which is %s\n", signature->outputs[state->output].name,
           outputs[state->output].data == cache ? "the caller's" : "a copy of",
           signature->inputs[state->input].name,
           cache[0] != 0 ? "written" : "untouched");
  }
  weftDestroySession(session);
  for (int64_t i = 0; i < signature->inputCount; ++i)
    free(inputs[i].data);
  return 0;
}
