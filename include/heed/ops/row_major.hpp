// For the kernels that move or sum whole rows, and would touch a cache line for each element of a column-major one.
#pragma once

#include "heed/engine/copies.hpp"

namespace heed::detail {

/// An array, or if its rows are not contiguous and the context can spare the scratch, a stand-in whose rows are.
/// S is the compute type.
template <class S>
class RowMajor {
 public:
  RowMajor(const char* function, const AnyView& array, Context& context)
      : function_(function),
        given_(array),
        context_(context),
        view_(array),
        stands_in_(array.strides[3] != 1 && array.extents[3] > 1 && array.size() >= least_bulk_copy &&
                   can_spare(function, context, bytes(), 1)),
        memory_(take_scratch(function, context, stands_in_ ? bytes() : 0)) {
    if (!stands_in_) return;
    view_.data = memory_.data();
    view_.strides = row_major_strides(array.extents);
  }

  const AnyView& view() const { return view_; }

  /// Copies an input in, and returns `view()`.
  const AnyView& read() const {
    if (stands_in_) copy(given_, view_);
    return view_;
  }

  /// Copies an output to its place.
  void write() const {
    if (stands_in_) copy(view_, given_);
  }

 private:
  Index bytes() const { return given_.size() * element_size(given_.type); }
  void copy(const AnyView& from, const AnyView& to) const {
    if (from.type != element_of<S>) return copy_tensor(function_, WideView(from), WideView(to), context_);
    copy_floats<S>(function_, WideView(from), WideView(to), context_);
  }

  const char* function_;
  AnyView given_;
  Context& context_;
  AnyView view_;
  bool stands_in_;
  ScratchFrame memory_;
};

}  // namespace heed::detail
