// Reads one part of a model, knowing what model it is. Nothing is guessed from the tensors' names: the settings come
// from what heed saved, from GGUF's metadata or from config.json, or else the caller states a family.
#pragma once

#include <cmath>
#include <optional>
#include <string>

#include "heed/io/prefix_reader.hpp"
#include "heed/io/saved_settings.hpp"
#include "heed/models/gguf_config.hpp"

namespace heed::detail {

/// A number that values are multiplied or divided by in float, or 1.
inline double factor_in(const Settings& setting) {
  if (!(setting.number(1) >= 1e-12 && setting.number(1) <= 1e12))
    setting.refuse("must be positive, from 1e-12 to 1e12");
  return setting.number(1);
}

class ModelReader : public PrefixReader {
 public:
  ModelReader(const char* function, const Checkpoint& file, const std::string& prefix, std::optional<Family> stated)
      : PrefixReader(function, file, prefix), family_(stated.value_or(Family::torch)) {
    // Each kind of heed's modules saves one of these. Its parts may also lie in a module that has a family's names.
    const auto marks = words_of("heads key_heads epsilon activation stride layers");
    const bool is_saved = std::any_of(marks.begin(), marks.end(), [&](const auto& key) { return saved(key).given(); });
    const bool is_torchs = has("in_proj_weight") || has("q_proj_weight") || has("self_attn.in_proj_weight");
    Json description = description_of(family_);
    if (is_saved || is_torchs) {
      if (family_ != Family::torch)
        refuse("", {"has heed's or PyTorch's names, and not ", name_of(family_), "'s; leave out .family"});
    } else if (stated != Family::torch) {
      PrivateAccess::of(file).is_gguf ? open_gguf(stated, description) : open_config(stated, description);
    }
    description_ = {std::move(description), join({"the family ", quote(name_of(family_))}), function};
    description_.for_each_member([&](const std::string& key, const Settings& /*entry*/) { given_setting(key); });
  }

  /// The reader of a part, whose name is empty or ends in a dot. It counts the tensors that it uses as this one's.
  ModelReader part(const std::string& name) const { return at(prefix() + name); }
  ModelReader at(const std::string& whole_prefix) const {
    ModelReader reader = *this;
    reader.move_to(whole_prefix);
    return reader;
  }

  Family family() const { return family_; }
  const Settings& config() const { return config_; }  // for a model with several towers, that of the text
  const Settings& whole_config() const { return whole_config_; }

  /// Whether the file says nothing but what heed may have saved.
  bool is_bare() const { return !config_.given(); }
  bool is_own() const { return family_ == Family::torch; }
  bool is_known() const { return is_known_; }

  /// Whether the file's word on a setting is final. If not, a caller's option overrules it.
  bool binds(const std::string& key) const { return is_known_ || (is_own() && saved(key).given()); }

  Settings saved(const std::string& key) const { return saved_setting(function(), checkpoint(), prefix() + key); }

  /// Whether this family's config.json has a say in a setting.
  bool reads(const std::string& key) const { return description_[key].is_list(); }

  /// What heed saved, or config.json gives, or the family has. It is null if none of them says.
  Settings setting(std::string key) const {
    if (is_own() && saved(key).given()) return saved(key);
    if (is_under("decoder") && description_.has("decoder." + key)) key.insert(0, "decoder.");
    if (!reads(key)) return description_[key];
    if (const auto given = given_setting(key)) return *given;
    const Json& entry = description_[key].json();
    return {entry[0], join({"the default of ", entry.size() > 1 ? entry.back().get<std::string>() : key}), function()};
  }

  /// What the family calls a part, or "".
  std::string name(const std::string& part) const {
    const std::vector<std::string> all = names_of(part);
    const auto found = std::find_if(all.begin(), all.end(), [&](const std::string& each) { return has_any(each); });
    return found != all.end() ? *found : all.empty() ? "" : all[0];
  }

  /// In heed's own modules most parts are optional. In a published family, each that it names is needed.
  bool has_part(const std::string& part) const {
    const std::string own = name(part);
    return !own.empty() && (!is_own() || has_any(own + "."));
  }

  /// Counts as used the tensors of a part that is not to be read.
  void skip(const std::string& part) {
    for (const std::string& start : names_of(part)) ignore_all(start);
  }

  /// Whether a module has a bias, of which the setting `key` has the say.
  bool has_bias(const std::string& module, const std::string& key) const {
    const Settings rule = setting(key);
    const bool is_there = has(module + ".bias");
    if (is_there && is_known_ && rule.json() == false)
      rule.refuse(join({"the file has ", label(module + ".bias"), ", which transformers would then drop"}));
    return is_there || rule.json() == "always";
  }

  /// Refuses a size of config.json that the tensor does not have.
  void check_size(const Settings& size, Index found, const std::string& tensor) const {
    if (size.given() && size.whole() != found) size.refuse(join({label(tensor), " has ", found}));
  }

  bool is_under(const std::string& module) const {
    return ("." + prefix()).find("." + module + ".") != std::string::npos;
  }

  /// The last number in the prefix, or 0.
  Index layer() const {
    const std::size_t end = prefix().find_last_of("0123456789");
    if (end == std::string::npos) return 0;
    const std::size_t start = prefix().find_last_not_of("0123456789", end) + 1;
    return std::stoi(prefix().substr(start, std::min<std::size_t>(end + 1 - start, 8)));
  }

  /// Refuses an option that the file contradicts.
  void check_agreement(const std::string& key, const Json& given, const Json& found) const {
    if (is_same_setting(given, found, 1e-6)) return;
    const auto shown = [](const Json& value) { return value.is_null() ? "none" : value.dump().substr(0, 60); };
    refuse("", {"has ", key, " ", shown(found), " by its file, but the options give ", shown(given), "; leave out .",
                key.substr(0, key.find('.'))});
  }

  /// The value of a setting, from the file's or the family's and any option.
  template <class V>
  V settle(const std::string& key, const std::optional<V>& given, const V& found) const {
    if (given && binds(key)) check_agreement(key, *given, found);
    return binds(key) ? found : given.value_or(found);
  }

  /// Refuses to take a family's default for a setting in which its models differ.
  void need(bool is_given, const char* option) const {
    if (is_bare() && !is_given)
      refuse("", {"has no config.json, and models of ", name_of(family_), " differ in it, so give .", option});
  }

  /// For a prefix that lacks the tensor by which `what` would be known.
  [[noreturn]] void refuse_as_not(const char* what, const std::string& tensor) const {
    if (!is_own() && tensor.starts_with('.'))  // The family has no name for it.
      refuse("", {"is of ", name_of(family_), ", from which heed does not load ", what,
                  "; build one from load_linear's layers"});
    refuse("",
           {"is not the prefix of ", what, is_own() ? " under heed's or PyTorch's names" : " that heed can load from ",
            is_own() ? ", and no settings say what else it is; put its config.json beside it, or give .family"
                     : name_of(family_),
            hint(tensor)});
  }

 private:
  std::vector<std::string> names_of(const std::string& part) const {
    return words_of(description_["names"][part].string(""));
  }

  /// Null counts as absent, except where it turns a thing off.
  std::optional<Settings> given_setting(const std::string& key) const {
    if (!reads(key)) return std::nullopt;
    const Json& entry = description_[key].json();
    std::optional<Settings> first;
    for (std::size_t i = entry.size() > 1 ? 1 : 0; i < entry.size(); ++i) {
      const std::string own = i == 0 ? key : entry[i].get<std::string>();
      const bool is_off = config_.has(own) && (key == "sliding_window" || key.ends_with("softcap"));
      if ((config_[own].given() || is_off) && !first) first = config_[own];
    }
    return first;
  }

  /// Takes the family that the file names, or else the stated one.
  Json identify(const Settings& type, std::optional<Family> known, std::optional<Family> stated) {
    if (known && stated && known != stated) type.refuse(join({".family is ", name_of(*stated)}));
    if (!known && !stated) {
      type.refuse(
          "heed does not know that kind of model. If it computes as one that heed knows, give that as .family; "
          "or build the module, and heed::load it");
    }
    is_known_ = known.has_value();
    return description_of(family_ = known ? *known : *stated);
  }

  void open_gguf(std::optional<Family> stated, Json& description) {
    const Settings named = gguf_settings(function(), checkpoint(), "general.")["architecture"];
    description = identify(named, family_of_architecture(named.string()), stated);
    describe_as_gguf(family_, description);
    config_ = gguf_config(function(), checkpoint(), named.string(), description);
  }

  void open_config(std::optional<Family> stated, Json& description) {
    const std::filesystem::path& path = PrivateAccess::of(checkpoint()).config;
    const Settings file = Settings::read_if_there(path, function());
    const Settings type = file["model_type"];
    if (!type.given() && !stated) return;
    description = identify(type, type.string("") == "torch" ? std::nullopt : family_named(type.string("")), stated);
    whole_config_ = file;
    config_ = file["text_config"].is_object() ? file["text_config"] : file;
    if (std::error_code ignored; file.given() && exists(path.parent_path() / "adapter_config.json", ignored))
      fail(function(),
           {quote_path(path.parent_path() / "adapter_config.json"), " adds an adapter; merge it into the weights"});
    for (const char* tower : {"vision_tower", "vision_model", "visual", "multi_modal_projector"}) {
      if (file.given() && is_under(tower)) refuse("", {"is not part of the model's text, which alone heed knows"});
    }
    config_.forbid("attention_chunk_size per_layer_config kv_sharing_modes num_kv_shared_layers configuration_files");
    for (const Settings& off : config_.each("use_bidirectional_attention rope_interleaved rotary_value"))
      off.expect_value(false);
    config_["position_embedding_type"].expect({"absolute"});
    file["transformers_weights"].expect({"model.safetensors"});
    if (!description.contains("sliding_window") && config_["sliding_window"].given())
      config_["sliding_window"].refuse(
          "this family has no window, and transformers would apply it only in its caches; remove the key");
    if (!description.contains("softcap")) config_["attn_logit_softcapping"].expect_absent();
  }

  Family family_;
  bool is_known_ = false;  // The file names its family itself.
  Settings description_;
  Settings config_;
  Settings whole_config_;
};

}  // namespace heed::detail
