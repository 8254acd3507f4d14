//===- Session.h - What a session holds -----------------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_RUNTIME_CORE_SESSION_H
#define WEFT_LIB_RUNTIME_CORE_SESSION_H

#include "Device.h"
#include "Inputs.h"
#include "Pipeline.h"
#include "Ranks.h"
#include "Staging.h"

struct WeftSession {
  explicit WeftSession(const WeftCommunicator *communicator)
      : ranks(*this, communicator), inputs(*this), staging(*this),
        pipeline(*this) {}

  /// Notes the message unless there is one, and returns false.
  __attribute__((format(printf, 3, 4))) bool fail(WeftStatus cause,
                                                  const char *format, ...);
  bool refuseIndex(const char *what, int64_t index, int64_t length);
  void clearStatus();

  /// These note a message if they return null.
  char *reserve(mlir::weft::runtime::Region &region, int64_t bytes);
  char *reserveOnHost(mlir::weft::runtime::Region &region, int64_t bytes);
  void release(mlir::weft::runtime::Region &region);
  /// Frees a GPU's arena, except what holds one of the `kept` tensors.
  void releaseArena(const WeftTensor *kept, int64_t keptCount);

  /// With `toHost`, outputs that the caller has no memory for end on the host.
  WeftStatus run(const WeftTensor *inputs, WeftTensor *outputs,
                 mlir::weft::runtime::Pipeline::Destination where, bool toHost);

  mlir::weft::runtime::device::Context *device = nullptr;
  mlir::weft::runtime::WeightMapping weights;
  mlir::weft::runtime::Ranks ranks;
  mlir::weft::runtime::Inputs inputs;
  mlir::weft::runtime::Staging staging;
  mlir::weft::runtime::Pipeline pipeline;
  mlir::weft::runtime::Region *slots = nullptr;
  /// Room for the inputs and outputs of a run on DLPack tensors, and their
  /// strides.
  WeftTensor *converted = nullptr;
  WeftStatus status = WeftOk;
  int64_t arenaBytes = 0;
  bool isRetired = false;
  char message[1024] = "";
};

#endif // WEFT_LIB_RUNTIME_CORE_SESSION_H
