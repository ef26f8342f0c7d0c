// Runs kernels on the host, a cluster at a time, with a fiber for each thread. It is as unkind as
// the hardware may be: a warp or a block runs as far ahead as barriers allow, shared memory starts
// as NaN, and an asynchronous copy or a write to another block leaves NaN until it is awaited.

#include "emulator.h"

#include <sanitizer/asan_interface.h>
#include <ucontext.h>

#include <algorithm>
#include <map>
#include <memory>
#include <mutex>
#include <numeric>
#include <random>
#include <set>
#include <stdexcept>
#include <vector>

#include "cuda/runtime.h"
#include "cuda/storage.cuh"
#include "fragments.h"

EmulatorControls emulator_controls = {0, 132, 227 * 1024, 16, 0, 0, 0, 0, 0};  // an H100

namespace pyopinion::cuda {
namespace {

constexpr int kMostBlocks = 16, kMostThreads = 1024, kStackBytes = 128 * 1024;
constexpr int kNanByte = 0xff;  // repeated, it is NaN in every format
constexpr char kLeftEarly[] = "a block ended while another still used its memory";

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

struct Mailbox {
  int whole = 0;  // deliveries
  int owed = 0;   // bytes of the next
  bool expected = false;
  std::vector<Copy> incoming;  // grouped by delivery

  void settle() {
    if (!expected || owed) return;
    expected = false;
    ++whole;
  }
};

struct Thread {
  enum State { kReady, kAtWarpOperation, kAtBarrier, kAtClusterBarrier, kAtMailbox, kDone } state;
  const Mailbox* mailbox;
  int awaited;  // the delivery's number
  struct Counts {
    int barriers, warp_operations, copy_groups, arrivals, waits, deliveries;
    bool has_met;  // the other blocks of its cluster
  } counts;
  std::vector<Copy> copies;
  std::unique_ptr<char[]> stack;
  bool started = false;
  Jump jump;
};

// What a warp's lanes show each other. Two take turns, so that a lane may run on to the next.
struct Exchange {
  float a[16][16], b[16][8], values[kWarp];
};

struct Block {
  Thread threads[kMostThreads];
  std::map<ptrdiff_t, Mailbox> mailboxes;  // by their place in shared memory
  bool ended;
};

// Shared memories lie far apart in an arena, so that a stray access is known for what it is.
constexpr int kSpacing = 1 << 20;
alignas(1024) char arena[(kMostBlocks + 2) * kSpacing];
char* shared_of(int rank) { return arena + (rank + 1) * kSpacing; }

Block blocks[kMostBlocks];
std::set<const void*> prepared;
Exchange exchanges[kMostThreads / kWarp][2];
Jump scheduler;
std::mutex one_launch;

struct {
  Grid grid;
  const void *kernel, *argument;
  void (*call)(const void*, const void*);
  int first_block, rank, thread;
  const char* fault;
} running;

Block& block() { return blocks[running.rank]; }
Thread& current() { return block().threads[running.thread]; }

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

int count_in(const Thread* first, int count, Thread::State state) {
  return std::count_if(first, first + count, [&](auto& thread) { return thread.state == state; });
}

// Readies `count` threads if any is in `state`, in which case all must be.
bool release(Thread* first, int count, Thread::State state, const char* deadlock) {
  const int waiting = count_in(first, count, state);
  if (waiting == 0) return false;
  if (waiting < count) throw std::runtime_error(deadlock);
  std::for_each(first, first + count, [](Thread& thread) { thread.state = Thread::kReady; });
  return true;
}

// As on the device, a thread sees only whether the number of whole deliveries is odd or even.
bool can_run(const Thread& thread) {
  if (thread.state != Thread::kAtMailbox) return thread.state == Thread::kReady;
  return (thread.mailbox->whole - thread.awaited) % 2 != 0;
}

// Runs a block until it ends or waits for others. Returns whether any thread moved.
bool run_block(std::mt19937& random) {
  Thread* const threads = block().threads;
  const int count = running.grid.threads;
  bool moved = false;
  do {
    const std::vector<int> lanes = in_order(kWarp, random);
    for (const int warp : in_order(count / kWarp, random)) {
      Thread* const first = threads + warp * kWarp;
      do {
        for (const int lane : lanes) {
          if (!can_run(first[lane])) continue;
          resume(warp * kWarp + lane);
          moved = true;
        }
      } while (!count_in(first, kWarp, Thread::kAtMailbox) &&
               release(first, kWarp, Thread::kAtWarpOperation,
                       "deadlock: only some lanes of a warp reached a warp-wide operation"));
    }
  } while (std::any_of(threads, threads + count, can_run) ||
           (!count_in(threads, count, Thread::kAtMailbox) &&
            release(threads, count, Thread::kAtBarrier,
                    "deadlock: only some threads of a block reached a barrier")));
  return moved;
}

// As on the device, a block that has ended holds up no cluster barrier.
void run_cluster(int size, std::mt19937& random) {
  const int count = running.grid.threads;
  for (int rank = 0; rank < size; ++rank) {
    std::memset(shared_of(rank), kNanByte, running.grid.shared_bytes);
    blocks[rank].ended = false;
    blocks[rank].mailboxes.clear();
    std::for_each_n(blocks[rank].threads, count, [](Thread& thread) {
      thread.state = Thread::kReady;
      thread.counts = {};
      thread.copies.clear();
    });
  }
  for (int left = size; left > 0;) {
    bool moved = false;
    for (const int rank : in_order(size, random)) {
      running.rank = rank;
      if (block().ended) continue;
      moved |= run_block(random);
      if (count_in(block().threads, count, Thread::kDone) < count) continue;
      for (const auto& [place, mailbox] : block().mailboxes) {
        if (!mailbox.incoming.empty()) throw std::runtime_error(kLeftEarly);
      }
      block().ended = true;
      --left;
    }
    for (int rank = 0; rank < size && !moved; ++rank) {
      if (!blocks[rank].ended &&
          !release(blocks[rank].threads, count, Thread::kAtClusterBarrier,
                   "deadlock: only some threads of a block reached a cluster barrier")) {
        throw std::runtime_error("deadlock: a delivery never became whole");
      }
    }
  }
}

bool fits(const Grid& grid) {
  return grid.threads > 0 && grid.threads % kWarp == 0 && grid.threads <= kMostThreads &&
         grid.shared_bytes <= emulator_controls.shared_bytes &&
         grid.cluster <= std::min(emulator_controls.largest_cluster, kMostBlocks);
}

// Lands the copies of groups before `group`.
void land(std::vector<Copy>& copies, int group) {
  const auto later = [&](const Copy& copy) { return copy.group >= group; };
  const auto end = std::find_if(copies.begin(), copies.end(), later);
  std::for_each(copies.begin(), end,
                [](Copy& copy) { std::memcpy(copy.target, copy.bytes, copy.size); });
  copies.erase(copies.begin(), end);
}

void start(std::vector<Copy>& copies, int group, void* target, const void* source, int bytes) {
  Copy copy{target, {}, bytes, group};
  std::memcpy(copy.bytes, source, bytes);
  std::memset(target, kNanByte, bytes);
  copies.push_back(copy);
}

Exchange& next_exchange() {
  return exchanges[running.thread / kWarp][current().counts.warp_operations++ % 2];
}

bool in_arena(const void* address) {
  return reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(arena) < sizeof arena;
}

Mailbox& mailbox_in(int rank, const void* own) {
  const auto place = static_cast<const char*>(own) - shared_of(running.rank);
  if (!blocks[rank].mailboxes.count(place)) fault("a mailbox was never opened");
  return blocks[rank].mailboxes[place];
}

float operand_in(Format format, uint32_t word, int half) {
  if (format == Format::kTf32) return bit_cast<float>(word & 0xffffe000);
  const auto bits = static_cast<uint16_t>(word >> 16 * half);
  return format == Format::kFloat16 ? widen(Float16{bits}) : widen(Bfloat16{bits});
}

}  // namespace

int thread_index() { return running.thread; }
int block_threads() { return running.grid.threads; }
int block_index() { return running.first_block + running.rank; }

void warp_barrier() { wait_as(Thread::kAtWarpOperation); }

char* shared_memory() {
  warp_barrier();  // as on the device, it takes the whole warp
  return shared_of(running.rank);
}

void barrier() {
  if (++current().counts.barriers != emulator_controls.skipped_barrier) wait_as(Thread::kAtBarrier);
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
  const auto offset = static_cast<const char*>(address) - shared_of(running.rank);
  if (offset < 0 || offset + bytes > running.grid.shared_bytes) fault("outside shared memory");
}

void emulator::start_copy(void* target, const void* global, int bytes) {
  if (!in_arena(target) || in_arena(global)) fault("a copy must go from device to shared memory");
  check_access(target, bytes);
  check_access(global, bytes);
  start(current().copies, current().counts.copy_groups, target, global, bytes);
}

void commit_copies() { ++current().counts.copy_groups; }

void emulator::finish_copies(int pending) {
  land(current().copies, current().counts.copy_groups - pending);
}

int rank_in_cluster() { return running.rank; }

// Blocks meet on arrival, so the code before the wait may run as late as the device allows.
void arrive_at_cluster_barrier() {
  Thread::Counts& counts = current().counts;
  if (!running.grid.cluster) fault("a cluster barrier outside a cluster");
  if (counts.arrivals != counts.waits) fault("two arrivals at a cluster barrier without a wait");
  ++counts.arrivals;
  if (counts.arrivals != emulator_controls.skipped_cluster_barrier)
    wait_as(Thread::kAtClusterBarrier);
}

void await_cluster_barrier() {
  Thread::Counts& counts = current().counts;
  if (++counts.waits != counts.arrivals)
    fault("deadlock: a wait for a cluster barrier without arrival");
  counts.has_met |= counts.waits != emulator_controls.skipped_cluster_barrier;
}

void open_mailbox(void* mailbox) {
  emulator::check_access(mailbox, sizeof(uint64_t));
  block().mailboxes[static_cast<char*>(mailbox) - shared_of(running.rank)] = {};
}

void expect_if(bool wanted, void* address, int bytes) {
  if (!wanted) return;
  Mailbox& mailbox = mailbox_in(running.rank, address);
  if (mailbox.expected) fault("a delivery was expected before the last was whole");
  mailbox.expected = true;
  mailbox.owed += bytes;
  mailbox.settle();
}

// What was sent lands only here.
void await_delivery(void* address, int number) {
  Thread& thread = current();
  Mailbox& mailbox = mailbox_in(running.rank, address);
  const int count = ++thread.counts.deliveries;
  if (count == emulator_controls.early_exit && running.rank == running.grid.cluster - 1) {
    thread.started = false;
    wait_as(Thread::kDone);
  }
  if (count == emulator_controls.skipped_delivery) return;
  thread.mailbox = &mailbox;
  thread.awaited = number;
  wait_as(Thread::kAtMailbox);
  land(mailbox.incoming, number + 1);
}

void emulator::send(int rank, void* address, void* shared, const void* value, int bytes) {
  if (!in_arena(shared) || rank < 0 || rank >= running.grid.cluster) fault("outside the cluster");
  check_access(shared, bytes);
  if (!current().counts.has_met)
    fault("a block was written to before it was known to have started");
  if (blocks[rank].ended) fault(kLeftEarly);
  Mailbox& mailbox = mailbox_in(rank, address);
  start(mailbox.incoming, mailbox.whole,
        shared_of(rank) + (static_cast<char*>(shared) - shared_of(running.rank)), value, bytes);
  mailbox.owed -= bytes;
  mailbox.settle();
}

int current_device() { return -1; }
std::string device_name() { return "emulator"; }
int multiprocessors() { return emulator_controls.multiprocessors; }
std::string obstacle(const void*) { return {}; }

int prepare(const void* kernel, const Grid& grid) {
  if (!fits(grid)) return 0;
  const std::lock_guard lock(one_launch);
  prepared.insert(kernel);
  return multiprocessors() / std::max(grid.cluster, 1);
}

void launch(const void* kernel, const Grid& grid, Stream, const void* argument,
            void (*call)(const void*, const void*)) {
  const int size = std::max(grid.cluster, 1);
  if (grid.blocks < 1 || grid.blocks > INT32_MAX || grid.blocks % size || !fits(grid)) {
    throw std::runtime_error("the launch is beyond the device's limits");
  }
  const std::lock_guard lock(one_launch);
  if ((grid.shared_bytes > kDefaultSharedBytes || size > kPortableCluster) &&
      !prepared.count(kernel)) {
    throw std::runtime_error("the kernel's attributes were never set");
  }
  ++emulator_controls.launches;
  running = {grid, kernel, argument, call, 0, 0, 0, nullptr};
  std::mt19937 random(emulator_controls.order);
  try {
    for (const int cluster : in_order(static_cast<int>(grid.blocks / size), random)) {
      running.first_block = cluster * size;
      run_cluster(size, random);
    }
  } catch (...) {
    for (Block& block : blocks) {
      for (Thread& thread : block.threads) thread.started = false;  // they stopped in the kernel
    }
    throw;
  }
}

}  // namespace pyopinion::cuda
