// The threads that share a piece of work.
#pragma once

#ifdef _OPENMP
#include <omp.h>
#endif

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <thread>
#include <vector>

namespace pyopinion::cpu {

constexpr int64_t divide_up(int64_t count, int64_t unit) { return (count + unit - 1) / unit; }
constexpr int64_t round_up(int64_t count, int64_t unit) { return divide_up(count, unit) * unit; }

struct Range {
  int64_t first, end;
  int64_t size() const { return end - first; }
};

// OpenMP's barrier makes a system call, which takes longer than a step of a small layer.
class Barrier {
 public:
  // Each thread counts its arrivals in a line of its own: a shared counter would cross between
  // cores once more.
  void wait(int rank, int threads) {
    const uint64_t count = ++lines_[rank].own;
    lines_[rank].shown.store(count, std::memory_order_release);
    for (int other = 0; other < threads; ++other) {
      if (other == rank) continue;
      for (int64_t spins = 0; lines_[other].shown.load(std::memory_order_acquire) < count;
           ++spins) {
        if (spins > kSpins) std::this_thread::yield();
      }
    }
  }

  explicit Barrier(int threads) : lines_(threads) {}

 private:
  // Some 10 microseconds. After that, the thread waited for may well need this core.
  static constexpr int64_t kSpins = 1 << 15;
  struct Lines {
    alignas(128) std::atomic<uint64_t> shown = 0;
    alignas(128) uint64_t own = 0;
  };
  std::vector<Lines> lines_;
};

// Every thread of the parallel region, or (the default) one thread alone.
struct Team {
  int rank = 0, size = 1;
  Barrier* barrier = nullptr;

  void wait() const {
    if (size > 1) barrier->wait(rank, size);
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
    Barrier barrier(threads);
#pragma omp parallel num_threads(threads)
    body(Team{omp_get_thread_num(), omp_get_num_threads(), &barrier});
    return;
  }
#endif
  body(Team{});
}

}  // namespace pyopinion::cpu
