// The CPU kernels: rows.cpp, compiled once for each instruction set, and the CUDA emulator.
#pragma once

#include <atomic>
#include <memory>

#include "../tasks.h"

namespace depthcli {

// Static, so that no copy that was compiled for one instruction set stands in for another's.
static inline int64_t parts_of(int64_t count, int64_t part) { return (count + part - 1) / part; }
static inline int64_t rounded_up(int64_t count, int64_t multiple) { return parts_of(count, multiple) * multiple; }

// Calls work(context, begin, end) on parts of [0, count), on torch's thread pool.
void in_parallel(int64_t count, int64_t grain, void (*work)(const void*, int64_t, int64_t),
                 const void* context);

template <class Work>
void parallel(int64_t count, int64_t grain, const Work& work) {
  auto call = [](const void* context, int64_t begin, int64_t end) {
    (*static_cast<const Work*>(context))(begin, end);
  };
  in_parallel(count, grain, call, &work);
}

// Like `parallel`, with work stealing, since a laptop's cores differ in speed. A thread first takes its own items,
// which are in its cache, up to `most` at a time. Each calls start() for its work(begin, end).
template <class Start>
void share_out(int64_t count, int64_t most, const Start& start) {
  const std::unique_ptr<std::atomic<bool>[]> taken(new std::atomic<bool>[count]());
  auto claim = [&](int64_t item) { return !taken[item].load() && !taken[item].exchange(true); };
  parallel(count, 1, [&](int64_t first, int64_t last) {
    auto work = start();
    for (int64_t begin = first, end; begin < last && claim(begin); begin = end) {
      for (end = begin + 1; end < last && end - begin < most && claim(end);) ++end;
      work(begin, end);
    }
    for (int64_t behind = 1; behind <= count; ++behind) {
      if (const int64_t item = (first - behind + count) % count; claim(item)) work(item, item + 1);
    }
  });
}

#define DEPTHCLI_DECLARE_KERNEL(name)   \
  namespace kernel_##name {             \
  int64_t sum_count(const Task& task);  \
  void run(const Task& task);           \
  }

DEPTHCLI_DECLARE_KERNEL(avx512)
DEPTHCLI_DECLARE_KERNEL(avx2)
DEPTHCLI_DECLARE_KERNEL(portable)
DEPTHCLI_DECLARE_KERNEL(emulated_cuda)

}  // namespace depthcli
