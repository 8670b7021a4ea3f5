// Launches the kernels of tiles.h. Nothing here allocates or waits, so CUDA graphs can capture it.
#include <cuda_runtime.h>

#include "launch.h"
#include "tiles.h"

namespace depthcli::kernel_cuda {
namespace {

struct DeviceBlock {
  unsigned index;

  template <class Phase>
  DEPTHCLI_INLINE void each_thread(const Phase& phase) const {
#ifdef __CUDA_ARCH__
    phase(static_cast<int>(threadIdx.x));
    __syncthreads();
#endif
  }
};

template <class Kernel>
__global__ void __launch_bounds__(Kernel::kThreads, Kernel::kResident) run_blocks(const Kernel kernel) {
  __shared__ typename Kernel::Shared shared;
  kernel(DeviceBlock{blockIdx.x}, shared);
}

struct Launch {
  cudaStream_t stream;

  template <class Kernel>
  void operator()(const Kernel& kernel, int64_t blocks) const {
    run_blocks<<<static_cast<unsigned>(blocks), Kernel::kThreads, 0, stream>>>(kernel);
  }
};

const char* message(cudaError_t error) { return error == cudaSuccess ? nullptr : cudaGetErrorString(error); }

}  // namespace

int64_t sum_count(const Task& task) { return tile_count(task); }

const char* run(const Task& task, void* stream) {
  walk(task, TileWalker<Launch>{{static_cast<cudaStream_t>(stream)}});
  return message(cudaGetLastError());
}

const char* problem() {
  cudaFuncAttributes attributes;
  return message(cudaFuncGetAttributes(&attributes, run_blocks<TileKernel<Normals<Plain<float>>, false>>));
}

}  // namespace depthcli::kernel_cuda
