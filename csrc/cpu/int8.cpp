// Dynamic quantisation: each row of activations gets its own range, so nothing needs calibrating.
// Attention is quantised as in SageAttention (Zhang et al., 2025), with keys and values centred first.
//
// Sums are exact integers and each row is handled alone, so the bits do not depend on the number of threads.
#include "int8.h"

#include "int8_band.h"
#include "kernels.h"

namespace depthcli::int8 {
namespace {

// To about one part in ten thousand.
DEPTHCLI_INLINE V exp2(V x) {
  x = larger(smaller(x, V{} + 60), V{} - 60);
  const V rounded = x + kRounder, rest = x - (rounded - kRounder);
  const V power = 1.0f + rest * (0.69328293f + rest * (0.24221097f + rest * 0.05500893f));
  return V(I(power) + (I(rounded) << 23));
}

DEPTHCLI_INLINE V gelu(V x) { return x / (1.0f + exp2(x * (-2.3022082f - 0.1029432f * x * x))); }

void pack(const float* weights, const float* gains, const Packed& packed) {
  parallel(packed.outputs, kPanel, [&](int64_t begin, int64_t end) {
    for (int64_t output = begin; output < end; ++output) {
      const float* row = weights + output * packed.inputs;
      auto weight = [&](int64_t at) { return load(row + at) / load(gains + at); };
      pack_output(packed, output, weight, Band::least_scale(packed.inputs, weight));
    }
  });
}

template <bool kGelu>
void linear_rows(const Linear job, int64_t begin, int64_t end) {
  const int64_t inputs = job.weights.inputs, outputs = job.weights.outputs;
  Band band(inputs);
  for (int64_t top = begin; top < end; top += kBandRows) {
    const int64_t rows = smaller(kBandRows, end - top);
    for (int64_t row = 0; row < rows; ++row) {
      const float* x = job.x + (top + row) * inputs;
      band.take(row, [=](int64_t at) { return load(x + at) * load(job.gains + at); });
    }
    band.times(rows, job.weights, [=](int64_t row, int64_t at, V results) {
      const V y = results + load(job.bias + at);
      store(job.y + (top + row) * outputs + at, kGelu ? gelu(y) : y);
    });
  }
}

void linear(const Linear& job) {
  parallel(job.rows, kRows, [&](int64_t begin, int64_t end) {
    (job.gelu ? linear_rows<true> : linear_rows<false>)(job, begin, end);
  });
}

// One head's keys and values, packed as weights.
class Head {
 public:
  Head(int64_t tokens, int64_t stride)
      : tokens_(tokens), stride_(stride), padded_((tokens + kGroup - 1) / kGroup * kGroup) {}

  void take(const float* keys, const float* values) {
    float key_means[kGroup];
    average(keys, key_means), average(values, value_means_);
    for (int64_t token = 0; token < tokens_; ++token) {
      pack_output(keys_, token, [&](int64_t at) { return load(keys + token * stride_ + at) - load(key_means + at); });
    }
    for (int64_t first = 0; first < kGroup; first += kPanel) {
      for (int64_t token = 0; token < tokens_; ++token) {
        for (int64_t at = 0; at < kPanel; ++at) {
          transposed_[at * padded_ + token] = values[token * stride_ + first + at] - value_means_[first + at];
        }
      }
      for (int64_t channel = 0; channel < kPanel; ++channel) {
        pack_output(values_, first + channel, [&](int64_t at) { return load(&transposed_[channel * padded_ + at]); });
      }
    }
  }

  // For up to kQueries rows.
  void attend(const float* queries, int64_t rows, float* y, int64_t y_stride) {
    constexpr float kToBits = 1.44269504f / 8;  // log2(e) / sqrt(kGroup)
    const int64_t padded = padded_;
    float *const logits = &logits_[0], *const key_sums = keys_.sums, shares[kQueries];
    Range ranges[kQueries];
    for (int64_t row = 0; row < rows; ++row) {
      const float* query = queries + row * stride_;
      ranges[row] = quantise(kGroup, &quads_[row * kGroup / 4], [&](int64_t at) { return load(query + at) * kToBits; });
    }
    multiply(&quads_[0], rows, keys_, [&](int64_t row, int64_t at, V products) {
      store(logits + row * padded + at, ranges[row].step * products + ranges[row].low * load(key_sums + at));
    });
    for (int64_t row = 0; row < rows; ++row) {
      float* own = logits + row * padded;
      int32_t* bytes = &quads_[row * padded / 4];
      for (int64_t at = tokens_; at < padded; ++at) own[at] = -1e30f;
      V peaks[4] = {load(own), load(own), load(own), load(own)}, sum{};
      for (int64_t at = 0; at < padded; at += 4 * kLanes) {
        for (int part = 0; part < 4; ++part) peaks[part] = larger(peaks[part], load(own + at + part * kLanes));
      }
      const float offset = largest(larger(larger(peaks[0], peaks[1]), larger(peaks[2], peaks[3]))) - 7.99f;
      auto level = [&](int64_t at) {
        const V weight = exp2(load(own + at) - offset);
        sum += weight;
        return weight;
      };
      to_quads(padded, level, [&](int64_t at, I quads) { store(bytes + at, quads); });
      shares[row] = 1 / total(sum);
    }
    multiply(&quads_[0], rows, values_, [&](int64_t row, int64_t at, V products) {
      store(y + row * y_stride + at, shares[row] * products + load(value_means_ + at));
    });
  }

  static constexpr int64_t kQueries = 12;

 private:
  void average(const float* rows, float* means) const {
    V sums[kGroup / kLanes]{};
    for (int64_t token = 0; token < tokens_; ++token) {
      for (int part = 0; part < kGroup / kLanes; ++part) sums[part] += load(rows + token * stride_ + part * kLanes);
    }
    for (int part = 0; part < kGroup / kLanes; ++part) store(means + part * kLanes, sums[part] / float(tokens_));
  }

  const int64_t tokens_, stride_, padded_;
  const Zeros<int32_t> weights_{padded_ * kGroup / 2}, quads_{kQueries * padded_ / 4};
  const Zeros<float> numbers_{2 * (padded_ + kGroup)}, logits_{kQueries * padded_}, transposed_{kPanel * padded_};
  const Packed keys_{&weights_[0], &numbers_[0], &numbers_[padded_], kGroup, padded_};
  const Packed values_{&weights_[padded_ * kGroup / 4], &numbers_[2 * padded_], &numbers_[2 * padded_ + kGroup],
                       padded_, kGroup};
  float value_means_[kGroup];
};
static_assert(Head::kQueries % kRows == 0);

void attention(const Attention& job) {
  const int64_t width = job.heads * kGroup, bands = (job.tokens + Head::kQueries - 1) / Head::kQueries;
  parallel(job.batch * job.heads * bands, 4, [&](int64_t begin, int64_t end) {
    Head head(job.tokens, 3 * width);
    for (int64_t number = begin; number < end; ++number) {
      const int64_t image = number / bands / job.heads, column = number / bands % job.heads * kGroup;
      const int64_t top = number % bands * Head::kQueries;
      const float* queries = job.qkv + image * job.tokens * 3 * width + column;
      if (number == begin || top == 0) head.take(queries + width, queries + 2 * width);
      head.attend(queries + top * 3 * width, smaller(Head::kQueries, job.tokens - top),
                  job.y + (image * job.tokens + top) * width + column, width);
    }
  });
}

}  // namespace

#define DEPTHCLI_TEXT(name) #name
#define DEPTHCLI_NAME(name) DEPTHCLI_TEXT(name)
const Kernel DEPTHCLI_KERNEL{DEPTHCLI_NAME(DEPTHCLI_TARGET), pack, linear, attention};

}  // namespace depthcli::int8
