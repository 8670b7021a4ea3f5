// SIMD vectors as wide as the instruction set that this file is compiled for.
// They are GCC's and Clang's generic vectors, which become SSE2 or NEON in the portable build.
#pragma once

#include <new>

#include "../numbers.h"

#if defined(__AVX2__)
#include <immintrin.h>
#endif

#define DEPTHCLI_UNROLL _Pragma("GCC unroll 12")
#define DEPTHCLI_KEEP_LOOP _Pragma("GCC unroll 1")

namespace depthcli {
inline namespace DEPTHCLI_TARGET {

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif

template <class T, int kLanes>
struct VectorOf {
  typedef T Type __attribute__((vector_size(sizeof(T) * kLanes)));
};

template <class Real>
using Vector = typename VectorOf<Real, kVectorBytes / sizeof(Real)>::Type;

template <class V>
struct Lanes<V, std::enable_if_t<!std::is_arithmetic_v<V>>> {
  using Element = std::decay_t<decltype(std::declval<V>()[0])>;
  static constexpr int kCount = sizeof(V) / sizeof(Element);
  template <class T>
  using Like = typename VectorOf<T, kCount>::Type;

  template <class T>
  static DEPTHCLI_INLINE Like<T> convert(V value) {
    return __builtin_convertvector(value, Like<T>);
  }

  static DEPTHCLI_INLINE V inverse_sqrt(V value) {
#if defined(__AVX2__)
    if constexpr (std::is_same_v<Element, float>) {
      // The hardware's estimate and one Newton step reach float32's precision without dividing.
#if defined(__AVX512F__)
      const V estimate = _mm512_maskz_rsqrt14_ps(0xffff, value);
#else
      const V estimate = _mm256_rsqrt_ps(value);
#endif
      return estimate + estimate * 0.5f * (1.0f - value * estimate * estimate);
    }
#endif
    for (int lane = 0; lane < kCount; ++lane) value[lane] = 1 / std::sqrt(value[lane]);
    return value;
  }
};

template <class T>
DEPTHCLI_INLINE Vector<T> load(const T* from) {
  Vector<T> values;
  memcpy(&values, from, sizeof values);
  return values;
}

template <class T>
DEPTHCLI_INLINE void store(T* to, Vector<T> values) {
  memcpy(to, &values, sizeof values);
}

constexpr int kToWrite = 1;

// For memory that is visited in pieces too short for the hardware's prefetcher. Another core often has it.
template <int kPurpose = 0>
DEPTHCLI_INLINE void prefetch(const float* first, int64_t count = 1) {
  for (int64_t at = 0; at < count; at += 16) __builtin_prefetch(first + at, kPurpose);
}

template <class T>
DEPTHCLI_INLINE T larger(T a, T b) {
  return a > b ? a : b;
}

template <class T>
DEPTHCLI_INLINE T smaller(T a, T b) {
  return a < b ? a : b;
}

// Working memory that starts on a cache line.
template <class T>
class Zeros {
 public:
  explicit Zeros(int64_t count) : data_(static_cast<T*>(operator new(count * sizeof(T), kAlignment))) {
    memset(data_, 0, count * sizeof(T));
  }
  Zeros(const Zeros&) = delete;
  ~Zeros() { operator delete(data_, kAlignment); }
  T& operator[](int64_t at) const { return data_[at]; }

 private:
  static constexpr std::align_val_t kAlignment{64};
  T* const data_;
};

template <class V>
DEPTHCLI_INLINE V lane_numbers() {
  V numbers{};
  for (int lane = 0; lane < Lanes<V>::kCount; ++lane) numbers[lane] = lane;
  return numbers;
}

// Lanes of `a` are numbered first, and then those of `b`.
template <int... kLane, class V>
DEPTHCLI_INLINE V shuffled(V a, V b) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, kLane...);
#else
  return __builtin_shuffle(a, b, Bits<V>{kLane...});
#endif
}

// The last lane of `previous`, then all but the last of `current`.
template <class V, size_t... kLane>
DEPTHCLI_INLINE V shift_in(V previous, V current, std::index_sequence<kLane...>) {
  return shuffled<(kLane + sizeof...(kLane) - 1)...>(previous, current);
}

template <class V>
DEPTHCLI_INLINE V shift_in(V previous, V current) {
  return shift_in(previous, current, std::make_index_sequence<Lanes<V>::kCount>{});
}

// Of a matrix whose rows lie `from_step` apart, in blocks of 4×4.
DEPTHCLI_INLINE void transpose(const float* from, int64_t from_step, int64_t rows, int64_t columns, float* to,
                               int64_t to_step) {
  using Four = VectorOf<float, 4>::Type;
  for (int64_t top = 0; top + 4 <= rows; top += 4) {
    for (int64_t left = 0; left + 4 <= columns; left += 4) {
      Four x[4];
      DEPTHCLI_UNROLL for (int at = 0; at < 4; ++at) memcpy(&x[at], from + (top + at) * from_step + left, sizeof(Four));
      DEPTHCLI_UNROLL for (int round = 0; round < 2; ++round) {
        const Four a = x[0], b = x[1], c = x[2], d = x[3];
        x[0] = shuffled<0, 4, 1, 5>(a, c), x[1] = shuffled<2, 6, 3, 7>(a, c);
        x[2] = shuffled<0, 4, 1, 5>(b, d), x[3] = shuffled<2, 6, 3, 7>(b, d);
      }
      DEPTHCLI_UNROLL for (int at = 0; at < 4; ++at) memcpy(to + (left + at) * to_step + top, &x[at], sizeof(Four));
    }
  }
  for (int64_t row = columns % 4 ? 0 : rows / 4 * 4; row < rows; ++row) {
    for (int64_t column = row < rows / 4 * 4 ? columns / 4 * 4 : 0; column < columns; ++column)
      to[column * to_step + row] = from[row * from_step + column];
  }
}

}  // namespace DEPTHCLI_TARGET
}  // namespace depthcli
