//===- Streams.cpp - Streams, events and graphs ---------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Simulator.h"

#include <algorithm>
#include <deque>
#include <list>
#include <map>
#include <memory>
#include <string>
#include <vector>

using namespace mlir::weft::runtime::cuda;
using namespace mlir::weft::runtime::cuda::simulator;

namespace {
struct Stream;
using Work = std::function<void()>;

/// The order of capture is one that the graph's edges allow.
struct Graph {
  std::vector<Work> nodes;
  std::map<std::string, int> kinds;
  Stream *origin = nullptr;
  /// For each other stream, how many of its nodes the origin has yet to wait
  /// for.
  std::map<Stream *, size_t> unjoined;
};

struct Stream {
  int gpu;
  std::deque<Work> pending = {};
  uint64_t doneCount = 0;
  std::shared_ptr<Graph> capture = {};
};

struct Event {
  Stream *stream = nullptr;
  uint64_t count = 0;
  std::shared_ptr<Graph> capture;
};
} // namespace

static std::list<Stream> streams;

/// 0, 1 and 2 are the default streams.
static Stream &getStream(Handle handle) {
  int gpu = getCurrentGpu();
  if (reinterpret_cast<uintptr_t>(handle) <= 2) {
    static std::map<int, Stream *> defaults;
    return *(defaults[gpu]
                 ? defaults[gpu]
                 : defaults[gpu] = &streams.emplace_back(Stream{gpu}));
  }
  auto found =
      std::find_if(streams.begin(), streams.end(),
                   [&](const Stream &each) { return &each == handle; });
  require(found != streams.end() && found->gpu == gpu,
          "a stream must be one of the current context's");
  return *found;
}

static void runUpTo(Stream &stream, uint64_t count) {
  if (stream.doneCount >= count)
    return;
  MemoryAccess access;
  while (stream.doneCount < count) {
    Work work = std::move(stream.pending.front());
    stream.pending.pop_front();
    ++stream.doneCount;
    work();
  }
}

static void finish(Stream &stream) {
  runUpTo(stream, stream.doneCount + stream.pending.size());
}

void simulator::finishStreams(int gpu) {
  for (Stream &stream : streams)
    if (stream.gpu == gpu)
      finish(stream);
}

bool simulator::isCapturing(Handle stream) {
  return getStream(stream).capture != nullptr;
}

void simulator::enqueue(Handle handle, const char *kind, Work work) {
  Stream &stream = getStream(handle);
  if (!stream.capture) {
    trace("%s on stream %td", kind,
          std::distance(streams.begin(),
                        std::find_if(streams.begin(), streams.end(),
                                     [&](const Stream &each) {
                                       return &each == &stream;
                                     })));
    stream.pending.push_back(std::move(work));
    return;
  }
  stream.capture->nodes.push_back(std::move(work));
  ++stream.capture->kinds[kind];
  if (&stream != stream.capture->origin)
    ++stream.capture->unjoined[&stream];
}

Result simulator::cuStreamCreate(Handle *stream, unsigned) {
  Lock lock(mutex);
  *stream = &streams.emplace_back(Stream{getCurrentGpu()});
  return 0;
}

/// The stream stays, as work elsewhere may still wait for its events.
Result simulator::cuStreamDestroy(Handle stream) {
  Lock lock(mutex);
  finish(getStream(stream));
  return 0;
}

Result simulator::cuStreamSynchronize(Handle stream) {
  Lock lock(mutex);
  require(!isCapturing(stream), "a stream that captures cannot be waited for");
  trace("wait");
  finish(getStream(stream));
  return 0;
}

//===----------------------------------------------------------------------===//
// Events
//===----------------------------------------------------------------------===//

Result simulator::cuEventCreate(Handle *event, unsigned) {
  *event = new Event;
  return 0;
}

Result simulator::cuEventDestroy(Handle event) {
  delete static_cast<Event *>(event);
  return 0;
}

Result simulator::cuEventRecord(Handle event, Handle handle) {
  Lock lock(mutex);
  Stream &stream = getStream(handle);
  *static_cast<Event *>(event) = {
      &stream,
      stream.capture ? stream.capture->unjoined[&stream]
                     : stream.doneCount + stream.pending.size(),
      stream.capture};
  return 0;
}

Result simulator::cuEventSynchronize(Handle handle) {
  Lock lock(mutex);
  Event &event = *static_cast<Event *>(handle);
  require(event.stream && !event.capture,
          "the host can wait only for an event outside a capture");
  trace("wait for an event");
  runUpTo(*event.stream, event.count);
  return 0;
}

Result simulator::cuStreamWaitEvent(Handle handle, Handle awaited, unsigned) {
  Lock lock(mutex);
  Stream &stream = getStream(handle);
  Event event = *static_cast<Event *>(awaited);
  require(event.stream != nullptr,
          "an event must be recorded before it is waited for");
  if (!event.capture) {
    require(!stream.capture, "a capture cannot wait for what lies outside it");
    stream.pending.emplace_back(
        [event] { runUpTo(*event.stream, event.count); });
    return 0;
  }
  require(event.capture->origin &&
              (!stream.capture || stream.capture == event.capture),
          "an event of a capture serves only within that capture");
  stream.capture = event.capture;
  if (&stream == event.capture->origin)
    event.capture->unjoined[event.stream] -= event.count;
  return 0;
}

//===----------------------------------------------------------------------===//
// Graphs
//===----------------------------------------------------------------------===//

using SharedGraph = std::shared_ptr<Graph>;

Result simulator::cuStreamBeginCapture(Handle handle, int) {
  Lock lock(mutex);
  Stream &stream = getStream(handle);
  require(handle == &stream && !stream.capture,
          "only a created stream can start to capture, and only once");
  stream.capture = std::make_shared<Graph>();
  stream.capture->origin = &stream;
  trace("capture");
  return 0;
}

Result simulator::cuStreamEndCapture(Handle handle, Handle *result) {
  Lock lock(mutex);
  SharedGraph graph = getStream(handle).capture;
  require(graph && graph->origin == handle,
          "a capture ends on the stream that it started on");
  for (auto [stream, count] : graph->unjoined)
    require(count == 0,
            "all streams of a capture must be joined before it ends");
  for (Stream &stream : streams)
    if (stream.capture == graph)
      stream.capture = nullptr;
  graph->origin = nullptr;
  *result = new SharedGraph(graph);
  return 0;
}

Result simulator::cuGraphInstantiateWithFlags(Handle *result, Handle graph,
                                              uint64_t) {
  *result = new SharedGraph(*static_cast<SharedGraph *>(graph));
  return 0;
}

Result simulator::cuGraphDestroy(Handle graph) {
  delete static_cast<SharedGraph *>(graph);
  return 0;
}

Result simulator::cuGraphExecDestroy(Handle graph) {
  return cuGraphDestroy(graph);
}

Result simulator::cuGraphLaunch(Handle handle, Handle stream) {
  Lock lock(mutex);
  require(!isCapturing(stream), "a graph cannot be launched into a capture");
  SharedGraph graph = *static_cast<SharedGraph *>(handle);
  std::string kind = "graph of";
  for (const auto &[name, count] : graph->kinds)
    kind += " " + std::to_string(count) + " " + name + ",";
  kind.pop_back();
  enqueue(stream, kind.c_str(), [graph] {
    for (const Work &node : graph->nodes)
      node();
  });
  return 0;
}
