// Runs a call in one parallel region: as one pass that all threads share, or as a pass per part.
#include <deque>

#include "csrc/cpu/backward.h"
#include "csrc/cpu/forward.h"
#include "csrc/cpu/parts.h"

namespace pyopinion::cpu {
namespace {

template <class Pass>
void run_passes(Team team, std::deque<Pass>& passes) {
  if (passes.size() == 1) return passes[0].run(team);
  for (size_t index = team.rank; index < passes.size(); index += team.size)
    passes[index].run(Team{});
}

// Calls visit(member, elements) for each kind of parameter of one scan.
template <class T, class Visit>
void for_each_parameter(const Stack<T>& stack, size_t scan, Visit visit) {
  const int64_t rows = stack.gate_width();
  visit(&Parameters<T>::w_ih, rows * stack.input_width(scan / stack.directions));
  visit(&Parameters<T>::w_hh, rows * stack.hidden);
  visit(&Parameters<T>::b_ih, rows);
  visit(&Parameters<T>::b_hh, rows);
}

template <class T>
std::vector<Parameters<T>> scratch_like(const Stack<T>& stack,
                                        std::vector<Parameters<T>> gradients) {
  for (size_t scan = 0; scan < gradients.size(); ++scan) {
    for_each_parameter(stack, scan, [&](auto member, int64_t elements) {
      T*& data = gradients[scan].*member;
      if (data) data = stack.scratch.template take<T>(elements);
    });
  }
  return gradients;
}

template <class T>
void add_gradients(Team team, const Stack<T>& stack, const std::vector<Parameters<T>>& terms,
                   const std::vector<Parameters<T>>& sums) {
  for (size_t scan = 0; scan < sums.size(); ++scan) {
    for_each_parameter(stack, scan, [&](auto member, int64_t elements) {
      const Range mine = team.share(sums[scan].*member ? elements : 0, kCacheLine);
      T *const sum = sums[scan].*member, *const term = terms[scan].*member;
      for (int64_t index = mine.first; index < mine.end; ++index) sum[index] += term[index];
    });
  }
}

}  // namespace

template <class T>
void run_forward(const Stack<T>& stack, T* output, ForwardBuffers<T> buffers) {
  const int threads = useful_threads(stack), count = plan_parts(stack, threads);
  if (buffers.saved) {
    std::fill_n(buffers.saved, kSavedHeader, count);
    buffers.saved += kSavedHeader;
  }
  // A stream's call should begin with the weights that the last one left in L2, unless all are.
  thread_local bool backwards = false;
  if (stack.layout->steps() == 1 &&
      LayerCost(stack, stack.widest_input()).all_bytes > cost::kResidentBytes * threads)
    buffers.backwards = backwards = !backwards;
  buffers.output = stack.layout->by_token(output, stack.output_width(), stack.scratch);

  const auto parts = cut_into_parts(stack, count);
  std::deque<Forward<T>> passes;
  if (parts.empty()) passes.emplace_back(stack, buffers, threads);
  for (size_t index = 0; index < parts.size(); ++index) {
    ForwardBuffers<T> own = buffers;
    own.output = parts[index].select(buffers.output);
    if (own.saved) own.saved += parts[index].saved_offset;
    passes.emplace_back(parts[index].stack, own, 1);
  }
  run_in_parallel(threads, [&](Team team) {
    stack.layout->clear_padding(team, output, stack.output_width());
    run_passes(team, passes);
  });
}

template <class T>
void run_backward(const Stack<T>& stack, T* d_input, BackwardBuffers<T> buffers) {
  const int threads = useful_threads(stack);
  const T count = buffers.saved[0];
  if (!(count >= 1 && count <= kMostThreads))
    throw std::invalid_argument("saved did not come from forward");
  buffers.saved += kSavedHeader;
  buffers.d_input = stack.layout->by_token(d_input, stack.features, stack.scratch);

  const auto parts = cut_into_parts(stack, count);
  std::deque<Backward<T>> passes;
  if (parts.empty()) passes.emplace_back(stack, buffers, threads);
  for (size_t index = 0; index < parts.size(); ++index) {
    BackwardBuffers<T> own = buffers;
    own.saved += parts[index].saved_offset;
    own.d_output = parts[index].select(buffers.d_output);
    own.d_input = parts[index].select(buffers.d_input);
    own.dx = parts[index].select(buffers.dx);
    own.dr = parts[index].select(buffers.dr);
    if (index > 0) own.d_parameters = scratch_like(stack, buffers.d_parameters);
    passes.emplace_back(parts[index].stack, own, 1);
  }
  run_in_parallel(threads, [&](Team team) {
    stack.layout->clear_padding(team, d_input, stack.features);
    run_passes(team, passes);
    if (passes.size() > 1) team.wait();
    for (size_t index = 1; index < passes.size(); ++index) {
      add_gradients(team, stack, passes[index].d_parameters(), buffers.d_parameters);
    }
  });
}

template void run_forward(const Stack<float>&, float*, ForwardBuffers<float>);
template void run_forward(const Stack<double>&, double*, ForwardBuffers<double>);
template void run_backward(const Stack<float>&, float*, BackwardBuffers<float>);
template void run_backward(const Stack<double>&, double*, BackwardBuffers<double>);

}  // namespace pyopinion::cpu
