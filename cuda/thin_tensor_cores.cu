// A resident scan on tensor cores with two sequences a block, for when sequences are fewer than
// multiprocessors. An mma's eight columns hold each sequence four times over, so every lane finds
// the sums of one cell of its own among its results, with no shuffle, and runs one cell, not four.
#include "cuda/resident.cuh"

namespace pyopinion::cuda {

template <class PassType, class OperandType, int kColumns>
struct ThinBlock {
  using Pass = PassType;
  using Operand = OperandType;
  using Elements = Storage<ElementOf<Operand>, 1>;
  static constexpr int kWidth = kColumns, kUnitsPerWarp = FragmentOrder::kUnits;
  static constexpr int kTile = 2, kOwned = 1;
  using Product = MmaProduct<Operand, Pass::kRows, Pass::kTerms * kWidth>;
  // A block has its multiprocessor to itself, and all 16-bit weights are in registers. The widest
  // in tf32 are not: ptxas 13.0 spills unless those on their way from shared memory have room too.
  static constexpr int kRegisters = kWidth > 128 ? 128 : 255;
  static constexpr int kRegisterQuads = kWidth <= 128 ? 36 : sizeof(Operand) == 2 ? 16 : 12;

  static PYOPINION_DEVICE int unit_of(int lane) { return FragmentOrder::unit_of(lane, lane % 4); }
  static PYOPINION_DEVICE int sequence_of(int lane) { return lane % 2; }

  template <class Tile, class Weights>
  static PYOPINION_DEVICE void multiply(const Weights& weights, const char* vectors, int lane,
                                        Array<float, 1> (&sums)[kOwned][Pass::kRows]) {
    float own[Pass::kRows][4];
    // Both columns of a lane's results are its sequence.
    const int column = lane / 4;
    Product::multiply(weights, vectors + Tile::offset_of(sequence_of(column / 2)), lane, own);
#pragma unroll
    for (int row = 0; row < Pass::kRows; ++row) {
      sums[0][row] = {lane % 4 < 2 ? own[row][0] : own[row][2]};
    }
  }
};

template <class Pass, class Operand, int kWidth>
using Thin = Resident<ThinBlock<Pass, Operand, kWidth>>;

std::optional<Kernel> find_thin_tensor_cores(const Request& request) {
  return with_pass_and_operand(request, [&](auto pass, auto operand) -> std::optional<Kernel> {
    using Operand = decltype(operand);
    using Pass = decltype(pass);
    if constexpr (std::is_floating_point_v<Operand>) {
      return std::nullopt;
    } else {
      constexpr int kWidest = Pass::Cell::kGates == 1 ? 256 : 128;
      return narrowest<Thin, Pass, Operand, kWidest / 2, kWidest>(request);
    }
  });
}

}  // namespace pyopinion::cuda
