// Checks a call's tensors, so that the engine touches no memory that is not the call's own. Faults
// get short messages here; pyopinion/nn/validation.py explains them.
#pragma once

#include <pybind11/pybind11.h>

#include "csrc/call.h"
#include "csrc/cpu/frozen.h"
#include "csrc/cpu/instruction_sets.h"
#include "csrc/cpu/widening.h"

namespace pyopinion::cpu {

template <class T>
constexpr Dtype kDtype = sizeof(T) == 2   ? Dtype::kBfloat16
                         : sizeof(T) == 4 ? Dtype::kFloat32
                                          : Dtype::kFloat64;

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

// A call's weights or their gradients. `data_of` takes each one's view, once its shape is checked.
template <class Element, class T, class DataOf>
std::vector<Parameters<Element>> parameters_of(const Layers<T>& layers, const py::list& tensors,
                                               bool bias, DataOf data_of) {
  const size_t scans = layers.layers * layers.directions, per_scan = bias ? 4 : 2;
  if (tensors.size() != scans * per_scan) throw py::value_error("wrong number of weights");
  std::vector<Parameters<Element>> all(scans);
  const int64_t rows = layers.gate_width();
  for (size_t scan = 0; scan < scans; ++scan) {
    const auto next = [&](size_t index, std::initializer_list<int64_t> shape) {
      return data_of(
          TensorView(tensors[scan * per_scan + index], "a weight").required().shaped(shape));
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

// Without their parameters.
template <class T>
Layers<T> sizes_of(const Kernels<T>& kernels, CellKind kind, const py::list& weights,
                   int directions, bool bias, int64_t features) {
  if (directions < 1 || directions > 2 || weights.size() < (bias ? 4u : 2u) * directions)
    throw py::value_error("the weights make no whole layers");
  Layers<T> layers{.kernels = kernels,
                   .kind = kind,
                   .cell = shape_of(kind, false),
                   .layers = static_cast<int>(weights.size() / ((bias ? 4 : 2) * directions)),
                   .directions = directions,
                   .features = features,
                   .hidden = TensorView(weights[1], "weight_hh").size(1)};
  if (layers.hidden < 1 || features < 1) throw py::value_error("sizes must be positive");
  return layers;
}

template <class T>
Layers<T> layers_of(const Kernels<T>& kernels, CellKind kind, const py::list& weights,
                    int directions, bool bias, int64_t features) {
  Layers<T> layers = sizes_of(kernels, kind, weights, directions, bias, features);
  layers.parameters = parameters_of<const T>(layers, weights, bias, dense<T>);
  return layers;
}

// All of a call's tensors but `saved` hold T or, if its input does, Halves.
template <class T>
class CheckedCall {
 public:
  // With `frozen`, the call's weights are not read.
  CheckedCall(const CallView& view, int threads, const Frozen* frozen, bool bfloat16 = false)
      : call(view),
        halves_(call.input.dtype() == Dtype::kBfloat16),
        layout_(call.sequences()),
        stack(sizes(frozen, bfloat16 || halves_), layout_, scratch_, threads),
        widening(stack.kernels, scratch_, stack.threads) {
    stack.projected = call.projected;
    stack.cell = shape_of(stack.kind, !call.mask.is_none());
    if (!frozen) {
      stack.matrices = halves_ ? Matrices::kHalves : Matrices::kPlain;
      stack.parameters =
          parameters_of<const T>(stack, call.weights, call.bias, [&](const TensorView& weight) {
            return halves_ && weight.dimensions() == 2
                       ? reinterpret_cast<const T*>(dense<Half>(weight))
                       : read(weight);
          });
    }
    stack.input = by_token(
        call.input, stack.projected ? stack.directions * stack.gate_width() : stack.features);
    stack.mask = states(call.mask, "mask");
  }

  const T* states(py::handle tensor, const char* name) const {
    return read(like_states(tensor, name));
  }
  T* new_states(py::handle tensor, const char* name) { return result(like_states(tensor, name)); }

  T* saved(const TensorView& view) const {
    if (view && view.elements() < stack.saved_size()) view.fail("is too small");
    return fresh<T>(view);
  }

  // A contiguous result with the input's rows.
  T* sequences(const TensorView& view, int64_t width) { return result(like_input(view, width)); }

  // The same to read, with any strides between rows.
  Rows<const T> by_token(const TensorView& view, int64_t width) {
    if (!view) return {};
    like_input(view, width)
        .of(halves_ ? kDtype<Half> : kDtype<T>)
        .on(DeviceKind::kCpu)
        .contiguous(1);
    const auto rows = [&](auto* data) {
      return layout_.by_token(data, view.stride(0), view.stride(1), scratch_);
    };
    if (!halves_) return rows(view.data<const T>());
    return {widening.read(rows(view.data<const Half>()), layout_.tokens(), width), width};
  }

  void take_gradients(const py::list& tensors, BackwardBuffers<T>& buffers) {
    const bool rounds_matrices =
        halves_ && buffers.saved[0] == 1;  // parts' sums must be added first
    if (rounds_matrices)
      buffers.halves = parameters_of<Half>(stack, tensors, call.bias, fresh<Half>);
    buffers.d_parameters = parameters_of<T>(stack, tensors, call.bias, [&](const TensorView& view) {
      return rounds_matrices && view.dimensions() == 2 ? scratch_.take<T>(view.elements())
                                                       : result(view);
    });
  }

  const CallView& call;

 private:
  const TensorView& like_input(const TensorView& view, int64_t width) const {
    return call.input.dimensions() == 3
               ? view.shaped({call.input.size(0), call.input.size(1), width})
               : view.shaped({call.input.size(0), width});
  }

  TensorView like_states(py::handle tensor, const char* name) const {
    return TensorView(tensor, name)
        .shaped({stack.layers * stack.directions, layout_.batch(), stack.hidden});
  }

  const T* read(const TensorView& view) const {
    return halves_ ? widening.read({dense<Half>(view)}, 1, view.elements()) : dense<T>(view);
  }
  T* result(const TensorView& view) {
    return halves_ ? widening.result(fresh<Half>(view), view.elements()) : fresh<T>(view);
  }

  Layers<T> sizes(const Frozen* frozen, bool bfloat16) const {
    if (!frozen)
      return sizes_of(kernels<T>(bfloat16), call.cell, call.weights, call.directions, call.bias,
                      call.input.size(-1));
    if constexpr (std::is_same_v<T, float>) return *frozen;
    call.input.fail("has the wrong dtype");
  }

  const bool halves_;
  Scratch scratch_;
  const Layout layout_;

 public:
  Stack<T> stack;
  Widening<T> widening;  // to finish after the engine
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
