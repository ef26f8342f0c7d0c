// The three orders of packed weights. Each maps an element's index in its tile to its Position;
// the products read them back in the same order, a quad of 16 bytes at a time.
#pragma once

#include "primitives.cuh"

namespace pyopinion::cuda {

// For FMAs. A group of lanes shares a few units, and each lane sums a slice of their columns, so
// that a value read from shared memory feeds three or four sums. Neighbouring lanes have the same
// slice: their reads are one broadcast.
struct SlicedOrder {
  int units_per_warp, units_per_group, groups, slices;

  static PYOPINION_INLINE constexpr SlicedOrder of(int rows, int units_per_warp) {
    const int units_per_group = rows == 1 ? 4 : 1;
    const int groups = units_per_warp / units_per_group;
    return {units_per_warp, units_per_group, groups, kWarp / groups};
  }

  // [chunk of columns, unit of the group, row, lane, 4]. Lanes list their group's units in
  // different orders, each its own first, so that they can trade sums without selecting.
  PYOPINION_DEVICE Position position(int rows, int index) const {
    const int lane = index / 4 % kWarp, quad = index / 4 / kWarp;
    const int slice = lane / groups, member = quad / rows % units_per_group;
    const int chunk = quad / rows / units_per_group;
    return {(member ^ slice) % units_per_group * groups + lane % groups, quad % rows,
            (chunk * slices + slice) * 4 + index % 4};
  }
};

// For tensor cores. Weights are mma's A operand. Its rows g and g + 8 stand for
// units 2g and 2g + 1, so a thread's sums are adjacent units. A sum does not depend on the order of
// its columns, so a lane's B operands for two mmas are simply its quad of a 64-byte chunk.
struct FragmentOrder {
  static constexpr int kUnits = 16, kSequences = 8, kChunkBytes = 4 * kQuadBytes;

  // [chunk, mma of the two, row, lane, word of the quad, element of the word]
  static PYOPINION_DEVICE Position position(int rows, int per_word, int index) {
    const int word = index / per_word % 4, lane = index / per_word / 4 % kWarp;
    const int quad = index / per_word / 4 / kWarp;
    const int half = quad / rows % 2, chunk = quad / rows / 2;
    const int vector_word = (chunk * 4 + lane % 4) * 4 + half * 2 + word / 2;
    return {lane / 4 * 2 + word % 2, quad % rows, vector_word * per_word + index % per_word};
  }

  // Sum `index` of an mma belongs to this unit of the tile and this sequence.
  static PYOPINION_DEVICE int unit_of(int lane, int index) { return lane / 4 * 2 + index / 2; }
  static PYOPINION_DEVICE int sequence_of(int lane, int index) { return lane % 4 * 2 + index % 2; }
};

// For stepwise scans without tensor cores. Threads own the same sums as under FragmentOrder.
struct BroadcastOrder {
  // [quad of columns, row, unit of the pair, pair, element of the quad]
  static PYOPINION_DEVICE Position position(int rows, int per_quad, int index) {
    const int quad = index / per_quad, line = quad / FragmentOrder::kUnits;
    return {quad % 8 * 2 + quad / 8 % 2, line % rows, line / rows * per_quad + index % per_quad};
  }
};

}  // namespace pyopinion::cuda
