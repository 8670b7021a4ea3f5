// Convolutions and correlation in float32. layers.cpp is compiled once for each instruction set.
#pragma once

#include <cstdint>

namespace depthcli::layers {

// Weights are (outputs / kPanel, inputs, kPanel), and biases are padded to match.
constexpr int64_t kPanel = 16;

// What becomes of a sum: y = relu(sum + bias + skip). `skip` may be null, and is laid out like `y`.
struct Result {
  const float *bias, *skip;
  float* y;
  bool relu;
};

// Where each index of some flattened axes lies, in floats.
struct Offsets {
  const int64_t* at;
  int64_t count;
};

// A matrix whose rows are split into two levels.
struct Strided {
  static constexpr int kNeighbours = 6;
  Offsets lines, pixels, channels;
  Offsets footprint;  // from a pixel to each cache line that so many neighbours have
};

// A matrix product between strided views, which is any convolution without padding, or a transposed one.
struct Product {
  const float *x, *weights;
  Strided from, to;
  Result result;
};

// y = a · b, where one of the three sizes is small and so one matrix is far larger than the cache.
struct ThinProduct {
  const float *a, *b;  // (rows, inputs) with any strides, and (inputs, columns)
  float* y;
  int64_t rows, inputs, columns, to_next_row, to_next_input;
};

// A 3×3, 3×3×3 or 5×5 convolution, whose result is (batch, height, width, levels, outputs).
struct Tiled {
  const float* x;  // (batch, x_height, x_width, levels, inputs)
  int64_t batch, height, width, levels, inputs, outputs, taps;
  int64_t x_height, x_width, padding;  // with zeros
  int64_t points;                      // 8×8, or 10×10 for 5×5
};

struct Winograd : Tiled {
  const float* weights;  // a matrix for each point, with taps · inputs rows
  Result result;
};

// The gradient of those matrices, as a sum of parts, so that its bits do not depend on the number of threads.
struct WinogradGradient : Tiled {
  const float* upstream;  // (batch, height, width, levels, outputs)
  float* sums;            // (parts, points, taps · inputs, outputs)
  int64_t parts;
};

// Cosines between each pixel on the left and `count` on the right, of which the last `below` lie past its column.
struct Correlation {
  const float *left, *right;  // (lines, width, groups, channels)
  float* y;                   // (lines, groups, width, count)
  int64_t lines, width, groups, channels, count, below;
  float epsilon;
};

struct Kernel {
  void (*product)(const Product&);
  void (*thin_product)(const ThinProduct&);
  void (*winograd)(const Winograd&);
  void (*winograd_gradient)(const WinogradGradient&);
  void (*correlation)(const Correlation&);
};

extern const Kernel kernel_avx512, kernel_avx2, kernel_portable;

}  // namespace depthcli::layers
