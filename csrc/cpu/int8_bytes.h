// Rounding floats to bytes, for each instruction set's `Band`.
//
// A `Band` holds some rows of a product's input, quantised:
//   weight_scales(inputs, weight)  the scales that a vector of outputs needs
//   take(row, value)               any values
//   take_shares(row, value)        values from 0 to 1, as attention's are
//   times(rows, weights, finish)   calls finish(row, output, results); `times<true>` after `take_shares`
// value(input) is a vector of inputs, and is called once for each. weight(input) is a vector of outputs.
#pragma once

#include "int8.h"
#include "simd.h"

namespace depthcli::int8 {
namespace {

using V = Vector<float>;
using I = Vector<int32_t>;
constexpr int kLanes = Lanes<V>::kCount;
constexpr int kPanel = 16;  // outputs that lie together in `Packed::quads`
constexpr int64_t kBandRows = 48;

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

// Rounds four vectors into one of quads.
template <class Level>
DEPTHCLI_INLINE I quads_of(Level level) {
  I quads{};
  DEPTHCLI_UNROLL for (int byte = 0; byte < 4; ++byte) quads |= (I(level(byte) + kRounder) & 255) << 8 * byte;
  return quads;
}

// Rounds level(group, offset) for each input. A quad holds inputs 16 apart, so that no byte changes lanes.
template <class Level>
DEPTHCLI_INLINE void round_row(int64_t inputs, int32_t* row, Level level) {
  for (int64_t group = 0; group < inputs; group += kGroup) {
    DEPTHCLI_UNROLL for (int lane = 0; lane < 16; lane += kLanes) {
      store(row + group / 4 + lane, quads_of([&](int byte) { return level(group, 16 * byte + lane); }));
    }
  }
}

// Most of attention's shares are under half a level, and rounded plainly they would all be lost.
struct Dither {
  constexpr Dither() {
    for (int at = 0; at < kGroup; ++at) offsets[at] = (at * 39 % kGroup + 0.5f) / kGroup - 0.5f;  // golden steps
  }
  float offsets[kGroup]{};
};
constexpr Dither kDither;

// Reaches zero.
struct Range {
  float below, width;
};

template <class Value>
DEPTHCLI_INLINE Range copy_row(int64_t inputs, float* row, Value value) {
  V low{}, high{};
  for (int64_t at = 0; at < inputs; at += 2 * kLanes) {
    const V a = value(at), b = value(at + kLanes);
    store(row + at, a), store(row + at + kLanes, b);
    low = smaller(low, smaller(a, b)), high = larger(high, larger(a, b));
  }
  const float below = largest(-low);
  return {below, largest(high) + below + 1e-30f};
}

}  // namespace
}  // namespace depthcli::int8
