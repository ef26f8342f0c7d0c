// Where each sequence lives: the tables of Slots, and copies between padded and compact rows.
#pragma once

#include <algorithm>

#include "csrc/call.h"
#include "cuda/copies.h"
#include "cuda/host/tensors.h"

namespace pyopinion::cuda {

// Writes the tables of a call with lengths on the host into `allocate(their size)`. For a
// PackedSequence they are lengths and offsets, and otherwise lengths, starts and order. Returns
// that tensor, and the numbers of tokens, sequences and steps.
inline py::tuple tabulate(const py::tuple& call, const py::function& allocate) {
  const Sequences all = CallView(call).sequences();
  const bool packed = all.form() == Sequences::Form::kPacked;
  const int64_t batch = all.batch(), size = packed ? batch + all.steps() : 3 * batch;
  const py::object staged = allocate(size);
  int64_t* const lengths = TensorView(staged, "the tables").on(DeviceKind::kCpu).integers(size);
  for (int64_t rank = 0; rank < batch; ++rank) lengths[rank] = all.length(rank);
  if (packed) {
    for (int64_t step = 0; step < all.steps(); ++step) lengths[batch + step] = all.token(step, 0);
  } else {
    std::vector<int64_t> starts(batch);
    for (int64_t b = 1; b < batch; ++b) starts[b] = starts[b - 1] + all.length_of_sequence(b - 1);
    for (int64_t rank = 0; rank < batch; ++rank) {
      lengths[batch + rank] = starts[all.sequence(rank)];
      lengths[2 * batch + rank] = all.sequence(rank);
    }
  }
  return py::make_tuple(staged, all.tokens(), batch, all.steps());
}

// pyopinion.nn.backends.cuda.layout.Layout
struct Layout {
  static constexpr int64_t kMostRows = 2'000'000'000;  // leaves room in an int for looking ahead
  Slots slots;
  int64_t rows;
  bool compacted, has_padding;

  static int counted(int64_t count) {
    if (count <= kMostRows) return static_cast<int>(count);
    throw py::value_error("the CUDA kernels take at most " + std::to_string(kMostRows) +
                          " tokens or sequences a call");
  }

  explicit Layout(const py::tuple& fields)
      : rows(counted(FIELD(fields, rows).cast<int64_t>())),
        compacted(FIELD(fields, compacted).cast<bool>()),
        has_padding(FIELD(fields, has_padding).cast<bool>()) {
    slots.batch = counted(FIELD(fields, batch).cast<int64_t>());
    slots.steps = counted(FIELD(fields, steps).cast<int64_t>());
    slots.stride = FIELD(fields, stride).cast<int>();
    slots.lengths = on_device(FIELD(fields, lengths), "lengths").integers(slots.batch);
    slots.starts = on_device(FIELD(fields, starts), "starts").integers(slots.batch);
    slots.order = on_device(FIELD(fields, order), "order").integers(slots.batch);
    slots.offsets = on_device(FIELD(fields, offsets), "offsets").integers(slots.steps);
  }
};

inline void copy_rows(const Layout& layout, py::handle source, py::handle target, Stream stream) {
  const TensorView from = on_device(source, "source").required();
  CopyRows job;
  job.slots = layout.slots;
  job.columns = from.size(-1);
  job.element_bytes = bytes_of(from.dtype());
  const auto side = [&](const TensorView& view) {
    CopyRows::Side side{};
    if (view.dimensions() == 3) {
      side.padded_steps = std::max(Layout::counted(view.size(0)), job.slots.steps);
      view.shaped({side.padded_steps, job.slots.batch, job.columns});
    } else {
      view.shaped({layout.rows, job.columns});
    }
    side.data = view.data<char>();
    side.step_stride = view.stride(0) * job.element_bytes;
    side.sequence_stride = view.stride(1) * job.element_bytes;
    side.column_stride = view.stride(-1) * job.element_bytes;
    return side;
  };
  job.source = side(from);
  job.target = side(on_device(target, "target").required().of(from.dtype()));
  const int steps = std::max(job.slots.steps, job.target.padded_steps);
  job.blocks_per_sequence = std::min<int64_t>(ceil_div(steps, kCopyThreads / kWarp), 1024);
  launch(copy_rows_kernel, {int64_t{job.slots.batch} * job.blocks_per_sequence, kCopyThreads, 0},
         stream, job);
}

}  // namespace pyopinion::cuda
