// A resident scan with one sequence a block, in float32 arithmetic.
#include "cuda/orders.cuh"
#include "cuda/resident.cuh"

namespace pyopinion::cuda {

template <class PassType, class ElementStorage, int kColumns>
struct FmaProduct {
  using Pass = PassType;
  using Elements = ElementStorage;
  using Values = typename Elements::Values;
  static constexpr Packing::Order kOrder = Packing::kSliced;
  static constexpr int kRows = Pass::kRows, kWidth = kColumns, kTile = 1, kOwned = 1;
  static constexpr int kUnitsPerWarp = SlicedOrder::of(kRows, Pass::kTerms).units_per_warp;
  static constexpr int kMembers = SlicedOrder::of(kRows, Pass::kTerms).units_per_group;
  static constexpr int kGroups = kUnitsPerWarp / kMembers, kSlices = kWarp / kGroups;
  static constexpr int kVectorBytes = Pass::kTerms * kWidth * sizeof(float);
  static constexpr int kChunks = kVectorBytes / (kSlices * kQuadBytes);
  static_assert(kVectorBytes % (kSlices * kQuadBytes) == 0, "slices take whole quads");
  // Of 255 registers the step takes about 60, which leaves 48 quads. Past 52 quads (Elman, 208
  // units), 4 fewer stay, to make room for those on their way from shared memory.
  static constexpr int kQuads = kChunks * kMembers * kRows, kRegisterQuads = kQuads <= 52 ? 48 : 44;
  // The weights and 64 more, rounded up to where a multiprocessor holds 20, 16, 12 or 8 warps.
  static constexpr int kRegisters = kQuads <= 8    ? 96
                                    : kQuads <= 16 ? 128
                                    : kQuads <= 24 ? 168
                                                   : 255;

  static PYOPINION_DEVICE int unit_of(int lane) { return lane < kUnitsPerWarp ? lane : -1; }
  static PYOPINION_DEVICE int sequence_of(int, int) { return 0; }

  static PYOPINION_DEVICE void publish(char* vector, int, int column, const Values& values) {
    write(vector + column * sizeof(float), values);
  }

  template <class Weights>
  static PYOPINION_DEVICE void multiply(const Weights& weights, const char* vector, int lane,
                                        Values (&sums)[kOwned][kRows]) {
    float partial[kMembers * kRows] = {};
    const char* slice = vector + lane / kGroups * kQuadBytes;
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      const auto columns = read<Array<float, 4>>(slice + chunk * kSlices * kQuadBytes);
#pragma unroll
      for (int sum = 0; sum < kMembers * kRows; ++sum) {
        const Quad quad = weights[chunk * kMembers * kRows + sum];
#pragma unroll
        for (int column = 0; column < 4; ++column) {
          partial[sum] += bit_cast<float>(quad[column]) * columns[column];
        }
      }
    }
    // Each trade halves a lane's units. With one left, lanes that share it add their slices.
#pragma unroll
    for (int kept = kMembers / 2; kept > 0; kept /= 2) {
#pragma unroll
      for (int sum = 0; sum < kept * kRows; ++sum) {
        partial[sum] += shuffle_xor(partial[kept * kRows + sum], kept * kGroups);
      }
    }
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      if (kUnitsPerWarp < kWarp) partial[row] += shuffle_xor(partial[row], kUnitsPerWarp);
      sums[0][row] = {partial[row]};
    }
  }
};

template <class Elements>
std::optional<Kernel> find_for(const Request& request) {
  return with_pass(request, [&](auto pass) {
    using Pass = decltype(pass);
    constexpr Format kOperand = Format::kFloat32;
    if constexpr (Pass::Cell::kGates == 1) {
      return narrowest_resident<FmaProduct, Pass, Elements, 32, 64, 128, 208, 256>(request,
                                                                                   kOperand);
    } else {
      return narrowest_resident<FmaProduct, Pass, Elements, 32, 64, 96, 128>(request, kOperand);
    }
  });
}

std::optional<Kernel> find_resident_fma(const Request& request) {
  if (request.format == Format::kFloat64) return std::nullopt;
  if (bytes_of(request.format) == 2) return find_for<NarrowStorage>(request);
  return find_for<Storage<float, 1>>(request);
}

}  // namespace pyopinion::cuda
