//===- MPIPlugin.cpp - The one library that links MPI ---------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// No result is checked, as MPI's default is to end the job on an error.
//
//===----------------------------------------------------------------------===//

#include "MPIPlugin.h"

#include <algorithm>
#include <mpi.h>
#include <sched.h>
#include <vector>

using Transfer = std::vector<MPI_Request>;

/// MPI counts bytes in an int, so a large tensor takes several messages.
template <typename Start>
static void *startTransfer(int64_t bytes, Start start) {
  constexpr int64_t mostBytes = 1 << 30;
  auto *transfer = new Transfer;
  for (int64_t offset = 0; offset < bytes; offset += mostBytes)
    start(offset, static_cast<int>(std::min(mostBytes, bytes - offset)),
          &transfer->emplace_back());
  return transfer;
}

static void *send(void *, int64_t peer, int64_t tag, const void *data,
                  int64_t bytes) {
  return startTransfer(
      bytes, [&](int64_t offset, int count, MPI_Request *request) {
        MPI_Isend(static_cast<const char *>(data) + offset, count, MPI_BYTE,
                  peer, tag, MPI_COMM_WORLD, request);
      });
}

static void *receive(void *, int64_t peer, int64_t tag, void *data,
                     int64_t bytes) {
  return startTransfer(
      bytes, [&](int64_t offset, int count, MPI_Request *request) {
        MPI_Irecv(static_cast<char *>(data) + offset, count, MPI_BYTE, peer,
                  tag, MPI_COMM_WORLD, request);
      });
}

static int waitFor(void *, void *request) {
  auto *transfer = static_cast<Transfer *>(request);
  MPI_Waitall(transfer->size(), transfer->data(), MPI_STATUSES_IGNORE);
  delete transfer;
  return 1;
}

/// Any call gives MPI the time to move data.
static void advance(void *) {
  int found = 0;
  MPI_Iprobe(MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
}

int weftJoinMPI(WeftCommunicator *communicator, int *cpuCount) {
  int provided = 0, rank = 0, size = 0, neighbours = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  *communicator = {nullptr, rank, size, send, receive, waitFor, advance};
  MPI_Comm host;
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL,
                      &host);
  MPI_Comm_size(host, &neighbours);
  cpu_set_t cpus = {};
  sched_getaffinity(0, sizeof(cpus), &cpus);
  MPI_Allreduce(MPI_IN_PLACE, &cpus, sizeof(cpus), MPI_BYTE, MPI_BOR, host);
  *cpuCount = CPU_COUNT(&cpus);
  MPI_Comm_free(&host);
  return neighbours;
}

void weftLeaveMPI(bool hasFailed) {
  if (hasFailed)
    MPI_Abort(MPI_COMM_WORLD, 1);
  MPI_Finalize();
}
