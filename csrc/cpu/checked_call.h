// Checks a call's tensors, so that the engine touches no memory that is not the call's own. Faults
// get short messages here; pyopinion/nn/validation.py explains them.
#pragma once

#include <pybind11/pybind11.h>

#include "csrc/call.h"
#include "csrc/cpu/frozen.h"
#include "csrc/cpu/instruction_sets.h"

namespace pyopinion::cpu {

namespace py = pybind11;

template <class T>
constexpr Dtype kDtype = sizeof(T) == 4 ? Dtype::kFloat32 : Dtype::kFloat64;

template <class T>
const Kernels<T>& kernels(bool bfloat16 = false) {
  if constexpr (kDtype<T> == Dtype::kFloat32) {
    return set_in_use.load()->with_group(bfloat16 ? 2 : 1);
  } else {
    return set_in_use.load()->set.float64;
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

// A call's weights or, without const, their gradients.
template <class Element, class T>
std::vector<Parameters<Element>> parameters_of(const Layers<T>& layers, const py::list& tensors,
                                               bool bias) {
  const size_t scans = layers.layers * layers.directions, per_scan = bias ? 4 : 2;
  if (tensors.size() != scans * per_scan) throw py::value_error("wrong number of weights");
  std::vector<Parameters<Element>> all(scans);
  const int64_t rows = layers.gate_width();
  for (size_t scan = 0; scan < scans; ++scan) {
    const auto next = [&](size_t index, std::initializer_list<int64_t> shape) {
      const TensorView view(tensors[scan * per_scan + index], "a weight");
      return (std::is_const_v<Element> ? dense<T> : fresh<T>)(view.required().shaped(shape));
    };
    const int layer = scan / layers.directions;
    if (layers.projects(layer)) all[scan].w_ih = next(0, {rows, layers.input_width(layer)});
    all[scan].w_hh = next(1, {rows, layers.hidden});
    if (bias) {
      all[scan].b_ih = next(2, {rows});
      all[scan].b_hh = next(3, {rows});
    }
  }
  return all;
}

template <class T>
Layers<T> layers_of(const Kernels<T>& kernels, CellKind kind, const py::list& weights,
                    int directions, bool bias, int64_t features, bool projected = false,
                    bool masked = false) {
  if (directions < 1 || directions > 2 || weights.size() < (bias ? 4u : 2u) * directions)
    throw py::value_error("the weights make no whole layers");
  Layers<T> layers{.kernels = kernels,
                   .kind = kind,
                   .cell = shape_of(kind, masked),
                   .layers = static_cast<int>(weights.size() / ((bias ? 4 : 2) * directions)),
                   .directions = directions,
                   .features = features,
                   .hidden = TensorView(weights[1], "weight_hh").size(1),
                   .projected = projected};
  if (layers.hidden < 1 || features < 1) throw py::value_error("sizes must be positive");
  layers.parameters = parameters_of<const T>(layers, weights, bias);
  return layers;
}

template <class T>
class CheckedCall {
 public:
  // With `frozen`, the call's weights are not read.
  CheckedCall(const CallView& view, int threads, const Frozen* frozen, bool bfloat16 = false)
      : call(view),
        layout_(call.sequences()),
        stack(layers(frozen, bfloat16), layout_, scratch_, threads) {
    stack.projected = call.projected;
    stack.input = by_token(
        call.input, stack.projected ? stack.directions * stack.gate_width() : stack.features);
    stack.mask = states(call.mask, "mask");
  }

  T* states(py::handle tensor, const char* name) const {
    return dense<T>(TensorView(tensor, name)
                        .shaped({stack.layers * stack.directions, layout_.batch(), stack.hidden}));
  }

  T* saved(const TensorView& view) const {
    if (view && view.elements() < stack.saved_size()) view.fail("is too small");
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

  const CallView& call;

 private:
  const TensorView& like_input(const TensorView& view, int64_t width) const {
    return call.input.dimensions() == 3
               ? view.shaped({call.input.size(0), call.input.size(1), width})
               : view.shaped({call.input.size(0), width});
  }

  Layers<T> layers(const Frozen* frozen, bool bfloat16) const {
    if (!frozen) {
      return layers_of(kernels<T>(bfloat16), call.cell, call.weights, call.directions, call.bias,
                       call.input.size(-1), call.projected, !call.mask.is_none());
    }
    if constexpr (std::is_same_v<T, float>) return *frozen;
    call.input.fail("has the wrong dtype");
  }

  Scratch scratch_;
  const Layout layout_;

 public:
  Stack<T> stack;
};

// Calls `action` with the checked call and a value of its element type.
template <class Action>
auto with_call(const py::tuple& fields, int threads, const Frozen* frozen, Action action) {
  const CallView call(fields);
  if (call.input.required().dtype() == Dtype::kFloat64) {
    CheckedCall<double> checked(call, threads, frozen);
    return action(checked, double{});
  }
  CheckedCall<float> checked(call, threads, frozen, py::cast<bool>(FIELD(fields, bfloat16)));
  return action(checked, float{});
}

}  // namespace pyopinion::cpu
