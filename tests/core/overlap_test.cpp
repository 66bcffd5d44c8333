#include <set>
#include "support/support.hpp"

namespace heed::test {
namespace {

TEST(Overlap, AgreesWithListingEveryElement) {
  std::vector<float> memory(400);
  Random random(1);
  Index shared = 0;
  for (int trial = 0; trial < 4000; ++trial) {
    std::array<View<float, 3>, 2> views;
    std::array<std::set<const float*>, 2> elements;
    for (std::size_t i = 0; i < 2; ++i) {
      const auto n = random.list(3, 1, 4);
      const auto step = random.list(3, -12, 12);
      views[i] = {memory.data() + random.between(180, 220), {n[0], n[1], n[2]}, {step[0], step[1], step[2]}};
      detail::for_each_index(views[i].extents(), [&](const Extents<3>& at) { elements[i].insert(&views[i](at)); });
    }
    ASSERT_EQ(detail::repeats_elements<4>(views[0]), std::ssize(elements[0]) < views[0].size());
    const bool expected =
        std::any_of(elements[0].begin(), elements[0].end(), [&](const float* at) { return elements[1].contains(at); });
    ASSERT_EQ(detail::share_elements<4>(views[0], views[1]), expected);
    shared += expected ? 1 : 0;
  }
  EXPECT_GT(shared, 400);
  EXPECT_LT(shared, 3600);
}

}  // namespace
}  // namespace heed::test
