// The interpreter of fusion.h, which is compiled once for each instruction set.
#include "fusion.h"

#include "kernels.h"
#include "simd.h"

namespace depthcli::fusion {
namespace {

using V = Vector<float>;
constexpr int64_t kLanes = Lanes<V>::kCount, kUnrolled = 2 * kLanes, kLongestRun = 192;

template <class T>
DEPTHCLI_INLINE T clamped(T value, T low, T high) {
  return smaller(larger(value, low), high);
}

template <class Function>
DEPTHCLI_INLINE V by_lanes(V values, Function function) {
  V results;
  for (int lane = 0; lane < kLanes; ++lane) results[lane] = function(values[lane]);
  return results;
}

// 2ⁿ times Taylor's series of the rest. It saturates near float32's limits.
DEPTHCLI_INLINE V exponential(V x) {
  constexpr float kRounder = 0x1.8p23f;
  x = smaller(V{} + 88, larger(V{} - 87, x));
  const V rounded = x * 1.44269504f + kRounder, n = rounded - kRounder;
  const V rest = x - n * 0.693359375f + n * 2.12194440e-4f;
  V series{};
  DEPTHCLI_UNROLL for (float factorial : {720, 120, 24, 6, 2, 1, 1}) series = series * rest + 1 / factorial;
  return series * bit_cast<V>((bit_cast<Bits<V>>(rounded) + 127) << 23);
}

// A register holds one number for each cell of a run along a row.
class Interpreter {
 public:
  explicit Interpreter(const Program& program) : program_(program) {}

  void run_line(int64_t line) {
    image_ = line / program_.height, row_ = line % program_.height;
    for (left_ = 0; left_ < program_.width; left_ += run_) {
      cells_ = smaller(run_, program_.width - left_), transposed_pixels_ = nullptr;
      for (const Instruction* next = program_.first; next != program_.last; ++next) execute(*next);
    }
  }

 private:
  DEPTHCLI_INLINE void execute(const Instruction& given) {
    switch (given.opcode) {
      case Opcode::kLoad: return has_channels_last(given) ? load_transposed(given) : load_run(given);
      case Opcode::kGatherColumns: return gather(given, false);
      case Opcode::kGatherChannels: return gather(given, true);
      case Opcode::kStorePixels: return store_pixels(given);
      case Opcode::kStoreChannels: return store_channels(given);
      case Opcode::kConstant: return apply(given, [value = given.constant](V, V, V) { return value - V{}; });
      case Opcode::kAdd: return apply(given, [](V a, V b, V) { return a + b; });
      case Opcode::kSubtract: return apply(given, [](V a, V b, V) { return a - b; });
      case Opcode::kMultiply: return apply(given, [](V a, V b, V) { return a * b; });
      case Opcode::kDivide: return apply(given, [](V a, V b, V) { return a / b; });
      // Like torch's, these pass a NaN on.
      case Opcode::kMaximum: return apply(given, [](V a, V b, V) { return a == a ? larger(a, b) : a; });
      case Opcode::kMinimum: return apply(given, [](V a, V b, V) { return a == a ? smaller(a, b) : a; });
      case Opcode::kLerp: return apply(given, [](V a, V b, V share) { return a + share * (b - a); });
      case Opcode::kAbs: return apply(given, [](V a, V, V) { return magnitude(a); });
      case Opcode::kSign: return apply(given, [](V a, V, V) { return a > 0 ? V{} + 1 : a < 0 ? V{} - 1 : V{}; });
      case Opcode::kFloor: return apply(given, [](V a, V, V) { return by_lanes(a, floorf); });
      case Opcode::kSqrt: return apply(given, [](V a, V, V) { return by_lanes(a, sqrtf); });
      case Opcode::kExp: return apply(given, [](V a, V, V) { return exponential(a); });
    }
  }

  float* at(int32_t number) const { return &registers_[number * run_]; }

  float* row_of(const Instruction& given) const {
    const Maps& maps = program_.maps[given.maps];
    const int64_t row = clamped<int64_t>(row_ * maps.scale + given.down, 0, maps.height - 1);
    return maps.values + image_ * maps.to_next_image + given.channel * maps.to_next_channel + row * maps.to_next_row;
  }

  template <class Function>
  DEPTHCLI_INLINE void apply(const Instruction& given, Function function) const {
    const float *a = at(given.operands[0]), *b = at(given.operands[1]), *c = at(given.operands[2]);
    float* const result = at(given.result);
    for (int64_t first = 0, cells = cells_; first < cells; first += kUnrolled) {
      DEPTHCLI_UNROLL for (int64_t cell : {first, first + kLanes})
        store(result + cell, function(load(a + cell), load(b + cell), load(c + cell)));
    }
  }

  // Past its edges, a map repeats them.
  void load_run(const Instruction& given) const {
    const Maps maps = program_.maps[given.maps];
    const float* __restrict row = row_of(given);
    float* __restrict result = at(given.result);
    const int64_t start = left_ * maps.scale + given.across;
    int64_t first = 0, last = cells_;
    while (first < last && start + first * maps.scale < 0) result[first++] = row[0];
    while (first < last && start + (last - 1) * maps.scale >= maps.width)
      result[--last] = row[(maps.width - 1) * maps.to_next_column];
    auto copy = [&](int64_t step) __attribute__((always_inline)) {
      for (int64_t cell = first; cell < last; ++cell) result[cell] = row[start * maps.to_next_column + cell * step];
    };
    // A step that is known when compiling becomes shuffles.
    const int64_t step = maps.scale * maps.to_next_column;
    if (maps.to_next_column == 1) prefetch(row + left_ * step + step * maps.to_next_row, step * cells_);
    step == 1 ? copy(1) : step == 2 ? copy(2) : step == 4 ? copy(4) : copy(step);
  }

  bool has_channels_last(const Instruction& given) const {
    const Maps& maps = program_.maps[given.maps];
    return maps.to_next_channel == 1 && maps.channels >= 4 && maps.scale == 1 && given.across == 0;
  }

  // Four channels at a time, since the next loads tend to want the others.
  void load_transposed(const Instruction& given) {
    const Maps maps = program_.maps[given.maps];
    const int64_t row = given.channel - smaller<int64_t>(given.channel / 4 * 4, maps.channels - 4);
    const float* const pixels = row_of(given) - row + left_ * maps.to_next_column;
    if (pixels != transposed_pixels_ || given.maps != transposed_maps_) {
      const int64_t part = parts_of(cells_, parts_of(maps.channels, 4)) * maps.to_next_column;
      prefetch(pixels + maps.to_next_row + given.channel / 4 * part, part);
      transpose(pixels, maps.to_next_column, cells_, 4, &transposed_[0], run_);
      transposed_pixels_ = pixels, transposed_maps_ = given.maps;
    }
    memcpy(at(given.result), &transposed_[row * run_], cells_ * sizeof(float));
  }

  void gather(const Instruction& given, bool is_of_channels) const {
    const Maps maps = program_.maps[given.maps];
    const float *const row = row_of(given), *const wanted = at(given.operands[0]);
    const V last = V{} + float((is_of_channels ? maps.channels : maps.width) - 1);
    const int64_t cells = cells_;
    int32_t indices[kLongestRun];
    for (int64_t cell = 0; cell < cells; cell += kLanes)
      store(indices + cell, convert<int32_t>(clamped(load(wanted + cell), V{}, last)));  // a NaN becomes 0
    float* const result = at(given.result);
    if (!is_of_channels) {
      DEPTHCLI_UNROLL for (int64_t cell = 0; cell < cells; ++cell)
        result[cell] = row[indices[cell] * maps.to_next_column];
      return;
    }
    for (int64_t cell = 0, column = left_ * maps.scale + given.across; cell < cells; ++cell, column += maps.scale) {
      const int64_t own = clamped<int64_t>(column, 0, maps.width - 1) * maps.to_next_column;
      result[cell] = row[own + indices[cell] * maps.to_next_channel];
    }
  }

  // Each operand is one pixel of a cell's row.
  void store_pixels(const Instruction& given) const {
    const Maps maps = program_.maps[given.maps];
    const int64_t cells = cells_;
    float* __restrict row = row_of(given) + left_ * maps.scale;
    const float* const pixels[] = {at(given.operands[0]), at(given.operands[1]), at(given.operands[2]),
                                   at(given.operands[3])};
    auto interleave = [&](int count) __attribute__((always_inline)) {
      for (int64_t cell = 0; cell < cells; ++cell) {
        DEPTHCLI_UNROLL for (int pixel = 0; pixel < count; ++pixel) row[cell * count + pixel] = pixels[pixel][cell];
      }
    };
    prefetch<kToWrite>(row + maps.scale * maps.to_next_row, maps.scale * cells);
    maps.scale == 1 ? interleave(1) : maps.scale == 2 ? interleave(2) : interleave(4);
  }

  // Each operand is one of four channels, of maps that have theirs last.
  void store_channels(const Instruction& given) {
    const Maps maps = program_.maps[given.maps];
    float* const pixels = row_of(given) + left_ * maps.to_next_column;
    prefetch<kToWrite>(pixels + maps.to_next_row + given.channel * cells_, 4 * cells_);
    for (int row = 0; row < 4; ++row) memcpy(&transposed_[row * run_], at(given.operands[row]), cells_ * sizeof(float));
    transpose(&transposed_[0], run_, 4, cells_, pixels, maps.to_next_column), transposed_pixels_ = nullptr;
  }

  const Program program_;
  const int64_t run_ = rounded_up(parts_of(program_.width, parts_of(program_.width, kLongestRun)), kUnrolled);
  const Zeros<float> registers_{program_.registers * run_}, transposed_{4 * run_};
  const float* transposed_pixels_;
  int64_t image_, row_, left_, cells_, transposed_maps_;
};

void run(const Program& program) {
  share_out(program.batch * program.height, 1, [&] {
    return [interpreter = Interpreter(program)](int64_t line, int64_t) mutable { interpreter.run_line(line); };
  });
}

}  // namespace

const Kernel DEPTHCLI_KERNEL{run};

}  // namespace depthcli::fusion
