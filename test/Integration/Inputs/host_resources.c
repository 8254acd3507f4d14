//===- host_resources.c - Lend a model memory and threads -----------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft_model.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum { Rows = 512, Columns = 256, Count = Rows * Columns, Threads = 3 };

static float x[Count];
// The last number of each must stay as it is.
static float lent[2][Count + 1];
static int allocations, poolRuns;

static void *allocate(void *context, int64_t output, int64_t rank,
                      const int64_t *shape) {
  ++allocations;
  return context && rank == 2 && shape[0] * shape[1] == Count ? lent[output]
                                                              : NULL;
}

typedef struct Call {
  void (*work)(void *, int64_t);
  void *argument;
  int64_t index;
} Call;

static void *perform(void *given) {
  const Call *call = given;
  call->work(call->argument, call->index);
  return NULL;
}

/// Without a context it makes the calls one by one, as a busy pool would.
static void runAll(void *context, int64_t count, void (*work)(void *, int64_t),
                   void *argument) {
  pthread_t threads[Threads];
  Call calls[Threads];
  ++poolRuns;
  for (int64_t i = 0; i < count; ++i) {
    calls[i] = (Call){work, argument, count - 1 - i};
    if (context)
      pthread_create(&threads[i], NULL, perform, &calls[i]);
    else
      perform(&calls[i]);
  }
  for (int64_t i = 0; context && i < count; ++i)
    pthread_join(threads[i], NULL);
}

static void runWith(const WeftThreadPool *pool) {
  WeftSessionOptions options = {.size = sizeof(options), .pool = pool};
  WeftSession *session = weftCreateSessionWithOptions(&options, NULL);
  const int64_t shape[] = {Rows, Columns};
  WeftTensor input = {"x", 1, 2, shape, x}, outputs[2];
  allocations = poolRuns = 0;
  for (int i = 0; i <= Count; ++i)
    lent[0][i] = lent[1][i] = -1;
  int status = weftRunInto(session, &input, outputs, allocate, lent);
  int wrong = lent[0][Count] != -1 || lent[1][Count] != -1;
  for (int i = 0; i < Count; ++i)
    wrong += lent[0][i] != 2 * x[i] || lent[1][i] != x[i];
  printf("status %d, %d wrong, %d allocations, %d pool runs, lent %d, %d bytes "
         "of its own\n",
         status, wrong, allocations, poolRuns,
         outputs[0].data == lent[0] && outputs[1].data == lent[1],
         (int)weftGetArenaBytes(session));
  status = weftRunInto(session, &input, outputs, allocate, NULL);
  printf("status %d: %s\n", status, weftGetMessage(session));
  weftDestroySession(session);
}

int main(void) {
  for (int i = 0; i < Count; ++i)
    x[i] = (float)i;
  runWith(NULL);
  runWith(&(WeftThreadPool){x, Threads, runAll});
  runWith(&(WeftThreadPool){NULL, Threads, runAll});

  const char *message = NULL;
  WeftSessionOptions options = {.size = sizeof(options), .device = 1};
  printf("device type %d\n", (int)weftGetDeviceType());
  if (!weftCreateSessionWithOptions(&options, &message))
    puts(message);
  WeftSession *session = weftCreateSession(1);
  if (weftSetStream(session, NULL) == WeftOk &&
      weftSetStream(session, x) == WeftBadInput)
    puts(weftGetMessage(session));
  weftDestroySession(session);
  return 0;
}
