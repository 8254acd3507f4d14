//===- compile.c - Call the compiler from C -------------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "weft/Compiler/CAPI.h"

#include <stdio.h>
#include <string.h>

static void print(void *context, WeftMessageKind kind, const char *text) {
  static const char *const kinds[] = {"error", "warning", "information",
                                      "progress", "output"};
  fprintf(context, "%s: %s\n", kinds[kind], text);
}

static void run(const char *name, const char *text, const char *output,
                const char *option) {
  const char *const options[] = {option, NULL};
  int status =
      weftCompile(name, text, strlen(text), output, options, print, stdout);
  printf("status %d\n", status);
}

int main(void) {
  const char *onnx = "<ir_version: 10, opset_import: [\"\" : 21]>"
                     "g (float[n] x) => (float[n] y) { y = Tanh (x) }";
  run("memory.onnxtxt", onnx, "-", "dim=n=3");
  run("memory.onnxtxt", onnx, "model.so", "verify");
  run("memory.onnxtxt", onnx, "never.so", "kv-cach=3");
  run("memory.onnxtxt", onnx, "never.so", "momentum=1");
  run("memory.mlir", "func.func @main(", "never.so", NULL);
  return weftCompile("absent.onnx", NULL, 0, "never.so", NULL, NULL, NULL) != 1;
}
