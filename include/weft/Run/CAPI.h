//===- CAPI.h - Generation, for programs in C -------------------*- C++ -*-===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_RUN_CAPI_H
#define WEFT_RUN_CAPI_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// NOLINTBEGIN(modernize-use-using): this is C.

/// A prompt, and how to continue it.
typedef struct WeftRequest {
  const int64_t *tokens;
  int64_t tokenCount;
  int64_t maxNewTokens;
  /// The request ends with the first of these that is chosen.
  const int64_t *stopTokens;
  int64_t stopTokenCount;
  /// 0 takes the likeliest token.
  double temperature;
  /// These are off at 0, 1 and 1. They mean what they do in transformers.
  int64_t topK;
  double topP, repetitionPenalty;
  uint64_t seed;
} WeftRequest;

typedef enum WeftRequestEnd {
  WeftNotEnded,
  WeftStopToken,
  WeftTokenLimit,
  /// The cache has no room to read this token.
  WeftCacheFull,
  /// The prompt does not fit into the cache, so there is no token.
  WeftPromptTooLong,
} WeftRequestEnd;

/// What a step did for one request.
typedef struct WeftTokenEvent {
  /// `token` is -1 if the request ends without one.
  int64_t request, token;
  WeftRequestEnd end;
} WeftTokenEvent;

/// A decoder and its caches. It takes one call at a time.
typedef struct WeftGenerator WeftGenerator;

// NOLINTEND(modernize-use-using)

// The functions that can fail return null, or a message that lasts until this
// thread's next such call.

/// Loads a library that was compiled with `--kv-cache`. It uses all CPUs if
/// `threads` is 0.
const char *weftOpenGenerator(const char *path, int64_t threads,
                              WeftGenerator **generator);
void weftCloseGenerator(WeftGenerator *generator);

/// Returns how many positions the cache holds for each request.
int64_t weftGetCapacity(const WeftGenerator *generator);

/// Replaces the requests, of which it keeps copies. At most `batch` run at a
/// time, or all if that is 0. What the cache holds of a prompt is not read
/// again.
const char *weftStartRequests(WeftGenerator *generator,
                              const WeftRequest *requests, int64_t count,
                              int64_t batch);

/// Returns how many positions the next step will read.
int64_t weftCountUnread(const WeftGenerator *generator);

/// Chooses a token for each running request. `count` is 0 once all have ended.
/// The events last until the next call. A failure ends all requests.
const char *weftStepRequests(WeftGenerator *generator,
                             const WeftTokenEvent **events, int64_t *count);

#ifdef __cplusplus
}
#endif

#endif // WEFT_RUN_CAPI_H
