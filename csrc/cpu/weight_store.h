// Chooses how weights are packed for a call's products, and holds the memory for it.
#pragma once

#include "csrc/cpu/matrix.h"

namespace pyopinion::cpu {

// What a matrix will be multiplied by: so many rows in all, in so many passes over it.
struct Use {
  int64_t rows, passes;

  template <class T>
  static Use at_once(int64_t rows) {
    return {rows, divide_up(rows, Weights<T>::kBlockRows)};
  }
};

template <class T>
class WeightStore {
 public:
  // For `slots` matrices at a time, of at most [depth, columns].
  WeightStore(const Kernels<T>& kernels, Scratch& scratch, bool transposed, Use use, int64_t depth,
              int64_t columns, int slots, int threads, Matrices matrices)
      : kernels_(kernels),
        form_{transposed,
              packing_for(kernels, matrices, transposed, use, transposed ? depth : columns)},
        size_(Weights<T>::memory_size(kernels, form_, depth, columns)),
        slots_(slots),
        memory_(scratch.take<T>(size_ * (form_.packing == Packing::kBlocks ? threads : slots))) {
    if (matrices == Matrices::kHalves) {
      widened_.stride = Weights<T>::widened_size(kernels, form_, depth);
      widened_.data = scratch.take<T>(threads * widened_.stride);
    }
    if (Weights<T>::product_for(kernels, form_).is_narrow()) {
      // No two threads' scales share a line, and no narrow row has more words than a bfloat16 one.
      rows_ = round_up(std::min(use.rows, Weights<T>::kBlockRows), kCacheLine / sizeof(RowScale));
      words_.stride = padded_stride<T>(divide_up(depth, 2));
      words_.data = scratch.take<T>(threads * rows_ * words_.stride);
      scales_ = scratch.take<RowScale>(threads * rows_);
    }
  }

  bool packs_first() const { return form_.packing == Packing::kWhole; }

  Weights<T> weights(const T* source, int64_t depth, int64_t columns, int slot, int thread,
                     bool of_raw_input = false) const {
    const int place = form_.packing == Packing::kBlocks ? thread : slot % slots_;
    const Form form{form_.transposed, form_.packing, of_raw_input && kernels_.product.is_scaled()};
    const Room<T> room{words_.from(thread * rows_), scales_ + thread * rows_,
                       widened_.from(thread).data};
    return {kernels_, source, form, depth, columns, memory_ + place * size_, room};
  }

 private:
  static constexpr int64_t kRowsHidingPacking = 96;  // in a pass

  // A whole copy must either be reused by many thin passes, or be smaller than the products.
  static Packing packing_for(const Kernels<T>& kernels, Matrices matrices, bool transposed, Use use,
                             int64_t inputs) {
    if (matrices == Matrices::kFrozen) return Packing::kFrozen;
    // Halves are copied in any case, so a narrow product repays its packing sooner.
    const bool narrow = kernels.product.is_narrow();
    const int64_t least_rows =
        kRowsWorthPacking / (narrow && matrices == Matrices::kHalves ? 4 : 1);
    if (use.rows < least_rows && use.passes < kStepsWorthPacking) return Packing::kNone;
    // Deep dot products hide their sums across lanes, and were then up to a fifth faster on Zen 5.
    if (transposed && !narrow && use.passes == 1 && 8 * use.rows <= inputs) return Packing::kNone;
    const bool thick = use.rows >= kRowsHidingPacking * use.passes;
    return use.passes <= 2 || (thick && use.rows < inputs) ? Packing::kBlocks : Packing::kWhole;
  }

  const Kernels<T>& kernels_;
  Form form_;
  int64_t size_;
  int slots_;
  T* memory_;
  // Each thread's Room.
  int64_t rows_ = 0;
  Rows<T> words_, widened_;
  RowScale* scales_ = nullptr;
};

}  // namespace pyopinion::cpu
