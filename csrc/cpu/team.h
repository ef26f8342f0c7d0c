// The threads that share a piece of work.
#pragma once

#ifdef _OPENMP
#include <omp.h>
#endif

#include <algorithm>
#include <cstdint>

namespace pyopinion::cpu {

constexpr int64_t divide_up(int64_t count, int64_t unit) { return (count + unit - 1) / unit; }
constexpr int64_t round_up(int64_t count, int64_t unit) { return divide_up(count, unit) * unit; }

struct Range {
  int64_t first, end;
  int64_t size() const { return end - first; }
};

// Every thread of the parallel region, or (the default) one thread alone.
struct Team {
  int rank = 0, size = 1;

  void wait() const {
#ifdef _OPENMP
    if (size > 1) {
#pragma omp barrier
    }
#endif
  }

  // This thread's part of [0, count), cut at multiples of `unit`.
  Range share(int64_t count, int64_t unit = 1) const {
    if (size == 1) return {0, count};
    const int64_t units = divide_up(count, unit);
    return {std::min(count, units * rank / size * unit),
            std::min(count, units * (rank + 1) / size * unit)};
  }
};

// OpenMP may grant fewer threads than asked, never more. `body` must not throw.
template <class Body>
void run_in_parallel([[maybe_unused]] int threads, Body body) {
#ifdef _OPENMP
  if (threads > 1) {
#pragma omp parallel num_threads(threads)
    body(Team{omp_get_thread_num(), omp_get_num_threads()});
    return;
  }
#endif
  body(Team{});
}

}  // namespace pyopinion::cpu
