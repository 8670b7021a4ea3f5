// The pixels that one GPU thread reads, visits and writes: the sites of ../jobs.h.
#pragma once

#include "../jobs.h"

namespace depthcli {
inline namespace DEPTHCLI_TARGET {

constexpr int kLanes = 4;  // pixels to a thread, so that it can load 16 bytes at a time

template <class T>
struct alignas(kLanes * sizeof(T)) Quad {
  T lanes[kLanes];
};

// Whether four pixels side by side are one `Quad` in every row of every plane.
inline bool has_whole_quads(const Task& task) {
  const void* planes[] = {task.depth, task.target, task.directions, task.packed, task.output};
  uintptr_t addresses = 0;
  for (const void* plane : planes) addresses |= reinterpret_cast<uintptr_t>(plane);
  return task.width % kLanes == 0 && addresses % sizeof(Quad<double>) == 0;
}

template <class Real>
struct Pixel {
  using V = Real;

  int64_t image, index;
  bool inside, inner;
  Real u, v;

  template <class T>
  DEPTHCLI_INLINE T load(const T* plane) const {
    return inside ? plane[index] : 0;
  }

  template <class T>
  DEPTHCLI_INLINE void store(T* plane, T value) const {
    if (inside) plane[index] = value;
  }
};

// Four pixels of a row, `kStep` apart. `kWhole` promises that they are a `Quad` in memory.
// All are loaded before any is visited, so that the loads are in flight together.
template <class Real, int kStep, bool kWhole>
struct Pixels {
  using V = Quad<Real>;

  int64_t image;
  int x, y, width, height;

  DEPTHCLI_INLINE Pixel<Real> operator[](int lane) const {
    const int column = x + lane * kStep;
    const bool inside = x >= 0 && y >= 0 && (kWhole ? x : column) < width && y < height;
    return {image, int64_t{y} * width + column, inside, inside && column < width - 1 && y < height - 1,
            Real(column), Real(y)};
  }

  template <class T>
  DEPTHCLI_INLINE Quad<T> load(const T* plane) const {
    Quad<T> values{};
    if constexpr (kWhole) {
      if (const Pixel<Real> first = (*this)[0]; first.inside) {
        values = *reinterpret_cast<const Quad<T>*>(plane + first.index);
      }
    } else {
      for (int lane = 0; lane < kLanes; ++lane) values.lanes[lane] = (*this)[lane].load(plane);
    }
    return values;
  }

  template <class T>
  DEPTHCLI_INLINE Stencil<Quad<T>> stencil(const T* plane) const {
    Stencil<Quad<T>> values{load(plane), {}, Pixels{image, x, y + 1, width, height}.load(plane)};
    const Pixels<Real, kStep, false> right{image, x + 1, y, width, height};
    for (int lane = 0; lane < kLanes; ++lane) {
      const bool is_loaded = kStep == 1 && lane < kLanes - 1;
      values.right.lanes[lane] = is_loaded ? values.here.lanes[(lane + 1) % kLanes] : right[lane].load(plane);
    }
    return values;
  }

  template <class T>
  DEPTHCLI_INLINE void store(T* plane, const Quad<T>& values) const {
    if constexpr (kWhole) {
      if (const Pixel<Real> first = (*this)[0]; first.inside) *reinterpret_cast<Quad<T>*>(plane + first.index) = values;
    } else {
      for (int lane = 0; lane < kLanes; ++lane) (*this)[lane].store(plane, values.lanes[lane]);
    }
  }
};

template <class S, class Real>
DEPTHCLI_INLINE Inputs<S, Real> lane_of(const Inputs<Quad<S>, Quad<Real>>& inputs, int lane) {
  const auto& [depth, direction, target] = inputs;
  return {{depth.here.lanes[lane], depth.right.lanes[lane], depth.below.lanes[lane]},
          {direction.x.lanes[lane], direction.y.lanes[lane], direction.z.lanes[lane]},
          target.lanes[lane]};
}

}  // namespace DEPTHCLI_TARGET
}  // namespace depthcli
