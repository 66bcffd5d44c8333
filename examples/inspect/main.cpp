// heed-inspect: what each head of a model attends to in a text.
#include <cstdlib>
#include <heed/io/npy.hpp>
#include <iostream>

#include "../models/model.hpp"
#include "page.hpp"
#include "terminal.hpp"

#if __has_include(<unistd.h>)
#include <unistd.h>
#endif

namespace {

using heed::Index;

struct Flags {
  std::string folder;
  std::string text;
  Index layer = 0;
  std::optional<Index> head;
  std::string html;
  std::string weights;
  std::string colour = "auto";
  int threads = 1;

  bool writes() const { return !html.empty() || !weights.empty(); }
};

bool terminal_has_colour() {
#if __has_include(<unistd.h>)
  const auto variable = [](const char* name) {
    return std::string_view(std::getenv(name) == nullptr ? "" : std::getenv(name));
  };
  return isatty(STDOUT_FILENO) != 0 && variable("NO_COLOR").empty() && variable("TERM") != "dumb";
#else
  return false;
#endif
}

/// The maps of every layer if they are to be written, and else of the one to be drawn.
inspect::Maps watch_model(const Flags& flags, const models::Folder& folder) {
  const text::Tokenizer tokenizer = folder.tokenizer();
  const text::Ids ids = tokenizer.framed(tokenizer.encode(flags.text));
  const Index heads = folder.heads();
  const auto check_index = [](const std::string& name, Index index, Index count) {
    if (index < 0 || index >= count)
      throw std::runtime_error("--" + name + " must be from 0 to " + std::to_string(count - 1) + " for this model");
  };
  check_index("layer", flags.layer, folder.layers());
  check_index("head", flags.head.value_or(0), heads);
  models::check_length("the text", ids, folder.max_tokens(std::ssize(ids)));
  const Index layers = flags.writes() ? folder.layers() : 1;
  const Index most_weights = flags.html.empty() ? Index{1} << 29 : inspect::most_page_weights;
  if (const auto most = static_cast<std::size_t>(std::sqrt(most_weights / layers / heads)); ids.size() > most) {
    throw std::runtime_error("the text has " + std::to_string(ids.size()) + " tokens, but the limit for this model's " +
                             (flags.html.empty() ? "maps is " : "page is ") + std::to_string(most));
  }

  inspect::Maps maps{{}, heed::Tensor<float, 4>({layers, heads, ids.size(), ids.size()})};
  Index place = flags.writes() ? 0 : -flags.layer;  // of the next layer's weights in `maps`
  const models::Watcher keep = [&](const auto& work_out) {
    if (place >= 0 && place < layers) maps.weights.slice(0, place, place + 1) = work_out();
    ++place;
  };
  heed::Context context(flags.threads);
  models::check_finite(models::load_encoder(folder, {}, std::ssize(ids), context).read({&ids, 1}, context, keep));
  models::check_finite(maps.weights);
  for (const int id : ids) maps.tokens.push_back(text::shown(tokenizer.bytes(id)));
  return maps;
}

std::string model_name(const std::string& folder) {
  const std::u8string name =
      (std::filesystem::absolute(folder) / "").lexically_normal().parent_path().filename().u8string();
  return text::shown(std::string(name.begin(), name.end()));
}

void show(const Flags& flags) {
  const models::Folder folder(flags.folder, "decoder encoder");
  const inspect::Maps maps = watch_model(flags, folder);
  if (!flags.html.empty()) example::write_file(flags.html, inspect::page(maps, model_name(flags.folder)));
  if (!flags.weights.empty()) heed::write_npy(flags.weights, maps.weights);

  const auto layer = maps.weights[flags.writes() ? flags.layer : 0];
  const Index first = flags.head.value_or(0);
  const Index count = flags.head ? 1 : layer.extent(0);
  const heed::Tensor<float, 2> mean = heed::mean(layer.slice(0, first, first + count), 0);
  std::cout << "Layer " << flags.layer << " of " << folder.layers() << ", "
            << (flags.head ? "head " + std::to_string(first) + " of " : "the mean of ") << layer.extent(0)
            << (flags.head ? "" : " heads") << "\n\n";
  inspect::draw(std::cout, maps.tokens, mean.contiguous_matrix(),
                flags.colour == "always" || (flags.colour == "auto" && terminal_has_colour()));
}

}  // namespace

int main(int argc, char** argv) {
  example::Program program("heed-inspect", "Shows what a language model or an encoder attends to.");
  Flags flags;
  models::Folder::add_argument(program, flags.folder, "distilbert/distilgpt2");
  program.text("--text", flags.text, "The text to read").required();
  program.number("--layer", flags.layer, "The layer to draw in the terminal");
  program.number("--head", flags.head, "The head to draw in the terminal; by default, the mean of all");
  program.output("--html", flags.html, "Also write every layer and head as one page");
  program.output("--weights", flags.weights, "Also write them as .npy, [layers, heads, tokens, tokens]",
                 ".safetensors");
  program.choice("--color", flags.colour, {"auto", "always", "never"},
                 "By default, only in a terminal and without NO_COLOR");
  program.threads(flags.threads);
  program.prints_results();
  return program.run(argc, argv, [&] {
    show(flags);
    return 0;
  });
}
