// The register-tiled product, and the packing of its right-hand side into panels. Both are written
// once for every format of numbers: Plain here, and those of bfloat16.cpp and int8.cpp.
#pragma once

#include "csrc/cpu/isa/simd.h"
#include "csrc/cpu/kernels.h"

namespace pyopinion::cpu::PYOPINION_ISA {

// A format says how values that follow each other in depth make a word, and how words multiply.
template <class T>
struct Plain {
  using Word = T;
  using Sum = Vector<T>;
  static constexpr int kGroup = 1;  // values in a word

  static PYOPINION_INLINE Sum add_product(Sum sum, Vector<T> weights, const T* word) {
    return sum + weights * *word;
  }
  // The words of a row's next values, of which `count` exist.
  static PYOPINION_INLINE Vector<T> along(const T* values, int64_t count) {
    return count >= kLanes<T> ? load(values) : load(values, count);
  }
  // The words of the same columns in successive rows.
  static PYOPINION_INLINE Vector<T> across(const Vector<T> (&rows)[kGroup]) { return rows[0]; }
};

// A narrow word is no float, and no arithmetic may touch it as one.
PYOPINION_INLINE Vector<int32_t> in_every_lane(const float* word) {
  int32_t bits;
  __builtin_memcpy(&bits, word, sizeof bits);
  return bits - Vector<int32_t>{};
}

// A block's sums, one row of the panel and one element of `a` must fit the registers.
constexpr int kPanelVectors = kRegisters / 8;
constexpr int kBytesAhead = 2048;  // 1 KB to 4 KB timed alike on Zen 5
constexpr int block_rows(int vectors) { return vectors == kPanelVectors ? 6 : 8; }

template <class Format, int BlockRows, int Vectors, class T = typename Format::Word>
void multiply_block(const PanelProduct<T>& product, int64_t first_row) {
  using Sum = typename Format::Sum;
  // Few sums would wait on each other's latency, so they are split over alternate k.
  constexpr int kChains = BlockRows * Vectors <= 2 ? 4 : BlockRows * Vectors <= 6 ? 2 : 1;
  Sum sums[kChains][BlockRows][Vectors] = {};
  const T* a[BlockRows];
  PYOPINION_UNROLL
  for (int row = 0; row < BlockRows; ++row) a[row] = product.a[first_row + row];

  const int64_t a_step = product.a_step, b_step = product.b_step;
  int64_t a_offset = 0;
  const T* b = product.b;
  const auto advance = [&](int chain) PYOPINION_INLINE_LAMBDA {
    Vector<T> weights[Vectors];
    PYOPINION_UNROLL
    for (int v = 0; v < Vectors; ++v) weights[v] = load(b + v * kLanes<T>);
    // A thin block waits for its weights, and the processor's own prefetch stops at every page.
    if constexpr (BlockRows <= 3) {
      PYOPINION_UNROLL
      for (int byte = 0; byte < Vectors * kVectorBytes; byte += 64)
        __builtin_prefetch(reinterpret_cast<const char*>(b) + kBytesAhead + byte);
    }
    PYOPINION_UNROLL
    for (int row = 0; row < BlockRows; ++row) {
      PYOPINION_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        Sum& sum = sums[chain][row][v];
        sum = Format::add_product(sum, weights[v], a[row] + a_offset);
      }
    }
    a_offset += a_step;
    b += b_step;
  };
  int64_t left = product.depth;
  for (; left >= kChains; left -= kChains) {
    PYOPINION_UNROLL
    for (int chain = 0; chain < kChains; ++chain) advance(chain);
  }
  if constexpr (kChains > 1) {
    for (; left > 0; --left) advance(0);
  }

  const Rows<T> c = product.c;
  const Scales scales = product.scales;
  const auto finish = [&](bool accumulate, auto last_lanes) PYOPINION_INLINE_LAMBDA {
    PYOPINION_UNROLL
    for (int row = 0; row < BlockRows; ++row) {
      T* const target = c[first_row + row];
      constexpr bool kScaled = std::is_integral_v<ElementOf<Sum>>;
      const RowScale own = kScaled ? scales.rows[first_row + row] : RowScale{};
      [[maybe_unused]] const float step = own.step, zero = own.zero;
      PYOPINION_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        Sum total = sums[0][row][v];
        PYOPINION_UNROLL
        for (int chain = 1; chain < kChains; ++chain) total += sums[chain][row][v];
        Vector<T> sum = __builtin_convertvector(total, Vector<T>);
        if constexpr (kScaled) {
          if (!accumulate) sum -= zero * load(scales.column_sums + v * kLanes<T>);
          sum *= step * load(scales.column_steps + v * kLanes<T>);
        }
        const auto put = [&](auto lanes) PYOPINION_INLINE_LAMBDA {
          T* const place = target + v * kLanes<T>;
          lanes.put(place, accumulate ? sum + lanes.get(place) : sum);
        };
        v + 1 < Vectors ? put(Whole{}) : put(last_lanes);
      }
    }
  };
  // Tests in there would take a tenth of a shallow product's time, so the usual case has none.
  const int last_lanes = product.columns - (Vectors - 1) * kLanes<T>;
  if (last_lanes == kLanes<T> && !product.accumulate) return finish(false, Whole{});
  finish(product.accumulate, Partial{last_lanes});
}

template <class Format, int Vectors, class T, int... Row>
void multiply_rows(const PanelProduct<T>& product, std::integer_sequence<int, Row...>) {
  using Block = void (*)(const PanelProduct<T>&, int64_t);
  static constexpr Block kBlocks[] = {multiply_block<Format, Row + 1, Vectors>...};
  constexpr int kMost = sizeof...(Row);
  for (int64_t row = 0; row < product.rows;) {
    const int64_t left = product.rows - row;
    // The last two blocks share their rows evenly: a very short block is bound by its loads.
    const int64_t rows = left <= kMost ? left : least(kMost, (left + 1) / 2);
    kBlocks[rows - 1](product, row);
    row += rows;
  }
}

template <class Format, int Vectors = kPanelVectors, class T = typename Format::Word>
void multiply(const PanelProduct<T>& product) {
  if constexpr (Vectors > 1) {
    if (product.columns <= (Vectors - 1) * kLanes<T>) return multiply<Format, Vectors - 1>(product);
  }
  // Two blocks of four rows would need the weights faster than L3 gives them, and then not at
  // all. One block of eight, on each half of the panel in turn, asks evenly.
  if constexpr (Vectors == 4) {
    if (product.rows == 7 || product.rows == 8) {
      constexpr int kHalf = 2 * kLanes<T>;
      PanelProduct<T> half = product;
      half.columns = kHalf;
      multiply<Format, 2>(half);
      half.columns = product.columns - kHalf;
      half.b += kHalf;
      half.c = half.c.from(0, kHalf);
      if (half.scales.rows) half.scales.column_steps += kHalf, half.scales.column_sums += kHalf;
      return multiply<Format, 2>(half);
    }
  }
  multiply_rows<Format, Vectors>(product, std::make_integer_sequence<int, block_rows(Vectors)>{});
}

template <class Format, class T = typename Format::Word>
void pack(Rows<const T> source, int64_t depth, int64_t columns, T* panel) {
  for (int64_t k = 0; k < depth; k += Format::kGroup) {
    const T* rows[Format::kGroup];
    for (int row = 0; row < Format::kGroup; ++row) rows[row] = source[least(k + row, depth - 1)];
    for_each_vector<T>(0, columns, [&](int64_t column, auto lanes) PYOPINION_INLINE_LAMBDA {
      Vector<T> values[Format::kGroup];
      for (int row = 0; row < Format::kGroup; ++row) {
        values[row] = k + row < depth ? lanes.get(rows[row] + column) : Vector<T>{};
      }
      store(panel, Format::across(values));
      panel += kLanes<T>;
    });
  }
}

template <class T>
PYOPINION_INLINE void transpose(Vector<T> (&square)[kLanes<T>]) {
  constexpr int kSide = kLanes<T>;
  PYOPINION_UNROLL
  for (int round = 1; round < kSide; round *= 2) {
    Vector<T> next[kSide];
    PYOPINION_UNROLL
    for (int pair = 0; pair < kSide / 2; ++pair) {
      next[pair] = every_other<0>(square[2 * pair], square[2 * pair + 1]);
      next[pair + kSide / 2] = every_other<1>(square[2 * pair], square[2 * pair + 1]);
    }
    PYOPINION_UNROLL
    for (int row = 0; row < kSide; ++row) square[row] = next[row];
  }
}

template <class Format, class T = typename Format::Word>
void pack_transposed(Rows<const T> source, int64_t depth, int64_t columns, T* panel) {
  constexpr int kSide = kLanes<T>, kGroup = Format::kGroup, kValues = kSide * kGroup;
  const int64_t width = (columns + kSide - 1) / kSide * kSide;
  for (int64_t column = 0; column < columns; column += kSide) {
    const T* const corner = source[column];
    const int64_t present = columns - column;
    const auto pack_square = [&](int64_t k, int64_t count) PYOPINION_INLINE_LAMBDA {
      Vector<T> square[kSide];
      PYOPINION_UNROLL
      for (int row = 0; row < kSide; ++row) {
        square[row] =
            row < present ? Format::along(corner + row * source.stride + k, count) : Vector<T>{};
      }
      transpose<T>(square);
      PYOPINION_UNROLL
      for (int row = 0; row < kSide; ++row) {
        if (row * kGroup < count) store(panel + (k / kGroup + row) * width + column, square[row]);
      }
    };
    int64_t k = 0;
    for (; k + kValues <= depth; k += kValues) pack_square(k, kValues);
    if (k < depth) pack_square(k, depth - k);
  }
}

template <class T>
constexpr Product<T> kPlainProduct = {
    "plain", 1, multiply<Plain<T>>, pack<Plain<T>>, pack_transposed<Plain<T>>, nullptr, nullptr};

}  // namespace pyopinion::cpu::PYOPINION_ISA
