// Whole matrix products, blocked for the caches and shared among a team.
#pragma once

#include <algorithm>

#include "csrc/cpu/kernels.h"
#include "csrc/cpu/scratch.h"
#include "csrc/cpu/team.h"

namespace pyopinion::cpu {

constexpr int64_t kRowsWorthPacking = 32;  // from here on, packing saves more than it costs
constexpr int64_t kRowsWorthAThread = 24;  // with fewer each, threads share a product by columns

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
  int64_t padded_columns() const { return vectors_ * lanes_; }
  int64_t first_column(int64_t panel) const {
    return (panel * narrow_ + std::min(panel, wide_panels_)) * lanes_;
  }
  int64_t width(int64_t panel) const { return (narrow_ + (panel < wide_panels_)) * lanes_; }

 private:
  int64_t lanes_, vectors_, count_, narrow_, wide_panels_;
};

// The right-hand side of a product, [depth, columns]. It is packed anew in every call, because an
// edit through .data or NumPy leaves no trace by which a cache could know that it is stale.
template <class T>
class Weights {
 public:
  // A block of `a` and a panel of weights stay in L2 together.
  static constexpr int64_t kBlockRows = 144, kBlockDepth = 2048 / sizeof(T);

  enum class Source { kPlain, kTransposed, kTransposedUnpacked };

  // `memory` holds packed_size(...) elements, unless the source is left unpacked.
  Weights(const Kernels<T>& kernels, const T* source, Source form, int64_t depth, int64_t columns,
          T* memory)
      : kernels_(kernels),
        panels_(kernels, columns),
        source_{source, form == Source::kPlain ? columns : depth},
        form_(form),
        depth_(depth),
        columns_(columns),
        packed_(memory) {}

  static int64_t packed_size(const Kernels<T>& kernels, int64_t depth, int64_t columns) {
    return depth * round_up(columns, kernels.lanes);
  }

  void pack(Team team) const {
    if (form_ == Source::kTransposedUnpacked) return;
    const Range mine = team.share(panels_.count());
    for (int64_t panel = mine.first; panel < mine.end; ++panel) {
      const int64_t column = panels_.first_column(panel);
      T* const target = packed_ + column * depth_;
      if (form_ == Source::kPlain) {
        kernels_.pack(source_.from(0, column), depth_, real_columns(panel), target);
      } else {
        kernels_.pack_transposed(source_.from(column), depth_, real_columns(panel), target);
      }
    }
  }

  // What becomes of the result. kPadded may write to the end of each row's last vector.
  enum class Write { kPadded, kExact, kAdd };

  // c = a times these weights. Each thread takes the columns that it packed.
  void multiply(Team team, int64_t rows, Rows<const T> a, Rows<T> c, Write write) const {
    const Range mine = team.share(panels_.count());
    if (form_ == Source::kTransposedUnpacked) {
      for (int64_t panel = mine.first; panel < mine.end; ++panel) {
        const int64_t column = panels_.first_column(panel);
        kernels_.dot(rows, real_columns(panel), depth_, a, source_.from(column), c.from(0, column));
      }
      return;
    }
    for (int64_t row = 0; row < rows; row += kBlockRows) {
      for (int64_t k = 0; k < depth_; k += kBlockDepth) {
        for (int64_t panel = mine.first; panel < mine.end; ++panel) {
          const int64_t column = panels_.first_column(panel), width = panels_.width(panel);
          kernels_.multiply({std::min(kBlockRows, rows - row),
                             write == Write::kPadded ? width : real_columns(panel),
                             std::min(kBlockDepth, depth_ - k), a.from(row, k), 1,
                             packed_ + column * depth_ + k * width, width, c.from(row, column),
                             write == Write::kAdd || k > 0});
        }
      }
    }
  }

 private:
  int64_t real_columns(int64_t panel) const {
    return std::min(panels_.width(panel), columns_ - panels_.first_column(panel));
  }

  const Kernels<T>& kernels_;
  Panels panels_;
  Rows<const T> source_;
  Source form_;
  int64_t depth_, columns_;
  T* packed_;
};

}  // namespace pyopinion::cpu
