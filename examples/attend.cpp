// heed-attend: attention from files to a file, on Q, K and V or through a checkpoint's layer.
#include <heed/io.hpp>

#include "attend_flags.hpp"

namespace {

using example::AttendFlags;
using example::Source;

template <class Array>
void write(const std::string& path, const char* name, const Array& array) {
  if (path.ends_with(".safetensors")) return heed::SafetensorsWriter().add(name, array).write(path);
  heed::write_npy(path, array);
}

template <class Storage, class T>
auto through_cache(const heed::Tensor<T, 4>& q, const heed::Tensor<T, 4>& k, const heed::Tensor<T, 4>& v,
                   const heed::AttentionOptions& options, heed::Context& context) {
  heed::KvCache<Storage> cache({k.extent(0), k.extent(1), k.extent(3), k.extent(2), v.extent(3)});
  cache.append(k, v);
  return heed::attention_forward(q, cache, options, context);
}

template <class T>
void attend(const AttendFlags& flags, heed::Context& context) {
  const auto read = [](const std::string& path) {
    return Source(path).read_batch<T, 4>("[tokens, features] or [batch, heads, tokens, features]");
  };
  const bool matrices = Source(flags.q).rank() == 2;
  const auto q = read(flags.q);
  const auto k = read(flags.k);
  const heed::AttentionOptions options = flags.options(q.extent(1));
  const auto v = read(flags.v);
  const auto state = [&] {
    if (flags.cache == "float") return through_cache<float>(q, k, v, options, context);
    if (flags.cache == "half") return through_cache<Eigen::half>(q, k, v, options, context);
    if (flags.cache == "bfloat16") return through_cache<Eigen::bfloat16>(q, k, v, options, context);
    if (flags.cache == "int8") return through_cache<std::int8_t>(q, k, v, options, context);
    return heed::attention_forward(q, k, v, options, context);
  }();
  const auto write_heads = [&](const std::string& path, const char* name, const auto& heads) {
    matrices&& heads.extent(0) == 1 ? write(path, name, heads[0][0]) : write(path, name, heads);
  };
  // Everything is worked out before anything is written, so that a failure leaves all the old files.
  const auto weights = flags.weights.empty() ? heed::Tensor<T, 4>() : heed::attention_weights(q, k, options, context);
  write_heads(flags.output, "output", heed::Tensor<T, 4>(state.output));
  if (!flags.weights.empty()) write_heads(flags.weights, "weights", weights);
  if (!flags.log_sum_exp.empty()) write_heads(flags.log_sum_exp, "log_sum_exp", heed::log_sum_exp(state));
}

template <class T>
heed::MultiHeadAttention<T> load_layer(const AttendFlags& flags) {
  try {
    return heed::load_multi_head_attention<T>(heed::Checkpoint(flags.checkpoint), flags.prefix, flags.layer_options());
  } catch (const heed::Error& error) {
    const std::string message = error.what();
    if (message.find(" .") == std::string::npos && message.find("{.") == std::string::npos) throw;
    throw std::runtime_error(message + ". Here such options are flags, as --family, --heads and --rope; see --help");
  }
}

template <class T>
void run_layer(const AttendFlags& flags, heed::Context& context) {
  using Scalar = typename heed::MultiHeadAttention<T>::Compute;
  const auto read = [](const std::string& path) {
    return Source(path).read_batch<Scalar, 3>("[tokens, width] or [batch, tokens, width]");
  };
  const auto layer = load_layer<T>(flags);
  const bool matrices = Source(flags.input).rank() == 2;
  const auto x = read(flags.input);
  const auto memory = flags.memory.empty() ? x : read(flags.memory);
  const heed::AttentionOptions options = flags.options(layer.heads());
  const auto out = flags.memory.empty() ? layer(x, options, context) : layer(x, memory, memory, options, context);
  heed::Tensor<Scalar, 4> weights;
  if (!flags.weights.empty())
    weights = flags.memory.empty() ? layer.weights(x, options, context) : layer.weights(x, memory, options, context);
  matrices ? write(flags.output, "output", out[0]) : write(flags.output, "output", out);
  if (!flags.weights.empty()) write(flags.weights, "weights", weights);
}

template <class T>
int run(const AttendFlags& flags) {
  if (flags.q.empty() && flags.checkpoint.empty())
    throw std::runtime_error("give --q, --k and --v, or --checkpoint and --input; see --help");
  heed::Context context(flags.threads);
  flags.q.empty() ? run_layer<T>(flags, context) : attend<T>(flags, context);
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  example::Program program("heed-attend",
                           "Attention from files to a file. An input is FILE.npy or FILE.safetensors:NAME.");
  AttendFlags flags(program);
  return program.run(argc, argv, [&] {
    if (flags.type == "double") return run<double>(flags);
    if (flags.type == "half") return run<Eigen::half>(flags);
    return flags.type == "bfloat16" ? run<Eigen::bfloat16>(flags) : run<float>(flags);
  });
}
