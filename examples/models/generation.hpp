// What a folder says about generating text. The keys here are those of transformers 5.27.
#pragma once

#include <filesystem>
#include <optional>
#include <set>

#include "../text/tokenizer.hpp"
#include "sampler.hpp"

namespace models {

struct Generation {
  /// generation_config.json, or else config.json, where older models keep these settings.
  static text::Settings file_in(const std::filesystem::path& folder, const text::Settings& config) {
    const auto own = text::Settings::read_if_there(folder / "generation_config.json");
    pass_over(own);
    text::warn_of_unknown(own);
    return own.given() ? own : config;
  }

  Generation(const text::Settings& file, const text::Settings& config)
      : ends(ids_in(file["eos_token_id"])),
        never_(ids_in(file["suppress_tokens"])),
        not_first_(ids_in(file["begin_suppress_tokens"])) {
    start_ = file["bos_token_id"].given() ? file["bos_token_id"] : config["bos_token_id"];
    least_tokens_ = file["min_length"].whole(0);
    if (file["min_new_tokens"].given()) least_new_tokens_ = file["min_new_tokens"].whole();
    forced_second_token_ = file["forced_bos_token_id"];
    repetition_penalty_ = file["repetition_penalty"].number(1);
    if (!(repetition_penalty_ > 0)) file["repetition_penalty"].refuse("it must be positive");

    for (const text::Settings& setting : file.each(off_at_0)) setting.expect_value(0);
    for (const text::Settings& setting : file.each(off_at_1)) setting.expect_value(1);
    if (file["top_k"].number(50) > 1) file["penalty_alpha"].expect_value(0);
    file["token_healing"].expect_value(false);
    file.forbid(unsupported);
  }

  /// Marks every key as known, for a config.json whose generation settings are not in use.
  static void pass_over(const text::Settings& file) {
    for (const char* keys : {off_at_0, off_at_1, unsupported}) file.ignore(keys);
    file.ignore(
        "begin_suppress_tokens bos_token_id eos_token_id forced_bos_token_id min_length min_new_tokens penalty_alpha "
        "repetition_penalty suppress_tokens token_healing");
    // heed-transcribe reads these, or they matter only to Whisper's timestamps.
    file.ignore(
        "alignment_heads forced_decoder_ids is_multilingual lang_to_id language max_initial_timestamp_index "
        "no_timestamps_token_id prev_sot_token_id return_timestamps task task_to_id");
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
    if (ids.empty() && start_.given()) ids = {start_.whole()};
    if (ids.size() == 1) forced_second_token_.expect_absent();
    return ids;
  }

  /// Changes the logits of the token that follows a prompt of so many tokens, and so many new ones.
  void adjust(std::span<float> logits, const std::set<int>& seen, std::ptrdiff_t prompt, std::ptrdiff_t added) const {
    penalise_repeats(logits, seen, repetition_penalty_);
    suppress(logits, never_);
    if (added == 0) suppress(logits, not_first_);
    if (least_new_tokens_ ? added < *least_new_tokens_ : prompt + added < least_tokens_) suppress(logits, ends);
  }

  std::set<int> ends;

 private:
  /// One id, or a list of them.
  static std::set<int> ids_in(const text::Settings& setting) {
    std::set<int> ids;
    for (const text::Settings& id : setting.is_list() || !setting.given() ? setting.items() : std::vector{setting})
      ids.insert(id.whole());
    return ids;
  }

  // Settings that can change even the greedy text, by the value that turns them off.
  static constexpr const char* off_at_0 = "encoder_no_repeat_ngram_size no_repeat_ngram_size";
  static constexpr const char* off_at_1 = "encoder_repetition_penalty guidance_scale num_beam_groups num_beams";
  static constexpr const char* unsupported =
      "bad_words_ids compression_ratio_threshold constraints dola_layers exponential_decay_length_penalty "
      "force_words_ids "
      "forced_eos_token_id logprob_threshold no_speech_threshold sequence_bias stop_strings watermarking_config";

  std::set<int> never_;
  std::set<int> not_first_;
  double repetition_penalty_ = 1;
  text::Settings start_;
  text::Settings forced_second_token_;
  int least_tokens_ = 0;
  std::optional<int> least_new_tokens_;
};

}  // namespace models
