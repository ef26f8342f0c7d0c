// The backward pass of a whole stack. For each layer from the top, a scan
// yields the gradients of every token's input and recurrent terms, and large products follow.
#pragma once

#include <atomic>
#include <vector>

#include "csrc/cpu/plan.h"
#include "csrc/cpu/tile_state.h"
#include "csrc/cpu/weight_gradient.h"
#include "csrc/cpu/weight_store.h"

namespace pyopinion::cpu {

template <class T>
class Backward {
 public:
  Backward(const Stack<T>& stack, const BackwardBuffers<T>& buffers, int threads)
      : stack_(stack),
        layout_(*stack.layout),
        buffers_(buffers),
        threads_(threads),
        plan_(plan_scan(stack, 0, threads_)),
        taken_(stack.layers * stack.directions),
        w_ih_(store_for(Use::at_once<T>(layout_.tokens()), widest_input_gradient())),
        w_hh_(store_for(plan_.recurrent_use(layout_, !buffers.d_initial[0]), stack.hidden)) {
    Scratch& scratch = stack.scratch;
    for (int thread = 0; thread < threads_; ++thread) {
      if (thread == 0 || plan_.sharing == Sharing::kTiles)
        states_.emplace_back(stack, plan_.widest_tile);
      panels_.push_back(scratch.take<T>(WeightGradients<T>::workspace_size(
          stack.kernels, layout_.tokens(), std::max(stack.hidden, stack.widest_input()))));
    }
    const int at_once = plan_.directions_at_once;
    for (int direction = 0; direction < stack.directions; ++direction) {
      if (!buffers.d_parameters.empty()) previous_[direction] = index_previous_states(direction);
      const auto room = [&](Rows<T> given, Rows<T> first) {
        return given.data ? given : direction < at_once ? take_by_token(stack.gate_width()) : first;
      };
      dx_[direction] = room(buffers.dx, dx_[0]);
      dr_[direction] = stack.cell.split_gradient ? room(buffers.dr, dr_[0]) : dx_[direction];
    }
    if (stack.layers > 1) d_below_[0] = d_below_[1] = take_by_token(stack.output_width());
    // A second direction reads the gradient from above after the first has written the one below.
    if (stack.layers > 2 && at_once < stack.directions)
      d_below_[0] = take_by_token(stack.output_width());
  }

  // The team has at most the threads that the constructor was told of.
  void run(Team team) {
    for (int layer = stack_.layers - 1; layer >= 0; --layer) {
      for (int first = 0; first < stack_.directions; first += plan_.directions_at_once) {
        if (layer + 1 < stack_.layers || first > 0) team.wait();
        run(team, layer, first);
      }
    }
  }

  const std::vector<Parameters<T>>& d_parameters() const { return buffers_.d_parameters; }

 private:
  bool d_input_wanted(int layer) const { return layer > 0 || buffers_.d_input.data; }

  int64_t widest_input_gradient() const {
    const int64_t above = stack_.layers > 1 ? stack_.output_width() : 0;
    return std::max(above, d_input_wanted(0) ? stack_.input_width(0) : 0);
  }

  WeightStore<T> store_for(Use use, int64_t columns) const {
    return {
        stack_.kernels,           stack_.scratch, false,          use, stack_.gate_width(), columns,
        plan_.directions_at_once, threads_,       stack_.matrices};
  }

  Rows<T> take_by_token(int64_t columns) {
    const int64_t stride = padded_stride<T>(columns);
    // One vector more, since column sums read whole vectors from any column.
    return {stack_.scratch.template take<T>(layout_.tokens() * stride + stack_.kernels.lanes),
            stride};
  }

  // For each token, the row of the saved output that holds the state it started from.
  const int64_t* index_previous_states(int direction) {
    int64_t* const index = stack_.scratch.template take<int64_t>(layout_.tokens());
    for (int64_t t = 0; t < layout_.steps(); ++t) {
      const int64_t before = direction ? t + 1 : t - 1;
      const int64_t continuing =
          before >= 0 && before < layout_.steps() ? layout_.alive(before) : 0;
      for (int64_t rank = 0; rank < layout_.alive(t); ++rank) {
        index[layout_.token(t, rank)] =
            rank < continuing ? layout_.token(before, rank) : layout_.tokens() + rank;
      }
    }
    return index;
  }

  Rows<const T> saved_output(int layer, int direction) const {
    return stack_.saved_output(buffers_.saved, layer).from(0, direction * stack_.hidden);
  }

  Weights<T> input_weights(int layer, int direction, int thread) const {
    return w_ih_.weights(stack_.of(layer, direction).w_ih, stack_.gate_width(),
                         stack_.input_width(layer), direction, thread);
  }
  Weights<T> recurrent_weights(int layer, int direction, int thread) const {
    return w_hh_.weights(stack_.of(layer, direction).w_hh, stack_.gate_width(), stack_.hidden,
                         direction, thread);
  }

  // The directions that run at once, from `first`.
  void run(Team team, int layer, int first) {
    pack_directions(team, plan_, first, [&](int direction, Team packers) {
      recurrent_weights(layer, direction, team.rank).pack(packers);
      if (stack_.projects(layer) && d_input_wanted(layer))
        input_weights(layer, direction, team.rank).pack(packers);
    });
    team.wait();
    scan_tiles(team, plan_, first, taken_[layer * stack_.directions + first],
               [&](const Tile& tile, int direction, Team sharers) {
                 if (plan_.sharing != Sharing::kUnits && sharers.rank > 0) return;
                 scan(plan_.sharing == Sharing::kUnits ? sharers : Team{}, tile, layer, direction,
                      states_[plan_.sharing == Sharing::kTiles ? team.rank : 0], team.rank);
               });
    team.wait();
    const Range directions{first, first + plan_.directions_at_once};
    if (!buffers_.d_parameters.empty()) parameter_gradients(team, layer, directions);
    if (d_input_wanted(layer)) input_gradient(team, layer, directions);
  }

  void scan(Team team, const Tile& tile, int layer, int direction, const TileState<T>& state,
            int thread) const {
    const Weights<T> w_hh = recurrent_weights(layer, direction, thread);
    const Rows<const T> from_above =
        layer + 1 < stack_.layers ? Rows<const T>(d_below_[(layer + 1) % 2]) : buffers_.d_output;
    const Rows<const T> d_output = from_above.from(0, direction * stack_.hidden);
    const Rows<const T> saved = stack_.cell.saved
                                    ? stack_.saved_values(buffers_.saved, layer, direction)
                                    : saved_output(layer, direction);
    const auto step_kernel = stack_.kernels.backward[static_cast<int>(stack_.kind)];
    const int scan = layer * stack_.directions + direction;
    const Range units = state.units(team);

    // A thread's product gives the gradient of its own units, so only `dr` crosses between threads.
    state.read(units, kVisiblePlane, buffers_.d_final[0], tile, scan);
    if (stack_.mask) state.read(units, kMaskPlane, stack_.mask, tile, scan);
    for (int s = 0; s < stack_.cell.states; ++s) {
      state.read(units, kFirstCellPlane + s, s ? buffers_.d_final[s] : nullptr, tile, scan);
    }
    for (int64_t step = tile.steps - 1; step >= 0; --step) {
      const int64_t t = direction ? tile.steps - 1 - step : step, rows = tile.alive(layout_, t);
      const int64_t token = layout_.token(t, tile.ranks.first);
      const Rows<T> dr = dr_[direction].from(token);
      step_kernel({state.step(units, rows), saved.from(token), d_output.from(token),
                   dx_[direction].from(token), dr});
      if (step == 0 && !buffers_.d_initial[0]) break;
      team.wait();
      w_hh.multiply({units}, rows, dr, state.plane(kVisiblePlane), Write::kPadded, step % 2);
    }
    // h0 was both what the first product read and the cell's own state.
    for (int64_t row = 0; buffers_.d_initial[0] && row < tile.ranks.size(); ++row) {
      T* const direct = state.plane(kFirstCellPlane)[row] + units.first;
      std::transform(direct, direct + units.size(), state.plane(kVisiblePlane)[row] + units.first,
                     direct, std::plus<>());
    }
    for (int s = 0; s < stack_.cell.states; ++s) {
      state.write(
          units, [&](int64_t) { return kFirstCellPlane + s; }, buffers_.d_initial[s], tile, scan);
    }
  }

  void parameter_gradients(Team team, int layer, Range directions) const {
    const Rows<const T> input =
        layer ? stack_.saved_output(buffers_.saved, layer - 1) : stack_.input;
    WeightGradient<T> gradients[4];
    for (int direction = directions.first; direction < directions.end; ++direction) {
      const Parameters<T>& d = buffers_.d_parameters[layer * stack_.directions + direction];
      const Parameters<Half> halves = buffers_.halves.empty()
                                          ? Parameters<Half>{}
                                          : buffers_.halves[layer * stack_.directions + direction];
      Rows<const T> previous = saved_output(layer, direction);
      previous.index = previous_[direction];
      gradients[2 * direction] = {
          stack_.gate_width(), stack_.input_width(layer), dx_[direction], input, d.w_ih, d.b_ih,
          halves.w_ih};
      gradients[2 * direction + 1] = {
          stack_.gate_width(), stack_.hidden, dr_[direction], previous, d.w_hh, d.b_hh,
          halves.w_hh};
    }
    WeightGradients<T>(stack_.kernels, layout_.tokens(), panels_[team.rank])
        .compute(team, gradients + 2 * directions.first, 2 * directions.size());
  }

  void input_gradient(Team team, int layer, Range directions) const {
    const bool by_rows =
        !stack_.projects(layer) || layout_.tokens() >= kRowsWorthAThread * team.size;
    const Range tokens = (by_rows ? team : Team{}).share(layout_.tokens());
    const Rows<T> target = layer ? d_below_[layer % 2] : buffers_.d_input;
    // Both directions add to a block of rows while it is still in the cache.
    for (int64_t token = tokens.first; token < tokens.end; token += Weights<T>::kBlockRows) {
      const int64_t rows = std::min(Weights<T>::kBlockRows, tokens.end - token);
      for (int direction = directions.first; direction < directions.end; ++direction) {
        const Rows<const T> dx = dx_[direction].from(token);
        if (stack_.projects(layer)) {
          const Weights<T> w_ih = input_weights(layer, direction, team.rank);
          w_ih.multiply(w_ih.share(by_rows ? Team{} : team), rows, dx, target.from(token),
                        direction ? Write::kAdd : Write::kExact);
        } else {
          const Rows<T> part = target.from(token, direction * stack_.gate_width());
          for (int64_t row = 0; row < rows; ++row)
            std::copy_n(dx[row], stack_.gate_width(), part[row]);
        }
      }
    }
  }

  const Stack<T>& stack_;
  const Layout& layout_;
  const BackwardBuffers<T> buffers_;
  const int threads_;
  const Plan plan_;
  std::vector<std::atomic<int64_t>> taken_;  // by layer and direction
  const WeightStore<T> w_ih_, w_hh_;
  std::vector<TileState<T>> states_;
  std::vector<T*> panels_;  // by thread
  // These go by direction.
  const int64_t* previous_[2] = {};
  Rows<T> dx_[2], dr_[2];
  Rows<T> d_below_[2];  // of the output of the layer below, by the parity of the layer
};

}  // namespace pyopinion::cpu
