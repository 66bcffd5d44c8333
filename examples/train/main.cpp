// heed-train: learns on strings of up to 10 letters, and is tested on strings of up to 200.
#include <algorithm>
#include <cmath>
#include <iomanip>
#include <iostream>
#include <numeric>
#include <optional>

#include "../program/program.hpp"
#include "model.hpp"

namespace {

using train::Index;
using train::Model;

constexpr std::size_t batch = 64;

/// [batch, 1, 1], like the logits.
heed::Tensor<bool, 3> labels(const train::Strings& texts) {
  heed::Tensor<bool, 3> positive({texts.size(), 1, 1});
  std::transform(texts.begin(), texts.end(), positive.begin(), train::has_both);
  return positive;
}

void learn(Model& model, std::uint64_t seed, int steps, heed::Context& context) {
  train::Sampler sample(seed + 1, 10, 3);
  heed::AdamW optimiser({.weight_decay = 0.001});  // More keeps the heads too soft to find one letter in 200.
  double loss = 0;
  for (int step = 1; step <= steps; ++step) {
    const train::Strings texts = sample(batch);
    const auto signs = heed::where(labels(texts), 1.0F, -1.0F);
    const auto binary_cross_entropy = [&](const auto& ids) {
      const auto margins = model(ids) * signs;
      return heed::mean(heed::relu(-margins) + heed::log(1 + heed::exp(-heed::abs(margins))));
    };
    const auto [mean_loss, grads] = heed::value_and_grad(model, binary_cross_entropy, train::token_ids(texts), context);
    loss += mean_loss;
    optimiser.options().rate = 0.01 * (1 - static_cast<double>(step - 1) / steps);
    optimiser.step(model, grads.parameters, context);
    if (step % 100 == 0)
      std::cerr << "\rstep " << step << " of " << steps << ", loss " << std::scientific << std::setprecision(2)
                << std::exchange(loss, 0) / 100;
  }
  std::cerr << '\n';
}

void test(const Model& model, heed::Context& context) {
  train::Sampler sample(0, 200, 8);
  constexpr std::size_t strings = 156 * batch;
  std::int64_t errors = 0;
  std::int64_t positives = 0;
  for (std::size_t done = 0; done < strings; done += batch) {
    const train::Strings texts = sample(batch);
    const auto logits = heed::apply(model, train::token_ids(texts), context);
    const auto positive = labels(texts);
    positives += heed::sum(positive);
    errors += heed::sum((logits > 0) != positive);
  }
  std::cout << errors << " errors on " << strings << " test strings of up to 200 letters, " << positives
            << " of them positive\n";
}

void show_heads(const Model& model) {
  const auto weights = model.attention_weights("abc");
  std::cout
      << "\nEach head's weights on \"abc\". One a is seen among 199 other letters only if its weight dwarfs theirs.\n";
  for (Index head = 0; head < weights.extent(1); ++head) {
    std::cout << "  head " << head << ':' << std::fixed << std::setprecision(5);
    for (Index letter = 0; letter < 3; ++letter)
      std::cout << "  "
                << "abc"[letter] << ' ' << weights(0, head, 0, letter + 1);
    std::cout << '\n';
  }
}

bool is_valid(const std::string& text) { return text.find_first_not_of("abc") == std::string::npos; }

void answer(const Model& model, const std::string& text, heed::Context& context) {
  const float logit = heed::apply(model, train::token_ids({text}), context)(0, 0, 0);
  std::cout << text << ": " << (logit > 0 ? "yes" : "no") << ", logit " << std::fixed << std::setprecision(6) << logit
            << ((logit > 0) == train::has_both(text) ? "" : " (wrong)") << std::endl;
}

void converse(const Model& model, heed::Context& context) {
  std::cerr << "\nType strings of a, b and c, and end with Ctrl-D.\n";
  for (std::string text; std::cin >> text;) {
    if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
    if (is_valid(text)) answer(model, text, context);
    if (!is_valid(text)) std::cerr << "The model knows only the letters a, b and c.\n";
  }
}

}  // namespace

int main(int argc, char** argv) {
  example::Program program("heed-train",
                           "Trains one transformer block to say whether a string holds both an a and a b.");
  Index width = 16;
  std::optional<Index> heads;
  std::uint64_t seed = 0;
  int steps = 3000;
  std::string path;
  train::Strings texts;
  bool ask = false;
  program.number("--width", width, "The model's width, an even number", {2, 4096});
  program.number("--heads", heads, "They must divide the width; by default the most that also divide 16", {1, 4096});
  program.seed("--seed", seed, "For the first weights and the training strings");
  program.number("--steps", steps, "Batches of 64 strings", {0, 100'000'000});
  program.output("--save", path, "Write the weights as safetensors, for PyTorch's load_state_dict", ".npy");
  program.toggle("--ask", ask, "Then answer strings that you type");
  program.texts("strings", texts, "Strings to answer").check([](const std::string& text) {
    return is_valid(text) ? "" : "use only the letters a, b and c";
  });
  program.prints_results();
  program.prints_progress();
  return program.run(argc, argv, [&] {
    heed::Context context;
    Model model(width, heads.value_or(std::gcd(width, 16)), seed);
    learn(model, seed, steps, context);
    if (!path.empty()) model.save(path);  // First, since a closed standard output would end the program.
    test(model, context);
    show_heads(model);
    for (const std::string& text : texts) answer(model, text, context);
    if (ask) converse(model, context);
    return 0;
  });
}
