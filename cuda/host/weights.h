// A stack's weights on their way to the kernels, and their gradients on the way back.
#pragma once

#include "cuda/copies.h"
#include "cuda/host/kernels.h"

namespace pyopinion::cuda {

// The weights of a call, each checked as it is used. One launch serves up to six layers.
class Weights {
 public:
  Weights(const CallView& call, const Kernels& kernels, Stream stream)
      : call_(call), kernels_(kernels), stream_(stream), dtype_(dtype_of(kernels.format)) {
    const int count = static_cast<int>(call_.weights.size()), directions = call_.directions;
    if (directions < 1 || directions > 2 || count == 0 || count % (per_scan() * directions)) {
      throw py::value_error("the weights make no whole layers");
    }
    scans_ = count / per_scan();
    job_.forward = kernels.of(false).packing;
    job_.backward = kernels.of(true).packing;
    job_.format = kernels.format;
  }

  int scans() const { return scans_; }
  int index(int scan) const { return scan * per_scan(); }  // of its w_ih, which w_hh follows
  int64_t inputs(int scan) const { return columns(scan, kInput); }
  int64_t packed_bytes(bool backward) const { return scans_ * kernels_.packed_bytes(backward); }

  bool is_read(int weight) const {
    return !call_.projected || weight % per_scan() != kInput || weight >= index(call_.directions);
  }

  int64_t joined_bytes() const {
    const int64_t all = inputs(0) + (scans_ / 2 - 1) * inputs(2);
    return call_.directions == 2 ? 2 * kernels_.gate_units() * all * bytes_of(dtype_) : 0;
  }

  // Packs w_hh for each pass that is not null. With two directions, `joined` has for each layer
  // None or a matrix that gets both their w_ih.
  void pack(char* forward, char* backward, const py::list& joined) {
    char* const packed[] = {forward, backward};
    const int64_t height = kernels_.gate_units();
    for (int scan = 0; scan < scans_; ++scan) {
      const int64_t below = inputs(scan);
      const char* const w_ih = weight(call_.weights, scan, kInput);
      if (char* const both = call_.directions == 2 ? memory(joined[scan / 2]) : nullptr) {
        add(Move::kCopy, w_ih, height, below, below, both + block_start(scan, below, 0));
      }
      const char* const w_hh = weight(call_.weights, scan, kRecurrent);
      for (const bool back : {false, true}) {
        if (!packed[back]) continue;
        add(back ? Move::kPackBackward : Move::kPackForward, w_hh, height, kernels_.hidden,
            kernels_.hidden, packed[back] + scan * kernels_.packed_bytes(back));
      }
      if (!packed[0]) continue;
      const char* const b_ih = call_.bias ? weight(call_.weights, scan, kInputBias) : nullptr;
      const char* const b_hh = call_.bias ? weight(call_.weights, scan, kRecurrentBias) : nullptr;
      char* const biases =
          packed[0] + scan * kernels_.packed_bytes(false) + kernels_.bias_offset(false);
      add(Move::kAdd, b_hh, 1, height, height, biases, kernels_.splits_gradient ? nullptr : b_ih);
      if (kernels_.splits_gradient) {
        add(Move::kAdd, b_ih, 1, height, height, biases + height * kernels_.value_bytes());
      }
    }
    flush();
  }

  // Fills `gradients`, which follow the weights. So do `products`: each is null, or holds that
  // matrix's gradient beside the other direction's. The biases' come from the scans' `sums`.
  void collect(const std::vector<py::object>& products, const char* sums, int64_t batch,
               const py::list& gradients) {
    const int64_t height = kernels_.gate_units(), scan_bytes = batch * kernels_.bias_bytes();
    for (int scan = 0; scan < scans_; ++scan) {
      for (const Place place : {kInput, kRecurrent}) {
        // A product with both directions' states has the gradients on its diagonal.
        const int64_t width = columns(scan, place), beside = place == kRecurrent ? width : 0;
        const int64_t pitch = width + (call_.directions - 1) * beside;
        if (const py::object& both = products[index(scan) + place]) {
          add(Move::kCopy, memory(both) + block_start(scan, pitch, beside), height, width, pitch,
              weight(gradients, scan, place));
        }
      }
      if (!call_.bias) continue;
      for (const Place place : {kInputBias, kRecurrentBias}) {
        const bool second = place == kRecurrentBias && kernels_.splits_gradient;
        add(Move::kSumRows, sums + scan * scan_bytes + second * height * kernels_.value_bytes(),
            batch, height, kernels_.bias_bytes() / kernels_.value_bytes(),
            weight(gradients, scan, place));
      }
    }
    flush();
  }

 private:
  enum Place { kInput, kRecurrent, kInputBias, kRecurrentBias };

  int per_scan() const { return call_.bias ? 4 : 2; }

  int64_t columns(int scan, Place place) const {
    if (place == kRecurrent) return kernels_.hidden;
    if (scan >= call_.directions) return int64_t{call_.directions} * kernels_.hidden;
    return call_.projected ? TensorView(call_.weights[0], "w_ih").size(1) : call_.input.size(-1);
  }

  // In bytes, where a direction's part of a matrix for both begins.
  int64_t block_start(int scan, int64_t pitch, int64_t beside) const {
    return scan % call_.directions * (kernels_.gate_units() * pitch + beside) * bytes_of(dtype_);
  }

  char* weight(const py::list& all, int scan, Place place) const {
    constexpr const char* kNames[] = {"w_ih", "w_hh", "b_ih", "b_hh"};
    const py::object tensor = all[index(scan) + place];
    const TensorView view = on_device(tensor, kNames[place]).required().of(dtype_);
    if (place >= kInputBias) return view.shaped({kernels_.gate_units()}).contiguous().data<char>();
    return view.shaped({kernels_.gate_units(), columns(scan, place)}).contiguous().data<char>();
  }

  void add(Move::Kind kind, const char* source, int64_t rows, int64_t columns, int64_t pitch,
           char* target, const char* addend = nullptr) {
    const int64_t elements = kind == Move::kPackForward    ? job_.forward.elements()
                             : kind == Move::kPackBackward ? job_.backward.elements()
                                                           : rows * columns;
    const int64_t blocks = kind == Move::kSumRows ? ceil_div(columns, Move::kSummedColumns)
                                                  : ceil_div(elements, kCopyThreads);
    if (std::max(columns, blocks) > INT32_MAX) throw py::value_error("a weight is too large");
    if (count_ == job_.kMostMoves || blocks_ + blocks > INT32_MAX) flush();
    Move& move = job_.moves[count_++];
    move.kind = kind;
    move.end_block = static_cast<int>(blocks_ += blocks);
    move.rows = static_cast<int>(rows);
    move.columns = static_cast<int>(columns);
    move.pitch = pitch;
    move.source = source;
    move.addend = addend;
    move.target = target;
  }

  void flush() {
    launch(move_weights_kernel, {blocks_, kCopyThreads, kCopyThreads * sizeof(double)}, stream_,
           job_);
    blocks_ = count_ = 0;
  }

  const CallView& call_;
  const Kernels& kernels_;
  const Stream stream_;
  const Dtype dtype_;
  int scans_, count_ = 0;
  int64_t blocks_ = 0;
  MoveWeights job_;
};

}  // namespace pyopinion::cuda
