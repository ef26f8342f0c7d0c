// One pass through a stack. What its layers share is checked once, and each layer is then a launch.
#pragma once

#include "cuda/host/kernels.h"
#include "cuda/host/layout.h"

namespace pyopinion::cuda {

class Scanner {
 public:
  // `buffers` is a pyopinion.nn.backends.cuda.passes.Buffers.
  Scanner(const Kernels& kernels, const py::tuple& layout, const py::tuple& buffers, int layers,
          int directions, bool backward, Stream stream)
      : kernels_(kernels),
        kept_(py::make_tuple(layout, buffers)),
        layers_(layers),
        backward_(backward),
        stream_(stream),
        dtype_(dtype_of(kernels.format)),
        // A thread may move two units at once.
        alignment_(bytes_of(dtype_) * (kernels.hidden % 2 ? 1 : 2)) {
    if (directions < 1 || directions > 2) throw py::value_error("there are one or two directions");
    const Layout checked(tensors_, layout);
    const int64_t batch = checked.slots.batch, scans = int64_t{layers} * directions;
    rows_ = checked.rows;
    const auto state = [&](py::handle field, const char* name) {
      return tensors_.shaped(field, name, dtype_, {scans, batch, kernels.hidden}, alignment_);
    };
    Scan& scan = first_;
    scan.slots = checked.slots;
    scan.hidden = kernels.hidden;
    scan.directions = directions;
    scan.format = kernels.format;
    scan.weight_bytes = kernels.packed_bytes(backward);
    scan.weights = tensors_.scratch(FIELD(buffers, packed), "packed", scans * scan.weight_bytes);
    scan.bias_offset = kernels.bias_offset(backward);
    scan.mask = state(FIELD(buffers, mask), "mask");
    scan.resets = reinterpret_cast<const int32_t*>(
        tensors_.flat(FIELD(buffers, resets), "resets", kInt32, rows_, 4, true));
    scan.initial[0] = state(FIELD(buffers, initial_h), "the initial h");
    scan.initial[1] = state(FIELD(buffers, initial_c), "the initial c");
    scan.final[0] = state(FIELD(buffers, final_h), "the final h");
    scan.final[1] = state(FIELD(buffers, final_c), "the final c");
    scan.saved = tensors_.flat(FIELD(buffers, saved), "saved", dtype_of(value_format(scan.format)),
                               scans * rows_ * kernels.saved_per_scan, 8, !backward);
    scan.bias_sums = tensors_.scratch(FIELD(buffers, bias_sums), "bias_sums",
                                      scans * batch * kernels.bias_bytes(), true);
    scan.tile = kernels.tile(backward, batch, directions);
    scan.workspace = tensors_.scratch(FIELD(buffers, workspace), "workspace",
                                      kernels.workspace_bytes(backward, batch, directions));
  }

  // The tensors are as in Scan.
  void scan(int layer, py::handle input, py::handle output, py::handle recurrent) const {
    if (layer < 0 || layer >= layers_) throw py::value_error("there is no such layer");
    Scan scan = first_;
    const int64_t before = int64_t{layer} * scan.directions, batch = scan.slots.batch;
    const auto skip = [&](auto*& address, int64_t bytes_a_scan) {
      if (address) address += before * bytes_a_scan;
    };
    const int64_t state_bytes = batch * scan.hidden * bytes_of(dtype_);
    skip(scan.weights, scan.weight_bytes);
    skip(scan.mask, state_bytes);
    for (auto& state : scan.initial) skip(state, state_bytes);
    for (auto& state : scan.final) skip(state, state_bytes);
    skip(scan.saved, rows_ * kernels_.saved_per_scan * kernels_.value_bytes());
    skip(scan.bias_sums, batch * kernels_.bias_bytes());

    const int64_t narrow = int64_t{scan.directions} * scan.hidden, wide = narrow * kernels_.gates;
    const int64_t width = backward_ ? narrow : wide, outputs = rows_ * (backward_ ? wide : narrow);
    const bool needs_recurrent = backward_ ? kernels_.splits_gradient : scan.saved != nullptr;
    scan.input = tensors_.flat(input, "input", dtype_, rows_ * width, kQuadBytes);
    if (TensorView(input, "input").size(-1) != width)
      throw py::value_error("input has the wrong width");
    scan.output = tensors_.flat(output, "output", dtype_, outputs, alignment_);
    scan.recurrent =
        tensors_.flat(recurrent, "recurrent", dtype_, outputs, alignment_, !needs_recurrent);

    const Kernel& kernel = kernels_.of(backward_);
    const Grid grid = kernels_.grid(backward_, batch, scan.directions);
    const int last_round = kernel.workspace_per_sequence ? scan.slots.steps : 0;
    const py::gil_scoped_release release;  // a full launch queue blocks
    for (; scan.round <= last_round; ++scan.round) launch(kernel.function, grid, stream_, scan);
  }

 private:
  const Tensors tensors_;
  const Kernels kernels_;
  const py::object kept_;  // the owners of the memory in `first_`
  const int layers_;
  const bool backward_;
  const Stream stream_;
  const Dtype dtype_;
  const int alignment_;
  int64_t rows_;
  Scan first_{};  // for the first layer, less its own tensors
};

}  // namespace pyopinion::cuda
