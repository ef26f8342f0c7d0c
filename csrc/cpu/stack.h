// One call of a stack of layers. With L layers, D directions, G gates and H hidden units, shapes
// are those of pyopinion/nn/call.py. No two buffers alias, and optional ones are null.
#pragma once

#include <vector>

#include "csrc/cpu/kernels.h"
#include "csrc/cpu/layout.h"

namespace pyopinion::cpu {

struct CellShape {
  int gates, states;
  int saved;  // values a unit beside the output; none if the output is all that backward needs
  bool split_gradient;
};

inline CellShape shape_of(CellKind kind, bool masked) {
  return with_cell(kind, [&](auto cell) {
    using Cell = decltype(cell);
    const int saved = Cell::kSavesOnlyH && !masked ? 0 : Cell::kSaved;
    return CellShape{Cell::kGates, Cell::kStates, saved, Cell::kSplitGradient};
  });
}

// The parameters of one direction of one layer, or their gradients.
template <class T>
struct Parameters {
  T *w_ih, *w_hh, *b_ih, *b_hh;
};

// `saved` opens with the number of parts that forward used, since backward may get other threads.
constexpr int64_t kSavedHeader = 16;  // elements: a cache line or two
constexpr int kMostThreads = 1024;

template <class T>
struct Layers {
  const Kernels<T>& kernels;
  CellKind kind;
  CellShape cell;
  int layers, directions;
  int64_t features, hidden;
  bool projected = false;
  Matrices matrices = Matrices::kPlain;
  std::vector<Parameters<const T>> parameters = {};  // [L * D]

  const Parameters<const T>& of(int layer, int direction) const {
    return parameters[layer * directions + direction];
  }
  bool frozen() const { return matrices == Matrices::kFrozen; }
  int64_t gate_width() const { return cell.gates * hidden; }
  int64_t output_width() const { return directions * hidden; }
  bool projects(int layer) const { return layer > 0 || !projected; }
  // Columns of the layer's w_ih, or 0 if it is not read.
  int64_t input_width(int layer) const {
    return layer > 0 ? output_width() : projected ? 0 : features;
  }
  int64_t widest_input() const { return std::max(input_width(0), input_width(layers - 1)); }
};

template <class T>
struct Stack : Layers<T> {
  using Layers<T>::cell, Layers<T>::hidden, Layers<T>::output_width;

  Stack(Layers<T> weights, const Layout& layout, Scratch& scratch, int threads)
      : Layers<T>(std::move(weights)),
        layout(&layout),
        scratch(scratch),
        threads(std::clamp(threads, 1, kMostThreads)),
        batch(layout.batch()) {}

  const Layout* layout;
  Scratch& scratch;
  int threads;
  int64_t batch;            // the caller's, of which the layout may be a part
  Rows<const T> input;      // by token
  const T* mask = nullptr;  // [L * D, batch, H], optional

  // Where a sequence's vector starts in a tensor of states, [L * D, batch, H].
  int64_t state_offset(int scan, int64_t rank) const {
    return (scan * batch + layout->sequence(rank)) * hidden;
  }

  // What forward keeps of each layer: its output by token, then its initial states by rank as
  // further rows, then each direction's saved values by token.
  int64_t saved_per_layer() const {
    return (layout->tokens() * (1 + cell.saved) + layout->batch()) * output_width();
  }
  int64_t saved_size() const { return kSavedHeader + this->layers * saved_per_layer(); }
  template <class Saved>
  Rows<Saved> saved_output(Saved* saved, int layer) const {
    return {saved ? saved + layer * saved_per_layer() : nullptr, output_width()};
  }
  template <class Saved>
  Rows<Saved> saved_values(Saved* saved, int layer, int direction) const {
    if (!saved || !cell.saved) return {};
    const int64_t width = cell.saved * hidden;
    Saved* const values = saved_output(saved, layer)[layout->tokens() + layout->batch()];
    return {values + direction * layout->tokens() * width, width};
  }
};

template <class T>
struct ForwardBuffers {
  const T* initial[2];     // h0 and c0, optional
  T* final[2];             // h_n, and the LSTM's c_n
  T* saved;                // [kSavedHeader + L * saved_per_layer], optional
  Rows<T> output = {};     // by token; set by run_forward
  bool backwards = false;  // likewise: the order of reading weights, which changes no result
};

template <class T>
struct BackwardBuffers {
  const T* saved;
  Rows<const T> d_output;                   // by token, optional
  const T* d_final[2];                      // optional
  T* d_initial[2];                          // optional
  std::vector<Parameters<T>> d_parameters;  // [L * D], or empty
  Rows<T> d_input = {};                     // by token; set by run_backward
  // Optional, for one layer and direction without d_parameters: the gradients of the input terms
  // and, if they differ, the recurrent terms, by token.
  Rows<T> dx = {}, dr = {};
  // Optional, if forward used one part: where the matrices' gradients go in the end.
  std::vector<Parameters<Half>> halves = {};
};

// `output` and the optional `d_input` are contiguous, in the caller's layout.
template <class T>
void run_forward(const Stack<T>& stack, T* output, ForwardBuffers<T> buffers);

template <class T>
void run_backward(const Stack<T>& stack, T* d_input, BackwardBuffers<T> buffers);

}  // namespace pyopinion::cpu
