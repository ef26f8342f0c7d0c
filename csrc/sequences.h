// The rules for lengths, and the sequences of a batch ranked by falling length. Tokens are numbered
// as in a PackedSequence: by step, then by rank. Padding gets no number.
#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <stdexcept>
#include <string>
#include <vector>

namespace pyopinion {

class Sequences {
 public:
  enum class Form { kPadded, kConcatenated, kPacked };

  // [steps, batch, features]; null lengths mean that every step is real.
  static Sequences padded(int64_t steps, int64_t batch, const int64_t* lengths) {
    Sequences all(Form::kPadded, steps * batch, batch);
    for (int64_t b = 0; b < batch; ++b) all.length_[b] = lengths ? lengths[b] : steps;
    all.rank_by_length(steps);
    return all;
  }

  // [rows, features], one sequence after another.
  static Sequences concatenated(int64_t rows, int64_t batch, const int64_t* lengths) {
    Sequences all(Form::kConcatenated, rows, batch);
    all.length_.assign(lengths, lengths + batch);
    all.rank_by_length(rows);
    all.require_every_row("lengths");
    return all;
  }

  static Sequences packed(int64_t rows, int64_t steps, const int64_t* batch_sizes) {
    const int64_t batch = steps ? batch_sizes[0] : 0;
    if (batch < 0 || batch > rows)
      refuse("batch_sizes starts at ", batch, ", but the data has ", rows, " rows");
    Sequences all(Form::kPacked, rows, batch);
    for (int64_t t = 0; t < steps; ++t) {
      const int64_t size = batch_sizes[t];
      if (size < 1 || (t > 0 && size > batch_sizes[t - 1]))
        refuse("batch_sizes must be positive and never rise, but entry ", t, " is ", size, "");
      const int64_t next = t + 1 < steps ? std::clamp<int64_t>(batch_sizes[t + 1], 0, size) : 0;
      std::fill(all.length_.begin() + next, all.length_.begin() + size, t + 1);
    }
    all.rank_by_length(steps);
    all.require_every_row("batch_sizes");
    return all;
  }

  Form form() const { return form_; }
  int64_t rows() const { return rows_; }  // of the caller's tensors, padding included
  int64_t batch() const { return sequence_.size(); }
  int64_t steps() const { return first_token_.size() - 1; }
  int64_t tokens() const { return first_token_.back(); }
  int64_t sequence(int64_t rank) const { return sequence_[rank]; }
  int64_t length(int64_t rank) const { return length_by_rank_[rank]; }
  int64_t length_of_sequence(int64_t sequence) const { return length_[sequence]; }
  int64_t token(int64_t step, int64_t rank) const { return first_token_[step] + rank; }
  int64_t alive(int64_t step) const { return first_token_[step + 1] - first_token_[step]; }

  // Some ranks, with their tokens numbered anew. They do not know the caller's tensors.
  Sequences part(int64_t first_rank, int64_t count) const {
    Sequences some(form_, 0, count);
    std::copy_n(length_by_rank_.begin() + first_rank, count, some.length_.begin());
    some.rank_by_length(steps());
    std::copy_n(sequence_.begin() + first_rank, count, some.sequence_.begin());
    return some;
  }

 private:
  Sequences(Form form, int64_t rows, int64_t batch)
      : form_(form), rows_(rows), length_(batch), sequence_(batch) {}

  [[noreturn]] static void refuse(const std::string& opening, int64_t first,
                                  const std::string& middle, int64_t second,
                                  const std::string& ending) {
    throw std::invalid_argument(opening + std::to_string(first) + middle + std::to_string(second) +
                                ending);
  }

  void require_every_row(const char* counts) const {
    if (tokens() != rows_)
      refuse(counts + std::string(" add up to "), tokens(), ", but the input has ", rows_, " rows");
  }

  // A stable counting sort.
  void rank_by_length(int64_t limit) {
    int64_t longest = 0;
    for (int64_t b = 0; b < batch(); ++b) {
      if (length_[b] < 0 || length_[b] > limit)
        refuse("lengths[", b, "] is ", length_[b],
               ", outside 0 to " + std::to_string(limit) + " steps");
      longest = std::max(longest, length_[b]);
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
  int64_t rows_;
  std::vector<int64_t> length_;    // by sequence
  std::vector<int64_t> sequence_;  // by rank
  std::vector<int64_t> length_by_rank_;
  std::vector<int64_t> first_token_;  // by step, and one past the last
};

}  // namespace pyopinion
