// Text files, as people really save them.
#pragma once

#include <array>
#include <filesystem>
#include <fstream>
#include <stdexcept>
#include <string>
#include <vector>

#include "unicode.hpp"

namespace text {

inline std::string quote_path(const std::filesystem::path& path) {
  const std::u8string utf8 = path.u8string();
  return quote(std::string(utf8.begin(), utf8.end()));
}

/// A UTF-8 file, or a pipe, without its byte-order mark. Reading stops as soon as it is seen to be too large or not
/// text.
inline std::string read_file(const std::filesystem::path& path, std::size_t most_bytes = std::string::npos) {
  const auto refusal = [&](const std::string& why) { return std::runtime_error(quote_path(path) + " " + why); };
  std::error_code ignored;
  if (is_directory(path, ignored)) throw refusal("is a folder, not a file");
  std::ifstream file(path, std::ios::binary);
  if (!file) throw refusal(exists(path, ignored) ? "cannot be read" : "does not exist");
  std::string bytes;
  for (std::array<char, 1 << 16> block; file.read(block.data(), block.size()).gcount() > 0;) {
    const std::string_view more(block.data(), static_cast<std::size_t>(file.gcount()));
    bytes += more;
    if (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF") || more.find('\0') != std::string::npos)
      throw refusal("holds zero bytes, so it is UTF-16 or is not text; save it as UTF-8");
    if (bytes.size() > most_bytes)
      throw refusal("is larger than the limit of " + std::to_string(most_bytes) + " bytes");
  }
  if (file.bad()) throw refusal("cannot be read to its end");
  if (bytes.starts_with("\xEF\xBB\xBF")) bytes.erase(0, 3);
  return bytes;
}

struct Line {
  std::size_t number;
  std::string text;
};

/// A line may end in LF, CRLF or CR.
inline std::vector<Line> read_all_lines(const std::filesystem::path& path) {
  const std::string bytes = read_file(path);
  std::vector<Line> lines;
  for (std::size_t at = 0; at < bytes.size();) {
    const std::size_t end = std::min(bytes.find_first_of("\r\n", at), bytes.size());
    lines.push_back({lines.size() + 1, bytes.substr(at, end - at)});
    if (!is_utf8(lines.back().text)) {
      throw std::runtime_error("line " + std::to_string(lines.size()) + " of " + quote_path(path) +
                               " is not UTF-8; save the file as UTF-8");
    }
    at = end + (bytes.compare(end, 2, "\r\n") == 0 ? 2 : 1);
  }
  return lines;
}

/// The lines that are not blank.
inline std::vector<Line> read_lines(const std::filesystem::path& path) {
  std::vector<Line> lines = read_all_lines(path);
  std::erase_if(lines, [](const Line& line) { return line.text.find_first_not_of(" \t") == std::string::npos; });
  return lines;
}

/// The lines, with LF between them, and without any line ends after the last.
inline std::string read_text(const std::filesystem::path& path) {
  std::string whole;
  for (const Line& line : read_all_lines(path)) (whole += line.text) += '\n';
  whole.erase(whole.find_last_not_of('\n') + 1);
  return whole;
}

}  // namespace text
