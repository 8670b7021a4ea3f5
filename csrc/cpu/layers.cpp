// Each output is summed in one fixed order, so the bits do not depend on the number of threads.
#include "layers.h"

#include "kernels.h"
#include "simd.h"

namespace depthcli::layers {
namespace {

using V = Vector<float>;
constexpr int kLanes = Lanes<V>::kCount, kRows = kLanes == 16 ? 12 : 6;

template <int kVectors>
using Tile = V[kRows][kVectors];

// Inlined, GCC 12 keeps some of its sums on the stack.
template <int kVectors, class Offset>
__attribute__((noinline)) void multiply_tile(const float* const* rows, Offset offset, int64_t inputs,
                                             const float* panels, Tile<kVectors>& tile) {
  V sums[kRows][kVectors];
  const float* own[kRows];
  DEPTHCLI_UNROLL for (int row = 0; row < kRows; ++row) {
    own[row] = rows[row];
    DEPTHCLI_UNROLL for (V& sum : sums[row]) sum = V{};
  }
  int64_t input = 0;
  do {
    V weights[kVectors];
    DEPTHCLI_UNROLL for (int v = 0; v < kVectors; ++v) {
      weights[v] = load(panels + (v * kLanes / kPanel * inputs + input) * kPanel + v * kLanes % kPanel);
    }
    const int64_t at = offset(input);
    DEPTHCLI_UNROLL for (int row = 0; row < kRows; ++row) {
      DEPTHCLI_UNROLL for (int v = 0; v < kVectors; ++v) sums[row][v] += own[row][at] * weights[v];
    }
  } while (++input < inputs);
  DEPTHCLI_UNROLL for (int row = 0; row < kRows; ++row) {
    DEPTHCLI_UNROLL for (int v = 0; v < kVectors; ++v) tile[row][v] = sums[row][v];
  }
}

// Calls finish(row, output, sums) for a whole tile of rows.
template <class Offset, class Finish>
DEPTHCLI_INLINE void multiply(const float* const* rows, Offset offset, int64_t inputs, const float* weights,
                              int64_t outputs, Finish finish) {
  auto columns = [&](int64_t output, auto& tile) {
    constexpr int kVectors = sizeof(tile[0]) / sizeof(V);
    multiply_tile<kVectors>(rows, offset, inputs, weights + (output - output % kPanel) * inputs + output % kPanel,
                            tile);
    DEPTHCLI_UNROLL for (int row = 0; row < kRows; ++row) {
      DEPTHCLI_UNROLL for (int v = 0; v < kVectors; ++v) finish(row, output + v * kLanes, tile[row][v]);
    }
  };
  for (int64_t output = 0; output < outputs; output += 2 * kLanes) {
    if (outputs - output > kLanes) {
      Tile<2> tile;
      columns(output, tile);
    } else {
      Tile<1> tile;
      columns(output, tile);
    }
  }
}

DEPTHCLI_INLINE void keep(const Result& result, int64_t at, V values) {
  if (result.skip) values += load(result.skip + at);
  store(result.y + at, result.relu ? larger(V{}, values) : values);
}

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
      for (int row = 0; row < kRows; ++row) {  // past the end, the last pixel is done again
        const int64_t pixel = smaller(first + row, pixels - 1);
        rows[row] = job.x + job.from.lines.at[line] + job.from.pixels.at[pixel];
        places[row] = job.to.lines.at[line] + job.to.pixels.at[pixel];
      }
      prefetch_ahead(job.x, job.from, line, first), prefetch_ahead<kToWrite>(result.y, job.to, line, first);
      if (result.skip) prefetch_ahead(result.skip, job.to, line, first);
      auto finish = [&](int row, int64_t output, V sums) __attribute__((always_inline)) {
        sums += load(result.bias + output);
        if constexpr (kInVectors) return keep(result, places[row] + channels[output], sums);
        for (int lane = 0; lane < kLanes && output + lane < outputs; ++lane) {
          const int64_t at = places[row] + channels[output + lane];
          const float value = result.skip ? sums[lane] + result.skip[at] : sums[lane];
          result.y[at] = result.relu ? larger(0.0f, value) : value;
        }
      };
      multiply(
          rows, [inputs](int64_t input) { return inputs[input]; }, job.from.channels.count, job.weights, outputs,
          finish);
    }
  }
}

void product(const Product& job) {
  const auto lines = comes_in_vectors(job.to.channels) ? product_lines<true> : product_lines<false>;
  share_out(job.from.lines.count, 1, [&] { return [&](int64_t begin, int64_t end) { lines(job, begin, end); }; });
}

// Winograd's F(4×4, 3×3), after Lavin and Gray (2016): 36 products for a tile of 16 pixels, in place of 144.
// Along the levels of a volume it convolves directly. F(4×4, 5×5) takes 64 in place of 400.
// Six points are 0, ±1, ±2 and infinity; eight have ±1/2 too.
constexpr int kSide = 4;

DEPTHCLI_INLINE void to_points(V (&x)[6]) {
  const V a = x[4] - 4.0f * x[2], b = x[3] - 4.0f * x[1], c = x[4] - x[2], d = x[3] - x[1];
  x[0] = 4.0f * (x[0] - x[2]) + c, x[5] = x[5] - x[3] - 4.0f * d;
  x[1] = a + b, x[2] = a - b, x[3] = c + 2.0f * d, x[4] = c - 2.0f * d;
}

DEPTHCLI_INLINE void to_points(V (&x)[8]) {
  const V a = x[2] + x[6] - 4.25f * x[4], b = x[1] + x[5] - 4.25f * x[3];
  const V c = x[6] + 0.25f * x[2] - 1.25f * x[4], d = 0.5f * x[1] - 2.5f * x[3] + 2.0f * x[5];
  const V e = x[6] + 4.0f * x[2] - 5.0f * x[4], f = 2.0f * x[1] - 2.5f * x[3] + 0.5f * x[5];
  x[0] = x[6] - x[0] + 5.25f * (x[2] - x[4]), x[7] = x[7] - x[1] + 5.25f * (x[3] - x[5]);
  x[1] = a + b, x[2] = a - b, x[3] = c + d, x[4] = c - d, x[5] = e + f, x[6] = e - f;
}

// Leaves the pixels in the first four.
DEPTHCLI_INLINE void from_points(V (&x)[6]) {
  const V a = x[1] + x[2], b = x[1] - x[2], c = x[3] + x[4], d = x[3] - x[4];
  x[0] += a + c, x[1] = b + 2.0f * d, x[2] = a + 4.0f * c, x[3] = b + 8.0f * d + x[5];
}

DEPTHCLI_INLINE void from_points(V (&x)[8]) {
  const V a = x[1] + x[2], b = x[1] - x[2], c = x[3] + x[4], d = x[3] - x[4], e = x[5] + x[6], f = x[5] - x[6];
  x[0] += a + c + e, x[1] = b + 2.0f * d + 0.5f * f, x[2] = a + 4.0f * c + 0.25f * e;
  x[3] = b + 8.0f * d + 0.125f * f + x[7];
}

// The transpose of from_points, for gradients. It takes the pixels from the first four.
DEPTHCLI_INLINE void back_to_points(V (&x)[6]) {
  const V a = x[0] + x[2], b = x[1] + x[3], c = x[0] + 4.0f * x[2], d = x[1] + 4.0f * x[3];
  x[5] = x[3], x[1] = a + b, x[2] = a - b, x[3] = c + 2.0f * d, x[4] = c - 2.0f * d;
}

DEPTHCLI_INLINE void back_to_points(V (&x)[8]) {
  const V a = x[0] + x[2], b = x[1] + x[3], c = x[0] + 4.0f * x[2], d = 2.0f * x[1] + 8.0f * x[3];
  const V e = x[0] + 0.25f * x[2], f = 0.5f * x[1] + 0.125f * x[3];
  x[7] = x[3], x[1] = a + b, x[2] = a - b, x[3] = c + d, x[4] = c - d, x[5] = e + f, x[6] = e - f;
}

// Some tiles that follow each other: as many as make long enough products, and stay in the cache.
template <int kPoints>
class Strip {
 public:
  static int64_t count(const Tiled& job) { return (tile_count(job) + tiles_for(job) - 1) / tiles_for(job); }

  explicit Strip(const Tiled& job) : job_(job) {
    for (int64_t row = 0; row < rows_; ++row) {
      const int64_t real = smaller(row, tiles_for(job) * job.levels - 1);
      starts_[row] = real / job.levels * slot_ + real % job.levels * job.inputs;
    }
  }

  void convolve(int64_t strip, const float* weights, const Result& result) {
    const int64_t tiles = read_strip(strip), inputs = job_.taps * job_.inputs, outputs = job_.outputs;
    for (int point = 0; point < kPoints * kPoints; ++point) {
      for (int64_t first = 0; first < tiles * job_.levels; first += kRows) {
        prefetch_inputs(point, first), prefetch_outputs<kToWrite>(result.y, point, first);
        if (result.skip) prefetch_outputs(result.skip, point, first);
        const float* rows[kRows];
        for (int row = 0; row < kRows; ++row) rows[row] = &points_[point * point_stride_ + starts_[first + row]];
        float* const sums = &sums_[point * sum_stride_ + first * outputs];
        multiply(
            rows, [](int64_t input) { return input; }, inputs, weights + point * inputs * outputs, outputs,
            [=](int row, int64_t output, V values) { store(sums + row * outputs + output, values); });
      }
    }
    for (int64_t tile = 0; tile < tiles; ++tile) write(place(strip, tile), &sums_[tile * job_.levels * outputs], result);
  }

  void add_gradient(int64_t strip, const float* upstream, float* gradient) {
    const int64_t tiles = read_strip(strip), inputs = job_.taps * job_.inputs, outputs = job_.outputs;
    const int64_t cells = tiles * job_.levels, *const starts = &starts_[0];
    for (int64_t tile = 0; tile < tiles; ++tile)
      read_upstream(place(strip, tile), upstream, &sums_[tile * job_.levels * kPanel], cells);
    for (int point = 0; point < kPoints * kPoints; ++point) {
      for (int64_t first = 0; first < inputs; first += kRows) {
        const float* rows[kRows];
        for (int row = 0; row < kRows; ++row)
          rows[row] = &points_[point * point_stride_ + smaller(first + row, inputs - 1)];
        float* const sums = gradient + (point * inputs + first) * outputs;
        auto add = [=](int row, int64_t output, V values) {
          prefetch<kToWrite>(sums + (kRows + row) * outputs + output);
          if (float* sum = sums + row * outputs + output; first + row < inputs) store(sum, load(sum) + values);
        };
        multiply(
            rows, [=](int64_t cell) { return starts[cell]; }, cells, &sums_[point * sum_stride_], outputs, add);
      }
    }
  }

 private:
  static constexpr int64_t kStripRows = 24, kWideRows = 84, kWide = 128 * 128;

  struct Place {
    int64_t image, top, left;
  };

  // A wide layer's weights fit in no cache, so it pays to read them seldom.
  static int64_t tiles_for(const Tiled& job) {
    return larger<int64_t>(1, (job.inputs * job.outputs > kWide ? kWideRows : kStripRows) / job.levels);
  }
  static int64_t tiles_along(int64_t pixels) { return (pixels + kSide - 1) / kSide; }
  static int64_t tile_count(const Tiled& job) { return job.batch * tiles_along(job.height) * tiles_along(job.width); }

  Place place(int64_t strip, int64_t tile) const {
    const int64_t at = strip * tiles_for(job_) + tile, across = tiles_along(job_.width), down = tiles_along(job_.height);
    return {at / across / down, at / across % down * kSide, at % across * kSide};
  }

  // Returns how many tiles it has.
  int64_t read_strip(int64_t strip) {
    const int64_t tiles = smaller(tiles_for(job_), tile_count(job_) - strip * tiles_for(job_));
    const int64_t padding = job_.padding;
    for (int64_t tile = 0, cell = 0; tile < tiles; ++tile) {
      const Place own = place(strip, tile), next = place(strip + 1, tile);
      read(own, &points_[margin_ + tile * slot_]);
      const int64_t to = (own.image * job_.height + own.top) * job_.width + own.left;
      const int64_t from = (next.image * job_.x_height + next.top - padding) * job_.x_width + next.left - padding;
      for (int64_t level = 0; level < job_.levels; ++level, ++cell) {
        own_outputs_[cell] = (to * job_.levels + level) * job_.outputs;
        next_inputs_[cell] = (from * job_.levels + level) * job_.inputs;
      }
    }
    return tiles;
  }

  // Memory is idle during the products, so each point's fetches one pixel of some tiles of the next strip.
  DEPTHCLI_INLINE void prefetch_inputs(int point, int64_t first) const {
    const int down = point / kPoints, across = point % kPoints;
    if (across < kPoints - kSide) return;  // the tile before has these
    const float* x = job_.x + (down * job_.x_width + across) * job_.levels * job_.inputs;
    for (int row = 0; row < kRows; ++row) prefetch(x + next_inputs_[first + row], job_.inputs);
  }

  template <int kPurpose = 0>
  DEPTHCLI_INLINE void prefetch_outputs(const float* maps, int point, int64_t first) const {
    const int down = point / kPoints - (kPoints - kSide), across = point % kPoints;
    if (down < 0 || across >= kSide) return;
    const float* y = maps + (down * job_.width + across) * job_.levels * job_.outputs;
    for (int row = 0; row < kRows; ++row) prefetch<kPurpose>(y + own_outputs_[first + row], job_.outputs);
  }

  // A pixel's numbers, which are zeros outside the image.
  const float* pixel(const float* maps, int64_t height, int64_t width, int64_t run, Place at) const {
    const bool inside = at.top >= 0 && at.top < height && at.left >= 0 && at.left < width;
    return inside ? maps + ((at.image * height + at.top) * width + at.left) * run : &outside_[0];
  }

  void read(Place tile, float* points) const {
    const int64_t run = job_.levels * job_.inputs, stride = point_stride_;
    const float* pixels[kPoints][kPoints];
    for (int row = 0; row < kPoints; ++row) {
      for (int column = 0; column < kPoints; ++column)
        pixels[row][column] = pixel(job_.x, job_.x_height, job_.x_width, run,
                                    {tile.image, tile.top + row - job_.padding, tile.left + column - job_.padding});
    }
    for (int64_t at = 0; at < run; at += kLanes) {
      V halfway[kPoints][kPoints];
      DEPTHCLI_UNROLL for (int column = 0; column < kPoints; ++column) {
        V values[kPoints];
        DEPTHCLI_UNROLL for (int row = 0; row < kPoints; ++row) values[row] = load(pixels[row][column] + at);
        to_points(values);
        DEPTHCLI_UNROLL for (int row = 0; row < kPoints; ++row) halfway[row][column] = values[row];
      }
      float* point = points + at;
      DEPTHCLI_UNROLL for (auto& values : halfway) {
        to_points(values);
        DEPTHCLI_UNROLL for (V value : values) store(point, value), point += stride;
      }
    }
  }

  // Each point's part is laid out as weights are, with the strip's `cells` for inputs.
  void read_upstream(Place tile, const float* upstream, float* points, int64_t cells) const {
    const int64_t outputs = job_.outputs, stride = sum_stride_;
    const float* pixels[kSide][kSide];
    for (int row = 0; row < kSide; ++row) {
      for (int column = 0; column < kSide; ++column)
        pixels[row][column] = pixel(upstream, job_.height, job_.width, job_.levels * outputs,
                                    {tile.image, tile.top + row, tile.left + column});
    }
    for (int64_t level = 0, at = 0; level < job_.levels; ++level) {
      for (int64_t output = 0; output < outputs; output += kLanes, at += kLanes) {
        V halfway[kPoints][kPoints];
        DEPTHCLI_UNROLL for (int column = 0; column < kSide; ++column) {
          V values[kPoints];
          DEPTHCLI_UNROLL for (int row = 0; row < kSide; ++row) values[row] = load(pixels[row][column] + at);
          back_to_points(values);
          DEPTHCLI_UNROLL for (int row = 0; row < kPoints; ++row) halfway[row][column] = values[row];
        }
        float* point = points + (output / kPanel * cells + level) * kPanel + output % kPanel;
        DEPTHCLI_UNROLL for (auto& values : halfway) {
          back_to_points(values);
          DEPTHCLI_UNROLL for (V value : values) store(point, value), point += stride;
        }
      }
    }
  }

  void write(Place tile, const float* sums, const Result result) const {
    const int64_t run = job_.levels * job_.outputs, stride = sum_stride_, width = job_.width, outputs = job_.outputs;
    const int64_t rows = job_.height - tile.top, columns = width - tile.left;
    const int64_t corner = ((tile.image * job_.height + tile.top) * width + tile.left) * run;
    for (int64_t at = 0, output = 0; at < run; at += kLanes, output = output + kLanes < outputs ? output + kLanes : 0) {
      V halfway[kSide][kPoints];
      const float* point = sums + at;
      DEPTHCLI_UNROLL for (int row = 0; row < kPoints; ++row) {
        V values[kPoints];
        DEPTHCLI_UNROLL for (V& value : values) value = load(point), point += stride;
        if (row == 1) values[1] += load(result.bias + output);  // this point reaches every pixel once
        from_points(values);
        DEPTHCLI_UNROLL for (int column = 0; column < kSide; ++column) halfway[column][row] = values[column];
      }
      DEPTHCLI_UNROLL for (int column = 0; column < kSide; ++column) {
        from_points(halfway[column]);
        DEPTHCLI_UNROLL for (int row = 0; row < kSide; ++row) {
          if (row < rows && column < columns)
            keep(result, corner + (row * width + column) * run + at, halfway[column][row]);
        }
      }
    }
  }

  const Tiled job_;
  // A level of zeros lies before and after each tile's levels.
  const int64_t margin_ = job_.taps / 2 * job_.inputs, slot_ = job_.levels * job_.inputs + margin_;
  const int64_t rows_ = (tiles_for(job_) * job_.levels + kRows - 1) / kRows * kRows;
  // An odd number of cache lines apart, or all the points would compete for one set of the cache.
  const int64_t point_stride_ = ((tiles_for(job_) * slot_ + margin_ + 15) / 16 | 1) * 16;
  const int64_t sum_stride_ = (rows_ * job_.outputs / 16 | 1) * 16;
  const Zeros<float> points_{kPoints * kPoints * point_stride_}, sums_{kPoints * kPoints * sum_stride_},
      outside_{job_.levels * larger(job_.inputs, job_.outputs)};
  const Zeros<int64_t> starts_{rows_}, next_inputs_{rows_}, own_outputs_{rows_};
};

template <class Strip>
void convolve_strips(const Winograd& job) {
  share_out(Strip::count(job), 1, [&] {
    return [&, strip = Strip(job)](int64_t at, int64_t) mutable { strip.convolve(at, job.weights, job.result); };
  });
}

void winograd(const Winograd& job) { (job.points == 64 ? convolve_strips<Strip<8>> : convolve_strips<Strip<6>>)(job); }

template <class Strip>
void add_gradients(const WinogradGradient& job) {
  const int64_t strips = Strip::count(job), size = job.points * job.taps * job.inputs * job.outputs;
  parallel(job.parts, 1, [&](int64_t begin, int64_t end) {
    Strip strip(job);
    for (int64_t part = begin; part < end; ++part) {
      for (int64_t at = part * strips / job.parts; at < (part + 1) * strips / job.parts; ++at)
        strip.add_gradient(at, job.upstream, job.sums + part * size);
    }
  });
}

void winograd_gradient(const WinogradGradient& job) {
  (job.points == 64 ? add_gradients<Strip<8>> : add_gradients<Strip<6>>)(job);
}

void correlation_lines(const Correlation job, int64_t begin, int64_t end) {
  constexpr int kVectors = kLanes == 16 ? 2 : 4, kSpan = kVectors * kLanes, kPixels = 2;
  const int64_t step = job.groups * job.channels, before = job.count - 1 - job.below;
  const int64_t padded = ((job.width + job.count + kSpan + kPixels) / 16 | 1) * 16;
  // Each channel's run of columns, and then each column's inverse length.
  const Zeros<float> lefts{(job.channels + 1) * padded}, rights{(job.channels + 1) * padded};
  auto transpose = [&](const float* features, float* planes) {
    for (int64_t x = 0; x < job.width; ++x) {
      for (int64_t channel = 0; channel < job.channels; ++channel)
        planes[channel * padded + x] = features[x * step + channel];
    }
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
    transpose(job.left + start, &lefts[0]), transpose(job.right + start, &rights[before]);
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

const Kernel DEPTHCLI_KERNEL{product, winograd, winograd_gradient, correlation};

}  // namespace depthcli::layers
