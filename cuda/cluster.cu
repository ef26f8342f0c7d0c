// The cluster scan, for compute capability 9.0: w_hh is too large for one multiprocessor, so up to
// 16 blocks hold it in their registers, and run a tile of up to eight sequences together. A block
// runs the cells of 32 units: a warp for each sequence, and a lane for each unit.
//
// A block holds the rows of w_hh that belong to its units, in both passes.
//   forward   it sends its part of h to every block; its warps share the columns and add up locally
//   backward  it multiplies its own gate gradients, and sends each block the partial sums of that
//             block's units. For an LSTM in 16 bits, those are half the bytes of the gradients.
// Either way a step has one cluster barrier and one block barrier. Blocks only write to each other,
// and a barrier follows every such write, so none leaves while its memory is in use.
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
  static constexpr int kPackedUnits = kTensorCores ? FragmentOrder::kUnits : kWarpUnits;
  static constexpr int kWarpRows = Pass::kRows * kWarpUnits / kPackedUnits;
  using Product = std::conditional_t<kTensorCores, MmaProduct<Operand, kWarpRows, kWarpColumns>,
                                     FmaProduct<kWarpRows, kPackedUnits, kWarpColumns>>;
  using Tile = Vectors<Operand, kColumns, kTile>;
  // Partial sums are [source, row, sequence, unit]. The pitch spreads an mma's over the banks.
  static constexpr int kPitch = kUnits + 4;
  static constexpr int kPartialBytes = kSources * Pass::kRows * kTile * kPitch * sizeof(float);
  // Two of what is sent take turns, since a block may be a step ahead of another's reading.
  static constexpr int kVectorsBytes = (kBackward ? 1 : 2) * Tile::kBytes;
  static constexpr int kCommonBytes = kVectorsBytes + (kBackward ? 2 : 1) * kPartialBytes;

 public:
  using Thread = Walk<Pass, Storage<ElementOf<Operand>, 1>, 1, 1, kWarps>;
  using Values = typename Thread::Values;
  // Four gates at the full width are 32 quads, and the step takes up to 95 registers more.
  using Weights = HeldWeights<Product::kQuads, 40>;

  static Kernel kernel(const Request& request);

  static PYOPINION_INLINE int blocks_for(int hidden) { return (hidden + kUnits - 1) / kUnits; }

  PYOPINION_DEVICE Cluster(int hidden, int sequences)
      : shared_(shared_memory()), blocks_(blocks_for(hidden)), sequences_(sequences) {
    clear_shared(shared_, kCommonBytes);  // absent units, blocks and sequences stay zero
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
#pragma unroll
    for (int term = 0; term < Pass::kTerms; ++term) {
      const int column = (kBackward ? term : rank_) * kUnits + lane_;
      if (has_unit) Tile::publish(vectors(step), warp_, column, terms[term]);
    }
    if constexpr (!kBackward) {
      // Whole quads cross, so each lane sends two and not a value to every block.
      constexpr int kQuads = kUnits * sizeof(Operand) / kQuadBytes;
      warp_barrier();
      char* const own = vectors(step) + Tile::offset_of(warp_, rank_ * kUnits);
      char* const address = own + lane_ % kQuads * kQuadBytes;
      const auto quad = read<Quad>(address);
#pragma unroll
      for (int first = 0; first < kMostBlocks; first += kWarp / kQuads) {
        const int rank = first + lane_ / kQuads;
        send_if(warp_ < sequences_ && rank < blocks_ && rank != rank_, rank, address, quad);
      }
    }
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
  PYOPINION_DEVICE char* vectors(int step) const {
    return shared_ + (kBackward ? 0 : step % 2 * Tile::kBytes);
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
      send_if(sequence < sequences_ && rank < blocks_, rank,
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

#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    // Arriving waits for a thread's earlier traffic with device memory. So all of that starts just
    // afterwards, where it fills the wait and has a whole step in which to finish.
    const auto cluster_barrier = [&] {
      arrive_at_cluster_barrier();
      walk.store();
      walk.receive();
      walk.request(step);
      await_cluster_barrier();
    };
    typename Block::Values terms[1][Pass::kTerms], sums[1][Pass::kRows];
    walk.before_product(step, terms);
    block.publish(step, share.has_unit, terms[0]);
    Pass::kBackward ? barrier() : cluster_barrier();
    block.multiply(step, weights);
    Pass::kBackward ? cluster_barrier() : barrier();
    block.add_up(step, sums[0]);
    walk.after_product(step, sums);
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
    // With one gate, 256 units fit in a single multiprocessor.
    constexpr bool kOneGate = Pass::Cell::kGates == 1;
    if constexpr (sizeof(Operand) == 2 && kOneGate) {
      return narrowest<Cluster, Pass, Operand, 512>(request);
    } else if constexpr (sizeof(Operand) == 2) {
      return narrowest<Cluster, Pass, Operand, 256, 512>(request);
    } else if constexpr (sizeof(Operand) == 4 && !kOneGate) {
      return narrowest<Cluster, Pass, Operand, 256>(request);
    } else {
      return std::nullopt;
    }
  });
}

}  // namespace pyopinion::cuda
