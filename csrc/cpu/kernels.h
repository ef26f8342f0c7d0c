// The leaf kernels that are compiled once per instruction set, as a table of function pointers.
// Everything that plans, allocates or threads is compiled once, and calls through this table.
#pragma once

#include <cstdint>

#include "csrc/cells.h"

namespace pyopinion::cpu {

using Half = uint16_t;  // an element of a bfloat16 tensor

// What pointers to w_ih and w_hh really point at.
enum class Matrices { kPlain, kHalves, kFrozen };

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

// In int8, a level of a row of `a` stands for (level - zero) * step, and one of a column of
// weights for level * step.
struct RowScale {
  float step, zero;
};
struct Scales {
  const RowScale* rows;
  const float *column_steps, *column_sums;  // padded to whole vectors; the sums are of levels
};

// c[i][j] (+)= sum over k of a[i][k * a_step] * b[k * b_step + j], for one panel of columns.
// Rows of b are read in whole vectors, so they must be padded. In a narrow product each element of
// a and b is a word of several values, and `depth` counts words.
template <class T>
struct PanelProduct {
  int64_t rows, columns, depth;
  Rows<const T> a;
  int64_t a_step;
  const T* b;
  int64_t b_step;
  Rows<T> c;
  bool accumulate;
  Scales scales = {};  // for int8, which removes the zeros' share unless it accumulates
};

// The functions of one way to multiply. Their depths count values.
template <class T>
struct Product {
  const char* name;
  int group;  // values in a word: 1, or 2 for bfloat16 and 4 for int8
  void (*multiply)(const PanelProduct<T>&);
  // panel[k][j] = source[k][j], or source[j][k]; each panel row is padded with zeros to vectors.
  // int8 has neither: see frozen.h.
  void (*pack)(Rows<const T> source, int64_t depth, int64_t columns, T* panel);
  void (*pack_transposed)(Rows<const T> source, int64_t depth, int64_t columns, T* panel);
  // Makes words of a narrow product's left-hand side, in rows that are padded to whole vectors.
  void (*round_rows)(Rows<const T> source, int64_t rows, int64_t depth, Rows<T> words, RowScale*);
  // For int8: whether so many of a row's values round to 0 that it needs a wider product.
  bool (*loses_too_much)(const T* values, int64_t depth, RowScale);

  int64_t words(int64_t depth) const { return (depth + group - 1) >> group / 2; }
  bool is_narrow() const { return group > 1; }
  bool is_scaled() const { return group == 4; }
};

// One time step of `rows` sequences, over the hidden units [first_unit, end_unit). Gates lie side
// by side in a row, `hidden` apart. A row of `state` holds planes `plane` apart, padded to whole
// vectors: two for the recurrent product, the mask, then the cell's own state. Forward writes the
// two in turn, so that a thread can begin a step's cells while another is still in its product.
template <class T>
struct Step {
  int64_t rows, hidden, first_unit, end_unit, plane;
  Rows<T> state;
  bool masked;
};
enum Plane { kVisiblePlane, kOtherVisiblePlane, kMaskPlane, kFirstCellPlane };

template <class T>
struct ForwardStep : Step<T> {
  Rows<const T> x, r;
  const T *x_bias, *r_bias;  // both or neither
  Rows<T> output;
  Rows<T> output_copy, saved;  // optional
  int visible_plane;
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
  Product<T> plain;
  Product<T> product;  // for packed weights: the same, unless instruction_sets.h has narrowed it
  Product<T> wider;    // for the rows of a first layer's input that int8 cannot hold
  // c[i][j] = dot(a[i], b[j]): a product with weights as torch stores them, for a few rows.
  void (*dot)(int64_t rows, int64_t columns, int64_t depth, Rows<const T> a, Rows<const T> b,
              Rows<T> c);
  void (*widen)(Rows<const Half> source, int64_t rows, int64_t columns, Rows<T> target);
  void (*halve)(const T* values, int64_t count, Half* halves);
  void (*forward[kCellKinds])(const ForwardStep<T>&);
  void (*backward[kCellKinds])(const BackwardStep<T>&);
};

struct InstructionSet {
  const char* name;
  Kernels<float> float32;
  Kernels<double> float64;
  Kernels<float> rough;  // with the activations that go with narrow products
  // Runs independent multiply-adds on registers, and returns how many float32 operations it did.
  double (*burn)(int64_t rounds);
};

}  // namespace pyopinion::cpu
