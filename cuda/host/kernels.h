// One kind of kernel for one layer, forward and backward, made ready on the current device.
#pragma once

#include <algorithm>
#include <map>

#include "csrc/call.h"
#include "cuda/host/tensors.h"

namespace pyopinion::cuda {

class Kernels {
 public:
  CellKind cell;
  Format format;
  int hidden, gates, states;
  bool splits_gradient;

  // Empty where that kind has none for the layer, or the device cannot run them.
  static std::optional<Kernels> find(const std::string& kind, py::handle cell, int format,
                                     int hidden) {
    constexpr int kMostHidden = 1 << 20;
    static const std::map<std::string, decltype(&find_stepwise)> finders = {
        {"resident FMA", find_resident_fma},
        {"resident tensor cores", find_resident_tensor_cores},
        {"thin tensor cores", find_thin_tensor_cores},
        {"cluster", find_cluster},
        {"stepwise", find_stepwise}};
    if (!finders.count(kind) || format < 0 || format > static_cast<int>(Format::kFloat64)) {
      throw py::value_error("there is no such kind of kernel or format");
    }
    if (hidden < 1 || hidden > kMostHidden) {
      throw py::value_error("the CUDA kernels take 1 to " + std::to_string(kMostHidden) +
                            " hidden units, not " + std::to_string(hidden));
    }
    Kernels found(cell_named(cell), static_cast<Format>(format), hidden);
    for (const bool backward : {false, true}) {
      const auto kernel = finders.at(kind)({found.cell, found.format, hidden, backward});
      if (!kernel) return std::nullopt;
      found.kernels_[backward] = *kernel;
      found.at_once_[backward] =
          prepare(reinterpret_cast<const void*>(kernel->function), found.grid(backward, 1, 1));
      if (found.at_once_[backward] == 0) return std::nullopt;
    }
    return found;
  }

  const Kernel& of(bool backward) const { return kernels_[backward]; }
  bool needs_order() const { return of(false).tile > 1; }
  int value_bytes() const { return bytes_of(value_format(format)); }
  int64_t gate_units() const { return int64_t{gates} * hidden; }

  // The sequences that run together. A cluster's step grows with them, so all clusters get a share.
  int tile(bool backward, int64_t batch, int directions) const {
    const Kernel& kernel = of(backward);
    if (!kernel.clustered || batch == 0) return kernel.tile;
    const int64_t clusters = std::max(1, at_once_[backward] / directions);
    const int64_t waves = ceil_div(batch, clusters * kernel.tile);
    return static_cast<int>(ceil_div(batch, clusters * waves));
  }

  Grid grid(bool backward, int64_t batch, int directions) const {
    const Kernel& kernel = of(backward);
    Grid grid;
    grid.blocks = tiles(backward, batch, directions) * kernel.blocks_per_tile;
    grid.threads = kernel.threads;
    grid.shared_bytes = kernel.shared_bytes;
    grid.cluster = kernel.clustered ? kernel.blocks_per_tile : 0;
    return grid;
  }

  // A scan's packed block is w_hh and then, going forward, the biases as Units::Context reads them.
  int64_t bias_offset(bool backward) const {
    return of(backward).packing.elements() * bytes_of(of(backward).packing.operand);
  }

  int64_t packed_bytes(bool backward) const {
    return bias_offset(backward) + (backward ? 0 : whole_lines(bias_bytes()));
  }

  // Of one scan's biases, and so of one row of Scan::bias_sums.
  int64_t bias_bytes() const { return (1 + splits_gradient) * gate_units() * value_bytes(); }

  int64_t workspace_bytes(bool backward, int64_t batch, int directions) const {
    const Kernel& kernel = of(backward);
    return tiles(backward, batch, directions) * kernel.tile * kernel.workspace_per_sequence;
  }

 private:
  Kernels(CellKind cell, Format format, int hidden) : cell(cell), format(format), hidden(hidden) {
    with_cell(cell, [&](auto type) {
      gates = type.kGates;
      states = type.kStates;
      splits_gradient = type.kSplitGradient;
    });
  }

  static int64_t whole_lines(int64_t bytes) { return ceil_div(bytes, 128) * 128; }  // of cache

  int64_t tiles(bool backward, int64_t batch, int directions) const {
    return ceil_div(batch, tile(backward, batch, directions)) * directions;
  }

  Kernel kernels_[2];
  int at_once_[2] = {};
};

}  // namespace pyopinion::cuda
