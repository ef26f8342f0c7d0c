// What the host tells the kernels, and what each kind of kernel tells the host about itself.
// D is the number of directions, B of sequences, G of gates and H of hidden units.
#pragma once

#include <cstdint>
#include <optional>

#include "csrc/cells.h"

namespace pyopinion::cuda {

constexpr int kWarp = 32;
constexpr int kQuadBytes = 16;  // the widest access that a thread can make

// kTf32 is float32 in memory, rounded on its way into a product.
enum class Format : int { kFloat32, kTf32, kFloat16, kBfloat16, kFloat64 };

PYOPINION_INLINE constexpr int bytes_of(Format format) {
  if (format == Format::kFloat16 || format == Format::kBfloat16) return 2;
  return format == Format::kFloat64 ? 8 : 4;
}

// States, sums and saved values are float32 unless the tensors are float64.
PYOPINION_INLINE constexpr Format value_format(Format format) {
  return format == Format::kFloat64 ? format : Format::kFloat32;
}

PYOPINION_INLINE constexpr int64_t ceil_div(int64_t count, int64_t size) {
  return (count + size - 1) / size;
}

// Step t of the sequence in a slot is row start + offset[t]. Tiles of several sequences need the
// slots in order of falling length. The comments give the meaning of a null table. Rows are counted
// in 32 bits, which makes an address one instruction, and the bytes before them in 64.
struct Slots {
  const int64_t* lengths;  // [B], clamped to [0, steps] on reading; null: steps
  const int64_t* starts;   // [B]; null: the slot
  const int64_t* order;    // [B], the sequence's place in the caller's batch; null: the slot
  const int64_t* offsets;  // [steps]; null: t * stride
  int stride;              // 0 with `offsets`
  int steps, batch;
};

// One pass over one layer, in both directions. Tensors are contiguous and do not overlap. `input`
// is whole 4-byte words long, because that is the least that can be fetched ahead.
struct Scan {
  Slots slots;
  int hidden, directions;
  Format format;
  const char* weights;  // [D] packed blocks
  int64_t weight_bytes, bias_offset;
  const char* mask;       // [D, B, H] or null
  const int32_t* resets;  // [rows] or null

  //                         forward                    backward
  const char* initial[2];  // h0, c0                    d_h_n, d_c_n       [D, B, H] or null
  char* final[2];          // h_n, c_n                  d_h0, d_c0         [D, B, H] or null
  const char* input;       // x [rows, D, G, H]         d_output [rows, D, H]
  char* output;            // h [rows, D, H]            dx [rows, D, G, H]
  char* recurrent;         // the h that the row read   dr, where it differs from dx
  char* saved;             // written, unless null      read               as below
  // Backward only, or null: [D, B, 1 or 2, G, H]. Added over B, they are the sums of dx over all
  // rows, and of dr where it differs.
  char* bias_sums;

  int tile;         // for clusters: the sequences of each
  char* workspace;  // for stepwise scans
  int round;        // the same: the number of launches before this one
};

// Saved values are [rows, D, blocks of H, kSaved, kSavedBlock]: a unit's values are a constant
// distance apart, and a warp writes whole sectors.
constexpr int kSavedBlock = 16;

PYOPINION_INLINE constexpr int saved_per_scan(int saved_per_unit, int hidden) {
  return (hidden + kSavedBlock - 1) / kSavedBlock * kSavedBlock * saved_per_unit;
}

// How w_hh is laid out for one kernel: by tile of units, in the order that threads read it, and
// padded with zeros. A unit has `rows` sums over `terms` vectors of `width` columns: G sums over
// the state going forward, and one sum over the G gate gradients going backward.
struct Packing {
  enum Order : int { kSliced, kFragments, kBroadcast } order;
  Format operand;
  int rows, terms, width;
  int run;  // the terms take turns, this many columns at a time
  int tiles, units_per_tile;

  PYOPINION_INLINE int64_t elements_per_tile() const {
    return int64_t{units_per_tile} * rows * terms * width;
  }
  PYOPINION_INLINE int64_t elements() const { return tiles * elements_per_tile(); }
};

// Where a packed element belongs, within its tile.
struct Position {
  int unit, row, column;
};

struct Request {
  CellKind cell;
  Format format;
  int hidden;
  bool backward;
};

struct Kernel {
  void (*function)(Scan);
  Packing packing;
  int threads, shared_bytes;
  int tile;                 // the most sequences that are run together
  int blocks_per_tile = 1;  // they share the hidden units
  bool clustered = false;   // those blocks make a cluster
  // Only a stepwise scan has any. The others run every step in one launch.
  int64_t workspace_per_sequence = 0;
};

// Empty where that kind has no kernel for the request.
std::optional<Kernel> find_resident_fma(const Request& request);
std::optional<Kernel> find_resident_tensor_cores(const Request& request);
std::optional<Kernel> find_thin_tensor_cores(const Request& request);
std::optional<Kernel> find_cluster(const Request& request);
std::optional<Kernel> find_stepwise(const Request& request);

}  // namespace pyopinion::cuda
