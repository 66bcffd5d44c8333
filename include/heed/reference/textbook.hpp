// Attention as the paper writes it (Vaswani and others, 2017), in plain Eigen, to be read. A matrix has a row for each
// token, and any scalar type will do: long double, or Eigen's AutoDiffScalar.
#pragma once

#include <cmath>
#include <limits>

#include "heed/core/error.hpp"

namespace heed::detail {

/// a * b. Eigen's blocked product takes up to 256 KB of stack, which is four times what Emscripten gives a program.
auto product(const auto& a, const auto& b) {
#ifdef __EMSCRIPTEN__
  return a.lazyProduct(b);
#else
  return a * b;
#endif
}

}  // namespace heed::detail

namespace heed::reference {

/// A row for each token.
template <class T>
using Matrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic>;

/// The score of a key that a query may not see.
///
/// Use: m(0, 1) = heed::reference::hidden<float>();
template <class T>
T hidden() {
  return T(-std::numeric_limits<float>::infinity());
}

/// x W' + b, with W as PyTorch stores it: [outputs, inputs]. An empty bias is none.
///
/// Use: auto queries = heed::reference::project(m, m);
template <class X, class T = typename X::Scalar>
Matrix<T> project(const Eigen::MatrixBase<X>& x, const Matrix<typename X::Scalar>& weight,
                  const Eigen::Matrix<typename X::Scalar, Eigen::Dynamic, 1>& bias = {}) {
  if (x.cols() != weight.cols() || (bias.size() != 0 && bias.size() != weight.rows())) {
    detail::fail("reference::project", {"x has ", x.cols(), " features, the weight is ", weight.rows(), " x ",
                                        weight.cols(), " and the bias has ", bias.size(), "; they do not fit"});
  }
  Matrix<T> y = detail::product(x, weight.transpose());
  if (bias.size() != 0) y.rowwise() += bias.transpose();
  return y;
}

/// Q K' / sqrt(features): how well each key answers each query. The division keeps the variance at 1 for any width.
///
/// Use: auto scores = heed::reference::scaled_dot_product(m, m);
template <class Q, class K, class T = typename Q::Scalar>
Matrix<T> scaled_dot_product(const Eigen::MatrixBase<Q>& q, const Eigen::MatrixBase<K>& k) {
  using std::sqrt;
  if (k.cols() != q.cols()) {
    detail::fail("reference::scaled_dot_product", {"k has ", k.cols(), " features, but q has ", q.cols()});
  }
  const Matrix<T> dots = detail::product(q, k.transpose());
  return dots / T(sqrt(T(static_cast<float>(q.cols()))));
}

/// Hides from query i the keys after position i + offset.
///
/// Use: m = heed::reference::causal_mask(m);
template <class T>
Matrix<T> causal_mask(Matrix<T> scores, Index offset = 0) {
  for (Index j = 0; j < scores.cols(); ++j) {
    for (Index i = 0; i < scores.rows() && i + offset < j; ++i) scores(i, j) = hidden<T>();
  }
  return scores;
}

/// Turns each row into weights that sum to 1. A hidden key gets exactly 0, and a row with none visible is all zeros.
///
/// Use: auto weights = heed::reference::softmax(m);
template <class T>
Matrix<T> softmax(const Matrix<T>& scores) {
  using std::exp;
  Matrix<T> weights = Matrix<T>::Zero(scores.rows(), scores.cols());
  for (Index i = 0; i < scores.rows(); ++i) {
    T top = hidden<T>();  // Subtracting the largest score changes no weight, and keeps exp from overflowing.
    for (const T& score : scores.row(i)) top = score > top ? score : top;
    T sum(0);
    for (Index j = 0; j < scores.cols(); ++j) {
      if (scores(i, j) != hidden<T>()) sum += weights(i, j) = exp(scores(i, j) - top);
    }
    for (Index j = 0; j < scores.cols(); ++j) {
      if (scores(i, j) != hidden<T>()) weights(i, j) /= sum;
    }
  }
  return weights;
}

/// The four projections of a layer, each [outputs, inputs], with optional biases.
template <class T>
struct Projections {
  Matrix<T> query;                                    // makes Q from x
  Matrix<T> key;                                      // K from the memory
  Matrix<T> value;                                    // V from the memory
  Matrix<T> output;                                   // the result from the heads
  Eigen::Matrix<T, Eigen::Dynamic, 1> query_bias{};   // added to Q
  Eigen::Matrix<T, Eigen::Dynamic, 1> key_bias{};     // to K
  Eigen::Matrix<T, Eigen::Dynamic, 1> value_bias{};   // to V
  Eigen::Matrix<T, Eigen::Dynamic, 1> output_bias{};  // to the result
};

/// Each head attends with its own columns of Q, K and V, and the output projection mixes what they found. `memory`
/// gives the keys and values; for self-attention it is `x` again.
///
/// Use: auto y = heed::reference::multi_head_attention(m, m, {m, m, m, m}, 4);
template <class X, class Memory, class T = typename X::Scalar>
Matrix<T> multi_head_attention(const Eigen::MatrixBase<X>& x, const Eigen::MatrixBase<Memory>& memory,
                               const Projections<typename X::Scalar>& w, Index heads, bool causal = false) {
  const Matrix<T> q = project(x, w.query, w.query_bias);
  const Matrix<T> k = project(memory, w.key, w.key_bias);
  const Matrix<T> v = project(memory, w.value, w.value_bias);
  if (heads < 1 || q.cols() != k.cols() || q.cols() % heads != 0 || v.cols() % heads != 0) {
    detail::fail("reference::multi_head_attention", {"widths of ", q.cols(), ", ", k.cols(), " and ", v.cols(),
                                                     " for q, k and v do not make ", heads, " heads"});
  }
  if (causal && q.rows() != k.rows()) {
    detail::fail("reference::multi_head_attention",
                 {"causal needs as many keys as queries, but there are ", k.rows(), " and ", q.rows()});
  }
  const Index width = q.cols() / heads;
  const Index value_width = v.cols() / heads;
  Matrix<T> found(q.rows(), v.cols());
  for (Index h = 0; h < heads; ++h) {
    Matrix<T> scores = scaled_dot_product(q.middleCols(h * width, width), k.middleCols(h * width, width));
    if (causal) scores = causal_mask(scores);
    found.middleCols(h * value_width, value_width) =
        detail::product(softmax(scores), v.middleCols(h * value_width, value_width));
  }
  return project(found, w.output, w.output_bias);
}

}  // namespace heed::reference
