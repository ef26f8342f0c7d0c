// A resident scan with one sequence a block, in float32 arithmetic.
#include "cuda/resident.cuh"

namespace pyopinion::cuda {

template <class PassType, class ElementStorage, int kColumns>
struct FmaBlock {
  using Pass = PassType;
  using Elements = ElementStorage;
  using Operand = float;
  static constexpr int kWidth = kColumns, kTile = 1, kOwned = 1;
  // With several gates, two lanes share a unit's weights.
  static constexpr int kUnitsPerWarp = Pass::Cell::kGates == 1 ? kWarp : kWarp / 2;
  using Product = FmaProduct<Pass::kRows, kUnitsPerWarp, Pass::kTerms * kWidth>;
  // Of 255 registers the step takes about 60, which leaves 48 quads. Past 52 quads (Elman, 208
  // units), 4 fewer stay, to make room for those on their way from shared memory. Backward's
  // sums for several gates' biases take 2. ptxas 13.0 spills without these margins.
  static constexpr int kQuads = Product::kQuads;
  static constexpr int kRegisterQuads = kQuads > 52 ? 44 : Pass::kTerms > 1 ? 46 : 48;
  // The weights and 64 more, rounded up to where a multiprocessor holds 20, 16, 12 or 8 warps.
  static constexpr int kRegisters = kQuads <= 8    ? 96
                                    : kQuads <= 16 ? 128
                                    : kQuads <= 24 ? 168
                                                   : 255;

  static PYOPINION_DEVICE int unit_of(int lane) { return lane < kUnitsPerWarp ? lane : -1; }
  static PYOPINION_DEVICE int sequence_of(int) { return 0; }

  template <class Tile, class Weights>
  static PYOPINION_DEVICE void multiply(const Weights& weights, const char* vectors, int lane,
                                        Array<float, 1> (&sums)[kOwned][Pass::kRows]) {
    float own[Pass::kRows];
    Product::multiply(weights, vectors, lane, own);
#pragma unroll
    for (int row = 0; row < Pass::kRows; ++row) sums[0][row] = {own[row]};
  }
};

template <class Pass, class Elements, int kWidth>
using ResidentFma = Resident<FmaBlock<Pass, Elements, kWidth>>;

template <class Elements>
std::optional<Kernel> find_for(const Request& request) {
  return with_pass(request, [&](auto pass) {
    using Pass = decltype(pass);
    // 208 is the first whole number of slices past the paper's 200 units.
    if constexpr (Pass::Cell::kGates == 1) {
      return narrowest<ResidentFma, Pass, Elements, 32, 64, 128, 208, 256>(request);
    } else {
      return narrowest<ResidentFma, Pass, Elements, 32, 64, 96, 128>(request);
    }
  });
}

std::optional<Kernel> find_resident_fma(const Request& request) {
  if (request.format == Format::kFloat64) return std::nullopt;
  if (bytes_of(request.format) == 2) return find_for<NarrowStorage>(request);
  return find_for<Storage<float, 1>>(request);
}

}  // namespace pyopinion::cuda
