// A module's call on a dense batch, from its arguments to its results with no Python between: a
// step of a small layer takes less time than Python needs to describe it. Anything unusual, wrong
// or not, gets None, and the caller then takes the general route, which also explains faults.
#pragma once

#include "csrc/cpu/checked_call.h"
#include "csrc/cpu/new_tensor.h"

namespace pyopinion::cpu {

// A look at a call's tensors that throws nothing in the usual cases, since throwing is slow.
class Survey {
 public:
  explicit Survey(bool records_gradients) : records_gradients_(records_gradients) {}

  // A tensor, None, or a list or tuple of them.
  Survey& add(py::handle value) {
    static PyObject* const parameter_type =
        py::object(py::module_::import("torch.nn").attr("Parameter")).release().ptr();
    PyObject* const object = value.ptr();
    if (PyList_CheckExact(object) || PyTuple_CheckExact(object)) {
      for (Py_ssize_t index = 0; index < PySequence_Fast_GET_SIZE(object); ++index)
        add_one(PySequence_Fast_GET_ITEM(object, index), parameter_type);
    } else if (!value.is_none()) {
      add_one(value, parameter_type);
    }
    return *this;
  }

  bool plain = true;  // each tensor's memory says all there is to know of its values
  bool needs_gradient = false;

 private:
  void add_one(py::handle tensor, PyObject* parameter_type) {
    PyTypeObject* const type = Py_TYPE(tensor.ptr());
    plain = plain &&
            (type == dlpack::tensor_type || reinterpret_cast<PyObject*>(type) == parameter_type) &&
            !is_negated(tensor);
    if (plain && records_gradients_ && !needs_gradient)
      needs_gradient = FIELD(tensor, requires_grad).ptr() == Py_True;
  }

  bool records_gradients_;
};

// Calls `action` with the input's view and a value of its element type.
template <class Action>
py::object try_with_input(py::handle tensor, Action action) {
  try {
    const TensorView input(tensor, "input");
    if (input.elements() > 0 && input.device_kind() == DeviceKind::kCpu) {
      if (input.dtype() == Dtype::kFloat32) return action(input, float{});
      if (input.dtype() == Dtype::kFloat64) return action(input, double{});
    }
  } catch (const py::value_error&) {
  } catch (const py::error_already_set&) {  // a sparse or meta tensor has no view
  }
  return py::none();
}

enum class Caller { kLayer, kBatchFirstLayer, kCell };

// A layer takes [steps, batch, features], with states [L * D, batch, H]. A cell has no steps and no
// L * D. Either may lack the batch.
template <class T>
class DenseCall {
 public:
  DenseCall(Layers<T> layers, const TensorView& input, Caller caller, int threads)
      : input_(input),
        is_cell_(caller == Caller::kCell),
        batched_(input.dimensions() == 3 - is_cell_),
        swapped_(batched_ && caller == Caller::kBatchFirstLayer),
        across_(is_cell_ || swapped_ ? 0 : 1),
        layout_(Sequences::padded(is_cell_ ? 1 : input.size(swapped_),
                                  batched_ ? input.size(across_) : 1, nullptr)),
        stack(std::move(layers), layout_, scratch_, threads) {
    const int scans = stack.layers * stack.directions;
    if ((!batched_ && input.dimensions() != 2 - is_cell_) || input.size(-1) != stack.features ||
        (is_cell_ && scans > 1))
      input.fail("has the wrong shape");
    stack.input =
        layout_.by_token(input.contiguous(1).data<const T>(), is_cell_ ? 0 : input.stride(swapped_),
                         batched_ ? input.stride(across_) : 0, scratch_);
    if (!is_cell_) state_shape.sizes[state_shape.dimensions++] = scans;
    if (batched_) state_shape.sizes[state_shape.dimensions++] = stack.batch;
    state_shape.sizes[state_shape.dimensions++] = stack.hidden;
  }

  // The input's, with another width.
  Shape shape_with(int64_t width) const {
    Shape shape{input_.dimensions(), {}};
    for (int d = 0; d + 1 < shape.dimensions; ++d) shape.sizes[d] = input_.size(d);
    shape.sizes[shape.dimensions - 1] = width;
    return shape;
  }

  TensorView state(py::handle tensor) const {
    const TensorView view(tensor, "a state");
    bool fits = view.dimensions() == state_shape.dimensions;
    for (int d = 0; fits && d < view.dimensions(); ++d) fits = view.size(d) == state_shape.sizes[d];
    if (!fits) view.fail("has the wrong shape");
    return view.of(kDtype<T>).on(DeviceKind::kCpu);
  }

  // What the module's forward returns.
  py::object forward(py::handle hx, T* saved = nullptr) const {
    const bool is_pair = stack.cell.states == 2;
    if (is_pair && !hx.is_none() && !(PyTuple_Check(hx.ptr()) && PyTuple_GET_SIZE(hx.ptr()) == 2))
      throw py::value_error("hx is no pair");
    ForwardBuffers<T> buffers{{}, {}, saved};
    py::object states[2];
    for (int s = 0; s < stack.cell.states; ++s) {
      if (!hx.is_none())
        buffers.initial[s] = dense<T>(state(is_pair ? PyTuple_GET_ITEM(hx.ptr(), s) : hx));
      const NewTensor<T> final(state_shape);
      states[s] = final.object;
      buffers.final[s] = final.data;
    }
    py::object result = is_pair ? py::make_tuple(states[0], states[1]) : states[0];
    T* output = buffers.final[0];  // a cell's output is its new state
    if (!is_cell_) {
      const NewTensor<T> sequences(shape_with(stack.output_width()), swapped_);
      result = py::make_tuple(sequences.object, result);
      output = sequences.data;
    }
    {
      const py::gil_scoped_release release;
      run_forward(stack, output, buffers);
    }
    return result;
  }

 private:
  const TensorView& input_;
  const bool is_cell_, batched_, swapped_;
  const int across_;  // the input's dimension of the batch
  Scratch scratch_;
  const Layout layout_;

 public:
  Stack<T> stack;
  Shape state_shape{};
};

inline py::object run_frozen(const Frozen& frozen, py::handle input, py::handle hx, bool is_cell,
                             bool batch_first, bool records_gradients, int threads) {
  const Survey survey = Survey(records_gradients).add(input).add(hx);
  if (!survey.plain || survey.needs_gradient) return py::none();
  const Caller caller = is_cell       ? Caller::kCell
                        : batch_first ? Caller::kBatchFirstLayer
                                      : Caller::kLayer;
  return try_with_input(input, [&](const TensorView& view, auto) {
    return DenseCall<float>(frozen, view.of(Dtype::kFloat32), caller, threads).forward(hx);
  });
}

// The same for a layer with live weights, while gradients are off.
inline py::object run_live(py::handle cell, const py::list& weights, int directions, bool bias,
                           int threads, py::handle input, py::handle hx, bool batch_first) {
  if (!Survey(false).add(weights).add(input).add(hx).plain) return py::none();
  return try_with_input(input, [&](const TensorView& view, auto element) {
    using T = decltype(element);
    return DenseCall<T>(
               layers_of(kernels<T>(), cell_named(cell), weights, directions, bias, view.size(-1)),
               view, batch_first ? Caller::kBatchFirstLayer : Caller::kLayer, threads)
        .forward(hx);
  });
}

}  // namespace pyopinion::cpu
