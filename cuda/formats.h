// The number formats, as types, and small arrays of them.
#pragma once

#include <cstdint>
#include <type_traits>

#include "cuda/scan.h"

namespace pyopinion::cuda {

struct Float16 {
  uint16_t bits;
};

struct Bfloat16 {
  uint16_t bits;
};

struct Tf32 {
  uint32_t bits;
};

// Aligned to its size, so that one instruction moves it.
template <class T, int N>
struct alignas(N * sizeof(T)) Array {
  T items[N];
  PYOPINION_INLINE T& operator[](int index) { return items[index]; }
  PYOPINION_INLINE const T& operator[](int index) const { return items[index]; }
};

template <int N>
using Words = Array<uint32_t, N>;
using Quad = Words<4>;

// For products of Operand: the type of the tensors, and that of states and sums.
template <class Operand>
using ElementOf = std::conditional_t<std::is_same_v<Operand, Tf32>, float, Operand>;
template <class Operand>
using ValueOf = std::conditional_t<std::is_same_v<Operand, double>, double, float>;

// Calls `action` with a value of the type that `format` names.
template <class Action>
auto with_operand(Format format, Action&& action) {
  switch (format) {
    case Format::kFloat32:
      return action(float{});
    case Format::kTf32:
      return action(Tf32{});
    case Format::kFloat16:
      return action(Float16{});
    case Format::kBfloat16:
      return action(Bfloat16{});
    default:
      return action(double{});
  }
}

}  // namespace pyopinion::cuda
