// Two kernels that reverse 64 values through shared memory, in a block and in a cluster, with the
// fault that argv[1] names. Prints what the emulator made of it.
#include <cstdio>
#include <stdexcept>
#include <string_view>
#include <vector>

#include "cuda/runtime.h"
#include "primitives.cuh"

using namespace pyopinion::cuda;

constexpr int kThreads = 2 * kWarp;

struct Job {
  std::string_view fault;
  const float* input;
  float* output;
};

void reverse(Job job) {
  const int thread = thread_index();
  const auto last_has = [&](const char* fault) {
    return thread == kThreads - 1 && job.fault == fault;
  };
  char* const shared = shared_memory();
  char* const own = shared + thread * sizeof(float);
  copy_async_if<4>(!last_has("unwritten-shared"), own, job.input + thread);
  commit_copies();
  if (!last_has("unawaited-copy")) await_copies<0>();
  if (last_has("shared-overrun")) write(own + sizeof(float), 0.f);
  if (last_has("misaligned")) read<double>(own);
  if (last_has("divergent-shuffle")) shuffle_xor(0, 1);
  if (last_has("divergent-barrier")) return;
  if (job.fault != "no-barrier") barrier();
  const auto value = read<float>(shared + (kThreads - 1 - thread) * sizeof(float));
  write(job.output + thread + last_has("global-overrun"), value);
  barrier();
  await_copies<0>();
}

// Each of two blocks sends its half to the other.
void reverse_in_cluster(Job job) {
  const int lane = thread_index(), rank = rank_in_cluster();
  const auto has = [&](const char* fault) { return job.fault == fault; };
  char* const shared = shared_memory();
  char* const mailbox = shared + kWarp * sizeof(float);
  if (lane == 0 && !has("cluster-unopened")) open_mailbox(mailbox);
  if (!has("cluster-unstarted")) {
    arrive_at_cluster_barrier();
    if (has("cluster-double-arrival")) arrive_at_cluster_barrier();
    await_cluster_barrier();
  }
  send_if(true, has("cluster-overrun") ? 2 : 1 - rank, mailbox,
          shared + (kWarp - 1 - lane) * sizeof(float),
          read<Words<1>>(job.input + rank * kWarp + lane));
  if (has("cluster-early-exit") && rank == 1) return;
  const auto receive = [&] {
    job.output[rank * kWarp + lane] = read<float>(shared + lane * sizeof(float));
  };
  expect_if(lane == 0, mailbox, (kWarp + has("cluster-miscount")) * sizeof(float));
  if (has("cluster-no-wait")) receive();
  await_delivery(mailbox, 0);
  if (!has("cluster-no-wait")) receive();
}

int main(int, char** arguments) {
  std::vector<float> input(kThreads), output(kThreads);
  for (int index = 0; index < kThreads; ++index) input[index] = index;
  const std::string_view fault = arguments[1];
  const bool clustered = fault.substr(0, 7) == "cluster";
  Grid grid{1, fault == "too-many-threads" ? 2048 : kThreads, kThreads * sizeof(float)};
  if (fault == "unprepared") grid.shared_bytes = 2 * kDefaultSharedBytes;
  if (clustered) grid = {2, kWarp, kWarp * sizeof(float) + sizeof(uint64_t), 2};
  try {
    launch(clustered ? reverse_in_cluster : reverse, grid, 0,
           Job{fault, input.data(), output.data()});
    std::puts(std::equal(input.rbegin(), input.rend(), output.begin()) ? "right" : "wrong values");
  } catch (const std::runtime_error& error) {
    std::puts(error.what());
  }
}
