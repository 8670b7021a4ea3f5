// The per-pixel maths, shared by the CPU and CUDA kernels.
//
// `V` is one number on the GPU and a SIMD vector on the CPU, so nothing here branches on data:
// a condition is a mask, and `mask ? a : b` picks lane by lane.
#pragma once

#include <cmath>
#include <limits>

#include "numbers.h"

namespace depthcli {
inline namespace DEPTHCLI_TARGET {

template <class V>
struct Vec3 {
  V x, y, z;
};

template <class V>
DEPTHCLI_INLINE V dot(const Vec3<V>& a, const Vec3<V>& b) {
  return a.x * b.x + a.y * b.y + a.z * b.z;
}

template <class Real>
struct Camera {
  Real fx, skew, cx, fy, cy, inverse_fx, inverse_fy;

  DEPTHCLI_INLINE explicit Camera(const Real* k)
      : fx(k[0]), skew(k[1]), cx(k[2]), fy(k[4]), cy(k[5]), inverse_fx(1 / fx), inverse_fy(1 / fy) {}

  // K^-1 (u, v, 1), given the pixel's offset from the principal point.
  template <class V>
  DEPTHCLI_INLINE Vec3<V> ray(V du, V dv) const {
    const V y = dv * inverse_fy;
    return {(du - skew * y) * inverse_fx, y, V{} + 1};
  }
};

// A value at a pixel, its right neighbour and the one below: depths, or gradients for them.
template <class V>
struct Stencil {
  V here, right, below;
};

template <class Mask, class V>
DEPTHCLI_INLINE Stencil<V> keep(Mask mask, const Stencil<V>& s) {
  return {mask ? s.here : V{}, mask ? s.right : V{}, mask ? s.below : V{}};
}

// False for zero, negative, infinite and NaN values: the ways to say "unknown".
template <class V>
DEPTHCLI_INLINE auto is_valid(V value) {
  // One more in the exponent makes infinities and NaN negative, so a single comparison is enough.
  using Signed = std::make_signed_t<Element<Bits<V>>>;
  constexpr Signed kUnit = Signed{1} << (std::numeric_limits<Element<V>>::digits - 1);
  return bit_cast<Like<V, Signed>>(bit_cast<Bits<V>>(value) + kUnit) > kUnit;
}

// The surface through three back-projected pixels.
//
// With A = (right - here) below and B = (below - here) right, the cross product of its edges is
// parallel to K^T (-A, -B, right below + u A + v B). Depths are subtracted before they are scaled
// by the ray, which avoids the cancellation of the textbook form.
template <class V>
struct Facet {
  using Real = Element<V>;
  // Below this squared length, at depths of about 10 micrometres, there is no direction.
  static constexpr Real kDegenerate = static_cast<Real>(1e-20);

  Stencil<V> depth;
  V du, dv;
  Vec3<V> across;  // the normal, before it is made a unit vector
  V squared_length, inverse_length;

  DEPTHCLI_INLINE Facet(const Camera<Real>& camera, const Stencil<V>& depth, V du, V dv)
      : depth(depth), du(du), dv(dv) {
    const V a = (depth.right - depth.here) * depth.below;
    const V b = (depth.below - depth.here) * depth.right;
    across = {-camera.fx * a, -camera.fy * b - camera.skew * a, depth.right * depth.below + du * a + dv * b};
    squared_length = dot(across, across);
    inverse_length = inverse_sqrt(squared_length);
  }

  // Where this is false, what follows returns garbage that the caller must mask.
  // `wanted` is 1 or 0 rather than a mask, because GCC 12 would join the two masks lane by lane.
  DEPTHCLI_INLINE auto has_normal(V wanted) const { return is_valid((squared_length - kDegenerate) * wanted); }

  DEPTHCLI_INLINE Vec3<V> normal() const {
    return {across.x * inverse_length, across.y * inverse_length, across.z * inverse_length};
  }

  DEPTHCLI_INLINE V cosine(const Vec3<V>& direction) const { return dot(across, direction) * inverse_length; }

  // The gradient of weight * cosine(direction) with respect to the three depths.
  DEPTHCLI_INLINE Stencil<V> gradient(const Camera<Real>& camera, const Vec3<V>& direction, V weight) const {
    const V along = cosine(direction) * inverse_length;
    const V scale = weight * inverse_length;
    const Vec3<V> m{(direction.x - along * across.x) * scale, (direction.y - along * across.y) * scale,
                    (direction.z - along * across.z) * scale};
    const V a = du * m.z - camera.fx * m.x - camera.skew * m.y;
    const V b = dv * m.z - camera.fy * m.y;
    return {-(depth.below * a + depth.right * b),
            depth.below * (a + m.z) + (depth.below - depth.here) * b,
            depth.right * (b + m.z) + (depth.right - depth.here) * a};
  }
};

// The loss's gradient is sign(error) / n_d + weight * g / n_c, with g that of the normal term. Neither count is known until
// every pixel has been seen. The sign rides in the two lowest bits of g, so that a single
// word a pixel crosses from the forward pass to the backward one.
template <class V>
DEPTHCLI_INLINE V pack_gradients(V gradient, V error) {
  const Bits<V> cleared = bit_cast<Bits<V>>(gradient) & ~Element<Bits<V>>{3};
  return bit_cast<V>(error > 0 ? cleared | 1 : error < 0 ? cleared | 2 : cleared);
}

template <class V>
DEPTHCLI_INLINE V weigh_gradients(V packed, Element<V> depth_weight, Element<V> normal_weight) {
  const Bits<V> bits = bit_cast<Bits<V>>(packed);
  const Bits<V> sign = bits & 3;
  const V gradient = bit_cast<V>(bits ^ sign) * normal_weight;
  return sign == 1 ? gradient + depth_weight : sign == 2 ? gradient - depth_weight : gradient;
}

}  // namespace DEPTHCLI_TARGET
}  // namespace depthcli
