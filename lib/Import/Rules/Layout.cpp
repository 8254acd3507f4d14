//===- Layout.cpp - Reshaping, slicing, joining and padding ---------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "../Axes.h"
#include "../GraphImporter.h"

using namespace mlir;
using namespace mlir::weft;

/// Tests the factors one by one, so that knowing one of them simplifies it.
static SizeExpr isEmpty(const SizeExpr &size) {
  if (size.getTerms().size() != 1 || size.getConstantTerm() != 0)
    return isLess(size, 1);
  SizeExpr any = 0;
  for (const SizeExpr::AtomRef &factor : size.getTerms()[0].factors)
    any = maxOf(any, isEqual(SizeExpr(factor), 0));
  return any;
}

/// Returns 1 where the `size` that a Reshape is given is 0, and so copies a
/// `source` that is not.
static SizeExpr copiesAnother(const SizeExpr &size, const SizeExpr &source) {
  if (divideExactly(source, size) ||
      (!source.getTerms().empty() &&
       divideExactly(size, source).value_or(size).getConstant()))
    return 0;
  return isEmpty(size) * (1 - isEmpty(source));
}

/// A computed size of 0 copies the input's size like a constant one. Saying so
/// in each size would hide from fusion which axes are which. The copy counts
/// only if the tensor is empty, so a model with products checks for that
/// instead.
static void copyComputedZeros(Node &node, ArrayRef<SizeExpr> source,
                              MutableArrayRef<SizeExpr> target) {
  SizeExpr copies = 0, staysEmpty = llvm::is_contained(target, -1);
  for (auto [size, old] : llvm::zip(target, source))
    if (size.isNonNegative() && staysEmpty != 1)
      staysEmpty = maxOf(staysEmpty, minOf(isEmpty(size), isEmpty(old)));
  for (auto [size, old] : llvm::zip(target, source)) {
    if (size.getConstant() || !size.isNonNegative())
      continue;
    SizeExpr differs = copiesAnother(size, old);
    if (node.importer.hasProducts())
      copies = maxOf(copies, differs);
    else if (differs != 0)
      size = node.importer.name(size + differs * old);
  }
  node.b.assumeEqual(minOf(copies, staysEmpty), 0,
                     "a computed size is 0, and so stands for another size of "
                     "an empty tensor; allowzero=1 would keep it");
}

/// Returns true if no element has the opposite of `sign`, as when a size is
/// rounded up in floats.
static bool hasSign(Node &node, Value tensor, int sign, int depth = 24) {
  if (const KnownTensor *known = node.importer.getEvaluator().evaluate(tensor))
    return llvm::all_of(known->elements, [&](const Number &each) {
      return each.real * sign >= 0 && (each.integer * sign).isNonNegative();
    });
  Operation *op = tensor.getDefiningOp();
  if (!op || depth == 0)
    return false;
  auto has = [&](unsigned operand, int wanted, int rest) {
    return hasSign(node, op->getOperand(operand), wanted, rest);
  };
  if (isa<BroadcastOp, CastOp, FloorOp, NegOp, ReshapeOp>(op))
    return has(0, isa<NegOp>(op) ? -sign : sign, depth - 1);
  // Two operands share what is left of the search.
  return isa<AddOp, DivOp, MulOp>(op) &&
         has(1, isa<AddOp>(op) ? sign : 1, depth * 3 / 4) &&
         has(0, sign, depth * 3 / 4);
}

/// Returns true for a size that is read from a tensor, and may turn out as -1.
static bool mayBeInferred(Node &node, const SizeExpr &size) {
  auto read = size.isSymbol()
                  ? Value(size.getAtom()->value).getDefiningOp<ToSizeOp>()
                  : nullptr;
  return isDataDependent(size) && !(read && hasSign(node, read.getInput(), 1));
}

static LogicalResult importReshape(Node &node) {
  TensorBuilder &b = node.b;
  Value input = node.input(0);
  Shape source = b.shape(input), target = node.toSizes(node.input(1));
  bool zeroCopies = !node.getInt("allowzero", 0);

  // A vector of a fixed length, as in the check of sizes that ONNX output has.
  if (target.size() == 1 && !target[0].getConstant() &&
      (target[0] - 1).isNonNegative() && product(source).getConstant()) {
    b.assumeEqual(target[0], product(source));
    return node.give(b.flatten(input));
  }
  if (target.size() == 1 && isDataDependent(target[0]) && source == Shape{1}) {
    b.assumeEqual(maxOf(target[0], -target[0]) * target[0], target[0],
                  "one element cannot fill several");
    return node.give(input);
  }
  for (SizeExpr &size : target) {
    if (!size.getConstant() && !mayBeInferred(node, size)) {
      b.assumeNonNegative(size, size.str() + " must not be negative");
      size = maxOf(size, 0);
    }
  }
  if (zeroCopies)
    copyComputedZeros(node, source, target);

  // A size that depends on data may turn out to be 0 or -1 too.
  SmallVector<std::pair<size_t, SizeExpr>> inferred;
  for (auto [axis, size] : llvm::enumerate(target)) {
    if (zeroCopies && size == 0 &&
        !node.require(axis < source.size(), "a size of 0 has nothing to copy"))
      return failure();
    if (zeroCopies && axis < source.size() &&
        (size == 0 || !size.isNonNegative()))
      size = choose(isEqual(size, 0), source[axis], size);
    SizeExpr isInferred = isLess(size, 0);
    if (isInferred == 0)
      continue;
    node.require(size.getConstant().value_or(-1) == -1, "a size is negative");
    inferred.emplace_back(axis, isInferred);
    // Their product would have a term for each combination of the cases.
    size = size == -1 ? 1 : node.importer.name(maxOf(size, -size));
  }
  node.require(llvm::count(llvm::make_second_range(inferred), 1) <= 1,
               "more than one size is -1");
  if (node.hasFailed())
    return failure();

  node.importer.getBroadcaster().matchLabels(product(source), product(target));
  SizeExpr total = b.simplify(product(source));
  SizeExpr given = b.simplify(product(target));
  if (!inferred.empty()) {
    if (node.importer.hasProducts() && !divideExactly(total, given) &&
        divideExactly(b.withoutClamps(total), b.withoutClamps(given))) {
      b.assumeWithinClamps(total * given);
      total = b.simplify(total);
      given = b.simplify(given);
    }
    SizeExpr rest =
        divideExactly(total, given).value_or(floorDiv(total, given));
    for (const auto &[axis, isInferred] : inferred)
      target[axis] =
          isInferred == 1
              ? rest
              : node.importer.name(choose(isInferred, rest, target[axis]));
  }
  return node.give(b.reshape(input, target));
}

static LogicalResult importFlatten(Node &node) {
  Shape shape = node.b.shape(node.input(0));
  int64_t axis = node.getInt("axis", 1), rank = shape.size();
  if (axis != rank)
    axis = node.wrapAxis(axis, rank);
  return node.give(node.b.reshape(node.input(0),
                                  {product(ArrayRef(shape).take_front(axis)),
                                   product(ArrayRef(shape).drop_front(axis))}));
}

static LogicalResult importSqueeze(Node &node) {
  TensorBuilder &b = node.b;
  Shape shape = b.shape(node.input(0)), kept;
  if (isComputed(node, 1))
    return node.give(
        b.reshape(node.input(0),
                  ComputedAxes(node, node.input(1), shape.size()).drop(shape)));
  SmallVector<int64_t> axes = node.wrapAxes(
      node.getConstants(1, "axes").value_or(SmallVector<int64_t>()),
      shape.size());
  for (auto [axis, size] : llvm::enumerate(shape)) {
    if (axes.empty() ? size == 1 : llvm::is_contained(axes, axis)) {
      b.assumeEqual(size, 1);
      continue;
    }
    if (axes.empty()) {
      // A broadcast puts leading ones back.
      SizeExpr leads = node.isOnlyBroadcast ? 1 : 0;
      for (const SizeExpr &earlier : kept)
        leads = leads * isEqual(earlier, 1);
      b.assumeEqual(isEqual(size, 1) * (1 - leads), 0,
                    size.str() + " must not be 1, which would change the rank");
    }
    kept.push_back(size);
  }
  Value result = b.reshape(node.input(0), kept);
  if (axes.empty() && node.isOnlyBroadcast)
    node.importer.noteLeadingOnes(result);
  return node.give(result);
}

static LogicalResult importUnsqueeze(Node &node) {
  Shape shape = node.b.shape(node.input(0));
  if (isComputed(node, 1)) {
    ComputedAxes axes(node, node.input(1),
                      shape.size() + typeOf(node.input(1)).getNumElements());
    return node.give(node.b.reshape(node.input(0), axes.insert(shape)));
  }
  std::optional<SmallVector<int64_t>> given = node.getConstants(1, "axes");
  if (!given)
    return node.fail("it lacks axes");
  SmallVector<int64_t> axes =
      node.wrapAxes(*given, shape.size() + given->size());
  if (node.hasFailed())
    return failure();
  llvm::sort(axes);
  for (int64_t axis : axes)
    shape.insert(shape.begin() + axis, 1);
  return node.give(node.b.reshape(node.input(0), shape));
}

static LogicalResult importExpand(Node &node) {
  Shape shape = node.toSizes(node.input(1));
  for (const SizeExpr &size : shape)
    node.b.assumeNonNegative(size, "a size must not be negative");
  if (node.hasFailed())
    return failure();
  return node.give(node.importer.getBroadcaster().expand(node.input(0), shape));
}

static LogicalResult importTranspose(Node &node) {
  int64_t rank = rankOf(node.input(0));
  SmallVector<int64_t> order = node.wrapAxes(
      node.getInts("perm", llvm::to_vector(llvm::reverse(llvm::seq(rank)))),
      rank);
  node.require(llvm::size(order) == static_cast<ptrdiff_t>(rank),
               "its permutation must name every axis");
  if (node.hasFailed())
    return failure();
  return node.give(node.b.transpose(node.input(0), order));
}

/// Turns a bound of a slice into a position in [lowest, length + lowest].
static SizeExpr resolveBound(const SizeExpr &bound, const SizeExpr &length,
                             int64_t lowest) {
  // Exporters say "to the end" with the largest integer of either width.
  if (std::optional<int64_t> constant = bound.getConstant()) {
    if (*constant == INT32_MAX || *constant > int64_t(1) << 40)
      return length + lowest;
    if (*constant == INT32_MIN || *constant < -(int64_t(1) << 40))
      return lowest;
  }
  SizeExpr position = bound + isLess(bound, 0) * length;
  return minOf(maxOf(position, lowest), length + lowest);
}

/// Slices every axis by a gather, as any of them may be named.
static LogicalResult importComputedSlice(Node &node) {
  TensorBuilder &b = node.b;
  Value result = node.input(0), zero = b.fromSize(0), one = b.fromSize(1);
  int64_t rank = rankOf(result);
  if (!node.input(1) || !node.input(2) ||
      !typeOf(node.input(1)).hasStaticShape())
    return node.fail("it needs a fixed number of starts and ends");
  ComputedAxes axes(node,
                    node.input(3)
                        ? node.input(3)
                        : b.iota(typeOf(node.input(1)).getNumElements()),
                    rank);
  Value lengths = listSizes(b, b.shape(result));
  Value steps = node.input(4) ? axes.spread(node.input(4), one)
                              : b.broadcast(one, {rank});
  b.assumeEqual(b.toSize(b.sumAll(node.toIndices(b.eq(steps, zero)))), 0,
                "the step of a slice must not be 0");
  Value isBackward = node.toIndices(b.lt(steps, zero));
  auto resolve = [&](Value bound, Value lowest) {
    bound = b.select(b.lt(bound, zero), b.add(bound, lengths), bound);
    return b.clamp(bound, lowest, b.sub(lengths, isBackward));
  };
  Value firsts = resolve(axes.spread(node.input(1), zero), zero);
  Value ends = resolve(axes.spread(node.input(2), lengths), b.neg(isBackward));
  Value sign = b.sub(one, b.scale(isBackward, 2));
  Value distance = b.mul(b.sub(ends, firsts), sign);
  Value counts = b.shift(b.div(b.sub(distance, one), b.mul(steps, sign)), 1);
  counts = b.select(b.lt(zero, distance), counts, zero);
  for (auto [axis, count] : llvm::enumerate(node.toSizes(counts))) {
    Value offsets = b.mul(b.iota(maxOf(count, 0)), b.slice(steps, 0, axis, 1));
    result =
        b.gather(result, b.add(offsets, b.slice(firsts, 0, axis, 1)), axis);
  }
  return node.give(result);
}

static bool isDeeplyClamped(const SizeExpr &size) {
  auto isCompound = [](const SizeExpr::Atom &atom) {
    return atom.kind != SizeExpr::Atom::Symbol;
  };
  return size.anyAtom([&](const SizeExpr::Atom &atom) {
    return atom.lhs.anyAtom(isCompound) || atom.rhs.anyAtom(isCompound);
  });
}

static LogicalResult importSlice(Node &node) {
  if (isComputed(node, 3) || isComputed(node, 4))
    return importComputedSlice(node);
  TensorBuilder &b = node.b;
  Value result = node.input(0);
  std::optional<Shape> starts = node.getSizes(1, "starts");
  std::optional<Shape> ends = node.getSizes(2, "ends");
  if (!starts || !ends)
    return node.fail("it lacks starts or ends");
  size_t count = starts->size();
  SmallVector<int64_t> axes =
      node.wrapAxes(node.getConstants(3, "axes").value_or(
                        llvm::to_vector(llvm::seq<int64_t>(count))),
                    rankOf(result));
  SmallVector<int64_t> steps =
      node.getConstants(4, "steps").value_or(SmallVector<int64_t>(count, 1));
  node.require(
      llvm::all_equal({count, ends->size(), axes.size(), steps.size()}),
      "its starts, ends, axes and steps differ in length");
  node.require(!llvm::is_contained(steps, 0), "a step is 0");
  if (node.hasFailed())
    return failure();

  for (auto [start, end, axis, given] :
       llvm::zip(*starts, *ends, axes, steps)) {
    if (node.importer.hasProducts() && axis >= 2 &&
        axis == rankOf(result) - 1 && start == 0 && end.getTerms().size() > 1)
      node.importer.getBroadcaster().matchCuts(node.input(0), end);
    SizeExpr length = b.size(result, axis);
    int64_t step = std::clamp<int64_t>(given, INT32_MIN, INT32_MAX);
    int64_t lowest = step > 0 ? 0 : -1;
    SizeExpr first = resolveBound(b.simplify(start), length, lowest);
    if (step < 0)
      first = minOf(maxOf(first, 0), length - 1);
    SizeExpr last = resolveBound(b.simplify(end), length, lowest);
    SizeExpr distance = step > 0 ? last - first : first - last;
    // A length that is named twice would double with each slice of a chain.
    int64_t from = start.getConstant().value_or(-1),
            to = end.getConstant().value_or(0);
    if (step > 0 && llvm::isUInt<30>(from) && isDeeplyClamped(length))
      distance = (to < 0 && llvm::isInt<31>(to) ? length + to : last) - from;
    if (step > 0 && start == -1 && last == length)
      distance = minOf(length, 1);
    SizeExpr taken = floorDiv(distance + (std::abs(step) - 1), std::abs(step));
    result = b.slice(result, axis, first, maxOf(taken, 0), step);
  }
  return node.give(result);
}

static LogicalResult importSplit(Node &node) {
  TensorBuilder &b = node.b;
  int64_t axis = node.getAxis(0), parts = node.proto.output_size();
  SizeExpr length = b.size(node.input(0), axis);
  node.require(node.getInt("num_outputs", parts) == parts,
               "num_outputs is not the number of its outputs");
  Shape sizes = node.getSizes(1, "split").value_or(Shape());
  if (sizes.empty()) {
    SizeExpr each = floorDiv(length + (parts - 1), parts);
    sizes.assign(parts, each);
    if (node.opset >= 18)
      sizes.back() = length - each * (parts - 1);
  }
  node.require(sizes.size() == static_cast<size_t>(parts),
               "it needs a size for each output");
  for (const SizeExpr &size : sizes)
    b.assumeNonNegative(size, "the size of a part must not be negative");
  b.assumeEqual(sum(sizes), length);
  if (node.hasFailed())
    return failure();
  SizeExpr start = 0;
  return node.give(llvm::map_to_vector(sizes, [&](const SizeExpr &size) {
    return b.slice(node.input(0), axis,
                   std::exchange(start, node.importer.shorten(start + size)),
                   size);
  }));
}

static LogicalResult importConcat(Node &node) {
  // Exporters join an empty vector, of whatever rank, to start a cache.
  auto isEmptyVector = [](Value input) {
    return typeOf(input).getShape() == ArrayRef<int64_t>{0};
  };
  SmallVector<Value> inputs;
  for (Value input : node.getInputs())
    if (input && !isEmptyVector(input))
      inputs.push_back(input);
  if (inputs.empty())
    inputs.push_back(node.input(0));
  int64_t rank = rankOf(inputs.front());
  int64_t axis = node.wrapAxis(node.getInt("axis", 0), rank);
  for (Value input : inputs)
    node.require(rankOf(input) == rank, "its inputs differ in rank");
  if (node.hasFailed())
    return failure();
  return node.give(node.b.concat(inputs, axis));
}

static LogicalResult importTile(Node &node) {
  TensorBuilder &b = node.b;
  Value result = node.input(0);
  Shape repeats = node.toSizes(node.input(1));
  if (!node.require(llvm::size(repeats) == rankOf(result),
                    "it needs a count for each axis"))
    return failure();
  for (auto [axis, count] : llvm::enumerate(repeats)) {
    b.assumeNonNegative(count, "a count must not be negative");
    Shape shape = b.shape(result), spread = shape;
    bool isSingle = shape[axis] == 1;
    spread.insert(spread.begin() + axis, count);
    shape[axis] = shape[axis] * count;
    if (isSingle)
      result = b.broadcast(result, shape);
    else if (count != 1)
      result = b.reshape(b.broadcast(b.unsqueeze(result, axis), spread), shape);
  }
  return node.give(result);
}

static Value crop(TensorBuilder &b, Value input, int64_t axis, SizeExpr &before,
                  SizeExpr &after) {
  SizeExpr front = maxOf(-before, 0), back = maxOf(-after, 0);
  SizeExpr left = b.size(input, axis) - front - back;
  b.assumeNonNegative(left, "more is cropped than there is");
  before = maxOf(before, 0);
  after = maxOf(after, 0);
  return b.slice(input, axis, front, left);
}

Value weft::padWith(TensorBuilder &b, Value input, int64_t axis,
                    SizeExpr before, SizeExpr after, Value fill) {
  auto getBorder = [&](const SizeExpr &width) {
    Shape shape = b.shape(input);
    shape[axis] = maxOf(width, 0);
    return b.broadcast(fill, shape);
  };
  // What is cropped at one end may reach into the other end's padding.
  if (maxOf(before, 0) != 0 || maxOf(after, 0) != 0)
    input = b.concat({getBorder(before), input, getBorder(after)}, axis);
  return crop(b, input, axis, before, after);
}

static Value padFromItself(TensorBuilder &b, Value input, int64_t axis,
                           SizeExpr before, SizeExpr after, StringRef mode) {
  input = crop(b, input, axis, before, after);
  if (before == 0 && after == 0)
    return input;
  SizeExpr length = b.size(input, axis);
  Value last = b.fromSize(length - 1);
  Value place = b.iota(before + length + after);
  place = b.sub(place, b.fromSize(before));
  if (mode == "edge") {
    place = b.min(b.max(place, b.fromSize(0)), last);
  } else if (mode == "wrap") {
    // A negative remainder counts from the end, as it should.
    place = b.map(ScalarKind::Rem, {place, b.fromSize(maxOf(length, 1))});
  } else {
    place = b.map(ScalarKind::Rem, {b.map(ScalarKind::Abs, place),
                                    b.fromSize(maxOf(2 * length - 2, 1))});
    place = b.sub(last, b.map(ScalarKind::Abs, b.sub(place, last)));
  }
  return b.gather(input, place, axis);
}

static LogicalResult importPad(Node &node) {
  TensorBuilder &b = node.b;
  Value result = node.input(0);
  StringRef mode = node.getString("mode", "constant");
  node.require(
      llvm::is_contained({"constant", "edge", "reflect", "wrap"}, mode),
      "the mode '" + mode + "' is unknown");
  Shape pads = node.getSizes(1, "pads").value_or(Shape());
  auto axes = llvm::to_vector(llvm::seq(rankOf(result)));
  if (isComputed(node, 3)) {
    ComputedAxes named(node, node.input(3), axes.size());
    Shape given = std::exchange(pads, {});
    size_t half = given.size() / 2;
    for (ArrayRef<SizeExpr> side :
         {ArrayRef(given).take_front(half), ArrayRef(given).drop_front(half)})
      pads.append(
          node.toSizes(named.spread(listSizes(b, side), b.fromSize(0))));
  } else {
    axes =
        node.wrapAxes(node.getConstants(3, "axes").value_or(axes), axes.size());
  }
  node.require(pads.size() == 2 * axes.size(),
               "it needs two pads for each axis");
  Value fill = node.input(2) ? node.toScalar(node.input(2))
                             : b.scalarLike(result, node.getFloat("value", 0));
  if (node.hasFailed())
    return failure();
  for (auto [i, axis] : llvm::enumerate(axes)) {
    const SizeExpr &before = pads[i], &after = pads[i + axes.size()];
    result = mode == "constant"
                 ? padWith(b, result, axis, before, after, fill)
                 : padFromItself(b, result, axis, before, after, mode);
  }
  return node.give(result);
}

static LogicalResult importTrilu(Node &node) {
  TensorBuilder &b = node.b;
  Value input = node.input(0);
  Shape shape = b.shape(input);
  Value diagonal = b.iotaAlong(shape.end()[-2], 0, 2);
  Value column = b.iota(shape.back());
  if (node.input(1)) {
    Value offset = node.toScalar(node.toIndices(node.input(1)));
    // An offset that is made of sizes is near enough, and may describe a mask.
    if (!node.evaluate(offset) || getSplat(offset))
      offset = b.clamp(offset, b.fromSize(-farthestOffset),
                       b.fromSize(farthestOffset));
    diagonal = b.add(diagonal, offset);
  }
  Value kept =
      node.getInt("upper", 1) ? b.le(diagonal, column) : b.le(column, diagonal);
  return node.give(b.select(kept, input, b.scalarLike(input, 0)));
}

static LogicalResult importBlockShuffle(Node &node, bool toDepth) {
  TensorBuilder &b = node.b;
  Value x = node.input(0);
  int64_t block = node.getInt("blocksize", 0);
  bool depthFirst = node.getString("mode", "DCR") == "DCR";
  if (!node.require(block > 0 && block <= INT32_MAX && rankOf(x) == 4,
                    "it needs rank 4 and a positive block size"))
    return failure();
  Shape s = b.shape(x);
  if (toDepth) {
    SizeExpr height = floorDiv(s[2], block), width = floorDiv(s[3], block);
    x = b.reshape(x, {s[0], s[1], height, block, width, block});
    x = depthFirst ? b.transpose(x, {0, 3, 5, 1, 2, 4})
                   : b.transpose(x, {0, 1, 3, 5, 2, 4});
    return node.give(
        b.reshape(x, {s[0], s[1] * (block * block), height, width}));
  }
  SizeExpr depth = floorDiv(s[1], block * block);
  x = depthFirst
          ? b.transpose(b.reshape(x, {s[0], block, block, depth, s[2], s[3]}),
                        {0, 3, 4, 1, 5, 2})
          : b.transpose(b.reshape(x, {s[0], depth, block, block, s[2], s[3]}),
                        {0, 1, 4, 2, 5, 3});
  return node.give(b.reshape(x, {s[0], depth, s[2] * block, s[3] * block}));
}

void weft::addLayoutRules(ImportRules &rules) {
  rules["Concat"] = {1, 1, importConcat};
  rules["DepthToSpace"] = {
      1, 4, [](Node &node) { return importBlockShuffle(node, false); }};
  rules["Expand"] = {2, 0, importExpand};
  rules["Flatten"] = {1, 0, importFlatten};
  rules["Pad"] = {1, 0, importPad};
  rules["Reshape"] = {2, 0, importReshape};
  rules["Slice"] = {1, 0, importSlice};
  rules["SpaceToDepth"] = {
      1, 4, [](Node &node) { return importBlockShuffle(node, true); }};
  rules["Split"] = {1, 1, importSplit};
  rules["Squeeze"] = {1, 0, importSqueeze};
  rules["Tile"] = {2, 0, importTile};
  rules["Transpose"] = {1, 0, importTranspose};
  rules["Trilu"] = {1, 2, importTrilu};
  rules["Unsqueeze"] = {1, 0, importUnsqueeze};
}
