//===- Attention.cpp - Tiled attention with an online softmax -------------===//
//
// Part of Weft, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A block takes 64 rows, which are the queries of all heads that share one head
// of keys, and every `splits`-th tile of those keys. A warp has 16 of the rows.
// Scores and sums lie in registers as the result of `mma.m16n8k16` does: of
// each 8 columns, lane 4g + t has columns 2t and 2t + 1 of rows g and g + 8.
//
//===----------------------------------------------------------------------===//

#include "Elements.h"

using namespace mlir::weft::runtime::cuda;

static constexpr float infinity = __builtin_inff();
static constexpr int none = -1;

/// Returns `exp(score - peak)`, and 0 if both are -inf.
static float weigh(float score, float peak) {
  constexpr float log2e = 1.44269504F;
  return powerOfTwo((score - (peak == -infinity ? 0 : peak)) * log2e);
}

namespace {
struct Row {
  int64_t head, query;
  /// Among the keys.
  int position;
  bool isReal;
  float peak, total;
};

/// These are apart from `Attention`, whose constants their loops would hide.
struct Totals {
  Row rows[2];
  float sums[largestHeadSize / 8][4] = {};
};

class Attention {
public:
  Attention(const AttentionArguments<Word> &a, int64_t block, Totals &totals);
  void run(Status &status);

private:
  using Scores = float[AttentionTiles::mostKeys / 8][4];

  Row getRow(int place) const;
  template <typename Locate>
  void loadTile(char *target, int pitch, int rows, int realRows,
                const Tensor<4> &source, bool isAligned, Locate locateRow);
  void loadCache(char *target, int pitch, const Tensor<4> &cache, int tile);

  bool isHidden(int tile);
  int findTile(int first, bool hidden);
  void score(Scores &scores);
  void applyMasks(Scores &scores, int tile);
  void turnIntoWeights(Scores &scores);
  void addValues(Scores &weights);
  void attend(bool hidden);

  void store(const Row &row, int column, float sum, float total);
  float *getPartial(int split, int place);
  void combineSplits();

  const AttentionArguments<Word> &a;
  AttentionTiles tiles;
  char *queryTile, *keyTile, *valueTile;
  int keyCount, tileCount, group, valueSize;
  int split, splits, rowCount;
  int64_t unit, batch, keyHead, firstRow;
  Row *rows;
  float (*sums)[4];
};
} // namespace

Attention::Attention(const AttentionArguments<Word> &a, int64_t block,
                     Totals &totals)
    : a(a), tiles(a.key.sizes[3], a.value.sizes[3], getBytes(a.type)),
      queryTile(getShared()), keyTile(queryTile + tiles.rows * tiles.keyPitch),
      valueTile(keyTile + tiles.keys * tiles.keyPitch),

      group(a.query.sizes[1] / a.key.sizes[1]), valueSize(a.value.sizes[3]),
      rows(totals.rows), sums(totals.sums) {
  uint32_t number = block, most = a.splits;
  split = number % most;
  unit = number /= most;

  // Under a causal mask the last rows have the most to do, so they start first.
  int64_t allRows = a.query.sizes[2] * group;
  uint32_t rowTiles = (allRows + tiles.rows - 1) / tiles.rows,
           keyHeads = a.key.sizes[1];
  firstRow =
      static_cast<int64_t>(rowTiles - 1 - number % rowTiles) * tiles.rows;
  rowCount = allRows - firstRow < tiles.rows ? allRows - firstRow : tiles.rows;
  keyHead = number / rowTiles % keyHeads;
  batch = number / rowTiles / keyHeads;

  int64_t capacity = a.key.sizes[2];
  int64_t length =
      a.lengths.bytes ? loadIndex(locate(a.lengths, batch)) : capacity;
  keyCount = length < 0 ? 0 : length < capacity ? length : capacity;
  tileCount = (keyCount + tiles.keys - 1) / tiles.keys;
  splits = tileCount == 0 ? 1 : tileCount < a.splits ? tileCount : a.splits;

  WEFT_UNROLL
  for (int i = 0; i < 2; ++i) {
    Row &row = rows[i] = getRow(getWarp() * 16 + getLane() / 4 + 8 * i);
    if (a.sinks.bytes && split == 0) {
      row.peak = read(a.sinks, row.head);
      row.total = getLane() % 4 == 0 ? weigh(row.peak, row.peak) : 0;
    }
  }
}

/// A place past the block's rows repeats the first, so that it can be read.
Row Attention::getRow(int place) const {
  uint64_t number = firstRow + (place < rowCount ? place : 0);
  int64_t query = number / group;
  return {keyHead * group + static_cast<int64_t>(number % group),
          query,
          static_cast<int>(query + keyCount - a.query.sizes[2]),
          place < rowCount,
          -infinity,
          0};
}

//===----------------------------------------------------------------------===//
// Tiles
//===----------------------------------------------------------------------===//

/// Starts to fill a tile, with zeros beyond the source's rows and columns.
template <typename Locate>
void Attention::loadTile(char *target, int pitch, int rows, int realRows,
                         const Tensor<4> &source, bool isAligned,
                         Locate locateRow) {
  int step = isAligned ? loadBytes : getBytes(a.type);
  unsigned perRow = (pitch - loadBytes) / step;
  for (unsigned i = getThread(); i < rows * perRow; i += blockSize) {
    int row = i / perRow, offset = i % perRow * step,
        column = offset / getBytes(a.type);
    bool isReal = row < realRows && column < source.sizes[3];
    const char *address = locateRow(isReal ? row : 0) + (isReal ? column : 0) *
                                                            source.strides[3] *
                                                            source.bytes;
    if (isAligned)
      startCopy(target + row * pitch + offset, address, isReal);
    else
      storeFloat(target + row * pitch + offset, a.type,
                 isReal ? loadFloat(address, source.type) : 0);
  }
}

void Attention::loadCache(char *target, int pitch, const Tensor<4> &cache,
                          int tile) {
  int first = tile * tiles.keys;
  loadTile(target, pitch, tiles.keys, keyCount - first, cache, a.isCacheAligned,
           [&](int row) { return locate(cache, batch, keyHead, first + row); });
}

/// Returns true if it is plain that none of the block's rows sees the tile.
bool Attention::isHidden(int tile) {
  int first = tile * tiles.keys;
  if (first + tiles.keys <= getRow(0).position - a.before ||
      first > getRow(rowCount - 1).position + a.after)
    return true;
  if (!a.mask.bytes || a.mask.strides[1] != 0 || a.mask.strides[2] != 0)
    return false;
  int key = first + getThread();
  return !syncBlock(getThread() < tiles.keys && key < keyCount &&
                    *locate(a.mask, batch, 0, 0, key));
}

int Attention::findTile(int first, bool hidden) {
  for (int tile = first; tile < tileCount; tile += splits)
    if (isHidden(tile) == hidden)
      return tile;
  return none;
}

//===----------------------------------------------------------------------===//
// One tile of keys
//===----------------------------------------------------------------------===//

void Attention::score(Scores &scores) {
  int lane = getLane();
  const char *queries = queryTile + getWarp() * 16 * tiles.keyPitch;
  if (a.type != Element::F32) {
    WEFT_UNROLL
    for (int offset = 0; offset < 2 * tiles.keySize; offset += 32) {
      Quad lhs = loadMatrices(queries + lane % 16 * tiles.keyPitch + offset +
                                  lane / 16 * 16,
                              false);
      WEFT_UNROLL
      for (int n = 0; n < tiles.keys / 8; n += 2) {
        int key = 8 * n + lane % 8 + lane / 16 * 8;
        Quad rhs = loadMatrices(
            keyTile + key * tiles.keyPitch + offset + lane / 8 % 2 * 16, false);
        multiplyTiles(scores[n], lhs, rhs[0], rhs[1], a.type);
        multiplyTiles(scores[n + 1], lhs, rhs[2], rhs[3], a.type);
      }
    }
    return;
  }

  WEFT_UNROLL_BY(1)
  for (int offset = 0; offset < 4 * tiles.keySize; offset += loadBytes) {
    const char *upper = queries + lane / 4 * tiles.keyPitch + offset;
    Quad lhs[2] = {loadQuad(upper), loadQuad(upper + 8 * tiles.keyPitch)};
    WEFT_UNROLL
    for (int n = 0; n < tiles.keys / 4; ++n) {
      Quad rhs = loadQuad(keyTile +
                          (n / 2 * 8 + lane % 4 * 2 + n % 2) * tiles.keyPitch +
                          offset);
      WEFT_UNROLL
      for (int i = 0; i < 8; ++i)
        scores[n / 2][i / 4 * 2 + n % 2] +=
            toFloat(lhs[i / 4][i % 4], a.type) * toFloat(rhs[i % 4], a.type);
    }
  }
}

void Attention::applyMasks(Scores &scores, int tile) {
  float scale = a.scale, softcap = a.softcap, fill = a.fill;
  int before = a.before, after = a.after;
  WEFT_UNROLL
  for (int n = 0; n < tiles.keys / 8; ++n) {
    WEFT_UNROLL
    for (int i = 0; i < 4; ++i) {
      const Row &row = rows[i / 2];
      int key = tile * tiles.keys + 8 * n + getLane() % 4 * 2 + i % 2;
      bool exists = key < keyCount;
      bool isVisible =
          exists && row.position - key <= before && key - row.position <= after;
      if (a.mask.bytes && isVisible)
        isVisible = *locate(a.mask, batch, row.head, row.query, key);

      float score = scores[n][i] * scale;
      if (softcap > 0)
        score = softcap * hyperbolicTangent(score / softcap);
      score = isVisible ? score : exists ? fill : -infinity;
      if (a.bias.bytes && (isVisible || (exists && fill != -infinity)))
        score += read(a.bias, batch, row.head, row.query, key);
      scores[n][i] = score;
    }
  }
}

/// Scales what has been summed so far to the rows' new peaks.
void Attention::turnIntoWeights(Scores &scores) {
  WEFT_UNROLL
  for (int i = 0; i < 2; ++i) {
    Row &row = rows[i];
    float peak = row.peak;
    WEFT_UNROLL
    for (int n = 0; n < tiles.keys / 4; ++n)
      peak = __builtin_fmaxf(peak, scores[n / 2][2 * i + n % 2]);
    peak = __builtin_fmaxf(peak, shuffle(peak, getLane() ^ 1));
    peak = __builtin_fmaxf(peak, shuffle(peak, getLane() ^ 2));

    float decay = weigh(row.peak, peak);
    row.peak = peak;
    row.total *= decay;
    WEFT_UNROLL
    for (int n = 0; n < tiles.valueSize / 4; ++n)
      sums[n / 2][2 * i + n % 2] *= decay;
    WEFT_UNROLL
    for (int n = 0; n < tiles.keys / 4; ++n) {
      float &score = scores[n / 2][2 * i + n % 2];
      row.total += score = weigh(score, peak);
    }
  }
}

void Attention::addValues(Scores &weights) {
  int lane = getLane();
  if (a.type != Element::F32) {
    WEFT_UNROLL
    for (int k = 0; k < tiles.keys / 8; k += 2) {
      const float *low = weights[k], *high = weights[k + 1];
      Quad lhs = {
          toPair(low[0], low[1], a.type), toPair(low[2], low[3], a.type),
          toPair(high[0], high[1], a.type), toPair(high[2], high[3], a.type)};
      const char *values =
          valueTile + (8 * k + lane % 16) * tiles.valuePitch + lane / 16 * 16;
      WEFT_UNROLL
      for (int n = 0; n < tiles.valueSize / 8; n += 2) {
        Quad rhs = loadMatrices(values + 16 * n, true);
        multiplyTiles(sums[n], lhs, rhs[0], rhs[1], a.type);
        multiplyTiles(sums[n + 1], lhs, rhs[2], rhs[3], a.type);
      }
    }
    return;
  }

  // The four lanes of a row take turns to hand round their weights.
  WEFT_UNROLL_BY(1)
  for (int owner = 0; owner < 4; ++owner) {
    WEFT_UNROLL
    for (int k = 0; k < tiles.keys / 4; ++k) {
      float lhs[2] = {shuffle(weights[k / 2][k % 2], lane / 4 * 4 + owner),
                      shuffle(weights[k / 2][2 + k % 2], lane / 4 * 4 + owner)};
      const char *values = valueTile +
                           (k / 2 * 8 + owner * 2 + k % 2) * tiles.valuePitch +
                           lane % 4 * 8;
      WEFT_UNROLL
      for (int n = 0; n < tiles.valueSize / 8; ++n) {
        uint64_t pair = loadBits(values + 32 * n, 8);
        WEFT_UNROLL
        for (int i = 0; i < 4; ++i)
          sums[n][i] += lhs[i / 2] * toFloat(pair >> i % 2 * 32, a.type);
      }
    }
  }
}

/// The values arrive while the keys are used, and the next keys while the
/// values are.
void Attention::attend(bool hidden) {
  bool hasRows = getWarp() * 16 < rowCount;
  int tile = findTile(split, hidden);
  if (tile != none)
    loadCache(keyTile, tiles.keyPitch, a.key, tile);
  while (tile != none) {
    finishCopies();
    syncBlock();
    loadCache(valueTile, tiles.valuePitch, a.value, tile);
    Scores scores = {};
    if (hasRows) {
      score(scores);
      applyMasks(scores, tile);
    }
    tile = findTile(tile + splits, hidden);

    finishCopies();
    syncBlock();
    if (tile != none)
      loadCache(keyTile, tiles.keyPitch, a.key, tile);
    if (hasRows) {
      turnIntoWeights(scores);
      addValues(scores);
    }
  }
}

//===----------------------------------------------------------------------===//
// Results
//===----------------------------------------------------------------------===//

void Attention::store(const Row &row, int column, float sum, float total) {
  bool isZero = (a.nanGuard || keyCount == 0) && !(total > 0);
  storeFloat(locate(a.result, batch, row.head, row.query, column),
             a.result.type, isZero ? 0 : sum * (1 / total));
}

/// A row's sums are followed by its peak and its total.
float *Attention::getPartial(int split, int place) {
  int64_t allRows = a.query.sizes[2] * group;
  int64_t held = allRows < tiles.rows ? allRows : tiles.rows;
  return reinterpret_cast<float *>(a.partials.data) +
         ((unit * a.splits + split) * held + place) * (valueSize + 2);
}

void Attention::combineSplits() {
  for (int i = getThread(); i < rowCount * valueSize; i += blockSize) {
    int place = i / valueSize, column = i % valueSize;
    float peak = -infinity, total = 0, sum = 0;
    WEFT_UNROLL_BY(4)
    for (int other = 0; other < splits; ++other)
      peak = __builtin_fmaxf(peak, getPartial(other, place)[valueSize]);
    WEFT_UNROLL_BY(4)
    for (int other = 0; other < splits; ++other) {
      const float *partial = getPartial(other, place);
      float weight = weigh(partial[valueSize], peak);
      total += weight * partial[valueSize + 1];
      sum += weight * partial[column];
    }
    store(getRow(place), column, sum, total);
  }
}

void Attention::run(Status &status) {
  if (split >= splits)
    return;
  loadTile(queryTile, tiles.keyPitch, (rowCount + 15) / 16 * 16, rowCount,
           a.query, a.isQueryAligned, [&](int place) {
             Row row = getRow(place);
             return locate(a.query, batch, row.head, row.query);
           });

  // A hidden key scores `fill`, which counts unless a row's peak is far above
  // it.
  float fill = a.fill;
  auto countsFill = [&](const Row &row) {
    return row.isReal && (a.bias.bytes || weigh(fill, row.peak) != 0 ||
                          row.peak == -infinity);
  };
  WEFT_UNROLL_BY(1)
  for (bool hidden = false;; hidden = true) {
    attend(hidden);
    if (hidden || fill == -infinity ||
        !syncBlock(countsFill(rows[0]) || countsFill(rows[1])))
      break;
  }
  finishCopies();

  WEFT_UNROLL
  for (int i = 0; i < 2; ++i) {
    const Row &row = rows[i];
    float total = sumOverLanes(row.total, 4);
    float *partial = getPartial(split, getWarp() * 16 + getLane() / 4 + 8 * i);
    WEFT_UNROLL
    for (int n = 0; n < tiles.valueSize / 4; ++n) {
      int column = n / 2 * 8 + getLane() % 4 * 2 + n % 2;
      if (!row.isReal || column >= valueSize)
        continue;
      if (splits == 1)
        store(row, column, sums[n / 2][2 * i + n % 2], total);
      else
        partial[column] = sums[n / 2][2 * i + n % 2];
    }
    if (splits > 1 && row.isReal && getLane() % 4 == 0) {
      partial[valueSize] = row.peak;
      partial[valueSize + 1] = total;
    }
  }
  if (splits == 1)
    return;

  // The block that ends last combines them all.
  int32_t &arrived = status.counters[unit];
  fence();
  syncBlock();
  bool isLast = false;
  if (getThread() == 0) {
    fence();
    isLast = __atomic_fetch_add(&arrived, 1, __ATOMIC_RELAXED) == splits - 1;
    fence();
  }
  if (!syncBlock(isLast))
    return;
  if (getThread() == 0)
    arrived = 0;
  combineSplits();
}

WEFT_KERNEL(weftAttention, AttentionArguments<Word>) {
  Totals totals;
  Attention(a, block, totals).run(status);
}
