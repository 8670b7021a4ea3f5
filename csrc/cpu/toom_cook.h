// Toom and Cook's transforms between a run of pixels and a polynomial's values at some points.
// The points are 0, then +a and -a for each of `kPoints / 2 - 1` roots, then infinity.
#pragma once

#include "simd.h"

namespace depthcli::layers {
namespace {

// Pixels that a tile has along each side.
constexpr int kSide = 6;

template <int kPoints>
struct ToomCook {
  static constexpr int kPairs = kPoints / 2 - 1;

  float powers[kPairs][kSide]{};
  // Coefficients of the product of (z - a²) over all the other roots, and last over all the roots.
  float factors[kPairs + 1][kPairs + 1]{};

  constexpr ToomCook() {
    // Near one, and each other's inverses, which keeps rounding small. depthcli/ops/winograd.py has the same.
    const double roots[] = {2, 0.5, kPairs == 3 ? 1 : 0.75, 4 / 3.0};
    for (int pair = 0; pair <= kPairs; ++pair) {
      double product[kPairs + 2]{0, 1}, power = 1;
      for (int other = 0; other < kPairs; ++other) {
        for (int k = kPairs + 1; k > 0 && other != pair; --k)
          product[k] = product[k - 1] - roots[other] * roots[other] * product[k];
      }
      for (int k = 0; k <= kPairs; ++k) factors[pair][k] = product[k + 1];
      for (int k = 0; k < kSide && pair < kPairs; power *= roots[pair], ++k) powers[pair][k] = power;
    }
  }
};

template <int kPoints>
constexpr ToomCook<kPoints> kToomCook;

template <class V, int kPoints>
DEPTHCLI_INLINE void to_points(const V (&x)[kPoints], V (&points)[kPoints]) {
  constexpr auto& table = kToomCook<kPoints>;
  constexpr int kPairs = table.kPairs;
  auto every_other = [&](int first, int pair, int degree) __attribute__((always_inline)) {
    V sum = x[first + 2 * degree];
    DEPTHCLI_UNROLL for (int k = 0; k < degree; ++k) sum += table.factors[pair][k] * x[first + 2 * k];
    return sum;
  };
  points[0] = every_other(0, kPairs, kPairs), points[kPoints - 1] = every_other(1, kPairs, kPairs);
  DEPTHCLI_UNROLL for (int pair = 0; pair < kPairs; ++pair) {
    const V even = every_other(2, pair, kPairs - 1), odd = table.powers[pair][1] * every_other(1, pair, kPairs - 1);
    points[2 * pair + 1] = even + odd, points[2 * pair + 2] = even - odd;
  }
}

template <class V, int kPoints>
DEPTHCLI_INLINE void from_points(const V (&points)[kPoints], V (&y)[kSide]) {
  constexpr auto& table = kToomCook<kPoints>;
  y[0] = points[0], y[kSide - 1] = points[kPoints - 1];
  DEPTHCLI_UNROLL for (int pair = 0; pair < table.kPairs; ++pair) {
    const V both[] = {points[2 * pair + 1] + points[2 * pair + 2], points[2 * pair + 1] - points[2 * pair + 2]};
    DEPTHCLI_UNROLL for (int k = 0; k < kSide; ++k) {
      const V term = table.powers[pair][k] * both[k % 2];
      y[k] = pair == 0 && k > 0 && k < kSide - 1 ? term : y[k] + term;
    }
  }
}

// The transpose of from_points, for gradients.
template <class V, int kPoints>
DEPTHCLI_INLINE void back_to_points(const V (&y)[kSide], V (&points)[kPoints]) {
  constexpr auto& table = kToomCook<kPoints>;
  points[0] = y[0], points[kPoints - 1] = y[kSide - 1];
  DEPTHCLI_UNROLL for (int pair = 0; pair < table.kPairs; ++pair) {
    V both[] = {y[0], table.powers[pair][1] * y[1]};
    DEPTHCLI_UNROLL for (int k = 2; k < kSide; ++k) both[k % 2] += table.powers[pair][k] * y[k];
    points[2 * pair + 1] = both[0] + both[1], points[2 * pair + 2] = both[0] - both[1];
  }
}

}  // namespace
}  // namespace depthcli::layers
