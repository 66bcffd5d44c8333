// Trains one character-level GPT in float and on a fast context, from the same weights and on the same batches, and
// compares the losses that they reach. The text is heed's own headers.
#include <filesystem>
#include <fstream>
#include <heed/heed.hpp>
#include <iomanip>
#include <iostream>
#include <iterator>
#include <program/program.hpp>
#include <random>
#include <set>

namespace {

using heed::Index;
constexpr Index letters = 128;
constexpr Index width = 128;
constexpr Index tokens = 128;
constexpr Index batch = 16;

struct Gpt {
  explicit Gpt(std::uint64_t seed)
      : table(heed::Embedding<float>::random(letters, width, seed)),
        head(heed::Linear<float>::random(width, letters, seed + 100)) {
    const heed::LayerOptions attention{.heads = 2, .rope = heed::Rope(width / 2, heed::Pairing::half_split)};
    for (const std::uint64_t place : {200U, 300U}) {
      layers.push_back(heed::TransformerLayer<float>::random(
          {.width = width, .hidden = 4 * width},
          {.attention = attention, .activation = heed::Activation::gelu, .norm_first = true}, seed + place));
    }
  }

  heed::Embedding<float> table;
  std::vector<heed::TransformerLayer<float>> layers;
  heed::LayerNorm<float> norm{width};
  heed::Linear<float> head;

  static void members(auto& self, auto&& visit) {
    visit("table", self.table), visit("layers", self.layers), visit("norm", self.norm), visit("head", self.head);
  }

  auto operator()(const heed::TensorLike auto& ids) const {
    auto x = table(ids);
    for (const auto& layer : layers) x = layer(x, {.causal = true});
    return head(norm(x));
  }
};

std::string read_headers(const std::filesystem::path& folder) {
  std::set<std::filesystem::path> paths;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
    if (entry.is_regular_file()) paths.insert(entry.path());
  }
  std::string text;
  for (const auto& path : paths) {
    std::ifstream file(path);
    text.append(std::istreambuf_iterator<char>(file), {});
  }
  return text;
}

/// Rows of `tokens` + 1 letters, from random places.
heed::Tensor<int, 2> draw(const std::string& text, Index rows, std::mt19937_64& random) {
  heed::Tensor<int, 2> ids({rows, tokens + 1});
  for (Index row = 0; row < rows; ++row) {
    const char* start = text.data() + random() % (text.size() - tokens);
    for (Index i = 0; i <= tokens; ++i) ids(row, i) = static_cast<unsigned char>(start[i]) % int{letters};
  }
  return ids;
}

/// The loss after training, worked out in float on 512 fixed rows.
double final_loss(const std::string& text, std::uint64_t seed, int steps, heed::Context context) {
  Gpt model(seed);
  heed::AdamW adam;
  std::mt19937_64 random(seed);
  for (int step = 0; step < steps; ++step) {
    adam.options().rate = 3e-3 * std::min((step + 1) / 100.0, 1 - static_cast<double>(step) / steps);
    const auto ids = draw(text, batch, random);
    const auto loss = [&](const auto& in) { return heed::cross_entropy(model(in), ids.slice(1, 1, tokens + 1)); };
    auto gradients = heed::value_and_grad(model, loss, ids.slice(1, 0, tokens), context).gradients;
    heed::clip_by_norm(1.0, gradients);
    adam.step(model, gradients.parameters, context);
  }
  random.seed(0);
  const auto ids = draw(text, 512, random);
  return heed::cross_entropy(model(ids.slice(1, 0, tokens)), ids.slice(1, 1, tokens + 1)).loss;
}

}  // namespace

int main(int argc, char** argv) {
  example::Program program("heed-losses", "Compares the loss that a small GPT reaches on a fast context with float's.");
  int steps = 2000;
  int threads = 1;
  program.number("--steps", steps, "Steps of AdamW for each model", {1, 1'000'000});
  program.threads(threads);
  return program.run(argc, argv, [&] {
    const std::string text = read_headers(HEED_SOURCE_DIR "/include");
    std::cout << std::fixed << std::setprecision(5);
    double in_float = 0;
    double fast = 0;
    for (const std::uint64_t seed : {1U, 2U, 3U}) {
      const double first = final_loss(text, seed, steps, heed::Context(threads));
      const double second = final_loss(text, seed, steps, heed::Context(threads, heed::Precision::fast()));
      std::cout << "seed " << seed << ": " << first << " in float, " << second << " fast" << std::endl;
      in_float += first, fast += second;
    }
    std::cout << "The mean loss of fast is " << fast / in_float << " times that of float.\n";
    return std::abs(fast / in_float - 1) < 0.01 ? 0 : 1;
  });
}
