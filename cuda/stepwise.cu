// The stepwise scan: one launch a step, for any size and format. A block computes 16 units of a
// tile of sequences. Its warps split the columns, each streams its share through a queue of its own
// in shared memory, and they add their sums in a fixed order. States and vectors live in the
// workspace between launches.
#include "cuda/orders.cuh"
#include "cuda/units.cuh"

namespace pyopinion::cuda {

template <class Pass, class Operand>
struct Stepwise {
  using Elements = Storage<ElementOf<Operand>, 1>;
  using Own = Units<Pass, Elements>;
  using Value = typename Own::Value;
  using Values = typename Own::Values;
  static constexpr bool kTensorCores = !std::is_floating_point_v<Operand>;
  static constexpr int kRows = Pass::kRows;
  static constexpr int kUnits = FragmentOrder::kUnits, kGroup = FragmentOrder::kSequences;
  static constexpr int kChunkBytes = FragmentOrder::kChunkBytes;
  static constexpr int kGroups = sizeof(Value) == 8 ? 2 : 4, kTile = kGroups * kGroup;
  static constexpr int kCarried = Own::kStates + 1;
  static constexpr int kPitch = kUnits + 4;  // of partial sums: spreads the writes over the banks
  // A stage of a warp's queue holds a chunk of columns: of the weights, then of the vectors.
  static constexpr int kWeightBytes = kRows * kUnits * kChunkBytes;
  static constexpr int kStageBytes = kWeightBytes + kTile * kChunkBytes;
  static constexpr int kStages = kRows == 1 ? 4 : 2;
  // This kernel must run on every card, and those of compute capability 8.6 give a block 99 KB.
  static constexpr int kWarps = 8 * kStages * kStageBytes <= 99 * 1024 ? 8 : 4;
  static constexpr int kThreads = kWarps * kWarp, kSharedBytes = kWarps * kStages * kStageBytes;
  static constexpr int kOwned = kUnits * kTile / kThreads;  // sequences of a thread's cell
  static_assert(kSharedBytes <= 99 * 1024);
  static_assert(kWarps * kTile * kPitch * sizeof(Value) <= kSharedBytes, "sums reuse the queues");

  using Partial = Value[kGroups][kRows][4];

  // Whole chunks in every format.
  static PYOPINION_INLINE int width_of(int hidden) { return (hidden + 31) / 32 * 32; }

  // A sequence's part of the workspace: two vectors that take turns, then the carried values.
  static PYOPINION_INLINE int64_t vector_bytes(int width) {
    return int64_t{width} * Pass::kTerms * sizeof(Operand);
  }
  static PYOPINION_INLINE int64_t sequence_bytes(int width) {
    return 2 * vector_bytes(width) + int64_t{width} * kCarried * sizeof(Value);
  }

  // Where a stage keeps a quad of a sequence. The shuffle spreads a warp's reads over the banks.
  static PYOPINION_DEVICE int offset_of(int sequence, int quad) {
    return kWeightBytes + sequence * kChunkBytes + (quad ^ sequence / 2 % 4) * kQuadBytes;
  }

  // Only the first `groups` groups of sequences are fetched. The others' sums mean nothing.
  static PYOPINION_DEVICE void fetch(bool wanted, char* stage, const char* weights,
                                     const char* vectors, int64_t pitch, int groups, int lane) {
#pragma unroll
    for (int quad = 0; quad < 2 * kRows; ++quad) {
      const int offset = (quad * kWarp + lane) * kQuadBytes;
      copy_async_if<kQuadBytes>(wanted, stage + offset, weights + offset);
    }
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      const int sequence = group * kGroup + lane / 4;
      copy_async_if<kQuadBytes>(wanted && group < groups, stage + offset_of(sequence, lane % 4),
                                vectors + sequence * pitch + lane % 4 * kQuadBytes);
    }
    commit_copies();
  }

  static PYOPINION_DEVICE void add_by_mma(const char* stage, int lane, Partial& partial) {
    Quad columns[kGroups];
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      columns[group] = read<Quad>(stage + offset_of(group * kGroup + lane / 4, lane % 4));
    }
#pragma unroll
    for (int quad = 0; quad < 2 * kRows; ++quad) {
      const auto weights = read<Quad>(stage + (quad * kWarp + lane) * kQuadBytes);
      const int half = quad / kRows;
#pragma unroll
      for (int group = 0; group < kGroups; ++group) {
        mma(Operand{}, partial[group][quad % kRows], weights, columns[group][2 * half],
            columns[group][2 * half + 1]);
      }
    }
  }

  template <int kUsedGroups>
  static PYOPINION_DEVICE void add_by_fma(const char* stage, int lane, Partial& partial) {
    constexpr int kColumns = kQuadBytes / sizeof(Value);
    using Columns = Array<Value, kColumns>;
#pragma unroll(kRows* kUsedGroups > 4 ? 1 : 4)
    for (int quad = 0; quad < kChunkBytes / kQuadBytes; ++quad) {
      Columns weights[2 * kRows], columns[2 * kUsedGroups];
#pragma unroll
      for (int own = 0; own < 2 * kRows; ++own) {
        const int line = (quad * 2 * kRows + own) * kUnits / 2;
        weights[own] = read<Columns>(stage + (line + lane / 4) * kQuadBytes);
      }
#pragma unroll
      for (int own = 0; own < 2 * kUsedGroups; ++own) {
        const int sequence = own / 2 * kGroup + FragmentOrder::sequence_of(lane, own);
        columns[own] = read<Columns>(stage + offset_of(sequence, quad));
      }
#pragma unroll
      for (int sum = 0; sum < kUsedGroups * kRows * 4; ++sum) {
        const int index = sum % 4, row = sum / 4 % kRows, group = sum / 4 / kRows;
#pragma unroll
        for (int column = 0; column < kColumns; ++column) {
          partial[group][row][index] +=
              weights[2 * row + index / 2][column] * columns[2 * group + index % 2][column];
        }
      }
    }
  }

  // This warp's share of the product: every kWarps-th chunk.
  static PYOPINION_DEVICE void add_chunks(char* queue, const char* weights, const char* vectors,
                                          int width, int groups, Partial& partial) {
    const int warp = thread_index() / kWarp, lane = thread_index() % kWarp;
    const int chunks = static_cast<int>(vector_bytes(width) / kChunkBytes);
    const auto stage_of = [&](uint32_t chunk) {
      return queue + chunk / kWarps % kStages * kStageBytes;
    };
    const auto request = [&](int chunk) {
      fetch(chunk < chunks, stage_of(chunk), weights + int64_t{chunk} * kWeightBytes,
            vectors + chunk * kChunkBytes, sequence_bytes(width), groups, lane);
    };
#pragma unroll
    for (int ahead = 0; ahead < kStages - 1; ++ahead) request(warp + ahead * kWarps);
#pragma unroll 1
    for (int chunk = warp; chunk < chunks; chunk += kWarps) {
      request(chunk + (kStages - 1) * kWarps);
      await_copies<kStages - 1>();
      warp_barrier();
      if constexpr (kTensorCores) {
        add_by_mma(stage_of(chunk), lane, partial);
      } else if (groups == 1) {
        add_by_fma<1>(stage_of(chunk), lane, partial);
      } else {
        add_by_fma<kGroups>(stage_of(chunk), lane, partial);
      }
      warp_barrier();
    }
  }

  static PYOPINION_DEVICE int unit_of(int thread) { return thread % kUnits; }
  static PYOPINION_DEVICE int sequence_of(int thread, int owned) {
    return thread / kUnits + owned * (kThreads / kUnits);
  }

  // The whole block calls this. It leaves each sum with the thread that runs its cell.
  static PYOPINION_DEVICE void multiply(const char* weights, const char* vectors, int width,
                                        int groups, Values (&sums)[kOwned][kRows]) {
    const int thread = thread_index(), warp = thread / kWarp, lane = thread % kWarp;
    char* const shared = shared_memory();
    Partial partial = {};
    add_chunks(shared + warp * kStages * kStageBytes, weights, vectors, width, groups, partial);
    const auto address = [&](int of_warp, int sequence, int unit) {
      return shared + ((of_warp * kTile + sequence) * kPitch + unit) * sizeof(Value);
    };
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      barrier();
#pragma unroll
      for (int own = 0; own < 2 * kGroups; ++own) {
        const int sequence = own / 2 * kGroup + FragmentOrder::sequence_of(lane, own);
        const Value* four = partial[own / 2][row];
        write(address(warp, sequence, FragmentOrder::unit_of(lane, 0)),
              Array<Value, 2>{four[own % 2], four[2 + own % 2]});
      }
      barrier();
#pragma unroll
      for (int part = 0; part < kOwned * kWarps; ++part) {
        const int owned = part / kWarps;
        sums[owned][row][0] +=
            read<Value>(address(part % kWarps, sequence_of(thread, owned), unit_of(thread)));
      }
    }
  }
};

// A sequence takes part in rounds 0 to its length. Round r multiplies the vector of round r - 1;
// it runs step r - 1 going forward, and step r going backward.
template <class Pass, class Operand>
PYOPINION_KERNEL((Stepwise<Pass, Operand>::kThreads), 1)
stepwise_scan(const Scan scan) {
  using Block = Stepwise<Pass, Operand>;
  using Own = typename Block::Own;
  using Values = typename Own::Values;
  constexpr int kOwned = Block::kOwned;

  const Slots& all = scan.slots;
  const int round = scan.round, step = Pass::kBackward ? round : round - 1;
  const int width = Block::width_of(scan.hidden), unit_tiles = width / Block::kUnits;
  const int unit_tile = block_index() % unit_tiles, tile = block_index() / unit_tiles;
  const int direction = tile % scan.directions, first_slot = tile / scan.directions * Block::kTile;
  const int unit = unit_tile * Block::kUnits + Block::unit_of(thread_index());

  int groups = 0;
#pragma unroll
  for (int group = 0; group < Block::kGroups; ++group) {
    groups += round <= length_of(all, first_slot + group * Block::kGroup);
  }
  if (groups == 0) return;

  const int64_t vector_bytes = Block::vector_bytes(width), pitch = Block::sequence_bytes(width);
  char* const workspace = scan.workspace + int64_t{tile} * Block::kTile * pitch;
  const auto for_each_carried = [&](Own& own, int sequence, auto action) {
    auto* carried = reinterpret_cast<Values*>(workspace + sequence * pitch + 2 * vector_bytes);
    action(own.seen, carried[unit]);
#pragma unroll
    for (int part = 0; part < Own::kStates; ++part) {
      action(own.state[part], carried[(part + 1) * width + unit]);
    }
  };

  // These loads are in flight during the product.
  Own units[kOwned] = {};
  typename Own::Inputs inputs[kOwned] = {};
  typename Own::BiasSums bias_sums[kOwned];
  uint32_t rows[kOwned] = {};
  int lengths[kOwned];  // -1 where the thread has nothing to do
  const typename Own::Context context(scan, direction, unit, unit < scan.hidden);
#pragma unroll
  for (int owned = 0; owned < kOwned; ++owned) {
    const int own = Block::sequence_of(thread_index(), owned), slot = first_slot + own;
    const Sequence sequence = Sequence::in(all, slot);
    lengths[owned] = slot < all.batch && unit < scan.hidden ? sequence.length : -1;
    if (round > lengths[owned]) continue;
    const int64_t offset = Own::state_offset(scan, direction, slot, unit);
    units[owned].load_mask(scan, offset);
    if (round == 0) {
      units[owned].begin(scan, offset);
    } else {
      for_each_carried(units[owned], own, [](Values& held, Values& kept) { held = kept; });
      bias_sums[owned].for_each(scan, direction, slot, unit,
                                [](Values& sum, char* kept) { sum = read<Values>(kept); });
    }
    if (step < 0 || step >= sequence.length) continue;
    rows[owned] = sequence.row(all, step, (direction == 1) != Pass::kBackward);
    context.for_each_input(rows[owned], [&](auto as, int input, const char* address) {
      inputs[owned].values[input] = as.load(scan.format, address);
    });
    inputs[owned].reset = scan.resets && read<int32_t>(scan.resets + rows[owned]);
  }

  Values sums[kOwned][Pass::kRows] = {};
  if (round > 0) {
    const char* weights = scan.weights + direction * scan.weight_bytes +
                          unit_tile * vector_bytes * Block::kUnits * Pass::kRows;
    Block::multiply(weights, workspace + (round - 1) % 2 * vector_bytes, width, groups, sums);
  }

#pragma unroll
  for (int owned = 0; owned < kOwned; ++owned) {
    const int own = Block::sequence_of(thread_index(), owned);
    Own& current = units[owned];
    if (round > 0 && round <= lengths[owned]) {
      if constexpr (Pass::kBackward) {
        current.take(sums[owned][0]);
      } else {
        context.store(true, rows[owned], current.forward(context, inputs[owned], sums[owned]));
      }
    }
    Values terms[Pass::kTerms] = {};  // zero in the vectors' padding
    if (round == lengths[owned]) {
      current.finish(scan, Own::state_offset(scan, direction, first_slot + own, unit));
    } else if (round < lengths[owned]) {
      terms[0] = current.seen;
      if constexpr (Pass::kBackward) {
        const typename Own::Outputs outputs = current.backward(inputs[owned]);
        context.store(true, rows[owned], outputs);
        bias_sums[owned].add(true, outputs);
#pragma unroll
        for (int term = 0; term < Pass::kTerms; ++term) {
          terms[term] = current.cut ? Values{} : outputs.recurrent[term];  // `cut` is not carried
        }
      }
      for_each_carried(current, own, [](Values& held, Values& kept) { kept = held; });
    }
    if (round <= lengths[owned]) {
      bias_sums[owned].for_each(scan, direction, first_slot + own, unit,
                                [](Values& sum, char* kept) { write(kept, sum); });
    }
    char* const vector = workspace + own * pitch + round % 2 * vector_bytes;
#pragma unroll
    for (int term = 0; term < Pass::kTerms; ++term) {
      write(vector + (term * width + unit) * sizeof(Operand),
            Storage<Operand, 1>::encode(scan.format, terms[term]));
    }
  }
}

std::optional<Kernel> find_stepwise(const Request& request) {
  return with_pass_and_operand(request, [&](auto pass, auto operand) {
    using Pass = decltype(pass);
    using Block = Stepwise<Pass, decltype(operand)>;
    const int width = Block::width_of(request.hidden);
    Kernel kernel;
    kernel.function = stepwise_scan<Pass, decltype(operand)>;
    kernel.packing = Pass::packing(Block::kTensorCores ? Packing::kFragments : Packing::kBroadcast,
                                   request.format, width, Block::kUnits, width);
    kernel.threads = Block::kThreads;
    kernel.shared_bytes = Block::kSharedBytes;
    kernel.tile = Block::kTile;
    kernel.blocks_per_tile = kernel.packing.tiles;
    kernel.workspace_per_sequence = Block::sequence_bytes(width);
    return kernel;
  });
}

}  // namespace pyopinion::cuda
