// A resident scan with eight sequences a block, on tensor cores.
#include "cuda/resident.cuh"

namespace pyopinion::cuda {

template <class PassType, class OperandType, int kColumns>
struct MmaBlock {
  using Pass = PassType;
  using Operand = OperandType;
  using Elements = Storage<ElementOf<Operand>, 2>;
  static constexpr int kWidth = kColumns, kOwned = 2;
  static constexpr int kUnitsPerWarp = FragmentOrder::kUnits, kTile = FragmentOrder::kSequences;
  static constexpr int kQuads = MmaProduct<Operand, Pass::kRows, Pass::kTerms * kWidth>::kQuads;
  // One gate allows 256 units, whose 16 warps have 128 registers a thread. The step takes about 64
  // of those, and about 110 with four cells of several gates. Weights get the rest.
  static constexpr bool kOneGate = Pass::Cell::kGates == 1;
  static constexpr int kRegisterQuads = kOneGate ? 16 : 36;
  static constexpr int kRegisters = kOneGate ? 128 : kQuads <= 16 ? 168 : 255;
  // A chain costs four registers. Several rows, or 16 warps, keep the tensor cores busy without.
  static constexpr int kChains = Pass::kRows > 1 || kWidth > 128 ? 1 : kRegisters == 255 ? 4 : 2;
  using Product = MmaProduct<Operand, Pass::kRows, Pass::kTerms * kWidth, kChains>;

  static PYOPINION_DEVICE int unit_of(int lane) { return FragmentOrder::unit_of(lane, 0); }
  static PYOPINION_DEVICE int sequence_of(int lane) { return FragmentOrder::sequence_of(lane, 0); }

  template <class Tile, class Weights>
  static PYOPINION_DEVICE void multiply(const Weights& weights, const char* vectors, int lane,
                                        Array<float, 2> (&sums)[kOwned][Pass::kRows]) {
    float own[Pass::kRows][4];
    Product::multiply(weights, vectors + Tile::offset_of(lane / 4), lane, own);
#pragma unroll
    for (int sum = 0; sum < kOwned * Pass::kRows; ++sum) {
      const int row = sum / kOwned, owned = sum % kOwned;
      sums[owned][row] = {own[row][owned], own[row][2 + owned]};
    }
  }
};

template <class Pass, class Operand, int kWidth>
using ResidentMma = Resident<MmaBlock<Pass, Operand, kWidth>>;

std::optional<Kernel> find_resident_tensor_cores(const Request& request) {
  if (request.hidden % 2) return std::nullopt;  // a thread moves two units at once
  return with_pass_and_operand(request, [&](auto pass, auto operand) -> std::optional<Kernel> {
    using Operand = decltype(operand);
    using Pass = decltype(pass);
    if constexpr (std::is_floating_point_v<Operand>) {
      return std::nullopt;
    } else if constexpr (Pass::Cell::kGates == 1) {
      return narrowest<ResidentMma, Pass, Operand, 64, 128, 256>(request);
    } else {
      return narrowest<ResidentMma, Pass, Operand, 64, 128>(request);
    }
  });
}

}  // namespace pyopinion::cuda
