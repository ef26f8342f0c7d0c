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

// Costs are in vector multiply-adds, of which a core does two a cycle. All are round figures from
// timing two Zen 5 cores, which have 48 KB of L1 and 1 MB of L2 each.
namespace cost {
constexpr double kCellPerGate = 24;      // for a vector of units
constexpr double kSharedStep = 8000;     // two barriers, and the state crossing between cores
constexpr double kWorthAThread = 60000;  // waking it, and its barriers
constexpr double kCrossingLine = 80;     // a cache line that one core writes and another reads
constexpr double kPartRows = 32;         // tokens' worth: a part packs weights and adds gradients
constexpr int64_t kTileSequences = 96;   // 16 blocks of the product; more would only leave L2
// Margins chosen, not fitted: a plan that waits at barriers suffers most from a busy machine, and
// parts cost memory, so neither may win a near tie.
constexpr double kBarrierMargin = 1.15, kPartsMargin = 1.03;

// With fewer rows than this, a step waits for its weights to arrive from L1, L2 or beyond.
inline double least_rows(double weight_bytes) {
  return weight_bytes <= (32 << 10) ? 2 : weight_bytes <= (768 << 10) ? 3 : 8;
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

template <class T>
int useful_threads(const Stack<T>& stack) {
  const double vectors = divide_up(stack.gate_width(), stack.kernels.lanes) * stack.directions;
  const double words = stack.kernels.product.words(stack.widest_input() + stack.hidden);
  const double per_token = vectors * (words + cost::kCellPerGate);
  const double passes = stack.layout->tokens() + 2.0 * stack.layout->steps() + 2;
  return cost::threads_for(per_token * passes, stack.threads);
}

// What one direction of one layer costs on a tile.
struct LayerCost {
  // `input_width` is the depth of the product that precedes each step: 0 if there is none.
  template <class T>
  LayerCost(const Stack<T>& stack, int64_t input_width)
      : vectors(divide_up(stack.gate_width(), stack.kernels.lanes)),
        input_width(stack.kernels.product.words(input_width)),
        hidden(stack.kernels.product.words(stack.hidden)),
        weight_bytes(stack.gate_width() * hidden * sizeof(T)) {}

  double projection(const Tile& tile) const { return vectors * input_width * tile.tokens; }

  double scan(const Tile& tile, int sharers = 1) const {
    const double rows =
        std::max<double>(tile.tokens, tile.steps * cost::least_rows(weight_bytes / sharers));
    return vectors * (hidden * rows + cost::kCellPerGate * tile.tokens) / sharers;
  }

  double vectors, input_width, hidden, weight_bytes;  // the depths are in words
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
    const double work = layer.projection(tile) + layer.scan(tile);
    total += work * stack.directions;
    apart.cost = std::max({apart.cost, work, total / threads});
  }

  Plan together = cut_into_tiles(layout, needed, Sharing::kUnits);
  double projections = 0, alone = 0, shared = 0;
  for (const Tile& tile : together.tiles) {
    projections += layer.projection(tile) / threads + cost::kSharedStep;
    alone += layer.scan(tile);
    shared += layer.scan(tile, threads) + tile.steps * cost::kSharedStep;
  }
  if (alone < shared) together.sharing = Sharing::kProjection;
  together.cost = (projections + std::min(alone, shared)) * stack.directions;
  return together.cost * cost::kBarrierMargin < apart.cost ? together : apart;
}

// The number of independent parts to cut the batch into (see parts.h): 1, or one for each thread.
template <class T>
int plan_parts(const Stack<T>& stack, int threads) {
  const Layout& layout = *stack.layout;
  if (threads == 1 || layout.batch() < threads) return 1;
  const LayerCost layer(stack, stack.widest_input());
  double slowest = 0;
  for (const Tile& tile : cut_into_tiles(layout, threads, Sharing::kTiles).tiles) {
    slowest = std::max(slowest, layer.projection(tile) + layer.scan(tile));
  }
  const double own_weights = layer.vectors * (layer.input_width + layer.hidden) * cost::kPartRows;
  const double lines = divide_up(stack.hidden * sizeof(T), kCacheLine) + 1;
  const double crossing =
      lines * stack.directions * layout.tokens() * cost::kCrossingLine / threads;
  const double whole = plan_scan(stack, stack.widest_input(), threads).cost + crossing;
  return (slowest + own_weights) * stack.directions * cost::kPartsMargin < whole ? threads : 1;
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
