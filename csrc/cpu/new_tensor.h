// Tensors made here and handed to torch, in half the time that Python needs to ask for one.
#pragma once

#include "csrc/cpu/scratch.h"
#include "csrc/tensor.h"

namespace pyopinion::cpu {

struct Shape {
  int dimensions;
  int64_t sizes[3];
};

// Its description and its elements share one allocation.
template <class T>
class NewTensor {
 public:
  // Contiguous, unless its first two dimensions are `swapped` in memory.
  explicit NewTensor(Shape shape, bool swapped = false) {
    int64_t elements = 1, strides[3] = {};
    for (int place = shape.dimensions - 1; place >= 0; --place) {
      const int dimension = swapped && place < 2 ? 1 - place : place;
      strides[dimension] = elements;
      elements *= std::max<int64_t>(shape.sizes[dimension], 1);
    }
    // malloc is several times as fast as an aligned allocation.
    const int64_t bytes = elements * sizeof(T);
    auto* const header = static_cast<Header*>(std::malloc(sizeof(Header) + kCacheLine + bytes));
    if (!header) throw std::bad_alloc();
    data = reinterpret_cast<T*>(round_up(reinterpret_cast<intptr_t>(header + 1), kCacheLine));
    prefer_huge_pages(data, bytes);
    *header = {{}, shape, {strides[0], strides[1], strides[2]}};
    header->managed.version = {DLPACK_MAJOR_VERSION, 0};
    header->managed.deleter = [](DLManagedTensorVersioned* self) { std::free(self); };
    header->managed.dl_tensor = {data,
                                 {kDLCPU, 0},
                                 shape.dimensions,
                                 {kDLFloat, 8 * sizeof(T), 1},
                                 header->shape.sizes,
                                 header->strides,
                                 0};
    void* made = nullptr;
    if (dlpack::table->managed_tensor_to_py_object_no_sync(&header->managed, &made) != 0)
      throw py::error_already_set();
    object = py::reinterpret_steal<py::object>(static_cast<PyObject*>(made));
  }

  py::object object;
  T* data;

 private:
  struct Header {
    DLManagedTensorVersioned managed;
    Shape shape;
    int64_t strides[3];
  };
};

}  // namespace pyopinion::cpu
