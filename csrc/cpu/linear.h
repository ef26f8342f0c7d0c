// A product with one weight matrix outside any scan, and its gradients.
#pragma once

#include "csrc/cpu/matrix.h"
#include "csrc/cpu/plan.h"
#include "csrc/cpu/weight_gradient.h"

namespace pyopinion::cpu {

// output [rows, outputs] = input [rows, features] times the transpose of weight. All contiguous.
template <class T>
struct Linear {
  const Kernels<T>& kernels;
  int64_t rows, features, outputs;
  const T *input, *weight;
  int threads;

  void forward(T* output) const {
    Scratch scratch;
    const Weights<T> weights = weights_of(true, features, outputs, scratch);
    run_in_parallel(useful_threads(), [&](Team team) {
      multiply(team, weights, {input, features}, {output, outputs});
    });
  }

  // Either gradient is optional.
  void backward(const T* d_output, T* d_input, T* d_weight) const {
    Scratch scratch;
    const Weights<T> weights = weights_of(false, outputs, features, scratch);
    const int used = useful_threads();
    const int64_t workspace = WeightGradients<T>::workspace_size(kernels, rows, features);
    T* const workspaces = scratch.take<T>(used * workspace);
    const WeightGradient<T> gradient{outputs,           features, {d_output, outputs},
                                     {input, features}, d_weight, nullptr};
    run_in_parallel(used, [&](Team team) {
      if (d_input) multiply(team, weights, {d_output, outputs}, {d_input, features});
      if (d_weight)
        WeightGradients<T>(kernels, rows, workspaces + team.rank * workspace)
            .compute(team, &gradient, 1);
    });
  }

 private:
  Weights<T> weights_of(bool transposed, int64_t depth, int64_t columns, Scratch& scratch) const {
    const Form form{transposed, rows >= kRowsWorthPacking};
    return {kernels, weight,
            form,    depth,
            columns, scratch.take<T>(Weights<T>::memory_size(kernels, form, depth, columns))};
  }

  int useful_threads() const {
    return cost::threads_for(1.0 * (rows + 2) * features * divide_up(outputs, kernels.lanes),
                             threads);
  }

  void multiply(Team team, const Weights<T>& weights, Rows<const T> a, Rows<T> c) const {
    weights.pack(team);
    const bool by_rows = rows >= kRowsWorthAThread * team.size;
    if (by_rows) team.wait();
    const Range mine = (by_rows ? team : Team{}).share(rows);
    weights.multiply(by_rows ? Team{} : team, mine.size(), a.from(mine.first), c.from(mine.first),
                     Write::kExact);
  }
};

}  // namespace pyopinion::cpu
