// The dispatcher op of fusion.h. Its schema is in depthcli/ops/registration.py.
#include <vector>

#include "library.h"

namespace depthcli::fusion {
namespace {

void fused(Tensor bytecode, int64_t registers, int64_t height, std::vector<Tensor> inputs,
           std::vector<Tensor> outputs) {
  for (const Tensor& output : outputs) prefer_huge_pages(output), inputs.push_back(output);
  const int64_t batch = outputs.at(0).size(0), width = outputs[0].size(3) * height / outputs[0].size(2);
  std::vector<Maps> maps;
  for (const Tensor& given : inputs) {
    STD_TORCH_CHECK(given.scalar_type() == ScalarType::Float && given.dim() == 4 && given.numel() > 0,
                    "depthcli: a fused function takes float32 maps of four axes");
    const int64_t scale = given.size(2) / height;
    STD_TORCH_CHECK(given.size(0) == batch && given.size(2) == scale * height && given.size(3) == scale * width,
                    "depthcli: a fused function's maps must be one batch, at whole multiples of one size");
    maps.push_back({static_cast<float*>(given.data_ptr()), given.size(1), given.size(2), given.size(3), scale,
                    given.stride(0), given.stride(1), given.stride(2), given.stride(3)});
  }
  const int64_t count = bytecode.size(0);
  const auto* first = reinterpret_cast<Instruction*>(checked<int32_t>(bytecode, {count, sizeof(Instruction) / 4}));
  selected_fusion().run({first, first + count, maps.data(), registers, batch, height, width});
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(depthcli, CPU, library) { library.impl("fused", TORCH_BOX(&fused)); }

}  // namespace depthcli::fusion
