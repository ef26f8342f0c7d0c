// A resident scan with eight sequences a block, on tensor cores.
#include "cuda/orders.cuh"
#include "cuda/resident.cuh"

namespace pyopinion::cuda {

template <class PassType, class Operand, int kColumns>
struct MmaProduct {
  using Pass = PassType;
  using Elements = Storage<ElementOf<Operand>, 2>;
  using Values = typename Elements::Values;
  static constexpr Packing::Order kOrder = Packing::kFragments;
  static constexpr int kRows = Pass::kRows, kWidth = kColumns, kOwned = 2;
  static constexpr int kUnitsPerWarp = FragmentOrder::kUnits, kTile = FragmentOrder::kSequences;
  static constexpr int kChunkBytes = FragmentOrder::kChunkBytes;
  static constexpr int kSequenceBytes = Pass::kTerms * kWidth * sizeof(Operand);
  static_assert(kSequenceBytes % 128 == 0, "the padding below assumes whole rows of banks");
  static constexpr int kChunks = kSequenceBytes / kChunkBytes;
  static constexpr int kVectorBytes = kTile * (kSequenceBytes + 64) + 128;
  static constexpr int kQuads = 2 * kChunks * kRows;
  static constexpr bool kElman = Pass::Cell::kGates == 1;
  static constexpr int kRegisterQuads = kElman ? 16 : 36;
  static constexpr int kRegisters = kElman ? 128 : kQuads <= 16 ? 168 : 255;

  static PYOPINION_DEVICE int unit_of(int lane) { return FragmentOrder::unit_of(lane, 0); }
  static PYOPINION_DEVICE int sequence_of(int lane, int owned) {
    return FragmentOrder::sequence_of(lane, owned);
  }

  // Free of bank conflicts both for reading, 64 bytes from each of two neighbouring sequences, and
  // for writing, 32 bytes to every other sequence.
  static PYOPINION_DEVICE int offset_of(int sequence) {
    return sequence * (kSequenceBytes + 64) + sequence / 2 * 32;
  }

  static PYOPINION_DEVICE void publish(char* vector, int sequence, int column,
                                       const Values& values) {
    write(vector + offset_of(sequence) + column * sizeof(Operand),
          Storage<Operand, 2>::encode({}, values));
  }

  template <class Weights>
  static PYOPINION_DEVICE void multiply(const Weights& weights, const char* vector, int lane,
                                        Values (&sums)[kOwned][kRows]) {
    // An mma waits for the one before it in its chain, so a lone row is split into several.
    constexpr int kChains = kRows > 1 ? 1 : kQuads > 16 && !kElman ? 4 : 2;
    float partial[kChains][kRows][4] = {};
    const char* own = vector + offset_of(lane / 4) + lane % 4 * kQuadBytes;
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      const auto columns = read<Quad>(own + chunk * kChunkBytes);
#pragma unroll
      for (int quad = 0; quad < 2 * kRows; ++quad) {
        const int half = quad / kRows;
        mma(Operand{}, partial[(2 * chunk + half) % kChains][quad % kRows],
            weights[chunk * 2 * kRows + quad], columns[2 * half], columns[2 * half + 1]);
      }
    }
#pragma unroll
    for (int sum = 0; sum < 4 * kRows; ++sum) {
      const int row = sum / 4, index = sum % 4;
      float total = partial[0][row][index];
#pragma unroll
      for (int chain = 1; chain < kChains; ++chain) total += partial[chain][row][index];
      sums[index % 2][row][index / 2] = total;
    }
  }
};

std::optional<Kernel> find_resident_tensor_cores(const Request& request) {
  if (request.hidden % 2) return std::nullopt;  // a thread moves two units at once
  return with_operand(request.format, [&](auto operand) {
    return with_pass(request, [&](auto pass) -> std::optional<Kernel> {
      using Operand = decltype(operand);
      using Pass = decltype(pass);
      if constexpr (std::is_floating_point_v<Operand>) {
        return std::nullopt;
      } else if constexpr (Pass::Cell::kGates == 1) {
        return narrowest_resident<MmaProduct, Pass, Operand, 64, 128, 256>(request, request.format);
      } else {
        return narrowest_resident<MmaProduct, Pass, Operand, 64, 128>(request, request.format);
      }
    });
  });
}

}  // namespace pyopinion::cuda
