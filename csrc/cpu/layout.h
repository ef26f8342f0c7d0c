// Where each real token lives in the caller's tensors. Padding is never read.
#pragma once

#include <algorithm>
#include <cstdint>

#include "csrc/cpu/kernels.h"
#include "csrc/cpu/scratch.h"
#include "csrc/sequences.h"

namespace pyopinion::cpu {

class Layout : public Sequences {
 public:
  explicit Layout(Sequences sequences) : Sequences(std::move(sequences)) {}
  Layout(const Layout& whole, Range ranks) : Layout(whole.part(ranks.first, ranks.size())) {}

  // A caller's tensor by token. Strides are in elements; `sequence_stride` is for padded input.
  template <class T>
  Rows<T> by_token(T* data, int64_t row_stride, int64_t sequence_stride, Scratch& scratch) const {
    const bool dense = form() == Form::kPadded && tokens() == rows();
    if (!data || form() == Form::kPacked || batch() == 1) return {data, row_stride};
    if (dense && row_stride == batch() * sequence_stride) return {data, sequence_stride};

    int64_t* const start = scratch.take<int64_t>(batch());
    for (int64_t b = 0, row = 0; b < batch(); row += length_of_sequence(b++)) {
      start[b] = form() == Form::kPadded ? b * sequence_stride : row * row_stride;
    }
    int64_t* const index = scratch.take<int64_t>(tokens());
    for (int64_t t = 0; t < steps(); ++t) {
      for (int64_t rank = 0; rank < alive(t); ++rank) {
        index[token(t, rank)] = start[sequence(rank)] + t * row_stride;
      }
    }
    return {data, 1, index};
  }

  // The same for a contiguous tensor.
  template <class T>
  Rows<T> by_token(T* data, int64_t width, Scratch& scratch) const {
    return by_token(data, form() == Form::kPadded ? batch() * width : width, width, scratch);
  }

  // Zeroes the padding of a contiguous tensor.
  template <class T>
  void clear_padding(Team team, T* data, int64_t width) const {
    if (!data || tokens() == rows()) return;
    for (int64_t t = team.rank; t < rows() / batch(); t += team.size) {
      for (int64_t b = 0; b < batch(); ++b) {
        if (t >= length_of_sequence(b)) std::fill_n(data + (t * batch() + b) * width, width, T{});
      }
    }
  }
};

}  // namespace pyopinion::cpu
