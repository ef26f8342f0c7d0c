// The equations of each cell, for one hidden unit. V is a CUDA thread's scalar or a CPU vector of
// units; Math supplies sigmoid and tanh for it.
//
// forward   x[gate]  the input term, W_ih input + b_ih
//           r[gate]  the recurrent term, W_hh h + b_hh
//           state    in: before the step, out: after it; state[0] is h
//           saved    out: all that backward needs
// backward  d_state  in: gradient of the state after the step. Out: gradient of the state before
//                    it, by the direct path alone; the caller adds dr W_hh to that of h.
//           dx, dr   out: gradients of x and r, which are equal unless kSplitGradient
//
// kName is the cell's key in pyopinion/nn/cells.py. kStates is 1 or 2, and kSaved the length of
// `saved`. kSavesOnlyH says that `saved` is just the new h, which the output holds anyway.
#pragma once

#ifdef __CUDACC__
#define PYOPINION_INLINE __host__ __device__ __forceinline__
#else
#define PYOPINION_INLINE inline __attribute__((always_inline))
#endif

namespace pyopinion {

struct Relu {
  static constexpr const char* kName = "relu";
  static constexpr int kGates = 1, kStates = 1, kSaved = 1;
  static constexpr bool kSplitGradient = false, kSavesOnlyH = true;

  template <class Math, class V>
  static PYOPINION_INLINE void forward(const V* x, const V* r, V* state, V* saved) {
    const V sum = x[0] + r[0];
    state[0] = saved[0] = sum < 0 ? V{} : sum;  // NaN passes, as in torch
  }

  template <class Math, class V>
  static PYOPINION_INLINE void backward(const V* saved, V* d_state, V* dx, V* dr) {
    dx[0] = dr[0] = saved[0] <= 0 ? V{} : d_state[0];
    d_state[0] = V{};
  }
};

struct Tanh {
  static constexpr const char* kName = "tanh";
  static constexpr int kGates = 1, kStates = 1, kSaved = 1;
  static constexpr bool kSplitGradient = false, kSavesOnlyH = true;

  template <class Math, class V>
  static PYOPINION_INLINE void forward(const V* x, const V* r, V* state, V* saved) {
    state[0] = saved[0] = Math::tanh(x[0] + r[0]);
  }

  template <class Math, class V>
  static PYOPINION_INLINE void backward(const V* saved, V* d_state, V* dx, V* dr) {
    dx[0] = dr[0] = d_state[0] * (1 - saved[0] * saved[0]);
    d_state[0] = V{};
  }
};

// Tang, Qin and Liu's cell, gates i, f, g. It saves the four slopes of the new state.
struct Gated {
  static constexpr const char* kName = "gated";
  static constexpr int kGates = 3, kStates = 1, kSaved = 4;
  static constexpr bool kSplitGradient = false, kSavesOnlyH = false;

  template <class Math, class V>
  static PYOPINION_INLINE void forward(const V* x, const V* r, V* state, V* saved) {
    const V i = Math::sigmoid(x[0] + r[0]);
    const V f = Math::sigmoid(x[1] + r[1]);
    const V g = Math::tanh(x[2] + r[2]);
    const V h = Math::tanh(i * g + f * state[0]);
    const V slope = 1 - h * h;
    saved[0] = slope * g * i * (1 - i);
    saved[1] = slope * state[0] * f * (1 - f);
    saved[2] = slope * i * (1 - g * g);
    saved[3] = slope * f;
    state[0] = h;
  }

  template <class Math, class V>
  static PYOPINION_INLINE void backward(const V* saved, V* d_state, V* dx, V* dr) {
    for (int gate = 0; gate < kGates; ++gate) dx[gate] = dr[gate] = d_state[0] * saved[gate];
    d_state[0] = d_state[0] * saved[3];
  }
};

// Gates i, f, g, o; the state is h, c.
struct Lstm {
  static constexpr const char* kName = "lstm";
  static constexpr int kGates = 4, kStates = 2, kSaved = 5;
  static constexpr bool kSplitGradient = false, kSavesOnlyH = false;

  template <class Math, class V>
  static PYOPINION_INLINE void forward(const V* x, const V* r, V* state, V* saved) {
    const V i = saved[0] = Math::sigmoid(x[0] + r[0]);
    const V f = saved[1] = Math::sigmoid(x[1] + r[1]);
    const V g = saved[2] = Math::tanh(x[2] + r[2]);
    const V o = saved[3] = Math::sigmoid(x[3] + r[3]);
    const V c = saved[4] = state[1];
    state[1] = f * c + i * g;
    state[0] = o * Math::tanh(state[1]);
  }

  template <class Math, class V>
  static PYOPINION_INLINE void backward(const V* saved, V* d_state, V* dx, V* dr) {
    const V i = saved[0], f = saved[1], g = saved[2], o = saved[3], c = saved[4];
    const V squashed = Math::tanh(f * c + i * g);  // cheaper than a sixth saved value
    const V dc = d_state[1] + d_state[0] * o * (1 - squashed * squashed);
    dx[0] = dr[0] = dc * g * i * (1 - i);
    dx[1] = dr[1] = dc * c * f * (1 - f);
    dx[2] = dr[2] = dc * i * (1 - g * g);
    dx[3] = dr[3] = d_state[0] * squashed * o * (1 - o);
    d_state[0] = V{};
    d_state[1] = dc * f;
  }
};

// Gates reset, update, new. The last recurrent term sits inside the reset gate.
struct Gru {
  static constexpr const char* kName = "gru";
  static constexpr int kGates = 3, kStates = 1, kSaved = 5;
  static constexpr bool kSplitGradient = true, kSavesOnlyH = false;

  template <class Math, class V>
  static PYOPINION_INLINE void forward(const V* x, const V* r, V* state, V* saved) {
    const V reset = saved[3] = Math::sigmoid(x[0] + r[0]);
    const V update = saved[4] = Math::sigmoid(x[1] + r[1]);
    const V fresh = Math::tanh(x[2] + reset * r[2]);
    const V kept = update * (state[0] - fresh);
    saved[2] = (1 - update) * (1 - fresh * fresh);
    saved[1] = kept * (1 - update);
    saved[0] = saved[2] * r[2] * reset * (1 - reset);
    state[0] = fresh + kept;
  }

  template <class Math, class V>
  static PYOPINION_INLINE void backward(const V* saved, V* d_state, V* dx, V* dr) {
    for (int gate = 0; gate < kGates; ++gate) dx[gate] = dr[gate] = d_state[0] * saved[gate];
    dr[2] = dx[2] * saved[3];
    d_state[0] = d_state[0] * saved[4];
  }
};

template <class... Cell>
struct CellList {
  static constexpr int kSize = sizeof...(Cell);
};
using Cells = CellList<Relu, Tanh, Gated, Lstm, Gru>;

// A cell's place in that list.
enum class CellKind : int {};
constexpr int kCellKinds = Cells::kSize;

template <class Action, class First, class... Rest>
auto with_cell(CellKind kind, Action&& action, CellList<First, Rest...>) {
  if constexpr (sizeof...(Rest) > 0) {
    if (kind != CellKind{}) return with_cell(CellKind(int(kind) - 1), action, CellList<Rest...>{});
  }
  return action(First{});
}

// Calls `action` with a value of the struct that `kind` names.
template <class Action>
auto with_cell(CellKind kind, Action&& action) {
  return with_cell(kind, action, Cells{});
}

}  // namespace pyopinion
