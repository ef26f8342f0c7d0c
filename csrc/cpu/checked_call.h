// Checks a call's tensors, so that the engine touches no memory that is not the call's own. Faults
// get short messages here; pyopinion/nn/validation.py explains them.
#pragma once

#include <pybind11/pybind11.h>

#include "csrc/cpu/instruction_sets.h"
#include "csrc/cpu/stack.h"
#include "csrc/tensor.h"

namespace pyopinion::cpu {

namespace py = pybind11;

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

inline py::handle field(const py::tuple& call, Field index) {
  return py::object(call[static_cast<size_t>(index)]).ptr();
}

inline Layout layout_of(const py::tuple& call, const TensorView& input) {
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

// The same for a result, all of which is about to be written.
template <class T>
T* fresh(const TensorView& view) {
  T* const data = dense<T>(view);
  prefer_huge_pages(data, view.elements() * sizeof(T));
  return data;
}

template <class T>
class CheckedCall {
 public:
  CheckedCall(const py::tuple& call, const TensorView& input, int kind, int threads)
      : input_(input),
        layout_(layout_of(call, input)),
        stack{kernels<T>(),
              &layout_,
              scratch_,
              CellKind(kind),
              shape_of(CellKind(kind), !field(call, kMask).is_none()),
              0,
              field(call, kDirections).cast<int>(),
              std::clamp(threads, 1, kMostThreads),
              layout_.batch(),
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
        const TensorView view(tensors[scan * per_scan_ + index], "a weight");
        return (std::is_const_v<Element> ? dense<T> : fresh<T>)(view.required().shaped(shape));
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
    if (view && view.elements() < kSavedHeader + stack.layers * stack.saved_per_layer())
      view.fail("is too small");
    return fresh<T>(view);
  }

  // A contiguous result with the input's rows.
  T* sequences(const TensorView& view, int64_t width) const {
    return fresh<T>(like_input(view, width));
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

}  // namespace pyopinion::cpu
