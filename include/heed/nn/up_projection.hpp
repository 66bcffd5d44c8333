// The up-projection of latent attention, which makes each head's keys and values from a latent.
#pragma once

#include "heed/cache/storable.hpp"
#include "heed/nn/linear.hpp"

namespace heed::detail {

/// It is kept as a matrix for each head's keys and one for its values, each ready for the product that decode needs.
template <class T>
class UpProjection {
  using S = ComputeType<T>;

  /// The keys' part is multiplied from both sides, and quantised blocks run along one.
  using KeyStorage = std::conditional_t<is_quantised<T>, Eigen::half, T>;

 public:
  /// `weight` is [heads x (features + value_features), latent], with each head's keys and then its values.
  template <class From>
  UpProjection(const char* function, const View<From, 2>& weight, Index head_count, Index key_features,
               Context& context)
      : heads(head_count),
        features(key_features),
        value_features(weight.extent(0) / heads - features),
        latent(weight.extent(1)),
        keys_(LinearParts<KeyStorage>::allocate({heads * padded(latent), features})),
        values_(LinearParts<T>::allocate({heads * padded(value_features), latent})) {
    stored().check(function, "the up-projection", weight, 0, context);
    stored().write(function, weight, 0, context);
  }

  /// Shows the whole as the one matrix that it was given as. StoredParameter says what each member does.
  struct Stored {
    using Value = WeightOf<T>;
    static constexpr bool has_gradient = !is_quantised<T>;

    const UpProjection& up;
    Index rows;
    ParameterShape shape;
    Identity* identity;

    Index columns() const { return up.latent; }

    template <class To>
    void read_into(const View<To, 2>& matrix) const {
      up.for_each_part(matrix, [](const auto& stored, const auto& part, Index first) {
        for (Index row = 0; row < part.extent(0); ++row) stored.read_row(first + row, part[row]);
      });
    }

    template <class From>
    void check(const char* function, std::string_view name, const View<From, 2>& matrix, Index first,
               Context& context) const {
      up.values_.stored_weight().check(function, name, matrix, first, context);
      if constexpr (is_quantised<T>)
        check_storable<S>(function, "the up-projection", matrix, element_of<KeyStorage>, context);
    }

    template <class From>
    void write(const char* function, const View<From, 2>& matrix, Index /*first*/, Context& context) const {
      up.for_each_part(matrix, [&](const auto& stored, const auto& part, Index first) {
        stored.write(function, part, first, context);
      });
    }
  };

  Stored stored() const {
    const Index rows = heads * (features + value_features);
    return {*this, rows, Extents<2>(rows, latent), values_.stored_weight().identity};
  }

  // The operands of the products are [heads, 1, tokens, width].

  /// Takes queries into the latent's space, where they have the same dot products with the latents as with the keys.
  void absorb_into_queries(const char* function, const GemmOperand& q, const GemmOperand& out, Context& context) const {
    const FullPrecisionScope scope(context, key_precision());
    run_gemm<KeyStorage>(
        {.function = function, .a = q, .c = out, .packed_b = keys_.packed.data(), .batches = {heads, 1}}, context);
  }

  void make_keys(const char* function, const GemmOperand& latents, const GemmOperand& out, Context& context) const {
    const auto strips = keys_.stored_weight().strips;
    const Index each = strips.extent(0) / heads;
    const View<const KeyStorage, 4> by_head(
        strips.data(), {heads, each, strips.extent(1), features},
        {each * strips.strides()[0], strips.strides()[0], strips.strides()[1], strips.strides()[2]});
    const FullPrecisionScope scope(context, key_precision());
    run_gemm<S>({.function = function, .a = latents, .b = {by_head}, .c = out, .batches = {heads, 1}}, context);
  }

  void make_values(const char* function, const GemmOperand& latents, const GemmOperand& out, Context& context) const {
    run_gemm<T>(
        {.function = function, .a = latents, .c = out, .packed_b = values_.packed.data(), .batches = {heads, 1}},
        context);
  }

  Index heads;
  Index features;  // of a key, without its rotary part
  Index value_features;
  Index latent;

 private:
  /// A quantised layer's bits do not depend on the size of a call, so its half weights are not rounded by size.
  static Precision key_precision() { return is_quantised<T> ? Precision::full() : Precision(); }

  /// A head's matrix starts at a whole panel, as a batch of prepacked products needs.
  static Index padded(Index outputs) { return round_up(outputs, packed_multiple<S>); }

  /// Calls `visit(stored weight, its part of the matrix, the part's first row in it)`.
  template <class E, class Visit>
  void for_each_part(const View<E, 2>& matrix, const Visit& visit) const {
    for (Index head = 0, row = 0; head < heads; ++head, row += features + value_features) {
      visit(keys_.stored_weight(), matrix.slice(0, row, row + features).permute(1, 0), head * padded(latent));
      visit(values_.stored_weight(), matrix.slice(0, row + features, row + features + value_features),
            head * padded(value_features));
    }
  }

  LinearParts<KeyStorage> keys_;  // transposed: from a head's features to the latent
  LinearParts<T> values_;
};

}  // namespace heed::detail
