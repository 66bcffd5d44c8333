// New tensors: constant, counting or random.
#pragma once

#include <cstdint>
#include <utility>

#include "heed/ops/map.hpp"

namespace heed {
namespace detail {

/// Sets each element to a function of its index in row-major order, whatever the strides.
template <class T, class ValueAt>
struct Generator {
  ValueAt function;

  HEED_INLINE void operator()(const RowBlock& block) const {
    const MatrixRef to = block.arrays[0];
    const MatrixRef numbers = block.arrays[1];
    const ValueAt value_at = function;  // A copy that the stores below cannot alias.
    for (Index r = 0, columns = block.columns; r < block.rows; ++r) {
      T* row = to.as<T>() + r * to.row_stride;
      const Index first = block.offsets[1] + r * numbers.row_stride;
      Index j = 0;
      // Vectors convert 32-bit integers to floats, and not 64-bit ones.
      if (to.column_stride == 1 && numbers.column_stride == 1 && std::in_range<std::int32_t>(first + columns)) {
        for (; j + chunk_size <= columns; j += chunk_size) {
          for (std::int32_t i = 0; i < chunk_size; ++i)
            row[j + i] = static_cast<T>(value_at(static_cast<std::int32_t>(first + j) + i));
        }
      }
      for (; j < columns; ++j) row[j * to.column_stride] = static_cast<T>(value_at(first + j * numbers.column_stride));
    }
  }
};

template <class Out, class ValueAt>
void generate_into(const char* function, Context& context, Out& out, double cost, const ValueAt& value_at) {
  const WideView result = output_view<ScalarOf<Out>, rank_of<Out>, max_rank>(out);
  check_output(function, {"out", result}, result.extents, {});
  run_plain_loops({function, {result, numbering_of(result)}}, Generator<ScalarOf<Out>, ValueAt>{value_at}, context,
                  cost);
}

}  // namespace detail

template <Viewable Out>
void full_into(Out&& out, NumberFor<Out> value, const OptionalContext& context = {}) {
  detail::check_element_types<Out>();
  detail::generate_into("full", *context, out, 4, [value](auto /*index*/) { return value.value; });
}
/// One value in every element.
///
/// Use: auto ones = heed::full<float>({2, 3}, 1);
template <class T, int Rank>
[[nodiscard]] Tensor<T, Rank> full(const Extents<Rank>& extents, std::type_identity_t<PlainNumber<T>> value,
                                   const OptionalContext& context = {}) {
  auto out = detail::uninitialized<Tensor<T, Rank>>(extents);
  full_into(out, value, context);
  return out;
}
template <class T, std::size_t Rank>
[[nodiscard]] auto full(const ExtentList<Rank>& extents, std::type_identity_t<PlainNumber<T>> value,
                        const OptionalContext& context = {}) {
  return heed::full<T>(detail::extents_of(extents), value, context);
}

template <Viewable Out>
void arange_into(Out&& out, const OptionalContext& context = {}) {
  detail::check_element_types<Out>();
  const PlainNumber<detail::ScalarOf<Out>> last [[maybe_unused]] (detail::max(out.size() - 1, 0));
  detail::generate_into("arange", *context, out, 4, [](auto index) { return index; });
}
/// 0, 1, 2 and so on, in row-major order. It is an error if the type cannot hold the last.
///
/// Use: auto count = heed::arange<int>(10);
template <class T>
[[nodiscard]] Tensor<T, 1> arange(std::integral auto count, const OptionalContext& context = {}) {
  auto out = detail::uninitialized<Tensor<T, 1>>({detail::max(detail::to_index(count), 0)});
  arange_into(out, context);
  return out;
}

template <Viewable Out>
void randn_into(Out&& out, std::uint64_t seed, const OptionalContext& context = {}) {
  detail::check_floating<Out>();
  const std::uint64_t stream = detail::split_mix(seed, 0);
  const detail::Ziggurat& normal = detail::ziggurat();
  detail::generate_into("randn", *context, out, 32,
                        [stream, &normal](Index index) { return normal(detail::split_mix(stream, index)); });
}
/// Standard normal numbers. Each depends only on the seed and on its index in row-major order.
///
/// Use: auto noise = heed::randn<float>({2, 3}, 7);
template <class T, int Rank>
[[nodiscard]] Tensor<T, Rank> randn(const Extents<Rank>& extents, std::uint64_t seed,
                                    const OptionalContext& context = {}) {
  auto out = detail::uninitialized<Tensor<T, Rank>>(extents);
  randn_into(out, seed, context);
  return out;
}
template <class T, std::size_t Rank>
[[nodiscard]] auto randn(const ExtentList<Rank>& extents, std::uint64_t seed, const OptionalContext& context = {}) {
  return heed::randn<T>(detail::extents_of(extents), seed, context);
}

}  // namespace heed
