// The two kernels that only move data: one packs weights, and one adds or drops padding.
#pragma once

#include "cuda/scan.h"

namespace pyopinion::cuda {

constexpr int kCopyThreads = 256;

// Strides are in elements.
struct Strided {
  const char* data;
  int64_t row_stride, column_stride;
};

// Fills one block of `weight_bytes` for each scan: w_hh as `packing` says, and at `bias_offset`
// the biases as Units::Context reads them, [2, G, H].
struct PackWeights {
  static constexpr int kMostScans = 16;
  struct Source {
    Strided w_hh, b_ih, b_hh;  // null biases are zeros
  } sources[kMostScans];
  Packing packing;
  Format format;
  int hidden, blocks_per_scan;
  bool backward, separate_biases;
  char* packed;
  int64_t weight_bytes, bias_offset;
};

// Copies the real steps of each sequence, and touches no padding.
struct CopyRows {
  struct Side {
    char* data;
    bool padded;  // [steps, B, columns], or else [rows, columns] as `sequences` says
    int64_t step_stride, sequence_stride, column_stride;  // bytes
  } source, target;
  Slots sequences;
  int64_t columns;
  int element_bytes, blocks_per_sequence;
};

extern void (*const pack_weights_kernel)(PackWeights);
extern void (*const copy_rows_kernel)(CopyRows);

}  // namespace pyopinion::cuda
