// A thread's way through a scan that runs in one launch: all that it does but the product.
#pragma once

#include <cstddef>

#include "cuda/units.cuh"

namespace pyopinion::cuda {

// A warp's queue of coming steps' inputs, in shared memory. A step is shorter than a trip to device
// memory, so several are in flight, and none of them holds a register. Each thread fetches its own
// values. Lanes kLanes apart have the same sequences, and the first of them brings those
// sequences' rows and resets for the rest.
template <class Pass, class Elements, int kOwned, int kLanes, int kMostWarps>
class InputQueue {
  using Own = Units<Pass, Elements>;
  struct Mark {
    uint32_t row, reset;
  };
  static constexpr int kInputBytes = Pass::kRows * Elements::kSlotBytes;
  static constexpr int kStepBytes = kInputBytes + Pass::kSavedInputs * Own::Exact::kSlotBytes;
  static constexpr int kValueBytes = kOwned * kStepBytes * kWarp;
  static constexpr int kStageBytes =
      kValueBytes + ceil_div(kOwned * kLanes * sizeof(Mark), kQuadBytes) * kQuadBytes;
  // 32 KB a block leaves room for several blocks, or for weights. A trip takes about 800 cycles,
  // which is two of the slower steps and seven of the fastest.
  static constexpr int kFitting = 32 * 1024 / kMostWarps / kValueBytes;
  static constexpr int kStages = kFitting < 3 ? 3 : kFitting > 8 ? 8 : kFitting;

 public:
  // One stage stays idle, so that no copy lands where this step has just read.
  static constexpr int kAhead = kStages - 1;
  static constexpr int kWarpBytes = kStages * kStageBytes;

  PYOPINION_DEVICE InputQueue(char* shared, int lane) : shared_(shared), lane_(lane) {
#pragma unroll
    for (int at = 0; at < kStages * kOwned; ++at) {  // a scan may have no resets to fetch
      if (lane < kLanes) write(mark(at / kOwned * kStageBytes, at % kOwned), Words<2>{});
    }
  }

  PYOPINION_DEVICE void fetch(const typename Own::Context& context, const int32_t* resets,
                              bool wanted, int owned, uint32_t row) {
    context.for_each_input(row, [&](auto as, int input, const char* address) {
      as.fetch(wanted, slot(back_, owned, input, as.kSlotBytes), address);
    });
    char* const own = mark(back_, owned);
    if (lane_ < kLanes) write(own, row);
    copy_async_if<4>(wanted && resets && lane_ < kLanes, own + offsetof(Mark, reset), resets + row);
  }

  PYOPINION_DEVICE void push() {
    commit_copies();
    back_ = next(back_);
  }

  PYOPINION_DEVICE void pop(const typename Own::Context& context, uint32_t (&rows)[kOwned],
                            typename Own::Inputs (&inputs)[kOwned]) {
    await_copies<kAhead - 1>();
    warp_barrier();
    const int front = next(back_);
#pragma unroll
    for (int owned = 0; owned < kOwned; ++owned) {
      const auto marked = bit_cast<Mark>(read<Words<2>>(mark(front, owned)));
      rows[owned] = marked.row;
      inputs[owned].reset = marked.reset;
      context.for_each_input(marked.row, [&](auto as, int input, const char* address) {
        const char* own = slot(front, owned, input, as.kSlotBytes);
        inputs[owned].values[input] = as.load(context.format, own + as.place_in_slot(address));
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

  PYOPINION_DEVICE char* mark(int stage, int owned) const {
    const int index = owned * kLanes + (lane_ & (kLanes - 1));
    return shared_ + stage + kValueBytes + index * static_cast<int>(sizeof(Mark));
  }

  char* shared_;
  int lane_, back_ = 0;
};

// What a thread runs cells for: some adjacent units of the sequences in a few adjacent slots.
struct Share {
  int direction, unit, first_slot;
  bool has_unit;
  int end_slot;  // this one and later ones are not the thread's
};

// Each step calls `before_product`, then `store`, `receive` and `request` in that order, wherever
// they hide best, and then `after_product`. None of them branches: threads without a unit, and
// sequences that have ended, compute rubbish that stays in their own sums and is never kept.
// With kAlone, a block has one sequence, which ends with the last step.
template <class Pass, class Elements, int kOwned, int kLanes, int kMostWarps, bool kAlone = false>
class Walk {
  using Own = Units<Pass, Elements>;
  using Queue = InputQueue<Pass, Elements, kOwned, kLanes, kMostWarps>;
  // Backward's cell comes before its product, so it reads a step earlier to hide the wait.
  static constexpr int kLead = Pass::kBackward;
  // The table of offsets is read a step early, so that no request waits for it. A thread with
  // several sequences lacks the registers for that.
  static constexpr bool kReadsAhead = kOwned == 1;

 public:
  using Values = typename Own::Values;
  static constexpr int kWarpBytes = Queue::kWarpBytes;

  PYOPINION_DEVICE Walk(const Scan& scan, const Share& share, char* warp_memory, int lane)
      : scan_(scan),
        reversed_((share.direction == 1) != Pass::kBackward),
        context_(scan, share.direction, share.unit, share.has_unit),
        queue_(warp_memory, lane) {
    for_each_state(share, [&](int owned, int slot, int64_t offset) {
      sequences_[owned] = Sequence::in(scan.slots, slot);
      offsets_[owned] = sequences_[owned].offset(scan.slots, 0, reversed_);
      units_[owned].load_mask(scan, offset);
      units_[owned].begin(scan, offset);
    });
#pragma unroll 1
    for (int step = -Queue::kAhead; step < 0; ++step) request(step - kLead);
  }

  // Apart from the constructor, so that the weights can be loaded while the first inputs come.
  PYOPINION_DEVICE void start() {
    if (!Pass::kBackward) return;
    receive();
    request(-1);
  }

  PYOPINION_DEVICE void before_product(int step, Values (&terms)[kOwned][Pass::kTerms]) {
#pragma unroll
    for (int owned = 0; owned < kOwned; ++owned) {
      if constexpr (Pass::kBackward) {
        run_cell(step, owned, [&](Own& own) { return own.backward(inputs_[owned]); });
#pragma unroll
        for (int term = 0; term < Pass::kTerms; ++term)
          terms[owned][term] = outputs_[owned].recurrent[term];
      } else {
        terms[owned][0] = units_[owned].seen;
      }
    }
  }

  // Writes what the latest cells made.
  PYOPINION_DEVICE void store() {
#pragma unroll
    for (int owned = 0; owned < kOwned; ++owned) {
      context_.store(real_[owned], rows_[owned], outputs_[owned]);
      if constexpr (Pass::kBackward) bias_sums_.add(real_[owned], outputs_[owned]);
    }
  }

  // Takes the next cells' inputs from the queue.
  PYOPINION_DEVICE void receive() { queue_.pop(context_, rows_, inputs_); }

  PYOPINION_DEVICE void request(int step) {
    const int coming = step + kLead + Queue::kAhead;
#pragma unroll
    for (int owned = 0; owned < kOwned; ++owned) {
      const Sequence& sequence = sequences_[owned];
      if (!kReadsAhead) offsets_[owned] = sequence.offset(scan_.slots, coming, reversed_);
      queue_.fetch(context_, scan_.resets, coming < sequence.length, owned,
                   sequence.row(scan_.slots, coming, reversed_, offsets_[owned]));
      if (kReadsAhead) offsets_[owned] = sequence.offset(scan_.slots, coming + 1, reversed_);
    }
    queue_.push();
  }

  PYOPINION_DEVICE void after_product(int step, const Values (&sums)[kOwned][Pass::kRows]) {
#pragma unroll
    for (int owned = 0; owned < kOwned; ++owned) {
      if constexpr (!Pass::kBackward) {
        run_cell(step, owned,
                 [&](Own& own) { return own.forward(context_, inputs_[owned], sums[owned]); });
      } else if (kAlone || real_[owned]) {
        units_[owned].take(sums[owned][0]);
      }
    }
  }

  PYOPINION_DEVICE void finish(const Share& share) {
    if (!Pass::kBackward) store();
    for_each_state(share, [&](int owned, int slot, int64_t offset) {
      units_[owned].finish(scan_, offset);
      // The first slot gets the sums of all, and the others zeros.
      bias_sums_.for_each(scan_, share.direction, slot, share.unit, [&](Values& sum, char* kept) {
        write(kept, owned == 0 ? sum : Values{});
      });
    });
  }

 private:
  template <class Action>
  PYOPINION_DEVICE void for_each_state(const Share& share, Action action) {
#pragma unroll
    for (int owned = 0; owned < kOwned; ++owned) {
      const int slot = share.first_slot + owned;
      if (share.has_unit && slot < share.end_slot) {
        action(owned, slot, Own::state_offset(scan_, share.direction, slot, share.unit));
      }
    }
  }

  template <class Cell>
  PYOPINION_DEVICE void run_cell(int step, int owned, Cell cell) {
    Own next = units_[owned];
    outputs_[owned] = cell(next);
    real_[owned] = step < sequences_[owned].length;
    if (kAlone || real_[owned]) units_[owned] = next;
  }

  const Scan& scan_;
  const bool reversed_;
  const typename Own::Context context_;
  Queue queue_;
  Sequence sequences_[kOwned];
  uint32_t offsets_[kOwned] = {};  // of the next request
  Own units_[kOwned] = {};
  typename Own::BiasSums bias_sums_;
  // Of the cells whose inputs came last.
  uint32_t rows_[kOwned] = {};
  bool real_[kOwned] = {};
  typename Own::Inputs inputs_[kOwned];
  typename Own::Outputs outputs_[kOwned] = {};
};

}  // namespace pyopinion::cuda
