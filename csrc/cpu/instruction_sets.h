// The instruction sets that this build has and this processor runs, and the one in use.
#pragma once

#include <atomic>
#include <stdexcept>
#include <string>
#include <vector>

#include "csrc/cpu/kernels.h"

namespace pyopinion::cpu {

// Fastest first.
inline std::vector<const InstructionSet*> usable_instruction_sets() {
  std::vector<const InstructionSet*> sets;
#ifdef __x86_64__
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    if (__builtin_cpu_supports("avx512f")) sets.push_back(&avx512::kInstructionSet);
    sets.push_back(&avx2::kInstructionSet);
  }
#endif
  sets.push_back(&baseline::kInstructionSet);
  return sets;
}

inline std::atomic<const InstructionSet*> instruction_set = usable_instruction_sets().front();

inline void use_instruction_set(const std::string& name) {
  std::string choices;
  for (const InstructionSet* set : usable_instruction_sets()) {
    if (name == set->name) {
      instruction_set = set;
      return;
    }
    choices += (choices.empty() ? "" : ", ") + std::string(set->name);
  }
  throw std::invalid_argument("instruction set '" + name +
                              "' is not among this machine's: " + choices);
}

}  // namespace pyopinion::cpu
