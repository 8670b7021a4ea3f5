// The CUDA library. It stands apart because CUDA symbols cannot load beside a CPU-only torch.
#include <torch/csrc/inductor/aoti_torch/c/shim.h>
#include <torch/csrc/stable/accelerator.h>

#include "../ops.h"
#include "launch.h"

namespace depthcli {
namespace {

struct Cuda {
  static Tensor empty(const Tensor& like, Shape shape, ScalarType type) {
    return torch::stable::new_empty(like, shape, type);
  }

  static int64_t sum_count(const Task& task) { return kernel_cuda::sum_count(task); }

  static void run(const Task& task, const Tensor& like) {
    const torch::stable::accelerator::DeviceGuard guard(like.get_device_index());
    void* stream = nullptr;
    TORCH_ERROR_CODE_CHECK(aoti_torch_get_current_cuda_stream(like.get_device_index(), &stream));
    const char* error = kernel_cuda::run(task, stream);
    STD_TORCH_CHECK(!error, "depthcli: the CUDA kernel did not launch: ", error);
  }
};

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(depthcli, CUDA, library) { Ops<Cuda>::implement(library); }

// Why the kernels cannot run on this driver and card, or null.
DEPTHCLI_EXPORT const char* depthcli_cuda_problem() { return kernel_cuda::problem(); }

}  // namespace depthcli
