// What each op reads, computes and writes at a pixel, whatever walks over the pixels.
//
// A walker hands over a `Site`: a few pixels of a row.
//   site.image               which of the batch
//   site.u, site.v           pixel coordinates
//   site.inside, .inner      masks: within the row; also not in the last row or column
//   site.load, .stencil, .store
// From what `read` loaded, `visit` returns what a pixel adds to the gradient at itself and two
// neighbours, and `finish` turns the pixel's own complete gradient into what goes in `results`.
// Walkers visit halo pixels twice but finish each once.
#pragma once

#include "pixel.h"

namespace depthcli {
inline namespace DEPTHCLI_TARGET {

template <class V>
struct Visit {
  Stencil<V> gradient = {V{}, V{}, V{}};
  V error = V{};  // handed on to `finish`
  V sums[kSumCount] = {V{}, V{}, V{}, V{}};
};

template <class S, class V>
struct Inputs {
  Stencil<S> depth;  // as stored
  Vec3<V> direction;
  V target;
};

template <class Format, bool kReadsDirections = false, bool kReadsTarget = false>
struct Maps {
  using Real = typename Format::Real;
  using Stored = typename Format::Stored;

  Task task;

  DEPTHCLI_INLINE int64_t area() const { return task.height * task.width; }

  DEPTHCLI_INLINE Camera<Real> camera(int64_t image) const {
    return Camera<Real>(static_cast<const Real*>(task.intrinsics) + image * task.intrinsics_stride);
  }

  template <class Site>
  DEPTHCLI_INLINE auto read(const Site& site) const {
    const auto depth = site.stencil(static_cast<const Stored*>(task.depth) + site.image * area());
    Inputs<decltype(depth.here), typename Site::V> inputs{depth};
    if constexpr (kReadsTarget) inputs.target = site.load(static_cast<const Real*>(task.target) + site.image * area());
    if constexpr (kReadsDirections) {
      const Real* x = static_cast<const Real*>(task.directions) + site.image * 3 * area();
      inputs.direction = {site.load(x), site.load(x + area()), site.load(x + 2 * area())};
    }
    return inputs;
  }

  template <class Site, class S>
  static DEPTHCLI_INLINE auto facet(const Site& site, const Camera<Real>& camera, const Stencil<S>& stored) {
    using V = typename Site::V;
    const Stencil<V> depth{Format::widen(stored.here), Format::widen(stored.right), Format::widen(stored.below)};
    return Facet<V>(camera, depth, site.u - camera.cx, site.v - camera.cy);
  }

  DEPTHCLI_INLINE Stored* results(int64_t plane) const { return static_cast<Stored*>(task.output) + plane * area(); }

  template <class Site>
  DEPTHCLI_INLINE void write(const Site& site, int64_t plane, typename Site::V value) const {
    site.store(results(plane), Format::narrow(value));
  }
};

template <class Format, bool kWithGradients, bool kOriented>
struct Loss : Maps<Format, true, true> {
  using Real = typename Format::Real;
  static constexpr bool kScatters = kWithGradients, kSums = true;

  template <class Site, class S, class V>
  DEPTHCLI_INLINE Visit<V> visit(const Site& site, const Camera<Real>& camera, const Inputs<S, V>& inputs) const {
    const V zero{}, one = zero + 1, target = inputs.target;
    const Vec3<V> truth = inputs.direction;
    const Facet<V> facet = this->facet(site, camera, inputs.depth);

    const auto has_target = site.inside & is_valid(target);
    const auto has_truth = site.inner & is_valid(target) & is_valid(dot(truth, truth));
    const V counted = has_truth ? one : zero;
    const auto compared = facet.has_normal(counted);
    const V error = has_target ? facet.depth.here - target : zero;
    const V cosine = facet.cosine(truth);
    const V facing = kOriented ? dot(truth, camera.ray(facet.du, facet.dv)) : cosine;
    const V sign = facing >= 0 ? one : -one;
    return {keep(compared, facet.gradient(camera, truth, -sign)),
            error,
            {magnitude(error), has_target ? one : zero, counted - (compared ? sign * cosine : zero), counted}};
  }

  template <class V>
  static DEPTHCLI_INLINE V finish(V gradient, V error) {
    return pack_gradients(gradient, error);
  }

  DEPTHCLI_INLINE Real* results(int64_t image) const {
    return static_cast<Real*>(this->task.packed) + image * this->area();
  }

  // Turns the sums over the whole batch into the op's outputs.
  DEPTHCLI_INLINE void conclude(const double* sums) const {
    const Task& task = this->task;
    const double depth = sums[kDepthCount] > 0 ? sums[kDepthError] / sums[kDepthCount] : 0;
    const double normal = sums[kNormalCount] > 0 ? sums[kNormalError] / sums[kNormalCount] : 0;
    *static_cast<Real*>(task.losses[0]) = static_cast<Real>(depth + task.normal_weight * normal);
    *static_cast<Real*>(task.losses[1]) = static_cast<Real>(depth);
    *static_cast<Real*>(task.losses[2]) = static_cast<Real>(normal);
    task.counts[0] = static_cast<int64_t>(sums[kDepthCount]);
    task.counts[1] = static_cast<int64_t>(sums[kNormalCount]);
  }
};

// Needs no neighbours and no camera, so walkers treat the batch as one long row.
template <class Format>
struct LossBackward : Maps<Format> {
  using typename Maps<Format>::Real;

  struct Weights {
    Real depth, normal;
  };

  DEPTHCLI_INLINE Real upstream(int which) const {
    const void* gradient = this->task.upstream[which];
    return gradient ? *static_cast<const Real*>(gradient) : 0;
  }

  DEPTHCLI_INLINE Weights weights() const {
    const int64_t* counts = this->task.counts;
    const Real depth = upstream(0) + upstream(1);
    const Real normal = upstream(0) * static_cast<Real>(this->task.normal_weight) + upstream(2);
    return {counts[0] ? depth / counts[0] : 0, counts[1] ? normal / counts[1] : 0};
  }

  template <class Site>
  DEPTHCLI_INLINE auto read(const Site& site) const {
    return site.load(static_cast<const Real*>(this->task.packed));
  }

  template <class Site>
  DEPTHCLI_INLINE void apply(const Site& site, typename Site::V packed, const Weights& weights) const {
    this->write(site, 0, weigh_gradients(packed, weights.depth, weights.normal));
  }
};

template <class Site, class V>
DEPTHCLI_INLINE auto has_surface(const Site& site, const Facet<V>& facet) {
  const Stencil<V>& depth = facet.depth;
  return site.inner & is_valid(depth.here) & is_valid(depth.right) & is_valid(depth.below) &
         facet.has_normal(V{} + 1);
}

template <class Format>
struct Normals : Maps<Format> {
  static constexpr bool kScatters = false, kSums = false;

  template <class Site, class S, class V>
  DEPTHCLI_INLINE Visit<V> visit(const Site& site, const Camera<Element<V>>& camera, const Inputs<S, V>& inputs) const {
    const Facet<V> facet = this->facet(site, camera, inputs.depth);
    const auto known = has_surface(site, facet);
    const Vec3<V> normal = facet.normal();
    this->write(site, site.image * 3, known ? normal.x : V{});
    this->write(site, site.image * 3 + 1, known ? normal.y : V{});
    this->write(site, site.image * 3 + 2, known ? normal.z : V{});
    return {};
  }
};

template <class Format>
struct NormalsBackward : Maps<Format, true> {
  static constexpr bool kScatters = true, kSums = false;

  template <class Site, class S, class V>
  DEPTHCLI_INLINE Visit<V> visit(const Site& site, const Camera<Element<V>>& camera, const Inputs<S, V>& inputs) const {
    const Facet<V> facet = this->facet(site, camera, inputs.depth);
    return {keep(has_surface(site, facet), facet.gradient(camera, inputs.direction, V{} + 1))};
  }

  template <class V>
  static DEPTHCLI_INLINE auto finish(V gradient, V) {
    return Format::narrow(gradient);
  }
};

template <class Format, bool kWithGradients, class Walker>
void walk_loss(const Task& task, Walker& walker) {
  if (task.oriented) return walker.stencils(Loss<Format, kWithGradients, true>{{task}});
  return walker.stencils(Loss<Format, kWithGradients, false>{{task}});
}

template <class Format, class Walker>
void walk_as(const Task& task, Walker& walker) {
  switch (task.op) {
    case Op::kLoss: return walk_loss<Format, false>(task, walker);
    case Op::kLossWithGradients: return walk_loss<Format, true>(task, walker);
    case Op::kLossBackward: return walker.elements(LossBackward<Format>{{task}});
    case Op::kNormals: return walker.stencils(Normals<Format>{{task}});
    case Op::kNormalsBackward: return walker.stencils(NormalsBackward<Format>{{task}});
  }
}

// Gives the walker the job for the task's op and dtype.
template <class Walker>
void walk(const Task& task, Walker walker) {
  switch (task.dtype) {
    case Dtype::kFloat32: return walk_as<Plain<float>>(task, walker);
    case Dtype::kFloat64: return walk_as<Plain<double>>(task, walker);
    case Dtype::kBFloat16: return walk_as<BFloat16>(task, walker);
    case Dtype::kFloat16: return walk_as<Float16>(task, walker);
  }
}

}  // namespace DEPTHCLI_TARGET
}  // namespace depthcli
