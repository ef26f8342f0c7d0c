// The instruction sets and narrow products that this build has and this processor runs, and the
// set in use.
#pragma once

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

#include <atomic>
#include <stdexcept>
#include <string>
#include <vector>

#include "csrc/cpu/kernels.h"

namespace pyopinion::cpu {

// What build.cmake compiles, each in a namespace of its own.
#define PYOPINION_DECLARE(name, declaration) \
  namespace name {                           \
  extern const declaration;                  \
  }
PYOPINION_DECLARE(baseline, InstructionSet kInstructionSet)
PYOPINION_DECLARE(avx2, InstructionSet kInstructionSet)
PYOPINION_DECLARE(avx512, InstructionSet kInstructionSet)
PYOPINION_DECLARE(avx512_bf16, Product<float> kProduct)
PYOPINION_DECLARE(avx512_vnni, Product<float> kProduct)
PYOPINION_DECLARE(avx512_7bit, Product<float> kProduct)
PYOPINION_DECLARE(avx_vnni, Product<float> kProduct)
PYOPINION_DECLARE(avx2_7bit, Product<float> kProduct)
PYOPINION_DECLARE(neon_bf16, Product<float> kProduct)
PYOPINION_DECLARE(neon_dot, Product<float> kProduct)
#undef PYOPINION_DECLARE

// An instruction set, and its float32 kernels with each narrow product that runs here.
struct UsableSet {
  const InstructionSet& set;
  std::vector<Kernels<float>> narrow = {};  // fastest first

  // bfloat16 first.
  void add(bool usable, const Product<float>& product) {
    if (!usable) return;
    Kernels<float> kernels = set.rough;
    kernels.product = product;
    kernels.wider = with_group(2).product;
    narrow.push_back(kernels);
  }

  // The fastest with `group` values in a word. Without one, float32 is both faster and closer than
  // an emulation would be.
  const Kernels<float>& with_group(int group) const {
    for (const Kernels<float>& kernels : narrow) {
      if (kernels.product.group == group) return kernels;
    }
    return set.float32;
  }

  // By the product's name, or null.
  const Kernels<float>* named(const std::string& name) const {
    for (const Kernels<float>& kernels : narrow) {
      if (name == kernels.product.name) return &kernels;
    }
    return name == set.float32.product.name ? &set.float32 : nullptr;
  }
};

// Fastest first.
inline std::vector<UsableSet> find_usable_sets() {
  std::vector<UsableSet> sets;
#ifdef __x86_64__
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    if (__builtin_cpu_supports("avx512f")) {
      UsableSet& wide = sets.emplace_back(UsableSet{avx512::kInstructionSet});
      wide.add(__builtin_cpu_supports("avx512bf16"), avx512_bf16::kProduct);
      wide.add(__builtin_cpu_supports("avx512vnni"), avx512_vnni::kProduct);
      wide.add(__builtin_cpu_supports("avx512bw"), avx512_7bit::kProduct);
    }
    unsigned features = 0, unused;  // Clang before 19 has no name for AVX-VNNI
    __get_cpuid_count(7, 1, &features, &unused, &unused, &unused);
    UsableSet& half = sets.emplace_back(UsableSet{avx2::kInstructionSet});
    half.add(features & bit_AVXVNNI, avx_vnni::kProduct);
    half.add(true, avx2_7bit::kProduct);
  }
#endif
  sets.push_back({baseline::kInstructionSet});
#if defined(__aarch64__) && defined(__linux__)
  sets.back().add(getauxval(AT_HWCAP2) & HWCAP2_BF16, neon_bf16::kProduct);
  sets.back().add(getauxval(AT_HWCAP) & HWCAP_ASIMDDP, neon_dot::kProduct);
#elif defined(__aarch64__) && defined(__ARM_FEATURE_DOTPROD)
  sets.back().add(true, neon_dot::kProduct);
#endif
  return sets;
}

inline const std::vector<UsableSet> usable_sets = find_usable_sets();
inline std::atomic<const UsableSet*> set_in_use = &usable_sets.front();

inline void use_instruction_set(const std::string& name) {
  std::string choices;
  for (const UsableSet& usable : usable_sets) {
    if (name == usable.set.name) {
      set_in_use = &usable;
      return;
    }
    choices += (choices.empty() ? "" : ", ") + std::string(usable.set.name);
  }
  throw std::invalid_argument("instruction set '" + name +
                              "' is not among this machine's: " + choices);
}

}  // namespace pyopinion::cpu
