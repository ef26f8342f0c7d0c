// The cluster scan, for compute capability 9.0: w_hh is too large for one multiprocessor, so up to
// 16 blocks hold it in their registers, and run a tile of up to eight sequences together. A block
// runs the cells of 32 units: a warp for each sequence, and a lane for each unit.
//
// A block holds the rows of w_hh that belong to its units, in both passes.
//   forward   it sends its part of h to every block; its warps share the columns and add up locally
//   backward  it multiplies its own gate gradients, and sends each block the partial sums of that
//             block's units. For an LSTM in 16 bits, those are half the bytes of the gradients.
// Either way a step has one delivery and one block barrier. Every block awaits all that it is sent,
// so none leaves while its memory is in use.
#include "cuda/products.cuh"
#include "cuda/walk.cuh"

namespace pyopinion::cuda {

template <class Pass, class Operand, int kWidth>
class Cluster {
 public:
  static constexpr int kUnits = kWarp, kTile = FragmentOrder::kSequences, kWarps = kTile;

 private:
  static constexpr bool kBackward = Pass::kBackward;
  static constexpr bool kTensorCores = !std::is_same_v<Operand, float>;
  static constexpr int kMostBlocks = kWidth / kUnits;
  // Forward, a warp takes half of the block's units and a quarter of the columns. Backward, it
  // takes an eighth of all units and the block's columns. kSources warps or blocks add to each sum.
  static constexpr int kSources = kBackward ? kMostBlocks : 4;
  static constexpr int kColumns = kBackward ? Pass::kTerms * kUnits : kWidth;
  static constexpr int kWarpColumns = kBackward ? kColumns : kColumns / kSources;
  static constexpr int kWarpUnits = kBackward ? kWidth / kWarps : kUnits * kSources / kWarps;
  // The rows of a warp's product are gates going forward, and packed tiles of units going backward.
  static constexpr int kPackedUnits = kTensorCores || !kBackward ? FragmentOrder::kUnits : kWarp;
  static constexpr int kWarpRows = Pass::kRows * kWarpUnits / kPackedUnits;
  using Product =
      std::conditional_t<kTensorCores, MmaProduct<Operand, kWarpRows, kWarpColumns>,
                         FmaProduct<kWarpRows, kPackedUnits, kWarpColumns, Pass::kRows>>;
  using Tile = Vectors<Operand, kColumns, kTile>;
  using Own = Vectors<Operand, Pass::kTerms * kUnits, kTile>;  // what the block's cells make
  // Partial sums are [source, row, sequence, unit]. The pitch spreads an mma's over the banks.
  static constexpr int kPitch = kUnits + 4;
  static constexpr int kPartialBytes = kSources * Pass::kRows * kTile * kPitch * sizeof(float);
  // Two of what is sent take turns, since a block may be a step ahead of another's reading. Going
  // backward, so may a warp of the same block. Going forward, a third tile holds what is to be
  // sent.
  static constexpr int kVectorsBytes = 2 * Tile::kBytes + (kBackward ? 0 : Own::kBytes);
  static constexpr int kMailboxesAt = kVectorsBytes + (kBackward ? 2 : 1) * kPartialBytes;
  static constexpr int kCommonBytes = kMailboxesAt + 2 * sizeof(uint64_t);

 public:
  using Thread = Walk<Pass, Storage<ElementOf<Operand>, 1>, 1, 1, kWarps>;
  using Values = typename Thread::Values;
  // The step takes up to 95 registers, and weights on their way from shared memory 32 more.
  using Weights = HeldWeights<Product::kQuads, 32>;

  static Kernel kernel(const Request& request);

  static PYOPINION_INLINE int blocks_for(int hidden) { return (hidden + kUnits - 1) / kUnits; }

  PYOPINION_DEVICE Cluster(int hidden, int sequences)
      : shared_(shared_memory()), blocks_(blocks_for(hidden)), sequences_(sequences) {
    clear_shared(shared_, kMailboxesAt);  // absent units, blocks and sequences stay zero
    if (thread_index() < 2) open_mailbox(mailbox(thread_index()));
  }

  PYOPINION_DEVICE char* queue_memory() const {
    return shared_ + kCommonBytes + warp_ * (Thread::kWarpBytes + Weights::kWarpBytes);
  }

  PYOPINION_DEVICE Weights load(const char* packed) const {
    const auto line_of = [&](int quad) {
      if (!kBackward) return (rank_ * kWarps + warp_) * Product::kQuads + quad;
      const int tile = warp_ * kWarpRows + quad % kWarpRows;
      return (tile * kMostBlocks + rank_) * (Product::kQuads / kWarpRows) + quad / kWarpRows;
    };
    return Weights(packed, line_of, queue_memory() + Thread::kWarpBytes, lane_);
  }

  PYOPINION_DEVICE void publish(int step, bool has_unit,
                                const Values (&terms)[Pass::kTerms]) const {
    char* const own = kBackward ? vectors(step) : shared_ + 2 * Tile::kBytes;
#pragma unroll
    for (int term = 0; term < Pass::kTerms; ++term) {
      if (has_unit) Own::publish(own, warp_, term * kUnits + lane_, terms[term]);
    }
    if constexpr (!kBackward) {
      // Whole quads cross, so each lane sends two and not a value to every block.
      constexpr int kQuads = kUnits * sizeof(Operand) / kQuadBytes;
      warp_barrier();
      const int offset = lane_ % kQuads * kQuadBytes;
      const auto quad = read<Quad>(own + Own::offset_of(warp_) + offset);
      char* const address = vectors(step) + Tile::offset_of(warp_, rank_ * kUnits) + offset;
#pragma unroll
      for (int first = 0; first < kMostBlocks; first += kWarp / kQuads) {
        const int rank = first + lane_ / kQuads;
        send_if(rank < blocks_, rank, mailbox(step), address, quad);
      }
    }
  }

  PYOPINION_DEVICE void collect(int step) const {
    constexpr int kBytes = kUnits * (kBackward ? sizeof(float) : sizeof(Operand));
    expect_if(thread_index() == 0, mailbox(step), blocks_ * sequences_ * kBytes);
    await_delivery(mailbox(step), step / 2);
  }

  PYOPINION_DEVICE void multiply(int step, const Weights& weights) const {
    const char* const columns =
        vectors(step) + Tile::offset_of(0, kBackward ? 0 : warp_ % kSources * kWarpColumns);
    if constexpr (kTensorCores) {
      float sums[kWarpRows][4];
      Product::multiply(weights, columns + Tile::offset_of(lane_ / 4), lane_, sums);
#pragma unroll
      for (int pair = 0; pair < 2 * kWarpRows; ++pair) {
        const int row = pair / 2, index = pair % 2;
        deliver(step, row, FragmentOrder::sequence_of(lane_, index),
                FragmentOrder::unit_of(lane_, 0),
                Array<float, 2>{sums[row][index], sums[row][2 + index]});
      }
    } else {
#pragma unroll 1
      for (int sequence = 0; sequence < sequences_; ++sequence) {
        float sums[kWarpRows];
        Product::multiply(weights, columns + Tile::offset_of(sequence), lane_, sums);
#pragma unroll
        for (int row = 0; row < kWarpRows; ++row) {
          if (lane_ < kPackedUnits) deliver(step, row, sequence, lane_, Values{sums[row]});
        }
      }
    }
  }

  // In pairs, which is a fixed order and a short chain.
  PYOPINION_DEVICE void add_up(int step, Values (&sums)[Pass::kRows]) const {
#pragma unroll
    for (int row = 0; row < Pass::kRows; ++row) sums[row] = {total<kSources>(step, 0, row)};
  }

 private:
  PYOPINION_DEVICE char* vectors(int step) const { return shared_ + step % 2 * Tile::kBytes; }

  PYOPINION_DEVICE char* mailbox(int step) const {
    return shared_ + kMailboxesAt + step % 2 * static_cast<int>(sizeof(uint64_t));
  }

  PYOPINION_DEVICE char* partial(int step, int source, int row, int sequence, int unit) const {
    const int index = ((source * Pass::kRows + row) * kTile + sequence) * kPitch + unit;
    return shared_ + kVectorsBytes + (kBackward ? step % 2 * kPartialBytes : 0) +
           index * static_cast<int>(sizeof(float));
  }

  // `row` and `unit` are those of the warp's product.
  template <int kCount>
  PYOPINION_DEVICE void deliver(int step, int row, int sequence, int unit,
                                const Array<float, kCount>& sums) const {
    if constexpr (kBackward) {
      const int first = warp_ * kWarpUnits + row * kPackedUnits, rank = first / kUnits;
      send_if(sequence < sequences_ && rank < blocks_, rank, mailbox(step),
              partial(step, rank_, 0, sequence, first % kUnits + unit),
              bit_cast<Words<kCount>>(sums));
    } else {
      const int first = warp_ / kSources * kWarpUnits;
      write(partial(step, warp_ % kSources, row, sequence, first + unit), sums);
    }
  }

  template <int kCount>
  PYOPINION_DEVICE float total(int step, int source, int row) const {
    if constexpr (kCount == 1) {
      return read<float>(partial(step, source, row, warp_, lane_));
    } else {
      return total<kCount / 2>(step, source, row) +
             total<kCount - kCount / 2>(step, source + kCount / 2, row);
    }
  }

  char* const shared_;
  const int blocks_, sequences_;
  const int rank_ = rank_in_cluster();
  const int warp_ = static_cast<uint32_t>(thread_index()) / kWarp;
  const int lane_ = static_cast<uint32_t>(thread_index()) % kWarp;
};

template <class Pass, class Operand, int kWidth>
PYOPINION_KERNEL((Cluster<Pass, Operand, kWidth>::kWarps * kWarp), 1)
cluster_scan(const Scan scan) {
  using Block = Cluster<Pass, Operand, kWidth>;
  const int lane = thread_index() % kWarp, cluster = block_index() / Block::blocks_for(scan.hidden);
  const int first_slot = cluster / scan.directions * scan.tile;
  const int left = scan.slots.batch - first_slot;
  const int sequences = left < scan.tile ? left : scan.tile;
  const int steps = length_of(scan.slots, first_slot);
  Share share;
  share.direction = cluster % scan.directions;
  share.unit = rank_in_cluster() * Block::kUnits + lane;
  share.has_unit = share.unit < scan.hidden;
  share.first_slot = first_slot + thread_index() / kWarp;
  share.end_slot = first_slot + sequences;

  const Block block(scan.hidden, sequences);
  arrive_at_cluster_barrier();  // nothing is sent until every block has started and is clear
  typename Block::Thread walk(scan, share, block.queue_memory(), lane);
  const auto weights = block.load(scan.weights + share.direction * scan.weight_bytes);
  walk.start();
  await_cluster_barrier();

  const bool runs_cells = thread_index() / kWarp < sequences;
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    const auto collect = [&] {
      if (runs_cells) {  // which fills the wait
        walk.store();
        walk.receive();
        walk.request(step);
      }
      block.collect(step);
    };
    typename Block::Values terms[1][Pass::kTerms], sums[1][Pass::kRows];
    if (runs_cells) {
      walk.before_product(step, terms);
      block.publish(step, share.has_unit, terms[0]);
    }
    Pass::kBackward ? barrier() : collect();
    block.multiply(step, weights);
    Pass::kBackward ? collect() : barrier();
    if (runs_cells) {
      block.add_up(step, sums[0]);
      walk.after_product(step, sums);
    }
  }
  walk.finish(share);
}

template <class Pass, class Operand, int kWidth>
Kernel Cluster<Pass, Operand, kWidth>::kernel(const Request& request) {
  Kernel kernel;
  kernel.function = cluster_scan<Pass, Operand, kWidth>;
  kernel.blocks_per_tile = blocks_for(request.hidden);
  kernel.clustered = true;
  kernel.packing = Pass::packing(Product::kOrder, request.format, kWidth, kPackedUnits,
                                 kBackward ? kWidth : kernel.blocks_per_tile * kUnits);
  kernel.packing.run = kUnits;  // so that a block's columns lie together
  kernel.threads = kWarps * kWarp;
  kernel.shared_bytes = kCommonBytes + kWarps * (Thread::kWarpBytes + Weights::kWarpBytes);
  kernel.tile = kTile;
  return kernel;
}

std::optional<Kernel> find_cluster(const Request& request) {
  return with_pass_and_operand(request, [&](auto pass, auto operand) -> std::optional<Kernel> {
    using Operand = decltype(operand);
    using Pass = decltype(pass);
    if constexpr (!kHasMailboxes || sizeof(Operand) == 8) {
      return std::nullopt;
    } else if constexpr (Pass::Cell::kGates == 1) {  // 256 units fit in a single multiprocessor
      return narrowest<Cluster, Pass, Operand, 512>(request);
    } else {
      return narrowest<Cluster, Pass, Operand, 256, 512>(request);
    }
  });
}

}  // namespace pyopinion::cuda
