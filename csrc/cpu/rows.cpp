// Walks a job over the batch row by row, one SIMD vector at a time.
//
// Threads take bands of rows and revisit the row above their band, so no two write one pixel.
// Sums are kept per row and added in order: the bits do not depend on the number of threads.
#include "simd.h"
#include "../jobs.h"
#include "kernels.h"

namespace depthcli {
namespace {

// Less work than this is done before a second thread has woken.
constexpr int64_t kPixelsPerThread = 16384;
// With six streams at once, the hardware's own prefetcher falls behind.
constexpr int64_t kPrefetchBytes = 1536;

// A row's last vector runs on into the next row, whose own turn overwrites it. Only where that
// would leave the image or the thread's band is a run `kClipped` to the pixels that remain.
template <class Real, bool kClipped>
struct Run {
  using V = Vector<Real>;
  using Mask = decltype(V{} < V{});
  static constexpr int64_t kLanes = Lanes<V>::kCount;

  int64_t image, index, remaining, down;
  V u, v;
  Mask inside, inner;

  template <class T>
  static DEPTHCLI_INLINE size_t bytes(int64_t available) {
    return sizeof(T) * (kClipped && available < kLanes ? available : kLanes);
  }

  template <class T>
  DEPTHCLI_INLINE Like<V, T> load(const T* plane, int64_t skipped = 0) const {
    if (!skipped) __builtin_prefetch(reinterpret_cast<const char*>(plane + index) + kPrefetchBytes);
    Like<V, T> values{};
    memcpy(&values, plane + index + skipped, bytes<T>(remaining - skipped));
    return values;
  }

  template <class T>
  DEPTHCLI_INLINE Stencil<Like<V, T>> stencil(const T* plane) const {
    return {load(plane), load(plane, 1), load(plane + down)};
  }

  template <class T>
  DEPTHCLI_INLINE void store(T* plane, Like<V, T> values) const {
    __builtin_prefetch(reinterpret_cast<const char*>(plane + index) + kPrefetchBytes, kToWrite);
    memcpy(plane + index, &values, bytes<T>(remaining));
  }
};

template <class Job>
struct Band {
  using Real = typename Job::Real;
  using V = Vector<Real>;
  static constexpr int64_t kLanes = Lanes<V>::kCount;

  const Job& shared_job;
  int64_t end;    // rows are numbered through the whole batch
  V* from_above;  // what the previous row adds to this one's gradient

  // A halo row only fills `from_above`. It takes the same code path, so it rounds the same way.
  __attribute__((noinline)) void row(int64_t number, bool halo) const {
    const Job job = shared_job;  // a local copy cannot alias the stores, so it stays in registers
    const int64_t height = job.task.height, width = job.task.width;
    const int64_t image = number / height, y = number % height, start = y * width;
    const bool last = y == height - 1;
    const int64_t down = last ? 0 : width;
    const int64_t band_room = (end - number) * width, image_room = job.area() - start - down - 1;
    const int64_t room = band_room < image_room ? band_room : image_room;
    const Camera<Real> camera = job.camera(image);
    const Real columns = width, inner_columns = last ? 0 : width - 1;
    const V v = V{} + static_cast<Real>(y);

    V u = lane_numbers<V>(), from_left{}, sums[kSumCount]{};
    V* above = from_above;
    int64_t x = 0;
    auto step = [&](auto clipped) __attribute__((always_inline)) {
      const Run<Real, clipped> run{image, start + x, width - x, down, u, v, u < columns, u < inner_columns};
      const Visit<V> visit = job.visit(run, camera, job.read(run));
      if constexpr (Job::kScatters) {
        const V gradient = visit.gradient.here + shift_in(from_left, visit.gradient.right) + *above;
        from_left = visit.gradient.right;
        *above++ = visit.gradient.below;
        if (!halo) run.store(job.results(image), job.finish(gradient, visit.error));
      }
      for (int which = 0; which < kSumCount; ++which) sums[which] += visit.sums[which];
      u += static_cast<Real>(kLanes);
      x += kLanes;
    };
    const int64_t unclipped = room - kLanes + 1 < width ? room - kLanes + 1 : width;
    while (x < unclipped) step(std::false_type{});
    while (x < width) step(std::true_type{});

    if (Job::kSums && !halo) {
      for (int which = 0; which < kSumCount; ++which) {
        job.task.sums[number * kSumCount + which] = add_lanes(sums[which]);
      }
    }
  }

  template <class W>
  static DEPTHCLI_INLINE Real add_lanes(W values) {
    if constexpr (sizeof(W) == 2 * sizeof(Real)) {
      return values[0] + values[1];
    } else {
      typename VectorOf<Real, Lanes<W>::kCount / 2>::Type halves[2];
      memcpy(halves, &values, sizeof values);
      return add_lanes(halves[0] + halves[1]);
    }
  }
};

struct RowWalker {
  template <class Job>
  void stencils(const Job& job) {
    using V = typename Band<Job>::V;
    const Task& task = job.task;
    const int64_t rows = task.width ? task.batch * task.height : 0;
    const int64_t part = kPixelsPerThread / (task.width + 1) + 1, vectors = task.width / Band<Job>::kLanes + 1;
    share_out((rows + part - 1) / part, 1, [&] {
      return [&, from_above = Zeros<V>(vectors), reached = int64_t{0}](int64_t at, int64_t) mutable {
        const int64_t begin = at * part;
        const Band<Job> band{job, smaller(begin + part, rows), &from_above[0]};
        if (begin % task.height == 0) memset(&from_above[0], 0, vectors * sizeof(V));
        else if (Job::kScatters && begin != reached) band.row(begin - 1, true);
        for (reached = begin; reached < band.end; ++reached) band.row(reached, false);
      };
    });
    if constexpr (Job::kSums) {
      double totals[kSumCount]{};
      for (int64_t row = 0; row < rows; ++row) {
        for (int which = 0; which < kSumCount; ++which) totals[which] += task.sums[row * kSumCount + which];
      }
      job.conclude(totals);
    }
  }

  template <class Job>
  void elements(const Job& shared_job) {
    using Real = typename Job::Real;
    constexpr int64_t kLanes = Run<Real, false>::kLanes;
    const int64_t count = shared_job.task.batch * shared_job.area();
    parallel(count / kLanes, 4 * kPixelsPerThread / kLanes, [&](int64_t begin, int64_t end) {
      const Job job = shared_job;
      const auto weights = job.weights();
      for (int64_t at = begin; at < end; ++at) {
        const Run<Real, false> run{0, at * kLanes};
        job.apply(run, job.read(run), weights);
      }
    });
    if (const int64_t rest = count % kLanes) {
      const Run<Real, true> run{0, count - rest, rest};
      shared_job.apply(run, shared_job.read(run), shared_job.weights());
    }
  }
};

}  // namespace

int64_t DEPTHCLI_KERNEL::sum_count(const Task& task) { return task.batch * task.height; }
void DEPTHCLI_KERNEL::run(const Task& task) { walk(task, RowWalker{}); }

}  // namespace depthcli
