// pyopinion._cpu: the functions of pyopinion/_cpu.pyi. The engine runs without the GIL.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "csrc/cpu/checked_call.h"
#include "csrc/cpu/dense_call.h"
#include "csrc/cpu/linear.h"
#include "csrc/cpu/plan.h"
#include "csrc/cpu/step_call.h"

namespace pyopinion::cpu {
namespace {

void forward(const py::tuple& call, int threads, const py::tuple& results, const Frozen* frozen) {
  with_call(call, threads, frozen, [&](auto& checked, auto element) {
    const ForwardBuffers<decltype(element)> buffers{
        .initial = {checked.states(checked.call.h0, "h0"), checked.states(checked.call.c0, "c0")},
        .final = {checked.new_states(FIELD(results, h_n), "h_n"),
                  checked.new_states(FIELD(results, c_n), "c_n")},
        .saved = checked.saved(TensorView(FIELD(results, saved), "saved"))};
    auto* const target = checked.sequences(TensorView(FIELD(results, output), "output").required(),
                                           checked.stack.output_width());
    const py::gil_scoped_release release;
    run_forward(checked.stack, target, buffers);
    checked.widening.finish();
  });
}

void backward(const py::tuple& call, int threads, py::handle saved, const py::tuple& d_results,
              const py::tuple& gradients) {
  with_call(call, threads, nullptr, [&](auto& checked, auto element) {
    using T = decltype(element);
    BackwardBuffers<T> buffers{
        .saved = checked.saved(TensorView(saved, "saved").required()),
        .d_output =
            checked.by_token(TensorView(d_results[0], "d_output"), checked.stack.output_width()),
        .d_final = {checked.states(d_results[1], "d_h_n"), checked.states(d_results[2], "d_c_n")},
        .d_initial = {checked.new_states(FIELD(gradients, h0), "d_h0"),
                      checked.new_states(FIELD(gradients, c0), "d_c0")},
        .d_parameters = {}};
    const auto d_weights = FIELD(gradients, weights).template cast<py::list>();
    if (!d_weights[1].is_none()) checked.take_gradients(d_weights, buffers);
    T* const target =
        checked.sequences(TensorView(FIELD(gradients, input), "d_input"), checked.stack.features);
    const py::gil_scoped_release release;
    run_backward(checked.stack, target, buffers);
    checked.widening.finish();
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
    product.forward({target, product.outputs});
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

py::tuple plan(const py::tuple& call, int threads, const Frozen* frozen) {
  return with_call(call, threads, frozen, [&](auto& checked, auto) -> py::tuple {
    constexpr const char* kNames[] = {"tiles", "projection", "units"};
    const int used = useful_threads(checked.stack);
    const Plan chosen = plan_scan(checked.stack, checked.stack.widest_input(), used);
    const bool in_parts = plan_parts(checked.stack, used) > 1;
    return py::make_tuple(used, in_parts ? "parts" : kNames[static_cast<int>(chosen.sharing)]);
  });
}

int64_t count_sequences(const std::vector<int64_t>& shape, const std::vector<int64_t>& counts,
                        bool packed) {
  const int64_t rows = shape.at(0), size = counts.size();
  if (packed) return Sequences::packed(rows, size, counts.data()).batch();
  return (shape.size() == 3 ? Sequences::padded : Sequences::concatenated)(rows, size,
                                                                           counts.data())
      .batch();
}

// Of the instruction set in use, fastest first. The last of each precision is float32's.
std::map<std::string, std::vector<std::string>> products() {
  std::map<std::string, std::vector<std::string>> names;
  for (const Kernels<float>& narrow : set_in_use.load()->narrow) {
    names[narrow.product.is_scaled() ? "int8" : "bfloat16"].push_back(narrow.product.name);
  }
  for (const char* precision : {"float32", "bfloat16", "int8"})
    names[precision].push_back(kernels<float>().product.name);
  return names;
}

Frozen freeze(py::handle cell, const py::list& weights, int directions, bool bias,
              const std::string& product) {
  const Kernels<float>* const chosen = set_in_use.load()->named(product);
  if (!chosen) throw py::value_error("this machine has no product named " + product);
  const int64_t features = TensorView(weights[0], "weight_ih").size(1);
  return Frozen(layers_of(*chosen, cell_named(cell), weights, directions, bias, features));
}

void project(const Frozen& frozen, py::handle input_tensor, int threads, py::handle output) {
  const TensorView input(input_tensor, "input");
  const int64_t rows = input.size(0), width = frozen.directions * frozen.gate_width();
  const float* const source = dense<float>(input.shaped({rows, frozen.features}));
  float* const target = fresh<float>(TensorView(output, "output").required().shaped({rows, width}));
  const py::gil_scoped_release release;
  frozen.project(source, rows, std::max(threads, 1), target);
}

// Sequences laid end to end, whose projected input is the rows of `table` that `ids` name.
void look_up(const Frozen& frozen, py::handle table_tensor, py::handle ids_tensor,
             py::handle lengths_tensor, int threads, py::handle output_tensor, py::handle h_n) {
  const TensorView table(table_tensor, "table"), ids(ids_tensor, "ids"),
      lengths(lengths_tensor, "lengths");
  const auto integers = [](const TensorView& view) {
    return view.on(DeviceKind::kCpu).integers(view.size(0));
  };
  const int64_t words = table.size(0), width = frozen.directions * frozen.gate_width();
  const Layout layout(Sequences::concatenated(ids.size(0), lengths.size(0), integers(lengths)));
  Scratch scratch;
  Stack<float> stack(frozen, layout, scratch, threads);
  const Rows<const int64_t> by_token = layout.by_token<const int64_t>(integers(ids), 1, scratch);
  int64_t* const index = scratch.take<int64_t>(layout.tokens());
  for (int64_t token = 0; token < layout.tokens(); ++token) {
    index[token] = *by_token[token];
    if (index[token] < 0 || index[token] >= words) ids.fail("name a row that the table lacks");
  }
  stack.projected = true;
  stack.input = {dense<float>(table.shaped({words, width})), width, index};
  const TensorView output(output_tensor, "output"), last(h_n, "h_n");
  last.shaped({stack.layers * stack.directions, stack.batch, stack.hidden});
  const ForwardBuffers<float> buffers{{}, {dense<float>(last)}, nullptr};
  float* const target =
      fresh<float>(output.required().shaped({layout.tokens(), stack.output_width()}));
  const py::gil_scoped_release release;
  run_forward(stack, target, buffers);
}

double burn(int64_t rounds, int threads) {
  double operations = 0;
  run_in_parallel(threads, [&](Team team) {
    const double done = set_in_use.load()->set.burn(rounds);
    if (team.rank == 0) operations = done * team.size;
  });
  return operations;
}

}  // namespace
}  // namespace pyopinion::cpu

PYBIND11_MODULE(_cpu, module) {
  using namespace pyopinion;
  using namespace pyopinion::cpu;
  using namespace py::literals;
  connect_to_torch();
  py::class_<Frozen>(module, "Frozen", py::module_local())
      .def(py::init(&freeze))
      .def_property_readonly("product",
                             [](const Frozen& self) { return self.kernels.product.name; })
      .def("project", project)
      .def("look_up", look_up)
      .def("run_dense", run_frozen);
  module.def("run_dense", run_live);
  module.def("step", step);
  module.def("step_backward", step_backward);
  module.def("step_gradients", step_gradients);
  module.def("products", products);
  module.def("forward", forward, "call"_a, "threads"_a, "results"_a, "frozen"_a = nullptr);
  module.def("backward", backward);
  module.def("linear", linear);
  module.def("linear_backward", linear_backward);
  module.def("plan", plan, "call"_a, "threads"_a, "frozen"_a = nullptr);
  module.attr("SAVED_HEADER") = kSavedHeader;
  module.def("burn", burn);
  module.def("saved_values",
             [](py::handle name, bool masked) { return shape_of(cell_named(name), masked).saved; });
  module.def("count_sequences", count_sequences);
  module.def("instruction_sets", [] {
    std::vector<std::string> names;
    for (const UsableSet& usable : usable_sets) names.push_back(usable.set.name);
    return names;
  });
  module.def("instruction_set", [] { return set_in_use.load()->set.name; });
  module.def("use_instruction_set", use_instruction_set);
}
