// The state, or its gradient, that a tile carries from step to step: see Step in kernels.h.
#pragma once

#include <algorithm>

#include "csrc/cpu/plan.h"

namespace pyopinion::cpu {

template <class T>
class TileState {
 public:
  TileState(const Stack<T>& stack, int64_t sequences)
      : stack_(stack), plane_(round_up(stack.hidden, stack.kernels.lanes)) {
    rows_.stride = padded_stride<T>((kFirstCellPlane + stack.cell.states) * plane_);
    rows_.data = stack.scratch.template take<T>(sequences * rows_.stride);
  }

  Rows<T> plane(int index) const { return rows_.from(0, index * plane_); }

  // Fills a plane from a tensor of states, [L * D, batch, H], or with zeros.
  void read(int index, const T* states, const Tile& tile, int layer, int direction) const {
    for (int64_t row = 0; row < tile.ranks.size(); ++row) {
      T* const target = plane(index)[row];
      const int64_t offset = stack_.state_offset(layer, direction, tile.ranks.first + row);
      std::fill(states ? std::copy_n(states + offset, stack_.hidden, target) : target,
                target + plane_, T{});
    }
  }

  void write(int index, T* states, const Tile& tile, int layer, int direction) const {
    for (int64_t row = 0; states && row < tile.ranks.size(); ++row) {
      const int64_t offset = stack_.state_offset(layer, direction, tile.ranks.first + row);
      std::copy_n(plane(index)[row], stack_.hidden, states + offset);
    }
  }

  // A step of the first `rows` sequences, over this thread's share of the units.
  Step<T> step(Team team, int64_t rows) const {
    const Range units = team.share(stack_.hidden, stack_.kernels.lanes);
    return {rows, stack_.hidden, units.first, units.end, plane_, rows_, stack_.mask != nullptr};
  }

 private:
  const Stack<T>& stack_;
  int64_t plane_;
  Rows<T> rows_;
};

}  // namespace pyopinion::cpu
