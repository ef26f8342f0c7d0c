// Everything that the kernels ask of the hardware. The tests' host harness has a header of the
// same name, so nothing else in cuda/ may use a CUDA built-in.
#pragma once

#include <cstdint>

#include "cuda/formats.h"

#define PYOPINION_DEVICE __device__ __forceinline__
#define PYOPINION_KERNEL(threads, blocks) __global__ __launch_bounds__(threads, blocks) void

namespace pyopinion::cuda {

PYOPINION_DEVICE int thread_index() { return threadIdx.x; }
PYOPINION_DEVICE int block_threads() { return blockDim.x; }
PYOPINION_DEVICE int block_index() { return blockIdx.x; }
PYOPINION_DEVICE void barrier() { __syncthreads(); }
PYOPINION_DEVICE void warp_barrier() { __syncwarp(); }

// Hides where a value came from, so that what follows from it is worked out again, and not kept.
PYOPINION_DEVICE int anew(int value) {
  asm volatile("" : "+r"(value));
  return value;
}

PYOPINION_DEVICE uint32_t shared_address(const void* shared) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(shared));
}

// Call it with the whole warp. The shuffle hides where the address came from: for sm_90, ptxas
// would otherwise rebuild it from a slow special register in every step.
PYOPINION_DEVICE char* shared_memory() {
  extern __shared__ __align__(16) char bytes[];
  const uint32_t address = shared_address(bytes);
  return static_cast<char*>(__cvta_shared_to_generic(__shfl_sync(0xffffffff, address, 0)));
}

// The T at `address`, which is aligned for it.
template <class T>
PYOPINION_DEVICE T read(const void* address) {
  return *static_cast<const T*>(address);
}

template <class T>
PYOPINION_DEVICE void write(void* address, const T& value) {
  *static_cast<T*>(address) = value;
}

// A predicated store to device memory. Unlike an `if`, it does not end the basic block, so the
// compiler may move its address arithmetic into the waits of the step.
#define PYOPINION_DEFINE_WRITE_IF(Bits, type, constraint)                                      \
  PYOPINION_DEVICE void write_if(bool wanted, void* global, Bits bits) {                       \
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %0, 0; @p st.global." type " [%1], %2; }"     \
                 :                                                                             \
                 : "r"(int{wanted}), "l"(__cvta_generic_to_global(global)), constraint(bits)); \
  }
PYOPINION_DEFINE_WRITE_IF(uint16_t, "b16", "h")
PYOPINION_DEFINE_WRITE_IF(uint32_t, "b32", "r")
PYOPINION_DEFINE_WRITE_IF(uint64_t, "b64", "l")
#undef PYOPINION_DEFINE_WRITE_IF

// Clusters need compute capability 9.0. Every thread of a cluster arrives and then waits; after its
// wait, a thread sees all that any wrote before arriving.
PYOPINION_DEVICE void arrive_at_cluster_barrier() {
  asm volatile("barrier.cluster.arrive.release;" ::: "memory");
}

PYOPINION_DEVICE void await_cluster_barrier() {
  asm volatile("barrier.cluster.wait.acquire;" ::: "memory");
}

PYOPINION_DEVICE int rank_in_cluster() {
  int rank;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}

// A mailbox is 8 bytes of shared memory that count what other blocks send, a delivery at a time.
// Unlike a cluster barrier, a delivery does not wait for its senders' traffic with device memory.
constexpr bool kHasMailboxes = __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1201;

// One thread calls this, and then the cluster needs a barrier.
PYOPINION_DEVICE void open_mailbox(void* mailbox) {
  asm volatile("mbarrier.init.shared.b64 [%0], 1;" : : "r"(shared_address(mailbox)) : "memory");
}

// One thread says this of each delivery, once the one before is whole.
PYOPINION_DEVICE void expect_if(bool wanted, void* mailbox, int bytes) {
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %0, 0; @p mbarrier.arrive.expect_tx.shared.b64 _, [%1], %2; }"
      :
      : "r"(int{wanted}), "r"(shared_address(mailbox)), "r"(bytes)
      : "memory");
}

// Deliveries are numbered from 0, and the next one must not be whole yet.
PYOPINION_DEVICE void await_delivery(void* mailbox, int number) {
  asm volatile(
      "{ .reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra again; }"
      :
      : "r"(shared_address(mailbox)), "r"(number & 1)
      : "memory");
}

// Writes to the place that `shared` has in block `rank` of the cluster, and tells its `mailbox`.
#define PYOPINION_DEFINE_SEND_IF(kWords, store, ...)                                      \
  PYOPINION_DEVICE void send_if(bool wanted, int rank, void* mailbox, void* shared,       \
                                const Words<kWords>& words) {                             \
    asm volatile(                                                                         \
        "{ .reg .pred p; .reg .b32 a, m; setp.ne.b32 p, %0, 0;"                           \
        " mapa.shared::cluster.u32 a, %2, %1; mapa.shared::cluster.u32 m, %3, %1;"        \
        " @p st.async.weak.shared::cluster.mbarrier::complete_tx::bytes" store ", [m]; }" \
        :                                                                                 \
        : "r"(int{wanted}), "r"(wanted ? rank : 0), "r"(shared_address(shared)),          \
          "r"(shared_address(mailbox)), __VA_ARGS__                                       \
        : "memory");                                                                      \
  }
PYOPINION_DEFINE_SEND_IF(1, ".b32 [a], %4", "r"(words[0]))
PYOPINION_DEFINE_SEND_IF(2, ".v2.b32 [a], {%4, %5}", "r"(words[0]), "r"(words[1]))
PYOPINION_DEFINE_SEND_IF(4, ".v4.b32 [a], {%4, %5, %6, %7}", "r"(words[0]), "r"(words[1]),
                         "r"(words[2]), "r"(words[3]))
#undef PYOPINION_DEFINE_SEND_IF

// The value of lane `own ^ mask`. The whole warp calls this, and `mma`, together.
PYOPINION_DEVICE float shuffle_xor(float value, int mask) {
  return __shfl_xor_sync(0xffffffff, value, mask);
}

// Starts a copy of kBytes aligned bytes to shared memory.
template <int kBytes>
PYOPINION_DEVICE void copy_async_if(bool wanted, void* shared, const void* global) {
  const uint32_t target = shared_address(shared);
#define PYOPINION_COPY(cache)                                                                      \
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %0, 0; @p cp.async." cache                          \
               ".shared.global [%1], [%2], %3; }"                                                  \
               :                                                                                   \
               : "r"(int{wanted}), "r"(target), "l"(__cvta_generic_to_global(global)), "n"(kBytes) \
               : "memory")
  if constexpr (kBytes == kQuadBytes) {
    PYOPINION_COPY("cg");  // past L1, which only whole quads may skip
  } else {
    PYOPINION_COPY("ca");
  }
#undef PYOPINION_COPY
}

PYOPINION_DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits for all of this thread's committed groups but the newest kPending.
template <int kPending>
PYOPINION_DEVICE void await_copies() {
  asm volatile("cp.async.wait_group %0;" : : "n"(kPending) : "memory");
}

// sums [16, 8] += a [16, k] b [k, 8], where k is 32 bytes of operands.
#define PYOPINION_DEFINE_MMA(Operand, instruction)                                                \
  PYOPINION_DEVICE void mma(Operand, float (&sums)[4], const Quad& a, uint32_t b0, uint32_t b1) { \
    asm volatile(instruction " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"   \
                 : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                     \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));                 \
  }
PYOPINION_DEFINE_MMA(Float16, "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32")
PYOPINION_DEFINE_MMA(Bfloat16, "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32")
PYOPINION_DEFINE_MMA(Tf32, "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32")
#undef PYOPINION_DEFINE_MMA

// Two values rounded to nearest, `low` in the low half of the word.
PYOPINION_DEVICE uint32_t round_pair(Float16, float low, float high) {
  uint32_t word;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  return word;
}

PYOPINION_DEVICE uint32_t round_pair(Bfloat16, float low, float high) {
  uint32_t word;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  return word;
}

PYOPINION_DEVICE Tf32 round_to_tf32(float value) {
  Tf32 rounded;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(rounded.bits) : "f"(value));
  return rounded;
}

PYOPINION_DEVICE float widen(Float16 value) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value.bits));
  return wide;
}

// Within 2 units in the last place.
PYOPINION_DEVICE float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// Within 1 unit in the last place.
PYOPINION_DEVICE float fast_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

}  // namespace pyopinion::cuda
