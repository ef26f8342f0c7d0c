// To and from the elements of bfloat16 tensors, in loops that the compiler vectorises.
#pragma once

#include "csrc/cpu/isa/simd.h"
#include "csrc/cpu/kernels.h"

namespace pyopinion::cpu::PYOPINION_ISA {

template <class T>
void widen(Rows<const Half> source, int64_t rows, int64_t columns, Rows<T> target) {
  for (int64_t row = 0; row < rows; ++row) {
    const Half* const halves = source[row];
    T* const values = target[row];
    for (int64_t column = 0; column < columns; ++column)
      values[column] = __builtin_bit_cast(float, uint32_t{halves[column]} << 16);
  }
}

// To nearest, ties to even.
template <class T>
void halve(const T* values, int64_t count, Half* halves) {
  for (int64_t index = 0; index < count; ++index) {
    const float value = values[index];
    const uint32_t bits = __builtin_bit_cast(uint32_t, value);
    halves[index] = (value != value ? 0x7fc00000 : bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  }
}

}  // namespace pyopinion::cpu::PYOPINION_ISA
