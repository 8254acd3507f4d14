//===- lookup.c - Uses a model through DLPack -----------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// It is valid as C99 and as C++. Its model is the one in c-library.onnxtxt.
//
//===----------------------------------------------------------------------===//

#include "weft_model.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum { X, Ids, Count, InputCount };
enum { Y, Large, Range, OutputCount };

typedef struct Call {
  int64_t shape[2], count;
  DLTensor inputs[InputCount], outputs[OutputCount];
} Call;

static void report(const char *title, WeftStatus status, const char *message) {
  static const char *const names[] = {"Ok",          "UnsupportedCPU",
                                      "DamagedFile", "OutOfMemory",
                                      "BadInput",    "RankFailure"};
  printf("%s: %s '%s'\n", title, names[status], message);
}

static void printSizes(const char *title, const int64_t *sizes, int64_t rank) {
  printf(", %s", title);
  for (int64_t axis = 0; axis < rank; ++axis)
    printf(" %" PRId64, sizes[axis]);
}

static void describe(const WeftTensor *tensors, int64_t count) {
  for (const WeftTensor *each = tensors; each < tensors + count; ++each) {
    printf("%s: type %" PRId64, each->name, each->type);
    printSizes("shape", each->shape, each->rank);
    printf("\n");
  }
}

static void print(const DLTensor *tensor) {
  const char *data = (const char *)tensor->data + tensor->byte_offset;
  printf("device %d, code %d, %d x %d bits", (int)tensor->device.device_type,
         tensor->dtype.code, tensor->dtype.lanes, tensor->dtype.bits);
  printSizes("shape", tensor->shape, tensor->ndim);
  printSizes("strides", tensor->strides, tensor->ndim);
  printf(":");
  for (int64_t i = 0; i < tensor->shape[0] * tensor->strides[0]; ++i)
    printf(" %g", tensor->dtype.bits == 32  ? ((const float *)data)[i]
                  : tensor->dtype.bits == 8 ? data[i]
                                            : ((const int64_t *)data)[i] * 1.0);
  printf("\n");
}

static DLTensor wrap(void *data, uint8_t code, uint8_t bits, int rank,
                     int64_t *shape) {
  DLTensor tensor = {data, {kDLCPU, 0}, rank, {code, bits, 1}, shape, NULL, 0};
  return tensor;
}

static void prepare(Call *call, int64_t rows, float *x, int64_t *ids) {
  call->shape[0] = rows;
  call->shape[1] = 2;
  call->count = 3;
  call->inputs[X] = wrap(x, kDLFloat, 32, 2, call->shape);
  call->inputs[Ids] = wrap(ids, kDLInt, 64, 1, call->shape);
  call->inputs[Count] = wrap(&call->count, kDLInt, 64, 0, NULL);
}

/// Runs the call, and puts its inputs back as `prepare` left them.
static WeftStatus run(const char *title, WeftSession *session, Call *call) {
  WeftStatus status = weftRunDLPack(session, call->inputs, call->outputs);
  if (status != weftGetStatus(session))
    abort();
  report(title, status, weftGetMessage(session));
  prepare(call, 2, (float *)call->inputs[X].data,
          (int64_t *)call->inputs[Ids].data);
  return status;
}

static void tryLayouts(WeftSession *session, Call *call) {
  int64_t rowMajor[] = {2, 1}, oneRow[] = {99, 1};
  call->inputs[X].strides = rowMajor;
  call->inputs[X].byte_offset = sizeof(float);
  run("offset", session, call);
  print(&call->outputs[Y]);
  call->shape[0] = 1;
  call->inputs[X].strides = oneRow;
  run("one row", session, call);
  print(&call->outputs[Y]);
  call->shape[0] = 0;
  run("no rows", session, call);
  print(&call->outputs[Y]);
}

static void tryErrors(WeftSession *session, Call *call, int64_t *ids) {
  int64_t columnMajor[] = {1, 2}, oneId = 1;
  call->inputs[X].strides = columnMajor;
  run("strides", session, call);
  call->inputs[X].device.device_type = kDLCUDA;
  run("device", session, call);
  call->inputs[X].dtype.lanes = 2;
  run("lanes", session, call);
  call->inputs[Ids].dtype.bits = 32;
  run("type", session, call);
  call->inputs[X].ndim = 1;
  run("rank", session, call);
  call->shape[1] = 1;
  run("size", session, call);
  call->shape[0] = -2;
  run("negative", session, call);
  call->inputs[Ids].shape = &oneId;
  run("mismatch", session, call);
  call->count = INT64_C(1) << 50;
  run("huge", session, call);
  ids[1] += 3;
  run("index", session, call);
  ids[1] -= 3;
}

/// Has a session of its own, and counts the values that it gets wrong.
static void *work(void *argument) {
  enum { Rows = 20000, Runs = 50 };
  int64_t *result = (int64_t *)argument, seed = *result, wrong = 0;
  float *x = (float *)malloc(2 * Rows * sizeof(float));
  int64_t *ids = (int64_t *)malloc(Rows * sizeof(int64_t));
  WeftSession *session = weftCreateSession(/*threads=*/2);
  for (int64_t step = 0; step < Runs; ++step) {
    int64_t rows = Rows - Runs + step;
    for (int64_t i = 0; i < 2 * rows; ++i) {
      x[i] = (float)(seed * i + step);
      ids[i / 2] = (i / 2 + seed) % 3;
    }
    Call call;
    prepare(&call, rows, x, ids);
    if (weftRunDLPack(session, call.inputs, call.outputs) != WeftOk)
      abort();
    const float *y = (const float *)call.outputs[Y].data;
    for (int64_t i = 0; i < 2 * rows; ++i)
      wrong += y[i] != x[i] + (float)(10 * (2 * ids[i / 2] + i % 2 + 1));
  }
  weftDestroySession(session);
  free(x);
  free(ids);
  *result = wrong;
  return NULL;
}

static void tryThreads(void) {
  pthread_t threads[2];
  int64_t results[] = {1, 2};
  for (int i = 0; i < 2; ++i)
    if (pthread_create(&threads[i], NULL, work, &results[i]))
      abort();
  for (int i = 0; i < 2; ++i)
    pthread_join(threads[i], NULL);
  printf("wrong in threads: %" PRId64 " %" PRId64 "\n", results[0], results[1]);
}

int main(void) {
  const WeftSignature *signature = weftGetSignature();
  if (signature->version != WEFT_MODEL_VERSION)
    return 1;
  describe(signature->inputs, signature->inputCount);
  describe(signature->outputs, signature->outputCount);

  const char *message = NULL;
  WeftStatus status = weftCheckHost(&message);
  report("host", status, message);
  WeftSession *session = weftCreateSession(/*threads=*/1);
  if (!session) {
    printf("no session\n");
    return 0;
  }

  float x[] = {1, 2, 3, 4, 5};
  int64_t ids[] = {2, 0};
  Call call;
  prepare(&call, 2, x, ids);
  if (run("plain", session, &call) == WeftOk) {
    for (int i = 0; i < OutputCount; ++i)
      print(&call.outputs[i]);
    tryLayouts(session, &call);
    tryErrors(session, &call, ids);
    run("afterwards", session, &call);
    print(&call.outputs[Y]);
    tryThreads();
  }
  weftDestroySession(session);
  return 0;
}
