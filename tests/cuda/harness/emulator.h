// The emulator's switches. They have C linkage so that tests reach them through ctypes.
#pragma once

#include <cstdint>

extern "C" {

struct EmulatorControls {
  int order;  // of blocks, warps and lanes: 0 rising, 1 falling, and otherwise a shuffle's seed
  int multiprocessors, shared_bytes;
  int skipped_barrier;  // each thread passes through its barrier of this number, counted from 1
  int64_t launches;
};

extern __attribute__((visibility("default"))) EmulatorControls emulator_controls;
}
