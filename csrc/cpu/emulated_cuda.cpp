// Runs the CUDA kernels on the CPU, thread after thread, so that they are tested without a GPU.
#include "../cuda/tiles.h"
#include "kernels.h"

namespace depthcli {
namespace {

template <int kThreads>
struct EmulatedBlock {
  unsigned index;

  // Alternating the order from block to block exposes a phase that reads what it also writes.
  template <class Phase>
  void each_thread(const Phase& phase) const {
    for (int turn = 0; turn < kThreads; ++turn) phase(index % 2 ? kThreads - 1 - turn : turn);
  }
};

struct Launch {
  template <class Kernel>
  void operator()(const Kernel& kernel, int64_t blocks) const {
    for (unsigned index = 0; index < blocks; ++index) {
      typename Kernel::Shared shared;
      memset(&shared, 0xff, sizeof shared);  // NaNs, so that reading an unwritten cell shows
      kernel(EmulatedBlock<Kernel::kThreads>{index}, shared);
    }
  }
};

}  // namespace

int64_t kernel_emulated_cuda::sum_count(const Task& task) { return tile_count(task); }
void kernel_emulated_cuda::run(const Task& task) { walk(task, TileWalker<Launch>{}); }

}  // namespace depthcli
