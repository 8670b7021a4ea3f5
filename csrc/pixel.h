// The per-pixel maths, shared by the CPU and CUDA kernels.
//
// `V` is one number on the GPU and a SIMD vector on the CPU, so nothing here branches on data:
// a condition is a mask, and `mask ? a : b` picks lane by lane.
#pragma once

#include <cmath>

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
DEPTHCLI_INLINE auto is_known(V value) {
  return (value > 0) & (value < static_cast<Element<V>>(INFINITY));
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

  const Camera<Real>& camera;
  Stencil<V> depth;
  V du, dv, squared_length, inverse_length;
  Vec3<V> normal;

  DEPTHCLI_INLINE Facet(const Camera<Real>& camera, const Stencil<V>& depth, V du, V dv)
      : camera(camera), depth(depth), du(du), dv(dv) {
    const V a = (depth.right - depth.here) * depth.below;
    const V b = (depth.below - depth.here) * depth.right;
    const Vec3<V> m{-camera.fx * a, -camera.fy * b - camera.skew * a,
                    depth.right * depth.below + du * a + dv * b};
    squared_length = dot(m, m);
    inverse_length = inverse_sqrt(squared_length);
    normal = {m.x * inverse_length, m.y * inverse_length, m.z * inverse_length};
  }

  // Where this is false, `normal` and `gradient` hold garbage that the caller must mask.
  DEPTHCLI_INLINE auto has_normal() const { return is_known(squared_length - kDegenerate); }

  // The gradient of weight * dot(normal, direction) with respect to the three depths.
  DEPTHCLI_INLINE Stencil<V> gradient(const Vec3<V>& direction, V weight) const {
    const V along = dot(normal, direction);
    const V scale = weight * inverse_length;
    const Vec3<V> m{(direction.x - along * normal.x) * scale, (direction.y - along * normal.y) * scale,
                    (direction.z - along * normal.z) * scale};
    const V a = du * m.z - camera.fx * m.x - camera.skew * m.y;
    const V b = dv * m.z - camera.fy * m.y;
    return {-(depth.below * a + depth.right * b),
            depth.below * (a + m.z) + (depth.below - depth.here) * b,
            depth.right * (b + m.z) + (depth.right - depth.here) * a};
  }
};

// The loss's gradient is sign(error) / n_d + weight * pull / n_c, and neither count is known until
// every pixel has been seen. The sign rides in the two lowest bits of the pull, so that a single
// word a pixel crosses from the forward pass to the backward one.
template <class V>
DEPTHCLI_INLINE V pack_slopes(V pull, V error) {
  const Bits<V> cleared = bit_cast<Bits<V>>(pull) & ~Element<Bits<V>>{3};
  return bit_cast<V>(error > 0 ? cleared | 1 : error < 0 ? cleared | 2 : cleared);
}

template <class V>
DEPTHCLI_INLINE V weigh_slopes(V packed, Element<V> depth_weight, Element<V> normal_weight) {
  const Bits<V> bits = bit_cast<Bits<V>>(packed);
  const Bits<V> sign = bits & 3;
  const V pull = bit_cast<V>(bits ^ sign) * normal_weight;
  return sign == 1 ? pull + depth_weight : sign == 2 ? pull - depth_weight : pull;
}

}  // namespace DEPTHCLI_TARGET
}  // namespace depthcli
