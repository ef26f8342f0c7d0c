// The emulator's switches. They have C linkage so that tests reach them through ctypes.
#pragma once

#include <cstdint>

extern "C" {

struct EmulatorControls {
  int order;  // of blocks, warps and lanes: 0 rising, 1 falling, and otherwise a shuffle's seed
  int multiprocessors, shared_bytes, largest_cluster;
  // Faults to plant in real kernels. Barriers of each kind, and deliveries, are counted from 1.
  int skipped_barrier,
      skipped_cluster_barrier;  // each thread passes through the one of this number
  int skipped_delivery;         // or does not wait for it
  int early_exit;               // a cluster's last block ends in place of awaiting this delivery
  int64_t launches;
};

extern __attribute__((visibility("default"))) EmulatorControls emulator_controls;
}
