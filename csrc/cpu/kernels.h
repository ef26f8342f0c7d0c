// The leaf kernels that are compiled once per instruction set, as a table of function pointers.
// Everything that plans, allocates or threads is compiled once, and calls through this table.
#pragma once

#include <cstdint>

#include "csrc/cells.h"

namespace pyopinion::cpu {

// Rows of a matrix, each contiguous. Row i starts at data + (index ? index[i] : i) * stride.
template <class T>
struct Rows {
  T* data = nullptr;
  int64_t stride = 0;
  const int64_t* index = nullptr;

  PYOPINION_INLINE int64_t offset(int64_t row) const { return (index ? index[row] : row) * stride; }
  PYOPINION_INLINE T* operator[](int64_t row) const { return data + offset(row); }
  PYOPINION_INLINE operator Rows<const T>() const { return {data, stride, index}; }

  // The part from this row and column on. Absent rows stay absent.
  PYOPINION_INLINE Rows from(int64_t row, int64_t column = 0) const {
    if (!data) return {};
    if (index) return {data + column, stride, index + row};
    return {data + row * stride + column, stride, nullptr};
  }
};

// c[i][j] (+)= sum over k of a[i][k * a_step] * b[k * b_step + j], for one panel of columns.
// Rows of b are read in whole vectors, so they must be padded.
template <class T>
struct PanelProduct {
  int64_t rows, columns, depth;
  Rows<const T> a;
  int64_t a_step;
  const T* b;
  int64_t b_step;
  Rows<T> c;
  bool accumulate;
};

// One time step of `rows` sequences, over the hidden units [first_unit, end_unit). Gates lie side
// by side in a row, `hidden` apart. A row of `state` holds planes `plane` apart, padded to whole
// vectors: what the recurrent product reads or writes, the mask, then the cell's own state.
template <class T>
struct Step {
  int64_t rows, hidden, first_unit, end_unit, plane;
  Rows<T> state;
  bool masked;
};
enum Plane { kVisiblePlane, kMaskPlane, kFirstCellPlane };

template <class T>
struct ForwardStep : Step<T> {
  Rows<const T> x, r;
  const T *x_bias, *r_bias;  // both or neither
  Rows<T> output;
  Rows<T> output_copy, saved;  // optional
};

template <class T>
struct BackwardStep : Step<T> {
  Rows<const T> saved;
  Rows<const T> d_output;  // optional
  Rows<T> dx, dr;          // dr is written only by a cell with a split gradient
};

template <class T>
struct Kernels {
  int lanes;          // elements in a vector
  int panel_vectors;  // the widest panel that `multiply` takes
  void (*multiply)(const PanelProduct<T>&);
  // c[i][j] = dot(a[i], b[j]): a product with weights as torch stores them, for a few rows.
  void (*dot)(int64_t rows, int64_t columns, int64_t depth, Rows<const T> a, Rows<const T> b,
              Rows<T> c);
  // panel[k][j] = source[k][j], or source[j][k]; each panel row is padded with zeros to vectors.
  void (*pack)(Rows<const T> source, int64_t depth, int64_t columns, T* panel);
  void (*pack_transposed)(Rows<const T> source, int64_t depth, int64_t columns, T* panel);
  void (*forward[kCellKinds])(const ForwardStep<T>&);
  void (*backward[kCellKinds])(const BackwardStep<T>&);
};

struct InstructionSet {
  const char* name;
  Kernels<float> float32;
  Kernels<double> float64;
  // Runs independent multiply-adds on registers, and returns how many float32 operations it did.
  double (*burn)(int64_t rounds);
};

namespace baseline {
extern const InstructionSet kInstructionSet;
}
namespace avx2 {
extern const InstructionSet kInstructionSet;
}
namespace avx512 {
extern const InstructionSet kInstructionSet;
}

}  // namespace pyopinion::cpu
