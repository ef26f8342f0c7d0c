// A frozen layer's call on a dense batch, from its arguments to its results with no Python between:
// a step of a small layer takes less time than Python needs to allocate one tensor.
#pragma once

#include "csrc/cpu/checked_call.h"
#include "csrc/cpu/frozen.h"

namespace pyopinion::cpu {

// A float32 tensor that torch has from us, with its description in the same allocation.
class NewTensor {
 public:
  struct Shape {
    int dimensions;
    int64_t sizes[3];
  };

  // Contiguous, unless its first two dimensions are `swapped` in memory.
  explicit NewTensor(Shape shape, bool swapped = false) {
    int64_t elements = 1, strides[3] = {};
    for (int place = shape.dimensions - 1; place >= 0; --place) {
      const int dimension = swapped && place < 2 ? 1 - place : place;
      strides[dimension] = elements;
      elements *= std::max<int64_t>(shape.sizes[dimension], 1);
    }
    // malloc is several times as fast as an aligned allocation.
    const int64_t bytes = elements * sizeof(float);
    auto* const header = static_cast<Header*>(std::malloc(sizeof(Header) + kCacheLine + bytes));
    if (!header) throw std::bad_alloc();
    data = reinterpret_cast<float*>(round_up(reinterpret_cast<intptr_t>(header + 1), kCacheLine));
    prefer_huge_pages(data, bytes);
    *header = {{}, shape, {strides[0], strides[1], strides[2]}};
    header->managed.version = {DLPACK_MAJOR_VERSION, 0};
    header->managed.deleter = [](DLManagedTensorVersioned* self) { std::free(self); };
    header->managed.dl_tensor = {data,
                                 {kDLCPU, 0},
                                 shape.dimensions,
                                 {kDLFloat, 32, 1},
                                 header->shape.sizes,
                                 header->strides,
                                 0};
    void* made = nullptr;
    if (dlpack::table->managed_tensor_to_py_object_no_sync(&header->managed, &made) != 0)
      throw py::error_already_set();
    object = py::reinterpret_steal<py::object>(static_cast<PyObject*>(made));
  }

  py::object object;
  float* data;

 private:
  struct Header {
    DLManagedTensorVersioned managed;
    Shape shape;
    int64_t strides[3];
  };
};

// A view of a float32 tensor on the host whose memory says all that matters of it, or of None.
inline TensorView view_if_plain(py::handle tensor, bool records_gradients) {
  static PyObject* const is_neg = PyUnicode_InternFromString("is_neg");
  const TensorView none(py::none(), "");
  if (Py_TYPE(tensor.ptr()) != dlpack::tensor_type) return none;
  if (records_gradients && FIELD(tensor, requires_grad).ptr() != Py_False) return none;
  PyObject* const negated = PyObject_CallMethodNoArgs(tensor.ptr(), is_neg);
  if (!negated) throw py::error_already_set();
  if (py::reinterpret_steal<py::object>(negated).ptr() != Py_False) return none;
  try {
    const TensorView view(tensor, "a tensor");
    return view.dtype() == Dtype::kFloat32 && view.device_kind() == DeviceKind::kCpu ? view : none;
  } catch (const std::exception&) {  // sparse, meta or nested, for example
    return none;
  }
}

// What the module's forward returns. For anything unusual, wrong or not, it returns None,
// and the caller takes the general route, which also explains faults. A layer takes
// [steps, batch, features], with states [L * D, batch, H]; a cell has no steps and no L * D, and
// returns only its state. Either may lack the batch.
inline py::object run_dense(const Frozen& frozen, py::handle input_tensor, py::handle hx,
                            bool is_cell, bool batch_first, bool records_gradients, int threads) {
  const TensorView input = view_if_plain(input_tensor, records_gradients);
  const int dimensions = input.dimensions();
  const bool batched = dimensions == 3 - is_cell, swapped = batched && batch_first;
  if ((!batched && dimensions != 2 - is_cell) || input.elements() == 0 ||
      input.size(-1) != frozen.features || (input.stride(-1) != 1 && frozen.features > 1) ||
      (is_cell && frozen.layers * frozen.directions > 1)) {
    return py::none();
  }
  const int time = swapped, across = is_cell ? 0 : 1 - time;
  const int64_t steps = is_cell ? 1 : input.size(time), batch = batched ? input.size(across) : 1;

  NewTensor::Shape state_shape{};
  if (!is_cell) state_shape.sizes[state_shape.dimensions++] = frozen.layers * frozen.directions;
  if (batched) state_shape.sizes[state_shape.dimensions++] = batch;
  state_shape.sizes[state_shape.dimensions++] = frozen.hidden;
  ForwardBuffers<float> buffers{};
  const bool is_pair = frozen.cell.states == 2;
  for (int s = 0; s < frozen.cell.states && !hx.is_none(); ++s) {
    if (is_pair && !(PyTuple_Check(hx.ptr()) && PyTuple_GET_SIZE(hx.ptr()) == 2)) return py::none();
    const TensorView state =
        view_if_plain(is_pair ? PyTuple_GET_ITEM(hx.ptr(), s) : hx, records_gradients);
    bool fits = state.dimensions() == dimensions;
    for (int64_t d = dimensions - 1, stride = 1; fits && d >= 0; stride *= state.size(d--)) {
      fits = state.size(d) == state_shape.sizes[d] &&
             (state.size(d) == 1 || state.stride(d) == stride);
    }
    if (!fits) return py::none();
    buffers.initial[s] = state.data<const float>();
  }

  py::object states[2];
  for (int s = 0; s < frozen.cell.states; ++s) {
    const NewTensor state(state_shape);
    states[s] = state.object;
    buffers.final[s] = state.data;
  }
  py::object result = is_pair ? py::make_tuple(states[0], states[1]) : states[0];
  float* output = buffers.final[0];  // a cell's output is its new state
  if (!is_cell) {
    NewTensor::Shape shape{dimensions, {input.size(0), input.size(1)}};
    shape.sizes[dimensions - 1] = frozen.directions * frozen.hidden;
    const NewTensor sequences(shape, swapped);
    result = py::make_tuple(sequences.object, result);
    output = sequences.data;
  }

  const int64_t step_stride = is_cell ? 0 : input.stride(time);
  const int64_t sequence_stride = batched ? input.stride(across) : 0;
  {
    const py::gil_scoped_release release;
    Scratch scratch;
    const Layout layout(Sequences::padded(steps, batch, nullptr));
    Stack<float> stack = frozen.stack(layout, scratch, threads);
    stack.input = layout.by_token(input.data<const float>(), step_stride, sequence_stride, scratch);
    run_forward(stack, output, buffers);
  }
  return result;
}

}  // namespace pyopinion::cpu
