// How a layer's scan is shared among threads: a pure function of sizes and lengths.
#pragma once

#include <algorithm>
#include <atomic>
#include <numeric>
#include <vector>

#include "csrc/cpu/stack.h"
#include "csrc/cpu/team.h"
#include "csrc/cpu/weight_store.h"

namespace pyopinion::cpu {

// Sequences of neighbouring ranks, which one thread or team runs from first step to last.
struct Tile {
  Range ranks;
  int64_t steps, tokens;

  int64_t alive(const Layout& layout, int64_t step) const {
    return std::min(layout.alive(step), ranks.end) - ranks.first;
  }
};

enum class Sharing {
  kTiles,       // each thread takes whole tiles; no waiting inside a layer
  kProjection,  // too few sequences: all share the input product, and one thread scans
  kUnits,       // and the layer is wide: all share each step's hidden units too
};

struct Plan {
  Sharing sharing = Sharing::kTiles;
  std::vector<Tile> tiles;  // longest first
  int64_t widest_tile = 0;
  double cost = 0;  // of one layer, if there are several threads
  // Directions that run in turn share the memory of packed weights and of gradients.
  int directions_at_once = 1;

  // Of the recurrent weights. A scan from a zero state can skip one product.
  Use recurrent_use(const Layout& layout, bool skips_one) const {
    Use use{0, 0};
    for (const Tile& tile : tiles) {
      if (tile.steps == 0) continue;
      use.rows += tile.tokens - skips_one * tile.alive(layout, 0);
      use.passes += tile.steps - skips_one;
    }
    return use;
  }
};

// Costs are in vector multiply-adds, of which a core does two a cycle. They are rounded from a fit
// to the times of every plan on 100 random LSTMs in each precision, on two Zen 5 cores with 1 MB of
// L2 each, both where they shared their L3 and where they did not.
namespace cost {
constexpr double kCellPerGate = 36;   // for a vector of units
constexpr double kStep = 1000;        // the calls and latencies of a step, whatever its size
constexpr double kSharedStep = 4500;  // a barrier
constexpr double kWakingThreads = 30000;
constexpr double kAwaitedLine = 150;  // a cache line that one core writes and another waits for
constexpr double kResidentBytes = 768 << 10;  // of weights that stay in L2
// The rest are chosen, not fitted.
constexpr double kPartSetup = 5000;
constexpr double kWorthAThread = 60000;  // half of it must repay the waking
constexpr double kCrossingLine = 80;     // a line that another core reads a layer later
constexpr double kPartRows = 32;         // tokens' worth: a part packs weights and adds gradients
constexpr int64_t kTileSequences = 96;   // 16 blocks of the product; more would only leave L2
// A plan that waits at barriers suffers most from a busy machine, and parts cost memory, so neither
// may win a near tie.
constexpr double kBarrierMargin = 1.03, kPartsMargin = 1.03;

// The time of a pass over weights, in rows. With few rows it waits for the weights to arrive from
// L2, L3 or memory; with more, a part of that wait still shows beyond L2.
inline double pass_rows(double rows, double weight_bytes) {
  if (weight_bytes <= kResidentBytes) return std::max(rows, 2.0);
  const double least = weight_bytes <= (10 << 20) ? 3.5 : 8;
  return std::max(rows, least) + least / 4;
}

inline int threads_for(double work, int most) {
  return std::clamp<double>(work / kWorthAThread + 1, 1, most);
}
}  // namespace cost

// About `count` tiles with equal numbers of tokens.
inline Plan cut_into_tiles(const Layout& layout, int64_t count, Sharing sharing) {
  Plan plan{sharing, {}, 0, 0};
  for (int64_t rank = 0, left = layout.tokens(); rank < layout.batch(); --count) {
    Tile tile{{rank, rank}, layout.length(rank), 0};
    do {
      tile.tokens += layout.length(rank++);
    } while (rank < layout.batch() &&
             (count <= 1 || (2 * tile.tokens + layout.length(rank)) * count <= 2 * left));
    tile.ranks.end = rank;
    left -= tile.tokens;
    plan.widest_tile = std::max(plan.widest_tile, tile.ranks.size());
    plan.tiles.push_back(tile);
  }
  return plan;
}

// What one direction of one layer costs on a tile.
struct LayerCost {
  // `input_width` is the depth of the product that precedes each step: 0 if there is none.
  template <class T>
  LayerCost(const Stack<T>& stack, int64_t input_width)
      : vectors(divide_up(stack.gate_width(), stack.kernels.lanes)),
        input_words(stack.kernels.product.words(input_width)),
        hidden_words(stack.kernels.product.words(stack.hidden)),
        state_lines(divide_up(stack.hidden * sizeof(T), kCacheLine) + 1),
        all_bytes(stack.gate_width() * (input_words + hidden_words) * sizeof(T) * stack.layers),
        step_bytes(stack.layout->steps() == 1 ? all_bytes
                                              : stack.gate_width() * hidden_words * sizeof(T)) {}

  double projection(const Tile& tile, int sharers = 1) const {
    return vectors * input_words * cost::pass_rows(tile.tokens, all_bytes / sharers) / sharers;
  }

  double scan(const Tile& tile, int sharers = 1) const {
    const double width = 1.0 * tile.tokens / std::max<int64_t>(tile.steps, 1);
    const double rows = tile.steps * cost::pass_rows(width, step_bytes / sharers);
    return vectors * (hidden_words * rows + cost::kCellPerGate * tile.tokens) / sharers +
           tile.steps * cost::kStep;
  }

  double alone(const Tile& tile) const { return projection(tile) + scan(tile); }

  double vectors, input_words, hidden_words, state_lines;
  double all_bytes,
      step_bytes;  // of the weights read between two uses of an input or a recurrent one
};

template <class T>
Plan plan_scan(const Stack<T>& stack, int64_t input_width, int threads) {
  const Layout& layout = *stack.layout;
  const int64_t needed = divide_up(layout.batch(), cost::kTileSequences);
  const int64_t even = threads / std::gcd(threads, stack.directions);
  Plan apart = cut_into_tiles(layout, round_up(needed, even), Sharing::kTiles);
  if (threads == 1) return apart;
  apart.directions_at_once = stack.directions;

  const LayerCost layer(stack, input_width);
  double total = 0;
  for (const Tile& tile : apart.tiles) {
    total += layer.alone(tile) * stack.directions;
    apart.cost = std::max({apart.cost, layer.alone(tile), total / threads});
  }

  Plan together = cut_into_tiles(layout, needed, Sharing::kUnits);
  double projections = 0, alone = 0, shared = 0;
  for (const Tile& tile : together.tiles) {
    const double crossing = tile.tokens * layer.state_lines * cost::kAwaitedLine;
    projections += layer.projection(tile, threads);
    alone += layer.scan(tile) + cost::kSharedStep + crossing / 4;
    shared += layer.scan(tile, threads) + tile.steps * cost::kSharedStep + crossing;
  }
  if (alone < shared) together.sharing = Sharing::kProjection;
  together.cost = (projections + std::min(alone, shared)) * stack.directions;
  return together.cost * cost::kBarrierMargin < apart.cost ? together : apart;
}

template <class T>
int useful_threads(const Stack<T>& stack) {
  const Layout& layout = *stack.layout;
  const LayerCost layer(stack, stack.widest_input());
  const double alone =
      layer.alone({{0, layout.batch()}, layout.steps(), layout.tokens()}) * stack.directions;
  const int threads = cost::threads_for(alone * stack.layers, stack.threads);
  // Unless frozen, there is packing to share as well, and a backward pass.
  if (threads == 1 || !stack.frozen()) return threads;
  const double saved = alone - plan_scan(stack, stack.widest_input(), threads).cost;
  return saved * stack.layers > cost::kWakingThreads ? threads : 1;
}

// The number of independent parts to cut the batch into (see parts.h): 1, or one for each thread.
template <class T>
int plan_parts(const Stack<T>& stack, int threads) {
  const Layout& layout = *stack.layout;
  if (threads == 1 || layout.batch() < threads) return 1;
  const LayerCost layer(stack, stack.widest_input());
  double slowest = 0;
  for (const Tile& tile : cut_into_tiles(layout, threads, Sharing::kTiles).tiles) {
    slowest = std::max(slowest, layer.alone(tile));
  }
  double crossing = layer.state_lines * layout.tokens() * cost::kCrossingLine / threads;
  if (stack.frozen()) {  // only what one direction hands to the other's next layer crosses
    crossing *= (stack.directions - 1.0) * (stack.layers - 1) / stack.layers;
    slowest += cost::kPartSetup;
  } else {
    slowest += layer.vectors * (layer.input_words + layer.hidden_words) * cost::kPartRows;
    slowest *= cost::kPartsMargin;
  }
  const double whole = plan_scan(stack, stack.widest_input(), threads).cost;
  return (slowest - crossing) * stack.directions < whole ? threads : 1;
}

// Calls pack(direction, team) for the directions that run at once, from `first`. If it can be, the
// team is the threads that will read those weights.
template <class Pack>
void pack_directions(Team team, const Plan& plan, int first, Pack pack) {
  const int count = plan.directions_at_once;
  if (team.size % count == 0) {
    pack(first + team.rank % count, Team{team.rank / count, team.size / count});
  } else {
    for (int index = 0; index < count; ++index) pack(first + index, team);
  }
}

// Calls scan(tile, direction, team on that tile) for those directions' tiles.
// Which thread takes which tile varies, but no result depends on it. `taken` starts at 0.
template <class Scan>
void scan_tiles(Team team, const Plan& plan, int first, std::atomic<int64_t>& taken, Scan scan) {
  const int count = plan.directions_at_once;
  const int64_t items = plan.tiles.size() * count;
  if (plan.sharing == Sharing::kTiles) {
    for (int64_t item = team.rank; item < items; item = team.size + taken++) {
      scan(plan.tiles[item / count], first + item % count, Team{});
    }
  } else {
    for (const Tile& tile : plan.tiles) {
      if (&tile != &plan.tiles[0]) team.wait();  // the tiles use one workspace
      scan(tile, first, team);
    }
  }
}

}  // namespace pyopinion::cpu
