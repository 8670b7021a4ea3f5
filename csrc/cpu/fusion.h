// Runs a function of maps as bytecode, on part of a row at a time, so that what it computes on the way stays in the
// cache. depthcli/ops/bytecode.py writes the instructions.
#pragma once

#include <cstdint>

namespace depthcli::fusion {

enum class Opcode : int32_t {
  kLoad, kGatherColumns, kGatherChannels, kStorePixels, kStoreChannels, kConstant,
  kAdd, kSubtract, kMultiply, kDivide, kMaximum, kMinimum, kLerp, kAbs, kSign, kFloor, kSqrt, kExp,
};

struct Instruction {
  Opcode opcode;
  int32_t result, operands[4];  // registers
  int32_t maps, channel, down, across;
  float constant;
};

// (batch, channels, height, width), with any strides. A cell of the program's grid is `scale` pixels each way.
struct Maps {
  float* values;
  int64_t channels, height, width, scale;
  int64_t to_next_image, to_next_channel, to_next_row, to_next_column;
};

struct Program {
  const Instruction *first, *last;
  const Maps* maps;
  int64_t registers, batch, height, width;
};

struct Kernel {
  void (*run)(const Program&);
};

extern const Kernel kernel_avx512, kernel_avx2, kernel_portable;

}  // namespace depthcli::fusion
