// Tensors on the current device, and what is asked of torch, through Python.
#pragma once

#include "csrc/tensor.h"
#include "cuda/runtime.h"
#include "cuda/scan.h"

namespace pyopinion::cuda {

inline Dtype dtype_of(Format format) {
  constexpr Dtype kDtypes[] = {Dtype::kFloat32, Dtype::kFloat32, Dtype::kFloat16, Dtype::kBfloat16,
                               Dtype::kFloat64};
  return kDtypes[static_cast<int>(format)];
}

inline int bytes_of(Dtype dtype) { return static_cast<int>(dtype) % 256 / 8; }

struct Torch {
  py::handle linear, empty_like, float32;
};

// The first call is at import.
inline const Torch& torch() {
  static const Torch found = [] {
    const py::object module = py::module_::import("torch");
    Torch names;
    names.linear = py::getattr(module.attr("nn").attr("functional"), "linear").release();
    names.empty_like = py::getattr(module, "empty_like").release();
    names.float32 = py::getattr(module, "float32").release();
    return names;
  }();
  return found;
}

// Null for None.
inline char* memory(py::handle tensor) { return TensorView(tensor, "a buffer").data<char>(); }

inline TensorView on_device(py::handle tensor, const char* name) {
  const int device = current_device();
  return TensorView(tensor, name).on(device < 0 ? DeviceKind::kCpu : DeviceKind::kCuda, device);
}

}  // namespace pyopinion::cuda
