// heed-embed: a vector for each text, from a model of the BERT family.
#include <heed/io/npy.hpp>
#include <iomanip>
#include <iostream>
#include <numeric>

#include "models/pooling.hpp"
#include "program/stopwatch.hpp"
#include "text/file.hpp"

namespace {

using heed::Index;
using models::Rows;

struct Flags {
  std::string folder;
  std::vector<std::string> texts;
  std::string file;
  std::string output;
  std::optional<std::string> query;
  std::optional<std::size_t> top;
  std::optional<std::string> word;
  std::optional<int> layers;
  models::Arithmetic arithmetic;
  int threads = 1;
};

class Embedder {
 public:
  explicit Embedder(const Flags& flags)
      : folder_(flags.folder, "encoder"),
        settings_(folder_, flags.query.has_value()),
        tokenizer_(folder_.tokenizer(settings_.lowers)),
        word_(tokenizer_.encode(flags.word.value_or(""))),
        context_(flags.arithmetic.context(flags.threads)) {
    if (flags.word && tokenizer_.bytes(tokenizer_.encode(" a").at(0)).starts_with(' '))
      throw std::runtime_error(
          "--word needs a WordPiece vocabulary, in which a word has the same tokens wherever it stands");
    if (flags.word && word_.empty()) throw std::runtime_error("--word has no tokens");
    model_ = models::load_encoder(folder_, flags.arithmetic, 0, context_, flags.layers);
  }

  const std::string& similarity() const { return settings_.similarity; }

  /// [texts, width]. `kind` says what the texts' numbers count: "text", "line" or "query".
  Rows operator()(const std::vector<text::Line>& texts, const std::string& kind) {
    // Enough rows to keep the products busy, and few enough for the activations to stay in cache.
    const Index batch_tokens = Index{512} * context_.threads();
    Rows vectors({texts.size(), model_.width});
    const example::Stopwatch watch;
    double reported = 0;
    for (std::size_t done = 0; done < texts.size();) {
      std::vector<text::Ids> batch;
      for (Index tokens = 0; tokens < batch_tokens && done + batch.size() < texts.size();
           tokens += std::ssize(batch.back())) {
        batch.push_back(tokenize(texts[done + batch.size()], kind));
      }
      const Rows rows = model_.read(batch, context_, {});
      Index first = 0;
      for (const text::Ids& ids : batch) {
        const auto [begin, end] = part_to_pool(ids);
        models::pool(vectors[static_cast<Index>(done++)], rows.slice(0, first + begin, first + end), settings_);
        first += std::ssize(ids);
      }
      if (watch.seconds() > reported + 0.5 || (reported > 0 && done == texts.size())) {
        std::cerr << '\r' << done << " of " << texts.size() << (done == texts.size() ? " texts\n" : " texts");
        reported = watch.seconds();
      }
    }
    models::check_finite(vectors);
    return vectors;
  }

 private:
  text::Ids tokenize(const text::Line& line, const std::string& kind) const {
    const std::string name = kind + " " + std::to_string(line.number);
    const auto usual = static_cast<Index>(std::clamp(tokenizer_.max_length, 0.0, 0x1p24));
    const Index limit = std::min(positions_, settings_.most_tokens.value_or(usual));
    const std::size_t frame = tokenizer_.framed({}).size();
    const auto room = static_cast<std::size_t>(std::max<Index>(limit - static_cast<Index>(frame), 0));
    // A prompt tells the model what a whole text is for, so it does not go with --word.
    const std::string prompt = !word_.empty() ? "" : kind == "query" ? settings_.query_prompt : settings_.text_prompt;
    const text::Excerpt excerpt = tokenizer_.excerpt(prompt + line.text, room, tokenizer_.kept);
    if (!excerpt.counted || excerpt.total > room) {
      std::cerr << "\rheed-embed: " << name << " has " << (excerpt.counted ? "" : "more than ") << excerpt.total + frame
                << " tokens, and is cut to this model's limit of " << limit << '\n';
    }
    text::Ids ids = tokenizer_.framed(excerpt.ids);
    models::check_length(name.c_str(), ids, limit);
    if (part_to_pool(ids).first == std::ssize(ids)) throw std::runtime_error(name + " does not hold the --word");
    return ids;
  }

  std::pair<Index, Index> part_to_pool(const text::Ids& ids) const {
    if (word_.empty()) return {0, std::ssize(ids)};
    for (auto at = ids.begin(); (at = std::search(at, ids.end(), word_.begin(), word_.end())) != ids.end(); ++at) {
      const auto end = at + std::ssize(word_);
      const bool goes_on = end != ids.end() && tokenizer_.bytes(*end).starts_with("##");
      if (!goes_on) return {at - ids.begin(), end - ids.begin()};
    }
    return {std::ssize(ids), std::ssize(ids)};
  }

  models::Folder folder_;
  models::SentenceSettings settings_;
  text::PretrainedTokenizer tokenizer_;
  models::Encoder model_{};
  Index positions_ = folder_.max_tokens(0);
  text::Ids word_;
  heed::Context context_;
};

/// As sentence-transformers has it, a distance counts as its negative.
heed::Tensor<float, 1> similarities(Rows vectors, Rows query, const std::string& kind) {
  if (kind == "manhattan") return -heed::sum(heed::abs(vectors - query), -1);
  if (kind == "euclidean") return -heed::sqrt(heed::sum((vectors - query) * (vectors - query), -1));
  if (kind == "cosine") {
    for (Index i = 0; i < vectors.extent(0); ++i) models::normalise(vectors[i]);
    models::normalise(query[0]);
  }
  return heed::sum(std::move(vectors) * query, -1);
}

void rank(const std::vector<text::Line>& texts, const heed::Tensor<float, 1>& all, std::size_t top) {
  const auto [scores, order] = heed::top_k(all, static_cast<heed::Index>(std::min(top, texts.size())));
  for (Index i = 0; i < order.size(); ++i) {
    const text::Line& line = texts[static_cast<std::size_t>(order(i))];
    std::cout << std::fixed << std::setprecision(4) << scores(i) << '\t' << line.number << '\t'
              << text::shown(line.text) << '\n';
  }
}

void embed(const Flags& flags) {
  if (flags.texts.empty() && flags.file.empty()) throw std::runtime_error("give --text or --file");
  if (flags.output.empty() && !flags.query) throw std::runtime_error("give --output, --query or both");
  std::vector<text::Line> texts;
  if (!flags.file.empty()) texts = text::read_lines(flags.file);
  for (const std::string& one : flags.texts) texts.push_back({texts.size() + 1, one});
  if (texts.empty()) throw std::runtime_error(text::quote(flags.file) + " holds no text");
  if (const std::size_t blank = texts.back().number - texts.size(); blank > 0) {
    std::cerr << "Blank lines have no row: " << blank << " skipped.\n";
  }

  Embedder embedder(flags);
  const Rows query = flags.query ? embedder({{1, *flags.query}}, "query") : Rows();
  const example::Stopwatch watch;
  const Rows vectors = embedder(texts, flags.file.empty() ? "text" : "line");
  std::cerr << std::fixed << std::setprecision(1) << "Embedded " << vectors.extents() << " in " << 1e3 * watch.seconds()
            << " ms\n";
  if (!flags.output.empty()) heed::write_npy(flags.output, vectors);
  if (flags.query) rank(texts, similarities(vectors, query, embedder.similarity()), flags.top.value_or(texts.size()));
}

}  // namespace

int main(int argc, char** argv) {
  example::Program program("heed-embed", "Turns texts into vectors with a model of the BERT family.");
  Flags flags;
  models::Folder::add_argument(program, flags.folder, "sentence-transformers/all-MiniLM-L6-v2");
  const example::Flag texts = program.texts("--text", flags.texts, "A text; repeat it for more");
  program.input("--file", flags.file, "A UTF-8 file with a text on each line; blank lines are skipped").excludes(texts);
  program.output("-o,--output", flags.output, "A .npy file for the vectors, [texts, width]", ".safetensors");
  const example::Flag query =
      program.text("--query", flags.query, "Print the texts by their similarity to this one, best first");
  program.number("--top", flags.top, "Print only so many", {1, 1 << 30}).needs(query);
  program.text("--word", flags.word, "Embed only this word, where it first stands in each text");
  program.number("--layers", flags.layers, "Run only so many of the first layers", {0, 1 << 24});
  flags.arithmetic.add_flags(program);
  program.threads(flags.threads);
  program.prints_results([&] { return flags.query.has_value(); });
  program.prints_progress();
  return program.run(argc, argv, [&] {
    embed(flags);
    return 0;
  });
}
