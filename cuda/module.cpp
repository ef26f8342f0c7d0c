// pyopinion._cuda: checks tensors and launches kernels. Python allocates, picks the kernels, and
// makes the tensors' device current. Nothing here waits for the device.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "cuda/host/scanner.h"
#include "cuda/host/weights.h"

namespace pyopinion::cuda {

PYBIND11_MODULE(_cuda, module) {
  connect_to_torch();
  py::class_<Kernels>(module, "Kernels", py::module_local())
      .def_static("find", &Kernels::find)
      .def_readonly("splits_gradient", &Kernels::splits_gradient)
      .def_property_readonly("needs_order", &Kernels::needs_order)
      .def_property_readonly("bias_bytes", &Kernels::bias_bytes)
      .def("packed_bytes", &Kernels::packed_bytes)
      .def("workspace_bytes", &Kernels::workspace_bytes)
      .def("pack",
           [](const Kernels& kernels, const py::tuple& call, py::handle forward,
              py::handle backward, const py::list& joined,
              Stream stream) { Weights(call, kernels, stream).pack(forward, backward, joined); })
      .def("collect",
           [](const Kernels& kernels, const py::tuple& call, const py::list& products,
              py::handle bias_sums, int batch, const py::list& gradients, Stream stream) {
             Weights(call, kernels, stream).collect(products, bias_sums, batch, gradients);
           });
  py::class_<Scanner>(module, "Scanner", py::module_local())
      .def(py::init<const Kernels&, const py::tuple&, const py::tuple&, int, int, bool, Stream>())
      .def("scan", &Scanner::scan);
  module.def("tabulate", tabulate);
  module.def("copy_rows", copy_rows);
  module.def("saved_per_scan", [](py::handle cell, int hidden) {
    return with_cell(cell_named(cell),
                     [&](auto type) { return saved_per_scan(type.kSaved, hidden); });
  });
  module.def("device_name", device_name);
  module.def("multiprocessors", multiprocessors);
  module.def("obstacle", [] { return obstacle(reinterpret_cast<const void*>(copy_rows_kernel)); });
}

}  // namespace pyopinion::cuda
