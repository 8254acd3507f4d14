//===- Schedule.h - A model as a list of kernel launches ------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef WEFT_LIB_TARGET_CPU_SCHEDULE_H
#define WEFT_LIB_TARGET_CPU_SCHEDULE_H

#include "View.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

#include <variant>

namespace mlir::weft::cpu {

struct Buffer {
  enum Kind {
    Input,
    Output,
    /// Part of the weights at the end of the compiled model.
    Constant,
    /// Part of the arena, which is laid out when a run starts.
    Planned,
    /// Memory of its own, because its size depends on data.
    Late,
  };
  Kind kind;
  SizeExpr bytes;
  /// Which input, output or slot; for a constant, its offset.
  int64_t index = 0;
  /// A constant's elements, unless it has been packed.
  StringRef data = {};
  std::function<void(raw_ostream &)> write = nullptr;
};

/// One 64-bit argument: a number, a byte offset into a buffer, or a kernel.
struct Word {
  Word(SizeExpr value) : value(std::move(value)) {}
  Word(int64_t value) : value(value) {}
  static Word getAddress(const View &view);
  static Word getReal(double real) { return llvm::bit_cast<int64_t>(real); }

  SizeExpr value;
  std::optional<BufferId> buffer;
  std::string kernel;
};

/// Appends the words of a view, as weft/Runtime/ABI.h describes them.
void appendView(std::vector<Word> &words, const View &view);

struct Allocate {
  BufferId buffer;
};
struct Launch {
  std::string kernel;
  std::vector<Word> arguments;
  SizeExpr work;
  BufferId result;
};
struct CheckEqual {
  SizeExpr lhs, rhs;
  std::string message;
};
struct CheckIndices {
  Word indices;
  SizeExpr count, length;
  std::string message;
};
/// Gives a symbol the word's number, or the one stored at its address.
struct Define {
  unsigned symbol;
  Word source;
};
struct If {
  SizeExpr condition;
};
struct Else {};
struct EndIf {};
struct For {
  unsigned symbol;
  SizeExpr begin, end, step;
};
struct EndFor {
  /// The buffers that one round leaves for the next.
  SmallVector<BufferId> carried;
};
using Step = std::variant<Allocate, Launch, CheckEqual, CheckIndices, Define,
                          If, Else, EndIf, For, EndFor>;

struct Schedule {
  std::vector<Buffer> buffers;
  std::vector<Step> steps;
  SmallVector<Shape> outputShapes;

  // These come from `planMemory`.
  /// The bytes of each slot of the arena.
  SmallVector<SizeExpr> arenaSlots;
  int64_t lateSlots = 0;
  /// The constants that are used, in the order of their offsets.
  SmallVector<BufferId> constants;
};

inline constexpr int64_t bufferAlignment = 64;

/// Drops launches whose results nothing reads, lets buffers that are never live
/// together share a slot, and places the constants.
void planMemory(Schedule &schedule);

/// Appends the constants and their trailer to a file of `fileSize` bytes.
void writeConstants(const Schedule &schedule, uint64_t fileSize,
                    raw_ostream &stream);

} // namespace mlir::weft::cpu

#endif // WEFT_LIB_TARGET_CPU_SCHEDULE_H
