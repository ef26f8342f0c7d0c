// Vector sigmoid and tanh. Both saturate without overflow and pass NaN on.
#pragma once

#include "csrc/cpu/isa/simd.h"

namespace pyopinion::cpu::PYOPINION_ISA {

// To [-limit, limit]. NaN stays.
template <class V>
PYOPINION_INLINE V clamped(V x, ElementOf<V> limit) {
  V high = limit - V{}, low = -high;
#ifdef __AVX2__
  asm("" : "+v"(high), "+v"(low));  // against constants, GCC blends in place of min and max
#endif
  x = high < x ? high : x;
  return low > x ? low : x;
}

constexpr double inverse_factorial(int n) { return n < 2 ? 1 : inverse_factorial(n - 1) / n; }

// 1/Term! + r/(Term+1)! + ... up to the term in 1/Last!
template <int Term, int Last, class V>
PYOPINION_INLINE V series_from(V r) {
  constexpr ElementOf<V> coefficient = inverse_factorial(Term);
  if constexpr (Term == Last) {
    return coefficient - V{};
  } else {
    return series_from<Term + 1, Last>(r) * r + coefficient;
  }
}

// exp(x) - 1, with x clamped to where the result is finite. Unlike exp, it keeps tanh's relative
// precision near zero, where freshly initialised networks live.
template <class V>
PYOPINION_INLINE V exp_minus_one(V x) {
  using T = ElementOf<V>;
  constexpr bool kSingle = sizeof(T) == 4;
  constexpr int kMantissaBits = kSingle ? 23 : 52, kExponentBias = kSingle ? 127 : 1023;
  constexpr T kLimit = kSingle ? 87 : 708;
  // Adding this rounds to an integer, and leaves it biased in the mantissa's low bits.
  constexpr T kRounder = T(3ull << (kMantissaBits - 1)) + kExponentBias;
  // ln 2 in two parts; the first has few enough bits that n times it is exact.
  constexpr T kLn2High = 0.693359375, kLn2Low = -2.1219444005469058276787854e-4;

  x = clamped(x, kLimit);
  const V rounded = x * T(1.4426950408889634074) + kRounder;
  const V n = rounded - kRounder;
  const V r = x - n * kLn2High - n * kLn2Low;  // |r| <= ln(2) / 2
  const V power = (V)((BitsOf<T>)rounded << kMantissaBits);
  const V small = series_from<2, kSingle ? 7 : 13>(r) * (r * r) + r;
  return power * small + (power - 1);
}

// Within 4 units in the last place over the normal range.
struct Math {
  template <class V>
  static PYOPINION_INLINE V sigmoid(V x) {
    return 1 / (exp_minus_one(-x) + 2);
  }

  template <class V>
  static PYOPINION_INLINE V tanh(V x) {
    const V grown = exp_minus_one(x + x);
    return grown / (grown + 2);
  }
};

// For bfloat16 and int8 products, beside which Math would take up to half of a step. Its tanh is
// the minimax ratio of a quintic and a quartic: within 7e-5 of the value, a thirtieth of bfloat16's
// rounding, and within 1e-6 of 1 where it is cut off.
struct RoughMath {
  template <class V>
  static PYOPINION_INLINE V sigmoid(V x) {
    return scaled_tanh<2>(x) + 0.5f;
  }

  template <class V>
  static PYOPINION_INLINE V tanh(V x) {
    return scaled_tanh<1>(x);
  }

 private:
  // tanh(x / Scale) / Scale
  template <int Scale, class V>
  static PYOPINION_INLINE V scaled_tanh(V x) {
    constexpr double kSquare = Scale * Scale, kLead = 6.5158958987e-4 / (kSquare * kSquare);
    constexpr float p0 = 0.99993547147 / kLead, p1 = 0.10179553002 / kSquare / kLead;
    constexpr float q0 = kSquare / kLead, q1 = 0.43474500253 / kLead;
    constexpr float q2 = 0.012630194447 / kSquare / kLead;
    x = clamped(x, 5.192f * Scale);
    const V square = x * x;
    return ((square + p1) * square + p0) * x / ((q2 * square + q1) * square + q0);
  }
};

}  // namespace pyopinion::cpu::PYOPINION_ISA
