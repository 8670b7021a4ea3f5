// The `Band` of int8_bytes.h where one instruction adds four products to a 32-bit sum.
#pragma once

#include "int8_bytes.h"

namespace depthcli::int8 {
namespace {

#ifdef __AVX512VNNI__
#define DEPTHCLI_VNNI
constexpr int kRows = 6, kVectors = 4;
DEPTHCLI_INLINE I add_products(I sums, I bytes, I weights) {
  return I(_mm512_dpbusd_epi32(__m512i(sums), __m512i(bytes), __m512i(weights)));
}
#else
#define DEPTHCLI_VNNI __attribute__((target("avxvnni")))
constexpr int kRows = 6, kVectors = 2;
DEPTHCLI_VNNI DEPTHCLI_INLINE I add_products(I sums, I bytes, I weights) {
  return I(_mm256_dpbusd_avx_epi32(__m256i(sums), __m256i(bytes), __m256i(weights)));
}
#endif

using Tile = V[kRows][kVectors];

// Inlined, GCC 12 keeps some of its sums on the stack.
DEPTHCLI_VNNI __attribute__((noinline)) void multiply_tile(const int32_t* quads, const int32_t* panels, int64_t depth,
                                                           Tile& tile) {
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

class Band {
 public:
  explicit Band(int64_t inputs) : inputs_(inputs), depth_(inputs / 4) {}

  template <class Weight>
  static V weight_scales(int64_t inputs, Weight weight) {
    V reach{};
    for (int64_t at = 0; at < inputs; ++at) reach = larger(reach, magnitude(weight(at)));
    return reach / 127;
  }

  template <class Value>
  void take(int64_t row, Value value) {
    float* const values = &values_[0];
    const Range range = copy_row(inputs_, values, value);
    const float inverse = 255 / range.width, zero = range.below * inverse;
    round_row(inputs_, &quads_[row * depth_],
              [=](int64_t group, int at) { return load(values + group + at) * inverse + zero; });
    steps_[row] = range.width / 255, below_[row] = range.below;
  }

  template <class Value>
  DEPTHCLI_INLINE void take_shares(int64_t row, Value value) {
    round_row(inputs_, &quads_[row * depth_],
              [&](int64_t group, int at) { return value(group + at) * 254 + load(kDither.offsets + at); });
    steps_[row] = 1.0f / 254;
  }

  template <bool kShares = false, class Finish>
  void times(int64_t rows, const Packed weights, Finish finish) const {
    for (int64_t output = 0; output < weights.outputs; output += kVectors * kLanes) {
      for (int64_t top = 0; top < rows; top += kRows) {
        Tile tile;
        multiply_tile(&quads_[top * depth_], weights.quads + output * depth_, depth_, tile);
        for (int row = 0; row < kRows && top + row < rows; ++row) {
          DEPTHCLI_UNROLL for (int v = 0; v < kVectors; ++v) {
            const int64_t at = output + v * kLanes;
            const V results = tile[row][v] * (steps_[top + row] * load(weights.scales + at));
            finish(top + row, at, kShares ? results : results - below_[top + row] * load(weights.sums + at));
          }
        }
      }
    }
  }

 private:
  const int64_t inputs_, depth_;
  const Zeros<float> values_{inputs_};
  const Zeros<int32_t> quads_{kBandRows * depth_};
  float steps_[kBandRows], below_[kBandRows];
};

}  // namespace
}  // namespace depthcli::int8
