// Vectors of the instruction set being compiled. Nothing under isa/ may call shared inline or
// standard-library functions: the linker could keep their AVX copy for everyone.
#pragma once

#if defined(__AVX2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include <cstdint>
#include <type_traits>
#include <utility>

#include "csrc/cells.h"

#ifdef __SANITIZE_ADDRESS__
#define PYOPINION_UNROLL  // a check on every unrolled access takes minutes to compile
#else
#define PYOPINION_UNROLL _Pragma("GCC unroll 16")
#endif
#define PYOPINION_QUOTE(name) #name
#define PYOPINION_NAME_OF(macro) PYOPINION_QUOTE(macro)

namespace pyopinion::cpu::PYOPINION_ISA {

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64, kRegisters = 32;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32, kRegisters = 16;
#elif defined(__aarch64__)
constexpr int kVectorBytes = 16, kRegisters = 32;
#else
constexpr int kVectorBytes = 16, kRegisters = 16;
#endif

template <class T>
constexpr int kLanes = kVectorBytes / sizeof(T);

template <class T, int Lanes>
struct VectorOf {
  typedef T type __attribute__((vector_size(Lanes * sizeof(T))));
};
template <class T, int Lanes = kLanes<T>>
using Vector = typename VectorOf<T, Lanes>::type;

template <class V>
using ElementOf = std::decay_t<decltype(std::declval<V>()[0])>;
template <class T>
using BitsOf = Vector<std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>>;

PYOPINION_INLINE int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

template <class T>
PYOPINION_INLINE Vector<T> load(const T* source) {
  Vector<T> value;
  __builtin_memcpy(&value, source, sizeof value);
  return value;
}

template <class T>
PYOPINION_INLINE void store(T* target, Vector<T> value) {
  __builtin_memcpy(target, &value, sizeof value);
}

#if defined(__AVX2__) && !defined(__AVX512F__)
template <class T>
PYOPINION_INLINE __m256i first_lanes(int count) {
  const Vector<int32_t> word = {0, 1, 2, 3, 4, 5, 6, 7};
  return (__m256i)(word < count * int{sizeof(T) / 4});
}
#endif

// The first `count` elements, from 0 to all; other lanes read as zero and touch no memory.
template <class T>
PYOPINION_INLINE Vector<T> load(const T* source, int count) {
#if defined(__AVX512F__)
  return (Vector<T>)_mm512_maskz_loadu_ps((1u << count * (sizeof(T) / 4)) - 1, source);
#elif defined(__AVX2__)
  return (Vector<T>)_mm256_maskload_ps((const float*)source, first_lanes<T>(count));
#else
  Vector<T> value = {};
  PYOPINION_UNROLL
  for (int lane = 0; lane < kLanes<T>; ++lane) {
    if (lane < count) value[lane] = source[lane];
  }
  return value;
#endif
}

template <class T>
PYOPINION_INLINE void store(T* target, Vector<T> value, int count) {
#if defined(__AVX512F__)
  _mm512_mask_storeu_ps(target, (1u << count * (sizeof(T) / 4)) - 1, (__m512)value);
#elif defined(__AVX2__)
  _mm256_maskstore_ps((float*)target, first_lanes<T>(count), (__m256)value);
#else
  PYOPINION_UNROLL
  for (int lane = 0; lane < kLanes<T>; ++lane) {
    if (lane < count) target[lane] = value[lane];
  }
#endif
}

// Loads and stores of a whole vector or of its first lanes, so that one loop body serves both.
struct Whole {
  template <class T>
  PYOPINION_INLINE Vector<T> get(const T* source) const {
    return load(source);
  }
  template <class T>
  PYOPINION_INLINE void put(T* target, Vector<T> value) const {
    store(target, value);
  }
};

struct Partial {
  int count;
  template <class T>
  PYOPINION_INLINE Vector<T> get(const T* source) const {
    return load(source, count);
  }
  template <class T>
  PYOPINION_INLINE void put(T* target, Vector<T> value) const {
    store(target, value, count);
  }
};

// Calls body(position, Whole or Partial) for each vector of [first, end).
template <class T, class Body>
PYOPINION_INLINE void for_each_vector(int64_t first, int64_t end, Body body) {
  for (; first + kLanes<T> <= end; first += kLanes<T>) body(first, Whole{});
  if (first < end) body(first, Partial{static_cast<int>(end - first)});
}
#define PYOPINION_INLINE_LAMBDA __attribute__((always_inline))

// Lanes of a, then of b, by their numbers.
template <int... Lane, class V>
PYOPINION_INLINE V shuffled(V a, V b) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, Lane...);
#else
  return __builtin_shuffle(a, b, BitsOf<ElementOf<V>>{Lane...});
#endif
}

template <class V>
using LanesOf = std::make_integer_sequence<int, kLanes<ElementOf<V>>>;

template <int Parity, class V, int... Lane>
PYOPINION_INLINE V every_other(V a, V b, std::integer_sequence<int, Lane...>) {
  return shuffled<(2 * Lane + Parity)...>(a, b);
}

// The even (0) or odd (1) lanes of a, then those of b.
template <int Parity, class V>
PYOPINION_INLINE V every_other(V a, V b) {
  return every_other<Parity>(a, b, LanesOf<V>{});
}

template <int Half, class V, int... Lane>
PYOPINION_INLINE V interleaved(V a, V b, std::integer_sequence<int, Lane...>) {
  constexpr int kCount = sizeof...(Lane);
  return shuffled<((Half * kCount + Lane) / 2 + Lane % 2 * kCount)...>(a, b);
}

// The first (0) or second (1) halves of a and b, a lane of each in turn.
template <int Half, class V>
PYOPINION_INLINE V interleaved(V a, V b) {
  return interleaved<Half>(a, b, LanesOf<V>{});
}

}  // namespace pyopinion::cpu::PYOPINION_ISA
