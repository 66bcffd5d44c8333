// The end of docs/tutorial.md, which explains it: a small GPT that learns to look back. Run it, or a copy that you have
// changed, with
//
//   ./run try examples/tutorial_gpt.cpp
#include <array>
#include <heed/heed.hpp>
#include <iomanip>
#include <iostream>
#include <random>
#include <string>
#include <thread>

namespace {

using heed::Index;

constexpr Index letters = 128;  // ASCII
constexpr Index width = 64;
constexpr Index tokens = 48;  // more than the longest sentence has

std::string sentence(std::mt19937& random) {
  constexpr std::array animals{"cat", "dog", "owl", "fox", "hare", "mouse", "badger", "wren"};
  constexpr std::array colours{"red", "blue", "green", "pink", "white", "tan", "violet", "yellow"};
  const std::string animal = animals[random() % animals.size()];
  const std::string colour = colours[random() % colours.size()];
  return "the " + animal + " is " + colour + ". look, a " + colour + " " + animal + "!";
}

heed::Tensor<int, 2> ids_of(const std::string& text, Index rows = 1) {
  return heed::Tensor<int, 1>(heed::view(std::span(text))).reshape(rows, -1);
}

struct Block {
  std::uint64_t seed;
  heed::RmsNorm<float> norm1{width}, norm2{width};
  heed::MultiHeadAttention<float> attention = heed::MultiHeadAttention<float>::random(
      width, {.heads = 2, .rope = heed::Rope(width / 2, heed::Pairing::half_split), .causal = true}, seed);
  heed::FeedForward<float> think = heed::FeedForward<float>::random(width, 4 * width, heed::Activation::gelu, seed + 1);

  static void members(auto& self, auto&& visit) {
    visit("norm1", self.norm1), visit("attention", self.attention);
    visit("norm2", self.norm2), visit("think", self.think);
  }

  auto operator()(const heed::TensorLike auto& x) const {
    const auto informed = x + attention(norm1(x));
    return informed + think(norm2(informed));
  }
};

struct Gpt {
  heed::Embedding<float> table = heed::Embedding<float>::random(letters, width, 1);
  std::vector<Block> blocks{{.seed = 10}, {.seed = 20}};
  heed::RmsNorm<float> norm{width};
  heed::Linear<float> guess = heed::Linear<float>::random(width, letters, 2);

  static void members(auto& self, auto&& visit) {
    visit("table", self.table), visit("blocks", self.blocks), visit("norm", self.norm), visit("guess", self.guess);
  }

  auto operator()(const heed::TensorLike auto& ids) const {  // [batch, tokens] to [batch, tokens, letters]
    auto x = table(ids);
    for (const Block& block : blocks) x = block(x);
    return guess(norm(x));
  }
};

/// Draws each next letter with the probability that the model gives it.
std::string sample(const Gpt& model, std::mt19937& random) {
  std::string text = "t";
  while (std::ssize(text) < tokens && text.back() != '!') {
    const auto chances = heed::softmax(model(ids_of(text)));
    const float* last = chances.end() - letters;
    text += static_cast<char>(std::discrete_distribution<int>(last, last + letters)(random));
  }
  return text;
}

void train(Gpt& model, std::mt19937& random) {
  constexpr int steps = 1000;
  constexpr Index batch = 32;
  heed::Context context(std::clamp(std::thread::hardware_concurrency(), 1U, 4U));
  heed::AdamW adam;
  for (int step = 0; step <= steps; ++step) {
    std::string text;
    for (Index row = 1; row <= batch; ++row) (text += sentence(random)).resize(std::size_t(row * (tokens + 1)), ' ');
    const auto ids = ids_of(text, batch);

    const auto surprise = [&](const auto& in) { return heed::cross_entropy(model(in), ids.slice(1, 1, tokens + 1)); };
    const auto [loss, grads] = heed::value_and_grad(model, surprise, ids.slice(1, 0, tokens), context);
    adam.options().rate = 3e-3 * (steps - step) / steps;
    adam.step(model, grads.parameters, context);
    if (step % 100 == 0) std::cout << "step " << std::setw(4) << step << ": loss " << loss << std::endl;
  }
}

/// Shades each letter by its weight in each head, as the model is about to write the next.
void draw_heads(const Gpt& model, const std::string& text) {
  constexpr std::array shades{" ", "░", "▒", "▓", "█"};
  std::cout << "\n                 " << text << "?\n";
  auto x = model.table(ids_of(text));
  for (std::size_t layer = 0; layer < model.blocks.size(); ++layer) {
    const Block& block = model.blocks[layer];
    const auto weights = block.attention.weights(block.norm1(x));  // [batch, heads, queries, keys]
    for (Index head = 0; head < weights.extent(1); ++head) {
      std::cout << "layer " << layer << ", head " << head << " |";
      for (Index key = 0; key < weights.extent(3); ++key)
        std::cout << shades[std::size_t(4.9 * std::sqrt(double{weights(0, head, weights.extent(2) - 1, key)}))];
      std::cout << "|\n";
    }
    x = block(x);
  }
}

}  // namespace

int main() {
  Gpt model;
  std::mt19937 random(1);
  std::cout << std::fixed << std::setprecision(3);
  train(model, random);
  for (int i = 0; i < 4; ++i) std::cout << sample(model, random) << '\n';
  draw_heads(model, "the badger is green. look, a ");
  draw_heads(model, "the badger is green. look, a green ");
}
