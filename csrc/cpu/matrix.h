// Whole matrix products, blocked for the caches and shared among a team.
#pragma once

#include <algorithm>

#include "csrc/cpu/kernels.h"
#include "csrc/cpu/scratch.h"
#include "csrc/cpu/team.h"

namespace pyopinion::cpu {

// From here on, packing weights saves more than it costs, as timed on Zen 5.
constexpr int64_t kRowsWorthPacking = 32, kStepsWorthPacking = 8;
// Four blocks of the product. With fewer rows each, threads share a product by columns.
constexpr int64_t kRowsWorthAThread = 24;

// Columns cut into panels of nearly equal numbers of vectors.
class Panels {
 public:
  template <class T>
  Panels(const Kernels<T>& kernels, int64_t columns)
      : lanes_(kernels.lanes), vectors_(divide_up(columns, lanes_)) {
    count_ = divide_up(vectors_, kernels.panel_vectors);
    narrow_ = count_ ? vectors_ / count_ : 0;
    wide_panels_ = vectors_ - narrow_ * count_;
  }

  int64_t count() const { return count_; }
  int64_t first_column(int64_t panel) const {
    return (panel * narrow_ + std::min(panel, wide_panels_)) * lanes_;
  }
  int64_t width(int64_t panel) const { return (narrow_ + (panel < wide_panels_)) * lanes_; }

 private:
  int64_t lanes_, vectors_, count_, narrow_, wide_panels_;
};

enum class Packing {
  kNone,    // read in place
  kBlocks,  // each product packs a block just before using it, so no whole copy is made
  kWhole,   // once, before the first product
};

struct Form {
  bool transposed;  // the source is [columns, depth], as forward meets torch's weights
  Packing packing;
};

// What becomes of a product. kPadded may write to the end of each row's last vector.
enum class Write { kPadded, kExact, kAdd };

// The right-hand side of a product, [depth, columns]. It is packed anew in every call, because an
// edit through .data or NumPy leaves no trace by which a cache could know that it is stale.
template <class T>
class Weights {
 public:
  // A block of `a` and a panel of weights stay in L2 together: 288 KB and at most 128 KB.
  static constexpr int64_t kBlockRows = 144, kBlockDepth = 2048 / sizeof(T);

  // `memory` holds memory_size(...) elements.
  Weights(const Kernels<T>& kernels, const T* source, Form form, int64_t depth, int64_t columns,
          T* memory)
      : kernels_(kernels),
        panels_(kernels, columns),
        source_{source, form.transposed ? depth : columns},
        form_(form),
        depth_(depth),
        columns_(columns),
        memory_(memory) {}

  // The same from rows that are not evenly spaced, which must be packed and not transposed.
  Weights(const Kernels<T>& kernels, Rows<const T> source, int64_t depth, int64_t columns,
          T* memory)
      : Weights(kernels, source.data, Form{false, Packing::kWhole}, depth, columns, memory) {
    source_ = source;
  }

  static int64_t memory_size(const Kernels<T>& kernels, Form form, int64_t depth, int64_t columns) {
    const int64_t padded = round_up(columns, kernels.lanes);
    if (form.packing == Packing::kWhole) return depth * padded;
    if (form.packing == Packing::kBlocks) {
      return std::min(depth, kBlockDepth) *
             std::min<int64_t>(padded, kernels.panel_vectors * kernels.lanes);
    }
    return form.transposed ? 0 : std::min(depth, kStreamedDepth) * padded;
  }

  void pack(Team team) const {
    if (form_.packing == Packing::kBlocks || reads_by_dots()) return;
    const Range mine = team.share(panels_.count());
    const int64_t depth = form_.transposed ? depth_ : kStreamedDepth;
    for (int64_t k = first_packed(); k < depth_; k += depth) {
      for (int64_t panel = mine.first; panel < mine.end; ++panel) {
        pack_block(panel, k, std::min(depth, depth_ - k));
      }
    }
  }

  // c = a times these weights. Each thread takes the columns that it packed. A scan runs every
  // other step `backwards`, to start with the weights that its cache still holds.
  void multiply(Team team, int64_t rows, Rows<const T> a, Rows<T> c, Write write,
                bool backwards = false) const {
    const Range mine = team.share(panels_.count());
    const auto panel_at = [&](int64_t index) {
      return backwards ? mine.end - 1 - index : mine.first + index;
    };
    if (reads_by_dots()) {
      for (int64_t index = 0; index < mine.size(); ++index) {
        const int64_t panel = panel_at(index), column = panels_.first_column(panel);
        kernels_.dot(rows, real_columns(panel), depth_, a, source_.from(column), c.from(0, column));
      }
      return;
    }
    for (int64_t row = 0; row < rows; row += kBlockRows) {
      for (int64_t k = 0, depth = 0; k < depth_; k += depth) {
        const bool in_place = k < first_packed();
        depth = in_place ? std::min(kStreamedDepth, first_packed() - k)
                         : std::min(kBlockDepth, depth_ - k);
        for (int64_t index = 0; index < mine.size(); ++index) {
          const int64_t panel = panel_at(index), column = panels_.first_column(panel);
          const int64_t width = panels_.width(panel);
          if (form_.packing == Packing::kBlocks) pack_block(panel, k, depth);
          kernels_.multiply({std::min(kBlockRows, rows - row),
                             write == Write::kPadded ? width : real_columns(panel), depth,
                             a.from(row, k), 1, in_place ? source_[k] + column : packed(panel, k),
                             in_place ? columns_ : width, c.from(row, column),
                             write == Write::kAdd || k > 0});
        }
      }
    }
  }

  // c (+)= the transpose of `a`, [depth, rows], times these weights, which must be packed.
  void multiply_transposed(int64_t rows, Rows<const T> a, Rows<T> c, bool accumulate) const {
    for (int64_t panel = 0; panel < panels_.count(); ++panel) {
      kernels_.multiply({rows,
                         real_columns(panel),
                         depth_,
                         {a.data, 1},
                         a.stride,
                         packed(panel, 0),
                         panels_.width(panel),
                         c.from(0, panels_.first_column(panel)),
                         accumulate});
    }
  }

 private:
  // Rows of the source that are read side by side: few enough for the prefetcher to follow.
  static constexpr int64_t kStreamedDepth = 16;

  bool reads_by_dots() const { return form_.transposed && form_.packing == Packing::kNone; }

  void pack_block(int64_t panel, int64_t k, int64_t depth) const {
    const int64_t column = panels_.first_column(panel), columns = real_columns(panel);
    if (form_.transposed) {
      kernels_.pack_transposed(source_.from(column, k), depth, columns, packed(panel, k));
    } else {
      kernels_.pack(source_.from(k, column), depth, columns, packed(panel, k));
    }
  }

  // Rows read in place run over into the next ones, so the last few are packed in any case.
  int64_t first_packed() const {
    return form_.packing == Packing::kNone ? std::max<int64_t>(0, depth_ - kStreamedDepth) : 0;
  }

  T* packed(int64_t panel, int64_t k) const {
    if (form_.packing == Packing::kBlocks) return memory_;
    const int64_t skipped = first_packed();
    return memory_ + panels_.first_column(panel) * (depth_ - skipped) +
           (k - skipped) * panels_.width(panel);
  }

  int64_t real_columns(int64_t panel) const {
    return std::min(panels_.width(panel), columns_ - panels_.first_column(panel));
  }

  const Kernels<T>& kernels_;
  Panels panels_;
  Rows<const T> source_;
  Form form_;
  int64_t depth_, columns_;
  T* memory_;
};

}  // namespace pyopinion::cpu
