// The int8 product. Compiled once for each extension that has one.
#include "csrc/cpu/isa/product.h"

namespace pyopinion::cpu::PYOPINION_ISA {
namespace {

using Floats = Vector<float>;
using Integers = Vector<int32_t>;
constexpr int kWidth = kLanes<float>;

// a * b + c with one rounding, however the compiler optimises.
PYOPINION_INLINE Floats fused(Floats a, Floats b, Floats c) {
#if defined(__AVX512F__)
  return _mm512_fmadd_ps(a, b, c);
#elif defined(__AVX2__)
  return _mm256_fmadd_ps(a, b, c);
#else
  return vfmaq_f32(c, a, b);
#endif
}

// In the vector's first bytes. On x86, GCC would convert the lanes one by one.
PYOPINION_INLINE auto low_bytes(Integers words) {
#if defined(__AVX512F__)
  return _mm512_maskz_cvtepi32_epi8(0xffff, (__m512i)words);
#elif defined(__AVX2__)
  const __m256i halves = _mm256_shuffle_epi8((__m256i)words, _mm256_set1_epi32(0x0c080400));
  return _mm_unpacklo_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1));
#else
  return __builtin_convertvector(words, Vector<int8_t, kWidth>);
#endif
}

// Weights are signed bytes. The other side takes the levels that the instruction allows.
struct Int8 {
  using Word = float;
  using Sum = Integers;
  static constexpr int kGroup = 4;
#if defined(__aarch64__)
  static constexpr int kLowest = -128, kHighest = 127;
#elif defined(__AVX512VNNI__) || defined(__AVXVNNI__)
  static constexpr int kLowest = 0, kHighest = 255;
#else
  static constexpr int kLowest = 0, kHighest = 127;  // vpmaddubsw saturates its sums at 16 bits
#endif

  static PYOPINION_INLINE Sum add_product(Sum sum, Floats weights, const float* word) {
    const Integers a = in_every_lane(word);
#if defined(__aarch64__)
    return vdotq_s32(sum, (int8x16_t)a, (int8x16_t)weights);
#elif defined(__AVX512VNNI__)
    // As assembly, because GCC copies every sum twice around the intrinsic.
    asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(weights));
    return sum;
#elif defined(__AVXVNNI__)
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(a), "x"(weights));
    return sum;
#elif defined(__AVX512BW__)
    const __m512i pairs = _mm512_maddubs_epi16((__m512i)a, (__m512i)weights);
    return sum + (Sum)_mm512_madd_epi16(pairs, _mm512_set1_epi16(1));
#else
    const __m256i pairs = _mm256_maddubs_epi16((__m256i)a, (__m256i)weights);
    return sum + (Sum)_mm256_madd_epi16(pairs, _mm256_set1_epi16(1));
#endif
  }
};

template <class V>
PYOPINION_INLINE V larger(V a, V b) {
  return a > b ? a : b;
}

// The row's range, widened to hold 0, is spread over all levels, and 0 falls on a level. A row with
// an infinity or NaN gets such a scale, so every sum that it enters is NaN.
PYOPINION_INLINE RowScale scale_of(const float* values, int64_t depth, float& inverse_step) {
  // Floats of one sign order as their bits do, with NaN beyond infinity.
  Integers above = {}, below = {};
  for_each_vector<float>(0, depth, [&](int64_t k, auto lanes) PYOPINION_INLINE_LAMBDA {
    const Integers bits = (Integers)lanes.get(values + k);
    above = larger(above, bits);
    below = larger(below, bits ^ INT32_MIN);
  });
  Integers both = larger(every_other<0>(above, below), every_other<1>(above, below));
  PYOPINION_UNROLL
  for (int lanes = kWidth / 2; lanes > 1; lanes /= 2) {
    both = larger(every_other<0>(both, both), every_other<1>(both, both));
  }
  const float most = ((Floats)both)[0], depth_below = ((Floats)both)[1];
  // Just short of all levels, so that two roundings upwards cannot pass the highest.
  constexpr float kSteps = Int8::kHighest - Int8::kLowest - 1.0f / 128;
  const float range = most + depth_below + 0x1p-100f;  // a row of zeros needs a scale too
  inverse_step = kSteps / range;
  return {range / kSteps, __builtin_rintf(depth_below * inverse_step) + Int8::kLowest};
}

void round_rows(Rows<const float> source, int64_t rows, int64_t depth, Rows<float> words,
                RowScale* scales) {
  // Adding this rounds to an integer, and leaves it in the mantissa's low bits.
  constexpr float kRounder = 3 << 22;
  // A few rows at a time, so that their reductions and divisions overlap.
  constexpr int kRows = 8;
  for (int64_t first = 0; first < rows; first += kRows) {
    const int64_t end = least(rows, first + kRows);
    float inverse_steps[kRows];
    for (int64_t row = first; row < end; ++row) {
      scales[row] = scale_of(source[row], depth, inverse_steps[row - first]);
    }
    for (int64_t row = first; row < end; ++row) {
      const float *const values = source[row], inverse_step = inverse_steps[row - first];
      const float offset = kRounder + scales[row].zero;
      const float* const coming = source[least(row + kRows, rows - 1)];
      char* const target = reinterpret_cast<char*>(words[row]);
      for_each_vector<float>(0, depth, [&](int64_t k, auto lanes) PYOPINION_INLINE_LAMBDA {
        const Integers levels =
            (Integers)fused(lanes.get(values + k), inverse_step - Floats{}, offset - Floats{});
        __builtin_prefetch(coming + k);
        const auto bytes = low_bytes(levels);
        __builtin_memcpy(target + k, &bytes, kWidth);
      });
    }
  }
}

// Raw features may differ a thousandfold in size, and the small ones still matter: a voice encoder
// on mel energies gave nonsense without this. Of normal values, one or two in a hundred are lost.
bool loses_too_much(const float* values, int64_t depth, RowScale scale) {
  const float half_step = scale.step / 2;
  Integers lost = {};
  for_each_vector<float>(0, depth, [&](int64_t k, auto lanes) PYOPINION_INLINE_LAMBDA {
    const Floats size = (Floats)((Integers)lanes.get(values + k) & INT32_MAX);
    lost -= (size > 0) & (size < half_step);
  });
  PYOPINION_UNROLL
  for (int lanes = kWidth; lanes > 1; lanes /= 2)
    lost = every_other<0>(lost, lost) + every_other<1>(lost, lost);
  return 8 * int64_t{lost[0]} >= depth;
}

}  // namespace

extern const Product<float> kProduct = {PYOPINION_NAME_OF(PYOPINION_ISA),
                                        Int8::kGroup,
                                        multiply<Int8>,
                                        nullptr,
                                        nullptr,
                                        round_rows,
                                        loses_too_much};

}  // namespace pyopinion::cpu::PYOPINION_ISA
