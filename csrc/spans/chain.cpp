// pyopinion._spans: the forward-backward algorithm of a linear-chain CRF, on sentences laid end to
// end. It multiplies probabilities and rescales at each token, so its inner loops have no exp.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

namespace pyopinion::spans {
namespace {

namespace py = pybind11;

template <class T>
using Array = py::array_t<T, py::array::c_style>;

class Chain {
 public:
  Chain(const double* weights, int64_t tags, double* pairs)
      : weights_(weights), tags_(tags), pairs_(pairs), start_(tags), later_(tags), term_(tags) {
    start_[0] = 1;
  }

  // Returns the log of the sum over all taggings.
  double run(const double* potentials, int64_t length, double* marginals) {
    scales_.resize(length);
    const auto before = [&](int64_t t) { return t ? marginals + (t - 1) * tags_ : start_.data(); };
    double log_sum = 0;
    for (int64_t t = 0; t < length; ++t) {
      scales_[t] = advance(before(t), potentials + t * tags_, marginals + t * tags_);
      log_sum += std::log(scales_[t]);
    }
    std::fill(later_.begin(), later_.end(), 1.0);
    for (int64_t t = length - 1; t >= 0; --t) {
      retreat(before(t), potentials + t * tags_, scales_[t], marginals + t * tags_);
    }
    return log_sum;
  }

 private:
  // `own` becomes the tags' probabilities given the tokens so far. Returns what it was divided by.
  double advance(const double* before, const double* potential, double* own) const {
    std::fill_n(own, tags_, 0.0);
    for (int64_t from = 0; from < tags_; ++from) {
      for (int64_t to = 0; to < tags_; ++to) own[to] += before[from] * weights_[from * tags_ + to];
    }
    for (int64_t to = 0; to < tags_; ++to) own[to] *= potential[to];
    const double scale = std::accumulate(own, own + tags_, 0.0);
    for (int64_t to = 0; to < tags_; ++to) own[to] /= scale;
    return scale;
  }

  // Gives `own` the evidence of the later tokens, and adds this token's to it.
  void retreat(const double* before, const double* potential, double scale, double* own) {
    for (int64_t to = 0; to < tags_; ++to) {
      own[to] *= later_[to];
      term_[to] = later_[to] * potential[to] / scale;
    }
    for (int64_t from = 0; from < tags_; ++from) {
      double sum = 0;
      for (int64_t to = 0; to < tags_; ++to) {
        const double onward = weights_[from * tags_ + to] * term_[to];
        pairs_[from * tags_ + to] += before[from] * onward;
        sum += onward;
      }
      later_[from] = sum;
    }
  }

  const double* weights_;
  int64_t tags_;
  double* pairs_;
  std::vector<double> start_, later_, term_, scales_;
};

py::tuple forward_backward(const Array<double>& potentials, const Array<double>& weights,
                           const Array<int64_t>& lengths) {
  const int64_t tokens = potentials.shape(0), tags = potentials.shape(1);
  const int64_t *const first = lengths.data(), *const end = first + lengths.size();
  if (tags < 1 || potentials.ndim() != 2 || weights.size() != tags * tags ||
      std::any_of(
          first, end, [&](int64_t length) { return length < 0 || length > tokens; }) ||
      std::accumulate(first, end, int64_t{0}) != tokens) {
    throw py::value_error("the potentials, weights and lengths do not fit each other");
  }
  Array<double> marginals({tokens, tags}), pairs({tags, tags});
  std::fill_n(pairs.mutable_data(), tags * tags, 0.0);
  Chain chain(weights.data(), tags, pairs.mutable_data());
  double log_sum = 0;
  int64_t offset = 0;
  for (const int64_t* length = first; length != end; offset += tags * *length++) {
    log_sum += chain.run(potentials.data() + offset, *length, marginals.mutable_data() + offset);
  }
  return py::make_tuple(log_sum, marginals, pairs);
}

}  // namespace
}  // namespace pyopinion::spans

PYBIND11_MODULE(_spans, module) {
  module.def("forward_backward", pyopinion::spans::forward_backward);
}
