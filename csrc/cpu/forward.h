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
    for (int thread = 0; thread < (plan_.sharing == Sharing::kTiles ? threads_ : 1); ++thread) {
      workspaces_.push_back({TileState<T>(stack, plan_.widest_tile),
                             {scratch.take<T>(chunk_ * stride), stride},
                             {scratch.take<T>(plan_.widest_tile * stride), stride}});
    }
    for (int thread = 0; thread < threads_; ++thread)
      indices_.push_back(scratch.take<int64_t>(chunk_));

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
          if (stack_.projects(layer)) input_weights(layer, direction, team.rank).pack(packers);
          recurrent_weights(layer, direction, team.rank).pack(packers);
        });
        if (w_ih_.packs_first() || w_hh_.packs_first()) team.wait();
        scan_tiles(team, plan_, first, taken_[layer * stack_.directions + first],
                   [&](const Tile& tile, int direction, Team sharers, int workspace) {
                     scan(sharers, tile, layer, direction, workspaces_[workspace], team.rank);
                   });
      }
    }
  }

 private:
  struct Workspace {
    TileState<T> state;
    Rows<T> x;  // [chunk, G * H]: the input terms of the next few steps
    Rows<T> r;  // [tile, G * H]: this step's recurrent terms
  };

  WeightStore<T> store_for(Use use, int64_t depth) const {
    return {stack_.kernels,      stack_.scratch,           true,    use, depth,
            stack_.gate_width(), plan_.directions_at_once, threads_};
  }
  Weights<T> input_weights(int layer, int direction, int thread) const {
    return w_ih_.weights(stack_.of(layer, direction).w_ih, stack_.input_width(layer),
                         stack_.gate_width(), direction, thread);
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

  void begin(const Tile& tile, int layer, int direction, const TileState<T>& state) const {
    state.read(kVisiblePlane, buffers_.initial[0], tile, layer, direction);
    if (stack_.mask) state.read(kMaskPlane, stack_.mask, tile, layer, direction);
    for (int s = 0; s < stack_.cell.states; ++s) {
      state.read(kFirstCellPlane + s, buffers_.initial[s], tile, layer, direction);
    }
    const Rows<T> kept = stack_.saved_output(buffers_.saved, layer)
                             .from(layout_.tokens() + tile.ranks.first, direction * stack_.hidden);
    for (int64_t row = 0; kept.data && row < tile.ranks.size(); ++row) {
      std::copy_n(state.plane(kVisiblePlane)[row], stack_.hidden, kept[row]);
    }
  }

  void scan(Team team, const Tile& tile, int layer, int direction, const Workspace& work,
            int thread) const {
    int64_t* const index = indices_[thread];  // a chunk's row offsets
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
    const Team steppers = plan_.sharing == Sharing::kUnits ? team : Team{};
    const auto time_of = [&](int64_t step) { return direction ? tile.steps - 1 - step : step; };

    if (team.rank == 0) begin(tile, layer, direction, work.state);
    for (int64_t first = 0, end = 0; first < tile.steps; first = end) {
      int64_t tokens = 0;
      for (; end < tile.steps; ++end) {
        const int64_t t = time_of(end), rows = tile.alive(layout_, t);
        if (tokens + rows > chunk_) break;
        const int64_t token = layout_.token(t, tile.ranks.first);
        for (int64_t row = 0; row < rows; ++row) index[tokens++] = input.offset(token + row);
      }
      const Rows<const T> chunk{input.data, 1, index};
      Rows<const T> x = chunk.from(0, direction * stack_.gate_width());
      if (stack_.projects(layer)) {
        w_ih.multiply(team, tokens, chunk, work.x, Write::kPadded);
        x = work.x;
      }
      team.wait();

      for (int64_t step = first; step < end && team.rank < steppers.size; ++step) {
        const int64_t t = time_of(step), rows = tile.alive(layout_, t);
        const int64_t token = layout_.token(t, tile.ranks.first);
        if (step == 0 && !buffers_.initial[0]) {
          if (steppers.rank == 0) std::fill_n(work.r.data, rows * work.r.stride, T{});
        } else {
          w_hh.multiply(steppers, rows, work.state.plane(kVisiblePlane), work.r, Write::kPadded,
                        step % 2);
        }
        steppers.wait();
        step_kernel({work.state.step(steppers, rows), x, work.r, biases.b_ih, biases.b_hh,
                     output.from(token), output_copy.from(token), saved.from(token)});
        steppers.wait();
        x = x.from(rows);
      }
      if (steppers.size == 1) team.wait();
    }
    if (team.rank == 0) {
      work.state.write(kVisiblePlane, buffers_.final[0], tile, layer, direction);
      if (stack_.cell.states > 1) {
        work.state.write(kFirstCellPlane + 1, buffers_.final[1], tile, layer, direction);
      }
    }
  }

  const Stack<T>& stack_;
  const Layout& layout_;
  const ForwardBuffers<T> buffers_;
  const int threads_;
  const Plan plan_;
  const int64_t chunk_;                      // tokens: a block, or the widest step
  std::vector<std::atomic<int64_t>> taken_;  // by layer and direction
  const WeightStore<T> w_ih_, w_hh_;
  std::vector<Workspace> workspaces_;
  std::vector<int64_t*> indices_;  // by thread
  T* between_[2] = {};             // layers' outputs in turn, when none is saved
};

}  // namespace pyopinion::cpu
