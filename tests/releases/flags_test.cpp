// The programs still take every flag that the last release gave them.
#include <sstream>

#include "support/program.hpp"

namespace heed::test {
namespace {

/// Runs a release's command lines, and says how many there were.
int run_command_lines_of(const std::string& release) {
  std::istringstream lines(contents(source_path("tests/releases/" + release + "/flags.txt")));
  int checked = 0;
  for (std::string line; std::getline(lines, line);) {
    std::istringstream words(line);
    std::string program;
    words >> program;
    if (!program.starts_with("heed-") || !std::filesystem::exists(HEED_PROGRAMS "/" + program)) continue;
    const Folder folder;
    std::vector<std::string> arguments;
    for (std::string word; words >> word;) {
      if (word.starts_with("fixtures/")) word = source_path("tests/" + word);
      if (word.starts_with("out/")) word = folder / word.substr(4);
      arguments.push_back(word);
    }
    const Outcome outcome = run_program(program, arguments);
    EXPECT_TRUE(outcome.succeeded) << line << '\n' << outcome.errors;
    ++checked;
  }
  return checked;
}

TEST(Release, EveryFlagIsStillTaken) {
  EXPECT_GE(run_command_lines_of("0.3.0"), 10) << "only heed-time may be left out";
}

}  // namespace
}  // namespace heed::test
