// An optimiser's state in a checkpoint. A parameter's name is followed by PyTorch's for each part of its state:
// .exp_avg and .exp_avg_sq have its shape, and .step is one int64. So is `count`, the number of parameters. Weights of
// 16 bits also have .master, their values before rounding.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "heed/io/module.hpp"
#include "heed/io/prefix_reader.hpp"
#include "heed/train/adamw.hpp"

namespace heed {
namespace detail {

template <class S>
Parameter<S> read_parameter(PrefixReader& reader, const std::string& name, const std::vector<Index>& shape) {
  Parameter<S> parameter(read_flat<S>(reader, name, shape));
  parameter.shape = shape;
  return parameter;
}

}  // namespace detail

/// Adds an optimiser's moments and step counts to a file. Its options are not saved.
///
/// Use: heed::add_optimiser(writer, optimiser);
template <class = void>
void add_optimiser(SafetensorsWriter& writer, const AdamW& optimiser, const std::string& prefix = "optimiser") {
  const auto add = [&]<class S>(const detail::AdamState<S>& state) {
    for (const auto& [name, moments] : state) {
      const std::string start = detail::with_dot(prefix) + name;
      add_parameters<S>(writer, {{start + ".exp_avg", moments.mean}, {start + ".exp_avg_sq", moments.mean_square}});
      if (moments.master.values.size() > 0) add_parameters<S>(writer, {{start + ".master", moments.master}});
      writer.add(start + ".step", Tensor<std::int64_t, 1>({1}, {moments.steps}));
    }
  };
  const auto& states = detail::PrivateAccess::of(optimiser);
  states.guard.check("AdamW");
  const auto& [floats, doubles] = states.by_type;
  const auto undo = detail::all_or_none_added(writer);
  writer.add(detail::with_dot(prefix) + "count",
             Tensor<std::int64_t, 1>({1}, {std::ssize(floats) + std::ssize(doubles)}));
  add(floats);
  add(doubles);
}

/// Reads what `add_optimiser` wrote. With the same options and weights, training resumes with the same bits.
///
/// Use: optimiser = heed::load_adamw(file, {.rate = 1e-4});
template <class = void>
[[nodiscard]] AdamW load_adamw(const Checkpoint& checkpoint, const AdamWOptions& options,
                               const std::string& prefix = "optimiser") {
  AdamW optimiser(options);
  detail::PrefixReader reader("load_adamw", checkpoint, prefix);
  const auto read = [&]<class S>(detail::AdamState<S>& state, const std::string& name) {
    const std::vector<Index> shape = checkpoint.shape(reader.prefix() + name + ".exp_avg");
    const auto steps = checkpoint.read<std::int64_t, 1>(reader.prefix() + name + ".step");
    if (steps.size() != 1 || steps(0) < 0 || steps(0) > std::int64_t{1} << 53)
      reader.refuse(name + ".step", {"must be one count of steps"});
    reader.ignore(name + ".step");
    const auto part = [&](const char* suffix) { return detail::read_parameter<S>(reader, name + suffix, shape); };
    state.emplace(name, detail::AdamMoments<S>{part(".exp_avg"), part(".exp_avg_sq"), steps(0),
                                               reader.has(name + ".master") ? part(".master") : Parameter<S>(), true});
  };
  auto& states = detail::PrivateAccess::of(optimiser);
  auto& [floats, doubles] = states.by_type;
  constexpr std::string_view ending = ".exp_avg";
  for (const std::string& tensor : reader.names()) {
    if (!tensor.ends_with(ending)) continue;
    const std::string name = tensor.substr(0, tensor.size() - ending.size());
    checkpoint.dtype(reader.prefix() + tensor) == "F64" ? read(doubles, name) : read(floats, name);
  }
  if (!reader.has("count")) reader.refuse("", {"is not the prefix of an optimiser's state", reader.hint("")});
  const auto count = checkpoint.read<std::int64_t, 1>(reader.prefix() + "count");
  const Index found = std::ssize(floats) + std::ssize(doubles);
  if (count.size() != 1 || count(0) != found)
    reader.refuse("count", {"does not match the ", found, " parameters that are there"});
  reader.ignore("count");
  states.awaits_resuming = found > 0;
  reader.check_all_used();
  return optimiser;
}

}  // namespace heed
