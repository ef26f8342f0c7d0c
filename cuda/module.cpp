// pyopinion._cuda. Python lays a call out, picks its kernels and makes its device current.
// Nothing here waits for the device.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "cuda/host/passes.h"

namespace pyopinion::cuda {

PYBIND11_MODULE(_cuda, module) {
  connect_to_torch();
  torch();
  py::class_<Kernels>(module, "Kernels", py::module_local())
      .def_static("find", &Kernels::find)
      .def_property_readonly("needs_order", &Kernels::needs_order);
  // `context` is a pyopinion.nn.backends.cuda.passes.Context.
  const auto trip_of = [](const py::tuple& call, const py::tuple& context, Stream stream) {
    return Trip(call, FIELD(context, kernels).cast<const Kernels&>(),
                FIELD(context, layout).cast<py::tuple>(), stream);
  };
  module.def("forward",
             [=](const py::tuple& call, const py::tuple& context, Stream stream, bool save) {
               Trip trip = trip_of(call, context, stream);
               return forward(trip, save, FIELD(context, kept).cast<py::list>());
             });
  module.def(
      "backward", [=](const py::tuple& call, const py::tuple& context, Stream stream,
                      py::handle saved, const py::tuple& d_results, const py::tuple& wanted) {
        Trip trip = trip_of(call, context, stream);
        return backward(trip, FIELD(context, kept).cast<py::list>(), saved, d_results, wanted);
      });
  module.def("saved_per_row",
             [](py::handle cell, int hidden, int layers, int directions, int bytes) {
               const SavedRow row(cell_named(cell), hidden, layers, directions, bytes);
               return row.values + row.states;
             });
  module.def("tabulate", tabulate);
  module.def("device_name", device_name);
  module.def("multiprocessors", multiprocessors);
  module.def("obstacle", [] { return obstacle(reinterpret_cast<const void*>(copy_rows_kernel)); });
}

}  // namespace pyopinion::cuda
