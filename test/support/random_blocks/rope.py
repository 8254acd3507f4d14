"""Rotary position embeddings, and their tables."""

import numpy as np

from support.random_blocks.inputs import MAX_POSITIONS, Inputs, below
from support.random_blocks.speller import Size, Speller, Value


class Rope:
    """Rotates queries and keys alike, though not in the same spelling."""

    def __init__(
        self, s: Speller, inputs: Inputs, x: Value, head_size: int, past: Size
    ) -> None:
        self._s = s
        self._width = head_size // 2 if s.chance("partial", 0.3) else head_size
        self._rotates_last_lanes = s.chance("last lanes rotated", 0.25)
        self._pairing = s.pick(
            "pairing", *["halves", "interleaved"] * 4, "two blocks", "scattered"
        )
        self._reversed = s.chance("reversed", 0.3)
        # Lanes first[i] and second[i] form pair i.
        lanes = np.arange(self._width)
        self._first, self._second = {
            "halves": lanes.reshape(2, -1),
            "interleaved": lanes.reshape(-1, 2).T,
            "two blocks": lanes.reshape(2, 2, -1).swapaxes(0, 1).reshape(2, -1),
            "scattered": s.choices.generator("pairs").permutation(lanes).reshape(2, -1),
        }[self._pairing]
        self._is_regular = self._pairing in ("halves", "interleaved")

        tables = self._make_tables(inputs, x.shape[1], past)
        self._is_wide = s.chance("wide rotation", 0.25)
        dtype = np.dtype(f"f{2 * x.dtype.itemsize}") if self._is_wide else x.dtype
        self._cos, self._sin = (s.cast(table, dtype) for table in tables)

    def rotate(self, name: str, x: Value, head_axis: int) -> Value:
        s, passed = self._s, x.static_size() - self._width
        with s.scope(name):
            s.op_counts["rope"] += 1
            if not passed:
                return self._rotate_all(x, head_axis)
            if self._rotates_last_lanes:
                rest, turned = s.split(x, [passed, self._width])
                return s.concat([rest, self._rotate_all(turned, head_axis)])
            turned, rest = s.split(x, [self._width, passed])
            parts = [self._rotate_all(turned, head_axis), rest]
            if s.breaks("other lanes negated"):
                parts[1] = s.negate(rest)
            return s.concat(parts[::-1] if s.breaks("other lanes first") else parts)

    def _make_tables(self, inputs: Inputs, length: Size, past: Size) -> list[Value]:
        """Cosines and sines in f32, as [batch or 1, length, pairs]."""
        s, pairs = self._s, self._width // 2
        source = s.pick("tables", "inputs", "computed", "looked up", "sliced")
        if source == "inputs":
            shape = "batch", "length", pairs
            return [inputs.declare(f, np.float32, *shape) for f in ("cos", "sin")]

        if (length, past) == (1, 0):
            past = 1  # Position 0 alone is not rotated, and leaves nothing to fuse.
        frequencies = 100.0 ** -(np.arange(pairs) / pairs)
        angles = np.outer(np.arange(MAX_POSITIONS), frequencies)
        tables = [s.constant(f(angles), np.float32) for f in (np.cos, np.sin)]
        if source == "sliced":
            ends = [s.shape_vector([end]) for end in (past, s.size_sum(past, length))]
            rows = (s.node("Slice", t, (length, pairs), *ends) for t in tables)
            return [s.unsqueeze(table, 0) for table in rows]

        if s.chance("position ids"):
            positions = inputs.declare(
                "positions", np.int64, "batch", "length", fill=below(MAX_POSITIONS)
            )
        else:
            positions = s.unsqueeze(s.iota(length, past), 0)
        if source == "looked up":
            late = s.breaks("sines of other positions")
            others = s.apply("Sub", MAX_POSITIONS - 1, positions) if late else positions
            return [s.gather(tables[0], positions, 0), s.gather(tables[1], others, 0)]
        column = s.cast(s.unsqueeze(positions, -1), np.float32)
        turns = s.mul(column, s.constant(frequencies, np.float32))
        tables = [s.apply("Cos", turns), s.apply("Sin", turns)]
        return [s.mul(t, 1.1) for t in tables] if s.chance("scaled tables") else tables

    def _rotate_all(self, x: Value, head_axis: int) -> Value:
        s, dtype = self._s, x.dtype
        x = s.widen(x) if self._is_wide else x
        cos, sin = (s.unsqueeze(t, head_axis) for t in (self._cos, self._sin))
        spellings = ["gather", "matrix"]
        if self._is_regular:
            spellings = ["slices", "slices", "apart", "apart", "signs", *spellings]
        spelling = s.pick("rotation", *spellings)
        if spelling == "apart":
            return s.cast(self._rotate_apart(x, cos, sin), dtype)

        cos, sin = self._for_each_lane(cos), self._for_each_lane(sin)
        if spelling == "slices":
            turned = s.mul(s.intermediate("the partners", self._turn_slices(x)), sin)
        elif spelling == "matrix":
            partners, signs = self._partners_and_signs()
            matrix = np.eye(self._width)[:, partners] * signs
            if s.breaks("a third lane"):
                matrix[0, 0] = 0.5
            turned = s.mul(s.matmul(x, s.constant(matrix, x.dtype)), sin)
        else:
            partners, signs = self._partners_and_signs()
            swapped = s.gather(x, partners) if spelling == "gather" else self._swap(x)
            turned = s.product(swapped, s.constant(signs, x.dtype), sin)
        if s.breaks("cosines of another tensor"):
            x = s.apply("Abs", x)
        straight = s.intermediate("the cosine term", s.mul(x, cos))
        if s.breaks("cosine term subtracted"):
            return s.cast(s.sub(turned, straight), dtype)
        return s.cast(s.add(straight, turned), dtype)

    def _partners_and_signs(self) -> tuple[list[int], list[float]]:
        partners, signs = np.empty(self._width, int), np.ones(self._width)
        partners[self._first], partners[self._second] = self._second, self._first
        signs[self._second if self._reversed else self._first] = -1
        if self._s.breaks("one sign"):
            signs[-1] *= -1
        if self._s.breaks("one pair reversed"):
            signs[[self._first[-1], self._second[-1]]] *= -1
        if self._s.breaks("one lane doubled"):
            signs[1] *= 2
        if self._s.breaks("two partners exchanged"):
            partners[self._first[:2]] = partners[self._first[1::-1]]
        return partners.tolist(), signs.tolist()

    def _turn_slices(self, x: Value) -> Value:
        s = self._s
        a, b = self._take_apart(x)
        if s.breaks("no minus"):
            return self._join(b, a)
        if s.breaks("partners not swapped"):
            a, b = b, a
        if self._reversed:
            return self._join(b, s.negate(a))
        return self._join(s.negate(b), a)

    def _swap(self, x: Value) -> Value:
        s = self._s
        if not s.chance("swap by flipping"):
            return self._join(*self._take_apart(x)[::-1])
        paired, axis = self._with_pair_axis(x)
        flipped = s.node("Slice", paired, paired.shape, [-1], [-3], [axis], [-1])
        return s.reshape(flipped, *x.shape)

    def _rotate_apart(self, x: Value, cos: Value, sin: Value) -> Value:
        s = self._s
        a, b = self._take_apart(x)
        first, second = (s.add, s.sub) if self._reversed else (s.sub, s.add)
        new_a = first(s.mul(a, cos), s.mul(b, sin))
        s.intermediate("one half", new_a)
        if s.breaks("the same sign twice"):
            second = first
        if s.breaks("tables exchanged in one half"):
            cos, sin = sin, cos
        if s.breaks("second half from the new first"):
            a = new_a
        new_b = second(s.mul(b, cos), s.mul(a, sin))
        if s.breaks("halves exchanged"):
            return self._join(new_b, new_a)
        return self._join(new_a, new_b)

    def _with_pair_axis(self, x: Value) -> tuple[Value, int]:
        if self._pairing == "halves":
            return self._s.reshape(x, *x.shape[:-1], 2, self._width // 2), -2
        return self._s.reshape(x, *x.shape[:-1], self._width // 2, 2), -1

    def _take_apart(self, x: Value) -> list[Value]:
        s = self._s
        if s.chance("pairs by reshape", 0.3):
            return s.unstack(*self._with_pair_axis(x))
        if self._pairing == "halves":
            return s.split(x, [self._width // 2] * 2)
        return [s.slice(x, range(start, self._width, 2)) for start in (0, 1)]

    def _join(self, a: Value, b: Value) -> Value:
        s = self._s
        as_halves = (self._pairing == "halves") != s.breaks(
            "joined in the other layout"
        )
        if as_halves and not s.chance("join by stacking", 0.3):
            return s.concat([a, b])
        stacked = s.stack([a, b], -2 if as_halves else -1)
        return s.reshape(stacked, *a.shape[:-1], self._width)

    def _for_each_lane(self, table: Value) -> Value:
        if self._is_regular and not self._s.chance("table by gather", 0.2):
            return self._join(table, table)
        pairs = np.empty(self._width, int)
        pairs[self._first] = pairs[self._second] = np.arange(self._width // 2)
        return self._s.gather(table, pairs)
