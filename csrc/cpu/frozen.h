// A stack's own copy of its weights, packed once for one product. Calls only read it.
#pragma once

#include <cmath>
#include <cstring>
#include <vector>

#include "csrc/cpu/linear.h"
#include "csrc/cpu/stack.h"

namespace pyopinion::cpu {

class Frozen : public Layers<float> {
 public:
  // For the product of `source.kernels`.
  explicit Frozen(Layers<float> source) : Layers<float>(std::move(source)) {
    matrices = Matrices::kFrozen;
    Kernels<float> wider = kernels;
    wider.product = kernels.wider;
    // Calls visit(parameter, its kernels or null for a bias, depth), in the order of memory.
    const auto for_each_copy = [&](auto visit) {
      for (size_t scan = 0; scan < parameters.size(); ++scan) {
        Parameters<const float>& own = parameters[scan];
        const int layer = scan / directions;
        const float* w_ih = own.w_ih;
        visit(own.w_ih, &kernels, input_width(layer));
        if (layer == 0 && kernels.product.is_scaled()) visit(w_ih, &wider, features);
        visit(own.w_hh, &kernels, hidden);
        if (own.b_ih) visit(own.b_ih, nullptr, 0), visit(own.b_hh, nullptr, 0);
      }
    };
    int64_t total = 0;
    for_each_copy([&](const float*, const Kernels<float>* own, int64_t depth) {
      total += size_of(own, depth);
    });
    memory_ = allocate_resident(round_up(total * sizeof(float), kCacheLine));
    if (!memory_) throw std::bad_alloc();
    float* next = reinterpret_cast<float*>(memory_.get());
    for_each_copy([&](const float*& parameter, const Kernels<float>* own, int64_t depth) {
      if (!own) {
        std::copy_n(parameter, gate_width(), next);
      } else if (own->product.is_scaled()) {
        pack_int8(parameter, depth, next);
      } else {
        Weights<float>(*own, parameter, kForm, depth, gate_width(), next).pack(Team{});
      }
      parameter = next;
      next += size_of(own, depth);
    });
  }

  // output [rows, D * G * H] = the first layer's input product with [rows, features].
  void project(const float* input, int64_t rows, int threads, float* output) const {
    for (int direction = 0; direction < directions; ++direction) {
      const float* const weight = parameters[direction].w_ih;
      Linear<float>{kernels, rows, features, gate_width(), input, weight, threads, matrices}
          .forward({output + direction * gate_width(), directions * gate_width()});
    }
  }

 private:
  static constexpr Form kForm = {true, Packing::kWhole};

  int64_t size_of(const Kernels<float>* own, int64_t depth) const {
    return own ? Weights<float>::memory_size(*own, kForm, depth, gate_width())
               : round_up(gate_width(), kernels.lanes);
  }

  // Each output unit's weights get the levels from -127 to 127.
  void pack_int8(const float* weights, int64_t depth, float* memory) const {
    const int64_t words = kernels.product.words(depth);
    const int64_t padded = round_up(gate_width(), kernels.lanes);
    float *const steps = memory + words * padded, *const sums = steps + padded;
    std::fill_n(steps, 2 * padded + kernels.lanes, 0);
    std::vector<float> all_words(gate_width() * words);
    for (int64_t column = 0; column < gate_width(); ++column) {
      const float* const row = weights + column * depth;
      float largest = 0;
      for (int64_t k = 0; k < depth; ++k) {
        largest = std::isfinite(row[k]) ? std::max(largest, std::abs(row[k])) : NAN;
      }
      const float step = steps[column] = largest / 127;
      if (!std::isnormal(step)) continue;
      sums[padded] = std::max(sums[padded], largest);
      auto* const levels = reinterpret_cast<signed char*>(all_words.data() + column * words);
      int64_t sum = 0;
      for (int64_t k = 0; k < depth; ++k) sum += levels[k] = std::rint(row[k] / step);
      sums[column] = sum;
    }
    // The plain product moves words as it does floats.
    Kernels<float> mover = kernels;
    mover.product = kernels.plain;
    Weights<float>(mover, all_words.data(), kForm, words, gate_width(), memory).pack(Team{});
  }

  Memory memory_;
};

}  // namespace pyopinion::cpu
