#include "support/support.hpp"

namespace heed::test {
namespace {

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
  const Heads x = counting(1);
  Context early;
  Context late;
  {
    const IsaScope scope("mmx");
    late = Context(2);
    EXPECT_TRUE(equal(attention(x, x, x, {}, early), x));
  }
  EXPECT_REFUSED(attention(x, x, x, {}, Context(std::move(late))), "HEED_ISA is 'mmx'");
}

TEST(Isa, IsTheFastestUnlessTheEnvironmentNamesAnother) {
  const auto active = [](const std::string& name) {
    const IsaScope scope(name);
    return active_isa();
  };
  EXPECT_EQ(active(""), supported_isas().back());
  EXPECT_EQ(active("+novnni"), supported_isas().back());
  EXPECT_EQ(active("portable"), "portable");
  EXPECT_EQ(active("portable+novnni"), "portable");
  EXPECT_REFUSED(active("portable+vnni"), "HEED_ISA is 'portable+vnni'");
  const IsaScope scope("mmx");
  EXPECT_REFUSED(attention(zeros(1), zeros(1), zeros(1)), "HEED_ISA is 'mmx', but this CPU runs only: portable");
}

#if HEED_X86_ASSEMBLY
TEST(Isa, UsesVnniWhereTheCompilersOwnDetectorFindsIt) {
  using detail::Isa;
  EXPECT_EQ(detail::uses_dot_product(Isa::avx512, ""), __builtin_cpu_supports("avx512vnni") != 0);
#ifndef __clang__
  EXPECT_EQ(detail::uses_dot_product(Isa::avx2, ""), __builtin_cpu_supports("avxvnni") != 0);
#endif
  EXPECT_FALSE(detail::uses_dot_product(Isa::avx512, "avx512+novnni") ||
               detail::uses_dot_product(Isa::avx2, "+novnni"));
}
#endif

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
