// Float32 copies of a call's bfloat16 tensors, in its scratch memory. The matrices have none: they
// are most of a short call's bytes, so the engine widens and rounds them a block at a time.
#pragma once

#include <vector>

#include "csrc/cpu/kernels.h"
#include "csrc/cpu/scratch.h"

namespace pyopinion::cpu {

template <class T>
class Widening {
 public:
  Widening(const Kernels<T>& kernels, Scratch& scratch, int threads)
      : kernels_(kernels), scratch_(scratch), threads_(threads) {}

  // Contiguous. Null stays null, here and below.
  const T* read(Rows<const Half> source, int64_t rows, int64_t width) const {
    if (!source.data) return nullptr;
    T* const copy = scratch_.take<T>(rows * width);
    run_in_parallel(threads_for(rows * width), [&](Team team) {
      const Range mine = team.share(rows);
      kernels_.widen(source.from(mine.first), mine.size(), width,
                     {copy + mine.first * width, width});
    });
    return copy;
  }

  // Room for a result, which `finish` rounds into `target`.
  T* result(Half* target, int64_t count) {
    if (!target) return nullptr;
    return results_.emplace_back(Result{scratch_.take<T>(count), target, count}).values;
  }

  void finish() const {
    for (const Result& result : results_) {
      run_in_parallel(threads_for(result.count), [&](Team team) {
        const Range mine = team.share(result.count, kCacheLine);
        kernels_.halve(result.values + mine.first, mine.size(), result.target + mine.first);
      });
    }
  }

 private:
  struct Result {
    T* values;
    Half* target;
    int64_t count;
  };

  // 128,000 elements take some 10 microseconds, a few times the waking of a thread.
  int threads_for(int64_t elements) const {
    return std::clamp<int64_t>(elements >> 17, 1, std::max(threads_, 1));
  }

  const Kernels<T>& kernels_;
  Scratch& scratch_;
  int threads_;
  std::vector<Result> results_;
};

}  // namespace pyopinion::cpu
