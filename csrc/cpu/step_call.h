// A trainable cell's step and its backward, each one dense call. Backward leaves the weights out:
// it returns a record, [batch, Record::width], of all that their gradients need, so that a whole
// loop's records can be joined and multiplied at once.
#pragma once

#include "csrc/cpu/dense_call.h"
#include "csrc/cpu/weight_gradient.h"

namespace pyopinion::cpu {

// The columns at which a record's parts start. The gradient of the input terms comes first.
struct Record {
  template <class T>
  explicit Record(const Layers<T>& cell)
      : dr(cell.cell.split_gradient ? cell.gate_width() : 0),
        input(dr + cell.gate_width()),
        h0(input + cell.features),
        width(padded_stride<T>(h0 + cell.hidden + kCacheLine / sizeof(T))) {}

  int64_t dr, input, h0, width;  // column sums read whole vectors
};

template <class T>
Layers<T> cell_of(py::handle cell, const py::list& weights) {
  const int64_t features = TensorView(weights[0], "weight_ih").size(1);
  return layers_of(kernels<T>(), cell_named(cell), weights, 1, weights.size() == 4, features);
}

// The new state and, if gradients are needed, what backward must be given; or None.
inline py::object step(py::handle cell, const py::list& weights, py::handle input, py::handle hx,
                       bool records_gradients, int threads) {
  const Survey survey = Survey(records_gradients).add(input).add(hx).add(weights);
  if (!survey.plain) return py::none();
  return try_with_input(input, [&](const TensorView& view, auto element) -> py::object {
    using T = decltype(element);
    const DenseCall<T> call(cell_of<T>(cell, weights), view, Caller::kCell, threads);
    if (!survey.needs_gradient) return py::make_tuple(call.forward(hx), py::none());
    const NewTensor<T> saved({1, {call.stack.saved_size()}});
    return py::make_tuple(call.forward(hx, saved.data), saved.object);
  });
}

// A tensor shaped like a state as a contiguous one, or null for None. Gradients come with any
// strides.
template <class T>
const T* gathered(const DenseCall<T>& call, py::handle tensor) {
  if (tensor.is_none()) return nullptr;
  const TensorView view = call.state(tensor);
  const Stack<T>& stack = call.stack;
  const int64_t step = view.stride(-1), stride = view.stride(0);
  const T* const data = view.data<const T>();
  if (step == 1 && (stack.batch == 1 || stride == stack.hidden)) return data;
  T* const copy = stack.scratch.template take<T>(stack.batch * stack.hidden);
  for (int64_t row = 0; row < stack.batch; ++row) {
    for (int64_t unit = 0; unit < stack.hidden; ++unit)
      copy[row * stack.hidden + unit] = data[row * stride + unit * step];
  }
  return copy;
}

// The gradients of the input, h0 and c0, each None unless wanted, then the record; or None.
inline py::object step_backward(py::handle cell, const py::list& weights, py::handle input,
                                py::handle h0, py::handle saved, py::handle d_h, py::handle d_c,
                                bool wants_input, bool wants_state, int threads) {
  if (!Survey(false).add(d_h).add(d_c).plain) return py::none();
  return try_with_input(input, [&](const TensorView& view, auto element) -> py::object {
    using T = decltype(element);
    const DenseCall<T> call(cell_of<T>(cell, weights), view, Caller::kCell, threads);
    const Stack<T>& stack = call.stack;
    const Record columns(stack);
    const NewTensor<T> record({2, {stack.batch, columns.width}});
    const Rows<T> rows{record.data, columns.width};
    BackwardBuffers<T> buffers{
        .saved = dense<T>(TensorView(saved, "saved").required().shaped({stack.saved_size()})),
        .d_output = {},
        .d_final = {gathered(call, d_h), gathered(call, d_c)},
        .d_initial = {},
        .d_parameters = {},
        .dx = rows,
        .dr = rows.from(0, columns.dr)};
    py::tuple results = py::make_tuple(py::none(), py::none(), py::none(), record.object);
    const auto new_result = [&](int index, Shape shape) {
      const NewTensor<T> tensor(shape);
      results[index] = tensor.object;
      return tensor.data;
    };
    T* const d_input = wants_input ? new_result(0, call.shape_with(stack.features)) : nullptr;
    for (int s = 0; wants_state && s < stack.cell.states; ++s)
      buffers.d_initial[s] = new_result(1 + s, call.state_shape);
    const Rows<const T> previous{gathered(call, h0), stack.hidden};
    {
      const py::gil_scoped_release release;
      for (int64_t row = 0; row < stack.batch; ++row) {
        T* const rest = std::copy_n(stack.input[row], stack.features, rows[row] + columns.input);
        std::fill(previous.data ? std::copy_n(previous[row], stack.hidden, rest) : rest,
                  rows[row + 1], T{});
      }
      run_backward(stack, d_input, buffers);
    }
    return std::move(results);
  });
}

// Fills `d_weights`, which is shaped like the cell's weights, from records laid end to end.
inline void step_gradients(py::handle cell, py::handle records, int threads,
                           const py::list& d_weights) {
  const TensorView view(records, "records");
  const auto run = [&](auto element) {
    using T = decltype(element);
    const Layers<T> sizes = cell_of<T>(cell, d_weights);
    const Parameters<T> d = parameters_of<T>(sizes, d_weights, d_weights.size() == 4, fresh<T>)[0];
    const Record columns(sizes);
    const int64_t count = view.size(0), outputs = sizes.gate_width();
    const Rows<const T> rows{dense<T>(view.shaped({count, columns.width})), columns.width};
    const WeightGradient<T> gradients[] = {
        {outputs, sizes.features, rows, rows.from(0, columns.input), d.w_ih, d.b_ih},
        {outputs, sizes.hidden, rows.from(0, columns.dr), rows.from(0, columns.h0), d.w_hh,
         d.b_hh}};
    const py::gil_scoped_release release;
    const double work =
        (count + 2.0) * (sizes.features + sizes.hidden) * outputs / sizes.kernels.lanes;
    const int used = cost::threads_for(work, std::max(threads, 1));
    Scratch scratch;
    const int64_t size = WeightGradients<T>::workspace_size(sizes.kernels, count,
                                                            std::max(sizes.features, sizes.hidden));
    T* const workspaces = scratch.take<T>(used * size);
    run_in_parallel(used, [&](Team team) {
      WeightGradients<T>(sizes.kernels, count, workspaces + team.rank * size)
          .compute(team, gradients, 2);
    });
  };
  view.dtype() == Dtype::kFloat64 ? run(double{}) : run(float{});
}

}  // namespace pyopinion::cpu
