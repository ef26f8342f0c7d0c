// Tensors on the current device, and what is asked of torch, through Python.
#pragma once

#include "csrc/tensor.h"
#include "cuda/runtime.h"
#include "cuda/scan.h"

// An attribute of a Python object. The name is made a Python string only once.
#define METHOD(object, name)                                        \
  [](pybind11::handle owner) {                                      \
    static PyObject* const key = PyUnicode_InternFromString(#name); \
    return pybind11::getattr(owner, key);                           \
  }(object)

namespace pyopinion::cuda {

namespace py = pybind11;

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

// DLPack does not show this.
inline bool is_negated(py::handle tensor) { return METHOD(tensor, is_neg)().cast<bool>(); }

class Tensors {
 public:
  TensorView strided(py::handle object, const char* name) const {
    return TensorView(object, name).on(device_ < 0 ? DeviceKind::kCpu : DeviceKind::kCuda, device_);
  }

 private:
  int device_ = current_device();
};

}  // namespace pyopinion::cuda
