// One warp's part of a recurrent product, with weights that never leave the multiprocessor.
#pragma once

#include "cuda/orders.cuh"
#include "cuda/storage.cuh"

namespace pyopinion::cuda {

// A thread's weights: in registers, and past kRegisterQuads in its own part of shared memory.
template <int kQuads, int kRegisterQuads>
class HeldWeights {
  static constexpr int kHeld = kQuads < kRegisterQuads ? kQuads : kRegisterQuads;
  static constexpr int kLineBytes = kWarp * kQuadBytes;

 public:
  static constexpr int kWarpBytes = (kQuads - kHeld) * kLineBytes;

  // `packed` is lines of one quad for each lane, and the warp's are at line_of(0 to kQuads - 1).
  template <class LineOf>
  PYOPINION_DEVICE HeldWeights(const char* packed, LineOf line_of, char* shared, int lane)
      : rest_(shared + lane * kQuadBytes) {
    const auto source = [&](int quad) {
      return read<Quad>(packed + lane * kQuadBytes + int64_t{line_of(quad)} * kLineBytes);
    };
#pragma unroll 4
    for (int quad = kHeld; quad < kQuads; ++quad) {
      write(rest_ + (quad - kHeld) * kLineBytes, source(quad));
    }
#pragma unroll
    for (int quad = 0; quad < kHeld; ++quad) held_[quad] = source(quad);
  }

  // `quad` must be a constant once loops are unrolled.
  PYOPINION_DEVICE Quad operator[](int quad) const {
    if (quad < kHeld) return held_[quad];
    return read<Quad>(rest_ + (quad - kHeld) * kLineBytes);
  }

 private:
  Quad held_[kHeld];
  char* rest_;
};

// By FMAs, in SlicedOrder: kRows sums for each of kUnits units, over one vector of kColumns floats.
// The rows may also be tiles that were packed with one row each.
template <int kRows, int kUnits, int kColumns, int kPackedRows = kRows>
struct FmaProduct {
  static constexpr Packing::Order kOrder = Packing::kSliced;
  static constexpr int kMembers = SlicedOrder::of(kPackedRows, kUnits).units_per_group;
  static constexpr int kGroups = kUnits / kMembers, kSlices = kWarp / kGroups;
  static constexpr int kChunks = kColumns / (kSlices * 4), kQuads = kChunks * kMembers * kRows;
  static_assert(kColumns % (kSlices * 4) == 0, "slices take whole quads");

  // A lane gets the sums of unit `lane % kUnits`.
  template <class Weights>
  static PYOPINION_DEVICE void multiply(const Weights& weights, const char* vector, int lane,
                                        float (&sums)[kRows]) {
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
      sums[row] = partial[row];
      if (kUnits < kWarp) sums[row] += shuffle_xor(partial[row], kUnits);
    }
  }
};

// On tensor cores, in FragmentOrder: kRows sums for each of 16 units, over 8 vectors of kColumns.
// An mma waits for the one before it in its chain, so each row may be split into kChains.
template <class Operand, int kRows, int kColumns, int kChains = kRows < 4 ? 4 / kRows : 1>
struct MmaProduct {
  static constexpr Packing::Order kOrder = Packing::kFragments;
  static constexpr int kChunkBytes = FragmentOrder::kChunkBytes;
  static constexpr int kChunks = kColumns * sizeof(Operand) / kChunkBytes;
  static constexpr int kQuads = 2 * kChunks * kRows;
  static_assert(kColumns * sizeof(Operand) % kChunkBytes == 0);

  // `vector` is the one numbered `lane / 4`.
  template <class Weights>
  static PYOPINION_DEVICE void multiply(const Weights& weights, const char* vector, int lane,
                                        float (&sums)[kRows][4]) {
    float partial[kChains][kRows][4] = {};
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      const auto columns = read<Quad>(vector + lane % 4 * kQuadBytes + chunk * kChunkBytes);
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
      sums[row][index] = partial[0][row][index];
#pragma unroll
      for (int chain = 1; chain < kChains; ++chain) sums[row][index] += partial[chain][row][index];
    }
  }
};

// The vectors of kTile sequences in shared memory. They are free of bank conflicts both for an
// mma's reads, 64 bytes from each of two neighbours, and for writes of 32 bytes to every other one.
template <class Operand, int kColumns, int kTile>
struct Vectors {
  static constexpr int kBankBytes = 128;
  static constexpr int kPitch = ceil_div(kColumns * sizeof(Operand), kBankBytes) * kBankBytes + 64;

  static PYOPINION_INLINE constexpr int offset_of(int sequence, int column = 0) {
    return sequence * kPitch + sequence / 2 * 32 + column * static_cast<int>(sizeof(Operand));
  }

  static constexpr int kBytes = offset_of(kTile);

  template <int kUnits>
  static PYOPINION_DEVICE void publish(char* vectors, int sequence, int column,
                                       const Array<float, kUnits>& values) {
    write(vectors + offset_of(sequence, column), Storage<Operand, kUnits>::encode({}, values));
  }
};

// The whole block calls this, and then needs a barrier.
PYOPINION_DEVICE void clear_shared(char* shared, int bytes) {
  for (int at = thread_index() * kQuadBytes; at < bytes; at += block_threads() * kQuadBytes) {
    write(shared + at, Quad{});
  }
}

}  // namespace pyopinion::cuda
