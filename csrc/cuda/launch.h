// The CUDA kernels, as the host compiler sees them. Errors are messages; null means none.
#pragma once

#include "../tasks.h"

namespace depthcli::kernel_cuda {

int64_t sum_count(const Task& task);
const char* run(const Task& task, void* stream);
const char* problem();

}  // namespace depthcli::kernel_cuda
