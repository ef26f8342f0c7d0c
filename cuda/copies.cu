#include "cuda/copies.h"

#include "cuda/orders.cuh"
#include "cuda/sequence.cuh"
#include "cuda/storage.cuh"

namespace pyopinion::cuda {

// Every format widens to double exactly.
PYOPINION_DEVICE double load_any(Format format, const char* tensor, int64_t index) {
  if (!tensor) return 0;
  const char* address = tensor + index * bytes_of(format);
  if (bytes_of(format) == 2) return NarrowStorage::load(format, address)[0];
  return bytes_of(format) == 4 ? read<float>(address) : read<double>(address);
}

PYOPINION_DEVICE void store_any(Format format, char* tensor, int64_t index, double value) {
  char* address = tensor + index * bytes_of(format);
  const auto single = static_cast<float>(value);
  if (format == Format::kFloat64) {
    write(address, value);
  } else if (bytes_of(format) == 4) {
    write(address, single);
  } else {
    write(address, NarrowStorage::encode(format, {single}));
  }
}

// A null source is zero.
PYOPINION_DEVICE void copy_element(int bytes, const char* from, char* to) {
  const auto copy = [&](auto zero) { write(to, from ? read<decltype(zero)>(from) : zero); };
  if (bytes == 2) copy(uint16_t{});
  if (bytes == 4) copy(uint32_t{});
  if (bytes == 8) copy(uint64_t{});
}

PYOPINION_DEVICE Position position_of(const Packing& packing, int index) {
  const int bytes = bytes_of(packing.operand);
  switch (packing.order) {
    case Packing::kSliced:
      return SlicedOrder::of(packing.rows, packing.units_per_tile).position(packing.rows, index);
    case Packing::kFragments:
      return FragmentOrder::position(packing.rows, 4 / bytes, index);
    default:
      return BroadcastOrder::position(packing.rows, kQuadBytes / bytes, index);
  }
}

PYOPINION_DEVICE void pack(const Move& move, Format format, const Packing& packing, bool backward,
                           int64_t index) {
  if (index >= packing.elements()) return;
  const auto tile = static_cast<int>(index / packing.elements_per_tile());
  const Position position =
      position_of(packing, static_cast<int>(index - tile * packing.elements_per_tile()));
  const int64_t hidden = move.columns;
  const int unit = tile * packing.units_per_tile + position.unit,
            run = position.column / packing.run;
  const int term = run % packing.terms;
  const int column = run / packing.terms * packing.run + position.column % packing.run;
  double weight = 0;
  if (unit < hidden && column < hidden) {
    weight = load_any(format, move.source,
                      backward ? (term * hidden + column) * hidden + unit
                               : (position.row * hidden + unit) * hidden + column);
  }
  if (packing.operand == Format::kTf32) weight = bit_cast<float>(round_to_tf32(weight));
  store_any(packing.operand, move.target, index, weight);
}

// Threads take every so many rows of a few columns, and then add up in a fixed order.
template <class Value>
PYOPINION_DEVICE void sum_rows(const Move& move, Format format, int block) {
  constexpr int kColumns = Move::kSummedColumns, kGroups = kCopyThreads / kColumns;
  const int thread = thread_index(), column = block * kColumns + thread % kColumns;
  const int rows = column < move.columns ? move.rows : 0;
  Value sum = 0;
#pragma unroll 8
  for (int row = thread / kColumns; row < rows; row += kGroups) {
    sum += read<Value>(move.source + (row * move.pitch + column) * sizeof(Value));
  }
  char* const sums = shared_memory();
  write(sums + thread * sizeof(Value), sum);
  barrier();
  if (thread >= kColumns || column >= move.columns) return;
  for (int group = 1; group < kGroups; ++group) {
    sum += read<Value>(sums + (group * kColumns + thread) * sizeof(Value));
  }
  store_any(format, move.target, column, sum);
}

PYOPINION_KERNEL(kCopyThreads, 1) move_weights(const MoveWeights job) {
  int number = 0;
  while (block_index() >= job.moves[number].end_block) ++number;
  const Move move = job.moves[number];
  const int block = block_index() - (number ? job.moves[number - 1].end_block : 0);
  const int64_t index = int64_t{block} * kCopyThreads + thread_index();
  const Format format = job.format;

  if (move.kind == Move::kPackForward || move.kind == Move::kPackBackward) {
    const bool backward = move.kind == Move::kPackBackward;
    pack(move, format, backward ? Packing(job.backward) : Packing(job.forward), backward, index);
  } else if (move.kind == Move::kSumRows) {
    if (format == Format::kFloat64) return sum_rows<double>(move, format, block);
    sum_rows<float>(move, format, block);
  } else if (index >= int64_t{move.rows} * move.columns) {
    return;
  } else if (move.kind == Move::kAdd) {
    const double sum = load_any(format, move.source, index) + load_any(format, move.addend, index);
    store_any(value_format(format), move.target, index, sum);
  } else {
    const int64_t from = index / move.columns * move.pitch + index % move.columns;
    const int bytes = bytes_of(format);
    copy_element(bytes, move.source + from * bytes, move.target + index * bytes);
  }
}

PYOPINION_KERNEL(kCopyThreads, 1) copy_rows(const CopyRows job) {
  const Slots& all = job.slots;
  const int slot = block_index() / job.blocks_per_sequence;
  const Sequence sequence = Sequence::in(all, slot);
  const int64_t place = place_in_batch(all, slot);
  const int steps = job.target.padded_steps ? job.target.padded_steps : sequence.length;
  // A warp takes a step, and its lanes the columns.
  constexpr int kWarps = kCopyThreads / kWarp;
  const int first = block_index() % job.blocks_per_sequence * kWarps + thread_index() / kWarp;
  for (int step = first; step < steps; step += job.blocks_per_sequence * kWarps) {
    const auto row_of = [&](const CopyRows::Side& side) {
      if (side.padded_steps)
        return side.data + step * side.step_stride + place * side.sequence_stride;
      return side.data + sequence.row(all, step, false) * side.step_stride;
    };
    const char* const source = row_of(job.source);
    char* const target = row_of(job.target);
    for (int64_t column = thread_index() % kWarp; column < job.columns; column += kWarp) {
      copy_element(job.element_bytes,
                   step < sequence.length ? source + column * job.source.column_stride : nullptr,
                   target + column * job.target.column_stride);
    }
  }
}

void (*const move_weights_kernel)(MoveWeights) = move_weights;
void (*const copy_rows_kernel)(CopyRows) = copy_rows;

}  // namespace pyopinion::cuda
