// SIMD vectors as wide as the instruction set that this file is compiled for.
// They are GCC's and Clang's generic vectors, which become SSE2 or NEON in the portable build.
#pragma once

#include "../numbers.h"

#if defined(__AVX2__)
#include <immintrin.h>
#endif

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

template <class V>
DEPTHCLI_INLINE V lane_numbers() {
  V numbers{};
  for (int lane = 0; lane < Lanes<V>::kCount; ++lane) numbers[lane] = lane;
  return numbers;
}

// The last lane of `previous`, then all but the last of `current`.
template <class V, size_t... kLane>
DEPTHCLI_INLINE V shift_in(V previous, V current, std::index_sequence<kLane...>) {
#ifdef __clang__
  return __builtin_shufflevector(previous, current, (kLane + sizeof...(kLane) - 1)...);
#else
  return __builtin_shuffle(previous, current, Bits<V>{(kLane + sizeof...(kLane) - 1)...});
#endif
}

template <class V>
DEPTHCLI_INLINE V shift_in(V previous, V current) {
  return shift_in(previous, current, std::make_index_sequence<Lanes<V>::kCount>{});
}

}  // namespace DEPTHCLI_TARGET
}  // namespace depthcli
