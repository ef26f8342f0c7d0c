// The bfloat16 product. Compiled once for each extension that has one.
#include "csrc/cpu/isa/product.h"

namespace pyopinion::cpu::PYOPINION_ISA {
namespace {

using Floats = Vector<float>;
constexpr int kWidth = kLanes<float>;

struct Bfloat16 {
  using Word = float;
  using Sum = Floats;
  static constexpr int kGroup = 2;

  static PYOPINION_INLINE Sum add_product(Sum sum, Floats weights, const float* word) {
#ifdef __aarch64__
    return vbfdotq_f32(sum, (bfloat16x8_t)weights, (bfloat16x8_t)in_every_lane(word));
#else
    return _mm512_dpbf16_ps(sum, (__m512bh)weights, (__m512bh)in_every_lane(word));
#endif
  }

  // To nearest, ties to even.
  static PYOPINION_INLINE Floats rounded(Floats first, Floats second) {
#ifdef __aarch64__
    return (Floats)vcvtq_high_bf16_f32(vcvtq_low_bf16_f32(first), second);
#else
    return (Floats)_mm512_cvtne2ps_pbh(second, first);
#endif
  }

  static PYOPINION_INLINE Floats along(const float* values, int64_t count) {
    return rounded(
        Plain<float>::along(values, count),
        count > kWidth ? Plain<float>::along(values + kWidth, count - kWidth) : Floats{});
  }

  static PYOPINION_INLINE Floats across(const Floats (&rows)[kGroup]) {
    return rounded(interleaved<0>(rows[0], rows[1]), interleaved<1>(rows[0], rows[1]));
  }
};

void round_rows(Rows<const float> source, int64_t rows, int64_t depth, Rows<float> words,
                RowScale*) {
  for (int64_t row = 0; row < rows; ++row) {
    const float* const values = source[row];
    float* const target = words[row];
    for (int64_t k = 0; k < depth; k += 2 * kWidth) {
      store(target + k / 2, Bfloat16::along(values + k, depth - k));
    }
  }
}

}  // namespace

extern const Product<float> kProduct = {PYOPINION_NAME_OF(PYOPINION_ISA),
                                        Bfloat16::kGroup,
                                        multiply<Bfloat16>,
                                        pack<Bfloat16>,
                                        pack_transposed<Bfloat16>,
                                        round_rows,
                                        nullptr};

}  // namespace pyopinion::cpu::PYOPINION_ISA
