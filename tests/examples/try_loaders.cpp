// For models/families.py: tries each loader on a folder, and on each prefix for which a file has an input. It writes
// the results of those that did not refuse.
#include <heed/models.hpp>
#include <iostream>

int main(int argc, char** argv) try {
  if (argc != 4) throw std::runtime_error("usage: try_loaders FOLDER INPUTS RESULTS");
  const heed::Checkpoint file(argv[1]);
  const heed::Checkpoint inputs(argv[2]);
  const auto ids = inputs.read<int, 2>("ids");
  heed::SafetensorsWriter results;
  const auto attempt = [&](const std::string& name, const auto& run) {
    try {
      results.add(name, run());
    } catch (const heed::Error& error) {
      std::cout << name << ": " << error.what() << '\n';
    }
  };
  const auto decoder = [&] { return heed::load_decoder<float>(file, {.context = ids.extent(1)}); };
  attempt("encoder", [&] { return heed::load_encoder<float>(file)(ids); });
  attempt("decoder", [&] { return decoder()(ids); });
  attempt("cached", [&] {
    const auto model = decoder();
    auto cache = model.make_cache({.batch = ids.extent(0), .capacity = ids.extent(1)});
    auto logits = model(ids.slice(1, 0, 4), cache);
    for (heed::Index i = 4; i < ids.extent(1); ++i)
      logits = heed::concat(logits, model(ids.slice(1, i, i + 1), cache), 1);
    return logits;
  });
  for (const std::string& prefix : inputs.names()) {
    if (prefix == "ids") continue;
    const auto x = inputs.read<float, 3>(prefix);
    attempt("attention:" + prefix, [&] {
      const auto layer = heed::load_multi_head_attention<float>(file, prefix);
      if (!inputs.contains(prefix + " memory")) return layer(x);
      const auto memory = inputs.read<float, 3>(prefix + " memory");
      return layer(x, memory, memory);
    });
    attempt("latent:" + prefix, [&] { return heed::load_latent_attention<float>(file, prefix)(x); });
    attempt("delta_net:" + prefix, [&] { return heed::load_gated_delta_net<float>(file, prefix)(x); });
    attempt("feed_forward:" + prefix, [&] { return heed::load_feed_forward<float>(file, prefix)(x); });
    attempt("layer:" + prefix,
            [&] { return heed::load_transformer_layer<float, heed::AnyAttention<float>>(file, prefix)(x); });
    attempt("rms_norm:" + prefix, [&] { return heed::load_rms_norm<float>(file, prefix)(x); });
    attempt("layer_norm:" + prefix, [&] { return heed::load_layer_norm<float>(file, prefix)(x); });
    attempt("linear:" + prefix, [&] { return heed::load_linear<float>(file, prefix)(x); });
  }
  results.write(argv[3]);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
