// pyopinion._cpu: checks tensors, so that no call can touch memory that is not its own, and runs
// the engine without the GIL. Faults get short messages here; nn/validation.py explains them.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "csrc/cpu/instruction_sets.h"
#include "csrc/cpu/linear.h"
#include "csrc/cpu/plan.h"
#include "csrc/cpu/stack.h"
#include "csrc/tensor.h"

namespace py = pybind11;

namespace pyopinion::cpu {
namespace {

// The fields of pyopinion.nn.call.Call.
enum Field {
  kInput,
  kWeights,
  kH0,
  kC0,
  kLengths,
  kBatchSizes,
  kMask,
  kCell,
  kDirections,
  kBias,
  kProjected
};

py::handle field(const py::tuple& call, Field index) {
  return py::object(call[static_cast<size_t>(index)]).ptr();
}

Layout layout_of(const py::tuple& call, const TensorView& input) {
  const auto counts = [&](Field index, const char* name) {
    const TensorView view(field(call, index), name);
    if (view) view.shaped({view.size(0)});
    return view.of(Dtype::kInt64).on(DeviceKind::kCpu).contiguous();
  };
  const TensorView lengths = counts(kLengths, "lengths"),
                   batch_sizes = counts(kBatchSizes, "batch_sizes");
  if (input.dimensions() == 3 && !batch_sizes) {
    return Layout::padded(input.size(0), input.size(1),
                          lengths.shaped({input.size(1)}).data<int64_t>());
  }
  if (input.dimensions() != 2 || bool(lengths) == bool(batch_sizes))
    input.fail("has no known layout");
  return lengths ? Layout::concatenated(input.size(0), lengths.size(0), lengths.data<int64_t>())
                 : Layout::packed(input.size(0), batch_sizes.size(0), batch_sizes.data<int64_t>());
}

template <class T>
constexpr Dtype kDtype = sizeof(T) == 4 ? Dtype::kFloat32 : Dtype::kFloat64;

template <class T>
const Kernels<T>& kernels() {
  if constexpr (kDtype<T> == Dtype::kFloat32) {
    return instruction_set.load()->float32;
  } else {
    return instruction_set.load()->float64;
  }
}

template <class T>
T* dense(const TensorView& view) {
  return view.of(kDtype<T>).on(DeviceKind::kCpu).contiguous().template data<T>();
}

template <class T>
class CheckedCall {
 public:
  CheckedCall(const py::tuple& call, const TensorView& input, int kind, int threads)
      : input_(input),
        layout_(layout_of(call, input)),
        stack{kernels<T>(),
              layout_,
              scratch_,
              CellKind(kind),
              shape_of(CellKind(kind)),
              0,
              field(call, kDirections).cast<int>(),
              std::max(threads, 1),
              input.size(-1),
              0,
              field(call, kProjected).cast<bool>(),
              {},
              {},
              nullptr},
        per_scan_(field(call, kBias).cast<bool>() ? 4 : 2) {
    const py::list weights = py::reinterpret_borrow<py::object>(field(call, kWeights));
    if (kind < 0 || kind >= kCellKinds || stack.directions < 1 || stack.directions > 2 ||
        weights.empty() || weights.size() % (per_scan_ * stack.directions)) {
      throw py::value_error("the weights make no whole layers of a known cell");
    }
    stack.layers = weights.size() / (per_scan_ * stack.directions);
    stack.hidden = TensorView(weights[1], "weight_hh").size(1);
    if (stack.hidden < 1 || stack.features < 1) throw py::value_error("sizes must be positive");
    stack.parameters = parameters<const T>(weights);
    stack.input =
        by_token(input, stack.projected ? stack.directions * stack.gate_width() : stack.features);
    stack.mask = states(field(call, kMask), "mask");
  }

  template <class Element>
  std::vector<Parameters<Element>> parameters(const py::list& tensors) const {
    const size_t scans = stack.layers * stack.directions;
    if (tensors.size() != scans * per_scan_) throw py::value_error("wrong number of weights");
    std::vector<Parameters<Element>> all(scans);
    const int64_t rows = stack.gate_width();
    for (size_t scan = 0; scan < scans; ++scan) {
      const auto next = [&](size_t index, std::initializer_list<int64_t> shape) {
        return dense<T>(
            TensorView(tensors[scan * per_scan_ + index], "a weight").required().shaped(shape));
      };
      const int layer = scan / stack.directions;
      if (stack.projects(layer)) all[scan].w_ih = next(0, {rows, stack.input_width(layer)});
      all[scan].w_hh = next(1, {rows, stack.hidden});
      if (per_scan_ == 4) {
        all[scan].b_ih = next(2, {rows});
        all[scan].b_hh = next(3, {rows});
      }
    }
    return all;
  }

  T* states(py::handle tensor, const char* name) const {
    return dense<T>(TensorView(tensor, name)
                        .shaped({stack.layers * stack.directions, layout_.batch(), stack.hidden}));
  }

  T* saved(const TensorView& view) const {
    if (view && view.elements() < stack.layers * stack.saved_per_layer()) view.fail("is too small");
    return dense<T>(view);
  }

  // A contiguous tensor with the input's rows.
  T* sequences(const TensorView& view, int64_t width) const {
    return dense<T>(like_input(view, width));
  }

  // The same with any strides between rows.
  Rows<const T> by_token(const TensorView& view, int64_t width) {
    if (!view) return {};
    like_input(view, width).of(kDtype<T>).on(DeviceKind::kCpu).contiguous(1);
    return layout_.by_token(view.data<const T>(), view.stride(0), view.stride(1), scratch_);
  }

 private:
  const TensorView& like_input(const TensorView& view, int64_t width) const {
    return input_.dimensions() == 3 ? view.shaped({input_.size(0), input_.size(1), width})
                                    : view.shaped({input_.size(0), width});
  }

  const TensorView& input_;
  Scratch scratch_;
  const Layout layout_;

 public:
  Stack<T> stack;

 private:
  const size_t per_scan_;
};

// Calls `action` with the checked call and a value of its element type.
template <class Action>
auto with_call(const py::tuple& call, int kind, int threads, Action action) {
  const TensorView input(field(call, kInput), "input");
  if (input.required().dtype() == Dtype::kFloat64) {
    CheckedCall<double> checked(call, input, kind, threads);
    return action(checked, double{});
  }
  CheckedCall<float> checked(call, input, kind, threads);
  return action(checked, float{});
}

void forward(const py::tuple& call, int kind, int threads, py::handle output, py::handle h_n,
             py::handle c_n, py::handle saved) {
  with_call(call, kind, threads, [&](auto& checked, auto element) {
    const ForwardBuffers<decltype(element)> buffers{
        {checked.states(field(call, kH0), "h0"), checked.states(field(call, kC0), "c0")},
        checked.sequences(TensorView(output, "output").required(), checked.stack.output_width()),
        {checked.states(h_n, "h_n"), checked.states(c_n, "c_n")},
        checked.saved(TensorView(saved, "saved"))};
    const py::gil_scoped_release release;
    run_forward(checked.stack, buffers);
  });
}

void backward(const py::tuple& call, int kind, int threads, py::handle saved, py::handle d_output,
              py::handle d_h_n, py::handle d_c_n, py::handle d_input, const py::list& d_weights,
              py::handle d_h0, py::handle d_c0) {
  with_call(call, kind, threads, [&](auto& checked, auto element) {
    using T = decltype(element);
    BackwardBuffers<T> buffers{
        checked.saved(TensorView(saved, "saved").required()),
        checked.by_token(TensorView(d_output, "d_output"), checked.stack.output_width()),
        {checked.states(d_h_n, "d_h_n"), checked.states(d_c_n, "d_c_n")},
        checked.sequences(TensorView(d_input, "d_input"), checked.stack.features),
        {checked.states(d_h0, "d_h0"), checked.states(d_c0, "d_c0")},
        {}};
    if (!d_weights.empty()) buffers.d_parameters = checked.template parameters<T>(d_weights);
    const py::gil_scoped_release release;
    run_backward(checked.stack, buffers);
  });
}

// Calls `action` with the checked product, and a function that checks a matrix of its dtype.
template <class Action>
void with_linear(py::handle input_tensor, py::handle weight_tensor, int threads, Action action) {
  const TensorView input(input_tensor, "input"), weight(weight_tensor, "weight");
  const int64_t rows = input.size(0), outputs = weight.size(0), features = weight.size(1);
  const auto run = [&](auto element) {
    using T = decltype(element);
    const auto matrix = [](const TensorView& view, int64_t height, int64_t width) {
      return dense<T>(view.shaped({height, width}));
    };
    action(Linear<T>{kernels<T>(), rows, features, outputs, matrix(input, rows, features),
                     matrix(weight, outputs, features), std::max(threads, 1)},
           matrix);
  };
  input.dtype() == Dtype::kFloat64 ? run(double{}) : run(float{});
}

void linear(py::handle input, py::handle weight, int threads, py::handle output) {
  with_linear(input, weight, threads, [&](const auto& product, auto matrix) {
    auto* const target =
        matrix(TensorView(output, "output").required(), product.rows, product.outputs);
    const py::gil_scoped_release release;
    product.forward(target);
  });
}

void linear_backward(py::handle input, py::handle weight, int threads, py::handle d_output,
                     py::handle d_input, py::handle d_weight) {
  with_linear(input, weight, threads, [&](const auto& product, auto matrix) {
    auto* const given =
        matrix(TensorView(d_output, "d_output").required(), product.rows, product.outputs);
    auto* const of_input = matrix(TensorView(d_input, "d_input"), product.rows, product.features);
    auto* const of_weight =
        matrix(TensorView(d_weight, "d_weight"), product.outputs, product.features);
    const py::gil_scoped_release release;
    product.backward(given, of_input, of_weight);
  });
}

py::tuple plan(const py::tuple& call, int kind, int threads) {
  return with_call(call, kind, threads, [&](auto& checked, auto) -> py::tuple {
    constexpr const char* kNames[] = {"tiles", "projection", "units"};
    const int used = useful_threads(checked.stack);
    const Plan chosen = plan_scan(checked.stack, checked.stack.widest_input(), used);
    return py::make_tuple(used, kNames[static_cast<int>(chosen.sharing)], chosen.tiles.size());
  });
}

double burn(int64_t rounds, int threads) {
  double operations = 0;
  run_in_parallel(threads, [&](Team team) {
    const double done = instruction_set.load()->burn(rounds);
    if (team.rank == 0) operations = done * team.size;
  });
  return operations;
}

}  // namespace
}  // namespace pyopinion::cpu

PYBIND11_MODULE(_cpu, module) {
  using namespace pyopinion::cpu;
  pyopinion::connect_to_torch();
  module.def("forward", forward);
  module.def("backward", backward);
  module.def("linear", linear);
  module.def("linear_backward", linear_backward);
  module.def("plan", plan);
  module.def("burn", burn);
  module.def("saved_values", [](int kind) { return shape_of(pyopinion::CellKind(kind)).saved; });
  module.def("instruction_sets", [] {
    std::vector<std::string> names;
    for (const InstructionSet* set : usable_instruction_sets()) names.push_back(set->name);
    return names;
  });
  module.def("instruction_set", [] { return instruction_set.load()->name; });
  module.def("use_instruction_set", use_instruction_set);
}
