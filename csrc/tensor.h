// Torch tensors as checked views, without linking torch: they arrive through DLPack's C exchange
// table, so one binary serves every torch that has the table.
#pragma once

#include <dlpack.h>
#include <pybind11/pybind11.h>

#include <cstdint>
#include <initializer_list>
#include <string>

// An attribute of a Python object. The name is made a Python string only once.
#define ATTRIBUTE(object, name)                                     \
  [](pybind11::handle owner) {                                      \
    static PyObject* const key = PyUnicode_InternFromString(#name); \
    return pybind11::getattr(owner, key);                           \
  }(object)

namespace pyopinion {

namespace py = pybind11;

namespace dlpack {

inline PyTypeObject* tensor_type = nullptr;
inline const DLPackExchangeAPI* table = nullptr;

}  // namespace dlpack

enum class DeviceKind : int32_t { kCpu = kDLCPU, kCuda = kDLCUDA };

// DLPack's type code, times 256, plus the bits.
enum class Dtype : int {
  kInt64 = kDLInt * 256 + 64,
  kBool = kDLBool * 256 + 8,
  kFloat16 = kDLFloat * 256 + 16,
  kFloat32 = kDLFloat * 256 + 32,
  kFloat64 = kDLFloat * 256 + 64,
  kBfloat16 = kDLBfloat * 256 + 16
};

// Call once, when a module is imported.
inline void connect_to_torch() {
  py::object type = py::module_::import("torch").attr("Tensor");
  const py::object capsule = py::getattr(type, "__dlpack_c_exchange_api__", py::none());
  const char* const name = "dlpack_exchange_api";
  if (PyCapsule_IsValid(capsule.ptr(), name)) {
    dlpack::table = static_cast<DLPackExchangeAPI*>(PyCapsule_GetPointer(capsule.ptr(), name));
  }
  if (!dlpack::table || dlpack::table->header.version.major != DLPACK_MAJOR_VERSION ||
      !dlpack::table->dltensor_from_py_object_no_sync) {
    throw py::import_error(
        "pyopinion needs version 1 of the DLPack exchange table, which torch has from 2.10 on");
  }
  dlpack::tensor_type = reinterpret_cast<PyTypeObject*>(type.release().ptr());
}

// DLPack does not show this.
inline bool is_negated(py::handle tensor) {
  static PyObject* const name = PyUnicode_InternFromString("is_neg");
  const auto answer =
      py::reinterpret_steal<py::object>(PyObject_CallMethodNoArgs(tensor.ptr(), name));
  if (!answer) throw py::error_already_set();
  return answer.ptr() != Py_False;
}

// A borrowed view of a tensor or of None, valid while the Python object lives.
class TensorView {
 public:
  TensorView(pybind11::handle object, const char* name) : name_(name) {
    if (object.is_none()) return;
    if (!PyObject_TypeCheck(object.ptr(), dlpack::tensor_type)) fail("is not a tensor");
    if (dlpack::table->dltensor_from_py_object_no_sync(object.ptr(), &view_) != 0)
      throw pybind11::error_already_set();
    present_ = true;
    if (!view_.data && elements() > 0) fail("has no memory");
  }

  explicit operator bool() const { return present_; }
  int dimensions() const { return view_.ndim; }
  int64_t size(int dimension) const { return view_.shape[checked(dimension)]; }
  int64_t stride(int dimension) const { return view_.strides[checked(dimension)]; }  // elements
  Dtype dtype() const { return static_cast<Dtype>(view_.dtype.code * 256 + view_.dtype.bits); }
  DeviceKind device_kind() const { return static_cast<DeviceKind>(view_.device.device_type); }

  // Null for None. Aligned to one element, and no further.
  template <class T = void>
  T* data() const {
    return reinterpret_cast<T*>(static_cast<char*>(view_.data) + view_.byte_offset);
  }

  int64_t elements() const {
    int64_t count = present_;
    for (int dimension = 0; dimension < dimensions(); ++dimension) count *= size(dimension);
    return count;
  }

  // Each check but `required` accepts None, and each returns the view so that they chain.
  const TensorView& required() const {
    if (!present_) fail("is missing");
    return *this;
  }

  const TensorView& of(Dtype type) const {
    if (present_ && dtype() != type) fail("has the wrong dtype");
    return *this;
  }

  const TensorView& on(DeviceKind kind, int index = 0) const {
    if (present_ &&
        (device_kind() != kind || (kind != DeviceKind::kCpu && view_.device.device_id != index)))
      fail("is on the wrong device");
    return *this;
  }

  const TensorView& shaped(std::initializer_list<int64_t> shape) const {
    if (!present_) return *this;
    bool same = dimensions() == static_cast<int>(shape.size());
    for (int dimension = 0; same && dimension < dimensions(); ++dimension) {
      same = size(dimension) == shape.begin()[dimension];
    }
    if (!same) fail("has the wrong shape");
    return *this;
  }

  // The last `trailing` dimensions, or all. One of size 1 may have any stride.
  const TensorView& contiguous(int trailing = INT32_MAX) const {
    if (elements() == 0) return *this;
    int64_t expected = 1;
    for (int dimension = dimensions() - 1; dimension >= 0 && trailing > 0;
         --dimension, --trailing) {
      if (size(dimension) != 1 && stride(dimension) != expected) fail("is not contiguous");
      expected *= size(dimension);
    }
    return *this;
  }

  // The data of a contiguous int64 vector.
  int64_t* integers(int64_t count) const {
    return of(Dtype::kInt64).shaped({count}).contiguous().data<int64_t>();
  }

  [[noreturn]] void fail(const char* fault) const {
    throw pybind11::value_error(std::string(name_) + " " + fault);
  }

 private:
  int checked(int dimension) const {
    if (dimension < 0) dimension += dimensions();
    if (dimension < 0 || dimension >= dimensions()) fail("has too few dimensions");
    return dimension;
  }

  DLTensor view_{};
  const char* name_;
  bool present_ = false;
};

}  // namespace pyopinion
