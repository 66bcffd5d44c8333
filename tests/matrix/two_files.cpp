// Compiled twice with different -march flags, once with SECOND defined. Each half uses and frees what the other made.
#include <heed/heed.hpp>

struct Things {
  heed::Context context{2};
  heed::Tensor<float, 2> x{heed::Extents<2>(40, 70)};
  heed::Linear<float> linear = heed::Linear<float>::random(70, 70, 1);
  heed::Parameters<float> parameters = heed::parameters(linear);
  heed::KvCache<Eigen::half> cache{{.heads = 1, .features = 70, .capacity = 64}};
};

Things* make_in_second();
bool use_in_second(Things* things);

namespace {

/// With x = 0, GELU gives 0, every row of y is the bias, and so is any mean of them.
bool use(Things* things) {
  const auto y = things->linear(heed::gelu(things->x), things->context);
  things->cache.append(y, y);
  const auto mean = heed::attention(y, things->cache, {.causal = true}, things->context);
  const bool right = std::abs(mean(39, 69) - things->parameters.at("bias").values[69]) < 1e-4F;
  things->parameters.clear();
  delete things;
  return right;
}

}  // namespace

#ifdef SECOND
Things* make_in_second() { return new Things; }
bool use_in_second(Things* things) { return use(things); }
#else
/// With an argument, nothing of the second file is called.
int main(int count, char** /*arguments*/) {
  return use(new Things) && (count > 1 || (use(make_in_second()) && use_in_second(new Things))) ? 0 : 1;
}
#endif
