// What a GGUF file says of its attention layers beyond their weights.
#pragma once

#include <cmath>
#include <optional>
#include <span>
#include <string>

#include "heed/io/prefix_reader.hpp"
#include "heed/nn/layer_options.hpp"

namespace heed::detail {

/// llama.cpp's converter reorders the rows of Llama's Q and K, so that adjacent features rotate together. It leaves
/// those of Qwen and Gemma as Hugging Face has them.
inline std::optional<Pairing> gguf_pairing(const std::string& architecture) {
  if (architecture == "llama") return Pairing::interleaved;
  for (const char* start : {"qwen", "gemma"}) {
    if (architecture.starts_with(start)) return Pairing::half_split;
  }
  return std::nullopt;
}

/// The base of a Rope with no scaling, and else nothing.
inline std::optional<double> unscaled_base(std::span<const double> frequencies) {
  if (frequencies.size() < 3) return std::nullopt;
  for (std::size_t i = 0; i < frequencies.size(); ++i) {
    if (!(std::abs(frequencies[i] / std::pow(frequencies[1], static_cast<double>(i)) - 1) < 1e-9)) return std::nullopt;
  }
  return std::pow(frequencies[1], -static_cast<double>(frequencies.size()));
}

/// Refuses options that the file contradicts, since each of those would give plausible nonsense.
class GgufOptionCheck {
 public:
  GgufOptionCheck(const Checkpoint& file, const PrefixReader& reader)
      : file_(file), reader_(reader), architecture_(text("general.architecture")) {}

  void run(const LayerOptions& options, Index features) const {
    if (const auto heads = number(".attention.head_count"); heads && *heads != static_cast<double>(options.heads))
      refuse({"with ", *heads, " heads, and not ", options.heads});
    check_pairing(options.rope, features);
    if (!options.rope->frequencies().empty()) check_frequencies(options.rope->frequencies());
    if (const auto cap = number(".attn_logit_softcapping"); cap > 0 && differ(*cap, options.softcap.value_or(0)))
      refuse({"which caps its scores; give .softcap = ", *cap});
    if (options.qk_norm && options.qk_norm->weight_offset != 0 && architecture_.starts_with("gemma"))
      refuse({"whose norms already have the 1 added to their weights; give .qk_norm = QkNorm::rms(epsilon)"});
  }

 private:
  /// The file's numbers are floats.
  static bool differ(double stored, double given) { return std::abs(given - stored) > 1e-6 * stored; }

  bool holds(const std::string& key, StoredValue::Kind kind) const {
    return file_.has_metadata(key) && PrivateAccess::of(file_).metadata.at(key).kind == kind;
  }
  std::string text(const std::string& key) const {
    return holds(key, StoredValue::Kind::string) ? file_.metadata<std::string>(key) : "";
  }
  std::optional<double> number(const char* key) const {
    if (!holds(architecture_ + key, StoredValue::Kind::number)) return std::nullopt;
    return file_.metadata<double>(architecture_ + key);
  }
  [[noreturn]] void refuse(std::initializer_list<MessagePart> parts) const {
    reader_.refuse("attn_q.weight",
                   {"is of a GGUF model of the architecture ", quote(architecture_), ", ", join(parts)});
  }

  void check_pairing(const std::optional<Rope>& rope, Index features) const {
    const std::optional<Pairing> pairing = gguf_pairing(architecture_);
    if (rope && (rope->frequencies().empty() || !pairing || PrivateAccess::of(*rope).pairing == *pairing)) return;
    const auto base = number(".rope.freq_base");
    const bool interleaved = pairing == Pairing::interleaved;
    const char* reason = interleaved ? "whose Q and K are in another order than on Hugging Face"
                                     : "which rotates each feature with the one half a head on";
    const char* name = interleaved ? "Pairing::interleaved" : "Pairing::half_split";
    refuse({pairing ? reason : "which may have a rotary embedding", "; give .rope = Rope(", features, ", ",
            pairing ? name : "pairing", ", {.base = ", base ? MessagePart(*base) : MessagePart("rope_theta"),
            "}), or Rope::none(", features, ")"});
  }

  void check_frequencies(std::span<const double> frequencies) const {
    const Index width = 2 * std::ssize(frequencies);
    if (const auto stored = number(".rope.dimension_count"); stored && *stored != static_cast<double>(width))
      refuse({"which rotates ", *stored, " features, and not ", width, "; give the Rope that .width"});
    // From Gemma 3 on, and in architectures that are not known here, layers may differ in their base and scaling.
    const bool uniform = architecture_ == "llama" || architecture_.starts_with("qwen") || architecture_ == "gemma" ||
                         architecture_ == "gemma2";
    const std::optional<double> base = unscaled_base(frequencies);
    if (!uniform || !base) return;
    if (const auto stored = number(".rope.freq_base"); stored && differ(*stored, *base))
      refuse({"whose rotary base is ", *stored, "; give the Rope that .base"});
    if (file_.contains("rope_freqs.weight"))
      refuse({"whose frequencies are divided by 'rope_freqs.weight'; give Llama3Scaling or Rope::with_frequencies"});
    if (const std::string type = text(architecture_ + ".rope.scaling.type"); !type.empty() && type != "none")
      refuse({"with the rotary scaling ", quote(type), "; give the Rope its .scaling"});
  }

  const Checkpoint& file_;
  const PrefixReader& reader_;
  std::string architecture_;
};

/// A block's prefix is shared by its norms and its feed-forward layer.
inline void ignore_rest_of_gguf_block(PrefixReader& reader) {
  for (const std::string& name : reader.names()) {
    if (!name.starts_with("attn_") || name.starts_with("attn_norm") || name.starts_with("attn_output_norm"))
      reader.ignore(name);
  }
}

}  // namespace heed::detail
