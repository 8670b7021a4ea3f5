// Winograd's F(6×6, 3×3), after Lavin and Gray (2016): 64 products for a tile of 36 pixels, in place of 324.
// F(6×6, 5×5) takes 100 in place of 900. Along the levels of a volume it convolves directly.
#pragma once

#include "kernels.h"
#include "layers_tile.h"
#include "toom_cook.h"

namespace depthcli::layers {
namespace {

enum class Purpose { kResults, kGradient };

// The images of a batch stand one below another, with their padding between them, so few tiles are part empty.
class Tiling {
 public:
  struct Place {
    int64_t top, left;
  };

  Tiling(const Tiled& job, Purpose purpose) : job_(job), most_tiles_(tiles_of_a_strip(purpose)) {}

  int64_t strips() const { return parts_of(count_, most_tiles_); }
  int64_t most_tiles() const { return most_tiles_; }
  int64_t tiles(int64_t strip) const { return smaller(most_tiles_, count_ - strip * most_tiles_); }

  Place place(int64_t strip, int64_t tile) const {
    const int64_t at = strip * most_tiles_ + tile;
    return {at / across_ * kSide, at % across_ * kSide};
  }

  // The row's number in a batch of maps that are `height` tall, or -1 if it is padding.
  int64_t row(int64_t stacked, int64_t height) const {
    const int64_t image = stacked / pitch_, own = stacked % pitch_;
    return stacked >= 0 && image < job_.batch && own < height ? image * height + own : -1;
  }

 private:
  // Few enough to stay in the cache, and if possible whole runs of kRows. It pays to take more where that spares
  // reading a wide layer's weights, or adding to a gradient. An even number of strips keeps two threads busy.
  int64_t tiles_of_a_strip(Purpose purpose) const {
    const int64_t rows = purpose == Purpose::kGradient || job_.inputs * job_.outputs > 128 * 128 ? 60 : 2 * kRows;
    int64_t tiles = parts_of(rows, job_.levels);
    while (tiles * job_.levels % kRows && (tiles + 1) * job_.levels <= rows + 6 * kRows) ++tiles;
    return parts_of(count_, rounded_up(parts_of(count_, tiles), 2));
  }

  const Tiled job_;
  const int64_t pitch_ = job_.x_height + job_.padding, across_ = parts_of(job_.width, kSide);
  const int64_t count_ = across_ * parts_of((job_.batch - 1) * pitch_ + job_.height, kSide);
  const int64_t most_tiles_;
};

// One thread's working memory, for some tiles that follow each other.
template <int kPoints>
class Strip {
 public:
  Strip(const Tiled& job, Purpose purpose)
      : job_(job), tiling_(job, purpose),
        points_start_((purpose == Purpose::kGradient ? kPoints * kPoints : 1) * stride_) {
    for (int64_t row = 0; row < rows_; ++row) {
      const int64_t real = smaller(row, tiling_.most_tiles() * job.levels - 1);
      starts_[row] = real / job.levels * slot_ + real % job.levels * job.inputs;
    }
  }

  void convolve(int64_t strip, const float* weights, const Result& result) const {
    const int64_t tiles = tiling_.tiles(strip), inputs = job_.taps * job_.inputs, outputs = job_.outputs;
    const int64_t cells = tiles * job_.levels;
    read_strip(strip), clear_margins(strip), find_outputs(strip);
    for (int point = 0; point < kPoints * kPoints; ++point) {
      for (int64_t output = 0; output < outputs; output += kColumns) {
        const Columns columns = of_panels(weights + point * inputs * outputs, inputs, output);
        for (int64_t first = 0; first < cells; first += kRows) {
          prefetch_outputs<kToWrite>(result.y + output, point, first);
          if (result.skip) prefetch_outputs(result.skip + output, point, first);
          const float* rows[kRows];
          for (int row = 0; row < kRows; ++row) rows[row] = points(point) + starts_[first + row];
          float* const own = sums(point) + first * outputs + output;
          auto put = [=](int row, int column, V values) { store(own + row * outputs + column, values); };
          multiply(
              rows, [](int64_t input) { return input; }, columns, outputs - output, put);
        }
      }
    }
    for (int64_t tile = 0; tile < tiles; ++tile)
      write(tiling_.place(strip, tile), sums(0) + tile * job_.levels * outputs, result);
  }

  void add_gradient(int64_t strip, const float* upstream, float* gradient, bool is_first) const {
    const int64_t tiles = tiling_.tiles(strip), inputs = job_.taps * job_.inputs, outputs = job_.outputs;
    const int64_t cells = tiles * job_.levels, *const starts = &starts_[0];
    read_strip(strip);
    for (int64_t tile = 0; tile < tiles; ++tile)
      read_upstream(tiling_.place(strip, tile), upstream, sums(0) + tile * job_.levels * kPanel, cells);
    for (int point = 0; point < kPoints * kPoints; ++point) {
      for (int64_t first = 0; first < inputs; first += kRows) {
        const float* rows[kRows];
        for (int row = 0; row < kRows; ++row) rows[row] = points(point) + smaller(first + row, inputs - 1);
        for (int64_t output = 0; output < outputs; output += kColumns) {
          float* const own = gradient + (point * inputs + first) * outputs + output;
          auto add = [=, room = inputs - first](int row, int column, V values) {
            float* const sum = own + row * outputs + column;
            prefetch<kToWrite>(sum + kRows * outputs);
            if (row < room) store(sum, is_first ? values : load(sum) + values);
          };
          multiply(
              rows, [=](int64_t cell) { return starts[cell]; }, of_panels(sums(point), cells, output), outputs - output,
              add);
        }
      }
    }
  }

 private:
  using Place = Tiling::Place;

  // Outside gradients, a point's sums replace the inputs of the point before, which are still in the cache.
  float* sums(int point) const { return &memory_[point * stride_]; }
  float* points(int point) const { return &memory_[points_start_ + point * stride_]; }

  void read_strip(int64_t strip) const {
    for (int64_t tile = 0; tile < tiling_.tiles(strip); ++tile)
      read(tiling_.place(strip, tile), points(0) + margin_ + tile * slot_);
  }

  // The last strip's sums were written over them.
  void clear_margins(int64_t strip) const {
    for (int point = 0; margin_ && point < kPoints * kPoints; ++point) {
      for (int64_t tile = 0; tile <= tiling_.tiles(strip); ++tile) {
        for (int64_t at = 0; at < margin_; ++at) points(point)[tile * slot_ + at] = 0;
      }
    }
  }

  void find_outputs(int64_t strip) const {
    for (int64_t tile = 0, cell = 0; tile < tiling_.tiles(strip); ++tile) {
      const Place own = tiling_.place(strip, tile);
      const int64_t corner = tiling_.row(own.top, job_.height) * job_.width + own.left;
      for (int64_t level = 0; level < job_.levels; ++level, ++cell)
        corners_[cell] = (corner * job_.levels + level) * job_.outputs;
    }
  }

  // Memory is idle during the products, so each point's fetches one pixel of some tiles.
  template <int kPurpose = 0>
  DEPTHCLI_INLINE void prefetch_outputs(const float* maps, int point, int64_t first) const {
    const int down = point / kPoints - (kPoints - kSide), across = point % kPoints;
    if (down < 0 || across >= kSide) return;
    const float* y = maps + (down * job_.width + across) * job_.levels * job_.outputs;
    DEPTHCLI_UNROLL for (int row = 0; row < kRows; ++row) prefetch<kPurpose>(y + corners_[first + row], kColumns);
  }

  // Each pixel's numbers, which are zeros outside the images.
  template <int kCount>
  void find(const float* maps, int64_t height, int64_t width, int64_t run, Place corner,
            const float* (&pixels)[kCount][kCount]) const {
    for (int down = 0; down < kCount; ++down) {
      const int64_t row = tiling_.row(corner.top + down, height);
      DEPTHCLI_UNROLL for (int across = 0; across < kCount; ++across) {
        const int64_t column = corner.left + across;
        const bool is_inside = row >= 0 && column >= 0 && column < width;
        pixels[down][across] = is_inside ? maps + (row * width + column) * run : &outside_[0];
      }
    }
  }

  // Transforms down the columns, then along the rows.
  template <int kCount, class Transform>
  DEPTHCLI_INLINE void spread(const float* const (&pixels)[kCount][kCount], int64_t at, float* point,
                              Transform transform) const {
    V halfway[kPoints][kCount];
    const int64_t stride = stride_;
    DEPTHCLI_KEEP_LOOP for (int column = 0; column < kCount; ++column) {
      V values[kCount], found[kPoints];
      DEPTHCLI_UNROLL for (int row = 0; row < kCount; ++row) values[row] = load(pixels[row][column] + at);
      transform(values, found);
      DEPTHCLI_UNROLL for (int row = 0; row < kPoints; ++row) halfway[row][column] = found[row];
    }
    DEPTHCLI_KEEP_LOOP for (const auto& values : halfway) {
      V found[kPoints];
      transform(values, found);
      DEPTHCLI_UNROLL for (V value : found) store(point, value), point += stride;
    }
  }

  void read(Place tile, float* points) const {
    const int64_t run = job_.levels * job_.inputs;
    const float* pixels[kPoints][kPoints];
    find(job_.x, job_.x_height, job_.x_width, run, {tile.top - job_.padding, tile.left - job_.padding}, pixels);
    for (int64_t at = 0; at < run; at += kLanes)
      spread(pixels, at, points + at, [](auto& x, auto& found) { to_points(x, found); });
  }

  // Each point's part is laid out as weights are, with the strip's `cells` for inputs.
  void read_upstream(Place tile, const float* upstream, float* points, int64_t cells) const {
    const float* pixels[kSide][kSide];
    find(upstream, job_.height, job_.width, job_.levels * job_.outputs, tile, pixels);
    for (int64_t level = 0, at = 0; level < job_.levels; ++level) {
      for (int64_t output = 0; output < job_.outputs; output += kLanes, at += kLanes)
        spread(pixels, at, points + (output / kPanel * cells + level) * kPanel + output % kPanel,
               [](auto& y, auto& found) { back_to_points(y, found); });
    }
  }

  void write(Place tile, const float* sums, const Result result) const {
    const int64_t run = job_.levels * job_.outputs, stride = stride_, outputs = job_.outputs;
    const int64_t columns = job_.width - tile.left;
    int64_t starts[kSide];
    for (int down = 0; down < kSide; ++down)
      starts[down] = (tiling_.row(tile.top + down, job_.height) * job_.width + tile.left) * run;
    for (int64_t at = 0, output = 0; at < run; at += kLanes, output = output + kLanes < outputs ? output + kLanes : 0) {
      V halfway[kSide][kPoints];
      DEPTHCLI_KEEP_LOOP for (int column = 0; column < kPoints; ++column) {
        V values[kPoints], found[kSide];
        const float* point = sums + at + column * stride;
        DEPTHCLI_UNROLL for (V& value : values) value = load(point), point += kPoints * stride;
        from_points(values, found);
        DEPTHCLI_UNROLL for (int row = 0; row < kSide; ++row) halfway[row][column] = found[row];
      }
      const V bias = load(result.bias + output);
      DEPTHCLI_KEEP_LOOP for (int row = 0; row < kSide; ++row) {
        if (starts[row] < 0) continue;
        V found[kSide];
        from_points(halfway[row], found);
        DEPTHCLI_UNROLL for (int column = 0; column < kSide; ++column) {
          if (column < columns) keep(result, starts[row] + column * run + at, found[column] + bias);
        }
      }
    }
  }

  const Tiled job_;
  const Tiling tiling_;
  // A level of zeros lies before and after each tile's levels.
  const int64_t margin_ = job_.taps / 2 * job_.inputs, slot_ = job_.levels * job_.inputs + margin_;
  const int64_t rows_ = rounded_up(tiling_.most_tiles() * job_.levels, kRows);
  // An odd number of cache lines apart, or all the points would compete for one set of the cache.
  const int64_t stride_ = rounded_up(larger(tiling_.most_tiles() * slot_ + margin_, rows_ * job_.outputs), 16) | 16;
  const int64_t points_start_;
  const Zeros<float> memory_{points_start_ + kPoints * kPoints * stride_};
  const Zeros<float> outside_{job_.levels * larger(job_.inputs, job_.outputs)};
  const Zeros<int64_t> starts_{rows_}, corners_{rows_};
};

template <class Strip>
void convolve_strips(const Winograd& job) {
  share_out(Tiling(job, Purpose::kResults).strips(), 1, [&] {
    return [&, strip = Strip(job, Purpose::kResults)](int64_t at, int64_t) {
      strip.convolve(at, job.weights, job.result);
    };
  });
}

void winograd(const Winograd& job) {
  (job.points == 64 ? convolve_strips<Strip<8>> : convolve_strips<Strip<10>>)(job);
}

template <class Strip>
void add_gradients(const WinogradGradient& job) {
  const int64_t strips = Tiling(job, Purpose::kGradient).strips();
  const int64_t size = job.points * job.taps * job.inputs * job.outputs;
  parallel(job.parts, 1, [&](int64_t begin, int64_t end) {
    const Strip strip(job, Purpose::kGradient);
    for (int64_t part = begin; part < end; ++part) {
      const int64_t first = part * strips / job.parts, last = (part + 1) * strips / job.parts;
      float* const sums = job.sums + part * size;
      if (first == last) memset(sums, 0, size * sizeof(float));
      for (int64_t at = first; at < last; ++at) strip.add_gradient(at, job.upstream, sums, at == first);
    }
  });
}

void winograd_gradient(const WinogradGradient& job) {
  (job.points == 64 ? add_gradients<Strip<8>> : add_gradients<Strip<10>>)(job);
}

}  // namespace
}  // namespace depthcli::layers
