// heed behind a C interface, so that compare/ can time it in one process with its peers, on the same arrays.
// Each maker returns a job that borrows its arrays. The caller passes valid shapes.
#include <functional>
#include <memory>

#include "call.hpp"

namespace {

using heed::Index;
using Job = std::function<void(heed::Context&)>;

template <class T>
heed::View<T, 4> heads(T* data, const Index* layout) {
  return {data, {layout[0], layout[1], layout[2], layout[3]}, {layout[4], layout[5], layout[6], layout[7]}};
}

template <class Kv>
Job* attention_job(const bench::Workload& w, float* const* arrays, const Index* layouts) {
  const auto kv = [&](Index i) { return heads(reinterpret_cast<const Kv*>(arrays[i]), layouts + 8 * i); };
  return new Job(
      [q = heads(arrays[0], layouts), k = kv(1), v = kv(2), out = heads(arrays[3], layouts + 24),
       options = w.options()](heed::Context& context) { heed::attention_into(out, q, k, v, options, context); });
}

heed::Linear<float> linear_from(const float* weight, const float* bias, Index inputs, Index outputs) {
  return {heed::View<const float, 2>(weight, {outputs, inputs}), heed::View<const float, 1>(bias, {outputs})};
}

template <class Format>
Job* quantised_job(float* const* arrays, Index rows, Index inputs, Index outputs) {
  return new Job([linear = heed::Linear<Format>(heed::View<float, 2>(arrays[1], {outputs, inputs})),
                  x = heed::View<float, 2>(arrays[0], {rows, inputs}),
                  out = heed::View<float, 2>(arrays[2], {rows, outputs})](heed::Context& context) {
    linear.apply_into(out, x, context);
  });
}

}  // namespace

extern "C" {

const char* heed_isa() { return heed::active_isa().data(); }
heed::Context* heed_context(Index threads, Index fast) {
  return new heed::Context(threads, fast != 0 ? heed::Precision::fast() : heed::Precision::full());
}
void heed_run(Job* job, heed::Context* context) { (*job)(*context); }
void heed_free(Job* job) { delete job; }
double heed_peak(heed::Context* context, double duration) { return bench::measure_peak(*context, duration); }
double heed_bandwidth(heed::Context* context, const float* data, Index count) {
  return bench::measure_bandwidth(*context, data, count).best;
}

/// Row `index` of the suite as batch, heads, kv_heads, queries, keys, features, causal, window, half, query gain, and
/// then any key lengths. Returns its name, or null past the end.
const char* heed_suite_row(std::size_t index, Index* numbers) {
  if (index >= bench::suite().size()) return nullptr;
  const bench::Workload& w = bench::suite()[index];
  const std::array<Index, 10> fields{
      w.batch,    w.heads,          w.kv_heads, w.queries,      w.keys,
      w.features, w.causal ? 1 : 0, w.window,   w.half ? 1 : 0, static_cast<Index>(w.query_gain)};
  std::copy(w.key_lengths.begin(), w.key_lengths.end(), std::copy(fields.begin(), fields.end(), numbers));
  return w.name.c_str();
}

/// `arrays` are q, k, v and out; `layouts` has the four extents and four strides of each.
Job* heed_attention(float* const* arrays, const Index* layouts, Index causal, Index window, Index half,
                    const Index* lengths) {
  bench::Workload w{.causal = causal != 0, .window = window};
  if (lengths != nullptr) w.key_lengths.assign(lengths, lengths + layouts[0]);
  return half != 0 ? attention_job<Eigen::half>(w, arrays, layouts) : attention_job<float>(w, arrays, layouts);
}

/// Forward and backward. `arrays` are q, k, v and grad_out, and then the three gradients, which `heed_run` writes only
/// the first time: that is for checking, and copying them is no part of the job.
Job* heed_training(float* const* arrays, Index batch, Index head_count, Index tokens, Index features, Index causal) {
  std::array<heed::View<float, 4>, 7> x;
  for (std::size_t i = 0; i < x.size(); ++i) x[i] = {arrays[i], {batch, head_count, tokens, features}};
  return new Job([x, options = heed::AttentionOptions{.causal = causal != 0}, state = heed::AttentionState<float>(),
                  found = heed::AttentionGradients<float>()](heed::Context& context) mutable {
    const bool first = found.q.size() == 0;
    heed::attention_forward_into(state, x[0], x[1], x[2], options, context);
    heed::attention_backward_into(found, x[3], x[0], x[1], x[2], state, options, context);
    if (!first) return;
    std::copy(found.q.begin(), found.q.end(), x[4].data());
    std::copy(found.k.begin(), found.k.end(), x[5].data());
    std::copy(found.v.begin(), found.v.end(), x[6].data());
  });
}

/// `arrays` are x, the weight, the bias and out.
Job* heed_linear(float* const* arrays, Index rows, Index inputs, Index outputs) {
  return new Job([linear = linear_from(arrays[1], arrays[2], inputs, outputs),
                  x = heed::View<float, 2>(arrays[0], {rows, inputs}),
                  out = heed::View<float, 2>(arrays[3], {rows, outputs})](heed::Context& context) {
    linear.apply_into(out, x, context);
  });
}

/// `arrays` are x, the weight and out.
Job* heed_quantised(float* const* arrays, Index rows, Index inputs, Index outputs, Index bits) {
  return (bits == 8 ? quantised_job<heed::Q8> : quantised_job<heed::Q4>)(arrays, rows, inputs, outputs);
}
}
