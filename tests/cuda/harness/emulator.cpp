// Runs kernels on the host, a block at a time, with a fiber for each thread. It is as unkind as the
// hardware may be: a warp runs as far ahead as barriers allow, shared memory starts as NaN, and an
// asynchronous copy leaves NaN in its target until it is awaited.

#include "emulator.h"

#include <sanitizer/asan_interface.h>
#include <ucontext.h>

#include <algorithm>
#include <memory>
#include <mutex>
#include <numeric>
#include <random>
#include <stdexcept>
#include <vector>

#include "cuda/runtime.h"
#include "cuda/storage.cuh"
#include "fragments.h"

EmulatorControls emulator_controls = {0, 132, 227 * 1024, 0, 0};  // an H100

namespace pyopinion::cuda {
namespace {

constexpr int kMostThreads = 1024, kStackBytes = 128 * 1024;
constexpr int kNanByte = 0xff;  // repeated, it is NaN in every format

// swapcontext makes a system call at each switch, so it only starts fibers.
using Jump = void* [5];

[[gnu::noinline, gnu::no_sanitize_address]] void jump_to(Jump target) {
  __builtin_longjmp(target, 1);
}

[[gnu::noipa, gnu::no_sanitize_address]] void switch_fiber(Jump from, Jump to) {
  if (!__builtin_setjmp(from)) jump_to(to);
}

struct Copy {
  void* target;
  char bytes[kQuadBytes];
  int size, group;
};

struct Thread {
  enum State { kReady, kAtWarpOperation, kAtBarrier, kDone } state;
  int barriers, warp_operations, copy_groups;
  std::vector<Copy> copies;
  std::unique_ptr<char[]> stack;
  bool started = false;
  Jump jump;
};

// What a warp's lanes show each other. Two take turns, so that a lane may run on to the next.
struct Exchange {
  float a[16][16], b[16][8], values[kWarp];
};

// Shared memory lies in the middle of an arena, so that a stray access is known for what it is.
alignas(1024) char arena[3 << 20];
char* const shared = arena + sizeof arena / 3;
Thread threads[kMostThreads];
Exchange exchanges[kMostThreads / kWarp][2];
Jump scheduler;
std::mutex one_launch;

struct {
  Grid grid;
  const void *kernel, *argument;
  void (*call)(const void*, const void*);
  int block, thread;
  const char* fault;
} running;

Thread& current() { return threads[running.thread]; }

void wait_as(Thread::State state) {
  current().state = state;
  switch_fiber(current().jump, scheduler);
}

// The fiber is never resumed.
void fault(const char* message) {
  running.fault = message;
  wait_as(Thread::kDone);
}

void run_threads_for_ever() {
  for (;;) {
    running.call(running.kernel, running.argument);
    if (!current().copies.empty()) fault("a thread ended with a copy in flight");
    wait_as(Thread::kDone);
  }
}

[[gnu::noipa, gnu::no_sanitize_address]] void start_fiber(Thread& thread) {
  if (!thread.stack) thread.stack.reset(new char[kStackBytes]);
  ASAN_UNPOISON_MEMORY_REGION(thread.stack.get(), kStackBytes);
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack = {};
  context.uc_stack.ss_sp = thread.stack.get();
  context.uc_stack.ss_size = kStackBytes;
  makecontext(&context, run_threads_for_ever, 0);
  thread.started = true;
  if (!__builtin_setjmp(scheduler)) setcontext(&context);
}

void resume(int index) {
  running.thread = index;
  Thread& thread = current();
  thread.started ? switch_fiber(scheduler, thread.jump) : start_fiber(thread);
  if (running.fault) throw std::runtime_error(running.fault);
}

std::vector<int> in_order(int count, std::mt19937& random) {
  std::vector<int> indices(count);
  std::iota(indices.begin(), indices.end(), 0);
  if (emulator_controls.order == 1) std::reverse(indices.begin(), indices.end());
  if (emulator_controls.order > 1) std::shuffle(indices.begin(), indices.end(), random);
  return indices;
}

// Readies `count` threads if any is in `state`, in which case all must be.
bool release(Thread* first, int count, Thread::State state, const char* deadlock) {
  const auto waiting =
      std::count_if(first, first + count, [&](Thread& thread) { return thread.state == state; });
  if (waiting == 0) return false;
  if (waiting < count) throw std::runtime_error(deadlock);
  std::for_each(first, first + count, [](Thread& thread) { thread.state = Thread::kReady; });
  return true;
}

void run_block(std::mt19937& random) {
  const int count = running.grid.threads;
  std::memset(shared, kNanByte, running.grid.shared_bytes);
  std::for_each(threads, threads + count, [](Thread& thread) {
    thread.state = Thread::kReady;
    thread.barriers = thread.warp_operations = thread.copy_groups = 0;
    thread.copies.clear();
  });
  do {
    const std::vector<int> lanes = in_order(kWarp, random);
    for (const int warp : in_order(count / kWarp, random)) {
      do {
        for (const int lane : lanes) resume(warp * kWarp + lane);
      } while (release(threads + warp * kWarp, kWarp, Thread::kAtWarpOperation,
                       "deadlock: only some lanes of a warp reached a warp-wide operation"));
    }
  } while (release(threads, count, Thread::kAtBarrier,
                   "deadlock: only some threads of a block reached a barrier"));
}

Exchange& next_exchange() {
  return exchanges[running.thread / kWarp][current().warp_operations++ % 2];
}

bool in_arena(const void* address) {
  return reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(arena) < sizeof arena;
}

float operand_in(Format format, uint32_t word, int half) {
  if (format == Format::kTf32) return bit_cast<float>(word & 0xffffe000);
  const auto bits = static_cast<uint16_t>(word >> 16 * half);
  return format == Format::kFloat16 ? widen(Float16{bits}) : widen(Bfloat16{bits});
}

}  // namespace

int thread_index() { return running.thread; }
int block_threads() { return running.grid.threads; }
int block_index() { return running.block; }

void warp_barrier() { wait_as(Thread::kAtWarpOperation); }

char* shared_memory() {
  warp_barrier();  // as on the device, it takes the whole warp
  return shared;
}

void barrier() {
  if (++current().barriers != emulator_controls.skipped_barrier) wait_as(Thread::kAtBarrier);
}

float shuffle_xor(float value, int mask) {
  Exchange& exchange = next_exchange();
  const int lane = running.thread % kWarp;
  exchange.values[lane] = value;
  wait_as(Thread::kAtWarpOperation);
  return exchange.values[lane ^ mask];
}

void emulator::mma(Format operand, float (&sums)[4], const Quad& a, uint32_t b0, uint32_t b1) {
  Exchange& exchange = next_exchange();
  const int lane = running.thread % kWarp, per_word = 4 / bytes_of(operand);
  for (int value = 0; value < 4 * per_word; ++value) {
    const Entry entry = entry_of_a(per_word, lane, value);
    exchange.a[entry.row][entry.column] =
        operand_in(operand, a[value / per_word], value % per_word);
  }
  for (int value = 0; value < 2 * per_word; ++value) {
    const Entry entry = entry_of_b(per_word, lane, value);
    exchange.b[entry.row][entry.column] =
        operand_in(operand, value < per_word ? b0 : b1, value % per_word);
  }
  wait_as(Thread::kAtWarpOperation);
  for (int value = 0; value < 4; ++value) {
    const Entry entry = entry_of_sums(lane, value);
    float sum = sums[value];
    for (int k = 0; k < 8 * per_word; ++k)
      sum += exchange.a[entry.row][k] * exchange.b[k][entry.column];
    sums[value] = sum;
  }
}

void emulator::check_access(const void* address, int bytes) {
  if (reinterpret_cast<uintptr_t>(address) & (bytes - 1)) fault("misaligned access");
  if (!in_arena(address)) return;
  const auto offset = static_cast<const char*>(address) - shared;
  if (offset < 0 || offset + bytes > running.grid.shared_bytes) fault("outside shared memory");
}

void emulator::start_copy(void* target, const void* global, int bytes) {
  if (!in_arena(target) || in_arena(global)) fault("a copy must go from device to shared memory");
  check_access(target, bytes);
  check_access(global, bytes);
  Copy copy{target, {}, bytes, current().copy_groups};
  std::memcpy(copy.bytes, global, bytes);
  std::memset(target, kNanByte, bytes);
  current().copies.push_back(copy);
}

void commit_copies() { ++current().copy_groups; }

void emulator::finish_copies(int pending) {
  std::vector<Copy>& copies = current().copies;
  auto copy = copies.begin();
  for (; copy != copies.end() && copy->group < current().copy_groups - pending; ++copy) {
    std::memcpy(copy->target, copy->bytes, copy->size);
  }
  copies.erase(copies.begin(), copy);
}

float widen(Float16 value) {
  static const std::vector<float> table = [] {  // the compiler's conversion is a slow call
    std::vector<float> all(1 << 16);
    for (int bits = 0; bits < 1 << 16; ++bits) all[bits] = bit_cast<_Float16>(uint16_t(bits));
    return all;
  }();
  return table[value.bits];
}

uint32_t round_pair(Float16, float low, float high) {
  return bit_cast<uint16_t>(static_cast<_Float16>(low)) |
         uint32_t{bit_cast<uint16_t>(static_cast<_Float16>(high))} << 16;
}

uint32_t round_pair(Bfloat16, float low, float high) {
  const auto to_even = [](float value) {
    const auto bits = bit_cast<uint32_t>(value);
    return std::isnan(value) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  };
  return to_even(low) | to_even(high) << 16;
}

Tf32 round_to_tf32(float value) {
  return {(std::isnan(value) ? 0x7fffffff : bit_cast<uint32_t>(value) + 0x1000) & 0xffffe000};
}

Limits device_limits() {
  return {emulator_controls.multiprocessors, emulator_controls.shared_bytes};
}
int current_device() { return -1; }
std::string obstacle(const void*) { return {}; }

void launch(const void* kernel, const Grid& grid, Stream, const void* argument,
            void (*call)(const void*, const void*)) {
  if (grid.blocks < 1 || grid.blocks > INT32_MAX || grid.threads < 1 || grid.threads % kWarp ||
      grid.threads > kMostThreads || grid.shared_bytes > emulator_controls.shared_bytes) {
    throw std::runtime_error("the launch is beyond the device's limits");
  }
  const std::lock_guard lock(one_launch);
  ++emulator_controls.launches;
  running = {grid, kernel, argument, call, 0, 0, nullptr};
  std::mt19937 random(emulator_controls.order);
  try {
    for (const int block : in_order(static_cast<int>(grid.blocks), random)) {
      running.block = block;
      run_block(random);
    }
  } catch (...) {
    for (Thread& thread : threads) thread.started = false;  // they stopped inside the kernel
    throw;
  }
}

}  // namespace pyopinion::cuda
