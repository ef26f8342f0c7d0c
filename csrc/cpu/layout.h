// Where each real token lives. The engine numbers tokens as a PackedSequence does: by step, then by
// the sequence's rank in order of falling length. Padding gets no number and is never read.
#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <stdexcept>
#include <vector>

#include "csrc/cpu/kernels.h"
#include "csrc/cpu/scratch.h"

namespace pyopinion::cpu {

class Layout {
 public:
  // [steps, batch, features]; null lengths mean that every step is real.
  static Layout padded(int64_t steps, int64_t batch, const int64_t* lengths) {
    Layout layout(Form::kPadded, steps * batch, batch);
    for (int64_t b = 0; b < batch; ++b) layout.length_[b] = lengths ? lengths[b] : steps;
    layout.rank_by_length(steps);
    return layout;
  }

  // [rows, features], one sequence after another.
  static Layout concatenated(int64_t rows, int64_t batch, const int64_t* lengths) {
    Layout layout(Form::kConcatenated, rows, batch);
    layout.length_.assign(lengths, lengths + batch);
    layout.rank_by_length(rows);
    if (layout.tokens() != rows) throw std::invalid_argument("lengths do not add up to the rows");
    return layout;
  }

  static Layout packed(int64_t rows, int64_t steps, const int64_t* batch_sizes) {
    const int64_t batch = steps ? batch_sizes[0] : 0;
    if (batch < 0 || batch > rows) throw std::invalid_argument("batch_sizes exceed the rows");
    Layout layout(Form::kPacked, rows, batch);
    for (int64_t t = 0; t < steps; ++t) {
      const int64_t size = batch_sizes[t], next = t + 1 < steps ? batch_sizes[t + 1] : 0;
      if (size < 1 || size > batch || next < 0 || next > size) {
        throw std::invalid_argument("batch_sizes must be positive and never rise");
      }
      std::fill(layout.length_.begin() + next, layout.length_.begin() + size, t + 1);
    }
    layout.rank_by_length(steps);
    if (layout.tokens() != rows)
      throw std::invalid_argument("batch_sizes do not add up to the rows");
    return layout;
  }

  // Some ranks of `whole`, with their tokens numbered anew. It does not know the caller's tensors.
  Layout(const Layout& whole, Range ranks) : Layout(whole.form_, 0, ranks.size()) {
    for (int64_t rank = 0; rank < batch(); ++rank) length_[rank] = whole.length(ranks.first + rank);
    rank_by_length(whole.steps());
    std::copy_n(whole.sequence_.begin() + ranks.first, batch(), sequence_.begin());
  }

  int64_t batch() const { return sequence_.size(); }
  int64_t steps() const { return first_token_.size() - 1; }
  int64_t tokens() const { return first_token_.back(); }
  int64_t sequence(int64_t rank) const { return sequence_[rank]; }
  int64_t length(int64_t rank) const { return length_by_rank_[rank]; }
  int64_t token(int64_t step, int64_t rank) const { return first_token_[step] + rank; }
  int64_t alive(int64_t step) const { return first_token_[step + 1] - first_token_[step]; }

  // A caller's tensor by token. Strides are in elements; `sequence_stride` is for padded input.
  template <class T>
  Rows<T> by_token(T* data, int64_t row_stride, int64_t sequence_stride, Scratch& scratch) const {
    const bool dense = form_ == Form::kPadded && tokens() == rows_;
    if (!data || form_ == Form::kPacked || batch() == 1) return {data, row_stride};
    if (dense && row_stride == batch() * sequence_stride) return {data, sequence_stride};

    int64_t* const start = scratch.take<int64_t>(batch());
    for (int64_t b = 0, row = 0; b < batch(); row += length_[b++]) {
      start[b] = form_ == Form::kPadded ? b * sequence_stride : row * row_stride;
    }
    int64_t* const index = scratch.take<int64_t>(tokens());
    for (int64_t t = 0; t < steps(); ++t) {
      for (int64_t rank = 0; rank < alive(t); ++rank) {
        index[token(t, rank)] = start[sequence_[rank]] + t * row_stride;
      }
    }
    return {data, 1, index};
  }

  // The same for a contiguous tensor.
  template <class T>
  Rows<T> by_token(T* data, int64_t width, Scratch& scratch) const {
    return by_token(data, form_ == Form::kPadded ? batch() * width : width, width, scratch);
  }

  // Zeroes the padding of a contiguous tensor.
  template <class T>
  void clear_padding(Team team, T* data, int64_t width) const {
    if (!data || tokens() == rows_) return;
    for (int64_t t = team.rank; t < rows_ / batch(); t += team.size) {
      for (int64_t b = 0; b < batch(); ++b) {
        if (t >= length_[b]) std::fill_n(data + (t * batch() + b) * width, width, T{});
      }
    }
  }

 private:
  enum class Form { kPadded, kConcatenated, kPacked };

  Layout(Form form, int64_t rows, int64_t batch)
      : form_(form), rows_(rows), length_(batch), sequence_(batch) {}

  // A stable counting sort.
  void rank_by_length(int64_t limit) {
    int64_t longest = 0;
    for (const int64_t length : length_) {
      if (length < 0 || length > limit) throw std::invalid_argument("lengths are out of range");
      longest = std::max(longest, length);
    }
    std::vector<int64_t> longer(longest + 1);  // [n]: sequences of more than n steps
    for (const int64_t length : length_) {
      if (length > 0) ++longer[length - 1];
    }
    std::partial_sum(longer.rbegin(), longer.rend(), longer.rbegin());
    first_token_.resize(longest + 1);
    std::partial_sum(longer.begin(), longer.end() - 1, first_token_.begin() + 1);
    for (int64_t b = 0; b < batch(); ++b) sequence_[longer[length_[b]]++] = b;
    for (const int64_t b : sequence_) length_by_rank_.push_back(length_[b]);
  }

  Form form_;
  int64_t rows_;                   // of the caller's tensors, padding included
  std::vector<int64_t> length_;    // by sequence
  std::vector<int64_t> sequence_;  // by rank
  std::vector<int64_t> length_by_rank_;
  std::vector<int64_t> first_token_;  // by step, and one past the last
};

}  // namespace pyopinion::cpu
