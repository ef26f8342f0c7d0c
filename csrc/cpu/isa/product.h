// The register-tiled product, and the packing of its right-hand side into panels.
#pragma once

#include "csrc/cpu/isa/simd.h"
#include "csrc/cpu/kernels.h"

namespace pyopinion::cpu::PYOPINION_ISA {

// A block's sums, one row of the panel and one element of `a` must fit the registers.
constexpr int kPanelVectors = kRegisters / 8;
constexpr int block_rows(int vectors) { return vectors == kPanelVectors ? 6 : 8; }

template <class T, int BlockRows, int Vectors>
void multiply_block(const PanelProduct<T>& product, int64_t first_row) {
  // Few sums would wait on each other's latency, so they are split over alternate k.
  constexpr int kChains = BlockRows * Vectors <= 2 ? 4 : BlockRows * Vectors <= 6 ? 2 : 1;
  Vector<T> sums[kChains][BlockRows][Vectors] = {};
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
    PYOPINION_UNROLL
    for (int row = 0; row < BlockRows; ++row) {
      PYOPINION_UNROLL
      for (int v = 0; v < Vectors; ++v) sums[chain][row][v] += weights[v] * a[row][a_offset];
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

  const int last_lanes = product.columns - (Vectors - 1) * kLanes<T>;
  const bool accumulate = product.accumulate;
  const Rows<T> c = product.c;
  PYOPINION_UNROLL
  for (int row = 0; row < BlockRows; ++row) {
    T* const target = c[first_row + row];
    PYOPINION_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      Vector<T> sum = sums[0][row][v];
      PYOPINION_UNROLL
      for (int chain = 1; chain < kChains; ++chain) sum += sums[chain][row][v];
      T* const place = target + v * kLanes<T>;
      if (v + 1 < Vectors || last_lanes == kLanes<T>) {
        store(place, accumulate ? sum + load(place) : sum);
      } else {
        store(place, accumulate ? sum + load(place, last_lanes) : sum, last_lanes);
      }
    }
  }
}

template <class T, int Vectors, int... Row>
void multiply_rows(const PanelProduct<T>& product, std::integer_sequence<int, Row...>) {
  using Block = void (*)(const PanelProduct<T>&, int64_t);
  static constexpr Block kBlocks[] = {multiply_block<T, Row + 1, Vectors>...};
  constexpr int kMost = sizeof...(Row);
  for (int64_t row = 0; row < product.rows;) {
    const int64_t left = product.rows - row;
    // The last two blocks share their rows evenly: a very short block is bound by its loads.
    const int64_t rows = left <= kMost ? left : least(kMost, (left + 1) / 2);
    kBlocks[rows - 1](product, row);
    row += rows;
  }
}

template <class T, int Vectors = kPanelVectors>
void multiply(const PanelProduct<T>& product) {
  if constexpr (Vectors > 1) {
    if (product.columns <= (Vectors - 1) * kLanes<T>) return multiply<T, Vectors - 1>(product);
  }
  multiply_rows<T, Vectors>(product, std::make_integer_sequence<int, block_rows(Vectors)>{});
}

template <class T>
void pack(Rows<const T> source, int64_t depth, int64_t columns, T* panel) {
  for (int64_t k = 0; k < depth; ++k) {
    const T* const row = source[k];
    for_each_vector<T>(0, columns, [&](int64_t column, auto lanes) PYOPINION_INLINE_LAMBDA {
      store(panel, lanes.get(row + column));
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

template <class T>
void pack_transposed(Rows<const T> source, int64_t depth, int64_t columns, T* panel) {
  constexpr int kSide = kLanes<T>;
  const int64_t width = (columns + kSide - 1) / kSide * kSide;
  for (int64_t column = 0; column < columns; column += kSide) {
    const T* const corner = source[column];
    const int64_t present = columns - column;
    for_each_vector<T>(0, depth, [&](int64_t k, auto lanes) PYOPINION_INLINE_LAMBDA {
      Vector<T> square[kSide];
      PYOPINION_UNROLL
      for (int row = 0; row < kSide; ++row) {
        square[row] = row < present ? lanes.get(corner + row * source.stride + k) : Vector<T>{};
      }
      transpose<T>(square);
      PYOPINION_UNROLL
      for (int row = 0; row < kSide; ++row) {
        if (std::is_same_v<decltype(lanes), Whole> || k + row < depth) {
          store(panel + (k + row) * width + column, square[row]);
        }
      }
    });
  }
}

}  // namespace pyopinion::cpu::PYOPINION_ISA
