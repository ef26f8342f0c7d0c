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
    frozen = true;
    int64_t total = 0;
    for_each_parameter([&](const float*&, int64_t depth) { total += size_of(depth); });
    memory_ = allocate_resident(total * sizeof(float));
    if (!memory_) throw std::bad_alloc();
    float* next = reinterpret_cast<float*>(memory_.get());
    for_each_parameter([&](const float*& parameter, int64_t depth) {
      if (depth == 0) {
        std::copy_n(parameter, gate_width(), next);
      } else if (kernels.product.is_scaled()) {
        pack_int8(parameter, depth, next);
      } else {
        Weights<float>(kernels, parameter, kForm, depth, gate_width(), next).pack(Team{});
      }
      parameter = next;
      next += size_of(depth);
    });
  }

  // output [rows, D * G * H] = the first layer's input product with [rows, features].
  void project(const float* input, int64_t rows, int threads, float* output) const {
    for (int direction = 0; direction < directions; ++direction) {
      const float* const weight = parameters[direction].w_ih;
      Linear<float>{kernels, rows, features, gate_width(), input, weight, threads, true}.forward(
          {output + direction * gate_width(), directions * gate_width()});
    }
  }

 private:
  static constexpr Form kForm = {true, Packing::kWhole};

  // Calls visit(pointer, depth), with a depth of 0 for a bias.
  template <class Visit>
  void for_each_parameter(Visit visit) {
    for (size_t scan = 0; scan < parameters.size(); ++scan) {
      Parameters<const float>& own = parameters[scan];
      visit(own.w_ih, input_width(scan / directions));
      visit(own.w_hh, hidden);
      if (own.b_ih) visit(own.b_ih, 0), visit(own.b_hh, 0);
    }
  }

  int64_t size_of(int64_t depth) const {
    const int64_t size =
        depth ? Weights<float>::memory_size(kernels, kForm, depth, gate_width()) : gate_width();
    return round_up(size, kCacheLine / sizeof(float));
  }

  // Each output unit's weights get the levels from -127 to 127.
  void pack_int8(const float* weights, int64_t depth, float* memory) const {
    const int64_t words = kernels.product.words(depth);
    const int64_t padded = round_up(gate_width(), kernels.lanes);
    float *const steps = memory + words * padded, *const sums = steps + padded;
    std::fill_n(steps, 2 * padded, 0);
    std::vector<float> all_words(gate_width() * words);
    for (int64_t column = 0; column < gate_width(); ++column) {
      const float* const row = weights + column * depth;
      float largest = 0;
      for (int64_t k = 0; k < depth; ++k) {
        largest = std::isfinite(row[k]) ? std::max(largest, std::abs(row[k])) : NAN;
      }
      const float step = steps[column] = largest / 127;
      if (!std::isnormal(step)) continue;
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
