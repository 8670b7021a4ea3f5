// The dispatcher ops of int8.h. Their schemas are in depthcli/ops/registration.py.
#include "int8.h"
#include "library.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace depthcli::int8 {
namespace {

const Kernel* best_kernel() {
#ifdef __x86_64__
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
    return &kernel_vnni;
  }
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    unsigned features = 0, unused;  // most compilers' __builtin_cpu_supports does not know AVX-VNNI
    __get_cpuid_count(7, 1, &features, &unused, &unused, &unused);
    return features & 1 << 4 ? &kernel_avx_vnni : &kernel_avx2;
  }
#endif
  return nullptr;
}

const Kernel* const kKernel = best_kernel();

const Kernel& kernel() {
  STD_TORCH_CHECK(kKernel, "depthcli: this processor has no int8 kernel");
  return *kKernel;
}

Packed as_packed(const Tensor& quads, const Tensor& numbers, int64_t inputs, int64_t outputs) {
  STD_TORCH_CHECK(inputs > 0 && inputs % kGroup == 0 && outputs % kGroup == 0, "depthcli: int8 needs multiples of ",
                  kGroup);
  float* scales = checked(numbers, {2, outputs});
  return {checked<int32_t>(quads, {outputs * inputs / 4}), scales, scales + outputs, inputs, outputs};
}

std::tuple<Tensor, Tensor> pack(Tensor weight, Tensor gains) {
  const int64_t outputs = weight.size(0), inputs = gains.numel();
  const Tensor quads = torch::stable::new_empty(weight, {outputs * inputs / 4}, ScalarType::Int);
  const Tensor numbers = torch::stable::new_empty(weight, {2, outputs});
  const Packed packed = as_packed(quads, numbers, inputs, outputs);
  kernel().pack(checked(weight, {outputs, inputs}), checked(gains, {inputs}), packed);
  return {quads, numbers};
}

Tensor linear(Tensor x, Tensor gains, Tensor quads, Tensor numbers, Tensor bias, bool gelu, std::optional<Tensor> norm,
              double epsilon, std::optional<Tensor> skip, std::optional<Tensor> layer_scale) {
  const int64_t rows = x.size(0), inputs = gains.size(1), outputs = bias.numel();
  const Tensor y = torch::stable::new_empty(x, {rows, outputs});
  Linear job{checked(x, {rows, inputs}), checked(gains, {2, inputs}), checked(bias, {outputs}),
             checked(y, {rows, outputs}), rows, as_packed(quads, numbers, inputs, outputs), gelu};
  if (norm) job.norm = checked(*norm, {2, inputs}), job.epsilon = epsilon;
  if (skip) job.skip = checked(*skip, {rows, outputs}), job.layer_scale = checked(layer_scale.value(), {outputs});
  kernel().linear(job);
  return y;
}

Tensor attention(Tensor qkv, int64_t heads) {
  const int64_t batch = qkv.size(0), tokens = qkv.size(1), width = heads * kGroup;
  const Tensor y = torch::stable::new_empty(qkv, {batch, tokens, width});
  const Attention job{checked(qkv, {batch, tokens, 3 * width}), checked(y, {batch, tokens, width}), batch, tokens,
                      heads};
  kernel().attention(job);
  return y;
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(depthcli, CPU, library) {
  library.impl("int8_pack", TORCH_BOX(&pack));
  library.impl("int8_linear", TORCH_BOX(&linear));
  library.impl("int8_attention", TORCH_BOX(&attention));
}

DEPTHCLI_EXPORT const char* depthcli_int8_kernel() { return kKernel ? kKernel->name : nullptr; }

}  // namespace depthcli::int8
