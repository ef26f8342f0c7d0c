// The resident scans. A block runs one tile of sequences in one direction from the first step to
// the last, and w_hh stays on the multiprocessor. The kernels differ in their Product:
//
//   Pass, Elements          the cell and direction of travel, and the tensors' Storage
//   kWidth                  the most hidden units
//   kUnitsPerWarp           a block has as many warps as its hidden units need
//   kTile, kOwned           sequences in a block, and in a thread
//   kQuads, kRegisterQuads  a thread's weights, and how many of them fit in registers
//   kRegisters              a thread's budget, which sets how many blocks share a multiprocessor
//   kVectorBytes            the size of the tile's vectors in shared memory
//   unit_of(lane), sequence_of(lane, owned)   what a thread owns; a unit of -1 is nothing
//   publish, multiply       write a thread's part of the vectors, and get its sums
#pragma once

#include "cuda/units.cuh"

namespace pyopinion::cuda {

// A thread's weights: in registers, and past kRegisterQuads in its own part of shared memory.
template <class Product>
class ResidentWeights {
  static constexpr int kQuads = Product::kQuads;
  static constexpr int kHeld = kQuads < Product::kRegisterQuads ? kQuads : Product::kRegisterQuads;
  static constexpr int kStride = kWarp * kQuadBytes;

 public:
  static constexpr int kWarpBytes = (kQuads - kHeld) * kStride;

  PYOPINION_DEVICE ResidentWeights(const char* packed, char* shared, int warp, int lane)
      : rest_(shared + lane * kQuadBytes) {
    const char* own = packed + warp * kQuads * kStride + lane * kQuadBytes;
#pragma unroll 4
    for (int quad = kHeld; quad < kQuads; ++quad) {
      write(rest_ + (quad - kHeld) * kStride, read<Quad>(own + quad * kStride));
    }
#pragma unroll
    for (int quad = 0; quad < kHeld; ++quad) held_[quad] = read<Quad>(own + quad * kStride);
  }

  // `quad` must be a constant once loops are unrolled.
  PYOPINION_DEVICE Quad operator[](int quad) const {
    if (quad < kHeld) return held_[quad];
    return read<Quad>(rest_ + (quad - kHeld) * kStride);
  }

 private:
  Quad held_[kHeld];
  char* rest_;
};

// A thread's own queue of coming steps' inputs, in shared memory. A step is shorter than a trip to
// device memory, so several are in flight, and none of them holds a register.
template <class Product>
class InputQueue {
  using Pass = typename Product::Pass;
  using Elements = typename Product::Elements;
  using Own = Units<Pass, Elements>;
  static constexpr int kInputBytes = Pass::kRows * Elements::kSlotBytes;
  static constexpr int kStepBytes = kInputBytes + Pass::kSavedInputs * Own::Exact::kSlotBytes;
  static constexpr int kStageBytes = Product::kOwned * kStepBytes * kWarp;
  static constexpr int kBudget = 32 * 1024 / ceil_div(Product::kWidth, Product::kUnitsPerWarp);
  static constexpr int kFitting = kBudget / kStageBytes;
  static constexpr int kStages = kFitting < 3 ? 3 : kFitting > 8 ? 8 : kFitting;

 public:
  // One stage stays idle, so that no copy lands where this step has just read.
  static constexpr int kAhead = kStages - 1;
  static constexpr int kWarpBytes = kStages * kStageBytes;

  PYOPINION_DEVICE InputQueue(char* shared, int lane) : shared_(shared), lane_(lane) {}

  PYOPINION_DEVICE void fetch(const typename Own::Context& context, bool wanted, int owned,
                              uint32_t row) {
    context.for_each_input(row, [&](auto as, int input, const char* address) {
      as.fetch(wanted, slot(back_, owned, input, as.kSlotBytes), address);
    });
  }

  PYOPINION_DEVICE void push() {
    commit_copies();
    back_ = next(back_);
  }

  PYOPINION_DEVICE void pop(const typename Own::Context& context,
                            const uint32_t (&rows)[Product::kOwned],
                            typename Own::Inputs (&inputs)[Product::kOwned]) {
    await_copies<kAhead - 1>();
    const int front = next(back_);
#pragma unroll
    for (int owned = 0; owned < Product::kOwned; ++owned) {
      context.for_each_input(rows[owned], [&](auto as, int input, const char* address) {
        inputs[owned][input] =
            as.take(context.format, slot(front, owned, input, as.kSlotBytes), address);
      });
    }
  }

 private:
  static PYOPINION_DEVICE int next(int stage) {
    return stage == kAhead * kStageBytes ? 0 : stage + kStageBytes;
  }

  PYOPINION_DEVICE char* slot(int stage, int owned, int input, int bytes) const {
    const int before =
        input < Pass::kRows ? input * bytes : kInputBytes + (input - Pass::kRows) * bytes;
    return shared_ + stage + (owned * kStepBytes + before) * kWarp + lane_ * bytes;
  }

  char* shared_;
  int lane_, back_ = 0;
};

template <class Product>
struct Resident {
  using Weights = ResidentWeights<Product>;
  using Queue = InputQueue<Product>;
  static constexpr int kMostThreads = ceil_div(Product::kWidth, Product::kUnitsPerWarp) * kWarp;
  static constexpr int kFittingBlocks = 65536 / (kMostThreads * Product::kRegisters);
  // Cards of compute capability 8.6 hold 16 blocks at most.
  static constexpr int kBlocks = kFittingBlocks < 16 ? kFittingBlocks : 16;
  static constexpr int kVectorsBytes = 2 * Product::kVectorBytes;
  static constexpr int kWarpBytes = Weights::kWarpBytes + Queue::kWarpBytes;
  static_assert(kBlocks >= 1, "a block must fit in the register file");
  static_assert(Product::kVectorBytes % kQuadBytes == 0 && kWarpBytes % kQuadBytes == 0);
};

template <class Product>
PYOPINION_KERNEL(Resident<Product>::kMostThreads, Resident<Product>::kBlocks)
resident_scan(const Scan scan) {
  using Layout = Resident<Product>;
  using Pass = typename Product::Pass;
  using Own = Units<Pass, typename Product::Elements>;
  using Values = typename Own::Values;
  constexpr int kOwned = Product::kOwned, kAhead = Layout::Queue::kAhead;

  const Slots& all = scan.sequences;
  const int warp = thread_index() / kWarp, lane = thread_index() % kWarp;
  // Directions alternate, so that the longest sequences of both start first.
  const int direction = block_index() % scan.directions;
  const int first_slot = block_index() / scan.directions * Product::kTile;
  const bool reversed = (direction == 1) != Pass::kBackward;
  const int unit = warp * Product::kUnitsPerWarp + Product::unit_of(lane);
  const bool has_unit = Product::unit_of(lane) >= 0 && unit < scan.hidden;
  const int steps = length_of(all, first_slot);

  // Two sets of vectors take turns, which saves a second barrier. Their padding stays zero.
  char* const vectors = shared_memory();
  for (int at = thread_index() * kQuadBytes; at < Layout::kVectorsBytes;
       at += block_threads() * kQuadBytes) {
    write(vectors + at, Quad{});
  }
  char* const warp_memory = vectors + Layout::kVectorsBytes + warp * Layout::kWarpBytes;
  typename Layout::Queue queue(warp_memory + Layout::Weights::kWarpBytes, lane);

  Sequence sequences[kOwned];
  Own units[kOwned] = {};
  const auto for_each_state = [&](auto action) {
#pragma unroll
    for (int owned = 0; owned < kOwned; ++owned) {
      const int slot = first_slot + Product::sequence_of(lane, owned);
      if (has_unit && slot < all.batch) {
        action(owned, slot, Own::state_offset(scan, direction, slot, unit));
      }
    }
  };
  for_each_state([&](int owned, int slot, int64_t offset) {
    sequences[owned] = Sequence::in(all, slot);
    units[owned].load_mask(scan, offset);
    units[owned].begin(scan, offset);
  });
  const typename Own::Context context(scan, direction, unit, has_unit);

  const auto request = [&](int step) {
#pragma unroll
    for (int owned = 0; owned < kOwned; ++owned) {
      const Sequence& sequence = sequences[owned];
      queue.fetch(context, step < sequence.length, owned, sequence.row(all, step, reversed));
    }
    queue.push();
  };
  uint32_t rows[kOwned];
  typename Own::Inputs inputs[kOwned];
  const auto receive = [&](int step) {
#pragma unroll
    for (int owned = 0; owned < kOwned; ++owned) {
      rows[owned] = sequences[owned].row(all, step, reversed);
    }
    queue.pop(context, rows, inputs);
  };

#pragma unroll 1
  for (int step = 0; step < kAhead; ++step) request(step);
  const typename Layout::Weights weights(scan.weights + direction * scan.weight_bytes, warp_memory,
                                         warp, lane);
  // Backward's cell comes before its product, so it reads a step earlier to hide the wait.
  constexpr int kLead = Pass::kBackward;
  if (Pass::kBackward) {
    receive(0);
    request(kAhead);
  }
  barrier();

  // The loop has no branch. Threads without a unit, and sequences that have ended, compute rubbish
  // that stays in their own sums and is neither stored nor kept.
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    char* const vector = vectors + step % 2 * Product::kVectorBytes;
    Own next[kOwned];
#pragma unroll
    for (int owned = 0; owned < kOwned; ++owned) {
      next[owned] = units[owned];
      Values terms[Pass::kTerms] = {next[owned].seen};
      if constexpr (Pass::kBackward) {
        const bool real = step < sequences[owned].length;
        next[owned].backward(context, real, rows[owned], inputs[owned], terms);
      }
#pragma unroll
      for (int term = 0; term < Pass::kTerms; ++term) {
        const int column = term * Product::kWidth + unit;
        if (has_unit)
          Product::publish(vector, Product::sequence_of(lane, owned), column, terms[term]);
      }
    }
    barrier();

    receive(step + kLead);
    Values sums[kOwned][Pass::kRows];
    Product::multiply(weights, vector, lane, sums);
    request(step + kLead + kAhead);

#pragma unroll
    for (int owned = 0; owned < kOwned; ++owned) {
      const bool real = step < sequences[owned].length;
      if constexpr (Pass::kBackward) {
        next[owned].seen = sums[owned][0];
      } else {
        next[owned].forward(context, real, rows[owned], inputs[owned], sums[owned]);
      }
      if (Product::kTile == 1 || real) units[owned] = next[owned];
    }
  }
  for_each_state([&](int owned, int, int64_t offset) { units[owned].finish(scan, offset); });
}

// The kernel of the first of kWidths that holds the request's hidden units.
template <template <class, class, int> class Product, class Pass, class Type, int kWidth,
          int... kWidths>
std::optional<Kernel> narrowest_resident(const Request& request, Format operand) {
  if (request.hidden <= kWidth) {
    using Chosen = Product<Pass, Type, kWidth>;
    using Layout = Resident<Chosen>;
    const int warps = ceil_div(request.hidden, Chosen::kUnitsPerWarp);
    return Kernel{
        resident_scan<Chosen>,
        {Chosen::kOrder, operand, Pass::kRows, Pass::kTerms, kWidth, warps, Chosen::kUnitsPerWarp},
        warps * kWarp,
        Layout::kVectorsBytes + warps * Layout::kWarpBytes,
        Chosen::kTile,
        0};
  }
  if constexpr (sizeof...(kWidths) > 0) {
    return narrowest_resident<Product, Pass, Type, kWidths...>(request, operand);
  }
  return std::nullopt;
}

}  // namespace pyopinion::cuda
