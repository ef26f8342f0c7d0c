// Prints how many entries of the emulator's mma layouts agree with CuTe's, and how many differ.
#include <cstdio>
#include <cute/atom/mma_atom.hpp>

#include "fragments.h"

using namespace pyopinion::cuda::emulator;

int agreeing = 0, differing = 0;

// CuTe maps (lane, value) to an index that runs down columns: of [m, k], [n, k] and [m, n].
template <class Layout, class Ours>
void compare(Layout layout, Ours ours) {
  for (int lane = 0; lane < 32; ++lane) {
    for (int value = 0; value < cute::size<1>(layout); ++value) {
      ++(layout(lane, value) == ours(lane, value) ? agreeing : differing);
    }
  }
}

template <class Instruction>
void compare_instruction(int per_word) {
  using Traits = cute::MMA_Traits<Instruction>;
  compare(typename Traits::ALayout{}, [&](int lane, int value) {
    const Entry entry = entry_of_a(per_word, lane, value);
    return entry.row + 16 * entry.column;
  });
  compare(typename Traits::BLayout{}, [&](int lane, int value) {
    const Entry entry = entry_of_b(per_word, lane, value);
    return entry.column + 8 * entry.row;
  });
  compare(typename Traits::CLayout{}, [&](int lane, int value) {
    const Entry entry = entry_of_sums(lane, value);
    return entry.row + 16 * entry.column;
  });
}

int main() {
  compare_instruction<cute::SM80_16x8x16_F32F16F16F32_TN>(2);
  compare_instruction<cute::SM80_16x8x16_F32BF16BF16F32_TN>(2);
  compare_instruction<cute::SM80_16x8x8_F32TF32TF32F32_TN>(1);
  std::printf("%d agree, %d differ\n", agreeing, differing);
}
