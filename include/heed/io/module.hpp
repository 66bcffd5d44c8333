// Any module's parameters, to and from a safetensors file.
#pragma once

#include "heed/io/safetensors.hpp"
#include "heed/nn/parameters.hpp"

namespace heed {

/// Adds parameters under their own names. Those of an attention layer fit a module with q_proj, k_proj,
/// v_proj and out_proj, and `load_multi_head_attention` reads them back.
///
/// Use: heed::add_parameters(writer, heed::parameters(block, "layers.0."));
template <class T>
void add_parameters(SafetensorsWriter& writer, const Parameters<T>& values) {
  const auto undo = detail::all_or_none_added(writer);
  for (const auto& [name, parameter] : values) {
    parameter.shape.size() == 1   ? writer.add(name, parameter.template view<1>())
    : parameter.shape.size() == 3 ? writer.add(name, parameter.template view<3>())
                                  : writer.add(name, parameter.template view<2>());
  }
}

}  // namespace heed
