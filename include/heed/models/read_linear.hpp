// Builds a Linear from a checkpoint, a few rows at a time, so that no second copy of a large weight is ever in memory.
#pragma once

#include <string>

#include "heed/io/prefix_reader.hpp"
#include "heed/nn/linear.hpp"

namespace heed::detail {

/// Moves rows of ggml's blocks into ours, from row `first` on, with their scales and integers as they are.
template <class Format>
void copy_blocks(const PrefixReader& reader, const std::string& name, const StoredArray& rows, Index first,
                 const StoredBlocks<Format>& to) {
  Buffer<std::byte> stored(rows.bytes());
  rows.file->read(rows.offset, stored.size(), stored.data());
  EncodedBlock block{stored.data()};
  for (Index row = first; row < first + rows.shape[0]; ++row) {
    for (Index k = 0; k < to.inputs; k += block_terms, block.bytes += rows.encoding->bytes) {
      if (!std::isfinite(block.scale(0)))
        reader.refuse(name, {"has a scale of ", double{block.scale(0)}, " at ", Extents<2>(row, k)});
      std::int8_t integers[block_terms];
      for (int i = 0; i < block_terms; ++i) integers[i] = static_cast<std::int8_t>(rows.encoding->integer(block, i));
      to.strip_of(row)[k / block_terms].write(row % block_columns, block.half(0), integers);
    }
  }
}

/// `values` has room for the rows.
template <class T>
void write_rows(const PrefixReader& reader, const std::string& name, const StoredArray& rows, Index first,
                LinearParts<T>& parts, const View<WeightOf<T>, 2>& values, Context& context) {
  if constexpr (std::is_same_v<T, Q8> || std::is_same_v<T, Q4>) {
    const Encoding* stored = rows.encoding;
    if (stored != nullptr && stored->integer != nullptr && stored->integer_bits <= WeightBlock<T>::bits)
      return copy_blocks(reader, name, rows, first, parts.stored_weight());
    // Steps of 8 bits are lost in those of any of ggml's blocks, but steps of 4 would add an error as large as theirs.
    if (std::is_same_v<T, Q4> && stored != nullptr && stored->values > 1)
      reader.refuse(name,
                    {"is ", stored->name, ", which Q4 would round a second time, to a worse model; load it as Q8"});
  }
  rows.read_elements(reader.function(), reader.label(name), values.data(), values.size());
  parts.write_rows(reader.function(), reader.label(name), values, first, context);
}

/// With no bias, from all or some rows of the tensor `name`.
template <class T>
Linear<T> read_linear(const PrefixReader& reader, const std::string& name, const StoredArray& array, Context& context) {
  const Index outputs = array.shape[0];
  const Index inputs = array.shape[1];
  // An empty weight takes no bytes, so a tiny file could ask for any amount of memory.
  if (min(outputs, inputs) == 0 && max(outputs, inputs) > 1 << 16)
    reader.refuse(name, {"is ", Extents<2>(outputs, inputs), ", so it has no weights"});
  auto parts = LinearParts<T>::allocate({outputs, inputs}, outputs);
  const Index step = round_up(ceil_div(Index{1} << 17, max(inputs, 1)), block_columns) * context.threads();
  auto piece = uninitialized<Tensor<WeightOf<T>, 2>>({min(step, outputs), inputs});
  for (Index first = 0; first < outputs && inputs > 0; first += step) {
    const Index count = min(step, outputs - first);
    write_rows(reader, name, array.rows(first, count), first, parts, piece.slice(0, 0, count), context);
  }
  return PrivateAccess::make<Linear<T>>(std::move(parts));
}

/// Either extent of `expected`, [outputs, inputs], may be PrefixReader::any.
template <class T>
Linear<T> read_weight(PrefixReader& reader, const std::string& name, const Extents<2>& expected, Context& context) {
  return read_linear<T>(reader, name, reader.find(name, expected), context);
}

/// The `weight` and perhaps the `bias` of a module, whose name is empty or ends in a dot.
template <class T>
Linear<T> read_module(PrefixReader& reader, const std::string& module, const Extents<2>& expected, bool with_bias,
                      Context& context) {
  Linear<T> linear = read_weight<T>(reader, module + "weight", expected, context);
  if (with_bias) linear.set_bias(reader.read<ComputeType<T>, 1>(module + "bias", {linear.outputs()}));
  return linear;
}

}  // namespace heed::detail
