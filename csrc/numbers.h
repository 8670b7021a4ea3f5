// Arithmetic that reads the same on one number and on a SIMD vector of them.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#include "tasks.h"

#ifdef __CUDACC__
#define DEPTHCLI_INLINE __host__ __device__ __forceinline__
#else
#define DEPTHCLI_INLINE inline __attribute__((always_inline))
#endif

// Each build of these headers gets its own namespace. Otherwise the linker could hand the AVX-512
// copy of an inline function to a caller that runs on an older processor.
namespace depthcli {
inline namespace DEPTHCLI_TARGET {

// `Like<V, T>` has V's lanes with elements of type T. cpu/simd.h extends this to vectors.
template <class V, class = void>
struct Lanes {
  using Element = V;
  template <class T>
  using Like = T;

  template <class T>
  static DEPTHCLI_INLINE T convert(V value) {
    return static_cast<T>(value);
  }

  static DEPTHCLI_INLINE V inverse_sqrt(V value) {
#ifdef __CUDA_ARCH__
    return rsqrt(value);
#else
    return 1 / std::sqrt(value);
#endif
  }
};

template <class V>
using Element = typename Lanes<V>::Element;
template <class V, class T>
using Like = typename Lanes<V>::template Like<T>;
template <class V>
using Bits = Like<V, std::conditional_t<sizeof(Element<V>) == 8, uint64_t, uint32_t>>;

template <class T, class V>
DEPTHCLI_INLINE Like<V, T> convert(V value) {
  return Lanes<V>::template convert<T>(value);
}

template <class V>
DEPTHCLI_INLINE V inverse_sqrt(V value) {
  return Lanes<V>::inverse_sqrt(value);
}

template <class To, class From>
DEPTHCLI_INLINE To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

template <class V>
DEPTHCLI_INLINE V magnitude(V value) {
  return bit_cast<V>(bit_cast<Bits<V>>(value) & (~Element<Bits<V>>{0} >> 1));
}

// How a dtype lies in memory (`Stored`) and what it is computed in (`Real`).
template <class T>
struct Plain {
  using Stored = T;
  using Real = T;

  template <class V>
  static DEPTHCLI_INLINE V widen(V stored) {
    return stored;
  }
  template <class V>
  static DEPTHCLI_INLINE V narrow(V value) {
    return value;
  }
};

struct BFloat16 {
  using Stored = uint16_t;
  using Real = float;

  template <class S>
  static DEPTHCLI_INLINE Like<S, float> widen(S stored) {
    return bit_cast<Like<S, float>>(convert<uint32_t>(stored) << 16);
  }

  template <class V>
  static DEPTHCLI_INLINE Like<V, uint16_t> narrow(V value) {
    const Bits<V> bits = bit_cast<Bits<V>>(value);
    const Bits<V> nearest_even = (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
    return convert<uint16_t>(value == value ? nearest_even : Bits<V>{} + 0x7fc0);
  }
};

struct Float16 {
  using Stored = uint16_t;
  using Real = float;
  static constexpr float kLargest = 65504.0f;

  template <class S>
  static DEPTHCLI_INLINE Like<S, float> widen(S stored) {
    using V = Like<S, float>;
    const Bits<V> half = convert<uint32_t>(stored);
    const Bits<V> shifted = (half & 0x7fff) << 13;
    // The product moves the exponent's bias from 15 to 127 and normalises subnormals.
    const Bits<V> finite = bit_cast<Bits<V>>(bit_cast<V>(shifted) * 0x1p112f);
    const Bits<V> size = shifted >= (0x7c00u << 13) ? shifted | 0x7f800000 : finite;
    return bit_cast<V>(size | ((half & 0x8000) << 16));
  }

  // Finite values saturate: the gradient at a depth near zero can pass float16's range.
  template <class V>
  static DEPTHCLI_INLINE Like<V, uint16_t> narrow(V value) {
    using B = Bits<V>;
    const V size = magnitude(value);
    const B bits = bit_cast<B>(size < kLargest ? size : V{} + kLargest);
    const B normal = (bits - (112u << 23) + 0xfff + ((bits >> 13) & 1)) >> 13;
    // Adding 0.5 makes the hardware round to the spacing of float16's subnormals.
    const B subnormal = bit_cast<B>(size + 0.5f) - 0x3f000000;
    const B special = size == size ? B{} + 0x7c00 : B{} + 0x7e00;
    const B half = size < 0x1p-14f ? subnormal : size < INFINITY ? normal : special;
    return convert<uint16_t>(half | ((bit_cast<B>(value) >> 16) & 0x8000));
  }
};

}  // namespace DEPTHCLI_TARGET
}  // namespace depthcli
