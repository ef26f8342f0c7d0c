#include "cuda/copies.h"

#include "cuda/orders.cuh"
#include "cuda/sequence.cuh"
#include "cuda/storage.cuh"

namespace pyopinion::cuda {

// Every format widens to double exactly.
PYOPINION_DEVICE double load_any(Format format, const Strided& from, int64_t row, int column = 0) {
  if (!from.data) return 0;
  const char* address =
      from.data + (row * from.row_stride + column * from.column_stride) * bytes_of(format);
  if (bytes_of(format) == 2) return NarrowStorage::load(format, address)[0];
  return bytes_of(format) == 4 ? read<float>(address) : read<double>(address);
}

PYOPINION_DEVICE void store_any(Format format, char* tensor, int64_t index, double value) {
  char* address = tensor + index * bytes_of(format);
  const auto single = static_cast<float>(value);
  if (format == Format::kFloat64) {
    write(address, value);
  } else if (format == Format::kFloat32) {
    write(address, single);
  } else if (format == Format::kTf32) {
    write(address, round_to_tf32(single));
  } else {
    write(address, NarrowStorage::encode(format, {single}));
  }
}

PYOPINION_DEVICE Position position_of(const Packing& packing, int index) {
  const int bytes = bytes_of(packing.operand);
  switch (packing.order) {
    case Packing::kSliced:
      return SlicedOrder::of(packing.rows, packing.terms).position(packing.rows, index);
    case Packing::kFragments:
      return FragmentOrder::position(packing.rows, 4 / bytes, index);
    default:
      return BroadcastOrder::position(packing.rows, kQuadBytes / bytes, index);
  }
}

PYOPINION_KERNEL(kCopyThreads, 1) pack_weights(const PackWeights job) {
  const Packing& packing = job.packing;
  const int scan = block_index() / job.blocks_per_scan, hidden = job.hidden;
  const int64_t index =
      int64_t{block_index() % job.blocks_per_scan} * kCopyThreads + thread_index();
  if (index >= packing.elements()) return;
  const PackWeights::Source source = job.sources[scan];
  char* const packed = job.packed + scan * job.weight_bytes;

  const auto tile = static_cast<int>(index / packing.elements_per_tile());
  const Position position =
      position_of(packing, static_cast<int>(index - tile * packing.elements_per_tile()));
  const int unit = tile * packing.units_per_tile + position.unit;
  const int column = position.column % packing.width, term = position.column / packing.width;
  double weight = 0;
  if (unit < hidden && column < hidden) {
    weight = job.backward ? load_any(job.format, source.w_hh, term * hidden + column, unit)
                          : load_any(job.format, source.w_hh, position.row * hidden + unit, column);
  }
  store_any(packing.operand, packed, index, weight);

  const int biases = packing.rows * hidden;
  if (job.backward || index >= biases) return;
  const double input = load_any(job.format, source.b_ih, index);
  const double recurrent = load_any(job.format, source.b_hh, index);
  const Format format = value_format(job.format);
  store_any(format, packed + job.bias_offset, index, recurrent + (job.separate_biases ? 0 : input));
  store_any(format, packed + job.bias_offset, biases + index, input);
}

PYOPINION_KERNEL(kCopyThreads, 1) copy_rows(const CopyRows job) {
  const Slots& all = job.sequences;
  const int slot = block_index() / job.blocks_per_sequence;
  const Sequence sequence = Sequence::in(all, slot);
  const int64_t place = place_in_batch(all, slot);
  // A warp takes a step, and its lanes the columns.
  constexpr int kWarps = kCopyThreads / kWarp;
  const int first = block_index() % job.blocks_per_sequence * kWarps + thread_index() / kWarp;
  for (int step = first; step < sequence.length; step += job.blocks_per_sequence * kWarps) {
    const auto row_of = [&](const CopyRows::Side& side) {
      if (side.padded) return side.data + step * side.step_stride + place * side.sequence_stride;
      return side.data + sequence.row(all, step, false) * side.step_stride;
    };
    const char* const source = row_of(job.source);
    char* const target = row_of(job.target);
    for (int64_t column = thread_index() % kWarp; column < job.columns; column += kWarp) {
      const char* from = source + column * job.source.column_stride;
      char* to = target + column * job.target.column_stride;
      if (job.element_bytes == 2) write(to, read<uint16_t>(from));
      if (job.element_bytes == 4) write(to, read<uint32_t>(from));
      if (job.element_bytes == 8) write(to, read<uint64_t>(from));
    }
  }
}

void (*const pack_weights_kernel)(PackWeights) = pack_weights;
void (*const copy_rows_kernel)(CopyRows) = copy_rows;

}  // namespace pyopinion::cuda
