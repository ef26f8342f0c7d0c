// One trip through a stack, in either direction: its tensors, and a launch for each layer.
#pragma once

#include "cuda/host/layout.h"
#include "cuda/host/weights.h"

namespace pyopinion::cuda {

// What forward saves for each row, in elements of the values' format: every scan's values, and then
// states in the input's dtype. Those are the h that each layer's product read, and the output of
// each layer but the top.
struct SavedRow {
  int64_t values, states;

  SavedRow(CellKind cell, int hidden, int layers, int directions, int element_bytes) {
    const int each =
        with_cell(cell, [&](auto type) { return saved_per_scan(type.kSaved, hidden); });
    values = int64_t{layers} * directions * each;
    states = ceil_div((2 * int64_t{layers} - 1) * directions * hidden, element_bytes == 2 ? 2 : 1);
  }
};

class Trip {
 public:
  // Tensors of Scan that all layers share, with the states for the whole stack.
  struct Buffers {
    py::handle packed, initial[2], final[2], saved, bias_sums = py::none();
  };

  Trip(const py::tuple& fields, const Kernels& kernels, const py::tuple& tables, Stream stream)
      : call(fields),
        kernels(kernels),
        layout(tables),
        weights(call, kernels, stream),
        input(FIELD(fields, input)),
        dtype(dtype_of(kernels.format)),
        layers(weights.scans() / call.directions),
        width(int64_t{call.directions} * kernels.hidden),
        saved_row(kernels.cell, kernels.hidden, layers, call.directions, bytes_of(dtype)),
        resets_(FIELD(fields, resets)),
        stream_(stream) {
    const TensorView view = on_device(input, "input").of(dtype);
    if (call.projected && view.size(-1) != width * kernels.gates) view.fail("has the wrong width");
  }

  const CallView call;
  const Kernels& kernels;
  const Layout layout;
  Weights weights;
  const py::handle input;
  const Dtype dtype;
  const int layers;
  const int64_t width;  // of a layer's output
  const SavedRow saved_row;

  template <class... Sizes>
  py::object empty(Sizes... sizes) const {
    return ATTRIBUTE(input, new_empty)(sizes...);
  }

  // Scans never write padding, so whatever has some and is read whole starts as zeros.
  template <class... Sizes>
  py::object empty_rows(Sizes... sizes) const {
    return layout.has_padding ? ATTRIBUTE(input, new_zeros)(sizes...) : empty(sizes...);
  }

  py::object scratch(int64_t bytes) const { return empty(ceil_div(bytes, bytes_of(dtype))); }
  py::object packed(bool backward) const { return scratch(weights.packed_bytes(backward)); }

  py::object empty_states() const {
    return empty(weights.scans(), layout.slots.batch, kernels.hidden);
  }

  // Packs w_hh for either pass or both, in one launch. Returns for each layer the w_ih of both
  // directions as one matrix, so that one product serves both, or None where it is not read.
  py::list pack(py::handle forward, py::handle backward) {
    py::list matrices(layers);
    for (int layer = 0; layer < layers; ++layer) {
      const int first = layer * call.directions;
      matrices[layer] = py::none();
      if (layer == 0 && call.projected) continue;
      matrices[layer] = call.directions == 1
                            ? py::object(call.weights[weights.index(first)])
                            : empty(2 * kernels.gate_units(), weights.inputs(first));
    }
    weights.pack(memory(forward), memory(backward), matrices);
    return matrices;
  }

  // [rows, columns], with padding removed if the layout is compacted, and else cleared on request.
  py::object to_rows(py::handle tensor, bool clear_padding = false) const {
    const TensorView view(tensor, "a tensor of rows");
    if (layout.compacted) return copied(tensor, layout.rows, view.size(-1));
    auto whole = py::reinterpret_borrow<py::object>(tensor);
    if (view.dimensions() == 2) return whole;
    if (clear_padding && layout.has_padding) {
      whole = copied(tensor, view.size(0), view.size(1), view.size(2));
    }
    return ATTRIBUTE(whole, flatten)(0, 1);
  }

  // Shaped as the input.
  py::object from_rows(const py::object& rows) const {
    if (call.input.dimensions() == 2) return rows;
    const int64_t steps = call.input.size(0), batch = call.input.size(1);
    const int64_t columns = TensorView(rows, "rows").size(1);
    if (layout.compacted) return copied(rows, steps, batch, columns);
    return ATTRIBUTE(rows, view)(steps, batch, columns);
  }

  // [rows, width]: the h that a layer's product read, or from `layers` on, a layer's output.
  py::object saved_state(py::handle saved, int index) const {
    const int bytes = bytes_of(dtype);
    auto typed = py::reinterpret_borrow<py::object>(saved);
    if (bytes == 2) typed = ATTRIBUTE(saved, view)(ATTRIBUTE(input, dtype));
    const auto start =
        ATTRIBUTE(typed, storage_offset)().cast<int64_t>() + state_offset(index) / bytes;
    return ATTRIBUTE(typed, as_strided)(py::make_tuple(layout.rows, width),
                                        py::make_tuple(width, 1), start);
  }

  // Where that begins, in bytes.
  int64_t state_offset(int index) const {
    return layout.rows *
           (saved_row.values * kernels.value_bytes() + index * width * bytes_of(dtype));
  }

  void begin(bool backward, const Buffers& buffers) {
    backward_ = backward;
    const int batch = layout.slots.batch;
    const auto state = [&](py::handle tensor, const char* name) {
      on_device(tensor, name).of(dtype).shaped({weights.scans(), batch, kernels.hidden});
      return hold(readable(tensor));
    };
    Scan& scan = first_;
    scan.slots = layout.slots;
    scan.hidden = kernels.hidden;
    scan.directions = call.directions;
    scan.format = kernels.format;
    scan.weights = memory(buffers.packed);
    scan.weight_bytes = kernels.packed_bytes(backward);
    scan.bias_offset = kernels.bias_offset(backward);
    scan.mask = state(call.mask, "mask");
    if (!resets_.is_none()) scan.resets = reinterpret_cast<int32_t*>(hold(reset_words()));
    for (const int part : {0, 1}) {
      scan.initial[part] = state(buffers.initial[part], part ? "the initial c" : "the initial h");
      scan.final[part] = memory(buffers.final[part]);
    }
    const TensorView saved = on_device(buffers.saved, "saved");
    if (saved.of(dtype_of(value_format(scan.format))).contiguous() &&
        saved.elements() < layout.rows * (saved_row.values + saved_row.states)) {
      saved.fail("is too small");
    }
    scan.saved = saved.data<char>();
    scan.bias_sums = memory(buffers.bias_sums);
    scan.tile = kernels.tile(backward, batch, call.directions);
    const int64_t bytes = kernels.workspace_bytes(backward, batch, call.directions);
    if (bytes) scan.workspace = hold(scratch(bytes));
  }

  // The tensors are as in Scan.
  void scan(int layer, py::handle tensor, py::handle output, char* recurrent) const {
    const TensorView given = on_device(tensor, "a scan's input").of(dtype);
    if (given.elements() != layout.rows * width * (backward_ ? 1 : kernels.gates)) {
      given.fail("has the wrong shape");
    }
    const py::object read = readable(tensor);
    Scan scan = first_;
    scan.input = memory(read);
    scan.output = memory(output);
    scan.recurrent = recurrent;

    const int64_t before = int64_t{layer} * scan.directions, batch = scan.slots.batch;
    const auto skip = [&](auto*& address, int64_t bytes_a_scan) {
      if (address) address += before * bytes_a_scan;
    };
    const int64_t state_bytes = batch * scan.hidden * bytes_of(dtype);
    skip(scan.weights, scan.weight_bytes);
    skip(scan.mask, state_bytes);
    for (auto& state : scan.initial) skip(state, state_bytes);
    for (auto& state : scan.final) skip(state, state_bytes);
    skip(scan.saved, layout.rows * saved_row.values / weights.scans() * kernels.value_bytes());
    skip(scan.bias_sums, batch * kernels.bias_bytes());

    const Kernel& kernel = kernels.of(backward_);
    const Grid grid = kernels.grid(backward_, batch, scan.directions);
    const int last_round = kernel.workspace_per_sequence ? scan.slots.steps : 0;
    const py::gil_scoped_release release;  // a full launch queue blocks
    for (; scan.round <= last_round; ++scan.round) launch(kernel.function, grid, stream_, scan);
  }

 private:
  // Contiguous, aligned, and in whole 4-byte words, which is what the kernels' loads need.
  py::object readable(py::handle tensor) const {
    const TensorView view(tensor, "a scan's input");
    const bool aligned = reinterpret_cast<uintptr_t>(view.data()) % kQuadBytes == 0 &&
                         view.elements() * bytes_of(dtype) % 4 == 0;
    if (!view ||
        (aligned && ATTRIBUTE(tensor, is_contiguous)().cast<bool>() && !is_negated(tensor))) {
      return py::reinterpret_borrow<py::object>(tensor);
    }
    const py::object copy = empty(view.elements() + 1);
    return ATTRIBUTE(ATTRIBUTE(copy, resize_)(ATTRIBUTE(tensor, shape)), copy_)(tensor);
  }

  template <class... Sizes>
  py::object copied(py::handle source, Sizes... sizes) const {
    const py::object target = ATTRIBUTE(source, new_empty)(sizes...);
    const py::object resolved = is_negated(source) ? ATTRIBUTE(source, resolve_neg)()
                                                   : py::reinterpret_borrow<py::object>(source);
    copy_rows(layout, resolved, target, stream_);
    return target;
  }

  // A word for each row, which is the least that a kernel can fetch ahead.
  py::object reset_words() const {
    const TensorView view = on_device(resets_, "resets").of(Dtype::kBool);
    if (call.directions != 1) view.fail("needs one direction");
    const int64_t first = call.input.size(0);
    call.input.dimensions() == 2 ? view.shaped({first}) : view.shaped({first, call.input.size(1)});
    const py::object words = ATTRIBUTE(resets_, int)();
    return layout.compacted ? to_rows(ATTRIBUTE(words, unsqueeze)(-1))
                            : ATTRIBUTE(words, contiguous)();
  }

  char* hold(py::object tensor) { return memory(held_.emplace_back(std::move(tensor))); }

  const py::handle resets_;
  const Stream stream_;
  bool backward_ = false;
  Scan first_{};                  // for the first layer, less its own tensors
  std::vector<py::object> held_;  // the owners of some of its memory
};

}  // namespace pyopinion::cuda
