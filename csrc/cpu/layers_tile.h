// The innermost loop of every float32 layer: a few rows times two vectors of columns, summed in registers.
#pragma once

#include "layers.h"
#include "simd.h"

namespace depthcli::layers {
namespace {

using V = Vector<float>;
constexpr int kLanes = Lanes<V>::kCount, kRows = kLanes == 16 ? 12 : 6, kColumns = 2 * kLanes;

// Weights for some inputs, from one output on.
struct Columns {
  const float* first;
  int64_t inputs, to_next_input, to_next_vector;
};

DEPTHCLI_INLINE Columns of_panels(const float* panels, int64_t inputs, int64_t output) {
  const int64_t within = output % kPanel;
  return {panels + (output - within) * inputs + within, inputs, kPanel, kLanes == kPanel ? inputs * kPanel : kLanes};
}

// Inlined, GCC 12 keeps some of its sums on the stack.
template <int kVectors, class Offset, class Finish>
__attribute__((noinline)) void multiply_tile(const float* const* rows, Offset offset, const float* weights,
                                             int64_t inputs, int64_t to_next_input, int64_t to_next_vector,
                                             const Finish& given) {
  V sums[kRows][kVectors];
  const float* own[kRows];
  DEPTHCLI_UNROLL for (int row = 0; row < kRows; ++row) {
    own[row] = rows[row];
    DEPTHCLI_UNROLL for (V& sum : sums[row]) sum = V{};
  }
  int64_t input = 0;
  do {
    V columns[kVectors];
    DEPTHCLI_UNROLL for (int v = 0; v < kVectors; ++v) columns[v] = load(weights + v * to_next_vector);
    const int64_t at = offset(input);
    DEPTHCLI_UNROLL for (int row = 0; row < kRows; ++row) {
      DEPTHCLI_UNROLL for (int v = 0; v < kVectors; ++v) sums[row][v] += own[row][at] * columns[v];
    }
    weights += to_next_input;
  } while (++input < inputs);
  const Finish finish = given;  // a copy cannot be changed by its stores, so it stays in registers
  DEPTHCLI_UNROLL for (int row = 0; row < kRows; ++row) {
    DEPTHCLI_UNROLL for (int v = 0; v < kVectors; ++v) finish(row, v * kLanes, sums[row][v]);
  }
}

// Calls finish(row, column, sums) for kRows rows and kColumns columns, or half as many if no more are `wanted`.
// offset(input) says where an input lies in each row.
template <class Offset, class Finish>
DEPTHCLI_INLINE void multiply(const float* const* rows, Offset offset, Columns columns, int64_t wanted, Finish finish) {
  const auto [first, inputs, to_next_input, to_next_vector] = columns;
  if (wanted > kLanes) multiply_tile<2>(rows, offset, first, inputs, to_next_input, to_next_vector, finish);
  else multiply_tile<1>(rows, offset, first, inputs, to_next_input, to_next_vector, finish);
}

DEPTHCLI_INLINE void keep(const Result& result, int64_t at, V values) {
  if (result.skip) values += load(result.skip + at);
  store(result.y + at, result.relu ? larger(V{}, values) : values);
}

}  // namespace
}  // namespace depthcli::layers
