// heed-demo: attention, step by step, on a sentence of six words; then a full-sized layer against the clock.
//
// The sentence, its embeddings and its weights are from Sebastian Raschka, "Understanding and Coding the Self-Attention
// Mechanism of Large Language Models From Scratch" (2023).
#include <array>
#include <heed/io.hpp>
#include <iomanip>
#include <iostream>

#include "program/program.hpp"
#include "program/stopwatch.hpp"

namespace {

using Eigen::MatrixXf;
using heed::Index;

constexpr std::array words{"Life", "is", "short", "eat", "dessert", "first"};

void show_row(const char* label, const Eigen::RowVectorXf& row) {
  std::cout << std::setw(12) << label;
  for (const float value : row) std::cout << std::setw(9) << value;
  std::cout << '\n';
}

void show_words() {
  std::cout << std::setw(12) << "query \\ key";
  for (const char* word : words) std::cout << std::setw(9) << word;
  std::cout << '\n';
}

void show_numbers(const char* label, int count) {
  std::cout << std::setw(12) << label;
  for (int i = 0; i < count; ++i) std::cout << std::setw(9) << i;
  std::cout << '\n';
}

void show_table(const MatrixXf& weights) {
  for (std::size_t i = 0; i < words.size(); ++i) show_row(words[i], weights.row(static_cast<Index>(i)));
}

void walk_through(const heed::Checkpoint& data) {
  const auto read = [&](const char* name) {
    const auto tensor = data.read<float, 2>(name);
    return MatrixXf(tensor.matrix());
  };
  const MatrixXf x = read("x");
  const heed::Linear to_query(read("wq"));
  const heed::Linear to_key(read("wk"));
  const heed::Linear to_value(read("wv"));
  const MatrixXf q = to_query(x);
  const MatrixXf k = to_key(x);
  const MatrixXf v = to_value(x);

  std::cout
      << "This follows Sebastian Raschka's example in \"Understanding and Coding the Self-Attention Mechanism of "
         "Large\n"
         "Language Models From Scratch\" (2023). Its weights are random, so the numbers show the steps and mean "
         "nothing.\n\n"
         "\"Life is short, eat dessert first\" is 6 tokens of 16 numbers. Three projections turn each into a query\n"
         "(what it looks for) and a key (what it offers), of 24 numbers, and a value (what it hands over).\n"
         "Follow the word \"is\".\n\n"
         "1. Scores: its query's dot product with each key.\n";
  show_words();
  show_row("is", q.row(1) * k.transpose());

  std::cout << "\n2. Weights: the softmax of the scores over sqrt(24).     heed::attention_weights(q, k)\n";
  show_words();
  show_row("is", heed::attention_weights(q, k).row(1));

  std::cout << "\n3. Context vector: the values, mixed by those weights.   heed::attention(q, k, v)\n";
  show_numbers("feature", 6);
  show_row("is", heed::attention(q, k, v).row(1).head(6));
  std::cout << std::setw(12) << ""
            << "  and " << v.cols() - 6 << " more features\n";

  std::cout << "\n4. Weights of three heads, each with its own projections.   heed::split_heads(q, 3)\n";
  const MatrixXf all_q = heed::Linear(read("heads.wq"))(x);
  const MatrixXf all_k = heed::Linear(read("heads.wk"))(x);
  const auto by_head = heed::attention_weights(heed::split_heads(all_q, 3), heed::split_heads(all_k, 3));
  show_words();
  for (int head = 0; head < 3; ++head)
    show_row(("is, head " + std::to_string(head)).c_str(), by_head[0][head].matrix().row(1));

  std::cout << "\n5. Causal weights: a word sees only itself and those before it.   {.causal = true}\n";
  show_words();
  show_table(heed::attention_weights(q, k, {.causal = true}));

  std::cout << "\n6. Cross-attention's weights: the same queries, with keys from a second sequence of 8 tokens.\n";
  show_numbers("query \\ key", 8);
  show_table(heed::attention_weights(q, to_key(read("second"))));
}

void race(int threads) {
  const auto layer = heed::MultiHeadAttention<float>::random(768, {.heads = 12}, 0, false);
  const auto matrix = [](const heed::Linear<float>& linear) {
    const auto weight = linear.weight();
    return MatrixXf(weight.matrix());
  };
  const heed::reference::Projections<float> plain{matrix(layer.query()), matrix(layer.key()), matrix(layer.value()),
                                                  matrix(layer.output())};
  const MatrixXf x = MatrixXf::Random(1024, 768);
  MatrixXf expected;
  MatrixXf out(1024, 768);

  std::cout << "\nTime of GPT-2's attention layer: 1,024 tokens, width 768, 12 heads, causal. Instruction set: "
            << heed::active_isa() << '\n'
            << std::setprecision(1);
  const double slow =
      example::best_seconds(2, [&] { expected = heed::reference::multi_head_attention(x, x, plain, 12, true); });
  std::cout << "  reference, plain Eigen " << std::setw(8) << 1e3 * slow << " ms\n";
  for (int count = 1; count <= threads; count = count < threads ? threads : count + 1) {
    heed::Context context(count);
    const double fast = example::best_seconds(5, [&] { layer.apply_into(out, x, {.causal = true}, context); });
    std::cout << "  fused, " << std::setw(3) << count << (count == 1 ? " thread      " : " threads     ")
              << std::setw(8) << 1e3 * fast << " ms, " << slow / fast << " times as fast\n";
  }
  std::cout << "  The two differ by " << std::scientific << (out - expected).norm() / expected.norm()
            << " of the result's norm.\n";
}

}  // namespace

int main(int argc, char** argv) {
  example::Program program("heed-demo", "Walks through attention on a small example, then times a layer.");
  int threads = 1;
  bool untimed = false;
  program.threads(threads);
  program.toggle("--no-timing", untimed, "Only the worked example");
  return program.run(argc, argv, [&] {
    std::cout << std::fixed << std::setprecision(4);
    walk_through(heed::Checkpoint(HEED_EXAMPLE_DATA "/worked_example.safetensors"));
    if (!untimed) race(threads);
    std::cout
        << "\nNext, see why each step is there: ./run try examples/tutorial.cpp, which docs/tutorial.md explains.\n";
    return 0;
  });
}
