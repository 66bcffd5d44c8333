// Real-time calls run on a small stack, and ask nothing of the system.
#include "support/real_time.hpp"
#include "support/support.hpp"

#if defined(__linux__) && defined(__GLIBC__)
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace heed::test {
namespace {

/// A layer and a cache, reserved, with steps that roll over many pages and roll back, reorder and clear.
template <class Storage>
struct Stream {
  MultiHeadAttention<float> layer = MultiHeadAttention<float>::random(
      32, {.heads = 4, .kv_heads = 2, .rope = Rope(8, Pairing::half_split), .qk_norm = QkNorm::rms(1e-6)}, 1);
  KvCache<Storage> cache;
  Context context;
  Eigen::MatrixXf tokens = Eigen::MatrixXf::Random(40, 32);
  Eigen::MatrixXf outputs{40, 32};
  Eigen::Matrix<float, 2, 32> fixed = tokens.topRows(2);

  explicit Stream(CacheOptions options) : cache(layer.make_cache<Storage>((options.batch = 2, options))) {
    layer.reserve(context, cache, 20);
  }

  void run() {
    for (Index step = 0; step < 700; ++step) {
      const Index count = step % 50 == 0 ? 20 : 2;
      layer.apply_into(outputs.topRows(count + 1), tokens.topRows(count + 1), cache,
                       {.causal = true, .query_lengths = Lengths::packed({0, count, count + 1})}, context);
      layer.apply_into(outputs.bottomRows<2>(), fixed, cache, {.query_lengths = Lengths::packed({0, 1, 2})}, context);
      cache.truncate_sequence(0, cache.length(0) - 1);
      if (step % 90 == 0) cache.reorder({1, 1});
      if (step == 100) cache.clear_sequence(1);
    }
  }
};

/// Exits with 0 if the steps run on a 128 KiB stack, under a filter that kills the process for any system call but
/// exit.
[[noreturn]] void run_confined(std::function<void()> steps) {
  const auto confined = [](void* argument) -> void* {
    sock_filter rules[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                           BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 0, 1),
                           BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
                           BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS)};
    const sock_fprog filter{4, rules};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) != 0)
      _exit(2);
    (*static_cast<std::function<void()>*>(argument))();
    _exit(0);
  };
  pthread_attr_t attributes;
  pthread_t thread{};
  pthread_attr_init(&attributes);
  if (pthread_attr_setstacksize(&attributes, std::size_t{128} * 1024) == 0 &&
      pthread_create(&thread, &attributes, confined, &steps) == 0)
    pthread_join(thread, nullptr);
  _exit(3);
}

template <class Storage>
void check_stream(const CacheOptions& options) {
  Stream<Storage> stream(options);
  EXPECT_EXIT(run_confined([&] { stream.run(); }), ::testing::ExitedWithCode(0), "");
  EXPECT_EQ(allocations_in([&] { stream.run(); }), 0);
  EXPECT_TRUE(stream.outputs.bottomRows(2).allFinite());
}

TEST(RealTimeDeathTest, AStepAllocatesNothingLocksNothingAndCallsNoSystem) {
  EXPECT_EXIT(run_confined([] { getppid(); }), ::testing::KilledBySignal(SIGSYS), "");
  check_stream<float>({.capacity = 4000});
  check_stream<Half>({.capacity = 110, .window = Window::last(100).and_first(4)});
  check_stream<std::int8_t>({.pool_tokens = 8000});
}

TEST(RealTimeDeathTest, ProductsAndRowOperationsRunOnASmallStackAndStartNoThread) {
  const Eigen::MatrixXd x = Eigen::MatrixXd::Random(128, 128);
  Eigen::MatrixXd product(128, 128);
  Eigen::MatrixXd out(128, 128);
  const Eigen::MatrixXi keep = Eigen::MatrixXi::Ones(1, 128);
  const Rope rope(128, Pairing::half_split);
  Context context;
  const auto steps = [&] {
    matmul_into(product, x, x, context);
    layer_norm_into(out, product, x.col(0), x.row(0), 1e-5, context);
    softmax_into(product, out, context);
    rope.apply_into(out, product, 3, context);
    add_into(out, out, x.transpose(), context);
    masked_mean_into(product.topRows(1), View<const double, 3>(x.data(), {1, 128, 128}), keep, context);
  };
  steps();
  EXPECT_EXIT(run_confined(steps), ::testing::ExitedWithCode(0), "");
}

TEST(RealTimeDeathTest, TensorFunctionsNeedNoFirstCallAndRunOnASmallStack) {
  const auto x = randn<double>({600, 100}, 1);
  const Tensor<Half, 2> narrow(x);
  Tensor<double, 2> out(x.extents());
  Tensor<Half, 2> narrow_out(x.extents());
  Tensor<bool, 2> mask(x.extents());
  Tensor<std::int64_t, 2> indices({2, 100});
  const auto ones = full<float>({2}, 1);
  Tensor<float, 1> counts({2});
  Context context;
  const auto steps = [&] {
    less_into(mask, x, x[0], context);
    where_into(out.transpose(0, 1), mask.transpose(0, 1), x.reshape(100, 600), 0, context);
    out *= out;
    exp_into(narrow_out, narrow, context);
    for (const int axis : {0, 1}) {
      log_softmax_into(narrow_out, narrow, axis, context);
      softmax_into(out.reshape(100, 600).transpose(0, 1), x, axis, context);
      mean_into(narrow_out.reshape(-1).slice(0, 0, x.extent(1 - axis)), narrow, axis, context);
    }
    sum_into(counts, ones.broadcast(Extents<2>(1 << 22, 2)), 0, context);  // It is halved a dozen times.
    argmax_into(indices[0], x, 0, context);
    top_k_into(out.slice(0, 0, 2), indices, x, 2, 0, context);
    take_into(out.slice(0, 0, 2), x, {3, 4}, 0, context);
    concat_into(out, x.slice(0, 1, 600), x.slice(0, 0, 1), 0, context);
    full_into(out, 1, context);
    randn_into(out, 1, context);
  };
  EXPECT_EQ(allocations_in(steps), 0);
  EXPECT_TRUE(equal(counts, {0x1p22, 0x1p22}));
  EXPECT_EXIT(run_confined(steps), ::testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace heed::test
#endif
