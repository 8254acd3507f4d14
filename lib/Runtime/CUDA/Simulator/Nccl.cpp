//===- Nccl.cpp - Collectives, through shared memory ----------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Simulator.h"

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

using namespace mlir::weft::runtime::cuda;
using namespace mlir::weft::runtime::cuda::simulator;

namespace {
constexpr int mostRanks = 8;
constexpr size_t pieceBytes = 1 << 16;

/// The file that a team's id names, which starts as zeros.
struct Board {
  int arrivals;
  int gpus[mostRanks];
  /// One more than the rank that each rank's piece waits for, or 0.
  int addressees[mostRanks];
  size_t bytes[mostRanks];
  alignas(double) char pieces[mostRanks][pieceBytes];
};

struct Member {
  /// Other threads of this process may be ranks too, so they may go on
  /// meanwhile.
  template <typename Condition>
  static void await(const int &word, Condition holds) {
    mutex.unlock();
    while (!holds(__atomic_load_n(&word, __ATOMIC_SEQ_CST)))
      usleep(50);
    mutex.lock();
  }

  void meet() {
    awaited += size;
    __atomic_fetch_add(&board->arrivals, 1, __ATOMIC_SEQ_CST);
    await(board->arrivals, [&](int count) { return count >= awaited; });
  }

  void send(const char *from, size_t bytes, int peer) {
    for (size_t done = 0; done < bytes; done += pieceBytes) {
      memcpy(board->pieces[rank], from + done,
             std::min(pieceBytes, bytes - done));
      board->bytes[rank] = bytes;
      __atomic_store_n(&board->addressees[rank], peer + 1, __ATOMIC_SEQ_CST);
      await(board->addressees[rank], [](int word) { return word == 0; });
    }
  }

  void receive(char *to, size_t bytes, int peer) {
    for (size_t done = 0; done < bytes; done += pieceBytes) {
      await(board->addressees[peer],
            [&](int word) { return word == rank + 1; });
      require(board->bytes[peer] == bytes,
              "both ends must give the same count");
      memcpy(to + done, board->pieces[peer],
             std::min(pieceBytes, bytes - done));
      __atomic_store_n(&board->addressees[peer], 0, __ATOMIC_SEQ_CST);
    }
  }

  /// Calls `take` with each offset and length, while the board has that piece
  /// of every rank's.
  template <typename Take>
  void exchange(const void *own, size_t bytes, Take take) {
    for (size_t done = 0; done < bytes; done += pieceBytes) {
      size_t length = std::min(pieceBytes, bytes - done);
      memcpy(board->pieces[rank], static_cast<const char *>(own) + done,
             length);
      board->bytes[rank] = bytes;
      meet();
      require(std::count(board->bytes, board->bytes + size, bytes) == size,
              "all ranks must give the same count");
      take(done, length);
      meet();
    }
  }

  Board *board;
  int rank, size, awaited = 0;
};
} // namespace

Result simulator::ncclGetUniqueId(TeamId *id) {
  Lock lock(mutex);
  static int count = 0;
  snprintf(id->bytes, sizeof(id->bytes), "/weft-simulator-%d-%d", getpid(),
           count++);
  return 0;
}

Result simulator::ncclCommInitRank(Handle *result, int size, TeamId id,
                                   int rank) {
  Lock lock(mutex);
  require(size <= mostRanks, "the simulator has at most 8 ranks");
  int file = shm_open(id.bytes, O_RDWR | O_CREAT, 0600);
  require(file >= 0 && ftruncate(file, sizeof(Board)) == 0,
          "the ranks need shared memory");
  void *memory =
      mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  close(file);
  require(memory != MAP_FAILED, "the ranks need shared memory");
  auto *member = new Member{static_cast<Board *>(memory), rank, size};
  int *gpus = member->board->gpus;
  gpus[rank] = getCurrentGpu();
  member->meet();
  shm_unlink(id.bytes);
  require(std::count(gpus, gpus + size, gpus[rank]) == 1,
          "NCCL needs a GPU for each rank");
  *result = member;
  return 0;
}

Result simulator::ncclCommDestroy(Handle handle) {
  auto *member = static_cast<Member *>(handle);
  munmap(member->board, sizeof(Board));
  delete member;
  return 0;
}

template <typename Real>
static void sum(Member &member, const void *from, void *to, size_t count) {
  member.exchange(from, count * sizeof(Real), [&](size_t offset, size_t bytes) {
    auto *sums = reinterpret_cast<Real *>(static_cast<char *>(to) + offset);
    std::fill_n(sums, bytes / sizeof(Real), 0);
    for (int rank = 0; rank < member.size; ++rank)
      for (size_t i = 0; i < bytes / sizeof(Real); ++i)
        sums[i] +=
            reinterpret_cast<const Real *>(member.board->pieces[rank])[i];
  });
}

Result simulator::ncclAllReduce(const void *from, void *to, size_t count,
                                int type, int operation, Handle handle,
                                Handle stream) {
  Lock lock(mutex);
  bool isDouble = type == api::ncclFloat64;
  size_t bytes = count * (isDouble ? 8 : 4);
  require(operation == api::ncclSum && (isDouble || type == api::ncclFloat32),
          "the simulator only sums floats");
  require(isOnGpu(from, bytes, getCurrentGpu()) &&
              isOnGpu(to, bytes, getCurrentGpu()),
          "NCCL takes the GPU's memory");
  enqueue(stream, "sum", [=] {
    (isDouble ? sum<double> : sum<float>)(*static_cast<Member *>(handle), from,
                                          to, count);
  });
  return 0;
}

/// NCCL may hold the host until the peer arrives, so here it always does.
static Result transfer(const void *data, size_t bytes, int type, Handle stream,
                       const char *kind, std::function<void()> work) {
  {
    Lock lock(mutex);
    require(type == api::ncclUint8, "the simulator only sends bytes");
    require(isOnGpu(data, bytes, getCurrentGpu()),
            "NCCL takes the GPU's memory");
    enqueue(stream, kind, std::move(work));
  }
  return simulator::cuStreamSynchronize(stream);
}

Result simulator::ncclSend(const void *from, size_t bytes, int type, int peer,
                           Handle handle, Handle stream) {
  return transfer(from, bytes, type, stream, "send", [=] {
    static_cast<Member *>(handle)->send(static_cast<const char *>(from), bytes,
                                        peer);
  });
}

Result simulator::ncclRecv(void *to, size_t bytes, int type, int peer,
                           Handle handle, Handle stream) {
  return transfer(to, bytes, type, stream, "receive", [=] {
    static_cast<Member *>(handle)->receive(static_cast<char *>(to), bytes,
                                           peer);
  });
}

Result simulator::ncclAllGather(const void *from, void *to, size_t bytes,
                                int type, Handle handle, Handle stream) {
  Lock lock(mutex);
  auto *member = static_cast<Member *>(handle);
  require(type == api::ncclUint8, "the simulator only gathers bytes");
  require(isOnGpu(from, bytes, getCurrentGpu()) &&
              isOnGpu(to, member->size * bytes, getCurrentGpu()),
          "NCCL takes the GPU's memory");
  enqueue(stream, "gather", [=] {
    member->exchange(from, bytes, [&](size_t offset, size_t length) {
      for (int rank = 0; rank < member->size; ++rank)
        memcpy(static_cast<char *>(to) + rank * bytes + offset,
               member->board->pieces[rank], length);
    });
  });
  return 0;
}
