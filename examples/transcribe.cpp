// heed-transcribe: Whisper, from mel features to token ids, by greedy search and without timestamps.
#include <iostream>

#include "models/generation.hpp"
#include "models/whisper.hpp"
#include "program/stopwatch.hpp"

namespace {

using heed::Index;
using text::Ids;
using text::Settings;

struct Flags {
  std::string folder;
  std::string features;
  std::optional<std::string> language;
  models::Arithmetic arithmetic;
  int threads = 1;
};

/// What generation_config.json says of the search.
struct Search : models::Generation {
  Search(const Settings& file, const Settings& config, const std::optional<std::string>& flag)
      : Generation(file, config), prompt{file["decoder_start_token_id"].whole()} {
    file["return_timestamps"].expect_value(false);
    file.forbid("forced_bos_token_id");
    most_new_tokens = file["max_new_tokens"].whole(file["max_length"].whole(1 << 24));
    if (file["is_multilingual"].flag(file["lang_to_id"].given())) {
      file["lang_to_id"].for_each_member(
          [&](const std::string&, const Settings& id) { languages.push_back(id.whole()); });
      add_language_and_task(file, config, flag);
    } else if (flag.value_or("en") != "en" || file["language"].given() || file["task"].given()) {
      file["is_multilingual"].refuse("there is then no task to choose, and --language can only be en");
    }
    if (const int plain = file["no_timestamps_token_id"].whole(); prompt.back() != plain) prompt.push_back(plain);
  }

  static constexpr int to_detect = -1;

  Ids prompt;  // Its second token is the language, which may have yet to be detected.
  Ids languages;
  int most_new_tokens;

 private:
  /// Older models give neither, but list the tokens that follow the first.
  void add_language_and_task(const Settings& file, const Settings& config, const std::optional<std::string>& flag) {
    const std::string language = flag.value_or(file["language"].string(""));
    const Settings id = file["lang_to_id"][language.starts_with("<|") ? language : "<|" + language + "|>"];
    if ((flag || !language.empty()) && !id.given())
      id.refuse("--language must be one that the model knows, as a code such as de");
    prompt.push_back(id.whole(to_detect));
    if (id.given() || file["task"].given())
      return prompt.push_back(file["task_to_id"][file["task"].string("transcribe")].whole());
    std::size_t place = 1;
    for (const Settings& pair : (file["forced_decoder_ids"].given() ? file : config)["forced_decoder_ids"].items()) {
      if (pair.items().size() != 2 || pair.items()[0].json() != place)
        pair.refuse("must be the next position and its token");
      prompt.resize(place + 1);
      prompt[place] = place == 1 ? pair.items()[1].whole(to_detect) : pair.items()[1].whole();
      ++place;
    }
  }
};

template <class Model>
Ids search_greedily(const Model& model, const Search& search, const models::Rows& features, heed::Context& context) {
  auto state = model.listen(features, context);
  Ids ids = search.prompt;
  const auto next_logits = [&](Index end) {
    models::Rows logits = model.next({ids.begin() + state.length, ids.begin() + end}, state, context);
    models::check_finite(logits);
    return logits;
  };
  if (ids.size() > 1 && ids[1] == Search::to_detect) {
    const models::Rows logits = next_logits(1);
    ids[1] = search.languages.at(
        static_cast<std::size_t>(heed::argmax(heed::take(logits, heed::view(search.languages), 1))));
  }
  const Index prompt = std::ssize(ids);
  while (std::ssize(ids) < std::min(model.most_tokens(), prompt + search.most_new_tokens)) {
    models::Rows logits = next_logits(std::ssize(ids));
    search.adjust({logits.data(), logits.data() + logits.size()}, {ids.begin(), ids.end()}, prompt,
                  std::ssize(ids) - prompt);
    const auto best = static_cast<int>(heed::argmax(logits));
    if (search.ends.contains(best)) break;
    ids.push_back(best);
  }
  return {ids.begin() + prompt, ids.end()};
}

template <class T>
void transcribe(const Flags& flags) {
  const heed::Checkpoint checkpoint(flags.folder);
  const Settings config = heed::detail::ModelReader("load", checkpoint, "", {}).config();
  if (config["model_type"].string("") != "whisper") config["model_type"].refuse("this program runs only whisper");
  config["scale_embedding"].expect_value(false);
  config["quantization_config"].expect_absent();
  const Search search(models::Generation::file_in(flags.folder, config), config, flags.language);
  const auto features = heed::read_npy<float, 2>(flags.features);
  if (!std::isfinite(heed::sum(features))) throw std::runtime_error("the features must be finite");
  heed::Context context = flags.arithmetic.context(flags.threads);
  const models::Whisper<T> model(checkpoint, config, context);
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
  program.text("--language", flags.language,
               "The code of the spoken language; by default the model's own, or else it is detected");
  flags.arithmetic.add_flags(program);
  program.threads(flags.threads);
  program.prints_results();
  program.prints_progress();
  return program.run(argc, argv, [&] {
    const std::string& type = flags.arithmetic.quantize;
    (type == "q16"  ? transcribe<heed::Q16>
     : type == "q8" ? transcribe<heed::Q8>
     : type == "q4" ? transcribe<heed::Q4>
                    : transcribe<float>)(flags);
    return 0;
  });
}
