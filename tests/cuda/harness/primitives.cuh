// cuda/gpu/primitives.cuh for the host. Each CUDA thread is a fiber of the emulator.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

#include "cuda/formats.h"

#define PYOPINION_DEVICE inline
#define PYOPINION_KERNEL(threads, blocks) void

namespace pyopinion::cuda {

int thread_index();
int block_threads();
int block_index();
void barrier();
void warp_barrier();
void arrive_at_cluster_barrier();
void await_cluster_barrier();
int rank_in_cluster();
constexpr bool kHasMailboxes = true;
void open_mailbox(void* mailbox);
void expect_if(bool wanted, void* mailbox, int bytes);
void await_delivery(void* mailbox, int number);
char* shared_memory();
void commit_copies();
float shuffle_xor(float value, int mask);
float widen(Float16 value);
uint32_t round_pair(Float16, float low, float high);
uint32_t round_pair(Bfloat16, float low, float high);
Tf32 round_to_tf32(float value);

namespace emulator {

// Ends the launch unless the access is aligned and, in or near shared memory, in bounds.
void check_access(const void* address, int bytes);
void start_copy(void* shared, const void* global, int bytes);
void finish_copies(int pending);
void send(int rank, void* mailbox, void* shared, const void* value, int bytes);
void mma(Format operand, float (&sums)[4], const Quad& a, uint32_t b0, uint32_t b1);

}  // namespace emulator

template <class T>
T read(const void* address) {
  emulator::check_access(address, sizeof(T));
  return *static_cast<const T*>(address);
}

template <class T>
void write(void* address, const T& value) {
  emulator::check_access(address, sizeof(T));
  *static_cast<T*>(address) = value;
}

template <class Bits>
void write_if(bool wanted, void* global, Bits bits) {
  if (wanted) write(global, bits);
}

template <int kWords>
void send_if(bool wanted, int rank, void* mailbox, void* shared, const Words<kWords>& words) {
  if (wanted) emulator::send(rank, mailbox, shared, &words, sizeof words);
}

template <int kBytes>
void copy_async_if(bool wanted, void* shared, const void* global) {
  static_assert(kBytes == 4 || kBytes == 8 || kBytes == 16);
  if (wanted) emulator::start_copy(shared, global, kBytes);
}

template <int kPending>
void await_copies() {
  emulator::finish_copies(kPending);
}

template <class Operand>
void mma(Operand, float (&sums)[4], const Quad& a, uint32_t b0, uint32_t b1) {
  const Format format = std::is_same_v<Operand, Tf32>      ? Format::kTf32
                        : std::is_same_v<Operand, Float16> ? Format::kFloat16
                                                           : Format::kBfloat16;
  emulator::mma(format, sums, a, b0, b1);
}

inline int anew(int value) { return value; }
inline float fast_exp2(float x) { return std::exp2(x); }
inline float fast_reciprocal(float x) { return 1 / x; }

}  // namespace pyopinion::cuda
