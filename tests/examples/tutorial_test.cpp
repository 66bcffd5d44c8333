#include <regex>

#include "support/program.hpp"

namespace heed::test {
namespace {

/// Of docs/tutorial.md, cut at their blank lines.
std::vector<std::string> tutorial_blocks(const std::string& language) {
  std::istringstream page(contents(source_path("docs/tutorial.md")));
  std::vector<std::string> blocks;
  bool inside = false;
  for (std::string line; std::getline(page, line);) {
    if (line.starts_with("```")) inside = line == "```" + language;
    if (inside && (line.empty() || line.starts_with("```"))) {
      blocks.emplace_back();
    } else if (inside) {
      blocks.back() += line + '\n';
    }
  }
  return blocks;
}

TEST(Tutorial, ItsCodeIsThatOfTheExample) {
  const auto without_spaces = [](std::string text) { return std::erase(text, ' '), text; };
  const std::string example = without_spaces(contents(source_path("examples/tutorial.cpp")) +
                                             contents(source_path("examples/tutorial_gpt.cpp")));
  const std::vector<std::string> blocks = tutorial_blocks("cpp");
  EXPECT_GT(blocks.size(), 10U);
  for (const std::string& block : blocks) EXPECT_NE(example.find(without_spaces(block)), std::string::npos) << block;
}

TEST(Tutorial, PrintsWhatItSays) {
  const std::string out = run_program("heed-tutorial", {}).out;
  const std::vector<std::string> blocks = tutorial_blocks("text");
  EXPECT_GT(blocks.size(), 5U);
  for (const std::string& block : blocks) EXPECT_TRUE(has(out, block));
}

TEST(Tutorial, ItsModelLearns) {
  const std::string out = run_program("heed-tutorial-gpt", {}).out;

  // A guess among 128 letters costs ln(128) = 4.85. Two free choices of 8 in 48 letters cost 2 ln(8) / 48 = 0.087, and
  // a model that had to guess both words again would pay twice that.
  EXPECT_GT(std::stod(out.substr(out.find("loss ") + 5)), 4);
  EXPECT_NEAR(std::stod(out.substr(out.rfind("loss ") + 5)), 0.087, 0.01);
  const std::regex consistent(R"(the (\w+) is (\w+)\. look, a \2 \1!)");
  EXPECT_GE(std::distance(std::sregex_iterator(out.begin(), out.end(), consistent), {}), 3) << out;
}

}  // namespace
}  // namespace heed::test
