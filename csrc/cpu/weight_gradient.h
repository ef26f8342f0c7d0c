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
  T *d_weight, *d_bias;  // the bias is optional
};

template <class T>
class WeightGradients {
 public:
  // A packed panel of this many tokens stays in L1.
  static constexpr int64_t kTokens = 96;

  static int64_t workspace_size(const Kernels<T>& kernels) {
    return kTokens * kernels.panel_vectors * kernels.lanes;
  }

  WeightGradients(const Kernels<T>& kernels, int64_t tokens, T* workspace)
      : kernels_(kernels), tokens_(tokens), panel_(workspace) {}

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
  void compute_rows(const WeightGradient<T>& gradient, Range rows) const {
    if (rows.size() == 0) return;
    const Panels panels(kernels_, gradient.columns);
    const Rows<T> d_weight = Rows<T>{gradient.d_weight, gradient.columns}.from(rows.first);
    int64_t token = 0;
    do {  // once even with no tokens, to write zeros
      const int64_t depth = std::min(kTokens, tokens_ - token);
      const Rows<const T> d_term = gradient.d_term.from(token, rows.first);
      for (int64_t panel = 0; panel < panels.count(); ++panel) {
        const int64_t column = panels.first_column(panel);
        const int64_t columns = std::min(panels.width(panel), gradient.columns - column);
        kernels_.pack(gradient.input.from(token, column), depth, columns, panel_);
        kernels_.multiply({rows.size(),
                           columns,
                           depth,
                           {d_term.data, 1},
                           d_term.stride,
                           panel_,
                           panels.width(panel),
                           d_weight.from(0, column),
                           token > 0});
      }
      if (gradient.d_bias)
        add_up(d_term, depth, rows.size(), gradient.d_bias + rows.first, token > 0);
      token += depth;
    } while (token < tokens_);
  }

  // Column sums, as the product of a row of ones.
  void add_up(Rows<const T> terms, int64_t depth, int64_t columns, T* sums, bool accumulate) const {
    const T one = 1;
    const int64_t width = kernels_.panel_vectors * kernels_.lanes;
    for (int64_t column = 0; column < columns; column += width) {
      kernels_.multiply({1,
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
  T* panel_;
};

}  // namespace pyopinion::cpu
