// The CPU library: registers the ops and picks the kernel that this processor can run.
#include <sys/mman.h>

#include <atomic>
#include <vector>

#include "kernels.h"
#include "library.h"

namespace depthcli {
namespace {

struct Kernel {
  const char* name;
  int64_t (*sum_count)(const Task&);
  void (*run)(const Task&);
  const layers::Kernel* layers;
  const fusion::Kernel* fusion;
};

// Fastest first.
std::vector<Kernel> supported_kernels() {
  std::vector<Kernel> kernels;
#ifdef __x86_64__
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl")) {
    kernels.push_back({"avx512", kernel_avx512::sum_count, kernel_avx512::run, &layers::kernel_avx512,
                       &fusion::kernel_avx512});
  }
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    kernels.push_back({"avx2", kernel_avx2::sum_count, kernel_avx2::run, &layers::kernel_avx2, &fusion::kernel_avx2});
  }
#endif
  kernels.push_back({"portable", kernel_portable::sum_count, kernel_portable::run, &layers::kernel_portable,
                     &fusion::kernel_portable});
  kernels.push_back({"emulated-cuda", kernel_emulated_cuda::sum_count, kernel_emulated_cuda::run,
                     &layers::kernel_portable, &fusion::kernel_portable});
  return kernels;
}

const std::vector<Kernel> kKernels = supported_kernels();
std::atomic<size_t> selected{0};

struct Cpu {
  static Tensor empty(const Tensor& like, Shape shape, ScalarType type) {
    Tensor tensor = torch::stable::new_empty(like, shape, type);
    prefer_huge_pages(tensor);
    return tensor;
  }
  static int64_t sum_count(const Task& task) { return kKernels[selected].sum_count(task); }
  static void run(const Task& task, const Tensor&) { kKernels[selected].run(task); }
};

}  // namespace

const layers::Kernel& selected_layers() { return *kKernels[selected].layers; }
const fusion::Kernel& selected_fusion() { return *kKernels[selected].fusion; }

void prefer_huge_pages([[maybe_unused]] const Tensor& tensor) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t kHugePage = uintptr_t{1} << 21;
  const uintptr_t start = reinterpret_cast<uintptr_t>(tensor.data_ptr());
  const uintptr_t first = (start + kHugePage - 1) & -kHugePage;
  const uintptr_t last = (start + tensor.numel() * tensor.element_size()) & -kHugePage;
  if (last > first + kHugePage) madvise(reinterpret_cast<void*>(first), last - first, MADV_HUGEPAGE);
#endif
}

void in_parallel(int64_t count, int64_t grain, void (*work)(const void*, int64_t, int64_t),
                 const void* context) {
  torch::stable::parallel_for(0, count, grain, [&](int64_t begin, int64_t end) { work(context, begin, end); });
}

STABLE_TORCH_LIBRARY_IMPL(depthcli, CPU, library) { Ops<Cpu>::implement(library); }

DEPTHCLI_EXPORT const char* depthcli_kernel_name(size_t index) {
  return index < kKernels.size() ? kKernels[index].name : nullptr;
}

DEPTHCLI_EXPORT size_t depthcli_selected_kernel() { return selected; }

// Not to be called while an op is running.
DEPTHCLI_EXPORT void depthcli_select_kernel(size_t index) {
  if (index < kKernels.size()) selected = index;
}

}  // namespace depthcli
