// Each output is summed in one fixed order, so the bits do not depend on the number of threads.
#include "layers.h"

#include "kernels.h"
#include "layers_tile.h"
#include "layers_winograd.h"

namespace depthcli::layers {
namespace {

bool comes_in_vectors(Offsets channels) {
  for (int64_t at = 0; at < channels.count; ++at) {
    if (at % kLanes && channels.at[at] != channels.at[at - 1] + 1) return false;
  }
  return channels.count % kLanes == 0;
}

// The tile after next, of a view.
template <int kPurpose = 0>
DEPTHCLI_INLINE void prefetch_ahead(const float* values, const Strided& view, int64_t line, int64_t first) {
  const int64_t end = smaller<int64_t>(first + 3 * kRows, view.pixels.count);
  for (int64_t pixel = first + 2 * kRows; pixel < end; pixel += Strided::kNeighbours) {
    const float* own = values + view.lines.at[line] + view.pixels.at[pixel];
    for (int64_t at = 0; at < view.footprint.count; ++at) prefetch<kPurpose>(own + view.footprint.at[at]);
  }
}

template <bool kInVectors>
void product_lines(const Product job, int64_t begin, int64_t end) {
  const int64_t pixels = job.from.pixels.count, outputs = job.to.channels.count;
  const int64_t *const inputs = job.from.channels.at, *const channels = job.to.channels.at;
  const Result result = job.result;
  for (int64_t line = begin; line < end; ++line) {
    for (int64_t first = 0; first < pixels; first += kRows) {
      const float* rows[kRows];
      int64_t places[kRows];
      for (int row = 0; row < kRows; ++row) {  // past the end, the last pixel stands in
        const int64_t pixel = smaller(first + row, pixels - 1);
        rows[row] = job.x + job.from.lines.at[line] + job.from.pixels.at[pixel];
        places[row] = job.to.lines.at[line] + job.to.pixels.at[pixel];
      }
      prefetch_ahead(job.x, job.from, line, first), prefetch_ahead<kToWrite>(result.y, job.to, line, first);
      if (result.skip && result.skip != result.y) prefetch_ahead(result.skip, job.to, line, first);
      for (int64_t output = 0; output < outputs; output += kColumns) {
        auto finish = [=, &places](int row, int column, V sums) __attribute__((always_inline)) {
          if (first + row >= pixels) return;
          const int64_t own = output + column;
          sums += load(result.bias + own);
          if constexpr (kInVectors) return keep(result, places[row] + channels[own], sums);
          for (int lane = 0; lane < kLanes && own + lane < outputs; ++lane) {
            const int64_t at = places[row] + channels[own + lane];
            const float value = result.skip ? sums[lane] + result.skip[at] : sums[lane];
            result.y[at] = result.relu ? larger(0.0f, value) : value;
          }
        };
        multiply(
            rows, [inputs](int64_t input) { return inputs[input]; },
            of_panels(job.weights, job.from.channels.count, output), outputs - output, finish);
      }
    }
  }
}

void product(const Product& job) {
  const auto lines = comes_in_vectors(job.to.channels) ? product_lines<true> : product_lines<false>;
  share_out(job.from.lines.count, 1, [&] { return [&](int64_t begin, int64_t end) { lines(job, begin, end); }; });
}

// A block of the result stays in the cache while a few inputs at a time are added to it, so that whichever matrix is
// large is read once, along a few of its rows at a time.
void thin_block(const ThinProduct job, int64_t top, int64_t bottom, int64_t left, int64_t right) {
  constexpr int64_t kShallow = 64, kDeep = 1024;
  const bool is_wide = job.columns > 4 * kPanel;
  const int64_t depth = is_wide ? kShallow : kDeep, step = job.to_next_input, columns = job.columns;
  V packed[kShallow][2];  // long rows tend to compete for one set of the cache
  for (int64_t input = 0; input < job.inputs; input += depth) {
    for (int64_t output = left; output < right; output += kColumns) {
      Columns weights{job.b + input * columns + output, smaller(depth, job.inputs - input), columns, kLanes};
      if (is_wide) {
        for (int64_t at = 0, second = right - output > kLanes ? kLanes : 0; at < weights.inputs; ++at) {
          const float* row = weights.first + at * columns;
          packed[at][0] = load(row), packed[at][1] = load(row + second);
        }
        weights.first = reinterpret_cast<const float*>(packed), weights.to_next_input = kColumns;
      }
      for (int64_t first = top; first < bottom; first += kRows) {
        const float* rows[kRows];
        for (int row = 0; row < kRows; ++row)
          rows[row] = job.a + smaller(first + row, bottom - 1) * job.to_next_row + input * step;
        float* const own = job.y + first * columns + output;
        auto add = [=, room = bottom - first](int row, int column, V values) {
          if (float* sum = own + row * columns + column; row < room) store(sum, input ? load(sum) + values : values);
        };
        multiply(
            rows, [step](int64_t at) { return at * step; }, weights, right - output, add);
      }
    }
  }
}

void thin_product(const ThinProduct& job) {
  constexpr int64_t kTall = 24, kWide = 2048;
  const int64_t down = parts_of(job.rows, kTall), across = parts_of(job.columns, kWide);
  share_out(down * across, 1, [&] {
    return [&](int64_t block, int64_t) {
      const int64_t top = block % down * kTall, left = block / down * kWide;
      thin_block(job, top, smaller(top + kTall, job.rows), left, smaller(left + kWide, job.columns));
    };
  });
}

void correlation_lines(const Correlation job, int64_t begin, int64_t end) {
  constexpr int kVectors = kLanes == 16 ? 2 : 4, kSpan = kVectors * kLanes, kPixels = 2;
  const int64_t step = job.groups * job.channels, before = job.count - 1 - job.below;
  const int64_t padded = ((job.width + job.count + kSpan + kPixels) / 16 | 1) * 16;
  // Each channel's run of columns, and then each column's inverse length.
  const Zeros<float> lefts{(job.channels + 1) * padded}, rights{(job.channels + 1) * padded};
  auto lay_out = [&](const float* features, float* planes) {
    transpose(features, step, job.width, job.channels, planes, padded);
    for (int64_t x = 0; x < job.width; x += kLanes) {
      V squares = V{} + job.epsilon;
      for (int64_t channel = 0; channel < job.channels; ++channel) {
        const V values = load(planes + channel * padded + x);
        squares += values * values;
      }
      store(planes + job.channels * padded + x, Lanes<V>::inverse_sqrt(squares));
    }
  };
  for (int64_t at = begin; at < end; ++at) {
    const int64_t start = at / job.groups * job.width * step + at % job.groups * job.channels;
    lay_out(job.left + start, &lefts[0]), lay_out(job.right + start, &rights[before]);
    for (int64_t x = 0; x < job.width; x += kPixels) {
      for (int64_t level = 0; level < job.count; level += kSpan) {
        V sums[kPixels][kVectors]{};
        const float *left = &lefts[x], *right = &rights[x + level];
        for (int64_t channel = 0; channel < job.channels; ++channel, left += padded, right += padded) {
          DEPTHCLI_UNROLL for (int pixel = 0; pixel < kPixels; ++pixel) {
            DEPTHCLI_UNROLL for (int v = 0; v < kVectors; ++v) sums[pixel][v] +=
                left[pixel] * load(right + pixel + v * kLanes);
          }
        }
        DEPTHCLI_UNROLL for (int pixel = 0; pixel < kPixels; ++pixel) {
          DEPTHCLI_UNROLL for (int v = 0; v < kVectors; ++v) {
            const V cosines = sums[pixel][v] * left[pixel] * load(right + pixel + v * kLanes);
            const int64_t room = x + pixel < job.width ? job.count - level - v * kLanes : 0;
            float* y = job.y + (at * job.width + x + pixel) * job.count + level + v * kLanes;
            if (room >= kLanes) store(y, cosines);
            else for (int lane = 0; lane < room; ++lane) y[lane] = cosines[lane];
          }
        }
      }
    }
  }
}

void correlation(const Correlation& job) {
  parallel(job.lines * job.groups, 1, [&](int64_t begin, int64_t end) { correlation_lines(job, begin, end); });
}

}  // namespace

const Kernel DEPTHCLI_KERNEL{product, thin_product, winograd, winograd_gradient, correlation};

}  // namespace depthcli::layers
