// A program's command line: the one place where it declares its flags, inputs and outputs. All are checked before any
// work starts.
#pragma once

#include <cstdint>
#include <functional>
#include <heed/core/conversion.hpp>
#include <limits>
#include <memory>
#include <optional>
#include <sstream>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

#include "files.hpp"

namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
class Option;
}  // namespace CLI

namespace example {

/// The values that a flag takes. NaN is in no range.
template <class T>
struct Range {
  T least = std::is_floating_point_v<T> ? -std::numeric_limits<T>::infinity() : std::numeric_limits<T>::lowest();
  T most = std::is_floating_point_v<T> ? std::numeric_limits<T>::infinity() : (std::numeric_limits<T>::max)();
};

/// A declared flag. Each call adds a rule, and returns the flag again.
class Flag {
 public:
  explicit Flag(CLI::Option* option) : option_(option) {}

  Flag required() const;
  Flag needs(Flag other) const;
  Flag excludes(Flag other) const;

  /// `complaint` gives what is wrong with a value, or "".
  Flag check(std::function<std::string(const std::string&)> complaint) const;

 private:
  CLI::Option* option_;
};

/// Each declaration binds a flag to a variable, whose present value is the default. A name without dashes is
/// positional. Only a text may be empty.
class Program {
 public:
  using Name = const std::string&;

  Program(Name name, Name description);
  ~Program();

  /// The heading in --help of the flags that follow.
  void section(Name title);

  Flag toggle(Name name, bool& value, Name help);
  Flag choice(Name name, std::string& value, const std::vector<std::string>& choices, Name help);
  Flag text(Name name, std::string& value, Name help);
  Flag text(Name name, std::optional<std::string>& value, Name help);
  Flag texts(Name name, std::vector<std::string>& values, Name help);

  template <class T>
  Flag number(Name name, T& value, Name help, Range<T> range = {}) requires std::is_arithmetic_v<T> {
    return add(name, type_name<T>, spelt(value), help, [&value, range](Name text) { value = read(text, range); });
  }

  template <class T>
  Flag number(Name name, std::optional<T>& value, Name help, Range<T> range = {}) {
    return add(name, type_name<T>, "", help, [&value, range](Name text) { value = read(text, range); });
  }

  /// Numbers with commas or spaces between them.
  template <class T>
  Flag numbers(Name name, std::vector<T>& values, Name help) {
    return add_list(name, type_name<T>, help, [&values](Name text) { values.push_back(read<T>(text, {})); });
  }

  /// Any 64 bits: a negative number stands for its two's complement.
  Flag seed(Name name, std::uint64_t& value, Name help);

  /// --threads, by default one for each core.
  Flag threads(int& value);

  /// `files_of` gives the files that the program will read for the flag's value, where that is not simply one path.
  Flag input(Name name, std::string& value, Name help, std::function<Paths(Name)> files_of = {});

  /// `misleading` is an ending that would name another format than the one written.
  Flag output(Name name, std::string& value, Name help, Name misleading = "");

  /// Declares that the program prints its results to standard output, or its progress to standard error, so that no
  /// other file may be that stream.
  void prints_results(std::function<bool()> when = [] { return true; });
  void prints_progress();

  /// Parses, checks, and runs `body`, which returns the exit status. Any error becomes a message on standard error.
  int run(int argc, char** argv, const std::function<int()>& body);

 private:
  using Setter = std::function<void(Name)>;

  template <class T>
  static constexpr const char* type_name = std::is_floating_point_v<T> ? "FLOAT" : "INT";

  template <class T>
  static std::string spelt(T number) {
    std::ostringstream text;
    text << number;
    return text.str();
  }

  /// NaN if the text is not a number.
  static long double number_in(Name text);

  template <class T>
  static T read(Name text, Range<T> range) {
    const long double value = number_in(text);
    if (heed::detail::can_hold<T>(value) && value >= range.least && value <= range.most) return static_cast<T>(value);
    throw std::invalid_argument("'" + text + "' is not a " + (std::is_integral_v<T> ? "whole " : "") + "number from " +
                                spelt(range.least) + " to " + spelt(range.most));
  }

  CLI::Option* add_option(Name name, Name type, Name help, Setter set);
  Flag add(Name name, Name type, Name shown_default, Name help, Setter set);
  Flag add_list(Name name, Name type, Name help, Setter add_item);
  Flag add_path(Name name, Name help, Setter set);
  std::vector<std::string> arguments_of(int argc, char** argv) const;

  std::unique_ptr<CLI::App> app_;
  std::vector<std::function<void()>> input_finders_;
  std::vector<NamedFile> inputs_;
  std::vector<NamedFile> outputs_;
  std::function<bool()> prints_results_ = [] { return false; };
  bool prints_progress_ = false;
};

}  // namespace example
