#include <cstdlib>
#include "support/support.hpp"

namespace heed::test {
namespace {

void set_isa(const std::string& name) {
#if defined(_WIN32)
  _putenv_s("HEED_ISA", name.c_str());
#else
  setenv("HEED_ISA", name.c_str(), 1);
#endif
}

TEST(Isa, AreThoseThatTheCompilersOwnDetectorFinds) {
  std::vector<std::string> expected{"portable"};
#if defined(__aarch64__)
  expected.emplace_back("neon");
#elif defined(HEED_EMULATED_AVX512)
  expected.insert(expected.end(), {"avx2", "avx512"});
#elif defined(__x86_64__)
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) expected.emplace_back("avx2");
  if (__builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw")) expected.emplace_back("avx512");
#elif defined(_M_X64)
  GTEST_SKIP() << "MSVC has no detector";
#endif
  EXPECT_EQ(supported_isas(), expected);
}

TEST(Isa, IsReadWhenAContextIsMade) {
  const std::string before(active_isa());
  const Heads x = counting(1);
  Context early;
  set_isa("mmx");
  Context late(2);
  EXPECT_TRUE(equal(attention(x, x, x, {}, early), x));
  set_isa(before);
  EXPECT_REFUSED(attention(x, x, x, {}, Context(std::move(late))), "HEED_ISA is 'mmx'");
}

TEST(Isa, IsTheFastestUnlessTheEnvironmentNamesAnother) {
  const std::string before(active_isa());
  set_isa("");
  EXPECT_EQ(active_isa(), supported_isas().back());
  set_isa("portable");
  EXPECT_EQ(active_isa(), "portable");
  set_isa("mmx");
  EXPECT_REFUSED(attention(zeros(1), zeros(1), zeros(1)), "HEED_ISA is 'mmx', but this CPU runs only: portable");
  set_isa(before);
}

TEST(Isa, IsTheOneThatRuns) {
  // (1 + 2^-13)(1 - 2^-13) rounds to 1, so only a fused multiply-add leaves anything after the -1.
  const float left = matmul(Eigen::RowVector2f(1, 1 + 0x1p-13F), Eigen::Vector2f(-1, 1 - 0x1p-13F))(0, 0);
#if defined(HEED_EMULATED_AVX512)
  GTEST_SKIP() << "SIMDe may not fuse, and gives " << left;
#elif defined(__x86_64__) && !defined(__FMA__)
  EXPECT_EQ(left, active_isa() == "portable" ? 0 : -0x1p-26F);
#else
  if (active_isa() == "portable") GTEST_SKIP() << "The compiler may or may not fuse";
  EXPECT_EQ(left, -0x1p-26F);
#endif
}

}  // namespace
}  // namespace heed::test
