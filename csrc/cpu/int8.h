// A transformer's products in 8-bit integers, for predicting. int8.cpp is compiled once for each instruction set.
#pragma once

#include <cstdint>

namespace depthcli::int8 {

// Inputs and outputs come in multiples of this. It is also the width of an attention head.
constexpr int64_t kGroup = 64;

// Weights, with a scale for each output.
struct Packed {
  int32_t* quads;  // (outputs / 16, inputs / 4, 16), four weights to an element
  float* scales;   // (outputs)
  float* sums;     // (outputs): of each one's weights, as rounded
  int64_t inputs, outputs;
};

struct Linear {
  const float* x;      // (rows, inputs)
  const float* gains;  // (2, inputs): what the weights were divided by, and what to add after multiplying by it
  const float* bias;   // (outputs)
  float* y;            // (rows, outputs)
  int64_t rows;
  Packed weights;
  bool gelu;
  const float* norm;  // (2, inputs), or null: the weight and bias of a layer norm that x goes through first
  float epsilon;
  const float* skip;         // (rows, outputs), or null: what the results are added to
  const float* layer_scale;  // (outputs): and what they are multiplied by first
};

struct Attention {
  const float* qkv;  // (batch, tokens, 3, heads, kGroup)
  float* y;          // (batch, tokens, heads, kGroup)
  int64_t batch, tokens, heads;
};

struct Kernel {
  const char* name;
  void (*pack)(const float* weights, const float* gains, const Packed&);
  void (*linear)(const Linear&);
  void (*attention)(const Attention&);
};

extern const Kernel kernel_vnni, kernel_avx_vnni, kernel_avx2;

}  // namespace depthcli::int8
