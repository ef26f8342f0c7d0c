// The host's whole use of the CUDA runtime, on the current device. Failures throw.
// gpu/runtime.cpp implements it, and so does the tests' host harness.
#pragma once

#include <cstdint>
#include <string>

namespace pyopinion::cuda {

// What a launch may ask for before `prepare`.
constexpr int kDefaultSharedBytes = 48 * 1024, kPortableCluster = 8;

struct Grid {
  int64_t blocks;
  int threads, shared_bytes;
  int cluster = 0;  // blocks in each, if they run in clusters
};

using Stream = uintptr_t;

// The device's index, or -1 where "device" memory is the host's.
int current_device();

std::string device_name();
int multiprocessors();

// Why `kernel` cannot run here, and the cure. Empty if it can.
std::string obstacle(const void* kernel);

// Sets a kernel's attributes, which last as long as the process. Returns how many such blocks, or
// clusters, the device holds at once without sharing a multiprocessor: 0 if it cannot run them.
int prepare(const void* kernel, const Grid& grid);

void launch(const void* kernel, const Grid& grid, Stream stream, const void* argument,
            void (*call)(const void* kernel, const void* argument));

// Queues `kernel` without waiting for it. An empty grid is no launch.
template <class Argument>
void launch(void (*kernel)(Argument), const Grid& grid, Stream stream, const Argument& argument) {
  if (grid.blocks == 0) return;
  launch(reinterpret_cast<const void*>(kernel), grid, stream, &argument,
         [](const void* erased, const void* value) {
           reinterpret_cast<void (*)(Argument)>(const_cast<void*>(erased))(
               *static_cast<const Argument*>(value));
         });
}

}  // namespace pyopinion::cuda
