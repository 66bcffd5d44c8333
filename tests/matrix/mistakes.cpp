// Each value of MISTAKE must fail to compile, briefly, with the words in its comment. For a deleted function they are
// on the line that the compiler shows.
#include <heed/heed.hpp>

void mistake() {
  const auto layer = heed::MultiHeadAttention<float>::random(4, {.heads = 1}, 1);
  const heed::Tensor<float, 4> q;
#if MISTAKE == 1  // q must be float, double
  const heed::Tensor<int, 4> x;
  (void)heed::attention(x, x, x);
#elif MISTAKE == 2   // see split_heads
  const heed::Tensor<float, 3> x;
  (void)heed::attention(x, x, x);
#elif MISTAKE == 3   // of q's type or a narrower
  (void)heed::attention(q, heed::Tensor<double, 4>(), q);
#elif MISTAKE == 4   // double for a layer of double
  (void)layer(Eigen::MatrixXd());
#elif MISTAKE == 5   // x must be [width], [tokens, width] or
  (void)layer(q);
#elif MISTAKE == 6   // the output is read-only
  heed::attention_into(q, q, q, q);
#elif MISTAKE == 7   // assignment needs a writable view
  q[0] = q[1];
#elif MISTAKE == 8   // convert one, as in heed::Tensor<float, 2>(x)
  (void)(q + heed::Tensor<double, 1>());
#elif MISTAKE == 9   // convert one, as in heed::Tensor<float, 2>(x)
  (void)heed::where(q > 0, q, heed::Tensor<int, 1>());
#elif MISTAKE == 10  // convert, as in heed::Tensor<float, 2>(x)
  (void)heed::exp(heed::Tensor<int, 1>());
#elif MISTAKE == 11  // write v.transpose() for the rows
  (void)(q + Eigen::VectorXf());
#elif MISTAKE == 12  // a quotient of integers is a double
  heed::Tensor<int, 1> x;
  x /= 2;
#elif MISTAKE == 13  // write v.transpose()
  (void)heed::all_close(Eigen::MatrixXf(), Eigen::VectorXf());
#elif MISTAKE == 14  // a sum of bools is a bool
  (void)((q > 0) + 1);
#elif MISTAKE == 15  // write Linear<T>::random(inputs, outputs, seed)
  (void)heed::Linear<float>(16, 24);
#elif MISTAKE == 16  // write MultiHeadAttention<T>::random(
  (void)heed::MultiHeadAttention<float>(16, {.heads = 4});
#elif MISTAKE == 17  // write heed::matmul(a, b) for the product
  (void)(Eigen::MatrixXf() * heed::Tensor<float, 2>());
#elif MISTAKE == 18  // write heed::matmul(a, b) for the product
  (void)(heed::Tensor<float, 2>() * Eigen::MatrixXf());
#elif MISTAKE == 19  // as in x.transpose(-2, -1)
  (void)q.transpose();
#elif MISTAKE == 20  // write Tensor({extents}, {values})
  const heed::Tensor<float, 2> x{{1, 2}, {3, 4}};
#elif MISTAKE == 21  // write Tensor({n}) for n zeros
  const heed::Tensor<int, 1> ids{5};
#elif MISTAKE == 22  // name the Parameters first
  (void)heed::parameters(layer).at("q_proj.weight").view<2>();
#elif MISTAKE == 23  // name the Tensor first
  (void)(q * 2)[0];
#elif MISTAKE == 24  // could be one token or many
  const Eigen::VectorXf v;
  (void)heed::attention(v, v, v);
#elif MISTAKE == 25  // GatedDeltaNet has no derivative
  (void)[](const heed::GatedDeltaNet<float>& delta) { return heed::forward(delta, heed::Tensor<float, 2>()); };
#elif MISTAKE == 26  // linear_attention has no derivative
  heed::DeltaNetCache<float> state;
  (void)heed::value_and_grad(
      layer, [&](const auto& x) { return heed::sum(heed::linear_attention(x, x, x, state)); }, q);
#elif MISTAKE == 27  // reduce it with heed::mean or heed::sum
  (void)heed::value_and_grad(
      layer, [](const auto& x) { return x * 2; }, q);
#elif MISTAKE == 28  // keep the state in a named DeltaNetCache
  heed::Tensor<float, 4> state;
  (void)heed::apply([&](const auto& x) { return heed::linear_attention(x, x, x, state); }, q);
#elif MISTAKE == 29  // keep the state in a named DeltaNetCache
  (void)heed::apply([&](const auto& x) { return heed::linear_attention(x, x, x, heed::DeltaNetCache<float>{q}); }, q);
#endif
}
