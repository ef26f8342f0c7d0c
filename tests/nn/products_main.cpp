// Runs one product without Python, for an emulator: see test_products.py.
//   products_main PRODUCT STEPS BATCH FEATURES HIDDEN < floats > floats
// In: an LSTM's four parameters, its input and a gradient of its input product. Out: that product,
// the layer's output and, unless in int8, the product's two gradients.
#include <cstdio>

#include "csrc/cpu/forward.h"
#include "csrc/cpu/frozen.h"
#include "csrc/cpu/instruction_sets.h"

using namespace pyopinion;
using namespace pyopinion::cpu;
using Floats = std::vector<float>;

Floats take(size_t count) {
  Floats values(count);
  if (std::fread(values.data(), sizeof(float), count, stdin) != count) std::exit(2);
  return values;
}

void give(const Floats& values) {
  std::fwrite(values.data(), sizeof(float), values.size(), stdout);
}

int main(int, char** arguments) {
  const Kernels<float>* const kernels = set_in_use.load()->named(arguments[1]);
  if (!kernels) return 1;
  const int64_t steps = std::atoi(arguments[2]), batch = std::atoi(arguments[3]);
  const int64_t features = std::atoi(arguments[4]), hidden = std::atoi(arguments[5]);
  const int64_t rows = steps * batch, width = Lstm::kGates * hidden;
  const Floats w_ih = take(width * features), w_hh = take(width * hidden);
  const Floats b_ih = take(width), b_hh = take(width);
  const Floats input = take(rows * features), d_terms = take(rows * width);

  CellKind kind{};
  while (with_cell(kind, [](auto cell) { return cell.kName; }) != std::string(Lstm::kName))
    kind = CellKind(int(kind) + 1);
  const Frozen frozen({.kernels = *kernels,
                       .kind = kind,
                       .cell = shape_of(kind, false),
                       .layers = 1,
                       .directions = 1,
                       .features = features,
                       .hidden = hidden,
                       .parameters = {{w_ih.data(), w_hh.data(), b_ih.data(), b_hh.data()}}});
  Floats terms(rows * width), output(rows * hidden), d_input(input.size()), d_weight(w_ih.size());
  frozen.project(input.data(), rows, 1, terms.data());
  give(terms);
  {
    Scratch scratch;
    const Layout layout(Sequences::padded(steps, batch, nullptr));
    Stack<float> stack = {frozen, layout, scratch, 1};
    stack.input = {input.data(), features};
    Forward<float>(stack, {{}, {}, nullptr, {output.data(), hidden}}, 1).run(Team{});
    give(output);
  }
  if (kernels->product.is_scaled()) return 0;
  Linear<float>{*kernels, rows, features, width, input.data(), w_ih.data(), 1}.backward(
      d_terms.data(), d_input.data(), d_weight.data());
  give(d_input);
  give(d_weight);
}
