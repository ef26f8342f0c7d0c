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
              int64_t columns, int slots, int threads, bool frozen = false)
      : kernels_(kernels),
        form_{transposed, frozen ? Packing::kFrozen
                                 : packing_for(use, transposed ? depth : columns,
                                               transposed && !kernels.product.is_narrow())},
        size_(Weights<T>::memory_size(kernels, form_, depth, columns)),
        slots_(slots),
        memory_(scratch.take<T>(size_ * (form_.packing == Packing::kBlocks ? threads : slots))),
        rows_(std::min(use.rows, Weights<T>::kBlockRows)) {
    const Product<T>& product = Weights<T>::product_for(kernels, form_);
    if (!product.is_narrow()) return;
    rows_ = round_up(rows_, kCacheLine / sizeof(RowScale));  // no two threads' scales share a line
    const int64_t stride = padded_stride<T>(divide_up(depth, 2));  // the most words of a narrow row
    rounded_ = {{scratch.take<T>(threads * rows_ * stride), stride},
                scratch.take<RowScale>(threads * rows_)};
  }

  bool packs_first() const { return form_.packing == Packing::kWhole; }

  Weights<T> weights(const T* source, int64_t depth, int64_t columns, int slot, int thread,
                     bool of_raw_input = false) const {
    const int place = form_.packing == Packing::kBlocks ? thread : slot % slots_;
    const int64_t row = rounded_.scales ? thread * rows_ : 0;
    Form form = form_;
    form.has_wider = of_raw_input && kernels_.product.is_scaled();
    return {kernels_,
            source,
            form,
            depth,
            columns,
            memory_ + place * size_,
            {rounded_.words.from(row), rounded_.scales + row}};
  }

 private:
  static constexpr int64_t kRowsHidingPacking = 96;  // in a pass

  // A whole copy must either be reused by many thin passes, or be smaller than the products.
  static Packing packing_for(Use use, int64_t inputs, bool by_dots) {
    if (use.rows < kRowsWorthPacking && use.passes < kStepsWorthPacking) return Packing::kNone;
    // Deep dot products hide their sums across lanes, and were then up to a fifth faster on Zen 5.
    if (by_dots && use.passes == 1 && 8 * use.rows <= inputs) return Packing::kNone;
    const bool thick = use.rows >= kRowsHidingPacking * use.passes;
    return use.passes <= 2 || (thick && use.rows < inputs) ? Packing::kBlocks : Packing::kWhole;
  }

  const Kernels<T>& kernels_;
  Form form_;
  int64_t size_;
  int slots_;
  T* memory_;
  int64_t rows_;  // of rounded_, for each thread
  RoundedRows<T> rounded_ = {};
};

}  // namespace pyopinion::cpu
