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

  // The units whose state this thread alone writes.
  Range units(Team team) const { return team.share(stack_.hidden, stack_.kernels.lanes); }

  // Fills this thread's part of a plane from a tensor of states, [L * D, batch, H], or with zeros.
  void read(Range units, int index, const T* states, const Tile& tile, int scan) const {
    const int64_t padded = units.size() > 0 ? round_up(units.size(), stack_.kernels.lanes) : 0;
    for (int64_t row = 0; row < tile.ranks.size(); ++row) {
      T* const target = plane(index)[row] + units.first;
      const int64_t offset = stack_.state_offset(scan, tile.ranks.first + row) + units.first;
      std::fill(states ? std::copy_n(states + offset, units.size(), target) : target,
                target + padded, T{});
    }
  }

  // `index_of` gives the plane for a rank.
  template <class IndexOf>
  void write(Range units, IndexOf index_of, T* states, const Tile& tile, int scan) const {
    for (int64_t rank = tile.ranks.first; states && rank < tile.ranks.end; ++rank) {
      std::copy_n(plane(index_of(rank))[rank - tile.ranks.first] + units.first, units.size(),
                  states + stack_.state_offset(scan, rank) + units.first);
    }
  }

  // A step of the first `rows` sequences.
  Step<T> step(Range units, int64_t rows) const {
    return {rows, stack_.hidden, units.first, units.end, plane_, rows_, stack_.mask != nullptr};
  }

 private:
  const Stack<T>& stack_;
  int64_t plane_;
  Rows<T> rows_;
};

}  // namespace pyopinion::cpu
