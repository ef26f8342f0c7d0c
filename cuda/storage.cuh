// A thread's adjacent units in memory: how they become values in registers, and back.
// `fetch` starts an asynchronous copy to a slot of shared memory.
#pragma once

#include <cstring>

#include "primitives.cuh"

namespace pyopinion::cuda {

template <class To, class From>
PYOPINION_DEVICE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

PYOPINION_DEVICE float widen(Bfloat16 value) { return bit_cast<float>(uint32_t{value.bits} << 16); }

// The smallest asynchronous copy is an aligned word, so anything narrower is fetched with its
// neighbours, and then picked out of the slot.
template <int kBytes>
struct Fetched {
  static constexpr int kSlotBytes = kBytes < 4 ? 4 : kBytes;

  static PYOPINION_DEVICE uintptr_t place_in_slot(const char* address) {
    return reinterpret_cast<uintptr_t>(address) & (kSlotBytes - kBytes);
  }

  static PYOPINION_DEVICE void fetch(bool wanted, char* slot, const char* address) {
    const uintptr_t start = reinterpret_cast<uintptr_t>(address) & ~uintptr_t{kSlotBytes - kBytes};
    copy_async_if<kSlotBytes>(wanted, slot, reinterpret_cast<const void*>(start));
  }
};

// N elements of type T, aligned to their joint size.
template <class T, int N>
struct Storage : Fetched<N * sizeof(T)> {
  static constexpr int kUnits = N, kElementBytes = sizeof(T), kBytes = N * sizeof(T);
  using Value = ValueOf<T>;
  using Values = Array<Value, N>;
  using Bits = std::conditional_t<kBytes == 2, uint16_t,
                                  std::conditional_t<kBytes == 4, uint32_t, uint64_t>>;

  static PYOPINION_DEVICE Values load(Format, const void* address) {
    if constexpr (sizeof(T) > 2) {
      return read<Values>(address);
    } else {
      const Bits bits = read<Bits>(address);
      Values values;
      for (int unit = 0; unit < N; ++unit) {
        values[unit] = widen(T{static_cast<uint16_t>(bits >> 16 * unit)});
      }
      return values;
    }
  }

  static PYOPINION_DEVICE Bits encode(Format, Values values) {
    if constexpr (sizeof(T) == 2) {
      return static_cast<Bits>(round_pair(T{}, values[0], values[N - 1]));
    } else {
      if constexpr (std::is_same_v<T, Tf32>) {
        for (float& value : values.items) value = bit_cast<float>(round_to_tf32(value));
      }
      return bit_cast<Bits>(values);
    }
  }
};

// One element of either 16-bit format, chosen at run time so that one kernel serves both.
struct NarrowStorage : Fetched<2> {
  static constexpr int kUnits = 1, kElementBytes = 2;
  using Value = float;
  using Values = Array<float, 1>;

  static PYOPINION_DEVICE Values load(Format format, const void* address) {
    const auto bits = read<uint16_t>(address);
    const float half = widen(Float16{bits}), brain = widen(Bfloat16{bits});
    return {format == Format::kFloat16 ? half : brain};
  }

  static PYOPINION_DEVICE uint16_t encode(Format format, Values values) {
    const uint32_t half = round_pair(Float16{}, values[0], 0);
    const uint32_t brain = round_pair(Bfloat16{}, values[0], 0);
    return static_cast<uint16_t>(format == Format::kFloat16 ? half : brain);
  }
};

}  // namespace pyopinion::cuda
