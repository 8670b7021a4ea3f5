// The CPU kernels: rows.cpp, compiled once for each instruction set, and the CUDA emulator.
#pragma once

#include "../tasks.h"

namespace depthcli {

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
