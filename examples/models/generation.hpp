// What a folder says about generating text. The keys here are those of transformers 5.27.
#pragma once

#include <filesystem>
#include <optional>
#include <set>

#include "../text/tokenizer.hpp"

namespace models {

struct Generation {
  /// From generation_config.json, or else from config.json, where older models keep these settings.
  Generation(const std::filesystem::path& folder, const text::Settings& config) {
    const auto own = text::Settings::read_if_there(folder / "generation_config.json");
    const text::Settings& file = own.given() ? own : config;
    const text::Settings end = file["eos_token_id"];
    if (end.given() && !end.is_list()) ends.insert(end.whole());
    for (const text::Settings& id : end.is_list() ? end.items() : std::vector<text::Settings>())
      ends.insert(id.whole());
    start_ = file["bos_token_id"].given() ? file["bos_token_id"] : config["bos_token_id"];
    least_tokens_ = file["min_length"].whole(0);
    if (file["min_new_tokens"].given()) least_new_tokens_ = file["min_new_tokens"].whole();
    forced_second_token_ = file["forced_bos_token_id"];
    repetition_penalty = file["repetition_penalty"].number(1);
    if (!(repetition_penalty > 0)) file["repetition_penalty"].refuse("it must be positive");

    for (const text::Settings& setting : file.each(off_at_0)) setting.expect_value("0");
    for (const text::Settings& setting : file.each(off_at_1)) setting.expect_value("1");
    if (file["top_k"].number(50) > 1) file["penalty_alpha"].expect_value("0");
    file["token_healing"].expect_flag(false);
    file.forbid(unsupported);
    pass_over(own);
    own.warn_of_unknown();
  }

  /// Marks every key as known, for a config.json whose generation settings are not in use.
  static void pass_over(const text::Settings& file) {
    for (const char* keys : {off_at_0, off_at_1, unsupported}) file.ignore(keys);
    file.ignore(
        "bos_token_id eos_token_id forced_bos_token_id min_length min_new_tokens penalty_alpha repetition_penalty "
        "token_healing");
    // heed-generate's flags say how long to go on, and how to sample.
    file.ignore(
        "do_sample epsilon_cutoff eta_cutoff max_length max_new_tokens max_time min_p num_return_sequences "
        "temperature top_h top_k top_p typical_p");
    // These matter only to beams, batches, speed or what else is returned.
    file.ignore(
        "_from_model_config cache_config compile_config decoder_start_token_id disable_compile diversity_penalty "
        "early_stopping length_penalty low_memory max_cache_len output_attentions output_hidden_states output_logits "
        "output_scores pad_token_id prefill_chunk_size prompt_lookup_num_tokens remove_invalid_values "
        "renormalize_logits return_dict_in_generate transformers_version use_cache cache_implementation");
  }

  /// A prompt's tokens as the model is to read them: an empty one becomes the start token.
  text::Ids checked_prompt(text::Ids ids) const {
    if (ids.empty() && start_->given()) ids = {start_->whole()};
    if (ids.size() == 1) forced_second_token_->expect_absent();
    return ids;
  }

  /// Whether an end token may come after a prompt of so many tokens, and so many new ones.
  bool may_end(std::ptrdiff_t prompt, std::ptrdiff_t added) const {
    return least_new_tokens_ ? added >= *least_new_tokens_ : prompt + added >= least_tokens_;
  }

  std::set<int> ends;
  double repetition_penalty = 1;

 private:
  // Settings that can change even the greedy text, by the value that turns them off.
  static constexpr const char* off_at_0 = "encoder_no_repeat_ngram_size no_repeat_ngram_size";
  static constexpr const char* off_at_1 = "encoder_repetition_penalty guidance_scale num_beam_groups num_beams";
  static constexpr const char* unsupported =
      "bad_words_ids begin_suppress_tokens constraints dola_layers exponential_decay_length_penalty force_words_ids "
      "forced_eos_token_id sequence_bias stop_strings suppress_tokens watermarking_config";

  std::optional<text::Settings> start_;
  std::optional<text::Settings> forced_second_token_;
  int least_tokens_ = 0;
  std::optional<int> least_new_tokens_;
};

}  // namespace models
