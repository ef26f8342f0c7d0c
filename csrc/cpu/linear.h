// A product with one weight matrix outside any scan, and its gradients.
#pragma once

#include "csrc/cpu/plan.h"
#include "csrc/cpu/weight_gradient.h"
#include "csrc/cpu/weight_store.h"

namespace pyopinion::cpu {

// output [rows, outputs] = input [rows, features] times the transpose of weight. The input is
// contiguous.
template <class T>
struct Linear {
  const Kernels<T>& kernels;
  int64_t rows, features, outputs;
  const T *input, *weight;
  int threads;
  Matrices matrices = Matrices::kPlain;  // or, for forward, a frozen first layer's w_ih

  void forward(Rows<T> output) const {
    Scratch scratch;
    const WeightStore<T> store = store_for(true, features, outputs, scratch);
    run_in_parallel(useful_threads(),
                    [&](Team team) { multiply(team, store, {input, features}, outputs, output); });
  }

  // Either gradient is optional.
  void backward(const T* d_output, T* d_input, T* d_weight) const {
    Scratch scratch;
    const WeightStore<T> store = store_for(false, outputs, features, scratch);
    const int used = useful_threads();
    const int64_t workspace = WeightGradients<T>::workspace_size(kernels, rows, features);
    T* const workspaces = scratch.take<T>(used * workspace);
    const WeightGradient<T> gradient{outputs,           features, {d_output, outputs},
                                     {input, features}, d_weight, nullptr};
    run_in_parallel(used, [&](Team team) {
      if (d_input) multiply(team, store, {d_output, outputs}, features, {d_input, features});
      if (d_weight)
        WeightGradients<T>(kernels, rows, workspaces + team.rank * workspace)
            .compute(team, &gradient, 1);
    });
  }

 private:
  WeightStore<T> store_for(bool transposed, int64_t depth, int64_t columns,
                           Scratch& scratch) const {
    return {kernels, scratch,          transposed, Use::at_once<T>(rows), depth, columns,
            1,       useful_threads(), matrices};
  }

  int useful_threads() const {
    return cost::threads_for(
        1.0 * (rows + 2) * kernels.product.words(features) * divide_up(outputs, kernels.lanes),
        threads);
  }

  void multiply(Team team, const WeightStore<T>& store, Rows<const T> a, int64_t columns,
                Rows<T> c) const {
    const Weights<T> weights =
        store.weights(weight, a.stride, columns, 0, team.rank, matrices == Matrices::kFrozen);
    weights.pack(team);
    const bool by_rows = rows >= kRowsWorthAThread * team.size;
    if (by_rows) team.wait();
    const Range mine = (by_rows ? team : Team{}).share(rows);
    weights.multiply(weights.share(by_rows ? Team{} : team), mine.size(), a.from(mine.first),
                     c.from(mine.first), Write::kExact);
  }
};

}  // namespace pyopinion::cpu
