// Packs weights and inputs into bytes, and multiplies them a tile at a time.
#pragma once

#include "int8.h"
#include "simd.h"

namespace depthcli::int8 {
namespace {

using V = Vector<float>;
using I = Vector<int32_t>;
constexpr int kLanes = Lanes<V>::kCount;
constexpr int kPanel = 16;  // outputs that lie together in `Packed::quads`

#ifdef __AVX512VNNI__
constexpr int kRows = 6, kVectors = 4;
DEPTHCLI_INLINE I add_products(I sums, I bytes, I weights) {
  return I(_mm512_dpbusd_epi32(__m512i(sums), __m512i(bytes), __m512i(weights)));
}
#else
constexpr int kRows = 4, kVectors = 2;
DEPTHCLI_INLINE I add_products(I sums, I bytes, I weights) {
  sums += I(_mm256_madd_epi16(_mm256_maddubs_epi16(__m256i(bytes), __m256i(weights)), _mm256_set1_epi16(1)));
  asm("" : "+x"(sums));  // or GCC reorders the additions, and runs out of registers
  return sums;
}
#endif
static_assert(kGroup % (kVectors * kLanes) == 0);

template <class W, class Combine>
DEPTHCLI_INLINE float reduce(W values, Combine combine) {
  if constexpr (sizeof(W) == 2 * sizeof(float)) {
    return combine(values[0], values[1]);
  } else {
    typename VectorOf<float, Lanes<W>::kCount / 2>::Type halves[2];
    memcpy(halves, &values, sizeof values);
    return reduce(combine(halves[0], halves[1]), combine);
  }
}

DEPTHCLI_INLINE float largest(V values) {
  return reduce(values, [](auto a, auto b) { return larger(a, b); });
}

DEPTHCLI_INLINE float total(V values) {
  return reduce(values, [](auto a, auto b) { return a + b; });
}

// Adding it leaves the nearest integer in a float's low bits.
constexpr float kRounder = 3 << 22;

// Rounds level(at) for each input. A quad holds inputs 16 apart, so that no byte changes lanes.
template <class Level, class Keep>
DEPTHCLI_INLINE void to_quads(int64_t inputs, Level level, Keep keep) {
  for (int64_t group = 0; group < inputs; group += kGroup) {
    for (int lane = 0; lane < 16; lane += kLanes) {
      I quads{};
      for (int byte = 0; byte < 4; ++byte) quads |= (I(level(group + 16 * byte + lane) + kRounder) & 255) << 8 * byte;
      keep(group / 4 + lane, quads);
    }
  }
}

// AVX2 adds two products in 16 bits, so the scale keeps each pair of weights within 127.
template <class Weight>
DEPTHCLI_INLINE void pack_output(const Packed& packed, int64_t output, Weight weight, float least_scale = 0) {
  V reach = V{} + 1e-30f, sum{};
  for (int64_t pair = 0; pair < packed.inputs; pair += 32) {
    for (int lane = 0; lane < 16; lane += kLanes) {
      const V a = weight(pair + lane), b = weight(pair + 16 + lane);
      reach = larger(larger(reach, magnitude(a + b)), larger(magnitude(a), magnitude(b)));
    }
  }
  const float scale = larger(largest(reach) / 127, least_scale), inverse = 1 / scale;
  int32_t* column = packed.quads + output / kPanel * (packed.inputs / 4 * kPanel) + output % kPanel;
  auto level = [&](int64_t at) {
    const V rounded = (weight(at) * inverse + kRounder) - kRounder;
    sum += rounded;
    return rounded;
  };
  to_quads(packed.inputs, level, [&](int64_t at, I quads) {
    for (int lane = 0; lane < kLanes; ++lane) column[(at + lane) * kPanel] = quads[lane];
  });
  packed.scales[output] = scale;
  packed.sums[output] = total(sum) * scale;
}

// A row's values are about low + step · byte.
struct Range {
  float low, step;
};

template <class Value>
DEPTHCLI_INLINE Range quantise(int64_t inputs, int32_t* row, Value value) {
  V low = value(0), high = low;
  for (int64_t at = kLanes; at < inputs; at += kLanes) low = smaller(low, value(at)), high = larger(high, value(at));
  const float least = -largest(-low), step = (largest(high) - least) / 255 + 1e-30f, inverse = 1 / step;
  to_quads(
      inputs, [&](int64_t at) { return (value(at) - least) * inverse; },
      [&](int64_t at, I quads) { store(row + at, quads); });
  return {least, step};
}

using Tile = V[kRows][kVectors];

// Inlined, GCC 12 keeps some of its sums on the stack.
__attribute__((noinline)) void multiply_tile(const int32_t* quads, const int32_t* panels, int64_t depth, Tile& tile) {
  I sums[kRows][kVectors];
  DEPTHCLI_UNROLL for (auto& row : sums) DEPTHCLI_UNROLL for (I& sum : row) sum = I{};
  int64_t at = 0;
  do {
    I columns[kVectors];
    DEPTHCLI_UNROLL for (int v = 0; v < kVectors; ++v) {
      columns[v] = load(panels + (v * kLanes / kPanel * depth + at) * kPanel + v * kLanes % kPanel);
    }
    DEPTHCLI_UNROLL for (int row = 0; row < kRows; ++row) {
      const I bytes = I{} + quads[row * depth + at];
      DEPTHCLI_UNROLL for (int v = 0; v < kVectors; ++v) {
        sums[row][v] = add_products(sums[row][v], bytes, columns[v]);
      }
    }
  } while (++at < depth);
  DEPTHCLI_UNROLL for (int row = 0; row < kRows; ++row) {
    DEPTHCLI_UNROLL for (int v = 0; v < kVectors; ++v) tile[row][v] = convert<float>(sums[row][v]);
  }
}

// Calls finish(row, output, products), with the weights' scale applied. `quads` has room for whole tiles.
template <class Finish>
DEPTHCLI_INLINE void multiply(const int32_t* quads, int64_t rows, const Packed weights, Finish finish) {
  const int64_t depth = weights.inputs / 4;
  for (int64_t output = 0; output < weights.outputs; output += kVectors * kLanes) {
    for (int64_t top = 0; top < rows; top += kRows) {
      Tile tile;
      multiply_tile(quads + top * depth, weights.quads + output * depth, depth, tile);
      for (int row = 0; row < kRows && top + row < rows; ++row) {
        DEPTHCLI_UNROLL for (int v = 0; v < kVectors; ++v) {
          const int64_t at = output + v * kLanes;
          finish(top + row, at, tile[row][v] * load(weights.scales + at));
        }
      }
    }
  }
}

}  // namespace
}  // namespace depthcli::int8
