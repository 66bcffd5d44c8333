#include "program.hpp"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <heed/io/text.hpp>
#include <iostream>
#include <thread>

namespace example {
namespace {

/// A message may quote an argument or a file, which must not command the terminal.
void complain(const std::string& message) {
  std::istringstream lines(message);
  for (std::string line; std::getline(lines, line);) std::cerr << heed::detail::printable(line) << '\n';
}

/// "--output" for "-o,--output".
std::string long_name(const std::string& names) { return names.substr(names.rfind(',') + 1); }

}  // namespace

Flag Flag::required() const { return Flag(option_->required()); }
Flag Flag::needs(Flag other) const { return Flag(option_->needs(other.option_)); }
Flag Flag::excludes(Flag other) const { return Flag(option_->excludes(other.option_)); }
Flag Flag::check(std::function<std::string(const std::string&)> complaint) const {
  return Flag(option_->check(std::move(complaint)));
}

Program::Program(Name name, Name description) : app_(std::make_unique<CLI::App>(description, name)) {}
Program::~Program() = default;

void Program::section(Name title) { app_->option_defaults()->group(title); }

/// Whole numbers are read as floating ones too, since CLI11 would take the integer "010" for 8.
long double Program::number_in(Name text) {
  long double value = 0;
  return CLI::detail::lexical_cast(CLI::detail::trim_copy(text), value) ? value : NAN;
}

/// `set` gets each value as it was typed, since CLI11 would take "" for 0 or for no value.
CLI::Option* Program::add_option(Name name, Name type, Name help, Setter set) {
  const auto set_each = [name, set = std::move(set)](const CLI::results_t& values) {
    try {
      for (const std::string& value : values) {
        set(value);
        if (value == "{}") break;  // Newer versions of CLI11 put a marker of their own after this.
      }
    } catch (const std::invalid_argument& error) {
      throw CLI::ValidationError(long_name(name), error.what());
    }
    return true;
  };
  return app_->add_option(name, CLI::callback_t(set_each), help)->type_name(type);
}

Flag Program::add(Name name, Name type, Name shown_default, Name help, Setter set) {
  return Flag(add_option(name, type, help, std::move(set))->default_str(shown_default));
}

Flag Program::add_list(Name name, Name type, Name help, Setter add_item) {
  const auto add_items = [add_item = std::move(add_item)](Name text) {
    std::istringstream items(text.ends_with(',') ? text : text + ',');
    for (std::string item; std::getline(items, item, ',');) add_item(item);
  };
  return Flag(add_option(name, type + ",...", help, add_items)->expected(1, -1)->allow_extra_args());
}

Flag Program::add_path(Name name, Name help, Setter set) {
  return add(name, "PATH", "", help, [set = std::move(set)](Name path) {
    if (path.empty()) throw std::invalid_argument("the path is empty");
    if (path == "-") throw std::invalid_argument("'-' is not a path; for a stream, give /dev/stdin or /dev/stdout");
    if (path.starts_with("--")) throw std::invalid_argument("expected a path, but found the flag '" + path + "'");
    if (path.starts_with('='))
      throw std::invalid_argument("'" + path + "' starts with '='; put a space after a short flag");
    set(path);
  });
}

Flag Program::toggle(Name name, bool& value, Name help) { return Flag(app_->add_flag(name, value, help)); }

Flag Program::choice(Name name, std::string& value, const std::vector<std::string>& choices, Name help) {
  const std::string all = CLI::detail::join(choices, "|");
  return add(name, all, value, help, [&value, choices, all](Name text) {
    if (std::find(choices.begin(), choices.end(), text) == choices.end())
      throw std::invalid_argument("'" + text + "' is not one of " + all);
    value = text;
  });
}

Flag Program::text(Name name, std::string& value, Name help) {
  return add(name, "TEXT", "", help, [&value](Name text) { value = text; });
}

Flag Program::text(Name name, std::optional<std::string>& value, Name help) {
  return add(name, "TEXT", "", help, [&value](Name text) { value = text; });
}

Flag Program::texts(Name name, std::vector<std::string>& values, Name help) {
  CLI::Option* option = add_option(name, "TEXT", help, [&values](Name text) { values.push_back(text); });
  // A flag takes one text each time. As a list, CLI11 would split a text in square brackets at its commas.
  return Flag(name.starts_with('-') ? option->trigger_on_parse() : option->expected(1, -1)->allow_extra_args());
}

Flag Program::seed(Name name, std::uint64_t& value, Name help) {
  return add(name, "INT", spelt(value), help, [&value](Name text) {
    value = text.starts_with('-') ? static_cast<std::uint64_t>(read<std::int64_t>(text, {}))
                                  : read<std::uint64_t>(text, {});
  });
}

Flag Program::threads(int& value) {
  value = std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
  return number("--threads", value, "Threads to use", {1, 4096});
}

Flag Program::input(Name name, std::string& value, Name help, std::function<Paths(Name)> files_of) {
  input_finders_.emplace_back([this, name, &value, files_of = std::move(files_of)] {
    if (value.empty()) return;
    for (const auto& path : files_of ? files_of(value) : Paths{value}) inputs_.push_back({long_name(name), path});
  });
  return add_path(name, help, [&value](Name path) { value = path; });
}

Flag Program::output(Name name, std::string& value, Name help, Name misleading) {
  return add_path(name, help, [this, name, &value, misleading](Name path) {
    if (!misleading.empty() && path.ends_with(misleading))
      throw std::invalid_argument("it is not written as " + misleading + "; see --help");
    outputs_.push_back({long_name(name), value = path});
  });
}

void Program::prints_results(std::function<bool()> when) { prints_results_ = std::move(when); }
void Program::prints_progress() { prints_progress_ = true; }

/// In reverse, as CLI11 takes them. It would give "--flag=" the next argument as its value, so that becomes "--flag",
/// "".
std::vector<std::string> Program::arguments_of(int argc, char** argv) const {
  const auto takes_value = [&](Name name) {
    const CLI::Option* option = name.starts_with('-') ? app_->get_option_no_throw(name) : nullptr;
    return option != nullptr && option->get_items_expected_min() > 0;
  };
  std::vector<std::string> arguments;
  bool is_value = false;
  for (int i = 1; i < argc; ++i) {
    const std::string argument = argv[i];
    const std::string before_last = argument.substr(0, argument.size() - 1);
    if (!is_value && argument.ends_with('=') && takes_value(before_last)) {
      arguments.insert(arguments.end(), {before_last, ""});
    } else {
      arguments.push_back(argument);
    }
    is_value = !is_value && takes_value(argument);
  }
  return {arguments.rbegin(), arguments.rend()};
}

int Program::run(int argc, char** argv, const std::function<int()>& body) {
  try {
    app_->parse(arguments_of(argc, argv));
    for (const auto& find_inputs : input_finders_) find_inputs();
    std::vector<NamedFile> printed;
    if (prints_results_()) printed.push_back({"standard output", "/dev/stdout"});
    if (prints_progress_) printed.push_back({"standard error", "/dev/stderr"});
    check_files(inputs_, outputs_, printed);
    const int status = body();
    if (!std::cout.flush()) throw std::runtime_error("standard output cannot be written");
    return status;
  } catch (const CLI::ParseError& error) {
    std::ostringstream complaint;
    const int status = app_->exit(error, std::cout, complaint);
    complain(complaint.str());
    return status;
  } catch (const std::bad_alloc&) {
    complain(app_->get_name() + ": there is not enough memory for these sizes");
  } catch (const std::exception& error) {
    complain(app_->get_name() + ": " + error.what());
  }
  return 1;
}

}  // namespace example
