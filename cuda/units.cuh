// A thread's adjacent hidden units of one sequence: their state, and all that a step does apart
// from the recurrent product. Every scan is built on this.
#pragma once

#include "cuda/math.cuh"
#include "cuda/sequence.cuh"
#include "cuda/storage.cuh"

namespace pyopinion::cuda {

// A cell and a direction of travel.
template <class CellType, bool kIsBackward>
struct Pass {
  using Cell = CellType;
  static constexpr bool kBackward = kIsBackward;
  // As in Packing. A row of Scan::input also has kRows values for each unit.
  static constexpr int kRows = kBackward ? 1 : Cell::kGates, kTerms = kBackward ? Cell::kGates : 1;
  static constexpr int kSavedInputs = kBackward ? Cell::kSaved : 0;

  // Enough tiles for `units`, with one term after another.
  static Packing packing(Packing::Order order, Format operand, int width, int units_per_tile,
                         int units) {
    Packing packing;
    packing.order = order;
    packing.operand = operand;
    packing.rows = kRows;
    packing.terms = kTerms;
    packing.width = packing.run = width;
    packing.tiles = static_cast<int>(ceil_div(units, units_per_tile));
    packing.units_per_tile = units_per_tile;
    return packing;
  }
};

// Calls `action` with a value of the Pass that `request` names.
template <class Action>
std::optional<Kernel> with_pass(const Request& request, Action&& action) {
  return with_cell(request.cell, [&](auto cell) -> std::optional<Kernel> {
    if (request.backward) return action(Pass<decltype(cell), true>{});
    return action(Pass<decltype(cell), false>{});
  });
}

// The same, with a value of the type of its products too.
template <class Action>
std::optional<Kernel> with_pass_and_operand(const Request& request, Action&& action) {
  return with_operand(request.format, [&](auto operand) {
    return with_pass(request, [&](auto pass) { return action(pass, operand); });
  });
}

// What `Kind<Pass, Type, width>::kernel` gives for the first width that holds the hidden units.
template <template <class, class, int> class Kind, class Pass, class Type, int kWidth,
          int... kWider>
std::optional<Kernel> narrowest(const Request& request) {
  if (request.hidden <= kWidth) return Kind<Pass, Type, kWidth>::kernel(request);
  if constexpr (sizeof...(kWider) > 0) return narrowest<Kind, Pass, Type, kWider...>(request);
  return std::nullopt;
}

// A thread's part of every row of a tensor.
struct Column {
  char* first;
  uint32_t row_bytes, part_bytes;

  PYOPINION_DEVICE char* at(uint32_t row, uint32_t part = 0) const {
    return first + uint64_t{row} * row_bytes + uint64_t{part} * part_bytes;
  }
};

template <class Pass, class Elements>
struct Units {
  using Cell = typename Pass::Cell;
  using Value = typename Elements::Value;
  using Values = typename Elements::Values;
  using Exact = Storage<Value, Elements::kUnits>;
  static constexpr int kGates = Cell::kGates, kStates = Cell::kStates, kSaved = Cell::kSaved;

  struct Inputs {
    // A step's part of Scan::input, then, going backward, of Scan::saved.
    Values values[Pass::kRows + Pass::kSavedInputs];
    bool reset;
  };

  // A step's parts of the tensors of these names in Scan.
  struct Outputs {
    Values output[Pass::kTerms], recurrent[Pass::kTerms], saved[kSaved];
  };

  // What the steps of a thread's sequences have in common.
  struct Context {
    Format format;
    bool saving;
    Column input, output, recurrent, saved;
    // Unless the cell keeps its two terms apart, the first is the sum of both biases.
    Values recurrent_bias[kGates] = {}, input_bias[kGates] = {};

    PYOPINION_DEVICE Context(const Scan& scan, int direction, int unit, bool has_unit)
        : format(scan.format), saving(scan.saved != nullptr) {
      const auto column = [&](const char* tensor, int parts) {
        const uint32_t part_bytes = scan.hidden * Elements::kElementBytes;
        const uint32_t before = direction * parts * part_bytes + unit * Elements::kElementBytes;
        return Column{const_cast<char*>(tensor) + before, scan.directions * parts * part_bytes,
                      part_bytes};
      };
      input = column(scan.input, Pass::kRows);
      output = column(scan.output, Pass::kTerms);
      recurrent = column(scan.recurrent, Pass::kTerms);
      constexpr uint32_t kBytes = sizeof(Value);
      const uint32_t values = saved_per_scan(kSaved, scan.hidden);
      const uint32_t own = unit / kSavedBlock * kSavedBlock * kSaved + unit % kSavedBlock;
      saved = {scan.saved + (direction * values + own) * kBytes, scan.directions * values * kBytes,
               kSavedBlock * kBytes};

      if (Pass::kBackward || !has_unit) return;
      const char* biases = scan.weights + direction * scan.weight_bytes + scan.bias_offset;
#pragma unroll
      for (int gate = 0; gate < kGates; ++gate) {
        const char* bias = biases + (gate * scan.hidden + unit) * kBytes;
        recurrent_bias[gate] = read<Values>(bias);
        if (Cell::kSplitGradient)
          input_bias[gate] = read<Values>(bias + kGates * scan.hidden * kBytes);
      }
    }

    // Calls action(storage, number in Inputs::values, address) for each input of a step.
    template <class Action>
    PYOPINION_DEVICE void for_each_input(uint32_t row, Action action) const {
#pragma unroll
      for (int part = 0; part < Pass::kRows; ++part) action(Elements{}, part, input.at(row, part));
      if constexpr (Pass::kBackward) {
#pragma unroll
        for (int part = 0; part < kSaved; ++part) {
          action(Exact{}, Pass::kRows + part, saved.at(row, part));
        }
      }
    }

    PYOPINION_DEVICE void store(bool wanted, uint32_t row, const Outputs& outputs) const {
      store(Elements{}, wanted, output, row, outputs.output);
      if constexpr (!Pass::kBackward) {
        store(Elements{}, wanted && saving, recurrent, row, outputs.recurrent);
        store(Exact{}, wanted && saving, saved, row, outputs.saved);
      } else if constexpr (Cell::kSplitGradient) {
        store(Elements{}, wanted, recurrent, row, outputs.recurrent);
      }
    }

   private:
    template <class As, int kParts>
    PYOPINION_DEVICE void store(As, bool wanted, const Column& column, uint32_t row,
                                const Values (&parts)[kParts]) const {
#pragma unroll
      for (int part = 0; part < kParts; ++part) {
        write_if(wanted, column.at(row, part), As::encode(format, parts[part]));
      }
    }
  };

  // The biases' gradients over some steps, on their way to a slot's row of Scan::bias_sums.
  struct BiasSums {
    static constexpr int kParts = (1 + Cell::kSplitGradient) * kGates;
    Values parts[kParts] = {};

    PYOPINION_DEVICE void add(bool wanted, const Outputs& outputs) {
#pragma unroll
      for (int part = 0; part < kParts; ++part) {
        const int gate = part % kGates;
        const Values term = part < kGates ? outputs.output[gate] : outputs.recurrent[gate];
#pragma unroll
        for (int unit = 0; unit < Elements::kUnits; ++unit) {
          if (wanted) parts[part][unit] += term[unit];
        }
      }
    }

    // Calls action(a part, its place in memory), if the sums are wanted.
    template <class Action>
    PYOPINION_DEVICE void for_each(const Scan& scan, int direction, int slot, int unit,
                                   Action action) {
      if (!Pass::kBackward || !scan.bias_sums) return;
      const int64_t line = (int64_t{direction} * scan.slots.batch + slot) * kParts;
#pragma unroll
      for (int part = 0; part < kParts; ++part) {
        action(parts[part], scan.bias_sums + ((line + part) * scan.hidden + unit) * sizeof(Value));
      }
    }
  };

  // Going backward, `state` and `seen` hold the gradients of the same.
  Values state[kStates];
  Values seen;  // h as the output and the next product see it
  Values mask;
  bool cut;  // going backward: the latest step began with a reset

  // In bytes, into the mask and the initial and final states.
  static PYOPINION_DEVICE int64_t state_offset(const Scan& scan, int direction, int slot,
                                               int unit) {
    const Slots& all = scan.slots;
    const int64_t line = int64_t{direction} * all.batch + place_in_batch(all, slot);
    return (line * scan.hidden + unit) * Elements::kElementBytes;
  }

  PYOPINION_DEVICE void load_mask(const Scan& scan, int64_t offset) {
    for (Value& factor : mask.items) factor = 1;
    if (scan.mask) mask = Elements::load(scan.format, scan.mask + offset);
  }

  PYOPINION_DEVICE void begin(const Scan& scan, int64_t offset) {
#pragma unroll
    for (int part = 0; part < kStates; ++part) {
      const char* initial = scan.initial[part];
      state[part] = initial ? Elements::load(scan.format, initial + offset) : Values{};
    }
    seen = state[0];
    if (Pass::kBackward) state[0] = {};
  }

  PYOPINION_DEVICE void finish(const Scan& scan, int64_t offset) {
#pragma unroll
    for (int unit = 0; unit < Elements::kUnits; ++unit) {
      state[0][unit] = Pass::kBackward ? state[0][unit] + seen[unit] : seen[unit];
    }
#pragma unroll
    for (int part = 0; part < kStates; ++part) {
      if (scan.final[part])
        write(scan.final[part] + offset, Elements::encode(scan.format, state[part]));
    }
  }

  // A reset comes after the product, which is linear, so no kernel need know of it.
  PYOPINION_DEVICE Outputs forward(const Context& context, const Inputs& inputs,
                                   const Values (&sums)[kGates]) {
    Outputs outputs{};
    outputs.recurrent[0] = inputs.reset ? Values{} : seen;
#pragma unroll
    for (int part = 0; part < kStates; ++part) state[part] = inputs.reset ? Values{} : state[part];
#pragma unroll
    for (int unit = 0; unit < Elements::kUnits; ++unit) {
      Value x[kGates], r[kGates], own[kStates], kept[kSaved];
#pragma unroll
      for (int gate = 0; gate < kGates; ++gate) {
        x[gate] = inputs.values[gate][unit];
        if constexpr (Cell::kSplitGradient) x[gate] += context.input_bias[gate][unit];
        r[gate] = context.recurrent_bias[gate][unit];
        if (!inputs.reset) r[gate] += sums[gate][unit];
      }
      gather(own, state, unit);
      Cell::template forward<Math>(x, r, own, kept);
      scatter(state, own, unit);
      scatter(outputs.saved, kept, unit);
      seen[unit] = mask[unit] * own[0];
    }
    outputs.output[0] = seen;
    return outputs;
  }

  PYOPINION_DEVICE Outputs backward(const Inputs& inputs) {
    Outputs outputs{};
#pragma unroll
    for (int unit = 0; unit < Elements::kUnits; ++unit) {
      Value dx[kGates], dr[kGates], own[kStates], kept[kSaved];
      gather(own, state, unit);
      gather(kept, inputs.values + 1, unit);
      own[0] += mask[unit] * (seen[unit] + inputs.values[0][unit]);
      Cell::template backward<Math>(kept, own, dx, dr);
      scatter(state, own, unit);
      scatter(outputs.output, dx, unit);
      scatter(outputs.recurrent, dr, unit);
    }
    cut = inputs.reset;
#pragma unroll
    for (int part = 0; part < kStates; ++part) state[part] = cut ? Values{} : state[part];
    return outputs;
  }

  // Going backward, takes the product of Outputs::recurrent with w_hh.
  PYOPINION_DEVICE void take(const Values& sum) { seen = cut ? Values{} : sum; }

 private:
  template <int kParts>
  static PYOPINION_DEVICE void gather(Value (&one)[kParts], const Values* all, int unit) {
#pragma unroll
    for (int part = 0; part < kParts; ++part) one[part] = all[part][unit];
  }

  template <int kParts>
  static PYOPINION_DEVICE void scatter(Values* all, const Value (&one)[kParts], int unit) {
#pragma unroll
    for (int part = 0; part < kParts; ++part) all[part][unit] = one[part];
  }
};

}  // namespace pyopinion::cuda
