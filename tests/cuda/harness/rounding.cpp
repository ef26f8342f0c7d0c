// The device's conversions between number formats, on the host.
#include <vector>

#include "cuda/storage.cuh"

namespace pyopinion::cuda {

float widen(Float16 value) {
  static const std::vector<float> table = [] {  // the compiler's conversion is a slow call
    std::vector<float> all(1 << 16);
    for (int bits = 0; bits < 1 << 16; ++bits) all[bits] = bit_cast<_Float16>(uint16_t(bits));
    return all;
  }();
  return table[value.bits];
}

uint32_t round_pair(Float16, float low, float high) {
  return bit_cast<uint16_t>(static_cast<_Float16>(low)) |
         uint32_t{bit_cast<uint16_t>(static_cast<_Float16>(high))} << 16;
}

uint32_t round_pair(Bfloat16, float low, float high) {
  const auto to_even = [](float value) {
    const auto bits = bit_cast<uint32_t>(value);
    return std::isnan(value) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  };
  return to_even(low) | to_even(high) << 16;
}

Tf32 round_to_tf32(float value) {
  return {(std::isnan(value) ? 0x7fffffff : bit_cast<uint32_t>(value) + 0x1000) & 0xffffe000};
}

}  // namespace pyopinion::cuda
