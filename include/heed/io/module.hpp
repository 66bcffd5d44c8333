// Any module's parameters, to and from a safetensors file.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "heed/io/prefix_reader.hpp"
#include "heed/io/saved_settings.hpp"
#include "heed/nn/parameters.hpp"

namespace heed {
namespace detail {

/// Calls `use(extents)` with a shape as Extents of its own rank.
template <int Rank = 0, class Use>
void with_extents(const char* function, const std::vector<Index>& shape, const Use& use) {
  if constexpr (Rank > max_rank) {
    fail(function, {"a parameter has at most ", max_rank, " axes, but one is ", shape});
  } else if (std::ssize(shape) != Rank) {
    with_extents<Rank + 1>(function, shape, use);
  } else {
    Extents<Rank> extents;
    for (int axis = 0; axis < Rank; ++axis) extents[axis] = shape[to_size(axis)];
    use(extents);
  }
}

/// The elements of a tensor of this shape, in row-major order.
template <class T>
Tensor<T, 1> read_flat(PrefixReader& reader, const std::string& name, const std::vector<Index>& shape) {
  StoredArray array = reader.find(name, shape);
  array.shape = {checked_size(reader.function(), shape)};
  return array.read<T, 1>(reader.function(), reader.label(name));
}

}  // namespace detail

/// Adds parameters under their own names, with their layers' settings. Those of an attention layer fit a module with
/// q_proj, k_proj, v_proj and out_proj, and `load_multi_head_attention` reads them back.
///
/// Use: heed::add_parameters(writer, heed::parameters(block, "layers.0."));
template <class T>
void add_parameters(SafetensorsWriter& writer, const Parameters<T>& values) {
  const auto undo = detail::all_or_none_added(writer);
  for (const auto& entry : values) {
    detail::with_extents("add_parameters", entry.second.shape, [&]<int Rank>(const Extents<Rank>&) {
      writer.add(entry.first, entry.second.template view<Rank>());
    });
    detail::add_settings(writer, entry.first, entry.second.settings);
  }
}

/// Writes a module's parameters and its layers' settings as a safetensors file. Each parameter is in the type that it
/// is stored in, or float if that is quantised. A dot joins a prefix to their names. A failure leaves an old file
/// whole.
///
/// Use: heed::save("block.safetensors", block);
template <Module M>
void save(const std::filesystem::path& path, const M& module, const std::string& prefix = "") {
  SafetensorsWriter writer;
  const auto add = [&](const std::string& name, const auto& stored, const auto& settings) {
    const auto matrix = detail::matrix_of(stored);
    detail::with_extents("save", stored.shape.list(),
                         [&](const auto& extents) { writer.add(name, matrix.reshape(extents)); });
    detail::add_settings(writer, name, settings);
  };
  detail::for_each_parameter(module, detail::with_dot(prefix), detail::WithSettings{add});
  writer.write(path);
}

/// What `load` checks.
struct LoadOptions {
  bool weights_only = false;  // Take the weights even if they were saved with other settings, such as another Rope.
};

/// Replaces a module's parameters with the tensors of the same names under `prefix`. If it fails, nothing is changed.
///
/// Errors: a parameter with no tensor, or with one of another shape; a tensor under the prefix with no parameter; a
/// layer that was saved with other settings, such as another number of heads.
///
/// Use: heed::load(block, file, "layers.0");
template <Module M>
void load(M& module, const Checkpoint& checkpoint, const std::string& prefix = "", const LoadOptions& options = {}) {
  static_assert(!std::is_const_v<M>, "heed::load: the module is const");
  detail::PrefixReader reader("load", checkpoint, prefix);
  detail::PendingWrites writes("load");
  detail::ModuleSettings settings;
  const auto read = [&]<class Stored>(const std::string& name, const Stored& stored, const auto& carried) {
    settings.add(reader.prefix() + name, carried);
    auto matrix = detail::read_flat<typename Stored::Value>(reader, name, stored.shape.list())
                      .reshape(stored.rows, stored.columns());
    writes.add(reader.label(name), stored, [kept = std::move(matrix)] { return kept.view(); });
  };
  detail::for_each_parameter(module, "", detail::WithSettings{read});
  reader.check_all_used();
  if (!options.weights_only) settings.check_against("load", checkpoint);
  writes.commit();
}

}  // namespace heed
