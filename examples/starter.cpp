// Attention on three tokens. Change a number or an option, and run it again with ./run try.
// docs/tutorial.md says what each step is for, and docs/attention.md lists the options.
#include <heed/heed.hpp>
#include <iostream>

int main() {
  // A row for each token: what it seeks, what it offers, and what it hands over once it is found.
  const heed::Tensor<float, 2> q({3, 2}, {1, 0, 0, 1, 4, 0});
  const heed::Tensor<float, 2> k({3, 2}, {1, 0, 0, 1, 0, 0});
  const heed::Tensor<float, 2> v({3, 1}, {10, 20, 30});

  const heed::AttentionOptions options{.causal = true};  // Try .scale = 4, or .window = heed::Window::last(2).
  std::cout << "The weights, with a row for each query and a column for each key:\n"
            << heed::attention_weights(q, k, options) << "\n\n"
            << "Each token's weighted mean of the values:\n"
            << heed::attention(q, k, v, options) << '\n';
}
