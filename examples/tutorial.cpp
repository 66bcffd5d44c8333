// The code of docs/tutorial.md, which explains it: attention from three lines, and why each step is there.
// tutorial_gpt.cpp goes on from here. Run it, or a copy that you have changed, with
//
//   ./run try examples/tutorial.cpp
#include <heed/heed.hpp>
#include <iomanip>
#include <iostream>

namespace {

using Rows = heed::Tensor<float, 2>;

Rows my_attention(const Rows& q, const Rows& k, const Rows& v) {
  const Rows scores = heed::matmul(q, k.transpose()) / std::sqrt(q.extent(1));
  const Rows weights = heed::softmax(scores);
  return heed::matmul(weights, v);
}

void three_lines() {
  const Rows q({1, 4}, {2, 0, 0, 0});
  const Rows k({2, 4}, {1, 0, 0, 0,    // This key agrees with the query,
                        0, 1, 0, 0});  // and this one does not.
  const Rows v({2, 1}, {10, 20});
  std::cout << "mine:   " << my_attention(q, k, v) << '\n';
  std::cout << "heed's: " << heed::attention(q, k, v) << '\n';
}

void queries_and_keys() {
  const Rows x({3, 3}, {1, 0, 0,    // the
                        0, 1, 0,    // river
                        0, 0, 1});  // bank
  std::cout << heed::attention_weights(x, x, {.scale = 4}) << '\n';

  const heed::Linear ask(Rows({3, 3}, {0, 0, 0,  // No token asks for grammar.
                                       0, 0, 1,  // What is ambiguous asks for what is about water.
                                       0, 0, 0}));
  const Rows mixed = heed::attention(ask(x), x, x, {.scale = 4});
  std::cout << "bank is now " << mixed[2] << '\n';
}

void scale() {
  const Eigen::MatrixXf query = Eigen::MatrixXf::Ones(1, 256);
  Eigen::MatrixXf keys = -Eigen::MatrixXf::Ones(2, 256);
  keys.row(0).head(136).setOnes();
  keys.row(1).head(128).setOnes();
  std::cout << "unscaled " << heed::attention_weights(query, keys, {.scale = 1}) << '\n';
  std::cout << "scaled   " << heed::attention_weights(query, keys) << '\n';
}

void mask() {
  const Rows alike({3, 1});  // three tokens, all zero
  std::cout << heed::attention_weights(alike, alike, {.causal = true}) << '\n';
}

void heads() {
  const Rows seeks({1, 2}, {4, 4});
  const Rows offers({3, 2}, {1, 0,    // the
                             0, 1,    // river
                             0, 0});  // bank
  std::cout << heed::attention_weights(seeks, offers, {.scale = 1}) << '\n';
  const auto two = heed::attention_weights(heed::split_heads(seeks, 2), heed::split_heads(offers, 2), {.scale = 1});
  std::cout << two.reshape(2, 3) << '\n';
}

void positions() {
  const heed::Rope rope(2, heed::Pairing::half_split);
  const Eigen::MatrixXf u = Eigen::RowVector2f(1, 0);
  for (const auto& [from, to] : {std::pair{5, 4}, {5, 3}, {105, 103}})
    std::cout << from << " to " << to << ": " << rope(u, from) * rope(u, to).transpose() << '\n';
}

}  // namespace

int main() {
  std::cout << std::fixed << std::setprecision(2);
  for (const auto& [title, part] : {std::pair{"Attention in three lines", &three_lines},
                                    {"Why queries and keys differ", queries_and_keys},
                                    {"Why the scale", scale},
                                    {"Why the mask", mask},
                                    {"Why several heads", heads},
                                    {"Why positions", positions}}) {
    std::cout << "== " << title << '\n';
    part();
    std::cout << '\n';
  }
  std::cout << "Next, watch attention learn: ./run try examples/tutorial_gpt.cpp\n";
}
