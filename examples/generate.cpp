// heed-generate: continues a text with a model of the GPT-2 or Llama family.
#include <iomanip>
#include <iostream>
#include <map>
#include <set>

#include "models/generation.hpp"
#include "models/model.hpp"
#include "models/sampler.hpp"
#include "program/stopwatch.hpp"
#include "text/unicode.hpp"

namespace {

using heed::Index;

struct Flags {
  std::string folder;
  std::string prompt;
  Index max_tokens = 64;
  double temperature = 0.8;
  double top_p = 1;
  std::uint64_t seed = 0;
  int threads = 1;
  std::string cache = "float";
  bool raw = false;
};

const std::map<std::string, models::CacheType> cache_types{{"float", models::CacheType::full},
                                                           {"half", models::CacheType::half},
                                                           {"bfloat16", models::CacheType::bfloat16},
                                                           {"int8", models::CacheType::int8}};

/// Writes bytes as they come, holding back the start of a character until its end arrives.
class Printer {
 public:
  explicit Printer(bool raw) : raw_(raw) {}

  void write(std::string_view bytes, bool last = false) {
    held_ += bytes;
    const std::string ready = held_.substr(0, held_.size() - (last ? 0 : text::unfinished_bytes(held_)));
    held_.erase(0, ready.size());
    std::cout << (raw_ ? ready : text::shown(ready, "\n\t")) << std::flush;
  }

 private:
  bool raw_;
  std::string held_;
};

void generate(const Flags& flags) {
  const models::Folder folder(flags.folder, {"gpt2", "llama"});
  const models::Generation settings(folder.path, folder.settings);
  const Index limit = folder.config.positions;
  text::Ids ids = settings.checked_prompt(folder.tokenizer.framed(folder.tokenizer.encode(flags.prompt)));
  models::check_length("the prompt", ids, limit);

  const auto model = models::load_decoder(folder);
  const models::Head head = models::load_head(folder);
  heed::Context context(flags.threads);
  models::Sampler sample(flags.temperature, flags.top_p, flags.seed);
  Printer printer(flags.raw);

  const example::Stopwatch watch;
  const Index prompt_tokens = std::ssize(ids);
  const Index most = std::min(flags.max_tokens, limit - prompt_tokens);
  models::Memory memory(prompt_tokens + most, cache_types.at(flags.cache));
  std::set<int> seen;
  printer.write(flags.prompt);

  Index made = 0;
  double until_first = 0;
  for (; made < most; ++made) {
    models::Rows logits = head(model->next(ids, memory, context), context);
    seen.insert(ids.begin(), ids.end());
    models::penalise_repeats({logits.begin(), logits.end()}, seen, settings.repetition_penalty);
    if (!settings.may_end(prompt_tokens, made)) models::suppress({logits.begin(), logits.end()}, settings.ends);
    ids = {sample({logits.begin(), logits.end()})};
    if (made == 0) until_first = watch.seconds();
    if (settings.ends.contains(ids[0])) break;
    printer.write(folder.tokenizer.bytes(ids[0]));
  }
  printer.write("\n", true);

  if (made == most && most < flags.max_tokens)
    std::cerr << "Stopped at this model's limit of " << limit << " tokens.\n";
  const double total = watch.seconds();
  std::cerr << std::fixed << std::setprecision(1) << made << " tokens in " << 1e3 * total << " ms, "
            << static_cast<double>(made) / total << " tokens/s; the prompt's " << prompt_tokens << " took "
            << 1e3 * until_first << " ms\n";
}

}  // namespace

int main(int argc, char** argv) {
  example::Program program("heed-generate", "Continues a text with a model of the GPT-2 or Llama family.");
  Flags flags;
  models::Folder::add_argument(program, flags.folder, "distilbert/distilgpt2");
  program.text("--prompt", flags.prompt, "The text to continue").required();
  program.number("--max-tokens", flags.max_tokens, "The most tokens to add", {0, 1 << 30});
  program.number("--temperature", flags.temperature, "0 always takes the likeliest token");
  program.number("--top-p", flags.top_p, "Draw only from the likeliest tokens that reach this share");
  program.seed("--seed", flags.seed, "For the draws");
  program.choice("--cache", flags.cache, {"float", "half", "bfloat16", "int8"}, "How keys and values are stored");
  program.toggle("--raw", flags.raw, "Write control characters and stray bytes as they are, and not as \\x1b");
  program.threads(flags.threads);
  program.prints_results();
  return program.run(argc, argv, [&] {
    if (!(flags.temperature >= 0 && std::isfinite(flags.temperature)))
      throw std::runtime_error("--temperature must be finite and at least 0");
    if (!(flags.top_p > 0 && flags.top_p <= 1)) throw std::runtime_error("--top-p must be above 0 and at most 1");
    generate(flags);
    return 0;
  });
}
