// The two kernels that only move data: one for weights and their gradients, and one for padding.
#pragma once

#include "cuda/scan.h"

namespace pyopinion::cuda {

constexpr int kCopyThreads = 256;

// One matrix on its way to a contiguous target.
struct Move {
  enum Kind : int {
    kCopy,
    kPackForward,   // w_hh, as the Packing of that name says
    kPackBackward,  // the same
    kAdd,           // source + addend, in the values' format; either may be null
    kSumRows,       // from the values' format
  } kind;
  // A block of kSumRows takes a 32-byte sector of each row.
  static constexpr int kSummedColumns = 8;

  int end_block;  // it has the blocks before this that no earlier move has
  int rows, columns;
  int64_t pitch;  // of the source's rows, in elements
  const char *source, *addend;
  char* target;
};

// All that a pass does to weights, or to their gradients, in one launch.
struct MoveWeights {
  // Six bidirectional layers. A kernel's arguments may take 4 KB, but all of them are sent.
  static constexpr int kMostMoves = 48;
  Move moves[kMostMoves];
  Packing forward, backward;
  Format format;
};

// Copies the real steps of each sequence. Padding is never read, and a target's becomes zero.
struct CopyRows {
  struct Side {
    char* data;
    int padded_steps;  // [these, B, columns], or if 0, [rows, columns] as `slots` says
    int64_t step_stride, sequence_stride, column_stride;  // bytes
  } source, target;
  Slots slots;
  int64_t columns;
  int element_bytes, blocks_per_sequence;
};

extern void (*const move_weights_kernel)(MoveWeights);
extern void (*const copy_rows_kernel)(CopyRows);

}  // namespace pyopinion::cuda
