// Compiled once per instruction set, with PYOPINION_ISA naming the namespace.
#include "csrc/cpu/isa/dot.h"
#include "csrc/cpu/isa/halves.h"
#include "csrc/cpu/isa/product.h"
#include "csrc/cpu/isa/step.h"

namespace pyopinion::cpu::PYOPINION_ISA {
namespace {

template <class T, class Activations, class... Cell>
constexpr Kernels<T> kernels_of(CellList<Cell...>) {
  return {.lanes = kLanes<T>,
          .panel_vectors = kPanelVectors,
          .plain = kPlainProduct<T>,
          .product = kPlainProduct<T>,
          .wider = kPlainProduct<T>,
          .dot = dot<T>,
          .widen = widen<T>,
          .halve = halve<T>,
          .forward = {forward_step<T, Cell, Activations>...},
          .backward = {backward_step<T, Cell>...}};
}

double burn(int64_t rounds) {
  constexpr int kSums = kRegisters * 3 / 4;
  volatile float opaque = 0.5f;  // keeps the loop from being solved or dropped
  const Vector<float> half = opaque - Vector<float>{};
  Vector<float> sums[kSums];
  for (auto& sum : sums) sum = opaque - Vector<float>{};
  for (int64_t round = 0; round < rounds; ++round) {
    _Pragma("GCC unroll 32") for (int index = 0; index < kSums; ++index) {
      sums[index] = sums[index] * half + half;
    }
  }
  for (const auto& sum : sums) opaque = sum[0] + sum[kLanes<float> - 1];
  return 2.0 * kLanes<float> * kSums * rounds;
}

}  // namespace

extern const InstructionSet kInstructionSet = {
    PYOPINION_NAME_OF(PYOPINION_ISA), kernels_of<float, Math>(Cells{}),
    kernels_of<double, Math>(Cells{}), kernels_of<float, RoughMath>(Cells{}), burn};

}  // namespace pyopinion::cpu::PYOPINION_ISA
