// The dispatcher ops for either device: check the tensors, allocate, and hand a Task to `Device`.
// Only LibTorch's stable ABI is used, so one build loads on every torch from 2.11.
// Schemas, fake kernels and autograd are in depthcli/ops/registration.py.
#pragma once

#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

#include <optional>
#include <tuple>

#include "tasks.h"

namespace depthcli {

using torch::headeronly::ScalarType;
using torch::stable::Tensor;
using Shape = torch::headeronly::IntHeaderOnlyArrayRef;

template <class Device>
struct Ops {
  // Pixel coordinates are held in float32, which counts exactly up to here.
  static constexpr int64_t kLongestSide = int64_t{1} << 23;

  static Dtype dtype_of(ScalarType type) {
    if (type == ScalarType::Float) return Dtype::kFloat32;
    if (type == ScalarType::Double) return Dtype::kFloat64;
    if (type == ScalarType::BFloat16) return Dtype::kBFloat16;
    STD_TORCH_CHECK(type == ScalarType::Half, "depthcli: depth must be a floating-point tensor");
    return Dtype::kFloat16;
  }

  // One call's task. It owns the contiguous copies that the task points into.
  struct Call {
    const Tensor& like;
    ScalarType stored, real;
    Task task{};
    std::optional<Tensor> copies[4];
    int copy_count = 0;

    Call(Op op, const Tensor& maps, ScalarType stored)
        : like(maps), stored(stored), real(stored == ScalarType::Double ? stored : ScalarType::Float) {
      STD_TORCH_CHECK(maps.dim() == 3, "depthcli: depth must have shape (B, H, W)");
      task.op = op;
      task.dtype = dtype_of(stored);
      task.batch = maps.size(0);
      task.height = maps.size(1);
      task.width = maps.size(2);
      STD_TORCH_CHECK(task.height <= kLongestSide && task.width <= kLongestSide,
                      "depthcli: a side of the depth map is longer than ", kLongestSide);
    }

    void* read(const char* name, const Tensor& tensor, ScalarType type, Shape shape) {
      STD_TORCH_CHECK(tensor.sizes().equals(shape), "depthcli: ", name, " has the wrong shape");
      STD_TORCH_CHECK(tensor.scalar_type() == type, "depthcli: ", name, " has the wrong dtype");
      STD_TORCH_CHECK(tensor.get_device_index() == like.get_device_index(), "depthcli: ", name,
                      " is on another device");
      if (tensor.is_contiguous()) return tensor.data_ptr();
      return copies[copy_count++].emplace(torch::stable::contiguous(tensor)).data_ptr();
    }

    void read_depth(const Tensor& intrinsics) {
      task.depth = read("depth", like, stored, like.sizes());
      task.intrinsics_stride = intrinsics.dim() == 3 ? 9 : 0;
      task.intrinsics = task.intrinsics_stride ? read("intrinsics", intrinsics, real, {task.batch, 3, 3})
                                               : read("intrinsics", intrinsics, real, {3, 3});
    }

    void read_directions(const char* name, const Tensor& directions) {
      task.directions = read(name, directions, real, {task.batch, 3, task.height, task.width});
    }

    template <class Pointer>
    Tensor allocate(Pointer& pointer, Shape shape, ScalarType type) const {
      Tensor tensor = Device::empty(like, shape, type);
      pointer = static_cast<Pointer>(tensor.data_ptr());
      return tensor;
    }
  };

  static std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor> loss(
      Tensor depth, Tensor target, Tensor normals, Tensor intrinsics, double normal_weight, bool oriented,
      bool with_gradients) {
    Call call(with_gradients ? Op::kLossWithGradients : Op::kLoss, depth, depth.scalar_type());
    Task& task = call.task;
    call.read_depth(intrinsics);
    call.read_directions("normals", normals);
    task.target = call.read("target", target, call.real, depth.sizes());
    task.normal_weight = normal_weight;
    task.oriented = oriented;
    task.sum_count = Device::sum_count(task);
    const Tensor sums = call.allocate(task.sums, {task.sum_count, kSumCount}, ScalarType::Double);
    std::tuple outputs{
        call.allocate(task.losses[0], {}, call.real), call.allocate(task.losses[1], {}, call.real),
        call.allocate(task.losses[2], {}, call.real), call.allocate(task.counts, {2}, ScalarType::Long),
        call.allocate(task.packed, {with_gradients ? task.batch : 0, task.height, task.width}, call.real)};
    Device::run(task, depth);
    return outputs;
  }

  // `gradient` may be `packed` itself.
  static void loss_backward(std::optional<Tensor> total, std::optional<Tensor> depth,
                            std::optional<Tensor> normal, Tensor counts, Tensor packed, double normal_weight,
                            Tensor gradient) {
    Call call(Op::kLossBackward, packed, gradient.scalar_type());
    Task& task = call.task;
    int which = 0;
    for (const auto* upstream : {&total, &depth, &normal}) {
      task.upstream[which++] = *upstream ? call.read("a gradient", **upstream, call.real, {}) : nullptr;
    }
    task.counts = static_cast<int64_t*>(call.read("counts", counts, ScalarType::Long, {2}));
    task.packed = call.read("packed", packed, call.real, packed.sizes());
    task.normal_weight = normal_weight;
    STD_TORCH_CHECK(gradient.is_contiguous(), "depthcli: the gradient must be contiguous");
    task.output = call.read("the gradient", gradient, call.stored, packed.sizes());
    Device::run(task, packed);
  }

  static Tensor normals(Tensor depth, Tensor intrinsics) {
    Call call(Op::kNormals, depth, depth.scalar_type());
    Task& task = call.task;
    call.read_depth(intrinsics);
    Tensor normals = call.allocate(task.output, {task.batch, 3, task.height, task.width}, call.stored);
    Device::run(task, depth);
    return normals;
  }

  static Tensor normals_backward(Tensor upstream, Tensor depth, Tensor intrinsics) {
    Call call(Op::kNormalsBackward, depth, depth.scalar_type());
    call.read_depth(intrinsics);
    call.read_directions("the gradient", upstream);
    Tensor gradient = call.allocate(call.task.output, depth.sizes(), call.stored);
    Device::run(call.task, depth);
    return gradient;
  }

  template <class Library>
  static void implement(Library& library) {
    library.impl("loss", TORCH_BOX(&loss));
    library.impl("loss_backward", TORCH_BOX(&loss_backward));
    library.impl("normals", TORCH_BOX(&normals));
    library.impl("normals_backward", TORCH_BOX(&normals_backward));
  }
};

}  // namespace depthcli

#define DEPTHCLI_EXPORT extern "C" __attribute__((visibility("default")))
