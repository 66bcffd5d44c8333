#include <atomic>
#include <cfenv>
#include <thread>
#include "support/support.hpp"

#if defined(__unix__)
#include <sys/wait.h>
#include <unistd.h>
#endif

namespace heed::test {
namespace {

/// Runs its tasks backward, each on a thread of its own.
struct HostExecutor {
  int runs = 0;

  static std::size_t concurrency() { return 3; }
  void run(std::size_t count, const std::function<void(std::size_t)>& task) {
    ++runs;
    std::vector<std::thread> threads;
    while (count-- > 0) threads.emplace_back(task, count);
    for (std::thread& thread : threads) thread.join();
  }
};

TEST(Context, BorrowsTheHostsExecutor) {
  const Heads x = Random(1).normal({1, 4, 100, 32});
  HostExecutor executor;
  Context context(executor);
  EXPECT_EQ(context.threads(), 3);
  EXPECT_TRUE(equal(attention(x, x, x, {}, context), attention(x, x, x)));
  EXPECT_EQ(executor.runs, 1);
}

TEST(Context, PoolRunsEveryTaskOnceAwakeOrAsleep) {
  Context context(4);
  for (int round = 0; round < 300; ++round) {
    if (round % 100 == 0) std::this_thread::sleep_for(std::chrono::milliseconds(3));
    std::array<std::atomic<int>, 17> runs{};
    detail::parallel_for("test", context, 17, 4, [&](Index task, Index) { ++runs[detail::to_size(task)]; });
    for (const auto& count : runs) ASSERT_EQ(count, 1);
  }
}

TEST(Context, SerialUsesOnlyTheCallersThreadAndLeavesItsRounding) {
  const Heads x = Random(1).normal({1, 4, 100, 32});
  const auto caller = std::this_thread::get_id();
  std::atomic<bool> elsewhere = false;
  std::atomic<bool> flushed = false;
  const auto look = [&](Site) {
    volatile float tiny = std::numeric_limits<float>::min();
    tiny = tiny / 2;
    flushed = flushed || tiny == 0 || std::fegetround() != FE_TONEAREST;
    elsewhere = elsewhere || std::this_thread::get_id() != caller;
    return true;
  };
  (void)attention(x, x, x, {.mask_mod = look});
  look({});
  EXPECT_FALSE(elsewhere);
  EXPECT_FALSE(flushed);
}

TEST(Context, HookExceptionsReachTheCallerAndThePoolSurvives) {
  const Heads x = Random(1).normal({1, 4, 100, 32});
  Context context(3);
  const auto thrower = [](Site site) { return site.head == 2 ? throw std::domain_error("mine") : true; };
  EXPECT_THROW((void)attention(x, x, x, {.mask_mod = thrower}, context), std::domain_error);
  EXPECT_TRUE(equal(attention(x, x, x, {}, context), attention(x, x, x)));
}

TEST(Context, RefusesASecondCallAndBadThreadCounts) {
  const Heads x = zeros(2);
  Context context;
  const auto reenter = [&](Site) { return attention(x, x, x, {}, context).size() > 0; };
  EXPECT_REFUSED(attention(x, x, x, {.mask_mod = reenter}, context), "in use by another call");
  EXPECT_REFUSED(Context(0), "threads must be from 1");
}

#if defined(__x86_64__)
/// Attention whose bits show the floating-point mode, on a pool that was made before the mode was set.
void check_mode_reaches_the_pool(const std::function<void()>& set_mode, const Heads& v) {
  const Heads x = Random(1).normal(v.extents());
  const Heads usual = attention(x, x, v);
  Context context(3);
  std::atomic<int> arrived = 0;
  const auto wait_for_a_helper = [&, caller = std::this_thread::get_id()](Site) {
    if (std::this_thread::get_id() != caller) ++arrived;
    while (arrived == 0) std::this_thread::yield();
    return true;
  };
  std::fenv_t before;
  std::fegetenv(&before);
  set_mode();
  const Heads serial = attention(x, x, v);
  const Heads threaded = attention(x, x, v, {.mask_mod = wait_for_a_helper}, context);
  std::fesetenv(&before);
  EXPECT_FALSE(equal(serial, usual));
  EXPECT_TRUE(equal(threaded, serial));
  arrived = 0;
  EXPECT_TRUE(equal(attention(x, x, v, {.mask_mod = wait_for_a_helper}, context), usual));
}

TEST(Context, EveryThreadTakesTheCallersFloatingPointMode) {
  Heads v({1, 4, 100, 32});
  std::fill(v.begin(), v.end(), 1e-39F);
  check_mode_reaches_the_pool([] { _MM_SET_FLUSH_ZERO_MODE(_MM_FLUSH_ZERO_ON); }, v);
}

TEST(Context, RankingSeesSubnormalsAtAnyStrideThoughTheCallerDoesNot) {
  Tensor<float, 2> x({2, 64});
  x(0, 5) = 1e-40F;
  const Tensor<float, 2> columns(x.transpose(0, 1));
  const unsigned usual = _mm_getcsr();
  _mm_setcsr(usual | 0x8040);  // flush to zero, and denormals are zero
  const std::array found{argmax(x, 1)(0), argmax(columns, 0)(0), top_k(x, 1).indices(0, 0)};
  _mm_setcsr(usual);
  EXPECT_EQ(found, (std::array<std::int64_t, 3>{5, 5, 5}));
}
#endif

#if !defined(__EMSCRIPTEN__)  // WebAssembly has one rounding mode, and no flags.
TEST(Context, KernelsRoundToNearestWhateverTheCallerDoes) {
  const Heads x = Random(2).normal({1, 4, 100, 64});
  const Heads extreme = column({0.0F, -200.0F, -inf});
  const Rope rope(64, Pairing::half_split);
  Context context(2);
  const auto results = [&] {
    return std::array{attention(x, x, x, {.causal = true}), attention(x, x, x, {.causal = true}, context), rope(x, 9),
                      silu(extreme), softmax(extreme.permute(0, 1, 3, 2))};
  };
  const auto usual = results();
  for (const int mode : {FE_UPWARD, FE_DOWNWARD, FE_TOWARDZERO}) {
    std::fesetround(mode);
    const auto found = results();
    EXPECT_EQ(std::fegetround(), mode);
    std::fesetround(FE_TONEAREST);
    for (std::size_t i = 0; i < usual.size(); ++i) EXPECT_TRUE(equal(found[i], usual[i])) << mode << ", " << i;
  }
}

TEST(Context, KeepsTheExceptionFlagsThatATaskRaises) {
  struct OnTheCallersThread {
    static int concurrency() { return 2; }
    static void run(int count, const std::function<void(int)>& task) {
      while (count-- > 0) task(count);
    }
  } executor;
  Heads x({1, 1, 512, 64});
  std::fill(x.begin(), x.end(), 3e38F);
  std::feclearexcept(FE_ALL_EXCEPT);
  EXPECT_EQ(add(x, x, Context(executor))(0, 0, 0, 0), inf);
  EXPECT_NE(std::fetestexcept(FE_OVERFLOW), 0);
}
#endif

#if defined(__unix__) && !defined(__EMSCRIPTEN__)
TEST(Context, WorksAndEndsInTheChildOfAFork) {
  const Heads x = Random(1).normal({1, 4, 100, 32});
  const Heads expected = attention(x, x, x);
  for (const int idle_milliseconds : {0, 20}) {  // The helpers are awake, and then asleep.
    Context context(3);
    (void)attention(x, x, x, {}, context);
    std::this_thread::sleep_for(std::chrono::milliseconds(idle_milliseconds));
    const pid_t child = fork();
    if (child == 0) {
      alarm(60);
      const bool same = equal(attention(x, x, x, {}, context), expected);
      context = Context();
      _exit(same ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
    EXPECT_TRUE(equal(attention(x, x, x, {}, context), expected));
  }
}
#endif

TEST(Context, RefusesAnotherThreadBetweenOneCallsKernels) {
  const Heads x = zeros(2);
  Context context;
  {
    const detail::ScratchFrame layers_own = detail::take_scratch("test", context, 64);
    std::thread([&] { EXPECT_REFUSED(attention(x, x, x, {}, context), "in use by another call"); }).join();
  }
  std::thread([&] { EXPECT_TRUE(equal(attention(x, x, x, {}, context), x)); }).join();
}

}  // namespace
}  // namespace heed::test
