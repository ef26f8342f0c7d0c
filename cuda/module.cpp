// pyopinion._cuda: checks tensors and launches kernels. Python allocates, picks the kernel, and
// makes the tensors' device current. Nothing here waits for the device.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <algorithm>
#include <map>

#include "csrc/call.h"
#include "cuda/copies.h"
#include "cuda/runtime.h"

namespace pyopinion::cuda {
namespace {

namespace py = pybind11;

constexpr int64_t kMostRows = 2'000'000'000;  // leaves room in an int for looking ahead
constexpr int kMostHidden = 1 << 20;

Dtype dtype_of(Format format) {
  constexpr Dtype kDtypes[] = {Dtype::kFloat32, Dtype::kFloat32, Dtype::kFloat16, Dtype::kBfloat16,
                               Dtype::kFloat64};
  return kDtypes[static_cast<int>(format)];
}

int bytes_of(Dtype dtype) { return static_cast<int>(dtype) % 256 / 8; }

// Views of tensors on the current device.
class Tensors {
 public:
  TensorView strided(py::handle object, const char* name) const {
    return TensorView(object, name).on(device_ < 0 ? DeviceKind::kCpu : DeviceKind::kCuda, device_);
  }

  // Contiguous memory for at least `elements`, or null for an optional None.
  char* flat(py::handle object, const char* name, Dtype dtype, int64_t elements, int alignment,
             bool optional = false) const {
    const TensorView view = strided(object, name).of(dtype).contiguous();
    if (!view && optional) return nullptr;
    if (view.required().elements() < elements) view.fail("is too small");
    if (reinterpret_cast<uintptr_t>(view.data()) % alignment) view.fail("is misaligned");
    return view.data<char>();
  }

  // For memory that only kernels read, counted in bytes. Python allocates it as int64.
  char* scratch(py::handle object, const char* name, int64_t bytes) const {
    return flat(object, name, Dtype::kInt64, bytes / 8, kQuadBytes, bytes == 0);
  }

 private:
  int device_ = current_device();
};

// pyopinion.nn.backends.cuda.layout.Layout
struct Layout {
  Slots sequences;
  int64_t rows;

  Layout(const Tensors& tensors, const py::tuple& fields)
      : rows(FIELD(fields, rows).cast<int64_t>()) {
    const auto batch = FIELD(fields, batch).cast<int64_t>();
    const auto steps = FIELD(fields, steps).cast<int64_t>();
    if (std::max({rows, batch, steps}) > kMostRows) {
      throw py::value_error("the CUDA kernels take at most " + std::to_string(kMostRows) +
                            " tokens or sequences a call");
    }
    const auto table = [&](py::handle field, const char* name, int64_t size) {
      return reinterpret_cast<const int64_t*>(
          tensors.flat(field, name, Dtype::kInt64, size, sizeof(int64_t), true));
    };
    sequences.lengths = table(FIELD(fields, lengths), "lengths", batch);
    sequences.starts = table(FIELD(fields, starts), "starts", batch);
    sequences.order = table(FIELD(fields, order), "order", batch);
    sequences.offsets = table(FIELD(fields, offsets), "offsets", steps);
    sequences.stride = FIELD(fields, stride).cast<int>();
    sequences.steps = static_cast<int>(steps);
    sequences.batch = static_cast<int>(batch);
  }
};

// A kernel, with what it was found for.
class Launcher {
 public:
  Launcher(const Request& request, const Kernel& kernel) : request_(request), kernel_(kernel) {
    with_cell(request.cell, [&](auto cell) {
      gates_ = cell.kGates;
      saved_ = saved_per_scan(cell.kSaved, request.hidden);
      split_ = cell.kSplitGradient;
    });
  }

  static std::optional<Launcher> find(const std::string& kind, py::handle cell, int format,
                                      int hidden, bool backward) {
    static const std::map<std::string, decltype(&find_stepwise)> finders = {
        {"resident FMA", find_resident_fma},
        {"resident tensor cores", find_resident_tensor_cores},
        {"stepwise", find_stepwise}};
    if (hidden < 1 || hidden > kMostHidden) {
      throw py::value_error("the CUDA kernels take 1 to " + std::to_string(kMostHidden) +
                            " hidden units, not " + std::to_string(hidden));
    }
    const Request request{cell_named(cell), static_cast<Format>(format), hidden, backward};
    const std::optional<Kernel> kernel = finders.at(kind)(request);
    if (!kernel) return std::nullopt;
    return Launcher(request, *kernel);
  }

  int shared_bytes() const { return kernel_.shared_bytes; }
  bool splits_gradient() const { return split_; }

  int64_t weight_bytes() const {
    const int64_t biases = int64_t{2} * gates_ * request_.hidden * value_bytes();
    return bias_offset() + ceil_div(biases, 128) * 128;  // so that each block starts a cache line
  }

  int64_t workspace_bytes(int64_t batch, int directions) const {
    return tiles(batch, directions) * kernel_.sequences_per_block * kernel_.workspace_per_sequence;
  }

  void pack(const py::sequence& weights, bool bias, py::handle packed, Stream stream) const {
    const Tensors tensors;
    const int per_scan = bias ? 4 : 2, scans = static_cast<int>(weights.size()) / per_scan;
    const int64_t hidden = request_.hidden, height = gates_ * hidden;
    PackWeights job{{},
                    kernel_.packing,
                    request_.format,
                    request_.hidden,
                    static_cast<int>(ceil_div(kernel_.packing.elements(), kCopyThreads)),
                    request_.backward,
                    split_,
                    tensors.scratch(packed, "packed", scans * weight_bytes()),
                    weight_bytes(),
                    bias_offset()};
    const auto source = [&](int index, const char* name, std::initializer_list<int64_t> shape) {
      const py::object weight = weights[index];
      const TensorView view =
          tensors.strided(weight, name).required().of(dtype_of(request_.format)).shaped(shape);
      return Strided{view.data<char>(), view.stride(0), view.stride(-1)};
    };
    for (int first = 0; first < scans; first += job.kMostScans) {
      const int count = std::min(scans - first, job.kMostScans);
      for (int scan = 0; scan < count; ++scan) {
        const int at = (first + scan) * per_scan;
        job.sources[scan].w_hh = source(at + 1, "w_hh", {height, hidden});
        if (!bias) continue;
        job.sources[scan].b_ih = source(at + 2, "b_ih", {height});
        job.sources[scan].b_hh = source(at + 3, "b_hh", {height});
      }
      launch(pack_weights_kernel, {int64_t{count} * job.blocks_per_scan, kCopyThreads, 0}, stream,
             job);
      job.packed += count * weight_bytes();
    }
  }

  // `states` is the mask, both initial states and both final states, each for the whole stack.
  // The other tensors are as in Scan.
  void scan(const py::tuple& fields, int directions, py::handle packed, py::handle workspace,
            const py::tuple& states, Stream stream, int layer, py::handle input, py::handle output,
            py::handle recurrent, py::handle saved) const {
    if (directions < 1 || directions > 2 || layer < 0)
      throw py::value_error("there is no such scan");
    const Tensors tensors;
    const Layout layout(tensors, fields);
    const bool backward = request_.backward;
    const Dtype dtype = dtype_of(request_.format);
    const int bytes = bytes_of(dtype), batch = layout.sequences.batch;
    const int alignment = request_.hidden % 2 ? bytes : 2 * bytes;
    const int64_t units = int64_t{directions} * request_.hidden;
    const auto state = [&](int field, const char* name) {
      char* all =
          tensors.flat(states[field], name, dtype, (layer + 1) * batch * units, alignment, true);
      return all ? all + layer * units * batch * bytes : nullptr;
    };
    const int64_t narrow = layout.rows * units, wide = narrow * gates_;
    const int64_t inputs = backward ? narrow : wide, outputs = backward ? wide : narrow;
    const bool needs_recurrent = backward ? split_ : !saved.is_none();
    const int64_t layer_bytes = directions * weight_bytes();

    Scan scan{
        layout.sequences,
        request_.hidden,
        directions,
        request_.format,
        tensors.scratch(packed, "packed", (layer + 1) * layer_bytes) + layer * layer_bytes,
        weight_bytes(),
        bias_offset(),
        state(0, "mask"),
        {state(1, "the initial h"), state(2, "the initial c")},
        {state(3, "the final h"), state(4, "the final c")},
        // 16-bit values are fetched as whole words.
        tensors.flat(input, "input", dtype, ceil_div(inputs * bytes, 4) * 4 / bytes, kQuadBytes),
        tensors.flat(output, "output", dtype, outputs, alignment),
        tensors.flat(recurrent, "recurrent", dtype, outputs, alignment, !needs_recurrent),
        tensors.flat(saved, "saved", dtype_of(value_format(request_.format)),
                     layout.rows * directions * saved_, 8, !backward),
        tensors.scratch(workspace, "workspace", workspace_bytes(batch, directions)),
        0};

    const bool stepwise = kernel_.workspace_per_sequence > 0;
    const Grid grid{tiles(batch, directions) * (stepwise ? kernel_.packing.tiles : 1),
                    kernel_.threads, kernel_.shared_bytes};
    const py::gil_scoped_release release;  // a full launch queue blocks
    for (; scan.round <= (stepwise ? layout.sequences.steps : 0); ++scan.round) {
      launch(kernel_.function, grid, stream, scan);
    }
  }

 private:
  int value_bytes() const { return bytes_of(dtype_of(value_format(request_.format))); }
  int64_t bias_offset() const {
    return kernel_.packing.elements() * cuda::bytes_of(kernel_.packing.operand);
  }
  int64_t tiles(int64_t batch, int directions) const {
    return ceil_div(batch, kernel_.sequences_per_block) * directions;
  }

  Request request_;
  Kernel kernel_;
  int gates_, saved_;
  bool split_;
};

void copy_rows(const py::tuple& fields, py::handle source, py::handle target, Stream stream) {
  const Tensors tensors;
  const Layout layout(tensors, fields);
  const Slots& all = layout.sequences;
  const TensorView from = tensors.strided(source, "source").required();
  const int64_t columns = from.size(-1);
  const int bytes = bytes_of(from.dtype());
  const auto side = [&](const TensorView& view) {
    const bool padded = view.dimensions() == 3;
    if (padded) {
      view.shaped({std::max<int64_t>(view.size(0), all.steps), all.batch, columns});
    } else {
      view.shaped({layout.rows, columns});
    }
    return CopyRows::Side{view.data<char>(), padded, view.stride(0) * bytes, view.stride(1) * bytes,
                          view.stride(-1) * bytes};
  };
  const auto blocks_per_sequence =
      static_cast<int>(std::min<int64_t>(ceil_div(all.steps, kCopyThreads / kWarp), 1024));
  launch(copy_rows_kernel, {int64_t{all.batch} * blocks_per_sequence, kCopyThreads, 0}, stream,
         {side(from), side(tensors.strided(target, "target").required().of(from.dtype())), all,
          columns, bytes, blocks_per_sequence});
}

}  // namespace

PYBIND11_MODULE(_cuda, module) {
  connect_to_torch();
  py::class_<Launcher>(module, "Launcher", py::module_local())
      .def_static("find", &Launcher::find)
      .def_property_readonly("shared_bytes", &Launcher::shared_bytes)
      .def_property_readonly("weight_bytes", &Launcher::weight_bytes)
      .def_property_readonly("splits_gradient", &Launcher::splits_gradient)
      .def("workspace_bytes", &Launcher::workspace_bytes)
      .def("pack", &Launcher::pack)
      .def("scan", &Launcher::scan);
  module.def("copy_rows", copy_rows);
  module.def("saved_per_scan", [](py::handle cell, int hidden) {
    return with_cell(cell_named(cell),
                     [&](auto type) { return saved_per_scan(type.kSaved, hidden); });
  });
  module.def("limits", [] {
    const Limits limits = device_limits();
    return std::pair(limits.multiprocessors, limits.shared_bytes);
  });
  module.def("obstacle", [] { return obstacle(reinterpret_cast<const void*>(copy_rows_kernel)); });
}

}  // namespace pyopinion::cuda
