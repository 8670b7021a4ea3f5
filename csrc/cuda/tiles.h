// Walks a job over the batch in tiles, one thread block to a tile.
//
// A kernel here is a series of `block.each_thread(...)` phases with a barrier after each. On the
// GPU the threads run at once; cpu/emulated_cuda.cpp runs the same phases in a loop, so that tests
// reach this indexing on any machine.
#pragma once

#include "../jobs.h"

namespace depthcli {
inline namespace DEPTHCLI_TARGET {

constexpr int kThreads = 256, kTileWidth = 64, kTileHeight = 16;
constexpr int kTilePixels = kTileWidth * kTileHeight;
static_assert(kTilePixels % kThreads == 0 && kTileWidth + kTileHeight <= kThreads);

DEPTHCLI_INLINE int64_t divide_up(int64_t count, int64_t size) { return (count + size - 1) / size; }

DEPTHCLI_INLINE int64_t tile_count(const Task& task) {
  return task.batch * divide_up(task.height, kTileHeight) * divide_up(task.width, kTileWidth);
}

template <class Real>
struct Pixel {
  using V = Real;

  int64_t image, index, down;
  Real u, v;
  bool inside, inner;

  template <class T>
  DEPTHCLI_INLINE T load(const T* plane) const {
    return plane[index];
  }

  template <class T>
  DEPTHCLI_INLINE Stencil<T> stencil(const T* plane) const {
    return {plane[index], plane[index + inner], plane[index + (inner ? down : 0)]};
  }

  template <class T>
  DEPTHCLI_INLINE void store(T* plane, T value) const {
    plane[index] = value;
  }
};

// Adds every thread's sums into thread 0's, in a fixed order.
template <class Block, class Real>
DEPTHCLI_INLINE void add_across_threads(const Block& block, Real (&sums)[kSumCount][kThreads]) {
  for (int half = kThreads / 2; half > 0; half /= 2) {
    block.each_thread([&](int thread) {
      if (thread >= half) return;
      for (int which = 0; which < kSumCount; ++which) sums[which][thread] += sums[which][thread + half];
    });
  }
}

// Each pixel leaves its gradients in shared memory and then gathers its own, so no atomics are needed.
template <class Job>
struct TileKernel {
  using Real = typename Job::Real;

  struct Shared {
    Real here[kTileHeight][kTileWidth], error[kTileHeight][kTileWidth];
    Real from_left[kTileHeight][kTileWidth + 1], from_above[kTileHeight + 1][kTileWidth];
    Real sums[kSumCount][kThreads];
  };

  Job job;

  template <class Block>
  DEPTHCLI_INLINE void operator()(const Block& block, Shared& shared) const {
    const int height = job.task.height, width = job.task.width;
    const unsigned across = divide_up(width, kTileWidth), down = divide_up(height, kTileHeight);
    const int left = block.index % across * kTileWidth, top = block.index / across % down * kTileHeight;
    const int64_t image = block.index / across / down;
    const Camera<Real> camera = job.camera(image);

    // Rows and columns count from the tile's corner; -1 is the halo.
    auto pixel_at = [&](int row, int column) {
      const int x = left + column, y = top + row;
      return Pixel<Real>{image, int64_t{y} * width + x, width, Real(x), Real(y),
                         x >= 0 && y >= 0 && x < width && y < height, x < width - 1 && y < height - 1};
    };
    auto visit_at = [&](int row, int column) {
      const Pixel<Real> pixel = pixel_at(row, column);
      return pixel.inside ? job.visit(pixel, camera, job.facet(pixel, camera)) : Visit<Real>{};
    };

    block.each_thread([&](int thread) {
      Real sums[kSumCount]{};
      for (int pass = 0; pass < kTilePixels / kThreads; ++pass) {
        const int at = pass * kThreads + thread, row = at / kTileWidth, column = at % kTileWidth;
        const Visit<Real> visit = visit_at(row, column);
        if (Job::kScatters) {
          shared.here[row][column] = visit.gradient.here;
          shared.error[row][column] = visit.error;
          shared.from_left[row][column + 1] = visit.gradient.right;
          shared.from_above[row + 1][column] = visit.gradient.below;
        }
        for (int which = 0; which < kSumCount; ++which) sums[which] += visit.sums[which];
      }
      if (Job::kSums) {
        for (int which = 0; which < kSumCount; ++which) shared.sums[which][thread] = sums[which];
      }
      if (Job::kScatters && thread < kTileWidth) {
        shared.from_above[0][thread] = visit_at(-1, thread).gradient.below;
      } else if (Job::kScatters && thread < kTileWidth + kTileHeight) {
        shared.from_left[thread - kTileWidth][0] = visit_at(thread - kTileWidth, -1).gradient.right;
      }
    });

    if constexpr (Job::kScatters) {
      block.each_thread([&](int thread) {
        for (int pass = 0; pass < kTilePixels / kThreads; ++pass) {
          const int at = pass * kThreads + thread, row = at / kTileWidth, column = at % kTileWidth;
          const Pixel<Real> pixel = pixel_at(row, column);
          const Real gradient =
              shared.here[row][column] + shared.from_left[row][column] + shared.from_above[row][column];
          if (pixel.inside) job.finish(pixel, gradient, shared.error[row][column]);
        }
      });
    }

    if constexpr (Job::kSums) {
      add_across_threads(block, shared.sums);
      block.each_thread([&](int thread) {
        if (thread < kSumCount) job.task.sums[int64_t{block.index} * kSumCount + thread] = shared.sums[thread][0];
      });
    }
  }
};

// One block adds up the tiles' sums, which keeps the result on the device.
template <class Job>
struct ConcludeKernel {
  struct Shared {
    double sums[kSumCount][kThreads];
  };

  Job job;

  template <class Block>
  DEPTHCLI_INLINE void operator()(const Block& block, Shared& shared) const {
    block.each_thread([&](int thread) {
      double sums[kSumCount]{};
      for (int64_t tile = thread; tile < job.task.sum_count; tile += kThreads) {
        for (int which = 0; which < kSumCount; ++which) sums[which] += job.task.sums[tile * kSumCount + which];
      }
      for (int which = 0; which < kSumCount; ++which) shared.sums[which][thread] = sums[which];
    });
    add_across_threads(block, shared.sums);
    block.each_thread([&](int thread) {
      if (thread > 0) return;
      double totals[kSumCount];
      for (int which = 0; which < kSumCount; ++which) totals[which] = shared.sums[which][0];
      job.conclude(totals);
    });
  }
};

template <class Job>
struct ElementKernel {
  struct Shared {};

  Job job;

  template <class Block>
  DEPTHCLI_INLINE void operator()(const Block& block, Shared&) const {
    block.each_thread([&](int thread) {
      const auto weights = job.weights();
      const int64_t count = job.task.batch * job.area();
      for (int pass = 0; pass < kTilePixels / kThreads; ++pass) {
        const int64_t index = int64_t{block.index} * kTilePixels + pass * kThreads + thread;
        if (index < count) job.apply(Pixel<typename Job::Real>{0, index}, weights);
      }
    });
  }
};

// `launch(kernel, blocks)` runs a kernel, on the GPU or in the emulator.
template <class Launch>
struct TileWalker {
  Launch launch;

  template <class Job>
  void stencils(const Job& job) {
    if (const int64_t tiles = tile_count(job.task)) launch(TileKernel<Job>{job}, tiles);
    if constexpr (Job::kSums) launch(ConcludeKernel<Job>{job}, 1);
  }

  template <class Job>
  void elements(const Job& job) {
    const int64_t count = job.task.batch * job.area();
    if (count) launch(ElementKernel<Job>{job}, divide_up(count, kTilePixels));
  }
};

}  // namespace DEPTHCLI_TARGET
}  // namespace depthcli
