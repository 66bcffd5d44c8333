// heed-generate: continues a text, or scores one, with a language model.
#include <iomanip>
#include <iostream>
#include <set>

#include "models/drafts.hpp"
#include "models/generation.hpp"
#include "models/model.hpp"
#include "models/perplexity.hpp"
#include "models/prompt_cache.hpp"
#include "models/sampler.hpp"
#include "program/stopwatch.hpp"
#include "text/file.hpp"

namespace {

using heed::Index;

struct Flags {
  std::string folder;
  std::optional<std::string> prompt;
  std::string scored_file;
  Index window = 512;
  Index max_tokens = 64;
  double temperature = 0.8;
  double top_p = 1;
  std::uint64_t seed = 0;
  int threads = 1;
  std::string cache = "float";
  std::string prompt_cache;
  Index drafts = 0;
  std::optional<Index> stream;
  models::Arithmetic arithmetic;
  bool raw = false;
  bool stats = false;
};

constexpr Index most_drafts = 63;
constexpr Index sink_tokens = 4;  // the first of a stream, which StreamingLLM keeps

/// With room for so many tokens, unless it is for a stream.
models::Memory make_memory(const Flags& flags, const models::Folder& folder, Index capacity) {
  heed::CacheOptions options{.capacity = capacity};
  if (flags.stream) {
    if (folder.reader.has_part("positions")) throw std::runtime_error("--stream needs a model with rotary positions");
    if (const Index limit = folder.max_tokens(*flags.stream); *flags.stream > limit)
      throw std::runtime_error("--stream is above this model's limit of " + std::to_string(limit));
    options = {.window = heed::Window::last(*flags.stream - sink_tokens).and_first(sink_tokens),
               .positions_in_cache = true};
  }
  if (folder.reader.has_part("delta_net") && (flags.drafts > 0 || !flags.prompt_cache.empty()))
    throw std::runtime_error("--draft and --prompt-cache take tokens back, which this model's recurrent layers cannot");
  return {options, flags.cache};
}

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

void print_speed(const char* part, Index tokens, double seconds) {
  std::cerr << std::fixed << std::setprecision(1) << part << ": " << tokens << " tokens in " << 1e3 * seconds << " ms, "
            << (tokens > 0 ? static_cast<double>(tokens) / seconds : 0) << " tokens/s\n";
}

void generate(const Flags& flags, const std::string& prompt) {
  const models::Folder folder(flags.folder, "decoder");
  const text::Tokenizer tokenizer = folder.tokenizer();
  const models::Generation settings(folder.generation_settings(), folder.reader.config());
  text::Ids ids = settings.checked_prompt(tokenizer.framed(tokenizer.encode(prompt)));
  const Index longest = flags.stream.value_or(std::ssize(ids) + flags.max_tokens);
  const Index limit = flags.stream ? std::numeric_limits<int>::max() : folder.max_tokens(longest);
  models::check_length("the prompt", ids, limit);
  const Index prompt_tokens = std::ssize(ids);
  const Index most = std::min(flags.max_tokens, limit - prompt_tokens);

  // A saved cache keeps its capacity, so it gets room for any later run.
  const bool saves = !flags.prompt_cache.empty();
  models::Memory memory = make_memory(flags, folder, (saves ? limit : prompt_tokens + most) + most_drafts);
  std::optional<models::PromptCache> saved;
  if (saves) {
    const std::string made_with = "--cache " + flags.cache + " --quantize " + flags.arithmetic.quantize +
                                  " --precision " + flags.arithmetic.precision +
                                  (limit > folder.max_tokens(0) ? ", past the original context" : "");
    saved.emplace(flags.prompt_cache, folder, made_with).restore(ids, memory);
  }
  const Index reused = memory.length();

  heed::Context context = flags.arithmetic.context(flags.threads);
  const models::Decoder model = models::load_decoder(folder, flags.arithmetic, longest, context);
  models::Sampler sample(flags.temperature, flags.top_p, flags.seed);
  std::set<int> seen(ids.begin(), ids.end());
  Printer printer(flags.raw);
  printer.write(prompt);

  const auto logits_after = [&](const models::Step& step, Index wanted) {
    const models::Rows rows = model.next(step, wanted, memory, context);
    return model.logits(rows, context);
  };
  Index made = 0;
  bool ended = most == 0;
  const auto add_token = [&](const heed::View<float, 1>& row) {
    const std::span logits(row.data(), static_cast<std::size_t>(row.size()));
    settings.adjust(logits, seen, prompt_tokens, made);
    seen.insert(ids.emplace_back(sample(logits)));
    ended = settings.ends.contains(ids.back());
    if (ended) return;
    printer.write(tokenizer.bytes(ids.back()));
    ended = ++made == most;
  };

  const example::Stopwatch watch;
  if (saves || !ended) {
    models::Rows logits = logits_after({{ids.begin() + reused, ids.end()}}, 1);
    if (saves) {
      models::check_finite(logits);
      saved->save(ids, memory);
    }
    if (!ended) add_token(logits[0]);
  }
  const double until_first = watch.seconds();
  while (!ended) {
    // Each token is drawn as it would be alone. Where a draft guessed it, the logits for the next are there already.
    const models::Step step = models::draft(ids, flags.drafts, most - made - 1);
    const Index before = memory.length();
    models::Rows logits = logits_after(step, std::ssize(step.ids));
    std::vector<Index> path;
    for (Index node = 0; node >= 0 && !ended; node = models::child_of(step, node, ids.back())) {
      path.push_back(node);
      add_token(logits[node]);
    }
    if (flags.drafts > 0) memory.keep(before, path);
  }
  printer.write("\n", true);

  if (made == 0 && most > 0) {
    std::cerr << "The model ended the text at once. One that is tuned to follow instructions expects its chat template "
                 "around the prompt, which this program does not add.\n";
  }
  if (made == most && most < flags.max_tokens)
    std::cerr << "Stopped at this model's limit of " << limit << " tokens.\n";
  const double total = watch.seconds();
  std::cerr << std::fixed << std::setprecision(1) << made << " tokens in " << 1e3 * total << " ms, "
            << static_cast<double>(made) / total << " tokens/s; the prompt's " << prompt_tokens << " took "
            << 1e3 * until_first << (saves ? " ms, with " + std::to_string(reused) + " reused\n" : " ms\n");
  if (!flags.stats) return;
  // Reading the prompt gives the first new token, and each step after it reads one more.
  const Index steps = std::max<Index>(memory.length() - prompt_tokens, 0);
  print_speed("prompt", most > 0 || saves ? prompt_tokens - reused : 0, until_first);
  print_speed("continuation", steps, total - until_first);
}

void score(const Flags& flags) {
  const models::Folder folder(flags.folder, "decoder");
  const text::Tokenizer tokenizer = folder.tokenizer();
  const text::Ids ids = tokenizer.encode(text::read_text(flags.scored_file));
  if (ids.size() < 2)
    throw std::runtime_error(text::quote(flags.scored_file) + " needs at least 2 tokens to be scored");
  text::Ids start = tokenizer.framed({-1});
  start.erase(std::find(start.begin(), start.end(), -1), start.end());
  const Index wanted = std::min(flags.window, std::ssize(start) + std::ssize(ids));
  const Index longest = flags.stream.value_or(wanted);
  const Index window = std::min(wanted, folder.max_tokens(longest));
  if (window <= std::ssize(start))
    throw std::runtime_error("--window has no room for text after the model's start token");
  const models::Memory memory = make_memory(flags, folder, window);

  heed::Context context = flags.arithmetic.context(flags.threads);
  const models::Decoder model = models::load_decoder(folder, flags.arithmetic, longest, context);
  const example::Stopwatch watch;
  const double perplexity = models::perplexity(model, start, ids, window, memory, flags.stream.has_value(), context);
  std::cout << std::fixed << std::setprecision(4) << "perplexity " << perplexity << " over " << ids.size() - 1
            << (flags.stream ? " tokens, as a stream with a cache of " : " tokens, in windows of ")
            << flags.stream.value_or(window) << '\n';
  if (flags.stats) print_speed("text", std::ssize(ids) - 1, watch.seconds());
}

}  // namespace

int main(int argc, char** argv) {
  example::Program program("heed-generate", "Continues or scores a text with a language model.");
  Flags flags;
  models::Folder::add_argument(program, flags.folder, "distilbert/distilgpt2");
  const example::Flag prompt = program.text("--prompt", flags.prompt, "The text to continue");
  const example::Flag scored =
      program.input("--perplexity", flags.scored_file, "Instead, score this UTF-8 text").excludes(prompt);
  program.number("--window", flags.window, "Score so many tokens at a time, or the model's limit", {1, 1 << 30})
      .needs(scored);
  program.number("--max-tokens", flags.max_tokens, "The most tokens to add", {0, 1 << 30}).excludes(scored);
  program.number("--temperature", flags.temperature, "0 always takes the likeliest token").excludes(scored);
  program.number("--top-p", flags.top_p, "Draw only from the likeliest tokens that reach this share").excludes(scored);
  program.seed("--seed", flags.seed, "For the draws").excludes(scored);
  program.choice("--cache", flags.cache, {"float", "half", "bfloat16", "int8"}, "How keys and values are stored");
  program
      .number("--draft", flags.drafts, "Check up to so many guesses in each step, from the text's own n-grams",
              {0, most_drafts})
      .excludes(scored);
  const example::Flag stream =
      program.number("--stream", flags.stream, "Keep only so many tokens, and go on past the model's limit",
                     {sink_tokens + 1, 1 << 30});
  program
      .output("--prompt-cache", flags.prompt_cache, "Reuse what this file has of the prompt, and save the rest to it")
      .excludes(scored)
      .excludes(stream);
  flags.arithmetic.add_flags(program);
  program.toggle("--stats", flags.stats, "Print tokens a second, for the prompt and for the continuation");
  program.toggle("--raw", flags.raw, "Write control characters and stray bytes as they are, and not as \\x1b");
  program.threads(flags.threads);
  program.prints_results();
  return program.run(argc, argv, [&] {
    if (!(flags.temperature >= 0 && std::isfinite(flags.temperature)))
      throw std::runtime_error("--temperature must be finite and at least 0");
    if (!(flags.top_p > 0 && flags.top_p <= 1)) throw std::runtime_error("--top-p must be above 0 and at most 1");
    if (!flags.prompt && flags.scored_file.empty())
      throw std::runtime_error("--prompt is required, or else --perplexity");
    flags.prompt ? generate(flags, *flags.prompt) : score(flags);
    return 0;
  });
}
