// What the torch bindings ask of a kernel: plain pointers to contiguous memory, and sizes.
// Kernels see nothing of torch, so they compile in seconds and for any instruction set.
#pragma once

#include <cstdint>

namespace depthcli {

enum class Dtype { kFloat32, kFloat64, kBFloat16, kFloat16 };
enum class Op { kLoss, kLossWithGradients, kLossBackward, kNormals, kNormalsBackward };

// The loss's sums over pixels. The kernel leaves `Task::sum_count` partial sets of them.
enum Sum { kDepthError, kDepthCount, kNormalError, kNormalCount, kSumCount };

// "Stored" is the task's dtype; "real" is float64 for float64 and float32 for the others.
struct Task {
  Op op;
  Dtype dtype;
  int64_t batch, height, width;

  const void* depth;        // stored (B, H, W)
  const void* target;       // real (B, H, W)
  const void* directions;   // real (B, 3, H, W): true normals, or the gradient of computed ones
  const void* intrinsics;   // real (B, 3, 3), or (3, 3) with a stride of 0
  int64_t intrinsics_stride;
  void* packed;             // real (B, H, W): see pack_gradients
  void* output;             // stored: a gradient (B, H, W) or normals (B, 3, H, W)

  bool oriented;
  double normal_weight;
  double* sums;             // (sum_count, kSumCount), scratch
  int64_t sum_count;
  void* losses[3];          // real scalars: total, depth, normal
  const void* upstream[3];  // their gradients, null where there is none
  int64_t* counts;          // the pixels in the depth mean and in the normal mean
};

}  // namespace depthcli
