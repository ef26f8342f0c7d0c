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
  int64_t holding(int64_t column) const {
    const int64_t vector = column / lanes_, in_wide = wide_panels_ * (narrow_ + 1);
    return vector < in_wide ? vector / (narrow_ + 1) : (vector - wide_panels_) / narrow_;
  }

 private:
  int64_t lanes_, vectors_, count_, narrow_, wide_panels_;
};

enum class Packing {
  kNone,    // read in place
  kBlocks,  // each product packs a block just before using it, so no whole copy is made
  kWhole,   // once, before the first product
  kFrozen,  // the source is what kWhole made of it: see frozen.h
};

struct Form {
  bool transposed;  // the source is [columns, depth], as forward meets torch's weights
  Packing packing;
  bool has_wider = false;  // frozen int8 weights are followed by a copy for the wider product
};

// What becomes of a product. kPadded may write to the end of each row's last vector.
enum class Write { kPadded, kExact, kAdd };

// A thread's part of a product: the same range in each of `gates` blocks of columns.
struct Columns {
  Range range;
  int64_t gates = 1, gate_stride = 0;

  Range of(int64_t gate) const {
    return {range.first + gate * gate_stride, range.end + gate * gate_stride};
  }
};

// A thread's own memory for products.
template <class T>
struct Room {
  Rows<T> words;  // a block of rows of a narrow product's left-hand side
  RowScale* scales;
  T* widened;  // a panel's worth of the source, if that holds Halves
};

// The right-hand side of a product, [depth, columns]. Unless frozen, it is packed anew in every
// call: an edit through .data or NumPy leaves no trace by which a cache could know that it is
// stale.
template <class T>
class Weights {
 public:
  // A block of `a` and a panel of weights stay in L2 together: 288 KB and at most 128 KB.
  static constexpr int64_t kBlockRows = 144, kBlockWords = 2048 / sizeof(T);

  // `memory` holds memory_size(...) elements.
  Weights(const Kernels<T>& kernels, const T* source, Form form, int64_t depth, int64_t columns,
          T* memory, Room<T> room = {})
      : kernels_(kernels),
        product_(&product_for(kernels, form)),
        panels_(kernels, columns),
        source_{source, form.transposed ? depth : columns},
        form_(form),
        depth_(depth),
        words_(product_->words(depth)),
        columns_(columns),
        memory_(form.packing == Packing::kFrozen ? const_cast<T*>(source) : memory),
        room_(room) {}

  // The same from rows that are not evenly spaced, which must be packed and not transposed.
  Weights(const Kernels<T>& kernels, Rows<const T> source, int64_t depth, int64_t columns,
          T* memory)
      : Weights(kernels, source.data, Form{false, Packing::kWhole}, depth, columns, memory) {
    source_ = source;
  }

  // Weights that are read in place keep their precision.
  static const Product<T>& product_for(const Kernels<T>& kernels, Form form) {
    return form.packing == Packing::kNone ? kernels.plain : kernels.product;
  }

  // In int8, the panels are followed by a row of column steps, a row of column sums, and a
  // vector that starts with the largest weight.
  static int64_t memory_size(const Kernels<T>& kernels, Form form, int64_t depth, int64_t columns) {
    const int64_t padded = round_up(columns, kernels.lanes), words = kernels.product.words(depth);
    switch (form.packing) {
      case Packing::kWhole:
        return words * padded + (kernels.product.is_scaled() ? 2 * padded + kernels.lanes : 0);
      case Packing::kBlocks:
        return std::min(words, kBlockWords) *
               std::min<int64_t>(padded, kernels.panel_vectors * kernels.lanes);
      case Packing::kNone:
        return form.transposed ? 0 : std::min(depth, kStreamedDepth) * padded;
      default:
        return 0;
    }
  }

  static int64_t widened_size(const Kernels<T>& kernels, Form form, int64_t depth) {
    const int64_t most =
        form.transposed ? depth : std::min(depth, kBlockWords * kernels.product.group);
    return most * kernels.panel_vectors * kernels.lanes;
  }

  // Whole panels.
  Columns share(Team team) const {
    const Range mine = team.share(panels_.count());
    return {{panels_.first_column(mine.first), panels_.first_column(mine.end)}};
  }

  // Packs the panels that start in these columns.
  void pack(Columns columns) const {
    if (form_.packing == Packing::kBlocks || form_.packing == Packing::kFrozen || reads_by_dots())
      return;
    const int64_t words = form_.transposed ? words_ : kStreamedDepth;
    for (int64_t k = first_packed(); k < words_; k += words) {
      for_each_piece(columns, false, [&](int64_t panel, Range, Range asked) {
        if (panels_.first_column(panel) >= asked.first) pack_block(panel, k, words);
      });
    }
  }
  void pack(Team team) const { pack(share(team)); }

  // c = a times these weights, in every vector that the columns touch. A scan runs every other
  // step `backwards`, to start with the weights that its cache still holds.
  void multiply(Columns columns, int64_t rows, Rows<const T> a, Rows<T> c, Write write,
                bool backwards = false) const {
    if (reads_by_dots()) {
      return for_each_piece(columns, backwards, [&](int64_t, Range piece, Range) {
        kernels_.dot(rows, real(piece), depth_, a, source(piece.first, real(piece), 0, depth_),
                     c.from(0, piece.first));
      });
    }
    for (int64_t row = 0; row < rows; row += kBlockRows) {
      const int64_t count = std::min(kBlockRows, rows - row);
      const Rows<const T> words = rounded(count, a.from(row));
      if (form_.has_wider && multiply_by_kind(columns, count, a.from(row), c.from(row), write))
        continue;
      multiply_block(columns, count, words, c.from(row), write, backwards);
    }
  }

  // c (+)= the transpose of `a`, [words, rows], times these weights, which must be packed.
  void multiply_transposed(int64_t rows, Rows<const T> a, Rows<T> c, bool accumulate) const {
    for (int64_t panel = 0; panel < panels_.count(); ++panel) {
      product_->multiply({.rows = rows,
                          .columns = real(columns_of(panel)),
                          .depth = words_,
                          .a = {a.data, 1},
                          .a_step = a.stride,
                          .b = packed(panel, 0),
                          .b_step = panels_.width(panel),
                          .c = c.from(0, panels_.first_column(panel)),
                          .accumulate = accumulate});
    }
  }

 private:
  // Rows of the source that are read side by side: few enough for the prefetcher to follow.
  static constexpr int64_t kStreamedDepth = 16;
  // What one level may add to a gate unnoticed. Trained layers' outputs are full of values near 0,
  // but stay below this in the next layer; a voice encoder's mel energies go far above it.
  static constexpr float kHarmlessTerm = 1.0f / 64;

  bool reads_by_dots() const { return form_.transposed && form_.packing == Packing::kNone; }

  // Calls visit(panel, its whole vectors that the columns touch, the gate's columns), and gives no
  // vector twice.
  template <class Visit>
  void for_each_piece(Columns columns, bool backwards, Visit visit) const {
    const int64_t vector = -kernels_.lanes;  // as a mask
    const auto end_of = [&](int64_t gate) { return (columns.of(gate).end + ~vector) & vector; };
    for (int64_t turn = 0; turn < columns.gates && columns.range.size() > 0; ++turn) {
      const int64_t gate = backwards ? columns.gates - 1 - turn : turn, end = end_of(gate);
      const int64_t first = std::max(columns.of(gate).first & vector, gate ? end_of(gate - 1) : 0);
      if (first >= end) continue;
      const Range panels{panels_.holding(first), panels_.holding(end - 1) + 1};
      for (int64_t index = 0; index < panels.size(); ++index) {
        const int64_t panel = backwards ? panels.end - 1 - index : panels.first + index;
        const Range whole = columns_of(panel);
        visit(panel, Range{std::max(first, whole.first), std::min(end, whole.end)},
              columns.of(gate));
      }
    }
  }

  Rows<const T> source(int64_t row, int64_t rows, int64_t column, int64_t columns) const {
    if (!room_.widened) return source_.from(row, column);
    const Rows<const Half> halves{reinterpret_cast<const Half*>(source_.data), source_.stride};
    kernels_.widen(halves.from(row, column), rows, columns, {room_.widened, columns});
    return {room_.widened, columns};
  }

  Rows<const T> rounded(int64_t rows, Rows<const T> a) const {
    if (!product_->is_narrow()) return a;
    product_->round_rows(a, rows, depth_, room_.words, room_.scales);
    return room_.words;
  }

  // If int8 loses too much of any of the rows just rounded, this multiplies those by the wider
  // copy, and the rest as usual.
  bool multiply_by_kind(Columns columns, int64_t rows, Rows<const T> a, Rows<T> c,
                        Write write) const {
    const int64_t size = memory_size(kernels_, {true, Packing::kWhole}, depth_, columns_);
    const T largest = memory_[size - kernels_.lanes];
    int64_t counts[2] = {}, sources[2][kBlockRows], targets[2][kBlockRows];
    for (int64_t row = 0; row < rows; ++row) {
      const RowScale scale = room_.scales[row];
      const bool kind =
          scale.step * largest > kHarmlessTerm && product_->loses_too_much(a[row], depth_, scale);
      sources[kind][counts[kind]] = a.offset(row);
      targets[kind][counts[kind]++] = c.offset(row);
    }
    if (counts[1] == 0) return false;
    Weights wider = *this;
    wider.product_ = &kernels_.wider;
    wider.words_ = kernels_.wider.words(depth_);
    wider.memory_ += size;
    for (const int kind : {0, 1}) {
      const Weights& weights = kind ? wider : *this;
      const Rows<const T> words = weights.rounded(counts[kind], {a.data, 1, sources[kind]});
      weights.multiply_block(columns, counts[kind], words, {c.data, 1, targets[kind]}, write,
                             false);
    }
    return true;
  }

  // `a` holds words.
  void multiply_block(Columns columns, int64_t rows, Rows<const T> a, Rows<T> c, Write write,
                      bool backwards) const {
    const int64_t padded = panels_.first_column(panels_.count());
    for (int64_t k = 0, words = 0; k < words_; k += words) {
      const bool in_place = k < first_packed();
      words = in_place ? std::min(kStreamedDepth, first_packed() - k)
                       : std::min(kBlockWords, words_ - k);
      for_each_piece(columns, backwards, [&](int64_t panel, Range piece, Range) {
        if (form_.packing == Packing::kBlocks) pack_block(panel, k, words);
        const int64_t skipped = piece.first - panels_.first_column(panel);
        const Rows<const T> b =
            in_place ? source(k, words, piece.first, piece.size())
                     : Rows<const T>{packed(panel, k) + skipped, panels_.width(panel)};
        PanelProduct<T> product{.rows = rows,
                                .columns = write == Write::kPadded ? piece.size() : real(piece),
                                .depth = words,
                                .a = a.from(0, k),
                                .a_step = 1,
                                .b = b.data,
                                .b_step = b.stride,
                                .c = c.from(0, piece.first),
                                .accumulate = write == Write::kAdd || k > 0};
        if (product_->is_scaled()) {
          const auto* steps =
              reinterpret_cast<const float*>(memory_ + words_ * padded) + piece.first;
          product.scales = {room_.scales, steps, steps + padded};
        }
        product_->multiply(product);
      });
    }
  }

  // From word `k` on, and at most so many words.
  void pack_block(int64_t panel, int64_t k, int64_t words) const {
    const int64_t column = panels_.first_column(panel), columns = real(columns_of(panel));
    const int64_t first = k * product_->group,
                  depth = std::min(words * product_->group, depth_ - first);
    if (form_.transposed && room_.widened && product_->is_narrow() && depth_ % 2 == 0) {
      const Rows<const T> pairs{source_.data, words_};  // Halves in pairs are words already
      kernels_.plain.pack_transposed(pairs.from(column, k), depth / 2, columns, packed(panel, k));
    } else if (form_.transposed) {
      product_->pack_transposed(source(column, columns, first, depth), depth, columns,
                                packed(panel, k));
    } else {
      product_->pack(source(first, depth, column, columns), depth, columns, packed(panel, k));
    }
  }

  // Rows read in place run over into the next ones, so the last few are packed in any case.
  int64_t first_packed() const {
    return form_.packing == Packing::kNone ? std::max<int64_t>(0, depth_ - kStreamedDepth) : 0;
  }

  T* packed(int64_t panel, int64_t k) const {
    if (form_.packing == Packing::kBlocks) return memory_;
    const int64_t skipped = first_packed();
    return memory_ + panels_.first_column(panel) * (words_ - skipped) +
           (k - skipped) * panels_.width(panel);
  }

  Range columns_of(int64_t panel) const {
    return {panels_.first_column(panel), panels_.first_column(panel + 1)};
  }
  int64_t real(Range columns) const { return std::min(columns.end, columns_) - columns.first; }

  const Kernels<T>& kernels_;
  const Product<T>* product_;
  Panels panels_;
  Rows<const T> source_;
  Form form_;
  int64_t depth_, words_, columns_;
  T* memory_;
  Room<T> room_;
};

}  // namespace pyopinion::cpu
