// heed-attend's command line, and the options that it stands for.
#pragma once

#include <heed/io.hpp>
#include <optional>
#include <string>
#include <vector>

#include "program/program.hpp"

namespace example {

using heed::Index;

/// An array in a file: "x.npy", "file.safetensors:name" or "file.gguf:name".
class Source {
 public:
  explicit Source(const std::string& text) : path_(file_of(text)) {
    if (std::ranges::none_of(endings, [&](std::string_view ending) { return path_.ends_with(ending); })) return;
    checkpoint_.emplace(path_);
    const auto names = checkpoint_->names();
    if (text == path_ && names.size() != 1)
      throw std::runtime_error(path_ + " holds " + std::to_string(names.size()) + " tensors; name one as FILE:NAME");
    name_ = text == path_ ? names[0] : text.substr(path_.size() + 1);
  }

  /// Without its ":name".
  static std::string file_of(const std::string& text) {
    for (const std::string_view ending : endings) {
      const std::size_t at = text.rfind(std::string(ending) + ":");
      if (at != std::string::npos) return text.substr(0, at + ending.size());
    }
    return text;
  }

  std::size_t rank() const { return (checkpoint_ ? checkpoint_->shape(name_) : heed::npy_shape(path_)).size(); }

  template <class T, int Rank>
  heed::Tensor<T, Rank> read() const {
    return checkpoint_ ? checkpoint_->read<T, Rank>(name_) : heed::read_npy<T, Rank>(path_);
  }

  /// A matrix gains leading axes of extent 1.
  template <class T, int Rank>
  heed::Tensor<T, Rank> read_batch(const char* forms) const {
    if (rank() == Rank) return read<T, Rank>();
    if (rank() != 2) throw std::runtime_error(path_ + " has " + std::to_string(rank()) + " axes, but must be " + forms);
    const auto matrix = read<T, 2>();
    heed::Extents<Rank> extents;
    for (int axis = 0; axis < Rank; ++axis) extents[axis] = axis < Rank - 2 ? 1 : matrix.extent(axis - (Rank - 2));
    return heed::Tensor<T, Rank>(matrix.reshape(extents));
  }

 private:
  static constexpr std::string_view endings[] = {".safetensors", ".gguf"};

  std::string path_;
  std::string name_;
  std::optional<heed::Checkpoint> checkpoint_;
};

struct AttendFlags {
  std::string q, k, v;
  std::string checkpoint, prefix, input, memory;
  std::string output, weights, log_sum_exp, cache;
  std::string type = "float";
  int threads = 1;

  explicit AttendFlags(Program& program) {
    const Flag queries = add_files(program);
    program.choice("--type", type, {"float", "double", "half", "bfloat16"},
                   "Storage type of Q, K and V, or of the layer's weights");
    program.threads(threads);
    add_layer(program, queries);
    add_masks(program);
    add_scores(program);
  }

  heed::AttentionOptions options(Index heads) const {
    const char* square = "[queries, keys] or [batch, heads, queries, keys]";
    heed::AttentionOptions o{.scale = scale_, .causal = causal_, .softcap = softcap_};
    if (!align_.empty()) o.align = align_ == "top-left" ? heed::Align::top_left() : heed::Align::bottom_right();
    if (!offsets_.empty())
      o.align = offsets_.size() == 1 ? heed::Align::offset(offsets_[0]) : heed::Align::offsets(offsets_);
    if (window_) o.window = heed::Window::last(*window_).and_first(first_);
    if (!around_.empty() && around_.size() != 2) throw std::runtime_error("--around takes two numbers, BEFORE,AFTER");
    if (!around_.empty()) o.window = heed::Window::around(around_[0], around_[1]);
    if (!query_lengths_.empty()) o.query_lengths = query_lengths_;
    if (!key_lengths_.empty()) o.key_lengths = key_lengths_;
    if (!packed_.empty()) o.query_lengths = o.key_lengths = heed::Lengths::packed(packed_);
    if (!keep_.empty()) o.keep = Source(keep_).read_batch<bool, 4>(square);
    if (!hide_.empty()) o.keep = heed::Keep::where_false(Source(hide_).read_batch<bool, 4>(square));
    if (!keep_keys_.empty()) o.keep_keys = Source(keep_keys_).read<bool, 2>();
    if (!bias_.empty()) o.bias = Source(bias_).read_batch<double, 4>(square);
    if (!relative_.empty()) o.bias = heed::Bias::relative(Source(relative_).read<double, 2>());
    if (alibi_) o.alibi_slopes = heed::alibi_slopes(heads);
    if (!slopes_.empty()) o.alibi_slopes = slopes_;
    if (!sinks_.empty()) o.sinks = sinks_;
    if (precision_ == "fast") o.precision = heed::Precision::fast();
    return o;
  }

  heed::LayerOptions layer_options() const {
    heed::LayerOptions o{.heads = heads_.value_or(0), .scale = scale_};
    if (window_ && !family_.empty()) o.window = heed::Window::last(*window_).and_first(first_);
    if (!family_.empty() && !(o.family = heed::family_named(family_)))
      throw std::runtime_error("--family must be a model_type that heed knows, such as llama, gpt2 or bert");
    if (!rope_.empty()) {
      const auto pairing = rope_ == "interleaved" ? heed::Pairing::interleaved : heed::Pairing::half_split;
      o.rope = rope_ == "none" ? heed::Rope::none(*features_) : heed::Rope(*features_, pairing, {.base = rope_base_});
    }
    if (!qk_norm_.empty())
      o.qk_norm = qk_norm_ == "rms" ? heed::QkNorm::rms(epsilon_) : heed::QkNorm::rms_one_plus(epsilon_);
    if (!t5_.empty())
      o.t5_buckets = t5_ == "encoder" ? heed::T5Buckets::encoder(t5_distance_) : heed::T5Buckets::decoder(t5_distance_);
    return o;
  }

 private:
  static Flag add_array(Program& program, const char* name, std::string& source, const char* help) {
    return program.input(name, source, help, [](const std::string& text) { return Paths{Source::file_of(text)}; });
  }

  static Flag add_result(Program& program, const char* name, std::string& path, const char* help) {
    return program.output(name, path, help).check([](const std::string& text) {
      return Source::file_of(text) == text ? "" : "an output is FILE.npy or FILE.safetensors, with no :NAME";
    });
  }

  /// Returns --q.
  Flag add_files(Program& program) {
    const Flag queries =
        add_array(program, "--q", q, "Queries: [tokens, features] or [batch, heads, tokens, features]");
    queries.needs(add_array(program, "--k", k, "Keys").needs(queries));
    queries.needs(add_array(program, "--v", v, "Values").needs(queries));
    add_result(program, "-o,--output", output,
               "Where to write the result: .npy, or .safetensors with one tensor, 'output'")
        .required();
    const Flag all_weights = add_result(program, "--weights", weights, "Where to write the attention weights too");
    add_result(program, "--log-sum-exp", log_sum_exp, "Where to write each row's log-sum-exp too").needs(queries);
    program
        .choice("--cache", cache, {"float", "half", "bfloat16", "int8"},
                "Pass K and V through a cache of this type, to see what it costs in accuracy")
        .needs(queries)
        .excludes(all_weights);
    return queries;
  }

  void add_layer(Program& program, Flag queries) {
    program.section("A layer, in place of Q, K and V");
    const Flag layer = program
                           .input("--checkpoint", checkpoint,
                                  "A .safetensors or GGUF file, a shard index or a model folder", model_files)
                           .excludes(queries);
    program.text("--prefix", prefix, "The layer's name, such as h.0.attn").needs(layer);
    program.text("--family", family_, "Its model_type, such as llama, if no config.json says").needs(layer);
    program.number("--heads", heads_, "Query heads, if the file does not say").needs(layer);
    layer.needs(add_array(program, "--input", input, "[tokens, width] or [batch, tokens, width]").needs(layer));
    add_array(program, "--memory", memory, "The keys' and values' input, for cross-attention").needs(layer);
    const Flag rope =
        program.choice("--rope", rope_, {"half-split", "interleaved", "none"}, "The rotary pairing").needs(layer);
    rope.needs(program.number("--head-features", features_, "Features per head, for --rope").needs(rope));
    program.number("--rope-base", rope_base_, "The model's rope_theta").needs(rope);
    const Flag norm =
        program.choice("--qk-norm", qk_norm_, {"rms", "rms-one-plus"}, "As in Qwen3, or in Gemma 3").needs(layer);
    program.number("--qk-norm-epsilon", epsilon_, "").needs(norm);
    const Flag t5 = program.choice("--t5-buckets", t5_, {"encoder", "decoder"}, "Use T5's relative bias").needs(layer);
    program.number("--t5-max-distance", t5_distance_, "").needs(t5);
  }

  void add_masks(Program& program) {
    program.section("Masks");
    program.toggle("--causal", causal_, "Hide the keys after each query's position");
    const Flag align =
        program.choice("--align", align_, {"top-left", "bottom-right"}, "Where the queries stand among the keys");
    program.numbers("--offset", offsets_, "The first query's position, or one for each sequence").excludes(align);
    const Flag window = program.number("--window", window_, "See only the last so many keys");
    program.number("--first", first_, "And also the first so many").needs(window);
    program.numbers("--around", around_, "See only BEFORE,AFTER keys around the position").excludes(window);
    const Flag packed = program.numbers("--packed", packed_, "Offsets of sequences laid end to end: 0,5,12");
    program.numbers("--query-lengths", query_lengths_, "Real queries in each sequence").excludes(packed);
    program.numbers("--key-lengths", key_lengths_, "Real keys in each sequence").excludes(packed);
    const Flag keep = add_array(program, "--keep", keep_, "A mask in which true is visible");
    add_array(program, "--hide", hide_, "A mask in which true is hidden").excludes(keep);
    add_array(program, "--keep-keys", keep_keys_, "A tokenizer's mask, [batch, keys]");
  }

  void add_scores(Program& program) {
    program.section("Scores");
    program.number("--scale", scale_, "By default 1 / sqrt(features)");
    program.number("--softcap", softcap_, "softcap x tanh(score / softcap)");
    program.choice("--precision", precision_, {"full", "fast"}, "fast permits products in 16-bit integers");
    const Flag bias = add_array(program, "--bias", bias_, "Numbers to add to the scores");
    add_array(program, "--relative-bias", relative_, "A table of [heads, 2 x reach + 1]").excludes(bias);
    const Flag alibi = program.toggle("--alibi", alibi_, "ALiBi, with the standard slopes");
    program.numbers("--alibi-slopes", slopes_, "ALiBi, with a slope for each head").excludes(alibi);
    program.numbers("--sinks", sinks_, "A logit for each head, with no value");
  }

  std::string align_, keep_, hide_, keep_keys_, bias_, relative_, rope_, qk_norm_, t5_, family_;
  std::vector<Index> offsets_, around_, packed_, query_lengths_, key_lengths_;
  std::vector<double> slopes_, sinks_;
  std::optional<double> scale_, softcap_;
  std::string precision_ = "full";
  std::optional<Index> window_, heads_, features_;
  Index first_ = 0;
  Index t5_distance_ = 128;
  double rope_base_ = 10000;
  double epsilon_ = 1e-6;
  bool causal_ = false;
  bool alibi_ = false;
};

}  // namespace example
