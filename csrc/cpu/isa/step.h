// One time step of a cell, over the rows of a tile and vectors of hidden units.
#pragma once

#include "csrc/cpu/isa/activation.h"
#include "csrc/cpu/kernels.h"

namespace pyopinion::cpu::PYOPINION_ISA {

template <class T, class Cell, class Activations>
void forward_step(const ForwardStep<T>& arguments) {
  const ForwardStep<T> step = arguments;  // a copy that no store can alias
  for (int64_t row = 0; row < step.rows; ++row) {
    const T *const x_row = step.x[row], *const r_row = step.r[row];
    T *const planes = step.state[row], *const output = step.output[row];
    T* const output_copy = step.output_copy.data ? step.output_copy[row] : nullptr;
    T* const saved_row = step.saved.data ? step.saved[row] : nullptr;
    // Rows of the caller's tensors lie far apart, where the processor cannot foresee them.
    const int64_t coming = least(row + 2, step.rows - 1);
    const T *const coming_x = step.x[coming], *const coming_output = step.output[coming];

    const auto units = [&](int64_t unit, auto lanes) PYOPINION_INLINE_LAMBDA {
      const auto plane = [&](int index) { return planes + index * step.plane + unit; };
      Vector<T> x[Cell::kGates], r[Cell::kGates], state[Cell::kStates], saved[Cell::kSaved];
      PYOPINION_UNROLL
      for (int gate = 0; gate < Cell::kGates; ++gate) {
        const int64_t column = gate * step.hidden + unit;
        __builtin_prefetch(coming_x + column);
        x[gate] = lanes.get(x_row + column);
        r[gate] = lanes.get(r_row + column);
        if (step.x_bias) {
          x[gate] += lanes.get(step.x_bias + column);
          r[gate] += lanes.get(step.r_bias + column);
        }
      }
      for (int s = 0; s < Cell::kStates; ++s) state[s] = load(plane(kFirstCellPlane + s));
      Cell::template forward<Activations>(x, r, state, saved);
      for (int s = 0; s < Cell::kStates; ++s) store(plane(kFirstCellPlane + s), state[s]);

      const Vector<T> visible = step.masked ? state[0] * load(plane(kMaskPlane)) : state[0];
      store(plane(step.visible_plane), visible);
      __builtin_prefetch(coming_output + unit, 1);
      lanes.put(output + unit, visible);
      if (output_copy) lanes.put(output_copy + unit, visible);
      if (saved_row) {
        PYOPINION_UNROLL
        for (int s = 0; s < Cell::kSaved; ++s)
          lanes.put(saved_row + s * step.hidden + unit, saved[s]);
      }
    };
    for_each_vector<T>(step.first_unit, step.end_unit, units);
  }
}

template <class T, class Cell>
void backward_step(const BackwardStep<T>& arguments) {
  const BackwardStep<T> step = arguments;
  for (int64_t row = 0; row < step.rows; ++row) {
    const T* const saved_row = step.saved[row];
    const T* const d_output = step.d_output.data ? step.d_output[row] : nullptr;
    T *const planes = step.state[row], *const dx_row = step.dx[row], *const dr_row = step.dr[row];

    const auto units = [&](int64_t unit, auto lanes) PYOPINION_INLINE_LAMBDA {
      const auto plane = [&](int index) { return planes + index * step.plane + unit; };
      Vector<T> saved[Cell::kSaved], d_state[Cell::kStates], dx[Cell::kGates], dr[Cell::kGates];
      PYOPINION_UNROLL
      for (int s = 0; s < Cell::kSaved; ++s)
        saved[s] = lanes.get(saved_row + s * step.hidden + unit);
      for (int s = 0; s < Cell::kStates; ++s) d_state[s] = load(plane(kFirstCellPlane + s));

      Vector<T> d_visible = load(plane(kVisiblePlane));
      if (d_output) d_visible += lanes.get(d_output + unit);
      d_state[0] += step.masked ? d_visible * load(plane(kMaskPlane)) : d_visible;
      Cell::template backward<Math>(saved, d_state, dx, dr);

      for (int s = 0; s < Cell::kStates; ++s) store(plane(kFirstCellPlane + s), d_state[s]);
      PYOPINION_UNROLL
      for (int gate = 0; gate < Cell::kGates; ++gate) {
        lanes.put(dx_row + gate * step.hidden + unit, dx[gate]);
        if constexpr (Cell::kSplitGradient) lanes.put(dr_row + gate * step.hidden + unit, dr[gate]);
      }
    };
    for_each_vector<T>(step.first_unit, step.end_unit, units);
  }
}

}  // namespace pyopinion::cpu::PYOPINION_ISA
