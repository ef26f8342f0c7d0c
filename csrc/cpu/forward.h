// The forward pass of a whole stack. A tile takes the input product of a few steps at a time, so
// that it never leaves the cache and needs no buffer of the batch's size.
#pragma once

#include <atomic>
#include <vector>

#include "csrc/cpu/plan.h"
#include "csrc/cpu/tile_state.h"
#include "csrc/cpu/weight_store.h"

namespace pyopinion::cpu {

template <class T>
class Forward {
 public:
  Forward(const Stack<T>& stack, const ForwardBuffers<T>& buffers, int threads)
      : stack_(stack),
        layout_(*stack.layout),
        buffers_(buffers),
        threads_(threads),
        plan_(plan_scan(stack, stack.widest_input(), threads_)),
        chunk_(std::min(layout_.tokens(), std::max(Weights<T>::kBlockRows, plan_.widest_tile))),
        taken_(stack.layers * stack.directions),
        w_ih_(store_for(Use::at_once<T>(layout_.tokens()), stack.widest_input())),
        w_hh_(store_for(plan_.recurrent_use(layout_, !buffers.initial[0]), stack.hidden)) {
    Scratch& scratch = stack.scratch;
    const int64_t stride = padded_stride<T>(stack.gate_width());
    workspaces_.reserve(threads_);
    for (int thread = 0; thread < threads_; ++thread) {
      const bool own_state = thread == 0 || plan_.sharing == Sharing::kTiles;
      const bool own_terms = thread == 0 || plan_.sharing != Sharing::kProjection;
      const auto take_rows = [&](int64_t rows) {
        return Rows<T>{scratch.take<T>(rows * stride), stride};
      };
      workspaces_.push_back(
          {own_state ? TileState<T>(stack, plan_.widest_tile) : workspaces_[0].state,
           own_terms ? take_rows(chunk_) : workspaces_[0].x,
           own_terms ? take_rows(plan_.widest_tile) : workspaces_[0].r,
           scratch.take<int64_t>(chunk_), scratch.take<int64_t>(plan_.widest_tile)});
    }

    for (int layer = 0; !buffers.saved && layer < std::min(2, stack.layers - 1); ++layer) {
      between_[layer] = scratch.take<T>(layout_.tokens() * stack.output_width());
    }
  }

  // The team has at most the threads that the constructor was told of.
  void run(Team team) {
    for (int layer = 0; layer < stack_.layers; ++layer) {
      for (int first = 0; first < stack_.directions; first += plan_.directions_at_once) {
        if (layer > 0 || first > 0) team.wait();
        pack_directions(team, plan_, first, [&](int direction, Team packers) {
          if (stack_.frozen()) return;
          const auto pack = [&](const Weights<T>& weights) {
            weights.pack(columns_for(packers, weights));
          };
          if (stack_.projects(layer)) pack(input_weights(layer, direction, team.rank));
          pack(recurrent_weights(layer, direction, team.rank));
        });
        if (w_ih_.packs_first() || w_hh_.packs_first()) team.wait();
        scan_tiles(team, plan_, first, taken_[layer * stack_.directions + first],
                   [&](const Tile& tile, int direction, Team sharers) {
                     scan(sharers, tile, layer, direction, team.rank);
                   });
      }
    }
  }

 private:
  struct Workspace {
    TileState<T> state;
    Rows<T> x;        // [chunk, G * H]: the input terms of the next few steps
    Rows<T> r;        // [tile, G * H]: this step's recurrent terms
    int64_t* index;   // [chunk]: where the next few steps' inputs are
    int64_t* starts;  // [tile]: where the initial states are
  };

  WeightStore<T> store_for(Use use, int64_t depth) const {
    return {
        stack_.kernels,           stack_.scratch, true,           use, depth, stack_.gate_width(),
        plan_.directions_at_once, threads_,       stack_.matrices};
  }
  Weights<T> input_weights(int layer, int direction, int thread) const {
    return w_ih_.weights(stack_.of(layer, direction).w_ih, stack_.input_width(layer),
                         stack_.gate_width(), direction, thread, layer == 0);
  }
  Weights<T> recurrent_weights(int layer, int direction, int thread) const {
    return w_hh_.weights(stack_.of(layer, direction).w_hh, stack_.hidden, stack_.gate_width(),
                         direction, thread);
  }

  Rows<T> output_of(int layer) const {
    if (layer == stack_.layers - 1) return buffers_.output;
    if (buffers_.saved) return stack_.saved_output(buffers_.saved, layer);
    return {between_[layer % 2], stack_.output_width()};
  }

  // Where units are shared, a thread makes the terms of its own units, and no term crosses cores.
  Columns columns_for(Team team, const Weights<T>& weights) const {
    if (plan_.sharing != Sharing::kUnits || team.size == 1) return weights.share(team);
    return {workspaces_[0].state.units(team), stack_.cell.gates, stack_.hidden};
  }

  void begin(Range units, const Tile& tile, int layer, int direction,
             const TileState<T>& state) const {
    const int scan = layer * stack_.directions + direction;
    state.read(units, kVisiblePlane, buffers_.initial[0], tile, scan);
    // In reverse, a shorter sequence begins at a later step.
    if (direction) state.read(units, kOtherVisiblePlane, buffers_.initial[0], tile, scan);
    if (stack_.mask) state.read(units, kMaskPlane, stack_.mask, tile, scan);
    for (int s = 0; s < stack_.cell.states; ++s) {
      state.read(units, kFirstCellPlane + s, buffers_.initial[s], tile, scan);
    }
    const Rows<T> kept = stack_.saved_output(buffers_.saved, layer)
                             .from(layout_.tokens() + tile.ranks.first, direction * stack_.hidden);
    for (int64_t row = 0; kept.data && row < tile.ranks.size(); ++row) {
      std::copy_n(state.plane(kVisiblePlane)[row] + units.first, units.size(),
                  kept[row] + units.first);
    }
  }

  void finish(Range units, const Tile& tile, int layer, int direction,
              const TileState<T>& state) const {
    const int scan = layer * stack_.directions + direction;
    const auto last_written = [&](int64_t rank) {
      return kVisiblePlane + (direction ? tile.steps : layout_.length(rank)) % 2;
    };
    state.write(units, last_written, buffers_.final[0], tile, scan);
    for (int s = 1; s < stack_.cell.states; ++s) {
      state.write(
          units, [&](int64_t) { return kFirstCellPlane + s; }, buffers_.final[s], tile, scan);
    }
  }

  void scan(Team team, const Tile& tile, int layer, int direction, int thread) const {
    const Workspace& work = workspaces_[thread];
    const Weights<T> w_ih = input_weights(layer, direction, thread);
    const Weights<T> w_hh = recurrent_weights(layer, direction, thread);
    const Parameters<const T>& biases = stack_.of(layer, direction);
    const Rows<const T> input = layer ? Rows<const T>(output_of(layer - 1)) : stack_.input;
    const Rows<T> output = output_of(layer).from(0, direction * stack_.hidden);
    // The caller may edit the top layer's output in place, so backward gets its own.
    Rows<T> output_copy =
        stack_.saved_output(buffers_.saved, layer).from(0, direction * stack_.hidden);
    if (layer < stack_.layers - 1) output_copy = {};
    const Rows<T> saved = stack_.saved_values(buffers_.saved, layer, direction);
    const auto step_kernel = stack_.kernels.forward[static_cast<int>(stack_.kind)];
    const auto time_of = [&](int64_t step) { return direction ? tile.steps - 1 - step : step; };

    const bool one_scans = plan_.sharing == Sharing::kProjection;
    const Team steppers = one_scans ? Team{} : team, helpers = one_scans ? team : Team{};
    const bool backwards = buffers_.backwards, steps = helpers.rank == 0;
    const Range units = work.state.units(steppers);
    const Columns x_columns = columns_for(team, w_ih), r_columns = columns_for(steppers, w_hh);

    // From the caller's tensor, so that no thread waits for another before its first step.
    const auto multiply_initial = [&] {
      const int64_t rows = tile.alive(layout_, time_of(0));
      if (!buffers_.initial[0]) return void(std::fill_n(work.r.data, rows * work.r.stride, T{}));
      for (int64_t row = 0; row < rows; ++row) {
        work.starts[row] =
            stack_.state_offset(layer * stack_.directions + direction, tile.ranks.first + row);
      }
      w_hh.multiply(r_columns, rows, {buffers_.initial[0], 1, work.starts}, work.r, Write::kPadded,
                    backwards);
    };

    if (steps) begin(units, tile, layer, direction, work.state);
    for (int64_t first = 0, end = 0; first < tile.steps; first = end) {
      int64_t tokens = 0;
      for (; end < tile.steps; ++end) {
        const int64_t t = time_of(end), rows = tile.alive(layout_, t);
        if (tokens + rows > chunk_) break;
        const int64_t token = layout_.token(t, tile.ranks.first);
        for (int64_t row = 0; row < rows; ++row) work.index[tokens++] = input.offset(token + row);
      }
      const Rows<const T> chunk{input.data, 1, work.index};
      Rows<const T> x = chunk.from(0, direction * stack_.gate_width());
      const bool starts = first == 0 && steps;
      if (starts && backwards) multiply_initial();
      if (stack_.projects(layer)) {
        w_ih.multiply(x_columns, tokens, chunk, work.x, Write::kPadded, backwards);
        x = work.x;
      }
      if (starts && !backwards) multiply_initial();
      helpers.wait();

      for (int64_t step = first; step < end && steps; ++step) {
        const int64_t t = time_of(step), rows = tile.alive(layout_, t);
        const int64_t token = layout_.token(t, tile.ranks.first);
        const int turn = step % 2;
        if (step > 0) {
          steppers.wait();
          w_hh.multiply(r_columns, rows, work.state.plane(kVisiblePlane + turn), work.r,
                        Write::kPadded, turn != backwards);
        }
        step_kernel({work.state.step(units, rows), x, work.r, biases.b_ih, biases.b_hh,
                     output.from(token), output_copy.from(token), saved.from(token),
                     kOtherVisiblePlane - turn});
        x = x.from(rows);
      }
      if (end < tile.steps) helpers.wait();
    }
    if (steps) finish(units, tile, layer, direction, work.state);
  }

  const Stack<T>& stack_;
  const Layout& layout_;
  const ForwardBuffers<T> buffers_;
  const int threads_;
  const Plan plan_;
  const int64_t chunk_;                      // tokens: a block, or the widest step
  std::vector<std::atomic<int64_t>> taken_;  // by layer and direction
  const WeightStore<T> w_ih_, w_hh_;
  std::vector<Workspace> workspaces_;  // by thread
  T* between_[2] = {};                 // layers' outputs in turn, when none is saved
};

}  // namespace pyopinion::cpu
