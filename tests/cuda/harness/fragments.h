// Which element of which matrix a lane's register holds, for mma.m16n8k16 with 16-bit operands
// (two to a word) and mma.m16n8k8 with tf32 (one). fragments_check.cpp compares this with CuTe.
#pragma once

namespace pyopinion::cuda::emulator {

struct Entry {
  int row, column;
};

// a is [16, k].
constexpr Entry entry_of_a(int per_word, int lane, int value) {
  const int word = value / per_word;
  return {lane / 4 + word % 2 * 8, (lane % 4 + word / 2 * 4) * per_word + value % per_word};
}

// b is [k, 8].
constexpr Entry entry_of_b(int per_word, int lane, int value) {
  return {(lane % 4 + value / per_word * 4) * per_word + value % per_word, lane / 4};
}

// The sums are [16, 8].
constexpr Entry entry_of_sums(int lane, int value) {
  return {lane / 4 + value / 2 * 8, lane % 4 * 2 + value % 2};
}

}  // namespace pyopinion::cuda::emulator
