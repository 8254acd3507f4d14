//===- Sequences.cpp - Lists of tensors -----------------------------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A sequence is a `weft.opaque`, which goes unless an operator that is passed
// through needs it. The importer remembers what it holds.
//
//===----------------------------------------------------------------------===//

#include "../GraphImporter.h"

using namespace mlir;
using namespace mlir::weft;

static const Sequence *findSequence(const Node &node) {
  return node.importer.findSequence(node.input(0));
}

/// Returns the place that input `index` names, if that is a constant.
static std::optional<int64_t> findPlace(const Node &node, unsigned index,
                                        int64_t count) {
  const KnownTensor *known =
      node.importer.getEvaluator().evaluate(node.input(index));
  std::optional<int64_t> place = known && known->elements.size() == 1
                                     ? known->elements[0].integer.getConstant()
                                     : std::nullopt;
  return place && *place < 0 ? *place + count : place;
}

static bool isList(const Node &node) {
  return findSequence(node) && !findSequence(node)->whole;
}

static SizeExpr countPieces(TensorBuilder &b, const Sequence &sequence) {
  return floorDiv(b.size(sequence.whole, sequence.axis) + sequence.step - 1,
                  sequence.step);
}

static Value getPiece(TensorBuilder &b, const Sequence &sequence,
                      const SizeExpr &place) {
  SizeExpr start = place * sequence.step,
           left = b.size(sequence.whole, sequence.axis) - start;
  Value piece =
      b.slice(sequence.whole, sequence.axis, start,
              sequence.step == 1 ? 1 : minOf(sequence.step, maxOf(left, 0)));
  return sequence.keepsAxis ? piece : b.squeeze(piece, sequence.axis);
}

static LogicalResult importSplitToSequence(Node &node) {
  TensorBuilder &b = node.b;
  Value split = node.input(1);
  bool keepsAxis = node.getInt("keepdims", 1) || split;
  Sequence sequence{{}, node.input(0), node.getAxis(0), 1, keepsAxis};
  // PyTorch's repeat_interleave gives as many ones as there are rows.
  if (split && !typeOf(split).hasStaticShape()) {
    sequence.step = static_cast<int64_t>(*getSplat(split));
    b.assumeEqual(product(b.shape(split)) * sequence.step,
                  b.size(sequence.whole, sequence.axis));
    return node.importer.giveSequence(node, sequence);
  }
  Shape sizes = split ? node.toSizes(split) : Shape{1};
  if (node.hasFailed())
    return failure();

  if (split && rankOf(split) > 0) {
    b.assumeEqual(sum(sizes), b.size(sequence.whole, sequence.axis));
    SizeExpr start = 0;
    for (const SizeExpr &size : sizes) {
      b.assumeNonNegative(size, "the size of a part must not be negative");
      sequence.items.push_back(b.slice(sequence.whole, sequence.axis,
                                       std::exchange(start, start + size),
                                       size));
    }
    sequence.whole = nullptr;
    return node.importer.giveSequence(node, sequence);
  }
  b.assumeNonNegative(sizes[0] - 1, "the size of a part must be positive");
  sequence.step = maxOf(sizes[0], 1);
  std::optional<int64_t> count = countPieces(b, sequence).getConstant();
  if (count && count <= GraphImporter::longestSizeList) {
    for (int64_t place : llvm::seq(*count))
      sequence.items.push_back(getPiece(b, sequence, place));
    sequence.whole = nullptr;
  }
  return node.importer.giveSequence(node, sequence);
}

static bool canPick(const Node &node) {
  const Sequence *sequence = findSequence(node);
  if (!sequence || sequence->isJoined || !node.input(1))
    return false;
  return sequence->whole || findPlace(node, 1, 0) ||
         (!sequence->items.empty() &&
          llvm::all_of(sequence->items, [&](Value item) {
            return node.b.areSameShape(node.b.shape(item),
                                       node.b.shape(sequence->items[0]));
          }));
}

static Value join(TensorBuilder &b, ArrayRef<Value> items, int64_t axis,
                  bool stacks) {
  return b.concat(llvm::map_to_vector(items,
                                      [&](Value item) {
                                        return stacks ? b.unsqueeze(item, axis)
                                                      : item;
                                      }),
                  axis);
}

static LogicalResult importSequenceAt(Node &node) {
  TensorBuilder &b = node.b;
  const Sequence &sequence = *findSequence(node);
  Shape given = node.toSizes(node.toScalar(node.input(1)));
  if (node.hasFailed())
    return failure();
  SizeExpr count =
      sequence.whole ? countPieces(b, sequence) : llvm::size(sequence.items);
  SizeExpr place = given[0] + isLess(given[0], 0) * count;
  for (const SizeExpr &room : {place, count - 1 - place})
    b.assumeNonNegative(room, "the position is outside the sequence");
  if (node.hasFailed())
    return failure();
  if (sequence.whole)
    return node.give(getPiece(b, sequence, place));
  if (std::optional<int64_t> known = place.getConstant())
    return node.give(sequence.items[*known]);
  return node.give(b.gather(join(b, sequence.items, 0, /*stacks=*/true),
                            b.fromSize(place), 0));
}

static LogicalResult importChange(Node &node, bool inserts) {
  Sequence sequence = *findSequence(node);
  int64_t count = sequence.items.size(), last = count - !inserts;
  int64_t place =
      node.input(1 + inserts) ? *findPlace(node, 1 + inserts, count) : last;
  if (place < 0 || place > last)
    return node.fail("the position is outside the sequence");
  if (inserts)
    sequence.items.insert(sequence.items.begin() + place, node.input(1));
  else
    sequence.items.erase(sequence.items.begin() + place);
  return node.importer.giveSequence(node, sequence);
}

static LogicalResult importConcatFromSequence(Node &node) {
  const Sequence &sequence = *findSequence(node);
  bool stacks = node.getInt("new_axis", 0);
  int64_t axis = node.getInt("axis", 0);
  if (sequence.isJoined)
    return node.give(sequence.whole);
  if (!node.require(!sequence.items.empty(), "the sequence is empty"))
    return failure();
  int64_t rank = rankOf(sequence.items[0]);
  axis = node.wrapAxis(axis, rank + stacks);
  for (Value item : sequence.items)
    node.require(rankOf(item) == rank, "its tensors differ in rank");
  return node.hasFailed()
             ? failure()
             : node.give(join(node.b, sequence.items, axis, stacks));
}

void weft::addSequenceRules(ImportRules &rules) {
  auto add = [&](StringRef name, unsigned inputs, bool (*applies)(const Node &),
                 LogicalResult (*build)(Node &)) {
    rules[name] = {inputs, 0, build, applies, /*takesSequences=*/true};
  };
  rules["SequenceEmpty"] = {0, 0, [](Node &node) {
                              node.ignore({"dtype"});
                              return node.importer.giveSequence(node, {});
                            }};
  rules["SequenceConstruct"] = {
      1, 0, [](Node &node) {
        if (llvm::is_contained(node.getInputs(), nullptr))
          return node.fail("it lacks an input");
        return node.importer.giveSequence(node,
                                          {llvm::to_vector(node.getInputs())});
      }};
  rules["SplitToSequence"] = {
      1, 1, importSplitToSequence, [](const Node &node) {
        return !node.input(1) || typeOf(node.input(1)).hasStaticShape() ||
               getSplat(node.input(1)) >= 1.0;
      }};
  add("SequenceAt", 2, canPick, importSequenceAt);
  add(
      "SequenceInsert", 2,
      [](const Node &node) {
        return isList(node) && (!node.input(2) || findPlace(node, 2, 0));
      },
      [](Node &node) { return importChange(node, /*inserts=*/true); });
  add(
      "SequenceErase", 1,
      [](const Node &node) {
        return isList(node) && (!node.input(1) || findPlace(node, 1, 0));
      },
      [](Node &node) { return importChange(node, /*inserts=*/false); });
  add(
      "SequenceLength", 1,
      [](const Node &node) {
        return findSequence(node) && !findSequence(node)->isJoined;
      },
      [](Node &node) {
        const Sequence &sequence = *findSequence(node);
        return node.give(node.b.fromSize(sequence.whole
                                             ? countPieces(node.b, sequence)
                                             : llvm::size(sequence.items)));
      });
  add(
      "ConcatFromSequence", 1,
      [](const Node &node) {
        return isList(node) ||
               (findSequence(node) && findSequence(node)->isJoined);
      },
      importConcatFromSequence);
}
