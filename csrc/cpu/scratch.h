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

#ifdef __SANITIZE_ADDRESS__
constexpr bool kSanitised =
    true;  // then every buffer is a block of the heap, and overruns are seen
#else
constexpr bool kSanitised = false;
#endif

struct Free {
  void* mapping = nullptr;  // if the memory is not the heap's
  int64_t bytes = 0;
  void operator()(char* memory) const {
    mapping ? void(munmap(mapping, bytes)) : std::free(memory);
  }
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

// For weights that are read again and again. From half a megabyte on they get huge pages, without
// which they stream from L3 at two thirds of the speed. The heap's pages are small already.
inline Memory allocate_resident(int64_t bytes) {
#ifdef MADV_HUGEPAGE
  if (bytes >= kHugePage / 4 && !kSanitised) {
    const int64_t whole = round_up(bytes, kHugePage), mapped = whole + kHugePage;
    void* const start =
        mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) return {};
    char* const memory =
        reinterpret_cast<char*>(round_up(reinterpret_cast<intptr_t>(start), kHugePage));
    madvise(memory, whole, MADV_HUGEPAGE);
    return {memory, {start, mapped}};
  }
#endif
  return Memory(static_cast<char*>(std::aligned_alloc(kCacheLine, bytes)));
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
    kept_.memory = wanted_ < kHugePage ? allocate(wanted_) : allocate_resident(wanted_);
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
  static constexpr int64_t kKeptBytes = kSanitised ? 0 : 32 << 20;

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

// A row stride of whole cache lines, and no multiple of 8 of them: a column's elements would then
// crowd into a few of the cache's sets.
template <class T>
constexpr int64_t padded_stride(int64_t columns) {
  constexpr int64_t kPerLine = kCacheLine / sizeof(T);
  const int64_t lines = divide_up(columns, kPerLine);
  return (lines + (lines % 8 == 0)) * kPerLine;
}

}  // namespace pyopinion::cpu
