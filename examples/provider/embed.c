//===- embed.c - A program of ONNX Runtime's that runs on Weft ------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Prints the start of the first token's embedding, for an encoder like MiniLM.
// Only `addWeft` knows of Weft. Without PROVIDER, ONNX Runtime does the work.
//
// Usage: embed MODEL.onnx [PROVIDER]
//
//===----------------------------------------------------------------------===//

#include <onnxruntime_c_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { InputCount = 3, Length = 4, Printed = 4 };

static const OrtApi *ort;

static void check(OrtStatus *status) {
  if (!status)
    return;
  fprintf(stderr, "%s\n", ort->GetErrorMessage(status));
  exit(1);
}

static void addWeft(OrtEnv *env, OrtSessionOptions *options, const char *path) {
  const char *name = "WeftExecutionProvider";
  check(ort->RegisterExecutionProviderLibrary(env, name, path));
  const OrtEpDevice *const *devices;
  size_t count;
  check(ort->GetEpDevices(env, &devices, &count));
  for (size_t i = 0; i < count; ++i)
    if (strcmp(ort->EpDevice_EpName(devices[i]), name) == 0)
      check(ort->SessionOptionsAppendExecutionProvider_V2(
          options, env, &devices[i], 1, NULL, NULL, 0));
  // Optional: a node that Weft leaves to ONNX Runtime is an error.
  check(ort->AddSessionConfigEntry(options, "session.disable_cpu_ep_fallback",
                                   "1"));
}

static void embed(OrtSession *session) {
  const char *names[] = {"input_ids", "attention_mask", "token_type_ids"};
  int64_t data[InputCount][Length] = {{1, 5, 9, 2}, {1, 1, 1, 1}, {0, 0, 0, 0}};
  int64_t shape[] = {1, Length};
  OrtAllocator *allocator;
  check(ort->GetAllocatorWithDefaultOptions(&allocator));
  OrtValue *inputs[InputCount], *output = NULL;
  for (int i = 0; i < InputCount; ++i)
    check(ort->CreateTensorWithDataAsOrtValue(
        allocator->Info(allocator), data[i], sizeof(data[i]), shape, 2,
        ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64, &inputs[i]));

  char *outputName;
  check(ort->SessionGetOutputName(session, 0, allocator, &outputName));
  check(ort->Run(session, NULL, names, (const OrtValue *const *)inputs,
                 InputCount, (const char *const *)&outputName, 1, &output));
  float *values;
  check(ort->GetTensorMutableData(output, (void **)&values));
  for (int i = 0; i < Printed; ++i)
    printf("%f\n", values[i]);

  allocator->Free(allocator, outputName);
  ort->ReleaseValue(output);
  for (int i = 0; i < InputCount; ++i)
    ort->ReleaseValue(inputs[i]);
}

int main(int argc, char **argv) {
  if (argc != 2 && argc != 3) {
    fprintf(stderr, "usage: %s MODEL.onnx [PROVIDER]\n", argv[0]);
    return 2;
  }
  ort = OrtGetApiBase()->GetApi(ORT_API_VERSION);
  if (!ort)
    return 1;
  OrtEnv *env;
  OrtSessionOptions *options;
  OrtSession *session;
  check(ort->CreateEnv(ORT_LOGGING_LEVEL_WARNING, "embed", &env));
  check(ort->CreateSessionOptions(&options));
  if (argc == 3)
    addWeft(env, options, argv[2]);
  check(ort->CreateSession(env, argv[1], options, &session));
  embed(session);
  ort->ReleaseSession(session);
  ort->ReleaseSessionOptions(options);
  ort->ReleaseEnv(env);
  return 0;
}
