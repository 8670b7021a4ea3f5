// What the CPU's dispatcher ops share.
#pragma once

#include "../ops.h"
#include "fusion.h"
#include "layers.h"

namespace depthcli {

const layers::Kernel& selected_layers();
const fusion::Kernel& selected_fusion();

// For a fresh tensor, or a view of all of one. Faulting it in 4 kB at a time takes longer than filling it.
void prefer_huge_pages(const Tensor& tensor);

template <class T = float>
T* checked(const Tensor& tensor, Shape shape) {
  const ScalarType type = std::is_same_v<T, float> ? ScalarType::Float : ScalarType::Int;
  STD_TORCH_CHECK(tensor.scalar_type() == type && tensor.is_contiguous() && tensor.sizes().equals(shape),
                  "depthcli: an op was given a tensor of the wrong dtype, layout or shape");
  return static_cast<T*>(tensor.data_ptr());
}

}  // namespace depthcli
