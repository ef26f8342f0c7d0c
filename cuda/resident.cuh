// The resident scans. A block runs one tile of sequences in one direction from the first step to
// the last, and w_hh stays on the multiprocessor. The kernels differ in their Block:
//
//   Pass, Elements, Operand   the cell and direction, the tensors' Storage, the product's type
//   Product                   from products.cuh
//   kWidth, kUnitsPerWarp     the most hidden units; a block has the warps that its own need
//   kTile, kOwned             sequences in a block, and in a thread
//   kRegisterQuads            how many of a thread's weights fit in registers
//   kRegisters                a thread's budget, which sets how many blocks share a multiprocessor
//   unit_of(lane), sequence_of(lane)   the first that a thread owns; a unit of -1 is none
//   multiply<Vectors>         a thread's sums
#pragma once

#include "cuda/products.cuh"
#include "cuda/walk.cuh"

namespace pyopinion::cuda {

template <class Block>
struct Resident {
  using Pass = typename Block::Pass;
  static constexpr int kMostWarps = ceil_div(Block::kWidth, Block::kUnitsPerWarp);
  using Thread = Walk<Pass, typename Block::Elements, Block::kOwned, Block::kTile / Block::kOwned,
                      kMostWarps, Block::kTile == 1>;
  using Weights = HeldWeights<Block::Product::kQuads, Block::kRegisterQuads>;
  using Tile = Vectors<typename Block::Operand, Pass::kTerms * Block::kWidth, Block::kTile>;
  static constexpr int kFittingBlocks = 65536 / (kMostWarps * kWarp * Block::kRegisters);
  // Cards of compute capability 8.6 hold 16 blocks at most.
  static constexpr int kBlocks = kFittingBlocks < 16 ? kFittingBlocks : 16;
  static constexpr int kWarpBytes = Weights::kWarpBytes + Thread::kWarpBytes;
  static_assert(kBlocks >= 1, "a block must fit in the register file");
  static_assert(Tile::kBytes % kQuadBytes == 0 && kWarpBytes % kQuadBytes == 0);

  static Kernel kernel(const Request& request);
};

template <class Block>
PYOPINION_KERNEL(Resident<Block>::kMostWarps* kWarp, Resident<Block>::kBlocks)
resident_scan(const Scan scan) {
  using Layout = Resident<Block>;
  using Pass = typename Block::Pass;
  using Tile = typename Layout::Tile;
  using Values = typename Layout::Thread::Values;
  // Stores hide behind the product, unless there are too many values to keep until then.
  constexpr bool kStoresFirst = Pass::kBackward || Block::kOwned > 1;

  const int warp = thread_index() / kWarp, lane = thread_index() % kWarp;
  // Directions alternate, so that the longest sequences of both start first.
  const auto tile_of = [&](int block) { return block >> (scan.directions - 1); };
  const int steps = length_of(scan.slots, tile_of(block_index()) * Block::kTile);
  const auto share_of = [&](int block, int thread) {
    Share share;
    share.direction = block & (scan.directions - 1);
    share.unit = thread / kWarp * Block::kUnitsPerWarp + Block::unit_of(thread % kWarp);
    share.has_unit = Block::unit_of(thread % kWarp) >= 0 && share.unit < scan.hidden;
    share.first_slot = tile_of(block) * Block::kTile + Block::sequence_of(thread % kWarp);
    share.end_slot = scan.slots.batch;
    return share;
  };
  const Share share = share_of(block_index(), thread_index());

  // Two tiles of vectors take turns, which saves a second barrier. Their padding stays zero.
  char* const shared = shared_memory();
  clear_shared(shared, 2 * Tile::kBytes);
  char* const warp_memory = shared + 2 * Tile::kBytes + warp * Layout::kWarpBytes;
  typename Layout::Thread walk(scan, share, warp_memory + Layout::Weights::kWarpBytes, lane);
  const typename Layout::Weights weights(
      scan.weights + share.direction * scan.weight_bytes,
      [&](int quad) { return warp * Block::Product::kQuads + quad; }, warp_memory, lane);
  walk.start();
  barrier();

#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    char* const vectors = shared + step % 2 * Tile::kBytes;
    Values terms[Block::kOwned][Pass::kTerms], sums[Block::kOwned][Pass::kRows];
    walk.before_product(step, terms);
    if (share.has_unit) {
#pragma unroll
      for (int part = 0; part < Block::kOwned * Pass::kTerms; ++part) {
        const int owned = part / Pass::kTerms, term = part % Pass::kTerms;
        Tile::publish(vectors, Block::sequence_of(lane) + owned, term * Block::kWidth + share.unit,
                      terms[owned][term]);
      }
      if (kStoresFirst) walk.store();
    }
    barrier();
    if (!kStoresFirst) walk.store();
    walk.receive();
    Block::template multiply<Tile>(weights, vectors, lane, sums);
    walk.request(step);
    walk.after_product(step, sums);
  }
  walk.finish(share_of(anew(block_index()), anew(thread_index())));
}

template <class Block>
Kernel Resident<Block>::kernel(const Request& request) {
  const bool rounds = !std::is_same_v<typename Block::Operand, float>;
  Kernel kernel;
  kernel.function = resident_scan<Block>;
  kernel.packing = Pass::packing(Block::Product::kOrder, rounds ? request.format : Format::kFloat32,
                                 Block::kWidth, Block::kUnitsPerWarp, request.hidden);
  kernel.threads = kernel.packing.tiles * kWarp;
  kernel.shared_bytes = 2 * Tile::kBytes + kernel.packing.tiles * kWarpBytes;
  kernel.tile = Block::kTile;
  return kernel;
}

}  // namespace pyopinion::cuda
