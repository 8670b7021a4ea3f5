// Walks a job over the batch in tiles, one thread block to a tile.
//
// A kernel here is a series of `block.each_thread(...)` phases with a barrier after each. On the
// GPU the threads run at once; cpu/emulated_cuda.cpp runs the same phases in a loop, so that tests
// reach this indexing on any machine.
#pragma once

#include "sites.h"

namespace depthcli {
inline namespace DEPTHCLI_TARGET {

constexpr int kColumns = 16, kRows = 16;  // of threads
constexpr int kOwners = kColumns * kRows, kTileWidth = kColumns * kLanes;
constexpr int kWarp = 32;
#if __CUDA_ARCH__ == 750
constexpr int kMostResidentThreads = 1024;
#else
constexpr int kMostResidentThreads = 1152;
#endif

DEPTHCLI_INLINE int64_t divide_up(int64_t count, int64_t size) { return (count + size - 1) / size; }

DEPTHCLI_INLINE int64_t tile_count(const Task& task) {
  return task.batch * divide_up(task.height, kRows) * divide_up(task.width, kTileWidth);
}

// Adds up a block's sums in a fixed order, in two phases of its last warp.
template <class Real, int kCount>
struct Adder {
  static constexpr int kParts = kWarp / kSumCount;

  Real given[kCount * kSumCount], parts[kWarp];

  DEPTHCLI_INLINE void add_parts(int lane) {
    Real sum = 0;
    for (int at = lane; at < kCount * kSumCount; at += kWarp) sum += given[at];
    parts[lane] = sum;
  }

  DEPTHCLI_INLINE Real total(int which) const {
    Real sum = 0;
    for (int part = 0; part < kParts; ++part) sum += parts[part * kSumCount + which];
    return sum;
  }
};

// Each thread leaves its gradients in shared memory and then gathers its own, so no atomics are needed.
// Threads past `kOwners` visit the halo: the row above the tile, and the column to its left.
template <class Job, bool kInQuads>
struct TileKernel {
  using Real = typename Job::Real;
  // A job that writes as it visits takes pixels far apart, so that a warp's stores are side by side.
  static constexpr int kStep = Job::kScatters || Job::kSums ? 1 : kColumns;
  using Site = Pixels<Real, kStep, kInQuads && kStep == 1>;
  static constexpr int kThreads = kOwners + (Job::kScatters ? kColumns + kRows : 0);
  // Blocks on a multiprocessor. On Hopper, the loss is a tenth slower with three, and a fifth with five.
  static constexpr int kResident = sizeof(Real) == 4 ? kMostResidentThreads / kThreads : 1;

  struct Shared {
    Quad<Real> own[kRows][kColumns], error[kRows][kColumns], from_above[kRows + 1][kColumns];
    Real from_left[kRows][kColumns + 1];
    alignas(sizeof(Quad<Real>)) Adder<Real, kOwners> adder;
  };

  Job job;
  unsigned across, down;  // tiles in an image

  template <class Block>
  DEPTHCLI_INLINE void operator()(const Block& block, Shared& shared) const {
    const int height = job.task.height, width = job.task.width;
    const int left = block.index % across * kTileWidth, top = block.index / across % down * kRows;
    const int64_t image = block.index / across / down;

    // Rows and columns count threads from the tile's corner; -1 is the halo.
    auto site_at = [&](int row, int column) {
      return Site{image, left + column * (kStep == 1 ? kLanes : 1), top + row, width, height};
    };

    block.each_thread([&](int thread) {
      const int spare = thread - kOwners;
      const int row = spare < 0 ? thread / kColumns : spare < kColumns ? -1 : spare - kColumns;
      const int column = spare < 0 ? thread % kColumns : spare < kColumns ? spare : -1;
      const Camera<Real> camera = job.camera(image);
      const Site site = site_at(row, column);
      const auto inputs = job.read(site);
      Quad<Real> own, error, below;
      Real right = 0, sums[kSumCount]{};
      for (int lane = 0; lane < kLanes; ++lane) {
        const Visit<Real> visit = job.visit(site[lane], camera, lane_of(inputs, lane));
        own.lanes[lane] = visit.gradient.here + right;
        error.lanes[lane] = visit.error;
        below.lanes[lane] = visit.gradient.below;
        right = visit.gradient.right;
        for (int which = 0; which < kSumCount; ++which) sums[which] += visit.sums[which];
      }
      if (Job::kScatters && column >= 0) shared.from_above[row + 1][column] = below;
      if (Job::kScatters && row >= 0) shared.from_left[row][column + 1] = right;
      if (spare >= 0) return;
      if (Job::kScatters) shared.own[row][column] = own, shared.error[row][column] = error;
      for (int which = 0; Job::kSums && which < kSumCount; ++which) {
        shared.adder.given[thread * kSumCount + which] = sums[which];
      }
    });

    block.each_thread([&](int thread) {
      if (Job::kSums && thread >= kThreads - kWarp) shared.adder.add_parts(thread - (kThreads - kWarp));
      if constexpr (Job::kScatters) {
        const int row = thread / kColumns, column = thread % kColumns;
        if (thread >= kOwners) return;
        Quad<Real> own = shared.own[row][column];
        const Quad<Real> above = shared.from_above[row][column], error = shared.error[row][column];
        own.lanes[0] += shared.from_left[row][column];
        Quad<decltype(job.finish(Real{}, Real{}))> results;
        for (int lane = 0; lane < kLanes; ++lane) {
          results.lanes[lane] = job.finish(own.lanes[lane] + above.lanes[lane], error.lanes[lane]);
        }
        site_at(row, column).store(job.results(image), results);
      }
    });

    if constexpr (Job::kSums) {
      block.each_thread([&](int thread) {
        if (thread < kSumCount) job.task.sums[int64_t{block.index} * kSumCount + thread] = shared.adder.total(thread);
      });
    }
  }
};

// One block adds up the tiles' sums, which keeps the result on the device.
template <class Job>
struct ConcludeKernel {
  static constexpr int kThreads = 1024, kResident = 1;
  using Shared = Adder<double, kThreads / kSumCount>;

  Job job;

  template <class Block>
  DEPTHCLI_INLINE void operator()(const Block& block, Shared& adder) const {
    block.each_thread([&](int thread) {
      double sum = 0;
#ifdef __CUDA_ARCH__
#pragma unroll 16
#endif
      for (int64_t at = thread; at < job.task.sum_count * kSumCount; at += kThreads) sum += job.task.sums[at];
      adder.given[thread] = sum;
    });
    block.each_thread([&](int thread) {
      if (thread < kWarp) adder.add_parts(thread);
    });
    block.each_thread([&](int thread) {
      if (thread > 0) return;
      double totals[kSumCount];
      for (int which = 0; which < kSumCount; ++which) totals[which] = adder.total(which);
      job.conclude(totals);
    });
  }
};

template <class Job>
struct ElementKernel {
  using Real = typename Job::Real;
  static constexpr int kThreads = 256, kResident = 1, kEach = 8;
  struct Shared {};

  Job job;

  template <class Block>
  DEPTHCLI_INLINE void operator()(const Block& block, Shared&) const {
    const int64_t first = int64_t{block.index} * kThreads * kEach;
    const int64_t count = job.task.batch * job.area();
    block.each_thread([&](int thread) {
      Pixel<Real> pixels[kEach];
      Real values[kEach];
      for (int turn = 0; turn < kEach; ++turn) {
        const int64_t index = first + turn * kThreads + thread;
        pixels[turn] = {0, index, index < count};
        values[turn] = job.read(pixels[turn]);
      }
      const auto weights = job.weights();
      for (int turn = 0; turn < kEach; ++turn) job.apply(pixels[turn], values[turn], weights);
    });
  }
};

// `launch(kernel, blocks)` runs a kernel, on the GPU or in the emulator.
template <class Launch>
struct TileWalker {
  Launch launch;

  template <class Job>
  void stencils(const Job& job) {
    if (tile_count(job.task)) has_whole_quads(job.task) ? tiles<true>(job) : tiles<false>(job);
    if constexpr (Job::kSums) launch(ConcludeKernel<Job>{job}, 1);
  }

  template <bool kInQuads, class Job>
  void tiles(const Job& job) {
    const unsigned across = divide_up(job.task.width, kTileWidth), down = divide_up(job.task.height, kRows);
    launch(TileKernel<Job, kInQuads>{job, across, down}, tile_count(job.task));
  }

  template <class Job>
  void elements(const Job& job) {
    using Kernel = ElementKernel<Job>;
    const unsigned blocks = divide_up(job.task.batch * job.area(), Kernel::kThreads * Kernel::kEach);
    if (blocks) launch(Kernel{job}, blocks);
  }
};

}  // namespace DEPTHCLI_TARGET
}  // namespace depthcli
