// For ThreadSanitizer: the pool, calls from several threads, and the hosts' executors.
#include <heed/heed.hpp>
#include <thread>

#include "../../examples/executors.hpp"

namespace {

/// Prefill, decode with its keys shared out, a layer and a backward pass, end to end.
std::vector<float> work(const heed::MultiHeadAttention<float>& layer, const Eigen::MatrixXf& x,
                        heed::Context& context) {
  const auto state = heed::attention_forward(x, x, x, {.window = heed::Window::last(40)}, context);
  const auto gradients = heed::attention_backward(x, x, x, x, state, {.window = heed::Window::last(40)}, context);
  std::vector<float> all;
  for (const Eigen::MatrixXf& part : {gradients.q, gradients.k, heed::attention(x.topRows(2), x, x, {}, context),
                                      layer(x.topRows(100), {}, context)}) {
    all.insert(all.end(), part.data(), part.data() + part.size());
  }
  return all;
}

/// Layers and tensor functions whose derivatives read Vars that the tape keeps.
struct Model {
  heed::Embedding<float> table = heed::Embedding<float>::random(9, 16, 1);
  heed::Conv1d<float> convolution = heed::Conv1d<float>::random(16, 16, 3, {.causal = true}, 2);
  heed::TransformerLayer<float> block = heed::TransformerLayer<float>::random(
      {.width = 16, .hidden = 32}, {.attention = {.heads = 2, .rope = heed::Rope(8, heed::Pairing::half_split)}}, 3);
  heed::Learnable<float, 2> mix = heed::randn<float>({16, 16}, 4);

  static void members(auto& self, auto&& visit) {
    visit("table", self.table), visit("convolution", self.convolution), visit("block", self.block),
        visit("mix", self.mix);
  }

  auto operator()(const auto& ids) const {
    const auto h = block(convolution(table(ids), {4, 3}), {.query_lengths = {4, 3}});
    const auto mixed = heed::softmax(heed::matmul(h, mix.like(h))) * heed::max(h, -1).unsqueeze(-1);
    const auto top = heed::top_k(heed::concat(mixed, heed::tanh(h), -1), 4).values;
    return heed::masked_mean(top, ids > 0);
  }
};

/// Two threads take the gradients of one pass.
bool share_a_pass() {
  const Model model;
  const auto pass = heed::forward(model, heed::Tensor<int, 2>({2, 4}, {1, 2, 3, 4, 5, 6, 7, 0}));
  const auto gradient = [&] { return heed::backward(model, pass.output, pass).parameters.at("table.weight").values; };
  const auto expected = gradient();
  std::atomic<bool> is_same = true;
  const auto repeat = [&] {
    for (int round = 0; round < 20; ++round) {
      if ((gradient() != expected).any()) is_same = false;
    }
  };
  std::thread other(repeat);
  repeat();
  other.join();
  return is_same;
}

}  // namespace

int main() {
  const auto layer = heed::MultiHeadAttention<float>::random(32, {.heads = 2}, 1);
  const Eigen::MatrixXf x = Eigen::MatrixXf::Random(1500, 32);
  heed::Context serial;
  const std::vector<float> expected = work(layer, x, serial);
  std::atomic<int> wrong = 0;
  const auto check = [&](heed::Context context) {
    for (int round = 0; round < 4; ++round) {
      wrong += work(layer, x, context) == expected ? 0 : 1;
      if (round == 1) std::this_thread::sleep_for(std::chrono::milliseconds(5));  // The pool falls asleep.
    }
  };
  Eigen::ThreadPool pool(3);
  const example::OnEigenPool on_pool{pool};
  const example::OnOpenMp open_mp{3};
  std::vector<std::thread> callers;
  for (const int threads : {1, 2, 5}) callers.emplace_back(check, heed::Context(threads));
  for (int i = 0; i < 2; ++i) callers.emplace_back(check, heed::Context(on_pool));
  check(heed::Context(open_mp));
  for (std::thread& caller : callers) caller.join();
  return share_a_pass() ? wrong.load() : 1;
}
