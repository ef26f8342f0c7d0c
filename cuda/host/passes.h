// A call, forward and backward. Torch allocates and does the large matrix products, through its
// Python methods. Small layers are bound by the host, which is why the steps between are C++.
#pragma once

#include "cuda/host/trip.h"

namespace pyopinion::cuda {

// Forward packs backward's weights too, unless they would add over a quarter to what it saves and
// are past this size. Otherwise a loop of short calls would hold a copy of the weights for each.
constexpr int64_t kAlwaysKeptBytes = 256 * 1024;
// About the float32 multiply-adds that an H100 does in the 5 microseconds of one more launch.
constexpr int64_t kLaunchWorth = 1 << 27;

// Returns the output, h_n, c_n and `saved`. May append backward's packed weights to `kept`.
inline py::tuple forward(Trip& trip, bool save, py::list kept) {
  const CallView& call = trip.call;
  const int64_t rows = trip.layout.rows;
  const py::object h_n = trip.empty_states(), packed = trip.packed(false);
  const py::object c_n = trip.kernels.states == 2 ? trip.empty_states() : py::none();
  py::object saved = py::none(), for_backward = py::none();
  if (save) {
    const int64_t values = rows * trip.saved_row.values,
                  size = values + rows * trip.saved_row.states;
    saved = bytes_of(trip.dtype) == 2
                ? ATTRIBUTE(trip.input, new_empty)(size, py::arg("dtype") = torch().float32)
                : trip.empty(size);
    if (trip.layout.has_padding)
      ATTRIBUTE(ATTRIBUTE(saved, narrow)(0, values, size - values), zero_)();
    const int64_t bytes = trip.weights.packed_bytes(true) + trip.weights.joined_bytes();
    if (bytes <= std::max(kAlwaysKeptBytes, size * trip.kernels.value_bytes() / 4)) {
      for_backward = trip.packed(true);
    }
  }
  const py::list w_ih = trip.pack(packed, for_backward);
  if (!for_backward.is_none()) kept.append(py::make_tuple(for_backward, w_ih));
  Trip::Buffers buffers;
  buffers.packed = packed;
  buffers.initial[0] = call.h0, buffers.initial[1] = call.c0;
  buffers.final[0] = h_n, buffers.final[1] = c_n;
  buffers.saved = saved;
  trip.begin(false, buffers);

  py::object below = trip.to_rows(trip.input);
  for (int layer = 0; layer < trip.layers; ++layer) {
    const py::object terms = w_ih[layer].is_none() ? below : torch().linear(below, w_ih[layer]);
    if (layer < trip.layers - 1) {
      below = save ? trip.saved_state(saved, trip.layers + layer) : trip.empty(rows, trip.width);
    } else if (trip.layout.compacted || call.input.dimensions() == 2) {
      below = trip.empty(rows, trip.width);
    } else {  // not a view, which autograd would forbid editing in place
      below = trip.empty_rows(call.input.size(0), call.input.size(1), trip.width);
    }
    trip.scan(layer, terms, below, save ? memory(saved) + trip.state_offset(layer) : nullptr);
  }
  return py::make_tuple(trip.layout.compacted ? trip.from_rows(below) : below, h_n, c_n, saved);
}

// Products of the states with the scans' gradients, which are [rows, directions * gates * hidden].
class WeightGradients {
 public:
  WeightGradients(Trip& trip, py::handle saved, py::handle d_terms, py::handle d_recurrent)
      : trip_(trip),
        saved_(saved),
        d_terms_(ATTRIBUTE(d_terms, t)()),
        d_recurrent_(d_recurrent.is_none() ? d_terms_ : ATTRIBUTE(d_recurrent, t)()),
        results_(trip.call.weights.size()),
        products_(results_.size()) {
    const int64_t sums = int64_t{trip.weights.scans()} * trip.layout.slots.batch;
    if (trip.call.bias) bias_sums = trip.scratch(sums * trip.kernels.bias_bytes());
  }

  py::object bias_sums = py::none();

  void add(int layer) {
    const int directions = trip_.call.directions, first = trip_.weights.index(layer * directions);
    const int second = trip_.weights.index(layer * directions + 1);
    const auto multiply = [&](int place, const py::object& gradients, const py::object& states) {
      const py::object product = ATTRIBUTE(gradients, mm)(states);
      if (directions == 1) results_[first + place] = product;
      if (directions == 2) products_[first + place] = products_[second + place] = product;
    };
    if (layer > 0) {
      multiply(0, d_terms_, trip_.saved_state(saved_, trip_.layers + layer - 1));
    } else if (!trip_.call.projected) {
      multiply(0, d_terms_, trip_.to_rows(trip_.input, true));
    }
    // One product for two directions also pairs each with the other's states, to no purpose.
    const py::object previous = trip_.saved_state(saved_, layer);
    const int64_t wasted = trip_.kernels.gate_units() * trip_.width;  // for each row
    if (directions == 1 || trip_.layout.rows < kLaunchWorth / wasted) {
      return multiply(1, d_recurrent_, previous);
    }
    const py::tuple gradients = ATTRIBUTE(d_recurrent_, chunk)(2),
                    states = ATTRIBUTE(previous, chunk)(2, 1);
    results_[first + 1] = ATTRIBUTE(gradients[0], mm)(states[0]);
    results_[second + 1] = ATTRIBUTE(gradients[1], mm)(states[1]);
  }

  // One launch gives the rest storage of their own.
  void finish(py::list& gradients) {
    for (size_t index = 0; index < results_.size(); ++index) {
      if (!trip_.weights.is_read(index)) continue;
      const py::object& made = results_[index];
      gradients[index] = made ? made : torch().empty_like(trip_.call.weights[index]);
    }
    trip_.weights.collect(products_, memory(bias_sums), trip_.layout.slots.batch, gradients);
  }

 private:
  Trip& trip_;
  const py::handle saved_;
  const py::object d_terms_, d_recurrent_;      // transposed
  std::vector<py::object> results_, products_;  // by weight; a product is for both directions
};

// Returns the gradients of the input, the weights, h0 and c0. It takes the weights in `kept`, if
// there are any, which frees them.
inline py::tuple backward(Trip& trip, py::list kept, py::handle saved, const py::tuple& d_results,
                          const py::tuple& wanted) {
  const py::object d_output = d_results[0], d_h_n = d_results[1], d_c_n = d_results[2];
  const CallView& call = trip.call;
  const int64_t rows = trip.layout.rows;
  const bool wants_input = FIELD(wanted, input).cast<bool>();
  const bool wants_state = FIELD(wanted, state).cast<bool>();
  py::object packed;
  py::list w_ih;
  if (kept.empty()) {
    packed = trip.packed(true);
    w_ih = trip.pack(py::none(), packed);
  } else {
    std::tie(packed, w_ih) = ATTRIBUTE(kept, pop)().cast<std::pair<py::object, py::list>>();
  }
  const py::object d_h0 = wants_state && !call.h0.is_none() ? trip.empty_states() : py::none();
  const py::object d_c0 = wants_state && !call.c0.is_none() ? trip.empty_states() : py::none();
  // Every layer uses these in turn.
  const auto gate_rows = [&] { return trip.empty_rows(rows, trip.kernels.gates * trip.width); };
  const py::object d_terms = gate_rows();
  const py::object d_recurrent = trip.kernels.splits_gradient ? gate_rows() : py::none();
  std::optional<WeightGradients> products;
  if (FIELD(wanted, weights).cast<bool>()) products.emplace(trip, saved, d_terms, d_recurrent);
  TensorView(saved, "saved").required();
  Trip::Buffers buffers;
  buffers.packed = packed;
  buffers.initial[0] = d_h_n, buffers.initial[1] = d_c_n;
  buffers.final[0] = d_h0, buffers.final[1] = d_c0;
  buffers.saved = saved;
  if (products) buffers.bias_sums = products->bias_sums;
  trip.begin(true, buffers);

  py::object d_above = d_output.is_none()      ? ATTRIBUTE(trip.input, new_zeros)(rows, trip.width)
                       : trip.layout.compacted ? trip.to_rows(d_output)
                                               : d_output;
  for (int layer = trip.layers - 1; layer >= 0; --layer) {
    trip.scan(layer, d_above, d_terms, memory(d_recurrent));
    if (products) products->add(layer);
    if (layer > 0 || wants_input) {
      d_above = w_ih[layer].is_none() ? d_terms : ATTRIBUTE(d_terms, mm)(w_ih[layer]);
    }
  }
  py::list d_weights(call.weights.size());
  for (size_t index = 0; index < d_weights.size(); ++index) d_weights[index] = py::none();
  if (products) products->finish(d_weights);
  return py::make_tuple(wants_input ? trip.from_rows(d_above) : py::none(), d_weights, d_h0, d_c0);
}

}  // namespace pyopinion::cuda
