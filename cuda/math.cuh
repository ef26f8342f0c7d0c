// The cells' sigmoid and tanh. In float32 they have no branches and pass NaN on; sigmoid is within
// 3e-7 of the true value, and tanh within 2e-6 of it relatively.
#pragma once

#include <cmath>

#include "primitives.cuh"

namespace pyopinion::cuda {

struct Math {
  static constexpr float kLog2E = 1.44269504f;

  static PYOPINION_DEVICE float sigmoid(float x) {
    return fast_reciprocal(1 + fast_exp2(-kLog2E * x));
  }

  static PYOPINION_DEVICE float tanh(float x) {
    const float far = 1 - 2 * fast_reciprocal(1 + fast_exp2(2 * kLog2E * x));
    // That difference cancels near zero, where the Taylor series takes over.
    const float square = x * x;
    const float series =
        -1.f / 3 + square * (2.f / 15 + square * (-17.f / 315 + square * (62.f / 2835)));
    const float near = x + x * square * series;
    return square < 0.1f ? near : far;
  }

  static PYOPINION_DEVICE double sigmoid(double x) { return 1 / (1 + ::exp(-x)); }
  static PYOPINION_DEVICE double tanh(double x) { return ::tanh(x); }
};

}  // namespace pyopinion::cuda
