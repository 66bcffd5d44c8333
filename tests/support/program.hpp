// Runs the example programs as a user would.
#pragma once

#include <sys/wait.h>

#include <cstdlib>

#include "support/support.hpp"

namespace heed::test {

struct Outcome {
  bool succeeded;
  std::string out;
  std::string errors;
  int status;  // -1 after a crash
};

/// One word of a shell command, after a space.
inline std::string for_shell(const std::string& text) {
  std::string word = " '";
  for (const char letter : text) word += letter == '\'' ? std::string("'\\''") : std::string(1, letter);
  return word + "'";
}

/// `redirection` is shell text, which overrules the capture of the streams.
inline Outcome run_program(const std::string& name, const std::vector<std::string>& arguments,
                           const std::string& redirection = "") {
  const Folder folder;
  std::string command = for_shell(HEED_PROGRAMS "/" + name);
  for (const std::string& argument : arguments) command += for_shell(argument);
  command += " </dev/null >" + for_shell(folder / "out") + " 2>" + for_shell(folder / "errors") + " " + redirection;
  const int ending = std::system(command.c_str());
  return {ending == 0, contents(folder / "out"), contents(folder / "errors"),
          WIFEXITED(ending) ? WEXITSTATUS(ending) : -1};
}

inline std::filesystem::path tiny_model(const std::string& name) {
  return source_path("tests/fixtures/models/" + name);
}

/// Replaces the first `from`, which must be there.
inline std::string replaced(std::string text, const std::string& from, const std::string& to) {
  return text.replace(text.find(from), from.size(), to);
}

/// A copy of a tiny model, to damage.
struct ModelCopy : Folder {
  explicit ModelCopy(const std::string& name) { copy(tiny_model(name), path()); }
  void edit(const std::string& file, const std::string& from, const std::string& to) const {
    write(file, replaced(contents(path() / file), from, to));
  }
};

inline ::testing::AssertionResult has(const std::string& text, std::string_view words) {
  return ::testing::AssertionResult(text.find(words) != std::string::npos) << "the text is: " << text;
}

/// Passes if the program failed with `words` in its message, and printed no result.
inline ::testing::AssertionResult refused(const Outcome& outcome, std::string_view words) {
  if (outcome.succeeded || !outcome.out.empty())
    return ::testing::AssertionFailure() << "it ran: " << outcome.out << outcome.errors;
  return has(outcome.errors, words);
}

}  // namespace heed::test
