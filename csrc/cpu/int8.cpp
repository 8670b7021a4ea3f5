// Dynamic quantisation: each row of activations gets its own range, so it works without calibration.
// Attention is quantised as in SageAttention (Zhang et al., 2025), with keys and values centred first.
//
// Sums are exact integers and each row is handled alone, so the bits do not depend on the number of threads.
#include "int8.h"

#include <optional>
#include <vector>

#include "kernels.h"

#if defined(__AVX512VNNI__) || (defined(DEPTHCLI_AVX_VNNI) && __has_include(<avxvnniintrin.h>))
#include "int8_vnni.h"
#else
#include "int8_avx2.h"
#endif

namespace depthcli::int8 {
namespace {

constexpr int kTileOutputs = kVectors * kLanes, kFewestRows = 12;
static_assert(kBandRows % kFewestRows == 0 && kFewestRows % kRows == 0 && kGroup % kTileOutputs == 0);

// For x up to 60, to about one part in ten thousand.
DEPTHCLI_INLINE V exp2(V x) {
  x = larger(x, V{} - 60);
  const V rounded = x + kRounder, rest = x - (rounded - kRounder);
  const V power = 1.0f + rest * (0.69328293f + rest * (0.24221097f + rest * 0.05500893f));
  return V(I(power) + (I(rounded) << 23));
}

DEPTHCLI_INLINE V gelu(V x) { return x / (1.0f + exp2(smaller(x * (-2.3022082f - 0.1029432f * x * x), V{} + 60))); }

// A vector of outputs, from `first` on.
template <class Weight>
DEPTHCLI_INLINE void pack_outputs(const Packed packed, int64_t first, Weight weight) {
  const V scales = Band::weight_scales(packed.inputs, weight) + 1e-30f, inverses = 1 / scales;
  int32_t* const column = packed.quads + first / kPanel * (packed.inputs / 4 * kPanel) + first % kPanel;
  V sums{};
  for (int64_t quad = 0; quad < packed.inputs / 4; ++quad) {
    store(column + quad * kPanel, quads_of([&](int byte) {
            const V rounded = (weight(quad / 16 * kGroup + 16 * byte + quad % 16) * inverses + kRounder) - kRounder;
            sums += rounded;
            return rounded;
          }));
  }
  store(packed.scales + first, scales), store(packed.sums + first, sums * scales);
}

// Into a lane of `columns` for each row.
void transpose(const float* rows, int64_t count, int64_t stride, int64_t inputs, V* columns) {
  for (int64_t at = 0; at < inputs; ++at) {
    V column{};
    DEPTHCLI_UNROLL for (int lane = 0; lane < kLanes; ++lane) {
      column[lane] = rows[smaller<int64_t>(lane, count - 1) * stride + at];
    }
    columns[at] = column;
  }
}

void pack(const float* weights, const float* gains, const Packed& packed) {
  parallel(packed.outputs / kPanel, 1, [&](int64_t begin, int64_t end) {
    const Zeros<V> columns(packed.inputs);
    for (int64_t first = begin * kPanel; first < end * kPanel; first += kLanes) {
      transpose(weights + first * packed.inputs, kLanes, packed.inputs, packed.inputs, &columns[0]);
      for (int64_t at = 0; at < packed.inputs; ++at) columns[at] /= gains[at];
      pack_outputs(packed, first, [&](int64_t at) { return columns[at]; });
    }
  });
}

template <class Value>
DEPTHCLI_INLINE void take_evened(Band& band, int64_t row, const Linear& job, Value value) {
  const float *const gains = job.gains, *const shifts = gains + job.weights.inputs;
  band.take(row, [=](int64_t at) { return value(at) * load(gains + at) + load(shifts + at); });
}

void take_normalised(Band& band, int64_t row, const float* x, const Linear& job) {
  const int64_t inputs = job.weights.inputs;
  V sums[2]{}, squares[2]{};
  for (int64_t at = 0; at < inputs; at += 2 * kLanes) sums[0] += load(x + at), sums[1] += load(x + at + kLanes);
  const float mean = total(sums[0] + sums[1]) / inputs;
  for (int64_t at = 0; at < inputs; at += 2 * kLanes) {
    const V a = load(x + at) - mean, b = load(x + at + kLanes) - mean;
    squares[0] += a * a, squares[1] += b * b;
  }
  const float inverse = 1 / std::sqrt(total(squares[0] + squares[1]) / inputs + job.epsilon);
  take_evened(band, row, job, [=, norm = job.norm](int64_t at) {
    return (load(x + at) - mean) * inverse * load(norm + at) + load(norm + inputs + at);
  });
}

template <bool kGelu, bool kSkip>
void linear_band(const Linear job, Band& band, int64_t top, int64_t rows) {
  const int64_t inputs = job.weights.inputs, outputs = job.weights.outputs;
  for (int64_t row = 0; row < rows; ++row) {
    const float* x = job.x + (top + row) * inputs;
    prefetch(x + inputs, inputs);
    if (job.norm) {
      take_normalised(band, row, x, job);
    } else {
      take_evened(band, row, job, [x](int64_t at) { return load(x + at); });
    }
  }
  band.times(rows, job.weights, [=](int64_t row, int64_t output, V results) {
    const int64_t at = (top + row) * outputs + output;
    prefetch<kToWrite>(job.y + at + kTileOutputs);
    if (kSkip) prefetch(job.skip + at + kTileOutputs);
    const V sum = results + load(job.bias + output), y = kGelu ? gelu(sum) : sum;
    store(job.y + at, kSkip ? load(job.skip + at) + load(job.layer_scale + output) * y : y);
  });
}

void linear(const Linear& job) {
  const auto run = job.skip ? (job.gelu ? linear_band<true, true> : linear_band<false, true>)
                            : (job.gelu ? linear_band<true, false> : linear_band<false, false>);
  share_out(parts_of(job.rows, kFewestRows), kBandRows / kFewestRows, [&] {
    return [&, band = Band(job.weights.inputs)](int64_t begin, int64_t end) mutable {
      run(job, band, begin * kFewestRows, smaller(end * kFewestRows, job.rows) - begin * kFewestRows);
    };
  });
}

// One head's keys and values, centred, and packed as weights.
class Head {
 public:
  Head(const float* qkv, int64_t tokens, int64_t width) : tokens_(tokens), stride_(3 * width) {
    const float *const key_rows = qkv + width, *const value_rows = key_rows + width;
    const Zeros<V> columns(padded_);
    float key_means[kGroup];
    average(key_rows, key_means), average(value_rows, value_means);
    for (int64_t first = 0; first < tokens; first += kLanes) {
      transpose(key_rows + first * stride_, tokens - first, stride_, kGroup, &columns[0]);
      pack_outputs(keys, first, [&](int64_t at) { return columns[at] - key_means[at]; });
    }
    for (int64_t first = 0; first < kGroup; first += kLanes) {
      const V means = load(value_means + first);
      for (int64_t at = 0; at < tokens; ++at) columns[at] = load(value_rows + at * stride_ + first) - means;
      for (int64_t at = tokens; at < padded_; ++at) columns[at] = V{};
      pack_outputs(values, first, [&](int64_t at) { return columns[at]; });
    }
  }

 private:
  void average(const float* rows, float* means) const {
    V sums[kGroup / kLanes]{};
    for (int64_t token = 0; token < tokens_; ++token) {
      prefetch(rows + (token + 8) * stride_, kGroup);
      for (int part = 0; part < kGroup / kLanes; ++part) sums[part] += load(rows + token * stride_ + part * kLanes);
    }
    for (int part = 0; part < kGroup / kLanes; ++part) store(means + part * kLanes, sums[part] / float(tokens_));
  }

  const int64_t tokens_, stride_, padded_ = rounded_up(tokens_, kGroup);
  const Zeros<int32_t> quads_{padded_ * kGroup / 2};
  const Zeros<float> numbers_{2 * (padded_ + kGroup)};

 public:
  const Packed keys{&quads_[0], &numbers_[0], &numbers_[padded_], kGroup, rounded_up(tokens_, kTileOutputs)};
  const Packed values{&quads_[padded_ * kGroup / 4], &numbers_[2 * padded_], &numbers_[2 * padded_ + kGroup], padded_,
                      kGroup};
  float value_means[kGroup];
};

// Attends for up to kBandRows queries at a time.
class Queries {
 public:
  Queries(int64_t tokens, int64_t width) : tokens_(tokens), width_(width) {}

  void attend(const Head& head, const float* queries, int64_t rows, float* y) {
    constexpr float kToBits = 1.44269504f / 8;  // log2(e) / sqrt(kGroup)
    const int64_t stride = logit_stride_, width = width_;
    float *const logits = &logits_[0], inverse_sums[kBandRows];
    for (int64_t row = 0; row < rows; ++row) {
      queries_.take(row, [query = queries + row * 3 * width](int64_t at) { return load(query + at) * kToBits; });
    }
    queries_.times(rows, head.keys,
                   [=](int64_t row, int64_t at, V results) { store(logits + row * stride + at, results); });
    for (int64_t row = 0; row < rows; ++row) {
      prefetch<kToWrite>(y + row * width, kGroup), prefetch(queries + (kBandRows + row) * 3 * width, kGroup);
      inverse_sums[row] = 1 / take_exponentials(row, logits + row * stride);
    }
    shares_.times<true>(rows, head.values, [&](int64_t row, int64_t at, V results) {
      store(y + row * width + at, inverse_sums[row] * results + load(head.value_means + at));
    });
  }

 private:
  // Returns their sum.
  float take_exponentials(int64_t row, float* logits) {
    const int64_t padded = padded_;
    for (int64_t at = tokens_; at < padded; ++at) logits[at] = -1e30f;
    V peaks[4] = {load(logits), load(logits), load(logits), load(logits)}, sum{};
    for (int64_t at = 0; at < padded; at += 4 * kLanes) {
      for (int part = 0; part < 4; ++part) peaks[part] = larger(peaks[part], load(logits + at + part * kLanes));
    }
    const float peak = largest(larger(larger(peaks[0], peaks[1]), larger(peaks[2], peaks[3])));
    shares_.take_shares(row, [&](int64_t at) __attribute__((always_inline)) {
      const V shares = exp2(load(logits + at) - peak);
      sum += shares;
      return shares;
    });
    return total(sum);
  }

  const int64_t tokens_, width_, padded_ = rounded_up(tokens_, kGroup);
  const int64_t logit_stride_ = padded_ + 16;  // or the rows would share a few of the cache's sets
  const Zeros<float> logits_{kBandRows * logit_stride_};
  Band queries_{kGroup}, shares_{padded_};
};

void attention(const Attention& job) {
  const int64_t width = job.heads * kGroup, bands = rounded_up(job.tokens, kBandRows) / kBandRows;
  for (int64_t image = 0; image < job.batch && bands; ++image) {
    const float* const qkv = job.qkv + image * job.tokens * 3 * width;
    std::vector<std::optional<Head>> heads(job.heads);
    parallel(job.heads, 1, [&](int64_t begin, int64_t end) {
      for (int64_t head = begin; head < end; ++head) heads[head].emplace(qkv + head * kGroup, job.tokens, width);
    });
    share_out(job.heads * bands, 1, [&] {
      return [&, queries = Queries(job.tokens, width)](int64_t number, int64_t) mutable {
        const int64_t head = number / bands, top = number % bands * kBandRows;
        queries.attend(*heads[head], qkv + top * 3 * width + head * kGroup, smaller(kBandRows, job.tokens - top),
                       job.y + (image * job.tokens + top) * width + head * kGroup);
      };
    });
  }
}

}  // namespace

#define DEPTHCLI_TEXT(name) #name
#define DEPTHCLI_NAME(name) DEPTHCLI_TEXT(name)
const Kernel DEPTHCLI_KERNEL{DEPTHCLI_NAME(DEPTHCLI_TARGET), pack, linear, attention};

}  // namespace depthcli::int8
