// A large batch is cut into parts, and each thread runs the whole stack on one as if it were alone.
// Then no activation crosses between cores, which costs a narrow layer as much as its arithmetic
// where the cores share no cache.
#pragma once

#include <deque>
#include <vector>

#include "csrc/cpu/plan.h"

namespace pyopinion::cpu {

template <class T>
class Part {
 public:
  Part(const Stack<T>& whole, const Tile& tile, int64_t saved_offset)
      : whole_(whole),
        first_rank_(tile.ranks.first),
        layout_(*whole.layout, tile.ranks),
        stack(whole),
        saved_offset(saved_offset) {
    stack.layout = &layout_;
    stack.threads = 1;
    stack.input = select(whole.input);
  }
  Part(const Part&) = delete;

  // Rows by the whole batch's tokens, as rows by this part's.
  template <class Element>
  Rows<Element> select(Rows<Element> rows) const {
    if (!rows.data) return {};
    int64_t* const index = whole_.scratch.template take<int64_t>(layout_.tokens());
    for (int64_t t = 0; t < layout_.steps(); ++t) {
      for (int64_t rank = 0; rank < layout_.alive(t); ++rank) {
        index[layout_.token(t, rank)] = rows.offset(whole_.layout->token(t, first_rank_ + rank));
      }
    }
    return {rows.data, 1, index};
  }

 private:
  const Stack<T>& whole_;
  const int64_t first_rank_;
  const Layout layout_;

 public:
  Stack<T> stack;
  const int64_t saved_offset;  // elements
};

// None, if the batch stays whole.
template <class T>
std::deque<Part<T>> cut_into_parts(const Stack<T>& whole, int count) {
  std::deque<Part<T>> parts;
  if (count == 1) return parts;
  const std::vector<Tile> tiles = cut_into_tiles(*whole.layout, count, Sharing::kTiles).tiles;
  if (tiles.size() < 2) return parts;
  int64_t saved_offset = 0;
  for (const Tile& tile : tiles) {
    const Part<T>& part = parts.emplace_back(whole, tile, saved_offset);
    saved_offset += whole.layers * part.stack.saved_per_layer();
  }
  return parts;
}

}  // namespace pyopinion::cpu
