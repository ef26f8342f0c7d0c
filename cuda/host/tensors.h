// Checked views of tensors on the current device.
#pragma once

#include "csrc/tensor.h"
#include "cuda/runtime.h"
#include "cuda/scan.h"

namespace pyopinion::cuda {

namespace py = pybind11;

constexpr auto kByte = static_cast<Dtype>(kDLUInt * 256 + 8);
constexpr auto kInt32 = static_cast<Dtype>(kDLInt * 256 + 32);

inline Dtype dtype_of(Format format) {
  constexpr Dtype kDtypes[] = {Dtype::kFloat32, Dtype::kFloat32, Dtype::kFloat16, Dtype::kBfloat16,
                               Dtype::kFloat64};
  return kDtypes[static_cast<int>(format)];
}

inline int bytes_of(Dtype dtype) { return static_cast<int>(dtype) % 256 / 8; }

class Tensors {
 public:
  TensorView strided(py::handle object, const char* name) const {
    return TensorView(object, name).on(device_ < 0 ? DeviceKind::kCpu : DeviceKind::kCuda, device_);
  }

  // Contiguous memory of this shape, or null for None.
  char* shaped(py::handle object, const char* name, Dtype dtype,
               std::initializer_list<int64_t> shape, int alignment = 1) const {
    return aligned(strided(object, name).of(dtype).shaped(shape), alignment);
  }

  // Contiguous memory for at least `elements`, or null for an optional None.
  char* flat(py::handle object, const char* name, Dtype dtype, int64_t elements, int alignment,
             bool optional = false) const {
    const TensorView view = strided(object, name).of(dtype);
    if (!view && optional) return nullptr;
    if (view.required().elements() < elements) view.fail("is too small");
    return aligned(view, alignment);
  }

  // For memory that only kernels read, counted in bytes. Python allocates it as uint8.
  char* scratch(py::handle object, const char* name, int64_t bytes, bool optional = false) const {
    return flat(object, name, kByte, bytes, kQuadBytes, optional || bytes == 0);
  }

 private:
  static char* aligned(const TensorView& view, int alignment) {
    if (reinterpret_cast<uintptr_t>(view.contiguous().data()) % alignment)
      view.fail("is misaligned");
    return view.data<char>();
  }

  int device_ = current_device();
};

}  // namespace pyopinion::cuda
