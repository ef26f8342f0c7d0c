// Gradients of weights and biases: sums over all tokens. Each element is summed by one thread in
// one order, so the bits repeat.
#pragma once

#include <algorithm>

#include "csrc/cpu/matrix.h"

namespace pyopinion::cpu {

// d_weight[i][j] = sum over tokens of d_term[token][i] * input[token][j], and d_bias[i] likewise.
template <class T>
struct WeightGradient {
  int64_t rows, columns;  // of d_weight; no columns if it is not wanted
  Rows<const T> d_term;   // evenly spaced rows, padded to whole vectors if there is a bias
  Rows<const T> input;
  T *d_weight, *d_bias;    // the bias is optional
  Half* halves = nullptr;  // if given, these get the result, and d_weight holds only partial sums
};

template <class T>
class WeightGradients {
 public:
  static int64_t workspace_size(const Kernels<T>& kernels, int64_t tokens, int64_t columns) {
    const int64_t width = round_up(std::min(columns, kColumns), kernels.lanes);
    return std::min(kernels.product.words(tokens), kWords) * (width + kRows) + kRows * width;
  }

  WeightGradients(const Kernels<T>& kernels, int64_t tokens, T* workspace)
      : kernels_(kernels), tokens_(tokens), packed_(workspace) {}

  // The rows of all the gradients are laid end to end, weighted by their cost, and cut evenly.
  void compute(Team team, const WeightGradient<T>* gradients, int count) const {
    const auto row_cost = [&](int index) {
      return divide_up(gradients[index].columns + 1, kernels_.lanes);
    };
    int64_t total = 0;
    for (int index = 0; index < count; ++index) total += gradients[index].rows * row_cost(index);
    const Range mine = team.share(total);
    int64_t start = 0;
    for (int index = 0; index < count; start += gradients[index].rows * row_cost(index), ++index) {
      const WeightGradient<T>& gradient = gradients[index];
      const auto row_at = [&](int64_t position) {
        return std::clamp<int64_t>((position - start) / row_cost(index), 0, gradient.rows);
      };
      compute_rows(gradient, {row_at(mine.first), row_at(mine.end)});
    }
  }

 private:
  // A packed block of the input stays in L2, and one panel of it in L1.
  static constexpr int64_t kWords = 96, kColumns = 4096 / sizeof(T);
  static constexpr int64_t kRows = 48;  // of d_weight at a time: whole blocks and whole vectors

  void compute_rows(const WeightGradient<T>& gradient, Range rows) const {
    if (rows.size() == 0) return;
    const Rows<T> d_weight = Rows<T>{gradient.d_weight, gradient.columns}.from(rows.first);
    int64_t token = 0;
    do {  // once even with no tokens, to write zeros
      const int64_t depth = std::min(kWords * kernels_.product.group, tokens_ - token);
      const Rows<const T> d_term = gradient.d_term.from(token, rows.first);
      if (gradient.d_bias)
        add_up(d_term, depth, rows.size(), gradient.d_bias + rows.first, token > 0);
      const Rows<Half> halves{token + depth == tokens_ ? gradient.halves : nullptr,
                              gradient.columns};
      for (int64_t column = 0; column < gradient.columns; column += kColumns) {
        add_block(d_term, gradient.input.from(token, column), depth, rows.size(),
                  std::min(kColumns, gradient.columns - column), d_weight.from(0, column),
                  halves.from(rows.first, column), token > 0);
      }
      token += depth;
    } while (token < tokens_);
  }

  void add_block(Rows<const T> d_term, Rows<const T> input, int64_t depth, int64_t rows,
                 int64_t columns, Rows<T> d_weight, Rows<Half> halves, bool accumulate) const {
    const Product<T>& product = kernels_.product;
    T *const sums = packed_ + product.words(depth) * kRows, *const panels =
                                                                sums +
                                                                kRows * round_up(columns,
                                                                                 kernels_.lanes);
    const Weights<T> weights(kernels_, input, depth, columns, panels);
    weights.pack(Team{});
    // With few tokens the time goes to writing, which is fastest along a few rows at once.
    const int64_t block = depth < kRowsWorthPacking ? 6 : kRows;
    for (int64_t row = 0; row < rows; row += block) {
      const int64_t count = std::min(block, rows - row);
      Rows<const T> terms = d_term.from(0, row);
      if (product.is_narrow()) {
        product.pack(terms, depth, count, packed_);
        terms = {packed_, round_up(count, kernels_.lanes)};
      }
      const Rows<T> target =
          halves.data && !accumulate ? Rows<T>{sums, columns} : d_weight.from(row);
      weights.multiply_transposed(count, terms, target, accumulate);
      for (int64_t index = 0; halves.data && index < count; ++index)
        kernels_.halve(target[index], columns, halves[row + index]);
    }
  }

  // Column sums, as the product of a row of ones.
  void add_up(Rows<const T> terms, int64_t depth, int64_t columns, T* sums, bool accumulate) const {
    const T one = 1;
    const int64_t width = kernels_.panel_vectors * kernels_.lanes;
    for (int64_t column = 0; column < columns; column += width) {
      kernels_.plain.multiply({1,
                               std::min(width, columns - column),
                               depth,
                               {&one, 0},
                               0,
                               terms.data + column,
                               terms.stride,
                               {sums + column, 0},
                               accumulate});
    }
  }

  const Kernels<T>& kernels_;
  int64_t tokens_;
  T* packed_;
};

}  // namespace pyopinion::cpu
