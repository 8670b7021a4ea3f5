// A `Band` holds some rows of a linear layer's input, quantised. Its `times` calls finish(row, output, results).
#pragma once

#include "int8_tiles.h"

namespace depthcli::int8 {
namespace {

constexpr int64_t kBandRows = 48;
static_assert(kBandRows % kRows == 0);

#ifdef __AVX512VNNI__
class Band {
 public:
  explicit Band(int64_t inputs) : inputs_(inputs) {}

  template <class Weight>
  static float least_scale(int64_t, Weight) {
    return 0;
  }

  template <class Value>
  void take(int64_t row, Value value) {
    ranges_[row] = quantise(inputs_, &quads_[row * inputs_ / 4], value);
  }

  template <class Finish>
  void times(int64_t rows, const Packed weights, Finish finish) const {
    multiply(&quads_[0], rows, weights, [&](int64_t row, int64_t at, V products) {
      finish(row, at, ranges_[row].step * products + ranges_[row].low * load(weights.sums + at));
    });
  }

 private:
  const int64_t inputs_;
  const Zeros<int32_t> quads_{kBandRows * inputs_ / 4};
  Range ranges_[kBandRows];
};
#else
// With AVX2, widening a sum to 32 bits costs as much as the products in it, so runs of 16 products are summed in 16
// bits first. The scales bound the Euclidean length of each run's inputs and weights, and by the Cauchy-Schwarz
// inequality no run can then overflow.
class Band {
 public:
  explicit Band(int64_t inputs) : inputs_(inputs), depth_(inputs / 4) {}

  template <class Weight>
  static float least_scale(int64_t inputs, Weight weight) {
    return longest_run(inputs, weight) / kLongestWeights;
  }

  template <class Value>
  void take(int64_t row, Value value) {
    V low{}, high{};
    for (int64_t at = 0; at < inputs_; at += kLanes) low = smaller(low, value(at)), high = larger(high, value(at));
    const float below = largest(-low), range = largest(high) + below + 1e-30f, unit = 1 / range;
    // As shares of the range, whose squares cannot underflow.
    const float longest = longest_run(inputs_, [&](int64_t at) { return value(at) * unit; });
    const float step = range * larger(1.0f / 254, longest / kLongestInputs), inverse = 1 / step;
    const float zero_point = (below * inverse + kRounder) - kRounder;
    int32_t* const bytes = &quads_[row * depth_];
    to_quads(
        inputs_, [&](int64_t at) { return value(at) * inverse + zero_point; },
        [&](int64_t at, I quads) { store(bytes + at, quads); });
    steps_[row] = step, zero_points_[row] = _mm256_set1_epi16(int16_t(zero_point));
  }

  template <class Finish>
  void times(int64_t rows, const Packed weights, Finish finish) const {
    for (int64_t output = 0; output < weights.outputs; output += kPanel) {
      const int32_t* panel = weights.quads + output * depth_;
      sum_weights(panel);
      for (int64_t top = 0; top < rows; top += kRows) {
        I sums[kRows][kVectors]{};
        add_runs(top, panel, sums);
        for (int row = 0; row < kRows && top + row < rows; ++row) {
          DEPTHCLI_UNROLL for (int v = 0; v < kVectors; ++v) {
            const int64_t at = output + v * kLanes;
            finish(top + row, at, convert<float>(sums[row][v]) * (steps_[top + row] * load(weights.scales + at)));
          }
        }
      }
    }
  }

 private:
  using Shorts = Vector<uint16_t>;
  static constexpr int kRunQuads = 8, kLongestWeights = 152, kLongestInputs = 208, kFromRounding = 2;
  static_assert((kLongestWeights + kFromRounding) * (kLongestInputs + kFromRounding) < 1 << 15);
  static_assert(kVectors * kLanes == kPanel);

  // In the order of `to_quads`, a run is a vector and the one 16 inputs on.
  template <class Value>
  static DEPTHCLI_INLINE float longest_run(int64_t inputs, Value value) {
    auto squares = [&](int64_t at) { return value(at) * value(at) + value(at + 16) * value(at + 16); };
    auto two_runs = [&](int64_t at) { return _mm256_hadd_ps(squares(at), squares(at + kLanes)); };
    V longest{};
    for (int64_t group = 0; group < inputs; group += kGroup) {
      const V halves = _mm256_hadd_ps(two_runs(group), two_runs(group + 32));
      longest = larger<V>(longest, halves + _mm256_permute2f128_ps(halves, halves, 1));
    }
    return std::sqrt(largest(longest));
  }

  static DEPTHCLI_INLINE Shorts pair_products(int32_t bytes, I weights) {
    return Shorts(_mm256_maddubs_epi16(_mm256_set1_epi32(bytes), __m256i(weights)));
  }

  void sum_weights(const int32_t* panel) const {
    for (int64_t run = 0; run < depth_ / kRunQuads; ++run) {
      for (int v = 0; v < kVectors; ++v) {
        Shorts sum{};
        for (int at = 0; at < kRunQuads; ++at) {
          sum -= pair_products(0x01010101, load(panel + (run * kRunQuads + at) * kPanel + v * kLanes));
        }
        negated_weight_sums_[run * kVectors + v] = sum;
      }
    }
  }

  // A run starts from what its zero point will add, negated. It may wrap around on the way, but ends in range.
  __attribute__((noinline)) void add_runs(int64_t top, const int32_t* panel, I (&sums)[kRows][kVectors]) const {
    const int64_t depth = depth_;
    const int32_t* quads = &quads_[top * depth];
    const Shorts* starts = &negated_weight_sums_[0];
    for (const int32_t* end = quads + depth; quads < end; starts += kVectors) {
      Shorts runs[kRows][kVectors];
      DEPTHCLI_UNROLL for (int row = 0; row < kRows; ++row) {
        DEPTHCLI_UNROLL for (int v = 0; v < kVectors; ++v) runs[row][v] = Shorts(zero_points_[top + row]) * starts[v];
      }
      DEPTHCLI_UNROLL for (int at = 0; at < kRunQuads; ++at, ++quads, panel += kPanel) {
        DEPTHCLI_UNROLL for (int row = 0; row < kRows; ++row) {
          DEPTHCLI_UNROLL for (int v = 0; v < kVectors; ++v) {
            runs[row][v] += pair_products(quads[row * depth], load(panel + v * kLanes));
            asm("" : "+x"(runs[row][v]));  // as in `add_products`
          }
        }
      }
      DEPTHCLI_UNROLL for (int row = 0; row < kRows; ++row) {
        DEPTHCLI_UNROLL for (int v = 0; v < kVectors; ++v) {
          sums[row][v] += I(_mm256_madd_epi16(__m256i(runs[row][v]), _mm256_set1_epi16(1)));
          asm("" : "+m"(sums[row][v]));  // the registers are for the runs
        }
      }
    }
  }

  const int64_t inputs_, depth_;
  const Zeros<int32_t> quads_{kBandRows * depth_};
  const Zeros<Shorts> negated_weight_sums_{depth_ / kRunQuads * kVectors};
  __m256i zero_points_[kBandRows]{};
  float steps_[kBandRows];
};
#endif

}  // namespace
}  // namespace depthcli::int8
