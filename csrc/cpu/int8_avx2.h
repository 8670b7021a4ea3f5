// The `Band` of int8_bytes.h for AVX2.
//
// Widening a sum to 32 bits costs as much as the products in it, so runs of 16 products are summed in 16 bits first.
// The scales bound the Euclidean length of each run's inputs and weights, and by the Cauchy-Schwarz inequality no run
// can then overflow. A run is eight inputs, and the eight that lie 16 further on.
#pragma once

#include "int8_bytes.h"

namespace depthcli::int8 {
namespace {

constexpr int kRows = 4, kVectors = 2;

class Band {
 public:
  explicit Band(int64_t inputs) : inputs_(inputs), depth_(inputs / 4) {}

  // Two products are added with saturation, so each pair of weights stays within 127 too.
  template <class Weight>
  static V weight_scales(int64_t inputs, Weight weight) {
    V reach{}, longest{};
    for (int64_t half = 0; half < inputs; half += 32) {
      for (int64_t run : {half, half + kRunQuads}) {
        V squares{};
        for (int64_t at = run; at < run + kRunQuads; ++at) {
          const V a = weight(at), b = weight(at + 16);
          reach = larger(reach, larger(magnitude(a + b), larger(magnitude(a), magnitude(b))));
          squares += a * a + b * b;
        }
        longest = larger(longest, squares);
      }
    }
    return larger<V>(reach / 127, _mm256_sqrt_ps(longest) / kLongestWeights);
  }

  template <class Value>
  void take(int64_t row, Value value) {
    float* const values = &values_[0];
    const Range range = copy_row(inputs_, values, value);
    const float unit = 1 / range.width;  // the squares of shares of the range cannot underflow
    const float longest = longest_run([=](int64_t at) { return load(values + at) * unit; });
    const float step = range.width * larger(1.0f / 254, longest / kLongestInputs), inverse = 1 / step;
    const float zero_point = (range.below * inverse + kRounder) - kRounder;
    round_row(inputs_, &quads_[row * depth_],
              [=](int64_t group, int at) { return load(values + group + at) * inverse + zero_point; });
    steps_[row] = step, zero_points_[row] = Shorts{} + uint16_t(zero_point);
  }

  template <class Value>
  DEPTHCLI_INLINE void take_shares(int64_t row, Value value) {
    float* const values = &values_[0];
    const float inverse = kLongestInputs / longest_run([&](int64_t at) {
                            const V shares = value(at);
                            store(values + at, shares);
                            return shares;
                          });
    round_row(inputs_, &quads_[row * depth_],
              [=](int64_t group, int at) { return load(values + group + at) * inverse + load(kDither.offsets + at); });
    steps_[row] = 1 / inverse;
  }

  template <bool kShares = false, class Finish>
  void times(int64_t rows, const Packed weights, Finish finish) const {
    for (int64_t output = 0; output < weights.outputs; output += kPanel) {
      const int32_t* panel = weights.quads + output * depth_;
      if (!kShares) sum_weights(panel);
      const V scales[kVectors] = {load(weights.scales + output), load(weights.scales + output + kLanes)};
      for (int64_t top = 0; top < rows; top += kRows) {
        I sums[kRows][kVectors];
        multiply_tile<kShares>(top, panel, sums);
        DEPTHCLI_UNROLL for (int row = 0; row < kRows; ++row) {
          if (top + row == rows) break;
          const float step = steps_[top + row];
          DEPTHCLI_UNROLL for (int v = 0; v < kVectors; ++v) {
            finish(top + row, output + v * kLanes, convert<float>(sums[row][v]) * (step * scales[v]));
          }
        }
      }
    }
  }

 private:
  using Shorts = Vector<uint16_t>;
  static constexpr int kRunQuads = 8, kLongestWeights = 152, kLongestInputs = 208;
  static constexpr int kFromRounding = 2, kFromDither = 2;
  static_assert((kLongestWeights + kFromRounding) * (kLongestInputs + kFromRounding + kFromDither) < 1 << 15);
  static_assert(kVectors * kLanes == kPanel);

  template <class Value>
  DEPTHCLI_INLINE float longest_run(Value value) const {
    auto squares = [&](int64_t at) __attribute__((always_inline)) {
      const V a = value(at), b = value(at + 16);
      return a * a + b * b;
    };
    V longest{};
    for (int64_t group = 0, inputs = inputs_; group < inputs; group += kGroup) {
      const V first = _mm256_hadd_ps(squares(group), squares(group + kLanes));
      const V halves = _mm256_hadd_ps(first, _mm256_hadd_ps(squares(group + 32), squares(group + 32 + kLanes)));
      longest = larger<V>(longest, halves + _mm256_permute2f128_ps(halves, halves, 1));
    }
    return std::sqrt(largest(longest));
  }

  static DEPTHCLI_INLINE Shorts pair_products(int32_t bytes, I weights) {
    return Shorts(_mm256_maddubs_epi16(_mm256_set1_epi32(bytes), __m256i(weights)));
  }

  void sum_weights(const int32_t* panel) const {
    Shorts* sums = &negated_weight_sums_[0];
    for (const int32_t* end = panel + depth_ * kPanel; panel < end; panel += kRunQuads * kPanel) {
      for (int v = 0; v < kVectors; ++v) {
        Shorts sum{};
        for (int at = 0; at < kRunQuads; ++at) sum -= pair_products(0x01010101, load(panel + at * kPanel + v * kLanes));
        *sums++ = sum;
      }
    }
  }

  // A run starts from what its zero point will add, negated. It may wrap around on the way, but ends in range.
  template <bool kShares>
  __attribute__((noinline)) void multiply_tile(int64_t top, const int32_t* panel, I (&sums)[kRows][kVectors]) const {
    const int64_t depth = depth_;
    const int32_t *quads = &quads_[top * depth], *const end = quads + depth;
    const Shorts* starts = &negated_weight_sums_[0];
    auto add_run = [&](bool first) __attribute__((always_inline)) {
      Shorts runs[kRows][kVectors];
      DEPTHCLI_UNROLL for (int row = 0; row < kRows; ++row) {
        DEPTHCLI_UNROLL for (int v = 0; v < kVectors; ++v) {
          runs[row][v] = kShares ? Shorts{} : zero_points_[top + row] * starts[v];
        }
      }
      DEPTHCLI_UNROLL for (int at = 0; at < kRunQuads; ++at, ++quads, panel += kPanel) {
        DEPTHCLI_UNROLL for (int row = 0; row < kRows; ++row) {
          DEPTHCLI_UNROLL for (int v = 0; v < kVectors; ++v) {
            runs[row][v] += pair_products(quads[row * depth], load(panel + v * kLanes));
            asm("" : "+x"(runs[row][v]));  // or GCC reorders the additions, and runs out of registers
          }
        }
      }
      DEPTHCLI_UNROLL for (int row = 0; row < kRows; ++row) {
        DEPTHCLI_UNROLL for (int v = 0; v < kVectors; ++v) {
          const I widened = I(_mm256_madd_epi16(__m256i(runs[row][v]), _mm256_set1_epi16(1)));
          sums[row][v] = first ? widened : sums[row][v] + widened;
          asm("" : "+m"(sums[row][v]));  // the registers are for the runs
        }
      }
      starts += kVectors;
    };
    add_run(true);
    while (quads < end) add_run(false);
  }

  const int64_t inputs_, depth_;
  const Zeros<float> values_{inputs_};
  const Zeros<int32_t> quads_{kBandRows * depth_};
  const Zeros<Shorts> negated_weight_sums_{depth_ / kRunQuads * kVectors};
  Shorts zero_points_[kBandRows]{};
  float steps_[kBandRows];
};

}  // namespace
}  // namespace depthcli::int8
