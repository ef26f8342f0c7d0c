// A pyopinion.nn.call.Call, read by the names of its fields.
#pragma once

#include <pybind11/pybind11.h>

#include "csrc/cells.h"
#include "csrc/sequences.h"
#include "csrc/tensor.h"

// A field of a NamedTuple, which keeps it alive. The name is made a Python string only once.
#define FIELD(tuple, name)                                          \
  [](pybind11::handle owner) -> pybind11::handle {                  \
    static PyObject* const key = PyUnicode_InternFromString(#name); \
    return pybind11::getattr(owner, key).ptr();                     \
  }(tuple)

namespace pyopinion {

inline CellKind cell_named(pybind11::handle name) {
  for (int kind = 0; kind < kCellKinds && PyUnicode_Check(name.ptr()); ++kind) {
    const char* const known = with_cell(CellKind(kind), [](auto cell) { return cell.kName; });
    if (PyUnicode_CompareWithASCIIString(name.ptr(), known) == 0) return CellKind(kind);
  }
  throw pybind11::value_error("csrc/cells.h lists no cell named " + std::string(repr(name)));
}

struct CallView {
  explicit CallView(const pybind11::tuple& call)
      : input(FIELD(call, input), "input"),
        weights(pybind11::reinterpret_borrow<pybind11::object>(FIELD(call, weights))),
        h0(FIELD(call, h0)),
        c0(FIELD(call, c0)),
        mask(FIELD(call, mask)),
        lengths(FIELD(call, lengths), "lengths"),
        batch_sizes(FIELD(call, batch_sizes), "batch_sizes"),
        cell(cell_named(FIELD(call, cell))),
        directions(FIELD(call, directions).cast<int>()),
        bias(FIELD(call, bias).cast<bool>()),
        projected(FIELD(call, projected).cast<bool>()) {}

  // For lengths on the host.
  Sequences sequences() const {
    for (const TensorView* counts : {&lengths, &batch_sizes}) {
      if (*counts) counts->shaped({counts->size(0)});
      counts->of(Dtype::kInt64).on(DeviceKind::kCpu).contiguous();
    }
    if (input.dimensions() == 3 && !batch_sizes) {
      return Sequences::padded(input.size(0), input.size(1),
                               lengths.shaped({input.size(1)}).data<int64_t>());
    }
    if (input.dimensions() != 2 || bool(lengths) == bool(batch_sizes))
      input.fail("has no known layout");
    if (lengths)
      return Sequences::concatenated(input.size(0), lengths.size(0), lengths.data<int64_t>());
    return Sequences::packed(input.size(0), batch_sizes.size(0), batch_sizes.data<int64_t>());
  }

  TensorView input;
  pybind11::list weights;
  pybind11::handle h0, c0, mask;
  TensorView lengths, batch_sizes;
  CellKind cell;
  int directions;
  bool bias, projected;
};

}  // namespace pyopinion
