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
  /// A constant's elements; for a shard, those that it is taken from.
  StringRef data = {};
  bool isShard = false;
  /// Constants with the same key have the same bytes.
  std::string key = {};
  std::function<void(raw_ostream &, int64_t shard)> write = nullptr;
};

/// Returns the buffer of a weight or a constant.
Buffer makeConstantBuffer(ElementsAttr value);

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
/// Calls a function of the runtime, which other ranks may call too.
struct Collective {
  std::string function;
  std::vector<Word> arguments;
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
  /// Other symbols that a round defines anew.
  SmallVector<unsigned> changing = {};
};
/// Ends the innermost loop.
struct LeaveUnless {
  SizeExpr condition;
};
struct EndFor {
  /// The buffers that one round leaves for the next.
  SmallVector<BufferId> carried;
};
using Step =
    std::variant<Allocate, Launch, Collective, CheckEqual, CheckIndices, Define,
                 If, Else, EndIf, For, LeaveUnless, EndFor>;

struct Schedule {
  std::vector<Buffer> buffers;
  std::vector<Step> steps;
  SmallVector<Shape> outputShapes;
  /// Whether state may be replaced before the run is known to succeed.
  bool updatesEarly = false;

  // These come from `planMemory`.
  /// The bytes of each slot of the arena.
  SmallVector<SizeExpr> arenaSlots;
  int64_t lateSlots = 0;
};

inline constexpr int64_t bufferAlignment = 64;

/// The constants of one stage, which its stretches share.
class ConstantPool {
public:
  /// Returns the constant's offset.
  int64_t place(const Buffer &constant);
  int64_t getSize() const { return size; }
  void write(raw_ostream &stream, int64_t shard) const;

private:
  std::vector<Buffer> constants;
  llvm::StringMap<int64_t> offsets;
  int64_t size = 0;
};

/// Drops launches whose results nothing reads, lets buffers that are never live
/// together share a slot, and places the constants.
void planMemory(Schedule &schedule, ConstantPool &constants);

} // namespace mlir::weft::cpu

#endif // WEFT_LIB_TARGET_CPU_SCHEDULE_H
