// One slot of the Slots tables. A slot past the batch reads as an empty sequence.
#pragma once

#include "primitives.cuh"

namespace pyopinion::cuda {

PYOPINION_DEVICE int length_of(const Slots& all, int slot) {
  if (slot >= all.batch) return 0;
  const int64_t length = all.lengths ? all.lengths[slot] : all.steps;
  return length < 0 ? 0 : length > all.steps ? all.steps : static_cast<int>(length);
}

PYOPINION_DEVICE int64_t place_in_batch(const Slots& all, int slot) {
  return all.order ? all.order[slot] : slot;
}

struct Sequence {
  int length = 0;
  uint32_t start = 0;

  static PYOPINION_DEVICE Sequence in(const Slots& all, int slot) {
    const int64_t start = all.starts && slot < all.batch ? all.starts[slot] : slot;
    return {length_of(all, slot), static_cast<uint32_t>(start)};
  }

  // Each sequence counts steps from its own end when `reversed`, so all begin at step 0.
  // Past the last step the result means nothing.
  PYOPINION_DEVICE uint32_t row(const Slots& all, int step, bool reversed) const {
    return row(all, step, reversed, offset(all, step, reversed));
  }

  // The same in two parts, so that the table can be read ahead.
  PYOPINION_DEVICE uint32_t offset(const Slots& all, int step, bool reversed) const {
    return all.offsets && step < length ? all.offsets[time(step, reversed)] : 0;
  }

  PYOPINION_DEVICE uint32_t row(const Slots& all, int step, bool reversed, uint32_t offset) const {
    return start + time(step, reversed) * all.stride + offset;
  }

  PYOPINION_DEVICE uint32_t time(int step, bool reversed) const {
    return reversed ? length - 1 - step : step;
  }
};

}  // namespace pyopinion::cuda
