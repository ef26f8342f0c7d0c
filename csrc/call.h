// A pyopinion.nn.call.Call, read by the names of its fields.
#pragma once

#include <pybind11/pybind11.h>

#include "csrc/cells.h"
#include "csrc/sequences.h"
#include "csrc/tensor.h"

// A field of a NamedTuple, which keeps it alive.
#define FIELD(tuple, name) pybind11::handle(ATTRIBUTE(tuple, name).ptr())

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
    const TensorView& counts = (lengths ? lengths : batch_sizes).on(DeviceKind::kCpu);
    if (input.dimensions() == 3 && !batch_sizes)
      return Sequences::padded(input.size(0), input.size(1), counts.integers(input.size(1)));
    if (input.dimensions() != 2 || bool(lengths) == bool(batch_sizes))
      input.fail("has no known layout");
    return (lengths ? Sequences::concatenated : Sequences::packed)(input.size(0), counts.size(0),
                                                                   counts.integers(counts.size(0)));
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
