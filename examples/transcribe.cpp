// heed-transcribe: Whisper, from mel features to token ids, by greedy search and without timestamps.
#include <iostream>

#include "models/whisper.hpp"
#include "program/stopwatch.hpp"

namespace {

using heed::Index;
using text::Ids;
using text::Settings;

struct Flags {
  std::string folder;
  std::string features;
  std::string language = "en";
  models::Arithmetic arithmetic;
  int threads = 1;
};

models::WhisperSizes read_sizes(const Settings& config) {
  if (config["model_type"].string("") != "whisper") config["model_type"].refuse("this program runs only whisper");
  config["activation_function"].expect({"gelu"});
  config["scale_embedding"].expect_flag(false);
  config["tie_word_embeddings"].expect_flag(true);
  config["quantization_config"].expect_absent();
  return {config["encoder_layers"].whole(), config["decoder_layers"].whole(), config["encoder_attention_heads"].whole(),
          config["decoder_attention_heads"].whole()};
}

/// What generation_config.json says of the search.
struct Search {
  Search(const Settings& file, const std::string& language)
      : prompt{file["decoder_start_token_id"].whole()}, end(file["eos_token_id"].whole()) {
    if (file["is_multilingual"].flag(false)) {
      const Settings id = file["lang_to_id"]["<|" + language + "|>"];
      if (!id.given()) id.refuse("--language must be one that the model knows");
      prompt.insert(prompt.end(), {id.whole(), file["task_to_id"]["transcribe"].whole()});
    } else if (language != "en") {
      file["is_multilingual"].refuse("--language can then only be en");
    }
    prompt.push_back(file["no_timestamps_token_id"].whole());
    for (const Settings& id : file["suppress_tokens"].items()) never.push_back(id.whole());
    for (const Settings& id : file["begin_suppress_tokens"].items()) not_first.push_back(id.whole());
    file.forbid("bad_words_ids sequence_bias no_repeat_ngram_size");
    for (const Settings& one : file.each("num_beams repetition_penalty")) {
      if (one.number(1) != 1) one.refuse("only 1 is supported");
    }
  }

  Ids prompt;
  int end;
  Ids never;
  Ids not_first;
};

template <class Model>
Ids search_greedily(const Model& model, const Search& search, const models::Rows& features, heed::Context& context) {
  auto state = model.listen(features, context);
  Ids said;
  while (std::ssize(search.prompt) + std::ssize(said) < model.most_tokens()) {
    models::Rows logits = model.next(said.empty() ? search.prompt : Ids{said.back()}, state, context);
    models::check_finite(logits);
    const auto suppress = [&](const Ids& ids) {
      for (const int id : ids) {
        if (id < logits.size()) logits(0, id) = -HUGE_VALF;
      }
    };
    suppress(search.never);
    if (said.empty()) suppress(search.not_first);
    const auto best = static_cast<int>(heed::argmax(logits));
    if (best == search.end) break;
    said.push_back(best);
  }
  return said;
}

template <class T, class Tokens>
void transcribe(const Flags& flags) {
  const std::filesystem::path folder = flags.folder;
  const models::WhisperSizes sizes = read_sizes(Settings::read(folder / "config.json"));
  const Search search(Settings::read(folder / "generation_config.json"), flags.language);
  const auto features = heed::read_npy<float, 2>(flags.features);
  if (!std::isfinite(heed::sum(features))) throw std::runtime_error("the features must be finite");
  heed::Context context = flags.arithmetic.context(flags.threads);
  const heed::Checkpoint checkpoint(folder);
  const models::Weights body = models::Weights(checkpoint, context) / "model";
  const models::Whisper<T, Tokens> model(sizes, body / "encoder", body / "decoder");
  if (const auto extents = model.input_extents(); features.extents() != extents) {
    throw std::runtime_error("the features must be [" + std::to_string(extents[0]) + ", " + std::to_string(extents[1]) +
                             "], as WhisperFeatureExtractor makes them for one clip");
  }
  Ids said;
  const double seconds = example::seconds([&] { said = search_greedily(model, search, features, context); });
  for (std::size_t i = 0; i < said.size(); ++i) std::cout << (i > 0 ? " " : "") << said[i];
  std::cout << '\n';
  std::cerr << said.size() << " tokens in " << 1e3 * seconds << " ms\n";
}

}  // namespace

int main(int argc, char** argv) {
  example::Program program("heed-transcribe",
                           "Turns the mel features of up to 30 seconds of speech into Whisper's token ids.");
  Flags flags;
  models::Folder::add_argument(program, flags.folder, "openai/whisper-tiny");
  program.input("features", flags.features, "A .npy file of [mel bins, frames]").required();
  program.text("--language", flags.language, "The code of the spoken language");
  flags.arithmetic.add_flags(program);
  program.threads(flags.threads);
  program.prints_results();
  program.prints_progress();
  return program.run(argc, argv, [&] {
    const std::string& type = flags.arithmetic.quantize;
    (type == "q16"  ? transcribe<heed::Q16, heed::Q16>
     : type == "q8" ? transcribe<heed::Q8, heed::Q8>
     : type == "q4" ? transcribe<heed::Q4, heed::Q8>
                    : transcribe<float, float>)(flags);
    return 0;
  });
}
