// Uninitialised memory for one call.
#pragma once

#include <sys/mman.h>

#include <cstdint>
#include <cstdlib>
#include <memory>
#include <new>
#include <vector>

#include "csrc/cpu/team.h"

namespace pyopinion::cpu {

constexpr int64_t kCacheLine = 64, kHugePage = 2 << 20;  // bytes

struct Free {
  void operator()(char* memory) const { std::free(memory); }
};
using Memory = std::unique_ptr<char, Free>;

// Asks for huge pages under a large buffer that is about to be filled. Faulting it in 4 KB at a
// time takes a quarter of a large layer's training step.
inline void prefer_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] int64_t bytes) {
#ifdef MADV_HUGEPAGE
  if (!data || bytes < 2 * kHugePage) return;
  const int64_t address = reinterpret_cast<intptr_t>(data), first = round_up(address, kHugePage);
  madvise(reinterpret_cast<void*>(first), (address + bytes - first) / kHugePage * kHugePage,
          MADV_HUGEPAGE);
#endif
}

// For weights that should stay in L2. Scattered small pages would crowd some of its sets, so from
// half of its size on they get whole huge pages.
inline Memory allocate_resident(int64_t bytes) {
  const int64_t unit = bytes >= kHugePage / 4 ? kHugePage : kCacheLine;
  Memory memory(static_cast<char*>(std::aligned_alloc(unit, round_up(bytes, unit))));
  if (!memory) throw std::bad_alloc();
#ifdef MADV_HUGEPAGE
  if (unit == kHugePage) madvise(memory.get(), round_up(bytes, unit), MADV_HUGEPAGE);
#endif
  return memory;
}

// Each calling thread keeps one block between calls: faulting fresh pages in costs a small layer
// as much as its arithmetic. What does not fit is allocated for the call, and the block regrown.
class Scratch {
 public:
  Scratch() : kept_(kept_block()) {}
  Scratch(const Scratch&) = delete;

  ~Scratch() {
    if (wanted_ <= kept_.bytes) return;
    extra_.clear();
    kept_ = {};
    kept_.memory = allocate(wanted_);
    kept_.bytes = kept_.memory ? wanted_ : 0;
  }

  template <class T>
  T* take(int64_t count) {
    const int64_t bytes = round_up(std::max<int64_t>(count * sizeof(T), 1), kCacheLine);
    if (wanted_ + bytes <= kKeptBytes) wanted_ += bytes;
    if (used_ + bytes <= kept_.bytes) {
      used_ += bytes;
      return reinterpret_cast<T*>(kept_.memory.get() + used_ - bytes);
    }
    if (!extra_.emplace_back(allocate(bytes))) throw std::bad_alloc();
    return reinterpret_cast<T*>(extra_.back().get());
  }

 private:
#ifdef __SANITIZE_ADDRESS__
  static constexpr int64_t kKeptBytes = 0;  // separate blocks, so that overruns are seen
#else
  static constexpr int64_t kKeptBytes = 32 << 20;
#endif

  struct Block {
    Memory memory;
    int64_t bytes = 0;
  };

  static Memory allocate(int64_t bytes) {
    Memory memory(static_cast<char*>(std::aligned_alloc(kCacheLine, bytes)));
    prefer_huge_pages(memory.get(), bytes);
    return memory;
  }

  static Block& kept_block() {
    thread_local Block block;
    return block;
  }

  Block& kept_;
  std::vector<Memory> extra_;
  int64_t used_ = 0, wanted_ = 0;
};

// A row stride of an odd number of cache lines, so that a column's elements fall in different sets.
template <class T>
constexpr int64_t padded_stride(int64_t columns) {
  constexpr int64_t kPerLine = kCacheLine / sizeof(T);
  return (divide_up(columns, kPerLine) | 1) * kPerLine;
}

}  // namespace pyopinion::cpu
