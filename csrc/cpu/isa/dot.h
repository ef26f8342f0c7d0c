// A product that reads weights as torch stores them, for calls too short to repay packing.
#pragma once

#include "csrc/cpu/isa/simd.h"
#include "csrc/cpu/kernels.h"

namespace pyopinion::cpu::PYOPINION_ISA {

constexpr int kDotSums = kRegisters / 2;

// totals[i] = the sum of the lanes of sums[i]. Each round adds neighbouring lanes and halves the
// number of vectors.
template <class T, int Count>
PYOPINION_INLINE void add_lanes(Vector<T> (&sums)[Count], T* totals) {
  static_assert(Count % kLanes<T> == 0);
  PYOPINION_UNROLL
  for (int merged = 2; merged <= kLanes<T>; merged *= 2) {
    PYOPINION_UNROLL
    for (int pair = 0; pair < Count / 2; ++pair) {
      if (pair >= Count / merged) break;
      const Vector<T> a = sums[2 * pair], b = sums[2 * pair + 1];
      sums[pair] = every_other<0>(a, b) + every_other<1>(a, b);
    }
  }
  PYOPINION_UNROLL
  for (int v = 0; v < Count / kLanes<T>; ++v) store(totals + v * kLanes<T>, sums[v]);
}

// Rows and columns past the edge repeat the last one, and are not stored.
template <class T, int BlockRows>
void dot_block(int64_t rows, int64_t columns, int64_t depth, const Rows<const T>& a,
               const Rows<const T>& b, const Rows<T>& c) {
  constexpr int kColumns = kDotSums / BlockRows;
  const T* left[BlockRows];
  PYOPINION_UNROLL
  for (int row = 0; row < BlockRows; ++row) left[row] = a[least(row, rows - 1)];

  for (int64_t first = 0; first < columns; first += kColumns) {
    const T* right[kColumns];
    PYOPINION_UNROLL
    for (int column = 0; column < kColumns; ++column) {
      right[column] = b.data + least(first + column, columns - 1) * b.stride;
    }
    Vector<T> sums[kDotSums] = {};
    for_each_vector<T>(0, depth, [&](int64_t k, auto lanes) PYOPINION_INLINE_LAMBDA {
      Vector<T> inputs[BlockRows];
      PYOPINION_UNROLL
      for (int row = 0; row < BlockRows; ++row) inputs[row] = lanes.get(left[row] + k);
      PYOPINION_UNROLL
      for (int column = 0; column < kColumns; ++column) {
        const Vector<T> weights = lanes.get(right[column] + k);
        PYOPINION_UNROLL
        for (int row = 0; row < BlockRows; ++row) {
          sums[row * kColumns + column] += inputs[row] * weights;
        }
      }
    });
    T totals[kDotSums];
    add_lanes<T>(sums, totals);
    PYOPINION_UNROLL
    for (int row = 0; row < BlockRows; ++row) {
      if (row >= rows) break;
      T* const target = c[row] + first;
      if (first + kColumns <= columns) {
        __builtin_memcpy(target, totals + row * kColumns, kColumns * sizeof(T));
      } else {
        __builtin_memcpy(target, totals + row * kColumns, (columns - first) * sizeof(T));
      }
    }
  }
}

template <class T>
void dot(int64_t rows, int64_t columns, int64_t depth, Rows<const T> a, Rows<const T> b,
         Rows<T> c) {
  constexpr int kMost = kDotSums / 4;
  for (int64_t row = 0; row < rows; row += kMost) {
    const int64_t left = least(kMost, rows - row);
    const auto block = left == 1   ? dot_block<T, 1>
                       : left == 2 ? dot_block<T, 2>
                                   : dot_block<T, kMost>;
    block(left, columns, depth, a.from(row), b, c.from(row));
  }
}

}  // namespace pyopinion::cpu::PYOPINION_ISA
